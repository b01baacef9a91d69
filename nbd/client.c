/* One client of an NBD socket: carries its handshake, then hands it to a transmission. */
#include "client.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/log.h"
#include "handshake.h"
#include "transmission.h"

#define HANDSHAKE_TIMEOUT_MS 10000
#define HANDSHAKE_STEPS_PER_TURN 16
#define SEND_BUFFER_BYTES (1 * MIB)

struct client {
	struct client_group *group;
	struct list node;
	pid_t pid;
	struct loop_message arrival;
	struct loop_watch watch;
	struct timer timer;
	struct handshake handshake;
	size_t sent_bytes;
	struct transmission *transmission;
	bool has_hung_up;
};

struct find_call {
	struct client_group *group;
	bool found;
	pid_t pid;
};

static struct loop *loop_of(const struct client *client)
{
	return worker_loop(client->group->queue->worker);
}

static void forget(struct client *client)
{
	struct client_group *group = client->group;

	list_remove(&client->node);
	free(client);
	group->count--;
	if (group->awaiting_end && list_is_empty(&group->clients))
		worker_job_finish(group->awaiting_end);
}

/* For a client that has no transmission yet. */
static void turn_away(struct client *client, const char *complaint)
{
	if (complaint)
		log_warning(client->group->shared->name,
			    "an NBD client (process %d) %s, so its connection ends", client->pid,
			    complaint);
	timer_stop(&client->timer);
	loop_watch_remove(loop_of(client), &client->watch);
	close(client->watch.fd);
	forget(client);
}

static void hung_up(void *owner)
{
	((struct client *)owner)->has_hung_up = true;
}

static void closed(void *owner, uint64_t failed_read)
{
	forget(owner);
}

static void start_transmission(struct client *client)
{
	static const struct transmission_events events = { .hung_up = hung_up, .closed = closed };
	struct transmission_config config = {
		.name = client->group->shared->name,
		.loop = loop_of(client),
		.queue = client->group->queue->io,
		.fd = client->watch.fd,
		.terms = client->handshake.terms,
		.departures = &client->group->shared->departures,
		.failed_read = TRANSMISSION_NO_OFFSET,
		.events = &events,
		.owner = client,
	};

	config.terms.whole_block_writes = client->group->shared->has_several_queues;
	loop_watch_remove(config.loop, &client->watch);
	if (transmission_start(&config, &client->transmission))
		turn_away(client, "came when memory had run out");
}

/* Moves some bytes of the handshake. Returns how many, 0 at the end of the stream, or -1. */
static ssize_t exchange(struct client *client)
{
	struct handshake *handshake = &client->handshake;
	uint8_t *input;
	ssize_t moved;

	if (client->sent_bytes < handshake->output_bytes) {
		moved = send(client->watch.fd, handshake->output + client->sent_bytes,
			     handshake->output_bytes - client->sent_bytes, MSG_NOSIGNAL);
		client->sent_bytes += (size_t)MAX(moved, 0);
		return moved;
	}

	size_t wanted = handshake_input(handshake, &input);

	moved = recv(client->watch.fd, input, wanted, 0);
	if (moved > 0) {
		handshake_advance(handshake, (size_t)moved);
		client->sent_bytes = 0;
	}
	return moved;
}

static void continue_handshake(struct loop_watch *watch, uint32_t events)
{
	struct client *client = container_of(watch, struct client, watch);
	const struct handshake *handshake = &client->handshake;

	for (int i = 0; i < HANDSHAKE_STEPS_PER_TURN; i++) {
		ssize_t moved = exchange(client);

		if (moved < 0 && errno == EAGAIN)
			break;
		if (moved > 0 && client->sent_bytes < handshake->output_bytes)
			continue;
		if (moved <= 0 || handshake->state == HANDSHAKE_ENDED) {
			turn_away(client, handshake->complaint);
			return;
		}
		if (handshake->state == HANDSHAKE_AGREED) {
			timer_stop(&client->timer);
			start_transmission(client);
			return;
		}
	}
	loop_watch_set(loop_of(client), watch,
		       client->sent_bytes < handshake->output_bytes ? EPOLLOUT : EPOLLIN);
}

static void handshake_timed_out(struct timer *timer)
{
	turn_away(container_of(timer, struct client, timer),
		  "did not finish its handshake in 10 s");
}

static void arrive(struct loop_message *message)
{
	struct client *client = container_of(message, struct client, arrival);
	struct client_group *group = client->group;

	list_append(&group->clients, &client->node);
	handshake_init(&client->handshake, group->shared->name, io_info(group->queue->io));
	timer_start(loop_scheduler(loop_of(client)), &client->timer, HANDSHAKE_TIMEOUT_MS);
	if (loop_watch_add(loop_of(client), &client->watch, EPOLLOUT))
		turn_away(client, "came when memory had run out");
}

void client_group_init(struct client_group *group, struct shared_export *shared,
		       const struct volume_queue *queue)
{
	*group = (struct client_group){ .shared = shared, .queue = queue };
	list_init(&group->clients);
}

int client_group_add(struct client_group *group, int fd)
{
	struct client *client = calloc(1, sizeof(*client));
	struct ucred peer = { 0 };
	socklen_t peer_bytes = sizeof(peer);
	int send_buffer = SEND_BUFFER_BYTES;

	if (!client) {
		close(fd);
		return -ENOMEM;
	}
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &peer_bytes);
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof(send_buffer));
	client->group = group;
	client->pid = peer.pid;
	client->arrival.run = arrive;
	client->watch = (struct loop_watch){ .fd = fd, .ready = continue_handshake };
	client->timer.expired = handshake_timed_out;
	group->count++;
	loop_post(loop_of(client), &client->arrival);
	return 0;
}

static void find_any(void *argument)
{
	struct find_call *call = argument;

	list_for_each(node, &call->group->clients) {
		struct client *client = container_of(node, struct client, node);

		if (!client->has_hung_up) {
			call->found = true;
			call->pid = client->pid;
		}
	}
}

bool client_group_find_any(struct client_group *group, pid_t *pid)
{
	struct find_call call = { .group = group };

	worker_call(group->queue->worker, find_any, &call);
	*pid = call.pid;
	return call.found;
}

static void stop_all(void *argument)
{
	struct client_group *group = argument;

	list_for_each(node, &group->clients) {
		struct client *client = container_of(node, struct client, node);

		if (client->transmission)
			transmission_stop(client->transmission);
		else
			turn_away(client, NULL);
	}
}

void client_group_begin_stop(struct client_group *group)
{
	worker_call(group->queue->worker, stop_all, group);
}

static void await_end(struct worker_job *job, void *argument)
{
	struct client_group *group = argument;

	if (list_is_empty(&group->clients))
		worker_job_finish(job);
	else
		group->awaiting_end = job;
}

void client_group_await_stop(struct client_group *group)
{
	worker_await(group->queue->worker, await_end, group);
}
