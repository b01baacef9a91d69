/*
 * Asks the daemon whether it has a disk. The writer's claim does not tell of its read-only volumes,
 * nor of devices that wait for the next daemon while there is none.
 */
#pragma once

#include "attachment/attachment.h"

/* FAULT_IN_USE if that rules this use out. A reader of a disk that is being written is warned. */
int daemon_check(struct engine *engine, const struct attach_options *options,
		 enum attachment_use use, const struct volume_info *info, struct fault *fault);
