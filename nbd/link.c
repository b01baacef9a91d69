/* The socket between a kernel NBD device and the worker that serves it. */
#include "link.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "netlink.h"
#include "volume/control.h"

/* A sender that finds the buffer full sleeps, and the kernel's holds up the whole device. */
#define SOCKET_BUFFER_BYTES (2 * MIB)
#define TAKE_OVER_TIMEOUT_MS 8000
#define TAKE_OVER_POLL_US 1000
#define TAKE_OVER_POLLS_PER_OFFER 50

struct start_call {
	struct kernel_link *link;
	int fd;
	uint32_t magic_bytes_sent;
	int error;
};

struct close_call {
	struct kernel_link *link;
	enum frontend_stopping how;
};

struct stall_call {
	struct volume *volume;
	bool is_stalled;
};

void link_init(struct kernel_link *link, const struct frontend_config *config)
{
	*link = (struct kernel_link){
		.name = config->name,
		.identifier = config->identifier,
		.queue = &config->queues[0],
		.kernel_fd = -1,
		.failed_read = TRANSMISSION_NO_OFFSET,
	};
}

static void set_send_buffer(int fd, int bytes)
{
	if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &bytes, sizeof(bytes)))
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &bytes, sizeof(bytes));
}

static void close_kernel_end(struct kernel_link *link)
{
	if (link->kernel_fd >= 0)
		close(link->kernel_fd);
	link->kernel_fd = -1;
}

/* Returns our end. */
static int open_socket_pair(struct kernel_link *link, struct fault *fault)
{
	int ends[2];

	close_kernel_end(link);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return fault_set(fault, FAULT_HOST,
				 "cannot make a socket pair: %s; raise the limit on open files",
				 strerror(errno));
	set_send_buffer(ends[0], SOCKET_BUFFER_BYTES);
	set_send_buffer(ends[1], SOCKET_BUFFER_BYTES);
	link->kernel_fd = ends[1];
	return ends[0];
}

/* Hanging up is the only way to fail a reply that has begun. The kernel then sends it again. */
static void *mend(void *argument)
{
	struct kernel_link *link = argument;
	struct fault fault;

	if (link_take_over(link, link->index, &fault))
		log_error(link->name, "%s", fault.text);
	return NULL;
}

static void transmission_closed(void *owner, uint64_t failed_read)
{
	struct kernel_link *link = owner;

	link->transmission = NULL;
	link->failed_read = failed_read;
	if (link->stopping) {
		worker_job_finish(link->stopping);
		return;
	}
	if (link->is_closing)
		return;
	/* It started the transmission that has just ended, so it has nothing left to do. */
	if (link->has_mender)
		pthread_join(link->mender, NULL);
	link->has_mender = thread_start(&link->mender, "nbd-mend", mend, link) == 0;
	if (!link->has_mender)
		log_error(link->name, "cannot serve /dev/nbd%u again; run iser-attach restart",
			  link->index);
}

static void start_on_worker(void *argument)
{
	static const struct transmission_events events = { .closed = transmission_closed };
	struct start_call *call = argument;
	struct kernel_link *link = call->link;
	struct transmission_config config = {
		.name = link->name,
		.loop = worker_loop(link->queue->worker),
		.volume = link->queue->volume,
		.fd = call->fd,
		.is_kernel = true,
		.magic_bytes_sent = call->magic_bytes_sent,
		.failed_read = link->failed_read,
		.events = &events,
		.owner = link,
	};

	call->error = transmission_start(&config, &link->transmission);
}

static int start_serving(struct kernel_link *link, int fd, uint32_t magic_bytes_sent,
			 struct fault *fault)
{
	struct start_call call = { .link = link, .fd = fd, .magic_bytes_sent = magic_bytes_sent };

	worker_call(link->queue->worker, start_on_worker, &call);
	return call.error ? fault_out_of_memory(fault) : 0;
}

int link_connect(struct kernel_link *link, const struct volume_info *info, struct fault *fault)
{
	int fd = open_socket_pair(link, fault);
	struct fault ignored;

	if (fd < 0)
		return fd;

	int error = netlink_connect(link->identifier, link->kernel_fd, info->block_size,
				    wire_export_flags(info), &link->index, fault);

	if (!error) {
		error = start_serving(link, fd, 0, fault);
		if (error)
			netlink_disconnect(link->index, &ignored);
	}
	if (error) {
		close(fd);
		close_kernel_end(link);
	}
	return error;
}

static bool wait_until_read(int fd)
{
	for (int i = 0; i < TAKE_OVER_POLLS_PER_OFFER; i++) {
		int unread = 1;

		if (ioctl(fd, SIOCOUTQ, &unread) == 0 && unread == 0)
			return true;
		usleep(TAKE_OVER_POLL_US);
	}
	return false;
}

/*
 * The kernel does not say whether it took the socket. Every reply starts with the same byte, so
 * that byte is sent early: it is read as soon as the kernel listens.
 */
static int offer_until_taken(struct kernel_link *link, int fd, struct fault *fault)
{
	uint64_t deadline_ns = monotonic_ns() + TAKE_OVER_TIMEOUT_MS * NS_PER_MS;
	uint8_t first_byte = WIRE_SIMPLE_REPLY_MAGIC >> 24;

	if (send(fd, &first_byte, 1, MSG_NOSIGNAL) != 1)
		return fault_out_of_memory(fault);
	while (monotonic_ns() < deadline_ns) {
		int error =
			netlink_offer_socket(link->index, link->identifier, link->kernel_fd, fault);

		if (error || wait_until_read(fd))
			return error;
	}
	return fault_set(fault, FAULT_IN_USE,
			 "another process still serves /dev/nbd%u; stop it, then restart this one",
			 link->index);
}

int link_take_over(struct kernel_link *link, unsigned int index, struct fault *fault)
{
	int fd = open_socket_pair(link, fault);

	if (fd < 0)
		return fd;
	link->index = index;

	int error = offer_until_taken(link, fd, fault);

	if (!error)
		error = start_serving(link, fd, 1, fault);
	if (error) {
		close(fd);
		close_kernel_end(link);
	}
	return error;
}

static void look_for_stall(void *argument)
{
	struct stall_call *call = argument;
	struct volume_status status;

	volume_get_status(call->volume, &status);
	call->is_stalled = status.state == VOLUME_WAITING ||
			   (status.awaiting_fence && status.state != VOLUME_FAILED);
}

bool link_is_stalled(struct kernel_link *link)
{
	struct stall_call call = { .volume = link->queue->volume };

	worker_call(link->queue->worker, look_for_stall, &call);
	return call.is_stalled;
}

static void forbid_mending(void *argument)
{
	struct kernel_link *link = argument;

	link->is_closing = true;
}

void link_expect_end(struct kernel_link *link)
{
	worker_call(link->queue->worker, forbid_mending, link);
	if (link->has_mender)
		pthread_join(link->mender, NULL);
	link->has_mender = false;
}

static void stop_on_worker(struct worker_job *job, void *argument)
{
	struct close_call *call = argument;
	struct kernel_link *link = call->link;

	if (!link->transmission) {
		worker_job_finish(job);
		return;
	}
	link->stopping = job;
	if (call->how == FRONTEND_HAND_OVER)
		transmission_hand_over(link->transmission);
	else
		transmission_stop(link->transmission);
}

void link_close(struct kernel_link *link, enum frontend_stopping how)
{
	struct close_call call = { link, how };

	link_expect_end(link);
	/* The smallest that the kernel allows, so that its sender soon blocks. */
	if (how == FRONTEND_HAND_OVER && link->kernel_fd >= 0)
		set_send_buffer(link->kernel_fd, 0);
	worker_await(link->queue->worker, stop_on_worker, &call);
	close_kernel_end(link);
}
