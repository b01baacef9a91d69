/* A file, a block device or a pipe as one side of a transfer. Every call blocks. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "input/url.h"
#include "medium.h"
#include "wakeup.h"

#define HOLE_BYTES 4096U
#define PIPE_BYTES MIB
#define POLL_MS 250
/* Writing back as we go keeps the final flush short, and the host's dirty pages few. */
#define WRITEBACK_BYTES (16 * MIB)

struct file_medium {
	struct medium medium;
	int fd;
	bool is_standard;
	bool is_regular;
	bool is_blank; /* it reads as zeros wherever we have not written */
	bool will_flush;
	uint64_t written_back;
	char name[URL_SHOWN_SIZE];
};

static struct file_medium *file_of(struct medium *medium)
{
	return container_of(medium, struct file_medium, medium);
}

/* Call it when a read or write has failed. Whoever shares a pipe may have made it non-blocking. */
static bool may_try_again(const struct file_medium *file, short event)
{
	if (errno != EAGAIN)
		return errno == EINTR;
	poll(&(struct pollfd){ .fd = file->fd, .events = event }, 1, POLL_MS);
	return true;
}

static int read_fully(struct file_medium *file, struct io_request *request)
{
	uint8_t *data = request->buffer;
	size_t done = 0;

	while (done < request->length) {
		size_t left = request->length - done;
		ssize_t count;

		if (wakeup_signal())
			return -EINTR;
		if (file->medium.is_stream)
			count = read(file->fd, data + done, left);
		else
			count = pread(file->fd, data + done, left, (off_t)(request->offset + done));
		if (count == 0)
			break;
		if (count < 0 && !may_try_again(file, POLLIN))
			return -errno;
		done += (size_t)MAX(count, 0);
	}
	request->length = done;
	return 0;
}

static int write_fully(struct file_medium *file, const uint8_t *data, size_t length,
		       uint64_t offset)
{
	size_t done = 0;

	while (done < length) {
		ssize_t count;

		if (wakeup_signal())
			return -EINTR;
		if (file->medium.is_stream)
			count = write(file->fd, data + done, length - done);
		else
			count = pwrite(file->fd, data + done, length - done,
				       (off_t)(offset + done));
		if (count < 0 && !may_try_again(file, POLLOUT))
			return -errno;
		done += (size_t)MAX(count, 0);
	}
	return 0;
}

static int write_all_but_zeros(struct file_medium *file, const uint8_t *data, size_t length,
			       uint64_t offset)
{
	size_t run = 0; /* where the bytes still to be written begin */
	size_t step;

	for (size_t at = 0; at < length; at += step) {
		int error;

		step = MIN(HOLE_BYTES - (offset + at) % HOLE_BYTES, length - at);
		if (!is_all_zeros(data + at, step))
			continue;
		error = write_fully(file, data + run, at - run, offset + run);
		if (error)
			return error;
		run = at + step;
	}
	return write_fully(file, data + run, length - run, offset + run);
}

static int write_data(struct file_medium *file, const struct io_request *request)
{
	uint64_t end = request->offset + request->length;
	int error = (file->is_blank ? write_all_but_zeros : write_fully)(
		file, request->buffer, request->length, request->offset);

	if (file->will_flush && !file->medium.is_stream &&
	    end - file->written_back >= WRITEBACK_BYTES) {
		sync_file_range(file->fd, (off_t)file->written_back,
				(off_t)(end - file->written_back), SYNC_FILE_RANGE_WRITE);
		file->written_back = end;
	}
	return error;
}

static int write_zeros(struct file_medium *file, uint64_t offset, uint64_t length)
{
	static uint8_t zeros[PIPE_BYTES]; /* not const, which would put them in the program */
	int error = 0;

	if (file->is_blank)
		return 0;
	if (!file->medium.is_stream &&
	    fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
		      (off_t)length) == 0)
		return 0;
	for (uint64_t done = 0; done < length && !error; done += sizeof(zeros))
		error = write_fully(file, zeros, MIN(length - done, sizeof(zeros)), offset + done);
	return error;
}

static int map_extent(struct file_medium *file, struct io_request *request)
{
	off_t offset = (off_t)request->offset;
	off_t next = lseek(file->fd, offset, SEEK_DATA);
	bool is_hole = next != offset;

	/* If the file has shrunk, its end is no start of a hole: a read must find that out. */
	if (next < 0 && errno == ENXIO)
		next = lseek(file->fd, 0, SEEK_END);
	else if (next == offset)
		next = lseek(file->fd, offset, SEEK_HOLE);
	if (next <= offset)
		return -ENXIO;
	request->extents[0] = (struct io_extent){ (uint64_t)(next - offset), is_hole };
	request->extent_count = 1;
	return 0;
}

static int flush(struct file_medium *file)
{
	if (file->medium.is_stream || !file->will_flush)
		return 0;
	if (fsync(file->fd) < 0)
		return -errno;
	/* So that a verifying read goes to the disk. */
	posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
	return 0;
}

static void file_start(struct medium *medium, struct medium_io *io)
{
	struct io_request *request = &io->request;
	struct file_medium *file = file_of(medium);

	switch (request->op) {
	case IO_READ:
		request->error = read_fully(file, request);
		break;
	case IO_WRITE:
		request->error = write_data(file, request);
		break;
	case IO_TRIM:
	case IO_ZERO:
		request->error = write_zeros(file, request->offset, request->length);
		break;
	case IO_MAP:
		request->error = map_extent(file, request);
		break;
	case IO_FLUSH:
		request->error = flush(file);
		break;
	}
}

/* They are touched only to verify, so otherwise they take no memory. */
static void file_get_buffers(struct medium *medium, unsigned int count, size_t bytes)
{
	while (medium->slot_count < count && (medium->buffers[medium->slot_count] = malloc(bytes)))
		medium->slot_count++;
}

/* iser-target and QEMU lock the images that they serve, each in its own way. */
int file_medium_lock(int fd, const char *name, struct fault *fault)
{
	struct flock lock = { .l_type = F_WRLCK };

	if ((fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) ||
	    (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK))
		return fault_set(
			fault, FAULT_IN_USE,
			"%s is locked by another program, such as another copy or a target that "
			"serves it; stop that, or choose another file",
			name);
	return 0;
}

static int file_begin(struct medium *medium, uint64_t length, uint64_t kept, struct fault *fault)
{
	struct file_medium *file = file_of(medium);
	off_t size;
	int error;

	if (!file->is_regular || file->is_standard)
		return 0;
	error = file_medium_lock(file->fd, file->name, fault);
	if (error)
		return error;
	size = lseek(file->fd, 0, SEEK_END);
	/* ext4 writes a file out when it is closed if it was ever truncated, even from nothing. */
	if ((uint64_t)size == kept || ftruncate(file->fd, (off_t)kept) == 0) {
		file->is_blank = kept < length;
		return 0;
	}
	/* Our own FUSE file keeps its size, as a device does. */
	if (errno == EPERM && (uint64_t)size >= length)
		return 0;
	return fault_set(fault, FAULT_IO, "cannot make %s %" PRIu64 " bytes long: %s", file->name,
			 length, strerror(errno));
}

/* The file gets its full length only now, so that part of a copy cannot pass for all of it. */
static int file_end(struct medium *medium, uint64_t offset)
{
	struct file_medium *file = file_of(medium);

	if (file->is_blank && ftruncate(file->fd, (off_t)offset) < 0)
		return -errno;
	if (!medium->is_stream)
		lseek(file->fd, (off_t)offset, SEEK_SET);
	return 0;
}

static void file_explain(struct medium *medium, int error, struct fault *fault)
{
	fault_append(fault, "%s", error == -EPIPE ? "its reader has gone" : strerror(-error));
}

static void file_free(struct medium *medium)
{
	struct file_medium *file = file_of(medium);

	for (unsigned int i = 0; i < medium->slot_count; i++)
		free(medium->buffers[i]);
	if (!file->is_standard && file->fd >= 0)
		close(file->fd);
	free(file);
}

static const struct medium_ops file_ops = {
	.start = file_start,
	.get_buffers = file_get_buffers,
	.begin = file_begin,
	.end = file_end,
	.explain = file_explain,
	.free = file_free,
};

static int describe(struct file_medium *file, bool writing, struct fault *fault)
{
	struct medium *medium = &file->medium;
	struct stat status;

	if (file->fd < 0 && errno == EBUSY)
		return fault_set(fault, FAULT_IN_USE, "%s is in use; unmount it first", file->name);
	if (file->fd < 0 || fstat(file->fd, &status) < 0)
		return fault_set(fault, FAULT_USAGE, "cannot open %s: %s", file->name,
				 strerror(errno));
	if (S_ISDIR(status.st_mode))
		return fault_set(fault, FAULT_USAGE, "%s is a directory; name a file", file->name);
	if (isatty(file->fd))
		return fault_set(fault, FAULT_USAGE, "%s is a terminal; use a pipe or a file",
				 file->name);
	file->is_regular = S_ISREG(status.st_mode);
	medium->is_stream = (!file->is_regular && !S_ISBLK(status.st_mode)) ||
			    (writing && (fcntl(file->fd, F_GETFL) & O_APPEND));
	if (medium->is_stream) {
		fcntl(file->fd, F_SETPIPE_SZ, (int)PIPE_BYTES);
		return 0;
	}
	medium->start = file->written_back = (uint64_t)lseek(file->fd, 0, SEEK_CUR);
	medium->size = (uint64_t)lseek(file->fd, 0, SEEK_END);
	lseek(file->fd, (off_t)medium->start, SEEK_SET);
	medium->can_reread = true;
	medium->can_map_holes = file->is_regular;
	medium->can_zero_fast = file->is_regular;
	if (writing && file->is_regular) {
		file->is_blank = medium->start >= medium->size;
		medium->size = MEDIUM_UNBOUNDED;
	}
	return 0;
}

/* @fd is negative, with errno set, if it could not be opened. */
static int wrap(int fd, const char *name, bool is_standard, bool writing, struct medium **medium,
		struct fault *fault)
{
	int open_error = errno;
	struct file_medium *file = calloc(1, sizeof(*file));
	int error;

	if (!file) {
		if (fd >= 0 && !is_standard)
			close(fd);
		return fault_out_of_memory(fault);
	}
	file->medium = (struct medium){
		.ops = &file_ops,
		.name = file->name,
		.size = MEDIUM_UNBOUNDED,
		.block_size = 1,
		.max_request_bytes = UINT32_MAX,
		.max_buffer_bytes = SIZE_MAX,
	};
	file->fd = fd;
	file->is_standard = is_standard;
	url_show(name, file->name);
	errno = open_error;
	error = describe(file, writing, fault);
	if (error)
		file_free(&file->medium);
	else
		*medium = &file->medium;
	return error;
}

static int open_file(const char *path, int flags, struct medium **medium, struct fault *fault)
{
	bool writing = (flags & O_ACCMODE) != O_RDONLY;

	if (strcmp(path, "-") != 0)
		return wrap(open(path, flags | O_CLOEXEC | O_NOCTTY, 0600), path, false, writing,
			    medium, fault);
	return wrap(writing ? STDOUT_FILENO : STDIN_FILENO,
		    writing ? "standard output" : "standard input", true, writing, medium, fault);
}

int file_medium_descriptor(struct medium *medium)
{
	return file_of(medium)->fd;
}

int file_medium_share_destination(int fd, const char *name, bool will_flush, struct medium **medium,
				  struct fault *fault)
{
	int error = wrap(fcntl(fd, F_DUPFD_CLOEXEC, 0), name, false, true, medium, fault);

	if (!error)
		file_of(*medium)->will_flush = will_flush;
	return error;
}

int file_medium_open_source(const char *path, struct medium **medium, struct fault *fault)
{
	return open_file(path, O_RDONLY, medium, fault);
}

int file_medium_open_destination(const char *path, bool will_read, bool will_flush,
				 struct medium **medium, struct fault *fault)
{
	struct stat status;
	bool exists = stat(path, &status) == 0;
	bool is_device = exists && S_ISBLK(status.st_mode);
	bool can_reread = !exists || is_device || S_ISREG(status.st_mode);
	int error;

	/* A mistyped device would otherwise become a file that fills the memory behind /dev. */
	if (!exists && is_device_path(path))
		return fault_set(fault, FAULT_USAGE, "there is no device %s", path);
	/* O_EXCL fails on a block device that is mounted or stacked on. */
	error = open_file(path,
			  (will_read && can_reread ? O_RDWR : O_WRONLY) |
				  (is_device ? O_EXCL : O_CREAT),
			  medium, fault);
	if (error)
		return error;
	file_of(*medium)->will_flush = will_flush;
	(*medium)->can_reread = (*medium)->can_reread && !file_of(*medium)->is_standard;
	return 0;
}
