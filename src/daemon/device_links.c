/* The names of a kernel device: /dev/iser/NAME, and what udev needs to make the others. */
#include "device_links.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

/* The udev rules name this directory, so it does not move with the runtime directory. */
#define PROPERTIES_DIRECTORY "/run/iser-attach/udev"
#define ID_SIZE 128

/* The name under /dev/disk/by-id, which for an NAA designator is the one that sd gives. */
static bool format_id(const struct volume_info *info, char id[ID_SIZE])
{
	const char *designator = info->identity.designator;
	bool is_naa = !strncmp(designator, "naa.", 4);

	if (info->weak_identity || !text_format(id, ID_SIZE, "%s%s", is_naa ? "wwn-0x" : "iser-",
						is_naa	      ? designator + 4
						: *designator ? designator
							      : info->identity.serial))
		return false;
	for (char *character = id; *character; character++) {
		if (!isalnum((unsigned char)*character) && !strchr("-._", *character))
			*character = '_';
	}
	return true;
}

/* An NBD device shows its identifier in sysfs. A ublk device has only its kernel name. */
static const char *properties_path(const struct device_links *links, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, PROPERTIES_DIRECTORY "/%s",
		    links->frontend == FRONTEND_NBD ? links->identifier : links->device);
	return path;
}

static void write_properties(const struct device_links *links)
{
	char text[VOLUME_NAME_SIZE + ID_SIZE + 32];
	char path[PATH_MAX];
	char id[ID_SIZE];
	struct fault fault;

	if (format_id(links->info, id))
		text_format(text, sizeof(text), "ISER_NAME=%s\nISER_ID=%s\n", links->name, id);
	else
		text_format(text, sizeof(text), "ISER_NAME=%s\n", links->name);
	if (file_make_directory(PROPERTIES_DIRECTORY, 0755, &fault) ||
	    file_replace_unsynced(properties_path(links, path), 0644, text, strlen(text), &fault))
		log_info(links->name, "udev will make no links: %s", fault.text);
}

/* For the disk and each of its partitions. */
static void raise_change_events(const char *device)
{
	char pattern[PATH_MAX];
	glob_t found;

	text_format(pattern, sizeof(pattern), "/sys/block/%s/{,%sp*/}uevent", device, device);
	if (glob(pattern, GLOB_BRACE, NULL, &found))
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		int fd = open(found.gl_pathv[i], O_WRONLY | O_CLOEXEC);

		if (fd < 0 || dprintf(fd, "change") < 0)
			log_info(device, "cannot tell udev of its name: %s", strerror(errno));
		if (fd >= 0)
			close(fd);
	}
	globfree(&found);
}

static bool link_leads_to(const char *link, const char *target)
{
	char found[PATH_MAX] = "";

	return readlink(link, found, sizeof(found) - 1) > 0 && !strcmp(found, target);
}

static int make_link(const struct device_links *links, struct fault *fault)
{
	char temporary[PATH_MAX];
	char target[PATH_MAX];
	int error = file_make_directory(DEVICE_LINKS_DIRECTORY, 0755, fault);

	text_format(target, sizeof(target), "../%s", links->device);
	if (error || link_leads_to(links->link, target))
		return error;
	text_format(temporary, sizeof(temporary), DEVICE_LINKS_DIRECTORY "/.%s", links->identifier);
	if (symlink(target, temporary) || rename(temporary, links->link)) {
		error = fault_set(fault, FAULT_HOST, "%s", strerror(errno));
		unlink(temporary);
	}
	return error;
}

void device_links_prepare(const struct device_links *links)
{
	if (links->frontend == FRONTEND_NBD)
		write_properties(links);
}

void device_links_add(struct device_links *links, const char *device_path)
{
	struct fault fault;

	if (links->frontend != FRONTEND_NBD && links->frontend != FRONTEND_UBLK)
		return;
	text_copy(links->device, sizeof(links->device), basename(device_path));
	text_format(links->link, sizeof(links->link), DEVICE_LINKS_DIRECTORY "/%s", links->name);
	if (make_link(links, &fault)) {
		log_warning(links->name, "cannot make %s: %s", links->link, fault.text);
		links->link[0] = '\0';
	}
	if (links->frontend == FRONTEND_UBLK) {
		write_properties(links);
		raise_change_events(links->device);
	}
}

void device_links_remove(struct device_links *links)
{
	char path[PATH_MAX];

	if (links->frontend == FRONTEND_NBD || *links->device)
		unlink(properties_path(links, path));
	/* A volume of the same name in another process may have the link by now. */
	text_format(path, sizeof(path), "../%s", links->device);
	if (*links->link && link_leads_to(links->link, path))
		unlink(links->link);
}
