/*
 * Takes messages from /dev/fuse, with their payload landing in registered memory. Reads and writes
 * are answered from here, because libfuse allocates and locks for each message that it handles.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "lun_file.h"

#define TRANSFER_MAX_BYTES MIB /* the kernel's own limit */
#define READ_AHEAD_MAX_BYTES (4 * MIB)
#define MESSAGES_PER_TURN 32
#define DRAIN_LIMIT_MS 1000

/* Headers stay out of registered memory, where a target might reach them. */
struct message {
	struct fuse_in_header header;
	union {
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

static void update_watch(struct lun_file *file)
{
	bool can_receive =
		!list_is_empty(&file->spare_requests) && !list_is_linked(&file->slot_waiter.node);

	if (file->watched)
		loop_watch_set(file_loop(file), &file->watch, can_receive ? EPOLLIN : 0);
}

static void stop_receiving(struct lun_file *file)
{
	if (file->watched)
		loop_watch_remove(file_loop(file), &file->watch);
	file->watched = false;
	arena_cancel(&file->slot_waiter);
}

/* The stopping thread frees @file, but only after one more call on the worker. */
static void finish_if_drained(struct lun_file *file)
{
	struct worker_job *job = file->draining;

	if (!job || file->requests_in_use || file->read_ahead.in_flight)
		return;
	timer_stop(&file->drain_limit);
	file->draining = NULL;
	worker_job_finish(job);
}

struct file_request *file_request_get(struct lun_file *file)
{
	struct file_request *request =
		container_of(list_pop(&file->spare_requests), struct file_request, node);

	*request = (struct file_request){ .file = file };
	file->requests_in_use++;
	return request;
}

void file_request_put(struct file_request *request)
{
	struct lun_file *file = request->file;

	if (request->buffer_bytes)
		arena_put(volume_buffers(file->volume), request->io.buffer, request->buffer_bytes);
	list_insert_after(&file->spare_requests, &request->node);
	file->requests_in_use--;
	update_watch(file);
	finish_if_drained(file);
}

int file_request_errno(const struct file_request *request)
{
	int error = -request->io.error;

	return error == 0 || error == ENOSPC || error == EROFS ? error : EIO;
}

static void reply(struct lun_file *file, uint64_t unique, int error, const struct iovec *parts,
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
	/* ENOENT and ENODEV mean that the request, or the whole mount, has been aborted. */
	if (writev(file->watch.fd, vector, (int)count + 1) < 0 && errno != ENOENT &&
	    errno != ENODEV)
		log_error(file->name, "the kernel refused a FUSE reply: %s", strerror(errno));
}

static void finish(struct file_request *request, const struct iovec *parts, size_t count)
{
	int error = file_request_errno(request);

	reply(request->file, request->unique, error, parts, error ? 0 : count);
	file_request_put(request);
}

static void read_done(struct volume_request *io)
{
	struct file_request *request = container_of(io, struct file_request, io);
	struct iovec data = { (uint8_t *)io->buffer + (request->wanted.offset - io->offset),
			      request->wanted.length };

	finish(request, &data, 1);
}

static void write_done(struct volume_request *io)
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

	volume_submit(request->file->volume, &request->io);
}

/* The request keeps the first @length bytes of @slot, and the arena gets the rest back. */
static struct file_request *adopt_slot(struct lun_file *file, const struct message *message,
				       uint8_t *slot, uint64_t length)
{
	struct file_request *request = file_request_get(file);
	size_t kept = roundup(length, ARENA_PAGE_BYTES);

	if (kept < file->slot_bytes)
		arena_put(volume_buffers(file->volume), slot + kept, file->slot_bytes - kept);
	request->unique = message->header.unique;
	request->buffer_bytes = kept;
	request->io.buffer = slot;
	request->io.length = length;
	return request;
}

/* Like each handler below, returns true if it has taken @slot. */
static bool start_read(struct lun_file *file, const struct message *message, uint8_t *slot)
{
	const struct volume_info *info = volume_info(file->volume);
	const struct fuse_read_in *read = &message->read;
	uint64_t start = read->offset - read->offset % info->block_size;
	struct file_request *request;
	uint64_t end;

	if (read->offset >= info->size_bytes || !read->size || read->size > file->transfer_bytes) {
		reply(file, message->header.unique, read->size > file->transfer_bytes ? EIO : 0,
		      NULL, 0);
		return false;
	}
	end = MIN(read->offset + read->size, info->size_bytes);
	request = adopt_slot(file, message, slot, roundup(end, info->block_size) - start);
	request->io.op = VOLUME_READ;
	request->io.offset = start;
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
	return true;
}

static bool start_write(struct lun_file *file, const struct message *message, uint8_t *slot,
			size_t payload_bytes)
{
	uint64_t size_bytes = volume_info(file->volume)->size_bytes;
	const struct fuse_write_in *write = &message->write;
	struct file_request *request;

	if (write->offset >= size_bytes || !write->size || write->size != payload_bytes) {
		reply(file, message->header.unique, write->offset >= size_bytes ? ENOSPC : EIO,
		      NULL, 0);
		return false;
	}
	/* As on a block device, a write across the end is short, and the next one fails. */
	request = adopt_slot(file, message, slot, MIN(write->size, size_bytes - write->offset));
	request->io.op = VOLUME_WRITE;
	request->io.offset = write->offset;
	/* The kernel sends no fsync after a direct write to a file opened with O_SYNC. */
	request->io.flags = write->flags & O_DSYNC ? VOLUME_FUA : 0;
	request->io.done = write_done;
	volume_submit(file->volume, &request->io);
	return true;
}

static void pass_to_libfuse(struct lun_file *file, struct message *message, const uint8_t *slot,
			    size_t payload_bytes)
{
	struct fuse_buf buffer = { .mem = message, .size = message->header.len };

	if (payload_bytes > sizeof(message->rest)) {
		reply(file, message->header.unique, ENOSYS, NULL, 0);
		return;
	}
	memcpy(message->rest, slot, payload_bytes);
	fuse_session_process_buf(file->session, &buffer);
}

static bool handle(struct lun_file *file, struct message *message, uint8_t *slot, size_t length)
{
	size_t payload_bytes = length - MIN(length, MESSAGE_HEAD_BYTES);

	switch (message->header.opcode) {
	case FUSE_READ:
		return start_read(file, message, slot);
	case FUSE_WRITE:
		return start_write(file, message, slot, payload_bytes);
	case FUSE_INTERRUPT: /* as on any disk, a signal does not cut I/O short */
		return false;
	default:
		pass_to_libfuse(file, message, slot, payload_bytes);
		return false;
	}
}

static void lose_mount(struct lun_file *file)
{
	log_warning(file->name, "%s was unmounted by another program; detach it, and attach again",
		    file->frontend.path);
	stop_receiving(file);
}

/* Takes over @slot. Returns false if no message was waiting. */
static bool receive(struct lun_file *file, uint8_t *slot)
{
	struct message message;
	struct iovec parts[] = { { &message, MESSAGE_HEAD_BYTES }, { slot, file->transfer_bytes } };
	ssize_t length = readv(file->watch.fd, parts, ARRAY_LENGTH(parts));

	if (length < 0 && errno != EAGAIN && errno != EINTR && errno != ENOENT)
		lose_mount(file);
	if (length <= 0 || !handle(file, &message, slot, (size_t)length))
		arena_put(volume_buffers(file->volume), slot, file->slot_bytes);
	return length > 0;
}

static void slot_granted(struct arena_waiter *waiter, void *slot)
{
	struct lun_file *file = container_of(waiter, struct lun_file, slot_waiter);

	receive(file, slot);
	update_watch(file);
}

static void device_ready(struct loop_watch *watch, uint32_t events)
{
	struct lun_file *file = container_of(watch, struct lun_file, watch);

	if (events & EPOLLERR) {
		lose_mount(file);
		return;
	}
	for (int i = 0; i < MESSAGES_PER_TURN && !list_is_empty(&file->spare_requests) &&
			!list_is_linked(&file->slot_waiter.node);
	     i++) {
		void *slot = arena_get(volume_buffers(file->volume), file->slot_bytes,
				       &file->slot_waiter);

		/* What was read ahead may be in the way, and only a new message would consume it.
		 */
		if (!slot)
			read_ahead_drop(&file->read_ahead);
		if (!slot || !receive(file, slot))
			break;
	}
	update_watch(file);
}

static void read_ahead_idle(struct read_ahead *ahead)
{
	finish_if_drained(container_of(ahead, struct lun_file, read_ahead));
}

static void drain_expired(struct timer *timer)
{
	volume_abandon(container_of(timer, struct lun_file, drain_limit)->volume);
}

void channel_drain(struct lun_file *file, struct worker_job *job)
{
	stop_receiving(file);
	read_ahead_drop(&file->read_ahead);
	file->draining = job;
	file->drain_limit.expired = drain_expired;
	timer_start(loop_scheduler(file_loop(file)), &file->drain_limit, DRAIN_LIMIT_MS);
	finish_if_drained(file);
}

static void choose_sizes(struct lun_file *file)
{
	const struct volume_info *info = volume_info(file->volume);
	size_t share = volume_buffers(file->volume)->limit_bytes;
	/* A read that is rounded out to blocks grows by one of them. */
	size_t margin = MAX(info->block_size, ARENA_PAGE_BYTES);
	/* With little locked memory, smaller requests leave room for several, and to read ahead. */
	size_t transfer = MIN(info->max_request_bytes - margin, MAX(share / 8, 64 * KIB));

	transfer = MIN(transfer, TRANSFER_MAX_BYTES);
	transfer -= transfer % MAX(margin, (size_t)getpagesize());
	file->transfer_bytes = (uint32_t)transfer;
	file->slot_bytes = transfer + margin;
	read_ahead_init(&file->read_ahead, file->volume, loop_scheduler(file_loop(file)),
			MIN(share / 2, READ_AHEAD_MAX_BYTES));
	file->read_ahead.idle = read_ahead_idle;
}

int channel_start(struct lun_file *file)
{
	int error;

	choose_sizes(file);
	list_init(&file->spare_requests);
	for (size_t i = 0; i < FILE_REQUESTS; i++)
		list_append(&file->spare_requests, &file->requests[i].node);
	file->slot_waiter.granted = slot_granted;
	file->watch.fd = fuse_session_fd(file->session);
	file->watch.ready = device_ready;
	error = loop_watch_add(file_loop(file), &file->watch, EPOLLIN);
	file->watched = error == 0;
	return error;
}
