/* SCST and COMSTAR as their sources have them. Neither takes immediate data, nor invalidates. */
#include "imitated_target.h"

#include <criterion/criterion.h>
#include <stdio.h>

#include "iscsi/keys.h"
#include "tests/support/fake_provider.h"
#include "tests/support/unit_frame.h"

#define ISER_BYTES 28
#define HEADERS_BYTES (ISER_BYTES + 48)
#define TEXT_BYTES 8192U
#define RING 256
#define BLOCK_BYTES 512
#define TEXT_TAG 0x51

/* iscsi-scst 3.11: usr/iscsid.c, usr/param.c and kernel/isert-scst. */
const struct target_profile profile_scst = {
	.private_data = "\xc0\0\0\0",
	.segment = "512",
	.unanswered_key = "InitiatorRecvDataSegmentLength",
	.first_window = 2,
	.window = 32,
};

/* illumos: iser_idm.c, iser_cm.c and iscsit_login.c. The windows are a guess. */
const struct target_profile profile_comstar = {
	.declaration = "MaxOutstandingUnexpectedPDUs",
	.stays_after_countering = true,
	.first_window = 1,
	.window = 1024,
};

struct imitated_target imitated;

static struct {
	const struct target_profile *profile;
	struct fake_provider provider;
	struct fake_domain domain;
	struct fake_endpoint fake;
	struct deferred work;
	enum { DIALLED, LOGGING_IN, FULL_FEATURE, CLOSING } state;
	bool is_discovery;
	uint32_t stat_sn, exp_cmd_sn, max_cmd_sn;
	unsigned int next_listed;
	struct endpoint_send sends[RING];
} target;

static void respond(uint32_t first_word, const uint8_t *request, uint32_t ttt, const void *data,
		    size_t bytes)
{
	uint8_t wire[HEADERS_BYTES + TEXT_BYTES] = { 0x10 };
	const struct fake_receive *receive = fake_next_receive(&target.fake);

	cr_assert(receive && receive->bytes >= sizeof(wire), "receiver not ready");
	target.max_cmd_sn = target.exp_cmd_sn - 1 +
			    (target.state == LOGGING_IN ? target.profile->first_window
							: target.profile->window);
	memcpy(wire + ISER_BYTES,
	       HEADER(first_word, (uint32_t)bytes, 0, 0, bhs_itt(request), ttt, target.stat_sn++,
		      target.exp_cmd_sn, target.max_cmd_sn),
	       48);
	if (bytes)
		memcpy(wire + HEADERS_BYTES, data, bytes);
	fake_receive(&target.fake, wire, HEADERS_BYTES + bytes, false);
}

/* Returns whether it countered our value. */
static bool answer_key(const struct key_pair *pair, struct key_writer *reply)
{
	const struct target_profile *profile = target.profile;
	const char *value = pair->value;

	if (strcmp(pair->name, "SessionType") == 0)
		target.is_discovery = strcmp(value, "Discovery") == 0;
	if (key_list_has("InitiatorName,TargetName,SessionType", pair->name) ||
	    (profile->unanswered_key && strcmp(pair->name, profile->unanswered_key) == 0))
		return false;
	cr_assert(!key_is_refusal(value), "we refused %s", pair->name);
	if (strcmp(pair->name, "ImmediateData") == 0)
		value = "No";
	if (profile->segment && strcmp(pair->name, "TargetRecvDataSegmentLength") == 0)
		value = profile->segment;
	key_write(reply, pair->name, value);
	return strcmp(value, pair->value) != 0;
}

static void answer_login(const uint8_t *bhs)
{
	char text[TEXT_BYTES];
	struct key_writer reply = { .text = text, .capacity = sizeof(text) };
	struct key_reader reader = key_reader_over(bhs + 48, bhs_data_bytes(bhs));
	struct key_pair pair;
	uint32_t flags = bhs[1];

	while (key_read(&reader, &pair) > 0)
		if (answer_key(&pair, &reply) && target.profile->stays_after_countering)
			flags &= 0x0c;
	if (++imitated.login_rounds == 2 && target.profile->declaration)
		key_write(&reply, target.profile->declaration, "16");
	target.exp_cmd_sn = get_be32(bhs + 24);
	respond(0x23000000 | flags << 16, bhs, 0, text, reply.length);
	if (flags == 0x87 && target.state == LOGGING_IN)
		target.state = FULL_FEATURE;
}

static void answer_text(const uint8_t *bhs)
{
	char text[TEXT_BYTES], name[64];
	struct key_writer reply = { .text = text, .capacity = sizeof(text) };

	cr_assert_eq(bhs_ttt(bhs), imitated.text_rounds++ ? TEXT_TAG : ~0U);
	while (target.next_listed < imitated.listed_targets && reply.length < sizeof(text) - 128) {
		snprintf(name, sizeof(name), "iqn.2026-01.com.example:%u", target.next_listed++);
		key_write(&reply, "TargetName", name);
		key_write(&reply, "TargetAddress", "192.0.2.1:3260,1");
	}
	if (target.next_listed < imitated.listed_targets)
		respond(0x24000000, bhs, TEXT_TAG, text, reply.length);
	else
		respond(0x24800000, bhs, ~0U, text, reply.length);
}

/* READ(10) or WRITE(10), by RDMA. */
static void answer_command(const uint8_t *iser, const uint8_t *bhs)
{
	bool writes = bhs[32] == 0x2a;
	const uint8_t *key = iser + (writes ? 4 : 16);
	struct remote_buffer remote = { .key = get_be32(key), .address = get_be64(key + 4) };
	size_t offset = (size_t)get_be32(bhs + 34) * BLOCK_BYTES;
	size_t bytes = (size_t)get_be16(bhs + 39) * BLOCK_BYTES;

	cr_assert_eq(get_be32(bhs + 24), target.exp_cmd_sn++);
	cr_assert_eq(iser[0], writes ? 0x18 : 0x14);
	cr_assert_eq(remote.address, FAKE_ADDRESS);
	cr_assert_leq(offset + bytes, IMITATED_DISK_BYTES);

	uint8_t *buffer = fake_reach(&target.fake, remote, bytes,
				     writes ? REMOTE_ACCESS_READ : REMOTE_ACCESS_WRITE);

	if (writes)
		memcpy(imitated.disk + offset, buffer, bytes);
	else
		memcpy(buffer, imitated.disk + offset, bytes);
	respond(0x21800000, bhs, 0, NULL, 0);
}

static void answer(const uint8_t *iser)
{
	const uint8_t *bhs = iser + ISER_BYTES;

	if (target.state == LOGGING_IN) {
		cr_assert_eq(bhs_opcode(bhs), 0x03);
		answer_login(bhs);
	} else if (target.is_discovery) {
		answer_text(bhs);
	} else if (bhs_opcode(bhs) == 0x00) {
		imitated.pings++;
		respond(0x20800000, bhs, ~0U, NULL, 0);
	} else if (bhs_opcode(bhs) == 0x06) {
		imitated.has_logged_out = true;
		respond(0x26800000, bhs, 0, NULL, 0);
	} else {
		cr_assert_eq(bhs_opcode(bhs), 0x01);
		answer_command(iser, bhs);
	}
}

static void do_work(struct deferred *deferred)
{
	const struct endpoint *endpoint = &target.fake.endpoint;
	const char *private_data = target.profile->private_data;
	uint8_t message[HEADERS_BYTES + TEXT_BYTES];

	if (target.state == CLOSING) {
		imitated.is_connected = false;
		fake_finish_closing(&target.fake);
	} else if (target.state == DIALLED) {
		target.state = LOGGING_IN;
		fake_prepare(&target.fake, true);
		fake_establish(&target.fake, private_data, private_data ? 4 : 0);
	} else if (endpoint->completed < endpoint->posted) {
		const struct endpoint_send *send = &target.sends[endpoint->completed % RING];

		memcpy(message, send->header, send->header_bytes);
		deferred_schedule(&script.scheduler, &target.work);
		fake_complete(&target.fake, endpoint->completed + 1);
		answer(message);
	}
}

static struct fake_endpoint *open_endpoint(const struct endpoint_config *config,
					   const struct sockaddr_storage *peer)
{
	cr_assert_eq(script.opened, 1, "the first connection was not enough");
	imitated.is_connected = true;
	deferred_schedule(&script.scheduler, &target.work);
	return &target.fake;
}

static void take_send(struct fake_endpoint *fake, const struct endpoint_send *send)
{
	uint64_t earlier = fake->endpoint.posted - 1;
	const uint8_t *iser = send->header;
	const uint8_t *bhs = iser + ISER_BYTES;
	bool is_normal = target.state == FULL_FEATURE && !target.is_discovery;

	cr_assert_eq(iser[0] >> 4, 1, "it takes no Hello");
	cr_assert_eq(send->payload_bytes, 0, "it takes no immediate data");
	/* SCST has one receive until then, and its kernel crashes on any other PDU. */
	if (!is_normal) {
		cr_assert_eq(earlier, fake->endpoint.completed);
		cr_assert(bhs_opcode(bhs) == 0x03 || bhs_opcode(bhs) == 0x04, "opcode %#x", bhs[0]);
	}
	if (bhs_opcode(bhs) != 0x03 && target.profile->segment)
		cr_assert_leq(bhs_data_bytes(bhs), strtoul(target.profile->segment, NULL, 10));
	if (bhs_opcode(bhs) == 0x01)
		cr_assert_leq(get_be32(bhs + 24), target.max_cmd_sn, "outside the window");
	target.sends[earlier % RING] = *send;
	deferred_schedule(&script.scheduler, &target.work);
}

static void close_endpoint(struct fake_endpoint *endpoint)
{
	target.state = CLOSING;
	deferred_schedule(&script.scheduler, &target.work);
}

void imitate(const struct target_profile *profile)
{
	static const struct fake_peer imitation = {
		.violation = fail_this_test,
		.open = open_endpoint,
		.send = take_send,
		.close = close_endpoint,
	};

	memset(&imitated, 0, sizeof(imitated));
	memset(&target, 0, sizeof(target));
	target.profile = profile;
	fake_provider_init(&target.provider, &imitation);
	target.domain.domain.provider = &target.provider.provider;
	target.work.run = do_work;
	script.domain = &target.domain.domain;
}
