/* The client's side: each request has three descriptors of its own, for header, data and status. */
#include "vhost/driver.h"

#include <endian.h>
#include <errno.h>
#include <linux/virtio_blk.h>
#include <linux/virtio_config.h>
#include <linux/virtio_ring.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/list.h"
#include "base/text.h"
#include "vhost/wire.h"

#define RING_SIZE 1024U
#define DESCRIPTORS_EACH 3U
#define PAGE_BYTES ((size_t)4096)
#define REPLY_TIMEOUT_MS 30000
#define WAIT_MS 250

/* Its guest addresses are offsets in it. */
struct shared {
	struct vring_desc descriptors[RING_SIZE];
	struct {
		uint16_t flags, index, heads[RING_SIZE], used_event;
	} available;
	/* These two keep the rings off each other's cache lines. */
	struct virtio_blk_outhdr headers[VHOST_DRIVER_DEPTH_MAX];
	uint8_t statuses[VHOST_DRIVER_DEPTH_MAX];
	struct {
		uint16_t flags, index;
		struct vring_used_elem entries[RING_SIZE];
		uint16_t available_event;
	} used;
};

#define BUFFERS_AT roundup(sizeof(struct shared), PAGE_BYTES)

struct vhost_driver {
	int fd, memory_fd, kick_fd, call_fd;
	uint64_t features;
	volatile struct shared *shared;
	size_t shared_bytes;
	uint16_t next_available, kicked_available, next_used;
	bool is_in_flight[VHOST_DRIVER_DEPTH_MAX];
	bool is_misled;
};

static int tell(struct vhost_driver *driver, enum vhost_request request,
		union vhost_payload payload, size_t bytes, int fd, struct fault *fault)
{
	struct vhost_message message = { .header = { request, VHOST_VERSION, (uint32_t)bytes },
					 .payload = payload,
					 .fds = { fd },
					 .fd_count = fd >= 0 };

	return vhost_send(driver->fd, &message, fault);
}

static int tell_number(struct vhost_driver *driver, enum vhost_request request, uint64_t number,
		       int fd, struct fault *fault)
{
	return tell(driver, request, (union vhost_payload){ .number = number }, sizeof(number), fd,
		    fault);
}

static int tell_state(struct vhost_driver *driver, enum vhost_request request, unsigned int number,
		      struct fault *fault)
{
	return tell(driver, request, (union vhost_payload){ .state = { 0, number } },
		    VHOST_THROUGH(state), -1, fault);
}

static int ask(struct vhost_driver *driver, enum vhost_request request,
	       union vhost_payload *payload, size_t bytes, struct fault *fault)
{
	struct vhost_message reply;
	int error = tell(driver, request, *payload, bytes, -1, fault);

	if (!error)
		error = vhost_receive(driver->fd, &reply, REPLY_TIMEOUT_MS, fault);
	if (error)
		return error;
	vhost_message_release(&reply);
	*payload = reply.payload;
	return reply.header.request == request
		       ? 0
		       : fault_set(fault, FAULT_IO, "the server answered another message");
}

static int negotiate(struct vhost_driver *driver, struct fault *fault)
{
	const uint64_t needed = FEATURE(VIRTIO_F_VERSION_1) | FEATURE(VIRTIO_RING_F_EVENT_IDX) |
				FEATURE(VHOST_F_PROTOCOL_FEATURES);
	union vhost_payload features = { 0 }, protocol = { 0 };
	int error = tell(driver, VHOST_SET_OWNER, features, 0, -1, fault);

	if (!error)
		error = ask(driver, VHOST_GET_FEATURES, &features, 0, fault);
	if (!error && (features.number & needed) == needed)
		error = ask(driver, VHOST_GET_PROTOCOL_FEATURES, &protocol, 0, fault);
	if (error)
		return error;
	if (!(protocol.number & FEATURE(VHOST_PROTOCOL_CONFIG)))
		return fault_set(fault, FAULT_USAGE, "the server is not a virtio 1 disk");
	driver->features =
		features.number & (needed | FEATURE(VIRTIO_BLK_F_BLK_SIZE) |
				   FEATURE(VIRTIO_BLK_F_FLUSH) | FEATURE(VIRTIO_BLK_F_RO));
	error = tell_number(driver, VHOST_SET_PROTOCOL_FEATURES, FEATURE(VHOST_PROTOCOL_CONFIG), -1,
			    fault);
	return error ? error : tell_number(driver, VHOST_SET_FEATURES, driver->features, -1, fault);
}

static int describe(struct vhost_driver *driver, struct vhost_disk *disk, struct fault *fault)
{
	struct virtio_blk_config configuration;
	const uint32_t bytes = offsetof(struct virtio_blk_config, physical_block_exp);
	union vhost_payload payload = { .config.bytes = bytes };
	int error =
		ask(driver, VHOST_GET_CONFIG, &payload, VHOST_BEFORE(config.data) + bytes, fault);

	memcpy(&configuration, payload.config.data, sizeof(configuration));
	*disk = (struct vhost_disk){
		.size_bytes = le64toh(configuration.capacity) * VIRTIO_SECTOR_BYTES,
		.block_size = MAX(le32toh(configuration.blk_size), VIRTIO_SECTOR_BYTES),
		.read_only = driver->features & FEATURE(VIRTIO_BLK_F_RO),
	};
	return error;
}

static int connect_to(struct vhost_driver *driver, const char *path, struct fault *fault)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	driver->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	driver->memory_fd = memfd_create("iser-attach-bench", MFD_CLOEXEC);
	driver->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	driver->call_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (driver->fd < 0 || driver->memory_fd < 0 || driver->kick_fd < 0 || driver->call_fd < 0)
		return fault_set(fault, FAULT_HOST, "%s; raise this process's limits",
				 strerror(errno));
	if (strlen(path) >= sizeof(address.sun_path))
		return fault_set(fault, FAULT_USAGE, "the path is too long for a socket");
	text_copy(address.sun_path, sizeof(address.sun_path), path);
	if (connect(driver->fd, (struct sockaddr *)&address, sizeof(address)))
		return fault_set(fault, FAULT_UNREACHABLE, "%s", strerror(errno));
	return 0;
}

int vhost_driver_open(const char *path, struct vhost_driver **result, struct vhost_disk *disk,
		      struct fault *fault)
{
	struct vhost_driver *driver = calloc(1, sizeof(*driver));

	if (!driver)
		return fault_out_of_memory(fault);

	int error = connect_to(driver, path, fault);

	if (!error)
		error = negotiate(driver, fault);
	if (!error)
		error = describe(driver, disk, fault);
	if (error) {
		vhost_driver_close(driver);
		return fault_set(
			fault, fault->kind,
			"cannot use %s: %s; check that it is a vhost-user-blk socket with no "
			"other client",
			path, fault->text);
	}
	*result = driver;
	return 0;
}

void vhost_driver_close(struct vhost_driver *driver)
{
	const int fds[] = { driver->fd, driver->memory_fd, driver->kick_fd, driver->call_fd };

	if (driver->shared)
		munmap((void *)driver->shared, driver->shared_bytes);
	for (size_t i = 0; i < ARRAY_LENGTH(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	free(driver);
}

static void lay_out(struct shared *shared, unsigned int request, uint32_t buffer_bytes)
{
	uint16_t head = (uint16_t)(request * DESCRIPTORS_EACH);

	shared->descriptors[head] = (struct vring_desc){
		htole64(offsetof(struct shared, headers) + request * sizeof(shared->headers[0])),
		htole32(sizeof(shared->headers[0])), htole16(VRING_DESC_F_NEXT), htole16(head + 1)
	};
	shared->descriptors[head + 1] =
		(struct vring_desc){ htole64(BUFFERS_AT + (uint64_t)request * buffer_bytes),
				     htole32(buffer_bytes), 0, htole16(head + 2) };
	shared->descriptors[head + 2] =
		(struct vring_desc){ htole64(offsetof(struct shared, statuses) + request),
				     htole32(1), htole16(VRING_DESC_F_WRITE), 0 };
}

static int share(struct vhost_driver *driver, struct fault *fault)
{
	uint64_t base = (uintptr_t)driver->shared;
	union vhost_payload memory = {
		.memory = { .count = 1, .regions = { { 0, driver->shared_bytes, base, 0 } } }
	};
	union vhost_payload ring = {
		.addresses = { .desc_user_addr = base,
			       .avail_user_addr = base + offsetof(struct shared, available),
			       .used_user_addr = base + offsetof(struct shared, used) }
	};
	union vhost_payload unused = { 0 };

	/* The last is answered when the server has dealt with the others. */
	if (tell(driver, VHOST_SET_MEM_TABLE, memory, VHOST_THROUGH(memory.regions[0]),
		 driver->memory_fd, fault) ||
	    tell_state(driver, VHOST_SET_VRING_NUM, RING_SIZE, fault) ||
	    tell_state(driver, VHOST_SET_VRING_BASE, 0, fault) ||
	    tell(driver, VHOST_SET_VRING_ADDR, ring, VHOST_THROUGH(addresses), -1, fault) ||
	    tell_number(driver, VHOST_SET_VRING_CALL, 0, driver->call_fd, fault) ||
	    tell_number(driver, VHOST_SET_VRING_KICK, 0, driver->kick_fd, fault) ||
	    tell_state(driver, VHOST_SET_VRING_ENABLE, true, fault) ||
	    ask(driver, VHOST_GET_FEATURES, &unused, 0, fault))
		return fault_prefix(fault, "cannot start a ring");
	return 0;
}

int vhost_driver_start(struct vhost_driver *driver, unsigned int depth, uint32_t buffer_bytes,
		       void **buffers, struct fault *fault)
{
	size_t bytes = roundup(BUFFERS_AT + (size_t)depth * buffer_bytes, PAGE_BYTES);
	struct shared *shared = ftruncate(driver->memory_fd, (off_t)bytes)
					? MAP_FAILED
					: mmap(NULL, bytes, PROT_READ | PROT_WRITE,
					       MAP_SHARED | MAP_POPULATE, driver->memory_fd, 0);

	if (shared == MAP_FAILED)
		return fault_out_of_memory(fault);
	driver->shared = shared;
	driver->shared_bytes = bytes;
	for (unsigned int i = 0; i < depth; i++)
		lay_out(shared, i, buffer_bytes);
	*buffers = (uint8_t *)shared + BUFFERS_AT;
	return share(driver, fault);
}

void vhost_driver_submit(struct vhost_driver *driver, unsigned int request, bool writes,
			 uint64_t offset)
{
	volatile struct shared *shared = driver->shared;
	uint16_t head = (uint16_t)(request * DESCRIPTORS_EACH);

	driver->is_in_flight[request] = true;
	shared->headers[request].type = htole32(writes ? VIRTIO_BLK_T_OUT : VIRTIO_BLK_T_IN);
	shared->headers[request].sector = htole64(offset / VIRTIO_SECTOR_BYTES);
	shared->statuses[request] = VIRTIO_BLK_S_IOERR;
	shared->descriptors[head + 1].flags =
		htole16(writes ? VRING_DESC_F_NEXT : VRING_DESC_F_NEXT | VRING_DESC_F_WRITE);
	shared->available.heads[driver->next_available++ % RING_SIZE] = htole16(head);
}

int vhost_driver_wait(struct vhost_driver *driver, struct fault *fault)
{
	volatile struct shared *shared = driver->shared;
	struct pollfd watched[] = { { .fd = driver->call_fd, .events = POLLIN },
				    { .fd = driver->fd, .events = POLLRDHUP } };
	eventfd_t count;

	atomic_thread_fence(memory_order_release);
	shared->available.index = htole16(driver->next_available);
	shared->available.used_event = htole16(driver->next_used);
	atomic_thread_fence(memory_order_seq_cst);
	if (vring_need_event(le16toh(shared->used.available_event), driver->next_available,
			     driver->kicked_available))
		eventfd_write(driver->kick_fd, 1);
	driver->kicked_available = driver->next_available;
	if (le16toh(shared->used.index) == driver->next_used)
		poll(watched, ARRAY_LENGTH(watched), WAIT_MS);
	if (watched[0].revents)
		eventfd_read(driver->call_fd, &count);
	if (driver->is_misled)
		return fault_set(fault, FAULT_IO,
				 "the server answered a request that was not made");
	return watched[1].revents ? fault_set(fault, FAULT_UNREACHABLE,
					      "the server closed the connection; see its log")
				  : 0;
}

bool vhost_driver_reap(struct vhost_driver *driver, unsigned int *request, bool *has_failed)
{
	volatile struct shared *shared = driver->shared;

	if (le16toh(shared->used.index) == driver->next_used)
		return false;
	atomic_thread_fence(memory_order_acquire);
	*request = le32toh(shared->used.entries[driver->next_used++ % RING_SIZE].id) /
		   DESCRIPTORS_EACH;
	driver->is_misled |= *request >= VHOST_DRIVER_DEPTH_MAX || !driver->is_in_flight[*request];
	if (driver->is_misled)
		return false;
	driver->is_in_flight[*request] = false;
	*has_failed = shared->statuses[*request] != VIRTIO_BLK_S_OK;
	return true;
}
