/* Replaces an image only by a complete one, which keeps the old one's owner and attributes. */
#include "image_file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "transfer.h"
#include "wakeup.h"

#define LINKS_FOLLOWED_MAX 40
#define STEM_BYTES_MAX 200
#define ACL_ATTRIBUTE "system.posix_acl_access"
/* For the filesystem's own records, and for ours. */
#define SPARE_BYTES (256 * KIB)

static bool directory_of(const char *path, char directory[PATH_MAX])
{
	const char *slash = strrchr(path, '/');
	char typed[PATH_MAX];

	return text_format(typed, sizeof(typed), "%.*s.", slash ? (int)(slash + 1 - path) : 0,
			   path) &&
	       realpath(typed, directory);
}

/* Unlike realpath(), it follows a link to a file that is yet to be made. */
static bool follow_links(const char *path, char resolved[PATH_MAX])
{
	char directory[PATH_MAX], target[PATH_MAX], next[PATH_MAX];

	for (int i = 0; i < LINKS_FOLLOWED_MAX; i++, path = next) {
		const char *slash = strrchr(path, '/');
		struct statfs filesystem;
		ssize_t length;

		/* A link in /proc stands for an open file, whose holder would not see a new one. */
		if (!directory_of(path, directory) || statfs(directory, &filesystem) < 0 ||
		    filesystem.f_type == PROC_SUPER_MAGIC ||
		    !text_format(resolved, PATH_MAX, "%s/%s", directory[1] ? directory : "",
				 slash ? slash + 1 : path))
			return false;
		length = readlink(resolved, target, sizeof(target) - 1);
		if (length < 0)
			return errno == EINVAL || errno == ENOENT;
		target[length] = '\0';
		if (!text_format(next, sizeof(next), "%s/%s", *target == '/' ? "" : directory,
				 target))
			return false;
	}
	return false;
}

static bool name_companion(const char *path, const char *suffix, char companion[PATH_MAX])
{
	const char *name = strrchr(path, '/') + 1;
	char digest[DIGEST_TEXT_SIZE];

	if (strlen(name) <= STEM_BYTES_MAX)
		return text_format(companion, PATH_MAX, "%s.%s", path, suffix);
	digest_of(digest, &name, 1);
	return text_format(companion, PATH_MAX, "%.*s%s.%s", (int)(name - path), path, digest,
			   suffix);
}

bool image_file_locate(struct image_file *image, const char *path)
{
	struct stat status;

	*image = (struct image_file){ .fd = -1, .partial_fd = -1 };
	url_show(path, image->name);
	if (strcmp(path, "-") == 0)
		return false;
	/* stat() also fails where the kernel forbids following another user's link. */
	if (stat(path, &status) == 0 ? !S_ISREG(status.st_mode)
				     : errno != ENOENT || is_device_path(path))
		return false;
	return follow_links(path, image->path) &&
	       name_companion(image->path, IMAGE_PARTIAL_SUFFIX, image->partial_path) &&
	       name_companion(image->path, "iser-resume", image->record_path);
}

static bool is_at(int fd, const char *path)
{
	struct stat opened, named;

	return fstat(fd, &opened) == 0 && lstat(path, &named) == 0 &&
	       opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

int image_file_open(struct image_file *image, struct fault *fault)
{
	int flags = O_CREAT | O_NOFOLLOW | O_CLOEXEC;
	bool is_new;
	int error;

	image->fd = open(image->path, flags | O_RDWR | O_EXCL, 0600);
	is_new = image->fd >= 0;
	if (!is_new)
		image->fd = open(image->path, flags | O_RDWR, 0600);
	if (image->fd < 0 && errno == EACCES)
		image->fd = open(image->path, flags | O_WRONLY, 0600);
	if (image->fd < 0)
		return fault_set(fault, FAULT_USAGE, "cannot open %s: %s", image->name,
				 strerror(errno));
	error = file_medium_lock(image->fd, image->name, fault);
	if (!error && !is_at(image->fd, image->path))
		return fault_set(fault, FAULT_IN_USE,
				 "%s was replaced just now, perhaps by another copy; try again",
				 image->name);
	image->is_placeholder = is_new && !error;
	return error;
}

bool image_file_reopen_partial(struct image_file *image)
{
	image->partial_fd = open(image->partial_path, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
	return image->partial_fd >= 0;
}

void image_file_discard_partial(struct image_file *image)
{
	if (image->partial_fd >= 0)
		close(image->partial_fd);
	image->partial_fd = -1;
	unlink(image->partial_path);
}

/* Returns false if the ACL was lost, without which the mode would give the group its mask. */
static bool copy_extended_attributes(const struct image_file *image, bool warns)
{
	static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
	ssize_t length = flistxattr(image->fd, names, sizeof(names));

	fremovexattr(image->partial_fd, ACL_ATTRIBUTE); /* the directory's default */
	for (const char *name = names; name < names + MAX(length, 0); name += strlen(name) + 1) {
		ssize_t size = fgetxattr(image->fd, name, value, sizeof(value));

		if (size >= 0 && fsetxattr(image->partial_fd, name, value, (size_t)size, 0) == 0)
			continue;
		if (strcmp(name, ACL_ATTRIBUTE) == 0)
			return false;
		if (warns)
			log_warning(image->name, "its attribute %s cannot be kept: %s", name,
				    strerror(errno));
	}
	return true;
}

static bool copy_attributes(const struct image_file *image, bool warns)
{
	struct stat old, new;

	if (fstat(image->fd, &old) < 0 || fstat(image->partial_fd, &new) < 0)
		return false;
	/* Some filesystems have one owner and mode for all files, and refuse to set even those. */
	if ((old.st_uid != new.st_uid || old.st_gid != new.st_gid) &&
	    fchown(image->partial_fd, old.st_uid, old.st_gid) < 0)
		return false;
	return copy_extended_attributes(image, warns) &&
	       (fchmod(image->partial_fd, old.st_mode & ALLPERMS) == 0 ||
		old.st_mode == new.st_mode);
}

/*
 * Zeros take no room, so with no map of the source's holes the old image is the best guess. One
 * that would not fit in the old one's place either is no reason to give that up.
 */
static bool fits_only_in_place(int fd, uint64_t old_bytes, struct medium *source, uint64_t length)
{
	struct statvfs filesystem;
	uint64_t room, needed;

	if (fstatvfs(fd, &filesystem) < 0 || filesystem.f_blocks == 0)
		return false;
	room = (uint64_t)(geteuid() == 0 ? filesystem.f_bfree : filesystem.f_bavail) *
	       filesystem.f_frsize;
	if (length + SPARE_BYTES <= room)
		return false;
	needed = source->can_map_holes ? transfer_count_data(source, length)
				       : MIN(length, old_bytes);
	return needed + SPARE_BYTES > room && needed <= room + old_bytes;
}

static const char *find_obstacle(const struct image_file *image, struct medium *source,
				 uint64_t length)
{
	struct statx status = { 0 };

	statx(image->fd, "", AT_EMPTY_PATH, STATX_NLINK | STATX_BLOCKS, &status);
	if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return "it is a mount point";
	if (status.stx_nlink > 1)
		return "it has other hard links";
	if (fits_only_in_place(image->fd, status.stx_blocks * S_BLKSIZE, source, length))
		return "there is no room for a second image beside it";
	return NULL;
}

int image_file_create_partial(struct image_file *image, struct medium *source, uint64_t length,
			      struct fault *fault)
{
	const char *obstacle = find_obstacle(image, source, length);

	if (wakeup_signal())
		return fault_set(fault, FAULT_IO, "stopped before anything was written");
	if (!obstacle) {
		image->partial_fd =
			open(image->partial_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (image->partial_fd >= 0 && copy_attributes(image, false))
			return 0;
		if (image->partial_fd >= 0)
			obstacle = "a new file could not be given its owner and permissions";
		else if (errno == EACCES || errno == EPERM || errno == EROFS)
			obstacle = "its directory is not writable";
		else if (errno == ENOSPC || errno == EDQUOT)
			obstacle = "there is no room for a second image beside it";
		else
			return fault_set(fault, FAULT_IO,
					 "cannot create %s: %s; see to that, or pass --in-place",
					 image->partial_path, strerror(errno));
		image_file_discard_partial(image);
	}
	log_warning(image->name,
		    "writing in place, because %s; if this copy fails, the old image is lost",
		    obstacle);
	return 0;
}

bool image_file_clone(struct image_file *image)
{
	return ioctl(image->partial_fd, FICLONE, image->fd) == 0;
}

int image_file_replace(struct image_file *image, struct fault *fault)
{
	/* QEMU takes no notice of our lock, and would go on writing to a file with no name. */
	int error = file_medium_lock(image->fd, image->name, fault);

	if (error)
		return error;
	if (!is_at(image->partial_fd, image->partial_path))
		return fault_set(fault, FAULT_IO, "%s was removed during the copy",
				 image->partial_path);
	if (access(image->path, F_OK) == 0 && !is_at(image->fd, image->path))
		return fault_set(
			fault, FAULT_IN_USE,
			"another file took the place of %s during the copy; move that away",
			image->name);
	if ((!image->is_placeholder && !copy_attributes(image, true)) ||
	    fsync(image->partial_fd) < 0 || rename(image->partial_path, image->path) < 0)
		return fault_set(fault, FAULT_IO, "cannot replace %s: %s", image->name,
				 strerror(errno));
	close(image->fd);
	image->fd = image->partial_fd;
	image->partial_fd = -1;
	image->is_placeholder = false;
	return file_sync_name(image->path, fault);
}

void image_file_close(struct image_file *image)
{
	if (image->is_placeholder && is_at(image->fd, image->path))
		unlink(image->path);
	if (image->partial_fd >= 0)
		close(image->partial_fd);
	if (image->fd >= 0)
		close(image->fd);
}
