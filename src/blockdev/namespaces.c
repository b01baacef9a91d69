/* A disk's mounts, and the nodes that containers have for it, in every mount namespace. */
#include <dirent.h>
#include <fcntl.h>
#include <libmount/libmount.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/text.h"
#include "blockdev/holders.h"
#include "users.h"

#define NODE_DEPTH_MAX 4
#define NODE_ENTRIES_MAX 20000 /* a container can fill its /dev with anything */

struct walk {
	const struct disk_parts *disk;
	struct fault *fault;
	bool only_writable;
	bool counts_nodes;
	dev_t own_nodes; /* the file system of our /dev */
	void *seen;	 /* a tree of namespaces' inode numbers */
};

static const struct disk_part *find_mounted_part(const struct disk_parts *disk,
						 struct libmnt_fs *mount)
{
	const struct disk_part *part = disk_parts_find(disk, mnt_fs_get_devno(mount));
	const char *source = mnt_fs_get_srcpath(mount);

	/* Btrfs and FUSE report a device number of their own. */
	if (!part && source && strncmp(source, "/dev/", 5) == 0)
		part = disk_parts_find_node(disk, AT_FDCWD, source, 0);
	return part;
}

/* The file system's own state, which a read-only bind mount does not change. */
static bool is_read_only(struct libmnt_fs *mount)
{
	const char *options = mnt_fs_get_fs_options(mount);

	return options && mnt_optstr_get_option(options, "ro", NULL, NULL) == 0;
}

static int check_mounts(struct walk *walk, struct libmnt_table *mounts, pid_t pid)
{
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	const struct disk_part *part = NULL;
	char process[HOLDER_TEXT_SIZE];
	struct libmnt_fs *mount;

	while (iterator && !part && mnt_table_next_fs(mounts, iterator, &mount) == 0)
		if (!walk->only_writable || !is_read_only(mount))
			part = find_mounted_part(walk->disk, mount);
	mnt_free_iter(iterator);
	if (!part)
		return 0;
	if (pid == getpid())
		return fault_set(walk->fault, FAULT_IN_USE,
				 "/dev/%s is mounted on %s; unmount it%s first", part->name,
				 mnt_fs_get_target(mount),
				 walk->only_writable ? ", or remount it read-only," : "");
	return fault_set(walk->fault, FAULT_IN_USE,
			 "/dev/%s is mounted on %s in the mount namespace of %s; unmount it there, "
			 "or stop that process",
			 part->name, mnt_fs_get_target(mount),
			 holder_describe_process(pid, process));
}

static DIR *open_below(int directory, const char *path)
{
	int fd = openat(directory, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	DIR *opened = fd < 0 ? NULL : fdopendir(fd);

	if (fd >= 0 && !opened)
		close(fd);
	return opened;
}

static bool is_on_filesystem(int directory, const char *path, dev_t filesystem)
{
	struct statx status;

	return statx(directory, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, 0,
		     &status) == 0 &&
	       makedev(status.stx_dev_major, status.stx_dev_minor) == filesystem;
}

/* Follows no link, and enters no other file system. */
static const struct disk_part *find_node(const struct disk_parts *disk, const char *top,
					 dev_t filesystem)
{
	DIR *stack[NODE_DEPTH_MAX] = { open_below(AT_FDCWD, top) };
	const struct disk_part *part = NULL;
	unsigned int entries = 0;

	for (int depth = stack[0] ? 0 : -1; depth >= 0;) {
		struct dirent *entry =
			part || entries++ > NODE_ENTRIES_MAX ? NULL : readdir(stack[depth]);
		int fd = dirfd(stack[depth]);

		if (!entry) {
			closedir(stack[depth--]);
		} else if (entry->d_type != DT_DIR) {
			part = disk_parts_find_node(disk, fd, entry->d_name, AT_SYMLINK_NOFOLLOW);
		} else if (entry->d_name[0] != '.' && depth + 1 < NODE_DEPTH_MAX &&
			   is_on_filesystem(fd, entry->d_name, filesystem)) {
			stack[depth + 1] = open_below(fd, entry->d_name);
			depth += stack[depth + 1] != NULL;
		}
	}
	return part;
}

/* A /dev that the kernel keeps has every node, and says nothing of who was given this one. */
static int check_nodes(struct walk *walk, struct libmnt_table *mounts, pid_t pid)
{
	struct libmnt_fs *nodes = mnt_table_find_target(mounts, "/dev", MNT_ITER_BACKWARD);
	char process[HOLDER_TEXT_SIZE];
	char path[48];

	if (!nodes || !mnt_fs_match_fstype(nodes, "tmpfs") ||
	    mnt_fs_get_devno(nodes) == walk->own_nodes)
		return 0;
	text_format(path, sizeof(path), "/proc/%d/root/dev", pid);

	const struct disk_part *part = find_node(walk->disk, path, mnt_fs_get_devno(nodes));

	return part ? fault_set(walk->fault, FAULT_IN_USE,
				"the container of %s has a node for /dev/%s, which would show it "
				"the next disk with that number; stop the container first",
				holder_describe_process(pid, process), part->name)
		    : 0;
}

static int compare_namespaces(const void *left, const void *right)
{
	return memcmp(left, right, sizeof(ino_t));
}

static void remember_namespace(struct walk *walk, ino_t inode)
{
	ino_t *key = malloc(sizeof(*key));

	if (!key)
		return;
	*key = inode;
	if (!tsearch(key, &walk->seen, compare_namespaces))
		free(key);
}

static int check_namespace_of(pid_t pid, void *context)
{
	struct walk *walk = context;
	struct stat space;
	char path[48];

	text_format(path, sizeof(path), "/proc/%d/ns/mnt", pid);
	if (stat(path, &space) || tfind(&space.st_ino, &walk->seen, compare_namespaces))
		return 0;
	text_format(path, sizeof(path), "/proc/%d/mountinfo", pid);

	struct libmnt_table *mounts = mnt_new_table_from_file(path);

	if (!mounts)
		return 0;
	remember_namespace(walk, space.st_ino);

	int error = check_mounts(walk, mounts, pid);

	if (!error && walk->counts_nodes)
		error = check_nodes(walk, mounts, pid);
	mnt_unref_table(mounts);
	return error;
}

static int walk_namespaces(struct walk *walk)
{
	struct stat nodes = { 0 };

	stat("/dev", &nodes);
	walk->own_nodes = nodes.st_dev;

	int error = check_namespace_of(getpid(), walk);

	if (!error)
		error = for_each_process(check_namespace_of, walk);
	tdestroy(walk->seen, free);
	return error;
}

int check_namespaces(const struct disk_parts *disk, bool counts_nodes, struct fault *fault)
{
	return walk_namespaces(&(struct walk){ disk, fault, .counts_nodes = counts_nodes });
}

int check_writable_mounts(const struct disk_parts *disk, struct fault *fault)
{
	return walk_namespaces(&(struct walk){ disk, fault, .only_writable = true });
}
