/* vhost-user's messages, for both ends of the socket. They are in the host's byte order. */
#pragma once

#include <linux/vhost_types.h>
#include <stddef.h>
#include <stdint.h>

#include "base/fault.h"

enum vhost_request {
	VHOST_GET_FEATURES = 1,
	VHOST_SET_FEATURES = 2,
	VHOST_SET_OWNER = 3,
	VHOST_RESET_OWNER = 4,
	VHOST_SET_MEM_TABLE = 5,
	VHOST_SET_LOG_BASE = 6,
	VHOST_SET_LOG_FD = 7,
	VHOST_SET_VRING_NUM = 8,
	VHOST_SET_VRING_ADDR = 9,
	VHOST_SET_VRING_BASE = 10,
	VHOST_GET_VRING_BASE = 11,
	VHOST_SET_VRING_KICK = 12,
	VHOST_SET_VRING_CALL = 13,
	VHOST_SET_VRING_ERR = 14,
	VHOST_GET_PROTOCOL_FEATURES = 15,
	VHOST_SET_PROTOCOL_FEATURES = 16,
	VHOST_GET_QUEUE_NUM = 17,
	VHOST_SET_VRING_ENABLE = 18,
	VHOST_SET_BACKEND_REQ_FD = 21,
	VHOST_GET_CONFIG = 24,
	VHOST_SET_CONFIG = 25,
	VHOST_GET_INFLIGHT_FD = 31,
	VHOST_SET_INFLIGHT_FD = 32,
	VHOST_GET_MAX_MEM_SLOTS = 36,
	VHOST_ADD_MEM_REG = 37,
	VHOST_REM_MEM_REG = 38,
};

/* The one request that we make of a client, on a socket that it gave us for that. */
#define VHOST_CONFIG_CHANGED 2

enum vhost_protocol_feature {
	VHOST_PROTOCOL_MQ = 0,
	VHOST_PROTOCOL_LOG_SHMFD = 1,
	VHOST_PROTOCOL_REPLY_ACK = 3,
	VHOST_PROTOCOL_BACKEND_REQ = 5,
	VHOST_PROTOCOL_CONFIG = 9,
	VHOST_PROTOCOL_INFLIGHT_SHMFD = 12,
	VHOST_PROTOCOL_MEM_SLOTS = 15,
};

#define VHOST_F_PROTOCOL_FEATURES 30
#define FEATURE(number) (UINT64_C(1) << (number))

#define VHOST_VERSION 1U
#define VHOST_VERSION_MASK 3U
#define VHOST_IS_REPLY 4U
#define VHOST_NEEDS_REPLY 8U

/* The ring, in the number that comes with its descriptor. A flag for no descriptor lies above. */
#define VHOST_RING_MASK 0xffU

#define VHOST_FDS_MAX 8U
#define VHOST_CONFIG_BYTES_MAX 256U
#define VIRTIO_SECTOR_BYTES 512U

struct vhost_region {
	uint64_t guest_address; /* as descriptors name it */
	uint64_t bytes;
	uint64_t user_address; /* as SET_VRING_ADDR does */
	uint64_t file_offset;
};

struct vhost_header {
	uint32_t request;
	uint32_t flags;
	uint32_t bytes;
};

union vhost_payload {
	uint64_t number;
	struct vhost_vring_state state;
	struct vhost_vring_addr addresses;
	struct {
		uint32_t count;
		uint32_t padding;
		struct vhost_region regions[VHOST_FDS_MAX];
	} memory; /* to add or remove one, without the count */
	struct {
		uint64_t bytes;
		uint64_t file_offset;
		uint16_t rings;
		uint16_t ring_size;
	} shared; /* for the log, without the last two */
	struct {
		uint32_t offset;
		uint32_t bytes;
		uint32_t flags;
		uint8_t data[VHOST_CONFIG_BYTES_MAX];
	} config;
};

/* The bytes of a payload up to the end of @member, or up to its start. */
#define VHOST_THROUGH(member) \
	(offsetof(union vhost_payload, member) + sizeof(((union vhost_payload *)NULL)->member))
#define VHOST_BEFORE(member) offsetof(union vhost_payload, member)

struct vhost_message {
	struct vhost_header header;
	union vhost_payload payload;
	int fds[VHOST_FDS_MAX]; /* one that is taken is replaced by -1 */
	unsigned int fd_count;
};

/* Never waits. */
int vhost_send(int fd, const struct vhost_message *message, struct fault *fault);

/* FAULT_PEER_CLOSED is the detail if the stream ends before it. An error leaves no descriptor. */
int vhost_receive(int fd, struct vhost_message *message, uint64_t timeout_ms, struct fault *fault);

/* Closes the descriptors that were not taken. */
void vhost_message_release(struct vhost_message *message);
