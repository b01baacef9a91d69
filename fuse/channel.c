/*
 * Takes messages from /dev/fuse, with their payload landing in registered memory. Reads and writes
 * are answered from here, because libfuse allocates and locks for each message that it handles.
 * So is opening, which needs a flag that libfuse has only from 3.14.1.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/kernel_abi.h"
#include "base/log.h"
#include "channel_sizes.h"
#include "lun_file.h"

#define MESSAGES_PER_TURN 32

/* Headers stay out of registered memory, where a target might reach them. */
struct message {
	struct fuse_in_header header;
	union {
		struct fuse_open_in open;
		struct fuse_read_in read;
		struct fuse_write_in write;
	};
	uint8_t rest[1024]; /* ample for every operation that we implement */
};

#define MESSAGE_HEAD_BYTES offsetof(struct message, rest)

static struct loop *file_loop(const struct lun_file *file)
{
	return worker_loop(file->worker);
}

static bool can_receive(const struct lun_file *file)
{
	return !list_is_empty(&file->spare_requests) && !io_is_waiting(&file->client);
}

static void update_watch(struct lun_file *file)
{
	if (file->watched)
		loop_watch_set(file_loop(file), &file->watch, can_receive(file) ? EPOLLIN : 0);
}

static void stop_receiving(struct lun_file *file)
{
	if (file->watched)
		loop_watch_remove(file_loop(file), &file->watch);
	file->watched = false;
}

struct file_request *file_request_get(struct lun_file *file)
{
	struct file_request *request =
		container_of(list_pop(&file->spare_requests), struct file_request, node);

	*request = (struct file_request){ .file = file };
	return request;
}

void file_request_put(struct file_request *request)
{
	struct lun_file *file = request->file;

	io_release(&request->io);
	list_insert_after(&file->spare_requests, &request->node);
	update_watch(file);
}

int file_request_errno(const struct file_request *request)
{
	int error = -request->io.error;

	return error == 0 || error == ENOSPC || error == EROFS ? error : EIO;
}

/* Returns false if the kernel did not take it. */
static bool reply(struct lun_file *file, uint64_t unique, int error, const struct iovec *parts,
		  size_t count)
{
	struct fuse_out_header header = { .len = sizeof(header),
					  .error = -error,
					  .unique = unique };
	struct iovec vector[1 + READ_AHEAD_CHUNKS];

	vector[0] = (struct iovec){ &header, sizeof(header) };
	for (size_t i = 0; i < count; i++) {
		vector[1 + i] = parts[i];
		header.len += (uint32_t)parts[i].iov_len;
	}
	if (writev(file->watch.fd, vector, (int)count + 1) >= 0)
		return true;
	/* These mean that the request, or the whole mount, has been aborted. */
	if (errno != ENOENT && errno != ENODEV)
		log_error(file->name, "the kernel refused a FUSE reply: %s", strerror(errno));
	return false;
}

static void finish(struct file_request *request, const struct iovec *parts, size_t count)
{
	int error = file_request_errno(request);

	reply(request->file, request->unique, error, parts, error ? 0 : count);
	file_request_put(request);
}

static void read_done(struct io_request *io)
{
	struct file_request *request = container_of(io, struct file_request, io);
	struct iovec data = { (uint8_t *)io->buffer + (request->wanted.offset - io->offset),
			      request->wanted.length };

	finish(request, &data, 1);
}

static void write_done(struct io_request *io)
{
	struct fuse_write_out written = { .size = (uint32_t)io->length };

	finish(container_of(io, struct file_request, io),
	       &(struct iovec){ &written, sizeof(written) }, 1);
}

static void read_from_window(struct read_ahead_reader *reader, const struct iovec *parts,
			     size_t count)
{
	finish(container_of(reader, struct file_request, wanted), parts, count);
}

static void read_from_volume(struct read_ahead_reader *reader)
{
	struct file_request *request = container_of(reader, struct file_request, wanted);

	io_submit(&request->file->client, &request->io);
}

static void set_range(struct file_request *request, enum io_op op, uint64_t offset, uint64_t length)
{
	request->io.op = op;
	request->io.offset = offset;
	request->io.length = length;
	io_keep(&request->io, length);
}

static void answer_at_once(struct file_request *request, int error)
{
	reply(request->file, request->unique, error, NULL, 0);
	file_request_put(request);
}

static void start_read(struct file_request *request, const struct message *message)
{
	struct lun_file *file = request->file;
	const struct volume_info *info = io_info(file->queue);
	const struct fuse_read_in *read = &message->read;
	uint64_t start = read->offset - read->offset % info->block_size;
	uint64_t end;

	if (read->offset >= info->size_bytes || !read->size || read->size > file->transfer_bytes) {
		answer_at_once(request, read->size > file->transfer_bytes ? EIO : 0);
		return;
	}
	end = MIN(read->offset + read->size, info->size_bytes);
	set_range(request, IO_READ, start, roundup(end, info->block_size) - start);
	request->io.done = read_done;
	request->wanted.offset = read->offset;
	request->wanted.length = end - read->offset;
	request->wanted.serve = read_from_window;
	request->wanted.miss = read_from_volume;
	/* O_DIRECT is how a program that shares the disk asks to see the other hosts' writes. */
	if (read->flags & O_DIRECT)
		read_from_volume(&request->wanted);
	else
		read_ahead_read(&file->read_ahead, &request->wanted);
}

static void start_write(struct file_request *request, const struct message *message,
			size_t payload_bytes)
{
	struct lun_file *file = request->file;
	uint64_t size_bytes = io_info(file->queue)->size_bytes;
	const struct fuse_write_in *write = &message->write;

	if (write->offset >= size_bytes || !write->size || write->size != payload_bytes) {
		answer_at_once(request, write->offset >= size_bytes ? ENOSPC : EIO);
		return;
	}
	/* As on a block device, a write across the end is short, and the next one fails. */
	set_range(request, IO_WRITE, write->offset, MIN(write->size, size_bytes - write->offset));
	/* The kernel sends no fsync after a direct write to a file opened with O_SYNC. */
	request->io.flags = write->flags & O_DSYNC ? IO_FUA : 0;
	request->io.done = write_done;
	io_submit(&file->client, &request->io);
}

/* Writes may come side by side, since the volume orders those that share a block. */
static void open_file(struct file_request *request, const struct message *message)
{
	struct fuse_open_out opened = { .open_flags = FOPEN_DIRECT_IO |
						      LINUX_FOPEN_PARALLEL_DIRECT_WRITES };
	struct lun_file *file = request->file;

	if (file->is_locked_out) {
		answer_at_once(request, EBUSY);
		return;
	}
	if ((message->open.flags & O_ACCMODE) != O_RDONLY && io_info(file->queue)->read_only) {
		answer_at_once(request, EROFS);
		return;
	}
	read_ahead_drop(&file->read_ahead);
	opened.fh = file_times_open(&file->times, (pid_t)message->header.pid, wall_clock_ns());
	if (!reply(file, request->unique, 0, &(struct iovec){ &opened, sizeof(opened) }, 1))
		file_times_close(&file->times, opened.fh, wall_clock_ns());
	file_request_put(request);
}

static void pass_to_libfuse(struct file_request *request, struct message *message,
			    size_t payload_bytes)
{
	struct fuse_buf buffer = { .mem = message, .size = message->header.len };
	struct lun_file *file = request->file;

	if (payload_bytes > sizeof(message->rest)) {
		answer_at_once(request, ENOSYS);
		return;
	}
	memcpy(message->rest, request->io.buffer, payload_bytes);
	file_request_put(request);
	fuse_session_process_buf(file->session, &buffer);
}

static void handle(struct file_request *request, struct message *message, size_t length)
{
	size_t payload_bytes = length - MIN(length, MESSAGE_HEAD_BYTES);

	request->unique = message->header.unique;
	if (message->header.opcode == FUSE_READ)
		start_read(request, message);
	else if (message->header.opcode == FUSE_WRITE)
		start_write(request, message, payload_bytes);
	else if (message->header.opcode == FUSE_OPEN)
		open_file(request, message);
	else if (message->header.opcode == FUSE_INTERRUPT)
		file_request_put(request); /* as on any disk, a signal does not cut I/O short */
	else
		pass_to_libfuse(request, message, payload_bytes);
}

static void lose_mount(struct lun_file *file)
{
	log_warning(file->name, "%s was unmounted by another program; detach it, and attach again",
		    file->frontend.path);
	stop_receiving(file);
}

/* Into the buffer that @request has. Returns false if no message was waiting. */
static bool receive(struct file_request *request)
{
	struct lun_file *file = request->file;
	struct message message;
	struct iovec parts[] = { { &message, MESSAGE_HEAD_BYTES },
				 { request->io.buffer, file->transfer_bytes } };
	ssize_t length = file->watched ? readv(file->watch.fd, parts, ARRAY_LENGTH(parts)) : 0;

	if (length < 0 && errno != EAGAIN && errno != EINTR && errno != ENOENT)
		lose_mount(file);
	if (length > 0)
		handle(request, &message, (size_t)length);
	else
		file_request_put(request);
	return length > 0;
}

static void buffer_ready(struct io_request *io)
{
	struct file_request *request = container_of(io, struct file_request, io);
	struct lun_file *file = request->file;

	receive(request);
	update_watch(file);
}

static void device_ready(struct loop_watch *watch, uint32_t events)
{
	struct lun_file *file = container_of(watch, struct lun_file, watch);

	if (events & EPOLLERR) {
		lose_mount(file);
		return;
	}
	for (int i = 0; i < MESSAGES_PER_TURN && can_receive(file); i++) {
		struct file_request *request = file_request_get(file);

		request->io.ready = buffer_ready;
		/* Read-ahead may hold the buffers, and only a new message would consume it. */
		if (!io_prepare(&file->client, &request->io, file->message_bytes))
			read_ahead_drop(&file->read_ahead);
		else if (!receive(request))
			break;
	}
	update_watch(file);
}

static void on_drained(struct io_client *client)
{
	struct lun_file *file = container_of(client, struct lun_file, client);

	read_ahead_fini(&file->read_ahead);
	io_client_close(client);
	worker_job_finish(file->draining);
}

void channel_drain(struct lun_file *file, struct worker_job *job)
{
	stop_receiving(file);
	read_ahead_drop(&file->read_ahead);
	file->draining = job;
	io_drain(&file->client, IO_DRAIN_GRACE_MS, on_drained);
}

int channel_start(struct lun_file *file)
{
	struct channel_sizes sizes = channel_sizes_choose(
		io_info(file->queue), io_memory_bytes(file->queue), (size_t)getpagesize());

	if (!sizes.transfer_bytes)
		return -ENOBUFS;
	file->transfer_bytes = sizes.transfer_bytes;
	file->message_bytes = sizes.message_bytes;
	file->watch.fd = fuse_session_fd(file->session);
	file->watch.ready = device_ready;

	int error = loop_watch_add(file_loop(file), &file->watch, EPOLLIN);

	if (error)
		return error;
	file->watched = true;
	io_client_open(&file->client, file->queue, SIZE_MAX);
	read_ahead_init(&file->read_ahead, &file->client, loop_scheduler(file_loop(file)),
			sizes.read_ahead_bytes);
	list_init(&file->spare_requests);
	for (size_t i = 0; i < FILE_REQUESTS; i++)
		list_append(&file->spare_requests, &file->requests[i].node);
	return 0;
}
