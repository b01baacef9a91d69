/* What a transmission holds, which is its requests, its pages and its socket, and letting go. */
#include "stream.h"

#include <assert.h>
#include <sys/socket.h>
#include <unistd.h>

struct input_pages *stream_input_get(struct transmission *stream, uint32_t bytes)
{
	struct input_pages *input = stream->free_inputs;

	stream->free_inputs = input->next_free;
	*input = (struct input_pages){ .pages = io_take_buffer(&stream->room),
				       .bytes = bytes,
				       .users = 1 };
	return input;
}

void stream_input_put(struct transmission *stream, struct input_pages *input)
{
	if (--input->users > 0)
		return;
	if (input->bytes > 0)
		arena_put(&stream->client.account, input->pages, input->bytes);
	input->next_free = stream->free_inputs;
	stream->free_inputs = input;
}

void stream_request_release(struct stream_request *request)
{
	io_release(&request->io);
	if (request->input)
		stream_input_put(request->stream, request->input);
	request->input = NULL;
}

struct stream_request *stream_request_get(struct transmission *stream)
{
	assert(stream->free_request_count > 0);

	struct stream_request *request =
		container_of(list_pop(&stream->free_requests), struct stream_request, node);

	stream->free_request_count--;
	request->earlier_bytes = 0;
	return request;
}

void stream_request_put(struct stream_request *request)
{
	stream_request_release(request);
	/* At the front, so that the few in use stay in the CPU's cache. */
	list_insert_after(&request->stream->free_requests, &request->node);
	request->stream->free_request_count++;
}

static void stop_receiving(struct transmission *stream)
{
	io_withdraw(&stream->room);
	timer_stop(&stream->peek_timer);
	if (stream->filling && !stream->piece_is_in_queue)
		stream_request_put(stream->filling);
	stream->filling = NULL;
	stream_wake(stream);
}

void stream_finish(struct transmission *stream)
{
	if (stream->state == STREAM_HUNG_UP)
		return;
	stream->state = STREAM_FINISHING;
	stop_receiving(stream);
}

static void put_all(struct list *requests)
{
	while (!list_is_empty(requests))
		stream_request_put(container_of(list_pop(requests), struct stream_request, node));
}

void stream_depart(struct transmission *stream)
{
	struct departures *departures = stream->config.departures;

	if (stream->watch.fd < 0 || (departures && stream->writes_in_queue))
		return;
	if (departures)
		departures_leave(departures, stream->watch.fd);
	close(stream->watch.fd);
	stream->watch.fd = -1;
}

static void on_drained(struct io_client *client)
{
	struct transmission *stream = container_of(client, struct transmission, client);

	stream->is_drained = true;
	stream_wake(stream);
}

void stream_hang_up(struct transmission *stream)
{
	if (stream->state == STREAM_HUNG_UP)
		return;
	stream->state = STREAM_HUNG_UP;
	stop_receiving(stream);
	timer_stop(&stream->stall_timer);
	timer_stop(&stream->departure_timer);
	put_all(&stream->new_reads);
	put_all(&stream->new_writes);
	put_all(&stream->replies);
	io_drain(&stream->client, IO_DRAIN_FOREVER, on_drained);
	if (stream->config.events->hung_up)
		stream->config.events->hung_up(stream->config.owner);
	loop_watch_remove(stream->config.loop, &stream->watch);
	if (stream->config.departures)
		shutdown(stream->watch.fd, SHUT_RDWR);
	stream_depart(stream);
}
