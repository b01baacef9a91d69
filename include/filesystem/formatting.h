/* Deciding whether a volume's LUN may be formatted. These calls block. */
#pragma once

#include "filesystem/filesystem.h"

/* How sure it must be that a LUN is blank (docs/reference/volume-plugin.md). */
enum formatting { FORMAT_AUTO, FORMAT_STRICT, FORMAT_NEVER };

int formatting_parse(const char *text, enum formatting *formatting, struct fault *fault);

struct format_request {
	const char *name;   /* for the log */
	const char *device; /* which the daemon has attached */
	const char *serial;
	const char *type; /* what to make; empty for ext4 */
	enum formatting formatting;
	bool is_read_only;
	bool held_filesystem;
};

/* Gives the type of the filesystem that is there, making one if the disk is blank. */
int formatting_find_or_make(const struct format_request *request, char type[FILESYSTEM_TYPE_SIZE],
			    struct fault *fault);
