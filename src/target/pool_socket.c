/* Each thread takes a connection, reads one request, carries it out and replies. */
#include "pool_socket.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/socket_file.h"
#include "base/text.h"
#include "control/channel.h"

#define THREADS 32U
#define REQUEST_BYTES_MAX (64 * KIB)
#define PEER_TIMEOUT_MS 10000
#define ACCEPT_PAUSE_US 100000

struct pool_socket {
	struct disk_pool *pool;
	struct pool_address address;
	char path[PATH_MAX];
	struct socket_file file;
	atomic_bool is_stopping;
	pthread_t threads[THREADS];
	unsigned int thread_count;
};

static json_t *answer(struct pool_socket *control, struct channel *channel)
{
	json_t *message, *reply;
	struct fault fault;

	if (!channel_peer_is_trusted(channel)) {
		fault_set(&fault, FAULT_ACCESS,
			  "only root and the user who runs iser-target may ask it");
		return pool_protocol_error(POOL_FAILED, &fault);
	}
	if (channel_receive(channel, REQUEST_BYTES_MAX, PEER_TIMEOUT_MS, &message, &fault))
		return pool_protocol_error(fault.kind == FAULT_HOST ? POOL_FAILED : POOL_INVALID,
					   &fault);
	reply = pool_protocol_answer(control->pool, &control->address, message);
	json_decref(message);
	return reply;
}

static void *serve_requests(void *argument)
{
	struct pool_socket *control = argument;

	while (!control->is_stopping) {
		struct channel channel = { .fd = accept4(control->file.fd, NULL, NULL,
							 SOCK_CLOEXEC) };

		if (channel.fd >= 0) {
			json_t *reply = answer(control, &channel);

			channel_send(&channel, reply, PEER_TIMEOUT_MS);
			json_decref(reply);
			channel_close(&channel);
		} else if (!control->is_stopping) {
			log_warning(control->path, "cannot take a request: %s", strerror(errno));
			usleep(ACCEPT_PAUSE_US);
		}
	}
	return NULL;
}

int pool_socket_open(const char *path, struct disk_pool *pool, struct pool_address address,
		     struct pool_socket **result, struct fault *fault)
{
	struct pool_socket *control = calloc(1, sizeof(*control));
	int error;

	if (!control)
		return fault_out_of_memory(fault);
	control->pool = pool;
	control->address = address;
	if (path)
		text_copy(control->path, sizeof(control->path), path);
	else
		text_format(control->path, sizeof(control->path), "%s/control.sock",
			    pool->files.directory);
	if (socket_file_open(&control->file, control->path, fault)) {
		free(control);
		return fault_prefix(fault, "--pool-socket");
	}
	*result = control;
	/* A blocking accept() wakes one thread for each connection. */
	error = fcntl(control->file.fd, F_SETFL, 0) ? -errno : 0;
	while (!error && control->thread_count < THREADS) {
		error = thread_start(&control->threads[control->thread_count], "pool",
				     serve_requests, control);
		control->thread_count += !error;
	}
	return error ? fault_set(fault, FAULT_HOST, "cannot start its threads: %s",
				 strerror(-error))
		     : 0;
}

void pool_socket_close(struct pool_socket *control)
{
	if (!control)
		return;
	socket_file_unlink(&control->file, control->path);
	control->is_stopping = true;
	shutdown(control->file.fd, SHUT_RD);
	while (control->thread_count)
		pthread_join(control->threads[--control->thread_count], NULL);
	close(control->file.fd);
	free(control);
}
