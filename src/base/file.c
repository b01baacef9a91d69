/* Small files that must never be seen half written, and locks that write nothing. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/random.h"
#include "base/text.h"

#define LOCK_TRIES 8
#define LOCK_PAUSE_MAX_US 10000

static int file_fault(struct fault *fault, int error, const char *action, const char *path)
{
	bool denied = error == EACCES || error == EPERM;

	fault_set(fault, denied || error == EROFS ? FAULT_HOST : FAULT_IO, "cannot %s %s: %s%s",
		  action, path, strerror(error),
		  denied	    ? "; run as a user who may"
		  : error == ENOSPC ? "; free some space there"
				    : "");
	return error > 0 ? -error : -EIO;
}

int file_read(const char *path, size_t limit_bytes, char **text, size_t *length,
	      struct fault *fault)
{
	FILE *file = fopen(path, "re");

	if (!file)
		return file_fault(fault, errno, "read", path);
	/* A stdio buffer would leave a copy of a secret behind. */
	setvbuf(file, NULL, _IONBF, 0);

	struct stat status;
	bool sized = !fstat(fileno(file), &status) && S_ISREG(status.st_mode) && status.st_blocks;
	size_t capacity = sized && (size_t)status.st_size < limit_bytes ? (size_t)status.st_size
									: limit_bytes;
	char *buffer = malloc(capacity + 1);
	size_t got = buffer ? fread(buffer, 1, capacity + 1, file) : 0;
	int error = 0;

	if (!buffer) {
		error = fault_out_of_memory(fault);
	} else if (ferror(file)) {
		error = file_fault(fault, errno, "read", path);
	} else if (got > limit_bytes) {
		fault_set(
			fault, FAULT_USAGE,
			"%s is larger than the limit of %zu bytes; check that it is the right file",
			path, limit_bytes);
		error = -EFBIG;
	} else if (got > capacity) {
		error = fault_set(fault, FAULT_IO, "%s grew while it was read; try again", path);
	} else {
		buffer[got] = '\0';
		*text = buffer;
		*length = got;
		buffer = NULL;
	}
	free(buffer);
	fclose(file);
	return error;
}

/* Returns 0 or a positive errno, like the two below. */
static int write_all(int fd, mode_t mode, const char *data, size_t length, bool durably)
{
	while (length > 0) {
		ssize_t written = TEMP_FAILURE_RETRY(write(fd, data, length));

		if (written < 0)
			return errno;
		data += written;
		length -= (size_t)written;
	}
	return fchmod(fd, mode) || (durably && fsync(fd)) ? errno : 0;
}

static int sync_directory(const char *path)
{
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return errno;

	int error = fsync(fd) ? errno : 0;

	close(fd);
	return error;
}

static int replace(const char *path, mode_t mode, const void *data, size_t length, bool durably)
{
	char copy[PATH_MAX];
	char temporary[PATH_MAX];

	if (!text_copy(copy, sizeof(copy), path))
		return ENAMETOOLONG;

	const char *directory = dirname(copy);

	/* Hidden, and with no suffix, so that a scan of the directory passes over it. */
	if (!text_format(temporary, sizeof(temporary), "%s/.new-XXXXXX", directory))
		return ENAMETOOLONG;

	int fd = mkostemp(temporary, O_CLOEXEC);

	if (fd < 0)
		return errno;

	int error = write_all(fd, mode, data, length, durably);

	close(fd);
	if (!error && rename(temporary, path))
		error = errno;
	if (error)
		unlink(temporary);
	return error || !durably ? error : sync_directory(directory);
}

int file_replace(const char *path, mode_t mode, const void *data, size_t length,
		 struct fault *fault)
{
	int error = replace(path, mode, data, length, true);

	return error ? file_fault(fault, error, "write", path) : 0;
}

int file_replace_unsynced(const char *path, mode_t mode, const void *data, size_t length,
			  struct fault *fault)
{
	int error = replace(path, mode, data, length, false);

	return error ? file_fault(fault, error, "write", path) : 0;
}

int file_sync_name(const char *path, struct fault *fault)
{
	char copy[PATH_MAX];

	text_copy(copy, sizeof(copy), path);

	int error = sync_directory(dirname(copy));

	return error ? file_fault(fault, error, "sync the directory of", path) : 0;
}

int file_remove(const char *path, struct fault *fault)
{
	if (unlink(path))
		return errno == ENOENT ? 0 : file_fault(fault, errno, "remove", path);

	int error = file_sync_name(path, fault);

	return error ? error : 1;
}

static bool is_directory(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISDIR(status.st_mode);
}

int file_make_directory(const char *path, mode_t mode, struct fault *fault)
{
	char prefix[PATH_MAX];

	/* Even a mkdir() that fails locks the parent, against every other thread. */
	if (is_directory(path))
		return 0;
	if (!text_copy(prefix, sizeof(prefix), path))
		return file_fault(fault, ENAMETOOLONG, "create the directory", path);
	/* A failure on the way shows in the last step. */
	for (char *slash = strchr(prefix, '/'); slash && slash[1]; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		mkdir(prefix, 0755);
		*slash = '/';
	}
	if (!mkdir(path, mode))
		return 0;

	int error = errno == EEXIST ? ENOTDIR : errno;

	return is_directory(path) ? 0 : file_fault(fault, error, "create the directory", path);
}

/* A directory takes only shared locks, so each locker takes one and then looks for any other. */
static int try_lock(int fd, off_t byte)
{
	struct flock lock = { .l_type = F_RDLCK, .l_start = byte, .l_len = 1 };
	struct flock other = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };

	if (fcntl(fd, F_OFD_SETLK, &lock) || fcntl(fd, F_OFD_GETLK, &other))
		return -errno;
	if (other.l_type == F_UNLCK)
		return 0;
	lock.l_type = F_UNLCK;
	fcntl(fd, F_OFD_SETLK, &lock);
	return -EBUSY;
}

int file_lock_number(const char *directory, uint64_t number, struct fault *fault)
{
	off_t byte = (off_t)(number >> 2);
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	int error = fd < 0 ? -errno : try_lock(fd, byte);

	/* Two who come at the same moment may each see the other. */
	for (int tries = 1; error == -EBUSY && tries < LOCK_TRIES; tries++) {
		usleep(random_below(LOCK_PAUSE_MAX_US));
		error = try_lock(fd, byte);
	}
	if (!error)
		return fd;
	file_unlock(fd);
	fault_set(fault, FAULT_HOST, "cannot lock %s: %s", directory, strerror(-error));
	return error;
}

void file_unlock(int lock)
{
	if (lock >= 0)
		close(lock);
}
