/*
 * Letting go of a removed device. Software devices, cxgb4 and qedr cannot be taken from a process,
 * so their removal waits for the last use of their file. librdmacm closes its own context only when
 * it next looks for a new device, and asking it to look would open every other device. So what that
 * context holds is replaced under it, which leaves it something harmless to free then.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "base/text.h"
#include "internal.h"

#define VENDOR_CHELSIO 0x1425U
#define VENDOR_QLOGIC 0x1077U

/* Else each destruction fails after a hot removal, and the library's memory leaks. */
__attribute__((constructor)) static void allow_destruction_after_removal(void)
{
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

void verbs_release_shared_context(struct ibv_context *shared_context)
{
	int placeholder = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (placeholder < 0)
		return;
	dup3(placeholder, shared_context->cmd_fd, O_CLOEXEC);
	dup3(placeholder, shared_context->async_fd, O_CLOEXEC);
	close(placeholder);
}

static bool is_open(const struct stat *file)
{
	glob_t descriptors;
	bool found = !sysfs_find(&descriptors, "/proc/self/fd/*");

	for (size_t i = 0; !found && i < descriptors.gl_pathc; i++) {
		struct stat other;

		found = fstat((int)strtol(basename(descriptors.gl_pathv[i]), NULL, 10), &other) ==
				0 &&
			S_ISCHR(other.st_mode) && other.st_rdev == file->st_rdev;
	}
	globfree(&descriptors);
	return found;
}

static void replace_mappings(const struct stat *file)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[2 * PATH_MAX], identity[64];

	if (!maps)
		return;
	text_format(identity, sizeof(identity), " %02x:%02x %ju ", major(file->st_dev),
		    minor(file->st_dev), (uintmax_t)file->st_ino);
	while (fgets(line, sizeof(line), maps)) {
		char *start, *end;

		if (strstr(line, identity) &&
		    sscanf(line, "%p-%p", (void **)&start, (void **)&end) == 2)
			(void)mmap(start, (size_t)(end - start), PROT_READ | PROT_WRITE,
				   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	}
	fclose(maps);
}

/* Each context of these two maps the file. With no descriptor left, only librdmacm's still does. */
void verbs_close_context(struct verbs_device *device)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	uint32_t vendor = device->attributes.vendor_id;
	struct stat file;
	bool holds_removal = (vendor == VENDOR_CHELSIO || vendor == VENDOR_QLOGIC) &&
			     fstat(device->context->cmd_fd, &file) == 0;

	ibv_close_device(device->context);
	device->context = NULL;
	if (!holds_removal)
		return;
	pthread_mutex_lock(&lock);
	if (!is_open(&file))
		replace_mappings(&file);
	pthread_mutex_unlock(&lock);
}
