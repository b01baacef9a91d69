/* The names of a kernel device: /dev/iser/NAME, and what udev needs to make the others. */
#include "device_names.h"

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
#include "values/known_targets.h"

/* The udev rules name this directory, so it does not move with the runtime directory. */
#define PROPERTIES_DIRECTORY "/run/iser-attach/udev"
#define ID_SIZE 128
#define NOWHERE "/dev/null/not-attached"

/* The name under /dev/disk/by-id, which for an NAA designator is the one that sd gives. */
static bool format_id(const struct volume_info *info, char id[ID_SIZE])
{
	const char *designator = info->identity.designator;
	bool is_naa = !strncmp(designator, "naa.", 4);

	if (disk_is_anonymous(info) || info->is_twin ||
	    !text_format(id, ID_SIZE, "%s%s", is_naa ? "wwn-0x" : "iser-",
			 is_naa	       ? designator + 4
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
static const char *properties_path(const struct device_names *names, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, PROPERTIES_DIRECTORY "/%s",
		    names->frontend->shows_identifier ? names->identifier : names->device);
	return path;
}

static void write_properties(const struct device_names *names)
{
	char text[VOLUME_NAME_SIZE + ID_SIZE + 32];
	char path[PATH_MAX];
	char id[ID_SIZE];
	struct fault fault;

	if (format_id(names->info, id))
		text_format(text, sizeof(text), "ISER_NAME=%s\nISER_ID=%s\n", names->name, id);
	else
		text_format(text, sizeof(text), "ISER_NAME=%s\n", names->name);
	if (file_make_directory(PROPERTIES_DIRECTORY, 0755, &fault) ||
	    file_replace_unsynced(properties_path(names, path), 0644, text, strlen(text), &fault))
		log_info(names->name, "udev will make no links: %s", fault.text);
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

static int make_link(const struct device_names *names, const char *target, struct fault *fault)
{
	char temporary[PATH_MAX];
	int error = file_make_directory(DEVICE_LINKS_DIRECTORY, 0755, fault);

	if (error || link_leads_to(names->link, target))
		return error;
	text_format(temporary, sizeof(temporary), DEVICE_LINKS_DIRECTORY "/.%s", names->identifier);
	if (symlink(target, temporary) || rename(temporary, names->link)) {
		error = fault_set(fault, FAULT_HOST, "%s", strerror(errno));
		unlink(temporary);
	}
	return error;
}

void device_names_prepare(const struct device_names *names)
{
	if (names->frontend->shows_identifier)
		write_properties(names);
}

void device_names_add(struct device_names *names, const char *device_path)
{
	char target[PATH_MAX];
	struct fault fault;

	if (!names->frontend->is_block_device)
		return;
	text_copy(names->device, sizeof(names->device), basename(device_path));
	text_format(names->link, sizeof(names->link), DEVICE_LINKS_DIRECTORY "/%s", names->name);
	text_format(target, sizeof(target), "../%s", names->device);
	if (make_link(names, target, &fault)) {
		log_warning(names->name, "cannot make %s: %s", names->link, fault.text);
		names->link[0] = '\0';
	}
	if (!names->frontend->shows_identifier) {
		write_properties(names);
		raise_change_events(names->device);
	}
}

void device_names_remove(struct device_names *names, bool holds_link)
{
	char path[PATH_MAX];
	struct fault ignored;

	if (names->frontend->shows_identifier || *names->device)
		unlink(properties_path(names, path));
	/* A volume of the same name in another process may have the link by now. */
	text_format(path, sizeof(path), "../%s", names->device);
	if (*names->link && link_leads_to(names->link, path) &&
	    (!holds_link || make_link(names, NOWHERE, &ignored)))
		unlink(names->link);
}

void device_names_free_link(const char *name)
{
	char link[PATH_MAX];

	text_format(link, sizeof(link), DEVICE_LINKS_DIRECTORY "/%s", name);
	if (link_leads_to(link, NOWHERE))
		unlink(link);
}
