/* The names of a kernel device: /dev/iser/NAME, and what udev needs to make the others. */
#pragma once

#include "attachment/attachment.h"

/* The strings outlive it. Zero the rest. */
struct device_names {
	const char *name;
	const char *identifier;
	const struct volume_info *info;
	const struct frontend_traits *frontend;
	char device[32];					      /* "nbd0", once it exists */
	char link[sizeof(DEVICE_LINKS_DIRECTORY) + VOLUME_NAME_SIZE]; /* empty if there is none */
};

/* These do nothing for a file or a socket. A failure is logged: the device works without them. */

/* Before the device exists, so that udev's first look finds its name. */
void device_names_prepare(const struct device_names *names);
void device_names_add(struct device_names *names, const char *device_path);
/* Before the device goes, so that no name ever leads to the next user of its number. */
/* With @holds_link, a dangling link stays, so that nothing can be created in its place. */
void device_names_remove(struct device_names *names, bool holds_link);
/* Removes a link that was held so. */
void device_names_free_link(const char *name);
