/* Opening, reading, writing and thinning the file or block device behind a LUN. */
#include "store.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"

#define FILL_CHUNK_BYTES (64 * KIB)

static int open_fault(int error, const struct store_options *options, struct fault *fault)
{
	switch (error) {
	case ENOENT:
		return fault_set(
			fault, FAULT_USAGE, "%s",
			options->size_bytes && !options->read_only
				? "its directory does not exist"
				: "no such file; give --size, such as --size 1G, to create it");
	case EBUSY:
		return fault_set(
			fault, FAULT_IN_USE,
			"it is mounted or otherwise in use on this host; release it first");
	case EISDIR:
		return fault_set(fault, FAULT_USAGE, "it is a directory; name a file in it");
	case EACCES:
	case EPERM:
	case EROFS:
		return fault_set(fault, FAULT_HOST, "cannot open it: %s%s", strerror(error),
				 options->read_only ? "" : "; --read-only needs no write access");
	default:
		return fault_set(fault, FAULT_IO, "cannot open it: %s", strerror(error));
	}
}

static int open_or_create(struct store *store, const struct store_options *options)
{
	/* Without O_CREAT, O_EXCL claims a block device. O_NONBLOCK is in case of a FIFO. */
	int flags = O_CLOEXEC | O_NONBLOCK | (options->read_only ? O_RDONLY : O_RDWR | O_EXCL);

	store->fd = open(options->path, flags);
	if (store->fd < 0 && errno == ENOENT && options->size_bytes && !options->read_only) {
		store->fd = open(options->path, flags | O_CREAT, 0600);
		store->created = store->fd >= 0;
	}
	if (store->fd < 0 || fcntl(store->fd, F_SETFL, 0))
		return -errno;
	return 0;
}

static int grow(struct store *store, const struct store_options *options, struct fault *fault)
{
	uint64_t size_bytes = 0;

	if (store_size(store, &size_bytes) || size_bytes >= options->size_bytes)
		return 0;
	if (store->is_device || options->read_only)
		return fault_set(
			fault, FAULT_USAGE,
			"it is smaller than --size, and a %s cannot be grown; leave --size out",
			store->is_device ? "block device" : "read-only LUN");
	if (ftruncate(store->fd, (off_t)options->size_bytes) || fsync(store->fd))
		return fault_set(fault, FAULT_IO, "cannot make it %ju bytes long: %s",
				 (uintmax_t)options->size_bytes, strerror(errno));
	return 0;
}

static int prepare(struct store *store, const struct store_options *options, struct fault *fault)
{
	struct statfs filesystem;
	struct stat status;

	if (fstat(store->fd, &status) || !(S_ISREG(status.st_mode) || S_ISBLK(status.st_mode)))
		return fault_set(fault, FAULT_USAGE, "it is neither a file nor a block device");
	if (flock(store->fd, LOCK_NB | (options->read_only ? LOCK_SH : LOCK_EX)) &&
	    errno == EWOULDBLOCK)
		return fault_set(fault, FAULT_IN_USE,
				 "it is already being served, or is locked by another program; "
				 "for more paths to it, repeat --listen in one iser-target");
	store->is_device = S_ISBLK(status.st_mode);
	store->in_memory = !store->is_device && !fstatfs(store->fd, &filesystem) &&
			   filesystem.f_type == TMPFS_MAGIC;
	return grow(store, options, fault);
}

int store_open(struct store *store, const struct store_options *options, struct fault *fault)
{
	int error;

	*store = (struct store){
		.can_try_reads = true,
		.can_try_writes = true,
		.flushing = PTHREAD_MUTEX_INITIALIZER,
	};
	error = open_or_create(store, options);
	error = error ? open_fault(-error, options, fault) : prepare(store, options, fault);
	if (!error && store->created)
		error = file_sync_name(options->path, fault);
	if (!error)
		return 0;
	if (store->created)
		unlink(options->path);
	store_close(store);
	return fault_prefix(fault, "%s", options->path);
}

void store_close(struct store *store)
{
	if (store->fd >= 0)
		close(store->fd);
	store->fd = -1;
}

int store_size(const struct store *store, uint64_t *size_bytes)
{
	off_t end = lseek(store->fd, 0, SEEK_END);

	if (end < 0)
		return -errno;
	*size_bytes = (uint64_t)end;
	return 0;
}

/* A filesystem that cannot promise not to wait is not asked again. */
static bool tried(ssize_t result, size_t bytes, bool *can_try)
{
	if (result < 0 && (errno == EOPNOTSUPP || errno == EINVAL || errno == ENOSYS))
		*can_try = false;
	return result == (ssize_t)bytes;
}

bool store_try_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
	struct iovec vector = { buffer, bytes };
	int flags = store->in_memory ? 0 : RWF_NOWAIT;

	return store->can_try_reads && tried(preadv2(store->fd, &vector, 1, (off_t)offset, flags),
					     bytes, &store->can_try_reads);
}

bool store_try_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
	struct iovec vector = { (void *)buffer, bytes };
	int flags = store->in_memory ? 0 : RWF_NOWAIT;

	return store->can_try_writes && tried(pwritev2(store->fd, &vector, 1, (off_t)offset, flags),
					      bytes, &store->can_try_writes);
}

int store_read(struct store *store, void *buffer, size_t bytes, uint64_t offset)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t got = pread(store->fd, (char *)buffer + done, bytes - done,
				    (off_t)(offset + done));

		if (got <= 0)
			return got ? -errno : -ENODATA;
		done += (size_t)got;
	}
	return 0;
}

int store_write(struct store *store, const void *buffer, size_t bytes, uint64_t offset)
{
	for (size_t done = 0; done < bytes;) {
		ssize_t put = pwrite(store->fd, (const char *)buffer + done, bytes - done,
				     (off_t)(offset + done));

		if (put <= 0)
			return put ? -errno : -ENOSPC;
		done += (size_t)put;
	}
	return 0;
}

int store_flush(struct store *store)
{
	int error;

	/* The kernel reports a lost write to one caller only, so two must not ask at once. */
	pthread_mutex_lock(&store->flushing);
	if (fdatasync(store->fd) && !store->flush_error)
		store->flush_error = -errno;
	error = store->flush_error;
	pthread_mutex_unlock(&store->flushing);
	return error;
}

int store_fill(struct store *store, const void *pattern, size_t pattern_bytes, uint64_t offset,
	       uint64_t bytes)
{
	uint8_t chunk[FILL_CHUNK_BYTES];
	int error = 0;

	for (size_t at = 0; at < MIN(bytes, sizeof(chunk)); at += pattern_bytes)
		memcpy(chunk + at, pattern, pattern_bytes);
	for (uint64_t done = 0; done < bytes && !error; done += sizeof(chunk))
		error = store_write(store, chunk, MIN(bytes - done, sizeof(chunk)), offset + done);
	return error;
}

static int allocate(struct store *store, int mode, uint64_t offset, uint64_t bytes)
{
	if (!fallocate(store->fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes))
		return 0;
	/* A block device says EINVAL when its own blocks are larger than the range's alignment. */
	return errno == EINVAL ? -EOPNOTSUPP : -errno;
}

int store_zero(struct store *store, uint64_t offset, uint64_t bytes, bool deallocate)
{
	static const uint64_t zeros;
	int error = -EOPNOTSUPP;

	if (deallocate)
		error = allocate(store, FALLOC_FL_PUNCH_HOLE, offset, bytes);
	if (error == -EOPNOTSUPP)
		error = allocate(store, FALLOC_FL_ZERO_RANGE, offset, bytes);
	if (error == -EOPNOTSUPP)
		error = store_fill(store, &zeros, sizeof(zeros), offset, bytes);
	return error;
}

uint64_t store_next_data(const struct store *store, uint64_t offset)
{
	off_t found = lseek(store->fd, (off_t)offset, SEEK_DATA);
	uint64_t size_bytes = 0;

	if (found >= 0)
		return (uint64_t)found;
	if (errno != ENXIO || store_size(store, &size_bytes))
		return offset;
	/* What was cut off the end of the file is no hole: it is an error when it is read. */
	return MAX(offset, size_bytes);
}

uint64_t store_next_hole(const struct store *store, uint64_t offset)
{
	off_t found = lseek(store->fd, (off_t)offset, SEEK_HOLE);

	return found < 0 ? UINT64_MAX : (uint64_t)found;
}
