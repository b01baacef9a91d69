/* The names of a kernel device: /dev/iser/NAME, and what udev needs to make the others. */
#pragma once

#include "config/options.h"

#define DEVICE_LINKS_DIRECTORY "/dev/iser"

/* The strings outlive it. Zero the rest. */
struct device_links {
	const char *name;
	const char *identifier;
	const struct volume_info *info;
	enum frontend_kind frontend;
	char device[32];					      /* "nbd0", once it exists */
	char link[sizeof(DEVICE_LINKS_DIRECTORY) + VOLUME_NAME_SIZE]; /* empty if there is none */
};

/* These do nothing for a file or a socket. A failure is logged: the device works without them. */

/* Before the device exists, so that udev's first look finds its name. */
void device_links_prepare(const struct device_links *links);
void device_links_add(struct device_links *links, const char *device_path);
/* Before the device goes, so that no name ever leads to the next user of its number. */
void device_links_remove(struct device_links *links);
