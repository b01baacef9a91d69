/* The rig. Offsets are written out from the standards, not taken from the product's headers. */
#include "rig.h"

#include <criterion/redirect.h>
#include <fcntl.h>
#include <ftw.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/unit_frame.h"

#define PEERS_MAX 160

struct rig rig;
static struct peer *peers[PEERS_MAX];
static unsigned int peer_count;
static struct store_threads *threads;
static struct fake_provider provider;

static struct fake_endpoint *open_peer(const struct endpoint_config *config,
				       const struct sockaddr_storage *address)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	cr_assert_lt(peer_count, PEERS_MAX);
	peer->cmd_sn = UINT32_MAX - 2;
	peers[peer_count++] = peer;
	return &peer->fake;
}

static void take_send(struct fake_endpoint *endpoint, const struct endpoint_send *send)
{
	struct peer *peer = container_of(endpoint, struct peer, fake);
	struct reply *reply = &peer->replies[peer->replies_sent++];

	cr_assert_leq(peer->replies_sent, PEER_REPLIES);
	cr_assert_leq(send->payload_bytes, sizeof(reply->data));
	memcpy(reply, send->header, send->header_bytes);
	if (send->payload_bytes)
		memcpy(reply->data, send->payload, send->payload_bytes);
	reply->invalidates = send->invalidate;
	reply->invalidated_key = send->invalidate_key;
}

static void *address_of(struct remote_buffer remote)
{
	void *pointer;

	memcpy(&pointer, &remote.address, sizeof(pointer));
	return pointer;
}

static void take_write(const void *buffer, uint32_t bytes, struct remote_buffer remote)
{
	memcpy(address_of(remote), buffer, bytes);
}

static void answer_read(void *buffer, uint32_t bytes, struct remote_buffer remote)
{
	memcpy(buffer, address_of(remote), bytes);
}

static const struct fake_peer initiators = {
	.violation = fail_this_test,
	.open = open_peer,
	.send = take_send,
	.write = take_write,
	.read = answer_read,
};

void rig_start(void)
{
	struct sockaddr_storage everywhere = { .ss_family = AF_INET };
	struct fault fault;

	cr_redirect_stderr();
	strcpy(rig.directory, "/tmp/iser-target-test.XXXXXX");
	cr_assert(mkdtemp(rig.directory));
	for (uint16_t lun = 0; lun < RIG_UNITS; lun++) {
		struct unit_options options = { .store = { rig.paths[lun], RIG_DISK_BYTES },
						.block_size = lun == 1 ? 4096 : 512,
						.protection = lun == 2 };

		snprintf(rig.paths[lun], sizeof(rig.paths[lun]), "%s/%u.img", rig.directory, lun);
		cr_assert_eq(unit_open(&rig.units[lun], lun, &options, &fault), 0, "%s",
			     fault.text);
		/* Every write then takes the same way, whatever filesystem holds /tmp. */
		rig.units[lun].data.can_try_writes = false;
	}
	rig.units[1].read_only = true;
	rig.config = (struct server_config){ .policy.target_name = RIG_NAME,
					     .connection_bytes = 2 * MIB };
	cr_assert_eq(loop_new(&rig.loop), 0);
	cr_assert_eq(store_threads_new(rig.loop, &threads), 0);
	server_init(&rig.server, &rig.config, loop_scheduler(rig.loop), threads, rig.units,
		    RIG_UNITS);
	((struct sockaddr_in *)&everywhere)->sin_port = htons(3260);
	fake_provider_init(&provider, &initiators);
	server_listen(&rig.server, &provider.provider, &everywhere, &fault);
}

static void note_stop(void *stopped)
{
	*(bool *)stopped = true;
}

static int remove_file(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

void rig_stop(void)
{
	bool stopped = false;

	server_stop(&rig.server, note_stop, &stopped);
	rig_settle();
	cr_assert(stopped);
	store_threads_free(threads);
	loop_free(rig.loop);
	for (unsigned int lun = 0; lun < RIG_UNITS; lun++) {
		cr_assert_eq(rig.units[lun].aborted_on_disk, 0);
		unit_close(&rig.units[lun]);
	}
	while (peer_count)
		free(peers[--peer_count]);
	nftw(rig.directory, remove_file, 4, FTW_DEPTH);
}

static bool deliver_events(struct peer *peer)
{
	struct fake_endpoint *end = &peer->fake;

	if (end->is_closing && !end->is_closed) {
		fake_finish_closing(end);
		return true;
	}
	if (end->is_closing || peer->stalled || end->endpoint.completed == end->endpoint.posted)
		return false;
	fake_complete(end, end->endpoint.posted);
	return true;
}

static void stop_loop(struct loop_message *message)
{
	loop_stop(rig.loop);
}

static bool is_disk_busy(void)
{
	list_for_each(node, &rig.server.clients) {
		if (container_of(node, struct client, node)->on_disk)
			return true;
	}
	return false;
}

bool rig_turn(void)
{
	struct loop_message message = { .run = stop_loop };
	bool delivered = false;

	loop_post(rig.loop, &message);
	loop_run(rig.loop);
	for (unsigned int i = 0; i < peer_count; i++)
		delivered |= deliver_events(peers[i]);
	return delivered;
}

void rig_settle(void)
{
	while (rig_turn() || is_disk_busy()) {
		if (is_disk_busy())
			usleep(100);
	}
}

int rig_reopen(uint16_t lun, struct unit_options options, struct fault *fault)
{
	options.store =
		(struct store_options){ options.store.path ? options.store.path : rig.paths[lun],
					RIG_DISK_BYTES, options.store.read_only };
	options.block_size = 512;
	unit_close(&rig.units[lun]);
	return unit_open(&rig.units[lun], lun, &options, fault);
}

void rig_pass_time(uint64_t seconds)
{
	struct scheduler *scheduler = loop_scheduler(rig.loop);

	for (uint64_t i = 0; i < seconds; i++)
		scheduler_advance(scheduler, scheduler->now_ns + NS_PER_SECOND);
}

void rig_read_image(unsigned int lun, uint64_t offset, void *data, size_t bytes)
{
	cr_assert_eq(pread(rig.units[lun].data.fd, data, bytes, offset), (ssize_t)bytes);
}

void rig_write_file(const char *path, uint64_t offset, const void *data, size_t bytes)
{
	int fd = open(path, O_WRONLY | O_CREAT, 0600);

	cr_assert_eq(pwrite(fd, data, bytes, offset), (ssize_t)bytes);
	close(fd);
}

struct peer *peer_connect(uint8_t private_flags)
{
	struct connect_request request = { .private_data = (uint8_t[4]){ private_flags },
					   .private_bytes = 4 };

	*(struct sockaddr_in *)&request.local =
		(struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = htonl(0xc0000202) };
	request.peer = request.local;
	fake_request_connection(&provider, &request);
	return peers[peer_count - 1];
}

void peer_fail(struct peer *peer)
{
	fake_fail(&peer->fake, FAULT_IO, "unplugged");
}

void peer_send(struct peer *peer, const void *message, size_t bytes)
{
	cr_assert_not(peer->fake.is_closing);
	fake_receive(&peer->fake, message, bytes, false);
}

uint32_t peer_send_pdu(struct peer *peer, const uint8_t *keys, uint8_t bhs[48], const void *data,
		       size_t bytes)
{
	uint8_t message[76 + 8192] = { 0x10 };

	if (keys)
		memcpy(message, keys, 28);
	put_be24(bhs + 5, bytes);
	put_be32(bhs + 16, ++peer->next_tag);
	put_be32(bhs + 24, bhs[0] & 0x40 ? peer->cmd_sn : peer->cmd_sn++);
	put_be32(bhs + 28, peer->exp_stat_sn);
	memcpy(message + 28, bhs, 48);
	if (bytes)
		memcpy(message + 76, data, bytes);
	peer_send(peer, message, 76 + bytes);
	return peer->next_tag;
}

unsigned int peer_waiting(const struct peer *peer)
{
	return peer->replies_sent - peer->replies_taken;
}

const struct reply *peer_reply(struct peer *peer)
{
	const struct reply *reply = &peer->replies[peer->replies_taken];

	if (!peer_waiting(peer))
		rig_settle();
	cr_assert_gt(peer_waiting(peer), 0, "no reply came");
	peer->replies_taken++;
	if (reply->iser[0] == 0x10 && (reply->bhs[0] != 0x20 || get_be32(reply->bhs + 16) != ~0U))
		cr_assert_eq(get_be32(reply->bhs + 24), peer->exp_stat_sn++);
	return reply;
}

void peer_send_login(struct peer *peer, uint8_t flags, uint8_t isid, const char *keys, size_t bytes)
{
	peer_send_pdu(peer, NULL, (uint8_t[48]){ 0x43, flags, [8] = 0x80, [13] = isid }, keys,
		      bytes);
}

void peer_start_login(struct peer *peer, uint8_t isid)
{
	peer_send_login(peer, 0x87, isid,
			KEYS("InitiatorName=iqn.2026-12.example.test:host\0TargetName=" RIG_NAME
			     "\0RDMAExtensions=Yes\0ImmediateData=Yes"));
}

struct peer *peer_log_in(uint8_t isid)
{
	struct peer *peer = peer_connect(0x80);

	peer_start_login(peer, isid);
	cr_assert_eq(peer_reply(peer)->bhs[1], 0x87);
	return peer;
}

uint32_t peer_start(struct peer *peer, uint8_t lun, const uint8_t *cdb, enum flow flow, void *data,
		    uint32_t bytes, uint32_t immediate)
{
	uint8_t keys[28] = { 0x10 }, bhs[48] = { 0x01, 0x81 | flow, [9] = lun };

	if (flow != NO_DATA && immediate < bytes) {
		keys[0] |= flow == IN ? 0x04 : 0x08;
		put_be32(keys + (flow == IN ? 16 : 4), 0x1000 + peer->next_tag + 1);
		put_be64(keys + (flow == IN ? 20 : 8), (uintptr_t)data + immediate);
	}
	put_be32(bhs + 20, bytes);
	memcpy(bhs + 32, cdb, 16);
	return peer_send_pdu(peer, keys, bhs, data, immediate);
}

unsigned int reply_outcome(const struct reply *reply)
{
	cr_assert_eq(reply->bhs[0], 0x21);
	if (reply->bhs[3] != 0x02)
		return reply->bhs[3];
	return reply->data[2 + 2] << 16 | get_be16(reply->data + 2 + 12);
}

unsigned int peer_run(struct peer *peer, uint8_t lun, const uint8_t *cdb, enum flow flow,
		      void *data, uint32_t bytes)
{
	peer_start(peer, lun, cdb, flow, data, bytes, 0);
	return reply_outcome(peer_reply(peer));
}

void peer_start_management(struct peer *peer, uint8_t function, uint8_t lun, uint32_t tag)
{
	uint8_t bhs[48] = { 0x42, 0x80 | function, [9] = lun };

	put_be32(bhs + 20, tag);
	peer_send_pdu(peer, NULL, bhs, NULL, 0);
}
