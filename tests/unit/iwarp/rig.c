/* Sets the provider up for a test, and plays its peer. */
#include "rig.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "base/address.h"
#include "base/log.h"

struct rig rig;

static void post_receives(struct side *side)
{
	for (int i = 0; i < RIG_RECEIVES; i++)
		side->endpoint->ops->post_receive(side->endpoint, side->buffers[i],
						  RIG_RECEIVE_BYTES);
}

static void on_prepared(void *owner, bool can_invalidate, uint8_t *private_data)
{
	cr_assert(can_invalidate);
	private_data[0] = 0x80;
	post_receives(owner);
}

static void on_established(void *owner, const uint8_t *private_data, size_t private_bytes)
{
	struct side *side = owner;

	side->established = true;
	side->private_bytes = private_bytes;
	if (private_bytes)
		memcpy(side->private_data, private_data, private_bytes);
}

static void on_received(void *owner, const struct endpoint_message *message)
{
	struct side *side = owner;

	cr_assert(side->established && !side->failed);
	side->messages[side->received++] = *message;
	if (side->on_message)
		side->on_message(side, message);
}

static void on_completed(void *owner)
{
	struct side *side = owner;

	cr_assert_leq(side->endpoint->completed, side->endpoint->posted);
}

static void on_failed(void *owner, const struct fault *fault)
{
	struct side *side = owner;

	cr_assert(!side->failed);
	side->failed = true;
	side->fault = *fault;
}

static void on_closed(void *owner)
{
	struct side *side = owner;

	side->closed = true;
	side->endpoint = NULL;
}

static struct endpoint_config config_for(struct side *side)
{
	static const struct endpoint_events events = {
		on_prepared, on_established, on_received, on_completed, on_failed, on_closed,
	};

	return (struct endpoint_config){
		.domain = rig.domain,
		.send_depth = 16,
		.receive_depth = RIG_RECEIVES,
		.key_slots = side == &rig.initiator ? 4 : 0,
		.issues_reads = side == &rig.target,
		.private_data = { 0xc0 },
		.private_bytes = 4,
		.connect_timeout_ms = RIG_TIMEOUT_MS,
		.events = &events,
		.owner = side,
	};
}

void rig_start(struct iwarp_options options)
{
	struct sockaddr_in *address = (struct sockaddr_in *)&rig.address;
	struct fault fault;

	memset(&rig, 0, offsetof(struct rig, wire.bytes));
	rig.raw = rig.raw_listener = -1;
	address->sin_family = AF_INET;
	address->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	log_set_level(LOG_LEVEL_ERROR);
	cr_assert_eq(loop_new(&rig.loop), 0);
	cr_assert_eq(iwarp_provider_new(rig.loop, &options, &rig.provider, &fault), 0);
	cr_assert_eq(rig.provider->ops->domain_new(rig.provider, NULL, 0, KEYS_AUTO, &rig.domain,
						   &fault),
		     0);
}

static void close_side(struct side *side)
{
	if (!side->endpoint)
		return;
	side->endpoint->ops->close(side->endpoint);
	cr_assert(!side->closed, "an event was raised from inside an op");
	rig_until(side->closed);
}

void rig_stop(void)
{
	close_side(&rig.initiator);
	close_side(&rig.target);
	rig.provider->ops->listener_free(rig.listener);
	rig.provider->ops->domain_free(rig.domain);
	rig.provider->ops->free(rig.provider);
	loop_free(rig.loop);
	close(rig.raw);
	close(rig.raw_listener);
}

static void stop_loop(struct timer *timer)
{
	loop_stop(rig.loop);
}

void rig_turn(void)
{
	struct timer timer = { .expired = stop_loop };

	timer_start(loop_scheduler(rig.loop), &timer, 1);
	loop_run(rig.loop);
}

void rig_skip_time(uint64_t milliseconds)
{
	struct scheduler *scheduler = loop_scheduler(rig.loop);

	for (uint64_t skipped = 0; skipped < milliseconds; skipped += 100)
		scheduler_advance(scheduler, scheduler->now_ns + 100 * NS_PER_MS);
	scheduler->now_ns = monotonic_ns();
}

void rig_connect(void)
{
	struct endpoint_config config = config_for(&rig.initiator);
	struct fault fault;

	cr_assert_eq(rig.provider->ops->connect(&config, &rig.address, NULL,
						&rig.initiator.endpoint, &fault),
		     0, "%s", fault.text);
}

static int without_nagle(int fd)
{
	cr_assert_eq(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)), 0);
	return fd;
}

void rig_accept_raw(void)
{
	rig_until((rig.raw = accept(rig.raw_listener, NULL, NULL)) >= 0);
	without_nagle(rig.raw);
}

void rig_listen_raw(void)
{
	struct sockaddr *address = (struct sockaddr *)&rig.address;
	socklen_t length = address_length(&rig.address);

	rig.raw_listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	cr_assert_eq(bind(rig.raw_listener, address, length), 0);
	cr_assert_eq(listen(rig.raw_listener, 1), 0);
	cr_assert_eq(getsockname(rig.raw_listener, address, &length), 0);
}

void rig_connect_to_raw(void)
{
	rig_listen_raw();
	rig_connect();
	rig_accept_raw();
}

void rig_open_initiator(bool crc)
{
	uint8_t request[52];

	rig_start((struct iwarp_options){ 0 });
	rig_connect_to_raw();
	raw_read(request, sizeof(request));
	if (crc)
		raw_write(BYTES(REPLY "\x50\x02\x00\x04\x00\x01\x00\x10"));
	else
		raw_write(BYTES(REPLY "\x10\x02\x00\x04\x00\x01\x00\x10"));
	rig_until(rig.initiator.established);
	/* A first message from the peer, so that a slow test is never nudged. */
	rig.wire.crc = crc;
	wire_tagged(&rig.wire, WIRE_WRITE, 0, 0, NULL, 0);
	raw_write_wire();
	rig_until(rig.initiator.endpoint->activity);
}

static void on_request(void *owner, struct connect_request *request)
{
	struct endpoint_config config = config_for(&rig.target);
	struct fault fault;

	if (rig.rejects) {
		rig.provider->ops->reject(request);
		return;
	}
	cr_assert_eq(address_port(&request->local), address_port(&rig.address));
	cr_assert(request->private_bytes == 0 || request->private_data[0] == 0x80);
	cr_assert_eq(rig.provider->ops->accept(request, &config, &rig.target.endpoint, &fault), 0);
	post_receives(&rig.target);
}

void rig_listen(void)
{
	struct fault fault;

	cr_assert_eq(rig.provider->ops->listen(rig.provider, &rig.address, on_request, NULL,
					       &rig.listener, &fault),
		     0, "%s", fault.text);
}

int rig_dial_raw(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	cr_assert_eq(connect(fd, (struct sockaddr *)&rig.address, address_length(&rig.address)), 0);
	return without_nagle(fd);
}

void rig_open_target(uint8_t ird)
{
	uint8_t reply[28];

	rig_start((struct iwarp_options){ 0 });
	rig_listen();
	rig.raw = rig_dial_raw();
	raw_write(BYTES(REQUEST "\x10\x02\x00\x04"));
	raw_write((uint8_t[]){ 0, ird, 0, 1 }, 4);
	raw_read(reply, sizeof(reply));
	wire_send(&rig.wire, 1, "login");
	raw_write_wire();
	rig_until(rig.target.received == 1);
}

void raw_write(const void *bytes, size_t length)
{
	for (size_t done = 0; done < length; rig_turn()) {
		ssize_t sent = send(rig.raw, (const uint8_t *)bytes + done, length - done,
				    MSG_DONTWAIT | MSG_NOSIGNAL);

		cr_assert(sent > 0 || errno == EAGAIN);
		done += MAX(sent, 0);
	}
}

static bool read_some(uint8_t *bytes, size_t length, size_t *done)
{
	ssize_t got = recv(rig.raw, bytes + *done, length - *done, MSG_DONTWAIT);

	cr_assert(got > 0 || (got < 0 && errno == EAGAIN), "closed after %zu bytes", *done);
	*done += MAX(got, 0);
	return *done == length;
}

void raw_read(void *bytes, size_t length)
{
	size_t done = 0;

	rig_until(read_some(bytes, length, &done));
}

void raw_expect(const void *bytes, size_t length)
{
	static uint8_t actual[sizeof(rig.wire.bytes)];
	const uint8_t *expected = bytes;

	raw_read(actual, length);
	for (size_t i = 0; i < length; i++)
		if (actual[i] != expected[i])
			cr_assert_fail("byte %zu is %#x, not %#x", i, actual[i], expected[i]);
}

void raw_write_wire(void)
{
	raw_write(rig.wire.bytes, rig.wire.length);
	rig.wire.length = 0;
}

void raw_expect_wire(void)
{
	raw_expect(rig.wire.bytes, rig.wire.length);
	rig.wire.length = 0;
}

void raw_expect_silence(void)
{
	uint8_t byte;

	for (int i = 0; i < 3; i++)
		rig_turn();
	cr_assert(recv(rig.raw, &byte, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN);
}

bool raw_is_closed(int fd)
{
	uint8_t byte;
	ssize_t got = recv(fd, &byte, 1, MSG_DONTWAIT);

	cr_assert_leq(got, 0, "a byte came where the end was due");
	return got == 0 || errno != EAGAIN;
}

void raw_expect_terminate(uint16_t code)
{
	uint8_t frame[128];

	raw_read(frame, 24);
	cr_assert_eq(get_be16(frame + 20), code, "code %#x, not %#x", get_be16(frame + 20), code);

	size_t body_bytes = get_be16(frame) - 18;

	cr_assert_leq(body_bytes, 52);
	raw_read(frame + 24, body_bytes);
	wire_untagged(&rig.wire, WIRE_TERMINATE, 0, 2, 1, 0, frame + 20, body_bytes);
	cr_assert_arr_eq(frame, rig.wire.bytes, rig.wire.length);
	rig_until(raw_is_closed(rig.raw));
}

void expect_failure(struct side *side, enum fault_kind kind, const char *words)
{
	rig_until(side->failed);
	cr_assert(strstr(side->fault.text, words), "'%s' lacks '%s'", side->fault.text, words);
	cr_assert_eq(side->fault.kind, kind);
}
