/* The fuzzer as the far side of the fake provider. */
#include "peer.h"

#include <netinet/in.h>
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>

#include "iscsi/pdu.h"
#include "iser/header.h"
#include "tests/support/clock.h"

struct fabric fabric;
static struct peer *knocking;

static struct peer *peer_of(struct fake_endpoint *endpoint)
{
	return container_of(endpoint, struct peer, fake);
}

static void do_work(struct deferred *deferred)
{
	struct peer *peer = container_of(deferred, struct peer, work);
	struct fake_endpoint *end = &peer->fake;

	if (peer->state == PEER_CLOSING) {
		peer->state = PEER_UNUSED;
		ASAN_UNPOISON_MEMORY_REGION(end->config.rings, end->config.rings_bytes);
		fake_finish_closing(end);
	} else if (peer->state == PEER_NEW) {
		peer->state = PEER_OPEN;
		if (peer->was_dialled)
			fake_prepare(end, true);
		fake_establish(end, NULL, 0);
	} else if (peer->state == PEER_OPEN && !fabric.holds_completions &&
		   end->endpoint.completed < end->endpoint.posted) {
		fake_complete(end, end->endpoint.posted);
	}
}

static void schedule_work(struct fake_endpoint *endpoint)
{
	deferred_schedule(&fabric.scheduler, &peer_of(endpoint)->work);
}

static struct fake_endpoint *open_peer(const struct endpoint_config *config,
				       const struct sockaddr_storage *address)
{
	struct peer *peer = address ? &fabric.peers[0] : knocking;

	assert(peer->state == PEER_UNUSED);
	*peer = (struct peer){ .state = PEER_NEW, .was_dialled = address, .work.run = do_work };
	schedule_work(&peer->fake);
	return &peer->fake;
}

static void take_send(struct fake_endpoint *endpoint, const struct endpoint_send *send)
{
	struct peer *peer = peer_of(endpoint);
	const uint8_t *bhs = (const uint8_t *)send->header + ISER_HEADER_BYTES;

	if (send->header_bytes < ISER_PDU_HEADERS_BYTES)
		return;
	assert(ISER_PDU_HEADERS_BYTES + bhs_data_bytes(bhs) <=
	       send->header_bytes + send->payload_bytes);
	peer->tags[peer->sent_count++ % PEER_TAGS] = bhs_itt(bhs);
	memcpy(peer->last_sent, bhs, ISCSI_BHS_BYTES);
}

static void answer_read(void *buffer, uint32_t bytes, struct remote_buffer remote)
{
	memset(buffer, 0, bytes);
	if (fabric.remote_data.length > 0)
		memcpy(buffer, fabric.remote_data.bytes, MIN(bytes, fabric.remote_data.length));
}

static void close_peer(struct fake_endpoint *endpoint)
{
	peer_of(endpoint)->state = PEER_CLOSING;
	schedule_work(endpoint);
}

/* The harnesses run with their own standard error closed. */
static void report_violation(const char *rule)
{
	__sanitizer_report_error_summary(rule);
	abort();
}

void fabric_reset(void)
{
	static const struct fake_peer fuzzer = {
		.violation = report_violation,
		.open = open_peer,
		.send = take_send,
		.read = answer_read,
		.posted = schedule_work,
		.close = close_peer,
	};

	fabric = (struct fabric){ 0 };
	fake_provider_init(&fabric.fake, &fuzzer);
	fabric.fake.has_windows = true;
	scheduler_init(&fabric.scheduler, NS_PER_SECOND, 1);
}

void fabric_wait_ms(uint64_t ms)
{
	clock_pass_ms(&fabric.scheduler, ms);
}

void fabric_hold_completions(bool hold)
{
	fabric.holds_completions = hold;
	for (size_t i = 0; i < ARRAY_LENGTH(fabric.peers); i++)
		if (fabric.peers[i].state == PEER_OPEN)
			schedule_work(&fabric.peers[i].fake);
	fabric_wait_ms(0);
}

void peer_knock(struct peer *peer, uint8_t iser_flags)
{
	struct connect_request request = { .local.ss_family = AF_INET,
					   .peer.ss_family = AF_INET,
					   .private_data = &iser_flags,
					   .private_bytes = 1 };

	if (peer->state != PEER_UNUSED)
		return;
	knocking = peer;
	fake_request_connection(&fabric.fake, &request);
	fabric_wait_ms(0);
}

void peer_fail(struct peer *peer)
{
	if (peer->state != PEER_OPEN)
		return;
	peer->state = PEER_FAILED;
	fake_fail(&peer->fake, FAULT_UNREACHABLE, "the connection was lost");
	fabric_wait_ms(0);
}

void peer_deliver(struct peer *peer, struct input message, const uint32_t *itt, bool invalidated)
{
	static uint8_t copy[UINT16_MAX];
	const struct fake_receive *receive = fake_next_receive(&peer->fake);

	if (peer->state != PEER_OPEN || !receive || message.length > receive->bytes) {
		peer_fail(peer);
		return;
	}
	/* What lies past the message is an earlier message's, and nobody may read it. */
	ASAN_POISON_MEMORY_REGION(receive->buffer, receive->bytes);
	ASAN_UNPOISON_MEMORY_REGION(receive->buffer, message.length);
	memcpy(copy, message.bytes, message.length);
	if (itt && message.length >= ISER_PDU_HEADERS_BYTES)
		put_be32(copy + ISER_HEADER_BYTES + BHS_ITT, *itt);
	fake_receive(&peer->fake, copy, message.length, invalidated);
	fabric_wait_ms(0);
}
