/* A volume on this node, as the daemon and the mount table have it. The driver stores nothing. */
#pragma once

#include "call.h"
#include "filesystem/mounts.h"
#include "input/name.h"

struct node_volume {
	char name[VOLUME_NAME_SIZE]; /* the daemon's */
	json_t *status;		     /* NULL if it is not attached */
	const char *node;	     /* such as /dev/nbd0 */
	dev_t device;
};

/* That it is not attached is no error. That the daemon does not answer is. */
grpc_status_code node_volume_find(struct call *call, const char *id, struct node_volume *volume);

/* Takes a reply that describes it, which belongs to @call. */
grpc_status_code node_volume_update(struct call *call, struct node_volume *volume, json_t *status);

/* Takes the reference to @request. *@result belongs to @call. */
grpc_status_code node_ask_daemon(struct call *call, json_t *request, json_t **result);
/* For the result of a control_ call that was given call->fault. */
grpc_status_code node_judge_daemon(struct call *call, int error);

bool node_volume_is(const struct node_volume *volume, const char *state);
bool node_volume_is_read_only(const struct node_volume *volume);
/* Evicted, or failing its I/O. */
bool node_volume_is_lost(const struct node_volume *volume);
grpc_status_code node_volume_refuse_if_lost(struct call *call, const struct node_volume *volume);

/* The kernel's flag, which stops writes through every node of the device. */
bool node_volume_is_write_protected(const struct node_volume *volume);
grpc_status_code node_volume_protect(struct call *call, const struct node_volume *volume,
				     bool read_only);

grpc_status_code node_check_path(struct call *call, const char *path);
