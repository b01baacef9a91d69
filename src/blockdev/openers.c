/* Which process has a file or a block device open. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "base/text.h"
#include "blockdev/holders.h"
#include "users.h"

struct file_search {
	dev_t filesystem;
	ino_t inode;
};

struct disk_search {
	const struct disk_parts *disk;
	const struct disk_part *part;
};

int for_each_process(int (*visit)(pid_t pid, void *context), void *context)
{
	DIR *processes = opendir("/proc");
	pid_t self = getpid();
	int result = 0;

	if (!processes)
		return 0;
	for (struct dirent *entry; !result && (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid != self)
			result = visit(pid, context);
	}
	closedir(processes);
	return result;
}

const char *holder_describe_process(pid_t pid, char text[HOLDER_TEXT_SIZE])
{
	char name[SYSFS_LINE_SIZE];

	if (pid <= 0)
		text_copy(text, HOLDER_TEXT_SIZE, "a process that cannot be seen from here");
	else if (!*sysfs_read(name, "/proc/%d/comm", pid))
		text_format(text, HOLDER_TEXT_SIZE, "process %d", pid);
	else
		text_format(text, HOLDER_TEXT_SIZE, "process %d (%s)", pid, name);
	text_make_printable(text);
	return text;
}

static bool has_descriptor(pid_t pid,
			   bool (*matches)(int directory, const char *name, void *search),
			   void *search)
{
	char path[32];
	bool found = false;

	text_format(path, sizeof(path), "/proc/%d/fd", pid);

	DIR *descriptors = opendir(path);

	if (!descriptors)
		return false;
	for (struct dirent *entry; !found && (entry = readdir(descriptors));)
		found = entry->d_name[0] != '.' &&
			matches(dirfd(descriptors), entry->d_name, search);
	closedir(descriptors);
	return found;
}

static bool has_mapping(pid_t pid, const struct file_search *file)
{
	char path[32];
	char fields[64];
	char *line = NULL;
	size_t capacity = 0;
	bool found = false;

	text_format(path, sizeof(path), "/proc/%d/maps", pid);
	text_format(fields, sizeof(fields), " %02x:%02x %ju ", major(file->filesystem),
		    minor(file->filesystem), (uintmax_t)file->inode);

	FILE *maps = fopen(path, "re");

	if (!maps)
		return false;
	while (!found && getline(&line, &capacity, maps) > 0)
		found = strstr(line, fields) != NULL;
	free(line);
	fclose(maps);
	return found;
}

static bool is_the_file(int directory, const char *name, void *search)
{
	const struct file_search *file = search;
	struct statx status;

	return statx(directory, name, AT_STATX_DONT_SYNC, 0, &status) == 0 &&
	       status.stx_ino == file->inode &&
	       makedev(status.stx_dev_major, status.stx_dev_minor) == file->filesystem;
}

static int pid_if_holds_file(pid_t pid, void *search)
{
	return has_descriptor(pid, is_the_file, search) || has_mapping(pid, search) ? pid : 0;
}

pid_t holder_find_file_opener(dev_t filesystem, ino_t inode)
{
	struct file_search search = { filesystem, inode };

	return for_each_process(pid_if_holds_file, &search);
}

static bool is_the_disk(int directory, const char *name, void *context)
{
	struct disk_search *search = context;

	search->part = disk_parts_find_node(search->disk, directory, name, 0);
	return search->part != NULL;
}

static int pid_if_holds_disk(pid_t pid, void *search)
{
	return has_descriptor(pid, is_the_disk, search) ? pid : 0;
}

int check_openers(const struct disk_parts *disk, bool *is_udev, struct fault *fault)
{
	struct disk_search search = { .disk = disk };
	pid_t pid = for_each_process(pid_if_holds_disk, &search);
	char process[HOLDER_TEXT_SIZE];

	if (!pid)
		return 0;
	holder_describe_process(pid, process);
	/* A process that has gone already has no name left. */
	*is_udev = strstr(process, "udev") || !strchr(process, '(');
	return fault_set(fault, FAULT_IN_USE, "/dev/%s is open in %s; close it there first",
			 search.part->name, process);
}
