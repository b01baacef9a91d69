/* Knows the files that hold a disk in some other form than its bytes, which is all that we copy. */
#pragma once

#include "base/fault.h"

enum image_use { IMAGE_TO_RESTORE, IMAGE_TO_COMPARE };

/*
 * Refuses the file at @path, open as @fd, if its name and its first bytes agree on such a form. The
 * fault gives the command that does the job with the LUN at @url.
 */
int image_format_check_source(const char *path, int fd, const char *url, enum image_use use,
			      struct fault *fault);

/* Warns if @path is named for such a form. */
void image_format_check_destination(const char *path);
