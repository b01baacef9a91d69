/* The messages by which a client shares memory: its guest's, a dirty log and its rings' records. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "session.h"

/* So that one client cannot use up our address space. */
#define SHARED_BYTES_MAX (GIB * 16 * 1024)
#define LOG_BYTES_MAX (64 * GIB)

/* The records begin with a digest of the disk's identity, and each is on lines of its own. */
#define RECORDS_ALIGNMENT 64U

static bool overlap(const struct vhost_region *a, const struct vhost_region *b)
{
	return a->guest_address - b->guest_address < b->bytes ||
	       b->guest_address - a->guest_address < a->bytes;
}

static int add_region(struct session *session, const struct vhost_region *names, int *fd,
		      struct fault *fault)
{
	struct client_memory *memory = &session->setup.memory;
	unsigned int count = memory->region_count;
	uint64_t room_bytes = SHARED_BYTES_MAX;

	for (unsigned int i = 0; i < count; i++) {
		if (overlap(names, &memory->regions[i].names))
			return fault_set(fault, FAULT_USAGE, "two regions of its memory overlap");
		room_bytes -= memory->regions[i].names.bytes;
	}
	if (count == REGIONS_MAX || names->bytes > room_bytes ||
	    names->guest_address + names->bytes < names->guest_address)
		return fault_set(fault, FAULT_USAGE,
				 "it shares more than %u regions or 16 TiB of memory", REGIONS_MAX);

	int error = session_map(session, fd, names->file_offset, names->bytes, true,
				&session->regions[count], fault);

	if (error)
		return error;
	memory->regions[count].names = *names;
	memory->regions[count].memory = session->regions[count]->memory;
	memory->region_count++;
	return 0;
}

/*
 * Any request may use the region, so all must end first. The rings stay held until they are
 * published.
 */
static int remove_region(struct session *session, unsigned int index, struct fault *fault)
{
	struct client_memory *memory = &session->setup.memory;
	struct mapping *mapping = session->regions[index];

	session->setup.state = DEVICE_HELD;

	int error = session_await_idle(session, EVERY_RING, fault);

	if (error)
		return error;
	memory->region_count--;
	memory->regions[index] = memory->regions[memory->region_count];
	session->regions[index] = session->regions[memory->region_count];
	session_publish(session);
	session_unmap(session, mapping);
	return 0;
}

static int go_on(struct session *session, int error)
{
	if (!error) {
		session->setup.state = DEVICE_RUNNING;
		session_publish(session);
	}
	return error;
}

/* Registering memory takes long, so a region that is in the new table too is left as it is. */
int sharing_set_table(struct session *session, struct vhost_message *message, struct fault *fault)
{
	const struct vhost_region *wanted = message->payload.memory.regions;
	const struct client_memory *memory = &session->setup.memory;
	uint32_t count = message->payload.memory.count;
	bool is_there[VHOST_FDS_MAX] = { false };
	int error = 0;

	if (count != message->fd_count ||
	    message->header.bytes < VHOST_BEFORE(memory.regions) + count * sizeof(*wanted))
		return fault_set(fault, FAULT_USAGE,
				 "its table of memory does not match the files that came with it");
	for (unsigned int i = memory->region_count; i-- > 0 && !error;) {
		unsigned int j = 0;

		while (j < count &&
		       (memcmp(&wanted[j], &memory->regions[i].names, sizeof(*wanted)) != 0 ||
			!mapping_is_of(session->regions[i], message->fds[j])))
			j++;
		if (j < count)
			is_there[j] = true;
		else
			error = remove_region(session, i, fault);
	}
	for (unsigned int j = 0; j < count && !error; j++)
		if (!is_there[j])
			error = add_region(session, &wanted[j], &message->fds[j], fault);
	return go_on(session, error);
}

int sharing_add_region(struct session *session, struct vhost_message *message, struct fault *fault)
{
	return go_on(session,
		     add_region(session, message->payload.memory.regions, message->fds, fault));
}

int sharing_remove_region(struct session *session, struct vhost_message *message,
			  struct fault *fault)
{
	const struct vhost_region *unwanted = message->payload.memory.regions;
	const struct client_memory *memory = &session->setup.memory;

	for (unsigned int i = 0; i < memory->region_count; i++)
		if (memory->regions[i].names.guest_address == unwanted->guest_address &&
		    memory->regions[i].names.bytes == unwanted->bytes)
			return go_on(session, remove_region(session, i, fault));
	return fault_set(fault, FAULT_USAGE, "it takes back memory that it has not shared");
}

int sharing_set_log(struct session *session, struct vhost_message *message, struct fault *fault)
{
	struct mapping *old = session->log;
	uint64_t bytes = message->payload.shared.bytes;
	int error =
		bytes > LOG_BYTES_MAX
			? fault_set(fault, FAULT_USAGE, "its log is larger than 64 GiB")
			: session_map(session, message->fds, message->payload.shared.file_offset,
				      bytes, false, &session->log, fault);

	if (error)
		return error;
	session->setup.memory.log = (_Atomic uint8_t *)session->log->memory;
	session->setup.memory.log_bytes = bytes;
	session_publish(session);
	session_unmap(session, old);
	message->payload.number = 0;
	message->header.bytes = sizeof(message->payload.number);
	return 0;
}

static uint64_t record_offset(const union vhost_payload *payload, unsigned int ring)
{
	const struct ring_record *record = NULL;
	size_t bytes = sizeof(*record) + payload->shared.ring_size * sizeof(record->heads[0]);

	return RECORDS_ALIGNMENT + ring * roundup(bytes, RECORDS_ALIGNMENT);
}

static int check_shape(const union vhost_payload *payload, struct fault *fault)
{
	if (payload->shared.rings > RINGS_MAX || payload->shared.ring_size > RING_SIZE_MAX)
		return fault_set(fault, FAULT_USAGE,
				 "it wants more than %u rings, or rings of more than %u", RINGS_MAX,
				 RING_SIZE_MAX);
	return 0;
}

int sharing_make_records(struct session *session, struct vhost_message *message,
			 struct fault *fault)
{
	union vhost_payload *payload = &message->payload;
	int error = check_shape(payload, fault);

	if (error)
		return error;
	payload->shared.bytes = record_offset(payload, payload->shared.rings);
	payload->shared.file_offset = 0;

	int fd = memfd_create("iser-attach-inflight", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0)
		message->fds[message->fd_count++] = fd;
	if (fd < 0 || ftruncate(fd, (off_t)payload->shared.bytes) ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
		return fault_set(fault, FAULT_HOST, "cannot make a record of its requests: %s",
				 strerror(errno));
	return 0;
}

/* A client that reconnects takes whatever is at the path for the disk that it had. */
static int check_disk(struct session *session, off_t offset, struct fault *fault)
{
	const char *ours = session->export->config->disk_key;
	char theirs[DIGEST_TEXT_SIZE] = "";
	int fd = session->records->pages.fd;

	/*
	 * A guest that resets its device gets a blank record, and still has the old disk mounted.
	 */
	if ((!session->pid || session->pid != session->export->misled_pid) &&
	    pread(fd, theirs, sizeof(theirs), offset) == sizeof(theirs) &&
	    (*theirs ? !memcmp(ours, theirs, sizeof(theirs))
		     : pwrite(fd, ours, sizeof(theirs), offset) == sizeof(theirs)))
		return 0;
	session->export->misled_pid = session->pid;
	return fault_set(fault, FAULT_USAGE,
			 "it was using another disk at this path; attach that one again, or "
			 "restart the client");
}

int sharing_set_records(struct session *session, struct vhost_message *message, struct fault *fault)
{
	const union vhost_payload *payload = &message->payload;
	uint64_t bytes = record_offset(payload, payload->shared.rings);
	int error = check_shape(payload, fault);

	if (error)
		return error;
	if (payload->shared.bytes < bytes || payload->shared.file_offset % RECORDS_ALIGNMENT)
		return fault_set(fault, FAULT_USAGE, "its record of requests is not one of ours");
	for (unsigned int i = 0; i < RINGS_MAX; i++)
		if (session->setup.rings[i].kick_fd >= 0)
			return fault_set(fault, FAULT_USAGE,
					 "it replaces its record of requests while a ring runs");

	struct mapping *old = session->records;

	error = session_map(session, message->fds, payload->shared.file_offset, bytes, false,
			    &session->records, fault);
	if (error)
		return error;
	session_unmap(session, old);
	for (unsigned int i = 0; i < RINGS_MAX; i++) {
		struct ring_setup *ring = &session->setup.rings[i];

		ring->record_size = payload->shared.ring_size;
		ring->record =
			i < payload->shared.rings
				? (void *)(session->records->memory + record_offset(payload, i))
				: NULL;
	}
	return check_disk(session, (off_t)payload->shared.file_offset, fault);
}
