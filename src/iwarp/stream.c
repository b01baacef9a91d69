/* The life of one iWARP connection: its memory, its socket, and how it ends. */
#include "stream.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/address.h"

#define DISCARD_BYTES_MAX (16U << 20)

static void raise_ending(struct deferred *deferred)
{
	struct stream *stream = container_of(deferred, struct stream, ending);
	const struct endpoint_events *events = stream->config.events;
	void *owner = stream->config.owner;

	if (stream->state == STREAM_FAILING) {
		stream->state = STREAM_FAILED;
		events->failed(owner, &stream->fault);
		return;
	}
	stream_free(stream);
	events->closed(owner);
}

int stream_new(const struct endpoint_config *config, const struct sockaddr_storage *peer,
	       struct stream **stream, struct fault *fault)
{
	struct stream *made = calloc(1, sizeof(*made));

	if (!made)
		return fault_out_of_memory(fault);
	made->base.ops = &iwarp_ops;
	made->base.key_strategy = "per-command";
	made->base.device_name = "";
	made->provider = container_of(config->domain->provider, struct iwarp_provider, base);
	made->config = *config;
	made->peer = *peer;
	made->watch.fd = -1;
	made->ending.run = raise_ending;
	if (placement_init(&made->inbound.placement, config->receive_depth, config->key_slots) ||
	    outbound_init(&made->outbound, &made->inbound.placement,
			  config->send_depth + STREAM_OWN_MESSAGES)) {
		stream_free(made);
		return fault_out_of_memory(fault);
	}
	*stream = made;
	return 0;
}

void stream_free(struct stream *stream)
{
	outbound_fini(&stream->outbound);
	placement_fini(&stream->inbound.placement);
	free(stream);
}

int stream_adopt(struct stream *stream, int fd, uint32_t events, struct fault *fault)
{
	stream->watch.fd = fd;

	int error = loop_watch_add(stream->provider->loop, &stream->watch, events);

	if (error) {
		stream->watch.fd = -1;
		return fault_set(fault, FAULT_HOST, "cannot watch a socket: %s", strerror(-error));
	}
	if (stream->is_connecting_side)
		address_set_reset_on_close(fd, true);
	return 0;
}

void stream_drop_socket(struct stream *stream)
{
	int fd = stream->watch.fd;
	int unacknowledged;

	if (fd < 0)
		return;
	loop_watch_remove(stream->provider->loop, &stream->watch);
	stream->watch.fd = -1;
	if (ioctl(fd, SIOCOUTQ, &unacknowledged) == 0 && !unacknowledged)
		address_set_reset_on_close(fd, false);
	/* Unread bytes would turn the close into a reset, which can overtake our last words. */
	recv(fd, NULL, DISCARD_BYTES_MAX, MSG_TRUNC | MSG_DONTWAIT);
	close(fd);
}

static void end(struct stream *stream, enum stream_state state)
{
	stream->state = state;
	stream_drop_socket(stream);
	port_query_stop(&stream->port_query);
	timer_stop(&stream->timer);
	deferred_cancel(&stream->step);
	deferred_cancel(&stream->flush);
	deferred_schedule(stream->provider->scheduler, &stream->ending);
}

void stream_fail(struct stream *stream, enum terminate_code code, const struct fpdu *culprit)
{
	if (stream_has_ended(stream))
		return;
	/* A peer that has stopped reading in the middle of an FPDU is not waited for. */
	if (code != TERMINATE_NONE && !outbound_is_backed_up(&stream->outbound)) {
		uint8_t bytes[FPDU_TERMINATE_BYTES_MAX];
		uint32_t length = fpdu_encode_terminate(code, culprit, stream->terms.crc, bytes);

		send(stream->watch.fd, bytes, length, MSG_NOSIGNAL);
	}
	end(stream, STREAM_FAILING);
}

void stream_close(struct endpoint *endpoint)
{
	end(stream_of(endpoint), STREAM_CLOSING);
}
