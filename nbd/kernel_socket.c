/* The socket between a kernel NBD device and the worker that serves it. */
#include "kernel_socket.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "netlink.h"

/* A sender that finds the buffer full sleeps, and the kernel's holds up the whole device. */
#define SOCKET_BUFFER_BYTES (2 * MIB)
#define TAKE_OVER_TIMEOUT_MS 8000
#define TAKE_OVER_POLL_US 1000
#define TAKE_OVER_POLLS_PER_OFFER 50

struct start_call {
	struct kernel_socket *kernel;
	int fd;
	uint32_t magic_bytes_sent;
	int error;
};

struct close_call {
	struct kernel_socket *kernel;
	enum frontend_stopping how;
};

struct stall_call {
	struct io_queue *queue;
	bool is_stalled;
};

void kernel_socket_init(struct kernel_socket *kernel, const struct frontend_config *config)
{
	*kernel = (struct kernel_socket){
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

static void close_kernel_end(struct kernel_socket *kernel)
{
	if (kernel->kernel_fd >= 0)
		close(kernel->kernel_fd);
	kernel->kernel_fd = -1;
}

/* Returns our end. */
static int open_socket_pair(struct kernel_socket *kernel, struct fault *fault)
{
	int ends[2];

	close_kernel_end(kernel);
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return fault_set(fault, FAULT_HOST,
				 "cannot make a socket pair: %s; raise the limit on open files",
				 strerror(errno));
	set_send_buffer(ends[0], SOCKET_BUFFER_BYTES);
	set_send_buffer(ends[1], SOCKET_BUFFER_BYTES);
	kernel->kernel_fd = ends[1];
	return ends[0];
}

/* Hanging up is the only way to fail a reply that has begun. The kernel then sends it again. */
static void *reconnect(void *argument)
{
	struct kernel_socket *kernel = argument;
	struct fault fault;

	if (kernel_socket_take_over(kernel, kernel->index, &fault))
		log_error(kernel->name, "%s", fault.text);
	return NULL;
}

static void transmission_closed(void *owner, uint64_t failed_read)
{
	struct kernel_socket *kernel = owner;

	kernel->transmission = NULL;
	kernel->failed_read = failed_read;
	if (kernel->stopping) {
		worker_job_finish(kernel->stopping);
		return;
	}
	if (kernel->is_closing)
		return;
	/* It started the transmission that has just ended, so it has nothing left to do. */
	if (kernel->has_reconnector)
		pthread_join(kernel->reconnector, NULL);
	kernel->has_reconnector =
		thread_start(&kernel->reconnector, "nbd-mend", reconnect, kernel) == 0;
	if (!kernel->has_reconnector)
		log_error(kernel->name, "cannot serve /dev/nbd%u again; run iser-attach restart",
			  kernel->index);
}

static void start_on_worker(void *argument)
{
	static const struct transmission_events events = { .closed = transmission_closed };
	struct start_call *call = argument;
	struct kernel_socket *kernel = call->kernel;
	struct transmission_config config = {
		.name = kernel->name,
		.loop = worker_loop(kernel->queue->worker),
		.queue = kernel->queue->io,
		.fd = call->fd,
		.is_kernel = true,
		.magic_bytes_sent = call->magic_bytes_sent,
		.failed_read = kernel->failed_read,
		.events = &events,
		.owner = kernel,
	};

	call->error = transmission_start(&config, &kernel->transmission);
}

static int start_serving(struct kernel_socket *kernel, int fd, uint32_t magic_bytes_sent,
			 struct fault *fault)
{
	struct start_call call = { .kernel = kernel,
				   .fd = fd,
				   .magic_bytes_sent = magic_bytes_sent };

	worker_call(kernel->queue->worker, start_on_worker, &call);
	return call.error ? fault_out_of_memory(fault) : 0;
}

int kernel_socket_connect(struct kernel_socket *kernel, const struct volume_info *info,
			  struct fault *fault)
{
	int fd = open_socket_pair(kernel, fault);
	struct fault ignored;

	if (fd < 0)
		return fd;

	int error = netlink_connect(kernel->identifier, kernel->kernel_fd, info->block_size,
				    wire_export_flags(info), &kernel->index, fault);

	if (!error) {
		error = start_serving(kernel, fd, 0, fault);
		if (error)
			netlink_disconnect(kernel->index, &ignored);
	}
	if (error) {
		close(fd);
		close_kernel_end(kernel);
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
static int offer_until_taken(struct kernel_socket *kernel, int fd, struct fault *fault)
{
	uint64_t deadline_ns = deadline_in(TAKE_OVER_TIMEOUT_MS);
	uint8_t first_byte = WIRE_SIMPLE_REPLY_MAGIC >> 24;

	if (send(fd, &first_byte, 1, MSG_NOSIGNAL) != 1)
		return fault_out_of_memory(fault);
	while (monotonic_ns() < deadline_ns) {
		int error = netlink_offer_socket(kernel->index, kernel->identifier,
						 kernel->kernel_fd, fault);

		if (error || wait_until_read(fd))
			return error;
	}
	return fault_set(fault, FAULT_IN_USE,
			 "another process still serves /dev/nbd%u; stop it, then restart this one",
			 kernel->index);
}

int kernel_socket_take_over(struct kernel_socket *kernel, unsigned int index, struct fault *fault)
{
	int fd = open_socket_pair(kernel, fault);

	if (fd < 0)
		return fd;
	kernel->index = index;

	int error = offer_until_taken(kernel, fd, fault);

	if (!error)
		error = start_serving(kernel, fd, 1, fault);
	if (error) {
		close(fd);
		close_kernel_end(kernel);
	}
	return error;
}

static void look_for_stall(void *argument)
{
	struct stall_call *call = argument;

	call->is_stalled = io_is_stalled(call->queue);
}

bool kernel_socket_is_stalled(struct kernel_socket *kernel)
{
	struct stall_call call = { .queue = kernel->queue->io };

	worker_call(kernel->queue->worker, look_for_stall, &call);
	return call.is_stalled;
}

static void forbid_reconnecting(void *argument)
{
	struct kernel_socket *kernel = argument;

	kernel->is_closing = true;
}

void kernel_socket_expect_end(struct kernel_socket *kernel)
{
	worker_call(kernel->queue->worker, forbid_reconnecting, kernel);
	if (kernel->has_reconnector)
		pthread_join(kernel->reconnector, NULL);
	kernel->has_reconnector = false;
}

static void stop_on_worker(struct worker_job *job, void *argument)
{
	struct close_call *call = argument;
	struct kernel_socket *kernel = call->kernel;

	if (!kernel->transmission) {
		worker_job_finish(job);
		return;
	}
	kernel->stopping = job;
	if (call->how == FRONTEND_HAND_OVER)
		transmission_hand_over(kernel->transmission);
	else
		transmission_stop(kernel->transmission);
}

void kernel_socket_close(struct kernel_socket *kernel, enum frontend_stopping how)
{
	struct close_call call = { kernel, how };

	kernel_socket_expect_end(kernel);
	/* The smallest that the kernel allows, so that its sender soon blocks. */
	if (how == FRONTEND_HAND_OVER && kernel->kernel_fd >= 0)
		set_send_buffer(kernel->kernel_fd, 0);
	worker_await(kernel->queue->worker, stop_on_worker, &call);
	close_kernel_end(kernel);
}
