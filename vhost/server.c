/* A LUN as vhost-user-blk on a unix socket: one client at a time, and a thread for its messages. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "absentee.h"
#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "blockdev/access.h"
#include "blockdev/holders.h"
#include "session.h"

#define ACCEPT_PAUSE_US 100000
/* A client that has just exited may not have been noticed yet. */
#define LOCK_OUT_WAIT_MS 1000

struct server {
	struct frontend frontend;
	struct vhost_export export;
	struct socket_file file;
	pthread_t thread;

	pthread_mutex_t lock; /* for all below */
	pthread_cond_t vacated;
	bool is_locked_out;
	bool has_client;
	pid_t client_pid;
	struct absentee absentee;
};

static struct server *server_of(struct frontend *frontend)
{
	return container_of(frontend, struct server, frontend);
}

enum { READY_CLIENT, READY_LISTENER, READY_WAKE, READY_COUNT };

static void await_any(struct vhost_export *export, int client_fd, bool listens,
		      struct pollfd ready[READY_COUNT])
{
	eventfd_t count;

	ready[READY_CLIENT] = (struct pollfd){ .fd = client_fd, .events = POLLIN };
	ready[READY_LISTENER] =
		(struct pollfd){ .fd = listens ? export->listener_fd : -1, .events = POLLIN };
	ready[READY_WAKE] = (struct pollfd){ .fd = export->wake_fd, .events = POLLIN };
	poll(ready, READY_COUNT, -1);
	if (ready[READY_WAKE].revents)
		eventfd_read(export->wake_fd, &count);
}

static int accept_client(struct vhost_export *export)
{
	int fd = accept4(export->listener_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
		log_warning(export->config->name, "cannot accept a vhost-user client: %s",
			    strerror(errno));
		usleep(ACCEPT_PAUSE_US);
	}
	return fd;
}

static void turn_away(struct vhost_export *export)
{
	int fd = accept_client(export);

	if (fd < 0)
		return;
	log_warning(export->config->name,
		    "a second vhost-user client was refused; disconnect the first");
	close(fd);
}

/* The client then reads the configuration again. */
static void announce_growth(struct session *session)
{
	struct vhost_message message = { .header = { VHOST_CONFIG_CHANGED, VHOST_VERSION, 0 } };
	uint64_t size_bytes = session->export->size_bytes;
	bool is_running = session->setup.rings[0].kick_fd >= 0 || session->read_size_bytes;
	struct fault ignored;

	if (session->backend_fd < 0 || !is_running || session->read_size_bytes == size_bytes ||
	    session->announced_size_bytes == size_bytes)
		return;
	session->announced_size_bytes = size_bytes;
	vhost_send(session->backend_fd, &message, &ignored);
}

static int converse(struct session *session, struct fault *fault)
{
	struct pollfd ready[READY_COUNT];
	int error = session_open(session, fault);

	while (!error && !(error = session_check(session, fault))) {
		announce_growth(session);
		await_any(session->export, session->fd, true, ready);
		/* The one that has come may be taking the place of one that has hung up. */
		if (ready[READY_CLIENT].revents)
			error = messages_serve(session, fault);
		else if (ready[READY_LISTENER].revents)
			turn_away(session->export);
	}
	return error;
}

/*
 * The socket stays open until no request is left, since a client takes its end to mean that its
 * memory is its own again. The next client waits as long, so that it is never overtaken.
 */
static void serve(struct vhost_export *export, int fd, pid_t pid)
{
	struct session *session = calloc(1, sizeof(*session));
	struct fault fault = { 0 };

	if (session) {
		session_init(session, export, fd);
		session->pid = pid;
		converse(session, &fault);
	} else {
		fault_out_of_memory(&fault);
	}
	if (fault.detail != FAULT_PEER_CLOSED && !export->ending)
		log_warning(export->config->name, "a vhost-user client was dropped: %s",
			    fault.text);
	if (session)
		session_close(session);
	free(session);
	close(fd);
}

/* Returns the next client, if there is one and it may come in. */
static int admit(struct server *server, bool *listens)
{
	struct ucred peer = { 0 };

	pthread_mutex_lock(&server->lock);

	int fd = server->is_locked_out ? -1 : accept_client(&server->export);

	if (fd >= 0)
		getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	if (fd >= 0 && absentee_is_awaited(&server->absentee) && peer.pid != server->absentee.pid) {
		log_warning(server->export.config->name,
			    "a vhost-user client was refused, since process %d may reconnect",
			    server->absentee.pid);
		close(fd);
		fd = -1;
	}
	if (fd >= 0)
		absentee_note_client(&server->absentee, peer.pid);
	server->has_client = fd >= 0;
	server->client_pid = peer.pid;
	*listens = !server->is_locked_out;
	pthread_mutex_unlock(&server->lock);
	return fd;
}

static void *run_server(void *argument)
{
	struct server *server = argument;
	struct pollfd ready[READY_COUNT];

	while (!server->export.ending) {
		bool listens;
		int fd = admit(server, &listens);

		if (fd < 0) {
			await_any(&server->export, -1, listens, ready);
			continue;
		}
		serve(&server->export, fd, server->client_pid);
		pthread_mutex_lock(&server->lock);
		if (!server->export.ending)
			absentee_forget(&server->absentee);
		server->has_client = false;
		pthread_cond_broadcast(&server->vacated);
		pthread_mutex_unlock(&server->lock);
	}
	return NULL;
}

static void free_server(struct server *server, enum frontend_stopping how)
{
	if (how != FRONTEND_HAND_OVER)
		absentee_forget(&server->absentee);
	if (how == FRONTEND_REMOVE)
		socket_file_unlink(&server->file, server->frontend.path);
	close(server->file.fd);
	if (server->export.wake_fd >= 0)
		close(server->export.wake_fd);
	pthread_cond_destroy(&server->vacated);
	pthread_mutex_destroy(&server->lock);
	free(server);
}

static void server_stop(struct frontend *frontend, enum frontend_stopping how)
{
	struct server *server = server_of(frontend);

	server->export.ending = how == FRONTEND_HAND_OVER ? DEVICE_HANDED_OVER : DEVICE_REMOVED;
	eventfd_write(server->export.wake_fd, 1);
	pthread_join(server->thread, NULL);
	free_server(server, how);
}

static int server_start(const struct frontend_config *config, struct frontend **frontend,
			struct fault *fault)
{
	struct server *server = calloc(1, sizeof(*server));

	if (!server)
		return fault_out_of_memory(fault);

	int error = access_open_socket(&server->file, config, fault);

	if (error) {
		free(server);
		return error;
	}
	server->frontend.ops = &frontend_vhost_user;
	text_copy(server->frontend.path, sizeof(server->frontend.path), config->location);
	pthread_mutex_init(&server->lock, NULL);
	pthread_cond_init(&server->vacated, NULL);
	absentee_init(&server->absentee, config);
	server->export.config = config;
	server->export.listener_fd = server->file.fd;
	server->export.size_bytes = config->info.size_bytes;
	server->export.is_read_only = config->info.read_only;
	server->export.wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	error = server->export.wake_fd < 0
			? -errno
			: thread_start(&server->thread, "vhost-user", run_server, server);
	if (error) {
		free_server(server, FRONTEND_REMOVE);
		return fault_set(fault, FAULT_HOST,
				 "cannot wait for clients: %s; raise this process's limits",
				 strerror(-error));
	}
	*frontend = &server->frontend;
	return 0;
}

static void server_let_in(struct frontend *frontend)
{
	struct server *server = server_of(frontend);

	pthread_mutex_lock(&server->lock);
	server->is_locked_out = false;
	pthread_mutex_unlock(&server->lock);
	eventfd_write(server->export.wake_fd, 1);
}

static int server_lock_out(struct frontend *frontend, struct fault *fault)
{
	struct server *server = server_of(frontend);
	uint64_t deadline_ns = deadline_in(LOCK_OUT_WAIT_MS);
	char process[HOLDER_TEXT_SIZE];

	pthread_mutex_lock(&server->lock);
	server->is_locked_out = true;
	while (server->has_client && condition_wait(&server->vacated, &server->lock, deadline_ns))
		continue;

	bool has_client = server->has_client, is_awaited = absentee_is_awaited(&server->absentee);
	pid_t pid = has_client ? server->client_pid : server->absentee.pid;

	pthread_mutex_unlock(&server->lock);
	if (!has_client && !is_awaited)
		return 0;
	server_let_in(frontend);
	if (!has_client)
		return fault_set(fault, FAULT_IN_USE,
				 "%s was connected to %s a moment ago, and may reconnect; stop it "
				 "first, or try again in a few seconds",
				 holder_describe_process(pid, process), frontend->path);
	return fault_set(fault, FAULT_IN_USE,
			 "%s is connected to %s, or its requests still wait for the target; "
			 "disconnect it first",
			 holder_describe_process(pid, process), frontend->path);
}

static int server_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *fault)
{
	struct server *server = server_of(frontend);

	server->export.size_bytes = size_bytes;
	eventfd_write(server->export.wake_fd, 1);
	return 0;
}

/* virtio has no way to tell a guest, which would go on to acknowledge writes that then fail. */
static int server_set_read_only(struct frontend *frontend, bool read_only, struct fault *fault)
{
	int error = read_only ? server_lock_out(frontend, fault) : 0;

	if (error)
		return error;
	server_of(frontend)->export.is_read_only = read_only;
	server_let_in(frontend);
	return 0;
}

const struct frontend_ops frontend_vhost_user = {
	.start = server_start,
	.lock_out = server_lock_out,
	.let_in = server_let_in,
	.set_read_only = server_set_read_only,
	.resize = server_resize,
	.stop = server_stop,
};
