/* A volume that a command opens in its own process, beside whatever the daemon has attached. */
#pragma once

#include "attachment/attachment.h"
#include "command.h"

/* Zero it. It is large, so keep few on a stack. */
struct own_volume {
	struct attach_options options;
	struct attachment *attachment;
	struct volume *volume;
	struct volume_info info;
	char url[URL_TEXT_SIZE];
};

/* attachment_engine_new(), with workers that never wait for standard error. */
int own_engine_new(const struct invocation *invocation, bool will_serve, struct engine **engine,
		   struct fault *fault);
void own_engine_free(struct engine *engine);

/* Fills in @options, so that the caller can check or change them before anything is sent. */
int own_volume_prepare(struct own_volume *own, const struct invocation *invocation, const char *url,
		       struct fault *fault);
/* With no front end, to read or else to overwrite. Call own_volume_close() even if it fails. */
int own_volume_open(struct own_volume *own, struct engine *engine, bool writes,
		    struct fault *fault);
/* As its options say. */
int own_volume_attach(struct own_volume *own, struct engine *engine, enum attachment_use use,
		      struct fault *fault);
void own_volume_close(struct own_volume *own);

/* Checks the command's --offset and --length against the disk. The default is all of it. */
int own_volume_range(const struct own_volume *own, const struct invocation *invocation,
		     uint64_t *offset, uint64_t *length, struct fault *fault);

/* Adds to @fault why a request ended with @error, and the remedy. */
void own_volume_explain(struct volume *volume, int error, struct fault *fault);
