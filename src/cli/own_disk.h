/* A disk that a command opens in its own process, beside whatever the daemon has attached. */
#pragma once

#include "command.h"

enum disk_use {
	USE_READ,
	USE_WRITE,     /* refused if the daemon has it writable, or another host has reserved it */
	USE_OVERWRITE, /* refused too if the daemon has it read-only, as the same initiator */
};

/* Zero it. It is large, so keep few on a stack. */
struct own_disk {
	struct attach_options options;
	struct disk *disk;
	struct volume_info info;
	char url[URL_TEXT_SIZE];
};

/* An engine that saves nothing, and whose workers never wait for standard error. */
int own_engine_new(struct engine **engine, struct fault *fault);
void own_engine_free(struct engine *engine);

/* Fills in @options, so that the caller can check or change them before anything is sent. */
int own_disk_prepare(struct own_disk *own, const struct invocation *invocation, const char *url,
		     struct fault *fault);
/* Settles the LUN, and refuses one that is in use, with a login that it ends again. */
int own_disk_check(struct own_disk *own, struct engine *engine, enum disk_use use,
		   struct fault *fault);
/* Call own_disk_close() whether or not it succeeds. */
int own_disk_open(struct own_disk *own, struct engine *engine, enum disk_use use,
		  struct fault *fault);
void own_disk_close(struct own_disk *own);

bool own_disk_is_same(const struct own_disk *one, const struct own_disk *other);

/* Checks the command's --offset and --length against the disk. The default is all of it. */
int own_disk_range(const struct own_disk *own, const struct invocation *invocation,
		   uint64_t *offset, uint64_t *length, struct fault *fault);

/* Adds to @fault why a request ended with @error, and the remedy. */
void own_disk_explain(struct disk *disk, int error, struct fault *fault);
