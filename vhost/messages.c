/* What a client may ask on its socket. Any fault ends its connection. */
#include <inttypes.h>

#include "base/bytes.h"
#include "session.h"

/* For the rest of a message that has begun. */
#define MESSAGE_TIMEOUT_MS 1000

#define PROTOCOL_FEATURES                                                          \
	(FEATURE(VHOST_PROTOCOL_MQ) | FEATURE(VHOST_PROTOCOL_LOG_SHMFD) |          \
	 FEATURE(VHOST_PROTOCOL_REPLY_ACK) | FEATURE(VHOST_PROTOCOL_BACKEND_REQ) | \
	 FEATURE(VHOST_PROTOCOL_CONFIG) | FEATURE(VHOST_PROTOCOL_INFLIGHT_SHMFD) | \
	 FEATURE(VHOST_PROTOCOL_MEM_SLOTS))

static int tell(struct vhost_message *message, uint64_t number)
{
	message->payload.number = number;
	message->header.bytes = sizeof(number);
	return 0;
}

static uint64_t offered_features(const struct session *session)
{
	struct volume_info info = session->export->config->info;

	info.read_only = session->export->is_read_only;
	return block_features(&info) | FEATURE(VHOST_F_LOG_ALL) |
	       FEATURE(VHOST_F_PROTOCOL_FEATURES);
}

static int tell_offer(struct session *session, struct vhost_message *message, struct fault *fault)
{
	const uint64_t offers[] = {
		[VHOST_GET_FEATURES] = offered_features(session),
		[VHOST_GET_PROTOCOL_FEATURES] = PROTOCOL_FEATURES,
		[VHOST_GET_QUEUE_NUM] = RINGS_MAX,
		[VHOST_GET_MAX_MEM_SLOTS] = REGIONS_MAX,
	};

	return tell(message, offers[message->header.request]);
}

static int ignore(struct session *session, struct vhost_message *message, struct fault *fault)
{
	return 0;
}

/* A guest keeps the features that it began with, so ones that the disk has since lost are borne. */
static int set_features(struct session *session, struct vhost_message *message, struct fault *fault)
{
	uint64_t unknown = message->payload.number &
			   ~(offered_features(session) | FEATURE(VIRTIO_BLK_F_RO) |
			     FEATURE(VIRTIO_BLK_F_DISCARD) | FEATURE(VIRTIO_BLK_F_WRITE_ZEROES));

	if (unknown)
		return fault_set(fault, FAULT_USAGE,
				 "it uses the features %#" PRIx64 ", which were not offered",
				 unknown);
	session->setup.features = message->payload.number;
	session_publish(session);
	return 0;
}

static int greet(struct session *session, struct vhost_message *message, struct fault *fault)
{
	session->has_greeted = true;
	return 0;
}

static int take_fd(struct vhost_message *message)
{
	int fd = message->fd_count ? message->fds[0] : -1;

	message->fds[0] = -1;
	return fd;
}

static int set_backend_fd(struct session *session, struct vhost_message *message,
			  struct fault *fault)
{
	session_replace_fd(session, &session->backend_fd, take_fd(message));
	return 0;
}

static int get_configuration(struct session *session, struct vhost_message *message,
			     struct fault *fault)
{
	struct volume_info info = session->export->config->info;
	union {
		uint8_t bytes[VHOST_CONFIG_BYTES_MAX];
		struct virtio_blk_config fields;
	} all = { .bytes = { 0 } };
	uint32_t offset = message->payload.config.offset, bytes = message->payload.config.bytes;

	if (offset > sizeof(all) || bytes > sizeof(all) - offset)
		return fault_set(fault, FAULT_USAGE, "it reads past the end of the configuration");
	info.size_bytes = session->read_size_bytes = session->export->size_bytes;
	block_configuration(&info, &all.fields);
	memcpy(message->payload.config.data, all.bytes + offset, bytes);
	message->header.bytes = (uint32_t)VHOST_BEFORE(config.data) + bytes;
	return 0;
}

static struct ring_setup *ring_of(struct session *session, const struct vhost_message *message)
{
	return &session->setup.rings[message->payload.state.index & VHOST_RING_MASK];
}

static struct ring_setup *ring_of_descriptor(struct session *session,
					     const struct vhost_message *message)
{
	return &session->setup.rings[message->payload.number & VHOST_RING_MASK];
}

static int set_ring_state(struct session *session, struct vhost_message *message,
			  struct fault *fault)
{
	struct ring_setup *ring = ring_of(session, message);
	uint32_t number = message->payload.state.num;

	if (message->header.request == VHOST_SET_VRING_ENABLE)
		ring->is_disabled = !number;
	else if (message->header.request == VHOST_SET_VRING_BASE)
		ring->base = (uint16_t)number;
	else if (number && number <= RING_SIZE_MAX && powerof2(number))
		ring->size = number;
	else
		return fault_set(fault, FAULT_USAGE,
				 "a ring's size is %u, and not a power of two up to %u", number,
				 RING_SIZE_MAX);
	session_publish(session);
	return 0;
}

static int set_ring_addresses(struct session *session, struct vhost_message *message,
			      struct fault *fault)
{
	struct ring_setup *ring = ring_of(session, message);

	ring->addresses = message->payload.addresses;
	ring->has_addresses = true;
	session_publish(session);
	return 0;
}

static int set_ring_kick(struct session *session, struct vhost_message *message,
			 struct fault *fault)
{
	/* It goes on as if we were the last daemon, and so sends only the memory that is new. */
	if (!session->has_greeted && !session->setup.memory.region_count)
		return fault_set(fault, FAULT_USAGE,
				 "it has missed a restart, as QEMU 7.2 does while its guest is "
				 "paused; start that QEMU again");
	/* QEMU takes no notice of growth while its rings are stopped. */
	session->announced_size_bytes = 0;
	session_replace_fd(session, &ring_of_descriptor(session, message)->kick_fd,
			   take_fd(message));
	return 0;
}

static int set_ring_call(struct session *session, struct vhost_message *message,
			 struct fault *fault)
{
	session_replace_fd(session, &ring_of_descriptor(session, message)->call_fd,
			   take_fd(message));
	return 0;
}

/* After the reply another host may write the disk, so nothing of ours must be able to land. */
static int stop_ring(struct session *session, struct vhost_message *message, struct fault *fault)
{
	struct ring_setup *ring = ring_of(session, message);

	ring->is_stopping = true;

	int error = session_await_idle(session, message->payload.state.index, fault);

	if (!error)
		error = session_await_fences(session, fault);
	if (error)
		return error;
	session_replace_fd(session, &ring->kick_fd, -1);
	ring->is_stopping = ring->has_addresses = false;
	message->payload.state.num = ring->base;
	message->header.bytes = sizeof(message->payload.state);
	return 0;
}

enum message_trait {
	HAS_REPLY = 1 << 0,
	NEEDS_FD = 1 << 1,
	NAMES_RING = 1 << 2, /* in all of its first word, and not only the low byte */
};

static const struct message_row {
	message_handler *handle;
	size_t least_bytes;
	unsigned int traits;
} rows[] = {
	[VHOST_GET_FEATURES] = { tell_offer, 0, HAS_REPLY },
	[VHOST_SET_FEATURES] = { set_features, VHOST_THROUGH(number), 0 },
	[VHOST_SET_OWNER] = { greet, 0, 0 },
	[VHOST_RESET_OWNER] = { ignore, 0, 0 },
	[VHOST_SET_MEM_TABLE] = { sharing_set_table, VHOST_BEFORE(memory.regions), 0 },
	[VHOST_SET_LOG_BASE] = { sharing_set_log, VHOST_BEFORE(shared.rings),
				 HAS_REPLY | NEEDS_FD },
	[VHOST_SET_LOG_FD] = { ignore, 0, 0 },
	[VHOST_SET_VRING_NUM] = { set_ring_state, VHOST_THROUGH(state), NAMES_RING },
	[VHOST_SET_VRING_ADDR] = { set_ring_addresses, VHOST_THROUGH(addresses), NAMES_RING },
	[VHOST_SET_VRING_BASE] = { set_ring_state, VHOST_THROUGH(state), NAMES_RING },
	[VHOST_GET_VRING_BASE] = { stop_ring, VHOST_THROUGH(state), HAS_REPLY | NAMES_RING },
	[VHOST_SET_VRING_KICK] = { set_ring_kick, VHOST_THROUGH(number), NEEDS_FD },
	[VHOST_SET_VRING_CALL] = { set_ring_call, VHOST_THROUGH(number), 0 },
	[VHOST_SET_VRING_ERR] = { ignore, 0, 0 },
	[VHOST_GET_PROTOCOL_FEATURES] = { tell_offer, 0, HAS_REPLY },
	[VHOST_SET_PROTOCOL_FEATURES] = { greet, VHOST_THROUGH(number), 0 },
	[VHOST_GET_QUEUE_NUM] = { tell_offer, 0, HAS_REPLY },
	[VHOST_SET_VRING_ENABLE] = { set_ring_state, VHOST_THROUGH(state), NAMES_RING },
	[VHOST_SET_BACKEND_REQ_FD] = { set_backend_fd, 0, NEEDS_FD },
	[VHOST_GET_CONFIG] = { get_configuration, VHOST_BEFORE(config.data), HAS_REPLY },
	/* No field can be written. */
	[VHOST_SET_CONFIG] = { ignore, 0, 0 },
	[VHOST_GET_INFLIGHT_FD] = { sharing_make_records, VHOST_THROUGH(shared.ring_size),
				    HAS_REPLY },
	[VHOST_SET_INFLIGHT_FD] = { sharing_set_records, VHOST_THROUGH(shared.ring_size),
				    NEEDS_FD },
	[VHOST_GET_MAX_MEM_SLOTS] = { tell_offer, 0, HAS_REPLY },
	[VHOST_ADD_MEM_REG] = { sharing_add_region, VHOST_THROUGH(memory.regions[0]), NEEDS_FD },
	[VHOST_REM_MEM_REG] = { sharing_remove_region, VHOST_THROUGH(memory.regions[0]), 0 },
};

static int handle(struct session *session, const struct message_row *row,
		  struct vhost_message *message, struct fault *fault)
{
	uint32_t request = message->header.request;

	if (!row->handle)
		return fault_set(fault, FAULT_USAGE, "its message %u is not one of vhost-user-blk",
				 request);
	if (message->header.bytes < row->least_bytes ||
	    (row->traits & NEEDS_FD && !message->fd_count))
		return fault_set(fault, FAULT_USAGE,
				 "its message %u is cut short, or lacks its descriptor", request);
	if (row->traits & NAMES_RING && message->payload.state.index >= RINGS_MAX)
		return fault_set(fault, FAULT_USAGE, "it names ring %u, and there are only %u",
				 message->payload.state.index, RINGS_MAX);
	/* A reply carries only the descriptors that its handler made. */
	if (row->traits & HAS_REPLY && !(row->traits & NEEDS_FD))
		vhost_message_release(message);

	int error = row->handle(session, message, fault);

	if (!(row->traits & HAS_REPLY) || row->traits & NEEDS_FD)
		vhost_message_release(message);
	return error ? error : session_check(session, fault);
}

int messages_serve(struct session *session, struct fault *fault)
{
	static const struct message_row unknown;
	struct vhost_message message;
	struct fault unsent;
	int error = vhost_receive(session->fd, &message, MESSAGE_TIMEOUT_MS, fault);

	if (error)
		return error;

	uint32_t request = message.header.request;
	const struct message_row *row = request < ARRAY_LENGTH(rows) ? &rows[request] : &unknown;
	bool wants_verdict = message.header.flags & VHOST_NEEDS_REPLY && !(row->traits & HAS_REPLY);

	error = handle(session, row, &message, fault);
	message.header.flags = VHOST_VERSION | VHOST_IS_REPLY;
	if (error)
		vhost_message_release(&message);
	if (wants_verdict)
		tell(&message, error != 0);
	else if (error || !(row->traits & HAS_REPLY))
		return error;
	if (error)
		vhost_send(session->fd, &message, &unsent);
	else
		error = vhost_send(session->fd, &message, fault);
	vhost_message_release(&message);
	return error;
}
