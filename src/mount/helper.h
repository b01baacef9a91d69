/* mount.iser and umount.iser, the helpers that mount(8) and umount(8) run. One program is both. */
#pragma once

#include <libmount.h>

#include "base/fault.h"

/* Kept with a mount whose volume was attached for it, so that the unmount detaches it. */
#define VOLUME_OPTION "x-iser.volume"

/* Each takes a context that has the helper's flags, and returns one of mount(8)'s exit codes. */
int helper_mount(struct libmnt_context *context, const char *url, const char *directory);
int helper_umount(struct libmnt_context *context, const char *directory);

/* The topmost mount on @directory, or NULL. It belongs to @context. */
struct libmnt_fs *helper_find_mount(struct libmnt_context *context, const char *directory);
/* Prints what went wrong, if anything, for the @result of a libmount call. */
int helper_exit_code(struct libmnt_context *context, int result, const char *directory);
void helper_detach(const char *volume);
