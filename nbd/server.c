/* A LUN as an NBD server on a unix socket, whose clients are spread over the queues. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "base/socket_file.h"
#include "base/text.h"
#include "blockdev/access.h"
#include "blockdev/holders.h"
#include "client.h"

#define CLIENTS_MAX 32U
#define ACCEPT_PAUSE_MS 100
/* A client that has just exited may not have been noticed yet. */
#define LOCK_OUT_TRIES 10
#define LOCK_OUT_RETRY_US 20000

/* The first queue's worker accepts. */
struct server {
	struct frontend frontend;
	struct shared_export shared;
	struct socket_file file;
	struct worker *worker;
	struct loop_watch watch;
	struct timer accept_pause;
	int watch_error;
	unsigned int group_count;
	struct client_group groups[];
};

static void place_client(struct server *server, int fd)
{
	struct client_group *emptiest = &server->groups[0];
	unsigned int total = 0;

	for (unsigned int i = 0; i < server->group_count; i++) {
		total += server->groups[i].count;
		if (server->groups[i].count < emptiest->count)
			emptiest = &server->groups[i];
	}
	if (total >= CLIENTS_MAX) {
		log_warning(server->shared.name, "an NBD client was refused, as %u are connected",
			    total);
		close(fd);
	} else if (client_group_add(emptiest, fd)) {
		log_warning(server->shared.name, "an NBD client was refused for lack of memory");
	}
}

static void resume_accepting(void *argument)
{
	struct server *server = argument;

	loop_watch_set(worker_loop(server->worker), &server->watch, EPOLLIN);
}

/* Whoever connects meanwhile waits in the backlog. */
static void pause_accepting(void *argument)
{
	struct server *server = argument;

	timer_stop(&server->accept_pause);
	loop_watch_set(worker_loop(server->worker), &server->watch, 0);
}

static void pause_expired(struct timer *timer)
{
	resume_accepting(container_of(timer, struct server, accept_pause));
}

static void accept_client(struct loop_watch *watch, uint32_t events)
{
	struct server *server = container_of(watch, struct server, watch);

	if (!watch->events)
		return;

	int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd >= 0) {
		place_client(server, fd);
	} else if (errno != EAGAIN && errno != ECONNABORTED) {
		log_warning(server->shared.name, "cannot accept an NBD client: %s",
			    strerror(errno));
		pause_accepting(server);
		timer_start(loop_scheduler(worker_loop(server->worker)), &server->accept_pause,
			    ACCEPT_PAUSE_MS);
	}
}

static void watch_listener(void *argument)
{
	struct server *server = argument;

	server->watch_error = loop_watch_add(worker_loop(server->worker), &server->watch, EPOLLIN);
}

static void unwatch_listener(void *argument)
{
	struct server *server = argument;

	timer_stop(&server->accept_pause);
	loop_watch_remove(worker_loop(server->worker), &server->watch);
}

static void server_stop(struct frontend *frontend, enum frontend_stopping how)
{
	struct server *server = container_of(frontend, struct server, frontend);

	worker_call(server->worker, unwatch_listener, server);
	if (how == FRONTEND_REMOVE)
		socket_file_unlink(&server->file, frontend->path);
	close(server->file.fd);
	for (unsigned int i = 0; i < server->group_count; i++)
		client_group_begin_stop(&server->groups[i]);
	for (unsigned int i = 0; i < server->group_count; i++)
		client_group_await_stop(&server->groups[i]);
	departures_fini(&server->shared.departures);
	free(server);
}

static int server_start(const struct frontend_config *config, struct frontend **frontend,
			struct fault *fault)
{
	struct server *server =
		calloc(1, sizeof(*server) + config->queue_count * sizeof(server->groups[0]));

	if (!server)
		return fault_out_of_memory(fault);

	int error = departures_init(&server->shared.departures);

	if (error)
		fault_set(fault, FAULT_HOST,
			  "cannot watch for clients: %s; raise this process's limits",
			  strerror(-error));
	else
		error = access_open_socket(&server->file, config, fault);
	if (error) {
		departures_fini(&server->shared.departures);
		free(server);
		return error;
	}
	server->frontend.ops = &frontend_nbd_socket;
	text_copy(server->frontend.path, sizeof(server->frontend.path), config->location);
	server->shared.name = config->name;
	server->shared.has_several_queues = config->queue_count > 1;
	server->worker = config->queues[0].worker;
	server->watch = (struct loop_watch){ .fd = server->file.fd, .ready = accept_client };
	server->accept_pause.expired = pause_expired;
	server->group_count = config->queue_count;
	for (unsigned int i = 0; i < server->group_count; i++)
		client_group_init(&server->groups[i], &server->shared, &config->queues[i]);
	worker_call(server->worker, watch_listener, server);
	if (server->watch_error) {
		server_stop(&server->frontend, FRONTEND_REMOVE);
		return fault_out_of_memory(fault);
	}
	*frontend = &server->frontend;
	return 0;
}

static bool find_client(struct server *server, pid_t *pid)
{
	for (unsigned int i = 0; i < server->group_count; i++)
		if (client_group_find_any(&server->groups[i], pid))
			return true;
	return false;
}

static void server_let_in(struct frontend *frontend)
{
	struct server *server = container_of(frontend, struct server, frontend);

	worker_call(server->worker, resume_accepting, server);
}

static int server_lock_out(struct frontend *frontend, struct fault *fault)
{
	struct server *server = container_of(frontend, struct server, frontend);
	char process[HOLDER_TEXT_SIZE];
	pid_t pid = 0;

	worker_call(server->worker, pause_accepting, server);
	for (int i = 0; i < LOCK_OUT_TRIES; i++) {
		if (!find_client(server, &pid))
			return 0;
		usleep(LOCK_OUT_RETRY_US);
	}
	server_let_in(frontend);
	return fault_set(fault, FAULT_IN_USE, "%s is connected to %s; disconnect it first",
			 holder_describe_process(pid, process), frontend->path);
}

/* NBD cannot tell a connected client, and a new one is told the size of the moment. */
static int server_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *fault)
{
	return 0;
}

const struct frontend_ops frontend_nbd_socket = {
	.start = server_start,
	.lock_out = server_lock_out,
	.let_in = server_let_in,
	.resize = server_resize,
	.stop = server_stop,
};
