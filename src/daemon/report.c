/* A volume and its counters as JSON. */
#include "report.h"

#include <inttypes.h>

#include "base/json_field.h"

struct member {
	const char *key;
	json_t *value;
};

struct gathering {
	report_format *format;
	json_t *reports;
};

/* Takes every value's reference. */
static json_t *object_of(const struct member *members, size_t count)
{
	json_t *object = json_object();
	bool complete = true;

	for (size_t i = 0; i < count; i++)
		complete &= !json_object_set_new(object, members[i].key, members[i].value);
	if (complete)
		return object;
	json_decref(object);
	return NULL;
}

static void append_or_drop(json_t **array, json_t *element)
{
	if (!json_array_append_new(*array, element))
		return;
	json_decref(*array);
	*array = NULL;
}

static json_t *number(uint64_t value)
{
	return json_integer((json_int_t)value);
}

static json_t *time_of(const struct fault *fault)
{
	char text[32];
	struct tm parts;

	if (!*fault->text || !gmtime_r(&fault->when, &parts) ||
	    !strftime(text, sizeof(text), "%FT%TZ", &parts))
		return json_null();
	return json_string(text);
}

static bool is_in_maintenance(const struct path_status *path)
{
	return path->state == PATH_DISABLED || path->state == PATH_DRAINING;
}

static json_t *report_path(const struct path_status *path)
{
	char portal[PORTAL_TEXT_SIZE];
	const struct member members[] = {
		{ "portal", json_string(portal_format(&path->portal, portal)) },
		{ "target", field_of_text(path->portal.alias.target_name) },
		{ "unproved", json_boolean(path->is_unproved) },
		{ "state", json_string(path_state_name(path->state)) },
		{ "discovered", json_boolean(path->discovered) },
		{ "optimized", json_boolean(path->optimized) },
		{ "connections", number(path->connections_up) },
		{ "credits", number(path->credits) },
		{ "in_flight", number(path->in_flight) },
		{ "latency_ns", number(path->latency_ns) },
		{ "commands", number(path->commands) },
		{ "reconnects", number(path->reconnects) },
		{ "remote_invalidations", number(path->remote_invalidations) },
		{ "provider", json_string(path->provider) },
		{ "device", json_string(path->device) },
		{ "key_strategy", json_string(path->key_strategy) },
		{ "maintenance", json_boolean(is_in_maintenance(path)) },
		{ "last_error", field_of_text(path->last_error.text) },
		{ "last_error_time", time_of(&path->last_error) },
	};

	return object_of(members, ARRAY_LENGTH(members));
}

static json_t *report_paths(const struct volume_status *status)
{
	json_t *paths = json_array();

	for (unsigned int i = 0; i < status->path_count; i++)
		append_or_drop(&paths, report_path(&status->paths[i]));
	return paths;
}

/* Whether nothing but a disabled path makes it degraded. */
static bool is_only_maintenance(const struct volume_status *status)
{
	bool has_disabled = false;

	for (const struct path_status *path = status->paths;
	     path < status->paths + status->path_count; path++) {
		has_disabled |= is_in_maintenance(path);
		if (!is_in_maintenance(path) && path->state != PATH_UP &&
		    path->state != PATH_STANDBY && (!path->discovered || path->has_been_up))
			return false;
	}
	return has_disabled && status->state == VOLUME_DEGRADED;
}

static json_t *report_pending(const struct overview *overview)
{
	json_t *running = overview->pending
				  ? attach_options_to_json(&overview->options, OPTIONS_TO_SAVE)
				  : NULL;
	json_t *pending = option_changes_describe(running, overview->pending);

	json_decref(running);
	return pending;
}

static json_t *report_snapshot(const struct snapshot_status *snapshot)
{
	if (!snapshot->exists)
		return json_null();
	return json_pack("{so so so so so}", "path", field_of_text(snapshot->path), "scratch",
			 field_of_text(snapshot->scratch_directory), "scratch_bytes",
			 number(snapshot->scratch.bytes), "scratch_limit_bytes",
			 number(snapshot->scratch.limit_bytes), "error",
			 field_of_text(snapshot->failure.kind ? snapshot->failure.text : ""));
}

json_t *report_volume(const struct overview *overview)
{
	const struct volume_options *options = &overview->options.volume;
	json_t *pending = report_pending(overview);
	const struct volume_status *status = &overview->status;
	const struct volume_info *info = &status->info;
	uint64_t timeout_ms = options->no_path_timeout_ms;
	uint64_t key = status->reservation_key;
	const struct member members[] = {
		{ "name", json_string(overview->name) },
		{ "url", json_string(overview->url) },
		{ "path", field_of_text(overview->path) },
		{ "link", field_of_text(overview->link) },
		{ "frontend", json_string(frontend_traits(overview->frontend)->name) },
		{ "state", json_string(volume_state_name(status->state)) },
		{ "maintenance", json_boolean(is_only_maintenance(status)) },
		{ "size_bytes", number(overview_size_bytes(overview)) },
		{ "lun_size_bytes", number(info->size_bytes) },
		{ "block_size", number(info->block_size) },
		{ "physical_block_size", number(info->physical_block_size) },
		{ "read_only", json_boolean(info->read_only) },
		{ "protection", json_boolean(info->protection) },
		{ "vendor", json_string(info->vendor) },
		{ "model", json_string(info->model) },
		{ "serial", json_string(info->identity.serial) },
		{ "designator", json_string(info->identity.designator) },
		{ "weak_identity", json_boolean(info->weak_identity) },
		{ "initiator_name", json_string(options->target.iscsi.initiator_name) },
		{ "persistent", json_boolean(overview->persistent) },
		{ "no_path_timeout_ms",
		  timeout_ms == WAIT_FOREVER ? json_null() : number(timeout_ms) },
		{ "reservation", json_string(reservation_state_name(status->reservation)) },
		{ "reservation_key", key ? json_sprintf("0x%016" PRIx64, key) : json_null() },
		{ "reservation_persistent", json_boolean(status->reservation_persists) },
		{ "strict_fencing", json_boolean(status->strict_fencing) },
		{ "shrunk_to_bytes", number(status->shrunk_to_bytes) },
		{ "in_flight", number(status->in_flight) },
		{ "waiting_requests", number(status->waiting_requests) },
		{ "awaiting_fence", json_boolean(status->awaiting_fence) },
		{ "last_error", field_of_text(status->last_error.text) },
		{ "last_error_time", time_of(&status->last_error) },
		{ "options", attach_options_in_force(&overview->options) },
		{ "pending", pending },
		{ "pending_reason",
		  field_of_text(json_object_size(pending) ? overview->pending_reason.text : "") },
		{ "previous_credentials", json_boolean(overview->has_previous_credentials) },
		{ "snapshot", report_snapshot(&overview->snapshot) },
		{ "paths", report_paths(status) },
	};

	return object_of(members, ARRAY_LENGTH(members));
}

static json_t *report_latency(const struct latency_histogram *histogram)
{
	json_t *buckets = json_array();

	for (size_t i = 0; i < LATENCY_BUCKETS; i++)
		append_or_drop(&buckets, number(histogram->buckets[i]));
	return json_pack("{so so}", "total_ns", number(histogram->total_ns), "buckets", buckets);
}

json_t *report_counters(const struct overview *overview)
{
	const struct volume_stats *stats = &overview->stats;
	const struct member members[] = {
		{ "name", json_string(overview->name) },
		{ "state", json_string(volume_state_name(overview->status.state)) },
		{ "reads", number(stats->reads) },
		{ "writes", number(stats->writes) },
		{ "flushes", number(stats->flushes) },
		{ "trims", number(stats->trims) },
		{ "zeroes", number(stats->zeroes) },
		{ "read_bytes", number(stats->read_bytes) },
		{ "written_bytes", number(stats->written_bytes) },
		{ "copied_bytes", number(stats->copied_bytes) },
		{ "errors", number(stats->errors) },
		{ "retries", number(stats->retries) },
		{ "credit_waits", number(stats->credit_waits) },
		{ "reconnects", number(stats->reconnects) },
		{ "space_warnings", number(stats->space_warnings) },
		{ "protection_errors", number(stats->protection_errors) },
		{ "in_flight", number(overview->status.in_flight) },
		{ "waiting_requests", number(overview->status.waiting_requests) },
		{ "read_latency", report_latency(&stats->read_latency) },
		{ "write_latency", report_latency(&stats->write_latency) },
	};

	return object_of(members, ARRAY_LENGTH(members));
}

static void gather_one(void *context, const struct overview *overview)
{
	struct gathering *gathering = context;

	append_or_drop(&gathering->reports, gathering->format(overview));
}

int report_gather(struct daemon *daemon, const char *name, report_format *format, json_t **result,
		  struct fault *fault)
{
	struct gathering gathering = { format, json_array() };

	registry_visit(daemon, name, gather_one, &gathering);
	if (!gathering.reports)
		return fault_out_of_memory(fault);
	*result = json_incref(name ? json_array_get(gathering.reports, 0) : gathering.reports);
	json_decref(gathering.reports);
	if (!*result)
		return fault_set(fault, FAULT_NOT_FOUND, "%s is being attached or detached", name);
	return 0;
}

int report_change(struct request *request, const char *name, bool has_changed, struct fault *fault)
{
	int error = report_gather(request->daemon, name, report_volume, &request->result, fault);

	if (!error && json_object_set_new(request->result, "changed", json_boolean(has_changed)))
		return fault_out_of_memory(fault);
	return error;
}
