/* A volume's status, counters and events. */
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "volume_private.h"

void volume_event(struct volume *volume, enum volume_event_kind kind, const char *format, ...)
{
	char message[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	text_vformat_printable(message, sizeof(message), format, list);
	va_end(list);
	volume->config.event(volume->config.owner, kind, message);
}

/* The pool knows whether a path is logged in, and the volume whether it leads to this disk. */
static bool get_path(struct volume *volume, unsigned int path, struct path_status *status)
{
	const struct admission *admission = &volume->admission;
	uint64_t links = PATH_LINKS(path) & pool_links(volume->pool)->up;

	if (!pool_get_path(volume->pool, path, status) ||
	    (status->discovered && volume->info.weak_identity))
		return false;
	status->optimized = links & admission->optimized;
	if (!links || (links & admission->admitted))
		return true;
	status->state = links & admission->refused     ? PATH_REFUSED
			: links & admission->standby   ? PATH_STANDBY
			: links & admission->not_ready ? PATH_DOWN
			: volume->life == LIFE_BROKEN  ? PATH_REFUSED
						       : PATH_CONNECTING;
	if (status->state == PATH_REFUSED || status->state == PATH_DOWN)
		status->last_error =
			volume->life == LIFE_BROKEN ? volume->last_error : volume->refusals[path];
	return true;
}

static bool is_impaired(const struct volume *volume, const struct path_status *path)
{
	if (path->discovered && !path->has_been_up)
		return false;
	if (path->state == PATH_UP)
		return path->connections_up < pool_config(volume->pool)->connections;
	return path->state != PATH_STANDBY;
}

static enum volume_state state_of(const struct volume *volume, bool any_impaired)
{
	if (volume->life == LIFE_BROKEN || volume->has_timed_out)
		return VOLUME_FAILED;
	if (!volume->usable)
		return VOLUME_WAITING;
	return any_impaired ? VOLUME_DEGRADED : VOLUME_UP;
}

void volume_report_changes(struct volume *volume)
{
	bool any_impaired = false;

	for (unsigned int path = 0; path < pool_path_count(volume->pool); path++) {
		struct path_status status;
		char portal[PORTAL_TEXT_SIZE];

		if (!get_path(volume, path, &status))
			continue;
		any_impaired |= is_impaired(volume, &status);
		if (status.state == volume->reported_paths[path] || volume->life != LIFE_OPEN)
			continue;
		volume->reported_paths[path] = status.state;

		bool has_cause = status.state == PATH_DOWN || status.state == PATH_REFUSED;

		portal_format(&status.portal, portal);
		if (has_cause && status.last_error.kind && !volume->has_timed_out) {
			volume->last_error = status.last_error;
			fault_prefix(&volume->last_error, "path %s", portal);
		}
		volume_event(volume, VOLUME_EVENT_PATH, "path %s is %s%s%s", portal,
			     path_state_name(status.state), has_cause ? ": " : "",
			     has_cause ? status.last_error.text : "");
	}

	enum volume_state state = state_of(volume, any_impaired);

	if (state == volume->reported_state || !volume->info.block_size)
		return;
	volume->reported_state = state;
	volume_event(volume, VOLUME_EVENT_STATE, "%s%s%s", volume_state_name(state),
		     state == VOLUME_FAILED ? ": " : "",
		     state == VOLUME_FAILED ? volume->last_error.text : "");
}

static uint32_t count_waiting(const struct volume *volume)
{
	uint32_t count = 0;

	list_for_each(node, &volume->fresh)
		count++;
	list_for_each(node, &volume->ready)
		count++;
	list_for_each(node, &volume->writing)
		count += container_of(node, struct volume_progress, active_node)->state ==
			 REQUEST_HELD;
	return count;
}

void volume_get_status(struct volume *volume, struct volume_status *status)
{
	bool any_impaired = false;

	volume_adopt_size(volume);
	*status = (struct volume_status){
		.info = volume->info,
		.reservation = volume->reservation,
		.reservation_key = volume->holder_key,
		.shrunk_to_bytes = volume->shrunk_to_bytes,
		.waiting_requests = count_waiting(volume),
		.in_flight = volume->in_flight,
		.awaiting_fence = volume->client.doubt_links,
		.last_error = volume->last_error,
	};
	for (unsigned int path = 0; path < pool_path_count(volume->pool); path++)
		if (get_path(volume, path, &status->paths[status->path_count]))
			any_impaired |= is_impaired(volume, &status->paths[status->path_count++]);
	status->state = state_of(volume, any_impaired);
}

void volume_get_stats(const struct volume *volume, struct volume_stats *stats)
{
	*stats = volume->stats;
	stats->reconnects = pool_reconnects(volume->pool);
}

const char *volume_state_name(enum volume_state state)
{
	static const char *const names[] = {
		[VOLUME_UP] = "up",
		[VOLUME_DEGRADED] = "degraded",
		[VOLUME_WAITING] = "waiting",
		[VOLUME_FAILED] = "failed",
	};

	return names[state];
}

const char *reservation_state_name(enum reservation_state state)
{
	return state == RESERVATION_HELD ? "held" : state == RESERVATION_LOST ? "lost" : "none";
}

const char *volume_event_kind_name(enum volume_event_kind kind)
{
	static const char *const names[] = {
		[VOLUME_EVENT_STATE] = "state",
		[VOLUME_EVENT_PATH] = "path",
		[VOLUME_EVENT_SIZE] = "size",
		[VOLUME_EVENT_ALARM] = "alarm",
		[VOLUME_EVENT_RESERVATION] = "reservation",
		[VOLUME_EVENT_FENCE] = "fence",
		[VOLUME_EVENT_PROTECTION] = "protection",
	};

	return names[kind];
}
