/* A queue's status, counters and events. */
#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"
#include "queue_private.h"

static bool is_trouble(const struct io_queue *queue, enum volume_event_kind kind)
{
	if (kind == VOLUME_EVENT_STATE)
		return queue->reported_state == VOLUME_FAILED;
	if (kind == VOLUME_EVENT_RESERVATION)
		return queue->reservation.state == RESERVATION_LOST;
	return kind == VOLUME_EVENT_ALARM || kind == VOLUME_EVENT_ABILITY ||
	       kind == VOLUME_EVENT_PROTECTION;
}

void queue_event(struct io_queue *queue, enum volume_event_kind kind, const char *format, ...)
{
	char message[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	text_vformat_printable(message, sizeof(message), format, list);
	va_end(list);
	queue->config.events->event(queue->config.owner, kind, is_trouble(queue, kind), message);
}

/* The pool knows whether a path is logged in, and the volume whether it leads to this disk. */
static bool get_path(struct io_queue *queue, unsigned int path, struct path_status *status)
{
	const struct validation *validation = &queue->validation;
	uint64_t links = PATH_LINKS(path) & pool_links(queue->pool)->up & queue->own_links;

	if (!(own_paths_credible_links(queue) & PATH_LINKS(path)) ||
	    !pool_get_path(queue->pool, path, status))
		return false;
	status->discovered = !(queue->named_links & PATH_LINKS(path));
	if (status->state != PATH_DRAINING)
		status->connections_up = (unsigned int)__builtin_popcountll(links);
	if (!links && (status->state == PATH_UP || status->state == PATH_HELD))
		status->state = PATH_DOWN;
	status->optimized = links & validation->optimized;
	status->is_unproved =
		queue->info.weak_identity && !(queue->shared->proved_paths & PATH_BIT(path));
	if (links & validation->valid && queue->health.failing_paths & PATH_BIT(path)) {
		status->state = PATH_DOWN;
		status->last_error = queue->refusals[path];
	}
	if (!links || (links & (validation->valid | validation->confirming)))
		return true;
	status->state = links & validation->refused	? PATH_REFUSED
			: links & validation->standby	? PATH_STANDBY
			: links & validation->not_ready ? PATH_DOWN
			: queue->life == LIFE_BROKEN	? PATH_REFUSED
							: PATH_CONNECTING;
	if (status->state == PATH_REFUSED || status->state == PATH_DOWN)
		status->last_error =
			queue->life == LIFE_BROKEN ? queue->last_error : queue->refusals[path];
	return true;
}

static bool is_impaired(const struct io_queue *queue, const struct path_status *path)
{
	const struct pool_links *links = pool_links(queue->pool);

	if (path->discovered && (!path->has_been_up || path->is_unproved))
		return false;
	if (path->state == PATH_UP)
		return queue->own_links & PATH_LINKS(path->slot) & ~(links->up | links->untried);
	return path->state != PATH_STANDBY;
}

static enum volume_state state_of(const struct io_queue *queue, bool any_impaired)
{
	if (queue->life == LIFE_BROKEN || queue->has_timed_out)
		return VOLUME_FAILED;
	if (!(queue->usable | queue->validation.confirming) || queue->fence.is_stuck)
		return VOLUME_WAITING;
	return any_impaired ? VOLUME_DEGRADED : VOLUME_UP;
}

void queue_report_changes(struct io_queue *queue)
{
	bool any_impaired = false;

	for (unsigned int path = 0; path < pool_path_count(queue->pool); path++) {
		struct path_status status;
		char portal[PORTAL_TEXT_SIZE];

		if (!get_path(queue, path, &status))
			continue;
		any_impaired |= is_impaired(queue, &status);
		if (status.state == queue->reported_paths[path] || queue->life != LIFE_OPEN)
			continue;
		queue->reported_paths[path] = status.state;

		bool has_cause = status.state == PATH_DOWN || status.state == PATH_REFUSED;

		portal_format(&status.portal, portal);
		if (has_cause && status.last_error.kind && !queue->has_timed_out) {
			queue->last_error = status.last_error;
			fault_prefix(&queue->last_error, "path %s", portal);
		}
		queue_event(queue, VOLUME_EVENT_PATH, "path %s is %s%s%s", portal,
			    path_state_name(status.state), has_cause ? ": " : "",
			    has_cause ? status.last_error.text : "");
	}

	enum volume_state state = state_of(queue, any_impaired);

	if (state == queue->reported_state || !queue->was_open)
		return;
	queue->reported_state = state;
	queue_event(queue, VOLUME_EVENT_STATE, "%s%s%s", volume_state_name(state),
		    state == VOLUME_FAILED ? ": " : "",
		    state == VOLUME_FAILED ? queue->last_error.text : "");
}

static uint32_t count_waiting(const struct io_queue *queue)
{
	uint32_t count = queue->gate.waiting;

	list_for_each(node, &queue->fresh)
		count++;
	list_for_each(node, &queue->blocked)
		count++;
	list_for_each(node, &queue->ready)
		count++;
	list_for_each(node, &queue->writing)
		count += container_of(node, struct io_progress, active_node)->state == REQUEST_HELD;
	return count;
}

void queue_get_status(struct io_queue *queue, struct volume_status *status)
{
	bool any_impaired = false;

	queue_adopt_size(queue);
	*status = (struct volume_status){
		.info = queue->info,
		.reservation = queue->reservation.state,
		.reservation_key = queue->reservation.holder_key,
		.reservation_persists = queue->reservation.state == RESERVATION_HELD &&
					queue->shared->reservation_persists,
		.strict_fencing = queue->options->strict_fencing,
		.shrunk_to_bytes = queue->shrunk_to_bytes,
		.waiting_requests = count_waiting(queue),
		.in_flight = queue->in_flight,
		.awaiting_fence = queue->client.doubt_links,
		.last_error = queue->last_error,
	};
	for (unsigned int path = 0; path < pool_path_count(queue->pool); path++)
		if (get_path(queue, path, &status->paths[status->path_count]))
			any_impaired |= is_impaired(queue, &status->paths[status->path_count++]);
	status->state = state_of(queue, any_impaired);
}

void queue_get_stats(const struct io_queue *queue, struct volume_stats *stats)
{
	*stats = queue->stats;
	stats->reconnects = pool_reconnects(queue->pool);
}
