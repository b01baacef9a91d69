/* The rig. Offsets are written out from the standards, not taken from the product's headers. */
#include "rig.h"

#include <criterion/redirect.h>
#include <fcntl.h>
#include <ftw.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#define PEERS_MAX 160

struct rig rig;
static struct peer *peers[PEERS_MAX];
static unsigned int peer_count;
static struct lanes *lanes;
static connect_request_handler *take_request;
static const struct provider_ops ops;
static struct provider provider = { &ops };
static struct provider_domain domain = { &provider };
static struct provider_listener listener = { &provider };

static int domain_new(struct provider *unused, void *memory, size_t bytes, enum key_strategy keys,
		      struct provider_domain **result, struct fault *fault)
{
	*result = &domain;
	return 0;
}

static void domain_free(struct provider_domain *unused)
{
}

static int start_listening(struct provider *unused, struct sockaddr_storage *address,
			   connect_request_handler *handler, void *owner,
			   struct provider_listener **result, struct fault *fault)
{
	take_request = handler;
	*result = &listener;
	return 0;
}

static void listener_free(struct provider_listener *unused)
{
}

static int take(struct connect_request *request, const struct endpoint_config *config,
		struct endpoint **endpoint, struct fault *fault)
{
	struct peer *peer = calloc(1, sizeof(*peer));

	cr_assert_lt(peer_count, PEERS_MAX);
	peer->endpoint.ops = &ops;
	peer->config = *config;
	peer->cmd_sn = UINT32_MAX - 2;
	peers[peer_count++] = peer;
	*endpoint = &peer->endpoint;
	return 0;
}

static void post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes)
{
	struct peer *peer = (struct peer *)endpoint;

	cr_assert_lt(peer->receives_posted - peer->receives_used, peer->config.receive_depth);
	peer->receives[peer->receives_posted++ % TASKS] = buffer;
}

static void count_request(struct endpoint *endpoint)
{
	struct peer *peer = (struct peer *)endpoint;

	cr_assert_not(peer->closing);
	cr_assert_leq(++endpoint->posted - endpoint->completed, peer->config.send_depth);
}

static void post_send(struct endpoint *endpoint, const struct endpoint_send *send)
{
	struct peer *peer = (struct peer *)endpoint;
	struct reply *reply = &peer->replies[peer->replies_sent++];

	count_request(endpoint);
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

static void post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
		       struct remote_buffer remote)
{
	count_request(endpoint);
	memcpy(address_of(remote), buffer, bytes);
}

static void post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
		      struct remote_buffer remote)
{
	count_request(endpoint);
	memcpy(buffer, address_of(remote), bytes);
}

static void close_endpoint(struct endpoint *endpoint)
{
	((struct peer *)endpoint)->closing = true;
}

static const struct provider_ops ops = {
	.domain_new = domain_new,
	.domain_free = domain_free,
	.listen = start_listening,
	.listener_free = listener_free,
	.accept = take,
	.post_receive = post_receive,
	.post_send = post_send,
	.post_write = post_write,
	.post_read = post_read,
	.close = close_endpoint,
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
	cr_assert_eq(lanes_new(rig.loop, &lanes), 0);
	server_init(&rig.server, &rig.config, loop_scheduler(rig.loop), lanes, rig.units,
		    RIG_UNITS);
	((struct sockaddr_in *)&everywhere)->sin_port = htons(3260);
	server_listen(&rig.server, &provider, &everywhere, &fault);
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
	lanes_free(lanes);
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
	if (peer->closing && !peer->closed) {
		peer->closed = true;
		peer->config.events->closed(peer->config.owner);
		return true;
	}
	if (peer->closing || peer->stalled || peer->endpoint.completed == peer->endpoint.posted)
		return false;
	peer->endpoint.completed = peer->endpoint.posted;
	peer->config.events->completed(peer->config.owner);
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

void rig_settle(void)
{
	for (bool busy = true; busy;) {
		struct loop_message message = { .run = stop_loop };

		loop_post(rig.loop, &message);
		loop_run(rig.loop);
		busy = false;
		for (unsigned int i = 0; i < peer_count; i++)
			busy |= deliver_events(peers[i]);
		if (is_disk_busy()) {
			busy = true;
			usleep(100);
		}
	}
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
	struct connect_request request = { .provider = &provider,
					   .private_data = (uint8_t[4]){ private_flags },
					   .private_bytes = 4 };

	*(struct sockaddr_in *)&request.local =
		(struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = htonl(0xc0000202) };
	request.peer = request.local;
	take_request(&rig.server, &request);
	return peers[peer_count - 1];
}

void peer_fail(struct peer *peer)
{
	peer->config.events->failed(peer->config.owner,
				    &(struct fault){ .kind = FAULT_IO, .text = "unplugged" });
}

void peer_send(struct peer *peer, const void *message, size_t bytes)
{
	struct endpoint_message arrived = { .length = bytes };

	cr_assert_not(peer->closing);
	cr_assert_neq(peer->receives_used, peer->receives_posted, "no receive is posted");
	arrived.buffer = peer->receives[peer->receives_used++ % TASKS];
	memcpy(arrived.buffer, message, bytes);
	peer->config.events->received(peer->config.owner, &arrived);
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
