/* Where the controller's disks come from (docs/reference/back-ends.md). These calls block. */
#pragma once

#include "call.h"

#define DISK_NAME_MAX 64

struct backend {
	const char *name;
	json_t *settings;
};

/* An ID is BACKEND/NAME. On a static back end the name is the LUN's number. */
struct stored_object {
	struct backend backend;
	const char *name;
};

/* backends.c */

/* Also asks each what it can do, since the sidecars wait only a second for that answer. */
int backends_load(const char *path, struct driver *driver, struct fault *fault);

/* Lower-case letters, digits and hyphens. */
bool backend_name_is_valid(const char *name, size_t length_max);

/* NOT_FOUND if no volume or snapshot can have @id; FAILED_PRECONDITION if we cannot tell. */
grpc_status_code backends_resolve(struct call *call, const char *id, struct stored_object *object);

/* For a new volume. With an empty @name, the only one that makes disks. */
grpc_status_code backends_choose(struct call *call, const char *name, struct backend *backend);

/* backend.c */

/* Its LUNs are made by hand, and it has neither access lists nor snapshots. */
bool backend_is_static(const struct backend *backend);

/* Takes the reference to @request. *@result belongs to @call, and has been checked. */
grpc_status_code backend_ask(struct call *call, const struct backend *backend, json_t *request,
			     json_t **result);

/* With a short wait, as callers of this have short deadlines. */
grpc_status_code backend_describe(struct call *call, const struct backend *backend,
				  json_t **description);

/* A static disk has only its URL and portals. */
grpc_status_code backend_find_disk(struct call *call, const char *id, struct stored_object *object,
				   json_t **disk);

char *backend_id_of(struct call *call, const struct backend *backend, const char *name);

/* Without regard to case. */
bool list_has_text(const json_t *list, const char *text);

/* listing.c */

Csi__Volume *describe_volume(struct call *call, const struct backend *backend, const json_t *disk);
Csi__Snapshot *describe_snapshot(struct call *call, const struct backend *backend,
				 const json_t *object);
/* *@snapshot is NULL if there is none. */
grpc_status_code find_snapshot(struct call *call, const struct stored_object *object,
			       json_t **snapshot);
