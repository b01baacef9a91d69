/* Deciding whether a volume's LUN may be formatted. These calls block. */
#pragma once

#include "record.h"
#include "settings.h"

/* Gives the type of the filesystem on @device, which is attached, making one if it is blank. */
int formatting_find_or_make(const struct plugin_record *record,
			    const struct volume_settings *settings, const char *device,
			    char type[FILESYSTEM_TYPE_SIZE], struct fault *fault);
