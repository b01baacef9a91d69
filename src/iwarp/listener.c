/* A listening socket, and the peers on it that have yet to send their MPA request. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address.h"
#include "base/bytes.h"
#include "base/log.h"
#include "stream.h"

#define CALLERS_MAX 64
#define REQUEST_TIMEOUT_MS 5000U
#define ACCEPTS_PER_TURN 16
#define PAUSE_MS 100U
#define KEEPALIVE_IDLE_SECONDS 30
#define KEEPALIVE_INTERVAL_SECONDS 10

struct caller {
	struct listener *listener;
	struct list node;
	struct loop_watch watch;
	struct timer timer;
	struct frame_reader reader;
	struct mpa_frame frame;
	struct connect_request request;
	bool accepted;
};

struct listener {
	struct provider_listener base;
	struct iwarp_provider *provider;
	connect_request_handler *handler;
	void *owner;
	struct loop_watch watch;
	struct timer pause;
	struct list waiting; /* oldest first */
	struct list idle;
	struct caller callers[CALLERS_MAX];
};

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

/* Leaves its descriptor open. */
static void stop_waiting(struct caller *caller)
{
	loop_watch_remove(caller->listener->provider->loop, &caller->watch);
	timer_stop(&caller->timer);
	list_remove(&caller->node);
	list_append(&caller->listener->idle, &caller->node);
}

static void drop(struct caller *caller, enum log_level level, const char *reason)
{
	char peer[ADDRESS_TEXT_SIZE];

	log_line(level, address_format(&caller->request.peer, peer), "dropped: %s", reason);
	stop_waiting(caller);
	close(caller->watch.fd);
}

static void send_rejection(struct caller *caller)
{
	struct mpa_frame reply;
	struct mpa_terms terms;

	mpa_make_reply(&caller->listener->provider->options, false, &caller->frame, &reply, &terms);
	reply.rejected = true;
	handshake_write_frame(caller->watch.fd, MPA_REPLY, &reply);
}

static void offer(struct caller *caller)
{
	struct listener *listener = caller->listener;
	struct connect_request *request = &caller->request;
	socklen_t length = sizeof(request->local);

	stop_waiting(caller);
	getsockname(caller->watch.fd, (struct sockaddr *)&request->local, &length);
	request->provider = &listener->provider->base;
	request->private_data = caller->frame.private_data;
	request->private_bytes = caller->frame.private_bytes;
	listener->handler(listener->owner, request);
	if (caller->accepted)
		return;
	send_rejection(caller);
	close(caller->watch.fd);
}

int iwarp_accept(struct connect_request *request, const struct endpoint_config *config,
		 struct endpoint **endpoint, struct fault *fault)
{
	struct caller *caller = container_of(request, struct caller, request);
	int error = handshake_accept(config, caller->watch.fd, &request->peer, &caller->frame,
				     endpoint, fault);

	caller->accepted = !error;
	return error;
}

void iwarp_reject(struct connect_request *request)
{
	container_of(request, struct caller, request)->accepted = false;
}

static void caller_ready(struct loop_watch *watch, uint32_t events)
{
	struct caller *caller = container_of(watch, struct caller, watch);
	int error = handshake_read_frame(watch->fd, MPA_REQUEST, &caller->reader);
	struct fault fault;

	if (error == -ECONNRESET)
		drop(caller, LOG_LEVEL_DEBUG, "it hung up before its MPA request");
	else if (error == -EMSGSIZE)
		drop(caller, LOG_LEVEL_WARNING, "its MPA request has a bad private data length");
	else if (error == -EPROTO)
		drop(caller, LOG_LEVEL_WARNING,
		     "it does not speak iWARP; this portal takes iser:// URLs, not iscsi://");
	if (error)
		return;

	mpa_frame_decode(caller->reader.bytes, &caller->frame);
	if (mpa_check_request(&caller->frame, &fault)) {
		send_rejection(caller);
		drop(caller, LOG_LEVEL_WARNING, fault.text);
		return;
	}
	offer(caller);
}

static void caller_timed_out(struct timer *timer)
{
	drop(container_of(timer, struct caller, timer), LOG_LEVEL_WARNING,
	     "it sent no MPA request in time");
}

/* The oldest makes way, so that silent peers cannot keep a working one out. */
static void add_caller(struct listener *listener, int fd, const struct sockaddr_storage *peer)
{
	if (list_is_empty(&listener->idle))
		drop(container_of(listener->waiting.next, struct caller, node), LOG_LEVEL_WARNING,
		     "too many peers have connected and sent no MPA request");

	struct caller *caller = container_of(list_pop(&listener->idle), struct caller, node);

	*caller = (struct caller){
		.listener = listener,
		.watch = { .fd = fd, .ready = caller_ready },
		.timer.expired = caller_timed_out,
		.request.peer = *peer,
	};
	if (loop_watch_add(listener->provider->loop, &caller->watch, EPOLLIN)) {
		list_append(&listener->idle, &caller->node);
		close(fd);
		return;
	}
	list_append(&listener->waiting, &caller->node);
	timer_start(listener->provider->scheduler, &caller->timer, REQUEST_TIMEOUT_MS);
}

static void resume(struct timer *timer)
{
	struct listener *listener = container_of(timer, struct listener, pause);

	loop_watch_set(listener->provider->loop, &listener->watch, EPOLLIN);
}

static void listener_ready(struct loop_watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);

	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		struct sockaddr_storage peer = { 0 };
		socklen_t length = sizeof(peer);
		int fd = accept4(watch->fd, (struct sockaddr *)&peer, &length,
				 SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (fd >= 0) {
			add_caller(listener, fd, &peer);
			continue;
		}
		/* Out of descriptors, the socket would stay readable and the loop would spin. */
		if (errno != EAGAIN && errno != ECONNABORTED) {
			log_warning(NULL, "cannot accept a connection: %s", strerror(errno));
			loop_watch_set(listener->provider->loop, watch, 0);
			timer_start(listener->provider->scheduler, &listener->pause, PAUSE_MS);
		}
		return;
	}
}

static int listen_fault(struct fault *fault, const struct sockaddr_storage *address, int error)
{
	char text[ADDRESS_TEXT_SIZE];

	address_format(address, text);
	if (error == EADDRINUSE)
		return fault_set(fault, FAULT_IN_USE,
				 "cannot listen on %s: the port is in use; stop its user or choose "
				 "another port",
				 text);
	if (error == EADDRNOTAVAIL)
		return fault_set(fault, FAULT_USAGE,
				 "cannot listen on %s: it is not an address of this host; `ip "
				 "address` lists those",
				 text);
	return fault_set(fault, FAULT_HOST, "cannot listen on %s: %s", text, strerror(error));
}

static int open_socket(struct sockaddr_storage *address, struct fault *fault)
{
	int fd = socket(address->ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	socklen_t length = address_length(address);

	if (fd < 0)
		return listen_fault(fault, address, errno);
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (address->ss_family == AF_INET6)
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
	/* Accepted sockets inherit these. Keepalives end a connection whose peer has vanished. */
	set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
	set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
	if (bind(fd, (struct sockaddr *)address, length) || listen(fd, SOMAXCONN) ||
	    getsockname(fd, (struct sockaddr *)address, &length)) {
		int error = listen_fault(fault, address, errno);

		close(fd);
		return error;
	}
	return fd;
}

int iwarp_listen(struct provider *provider, struct sockaddr_storage *address,
		 connect_request_handler *handler, void *owner, struct provider_listener **listener,
		 struct fault *fault)
{
	struct listener *made = calloc(1, sizeof(*made));
	int error;

	if (!made)
		return fault_out_of_memory(fault);
	made->base.provider = provider;
	made->provider = container_of(provider, struct iwarp_provider, base);
	made->handler = handler;
	made->owner = owner;
	made->pause.expired = resume;
	list_init(&made->waiting);
	list_init(&made->idle);
	for (size_t i = 0; i < CALLERS_MAX; i++)
		list_append(&made->idle, &made->callers[i].node);

	made->watch.ready = listener_ready;
	made->watch.fd = open_socket(address, fault);
	if (made->watch.fd < 0) {
		error = made->watch.fd;
		goto err_free;
	}
	error = loop_watch_add(made->provider->loop, &made->watch, EPOLLIN);
	if (error) {
		error = listen_fault(fault, address, -error);
		goto err_close;
	}
	*listener = &made->base;
	return 0;

err_close:
	close(made->watch.fd);
err_free:
	free(made);
	return error;
}

void iwarp_listener_free(struct provider_listener *base)
{
	if (!base)
		return;

	struct listener *listener = container_of(base, struct listener, base);

	list_for_each(node, &listener->waiting)
		drop(container_of(node, struct caller, node), LOG_LEVEL_DEBUG,
		     "no longer listening");
	timer_stop(&listener->pause);
	loop_watch_remove(listener->provider->loop, &listener->watch);
	close(listener->watch.fd);
	free(listener);
}
