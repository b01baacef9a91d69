/* A session's hold on the workers: telling them of changes, and waiting for their requests. */
#include "session.h"
#include "base/log.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/bytes.h"

#define LOOK_FIRST_MS 1
#define LOOK_MAX_MS 64

void session_init(struct session *session, struct vhost_export *export, int fd)
{
	session->export = export;
	session->fd = fd;
	session->backend_fd = -1;
	session->setup.config = export->config;
	session->setup.wake_fd = export->wake_fd;
	for (unsigned int i = 0; i < RINGS_MAX; i++)
		session->setup.rings[i].kick_fd = session->setup.rings[i].call_fd = -1;
}

int session_open(struct session *session, struct fault *fault)
{
	while (session->lane_count < session->export->config->queue_count) {
		int error = lane_new(&session->setup, session->lane_count,
				     &session->lanes[session->lane_count], fault);

		if (error)
			return error;
		session->lane_count++;
	}
	return 0;
}

void session_publish(struct session *session)
{
	for (unsigned int i = 0; i < session->lane_count; i++)
		lane_adopt(session->lanes[i]);
}

void session_replace_fd(struct session *session, int *place, int fd)
{
	int old = *place;

	*place = fd;
	if (old >= 0 || fd >= 0)
		session_publish(session);
	if (old >= 0)
		close(old);
}

int session_check(struct session *session, struct fault *fault)
{
	const char *offence = session->setup.offence;

	if (offence)
		return fault_set(fault, FAULT_USAGE, "%s", offence);
	return session->export->ending ? fault_set(fault, FAULT_IO, "the volume is closing") : 0;
}

static bool is_idle(struct session *session, unsigned int ring)
{
	for (unsigned int i = 0; i < session->lane_count; i++)
		if (!lane_is_idle(session->lanes[i], ring))
			return false;
	return true;
}

static bool is_fenced(struct session *session, unsigned int ring)
{
	for (unsigned int i = 0; i < session->lane_count; i++)
		if (lane_has_doubt(session->lanes[i]))
			return false;
	return true;
}

/* Returns whether the client, if @fd is its socket, has hung up. */
static bool pause_for(struct session *session, int fd, int *pause_ms)
{
	struct pollfd watched[] = { { .fd = fd, .events = POLLRDHUP },
				    { .fd = session->export->wake_fd, .events = POLLIN } };
	eventfd_t count;

	poll(watched, ARRAY_LENGTH(watched), *pause_ms);
	eventfd_read(session->export->wake_fd, &count);
	*pause_ms = MIN(2 * *pause_ms, LOOK_MAX_MS);
	return watched[0].revents;
}

static int await(struct session *session, bool (*holds)(struct session *, unsigned int),
		 unsigned int ring, struct fault *fault)
{
	int pause_ms = LOOK_FIRST_MS;

	while (!holds(session, ring)) {
		int error = session_check(session, fault);

		if (error)
			return error;
		if (pause_for(session, session->fd, &pause_ms))
			return fault_set(fault, FAULT_IO, "it hung up with requests in flight");
	}
	return session_check(session, fault);
}

int session_await_idle(struct session *session, unsigned int ring, struct fault *fault)
{
	session_publish(session);
	return await(session, is_idle, ring, fault);
}

int session_await_fences(struct session *session, struct fault *fault)
{
	if (!is_fenced(session, EVERY_RING))
		log_warning(session->export->config->name,
			    "its vhost-user client cannot stop until a write in doubt is fenced; "
			    "restore a path, or detach it with --force");
	return await(session, is_fenced, EVERY_RING, fault);
}

int session_map(struct session *session, int *fd, uint64_t file_offset, uint64_t bytes,
		bool is_lent, struct mapping **result, struct fault *fault)
{
	int error = mapping_new(fd, file_offset, bytes, result, fault);

	if (error)
		return error;
	(*result)->is_lent = is_lent;
	for (unsigned int i = 0; i < session->lane_count; i++)
		lane_add_mapping(session->lanes[i], *result);
	return 0;
}

void session_unmap(struct session *session, struct mapping *mapping)
{
	if (!mapping)
		return;
	for (unsigned int i = 0; i < session->lane_count; i++)
		lane_remove_mapping(session->lanes[i], mapping);
	mapping_free(mapping);
}

static void drain(struct session *session)
{
	struct device_setup *setup = &session->setup;
	enum device_state ending = session->export->ending;
	int pause_ms = LOOK_FIRST_MS;

	setup->state = ending ? ending : DEVICE_DESERTED;
	session_publish(session);
	while (!is_idle(session, EVERY_RING)) {
		if (!ending && session->export->ending) {
			setup->state = ending = session->export->ending;
			session_publish(session);
		}
		pause_for(session, -1, &pause_ms);
	}
}

void session_close(struct session *session)
{
	drain(session);
	for (unsigned int i = 0; i < RINGS_MAX; i++) {
		session_replace_fd(session, &session->setup.rings[i].kick_fd, -1);
		session_replace_fd(session, &session->setup.rings[i].call_fd, -1);
	}
	session_replace_fd(session, &session->backend_fd, -1);
	for (unsigned int i = 0; i < session->setup.memory.region_count; i++)
		session_unmap(session, session->regions[i]);
	session_unmap(session, session->log);
	session_unmap(session, session->records);
	while (session->lane_count)
		lane_free(session->lanes[--session->lane_count]);
}
