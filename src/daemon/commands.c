/* The table of commands, and those that need only a few lines. */
#include "commands.h"

#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/build.h"
#include "control/channel.h"
#include "entry.h"
#include "instance.h"
#include "metrics.h"
#include "report.h"
#include "selector.h"

#define FIELDS_MAX 5
#define RESERVATION_TIMEOUT_MS 500
#define EXTENT_TIMEOUT_MS 10000

enum field_type { FIELD_STRING, FIELD_BOOLEAN, FIELD_INTEGER, FIELD_OBJECT };

struct field {
	const char *name;
	enum field_type type;
	bool required;
};

struct command {
	const char *name;
	int (*serve)(struct request *request, struct fault *fault);
	struct field fields[FIELDS_MAX];
};

/* Leaves *@name NULL, meaning all, if the request names no volume. */
static int find_volume(struct request *request, char buffer[VOLUME_NAME_SIZE], const char **name,
		       struct fault *fault)
{
	const char *text = request_text(request, "volume");

	*name = text ? buffer : NULL;
	return text ? selector_resolve_one(request->daemon, text, buffer, fault) : 0;
}

static int serve_report(struct request *request, report_format *format, struct fault *fault)
{
	char buffer[VOLUME_NAME_SIZE];
	const char *name;
	int error = find_volume(request, buffer, &name, fault);

	return error ? error
		     : report_gather(request->daemon, name, format, &request->result, fault);
}

/* A reader follows no reservation, so the target is asked. */
static void add_holder(struct daemon *daemon, json_t *volume)
{
	const char *name = json_string_value(json_object_get(volume, "name"));
	struct reservation_report report = { 0 };
	struct volume_status status;
	struct attachment *attachment;
	struct daemon_entry *entry;
	struct fault ignored;

	if (json_is_true(json_object_get(volume, "read_only")) &&
	    !registry_pin(daemon, name, &entry, &attachment, &ignored)) {
		volume_get_status(attachment_volume(attachment), &status);
		if (status.state <= VOLUME_DEGRADED && status.reservation == RESERVATION_NONE)
			volume_read_reservation(attachment_volume(attachment),
						RESERVATION_TIMEOUT_MS, &report, &ignored);
		registry_unpin(entry);
	}
	json_object_set_new(volume, "reserved_by",
			    json_pack("s?", reservation_holder_text(&report)));
}

static int serve_status(struct request *request, struct fault *fault)
{
	int error = serve_report(request, report_volume, fault);

	if (!error && request_text(request, "volume"))
		add_holder(request->daemon, request->result);
	return error;
}

static int serve_stats(struct request *request, struct fault *fault)
{
	return serve_report(request, report_counters, fault);
}

static int serve_metrics(struct request *request, struct fault *fault)
{
	char buffer[VOLUME_NAME_SIZE];
	const char *name;
	int error = find_volume(request, buffer, &name, fault);

	if (error)
		return error;

	char *text = metrics_gather(request->daemon, name);

	request->result = json_string(text);
	free(text);
	return 0;
}

/* Returns once the client has gone, or has stopped reading. */
static void stream_events(struct request *request, const char *name, int wake_fd)
{
	struct pollfd watches[] = {
		{ .fd = request->channel->fd },
		{ .fd = wake_fd, .events = POLLIN },
	};
	uint64_t next = 0;
	eventfd_t raised;
	int error = 0;

	while (!error && !watches[0].revents) {
		eventfd_read(wake_fd, &raised);

		json_t *events = events_since(request->daemon->events, name, &next);

		for (size_t i = 0; i < json_array_size(events) && !error; i++) {
			json_t *reply = json_pack("{sO}", "result", json_array_get(events, i));

			error = channel_send(request->channel, reply, REPLY_TIMEOUT_MS);
			json_decref(reply);
		}
		json_decref(events);
		if (!error)
			poll(watches, ARRAY_LENGTH(watches), -1);
	}
}

static bool has_history(struct daemon *daemon, const char *name)
{
	json_t *events = events_since(daemon->events, name, &(uint64_t){ 0 });
	bool found = json_array_size(events) > 0;

	json_decref(events);
	return found;
}

static int serve_events(struct request *request, struct fault *fault)
{
	struct daemon *daemon = request->daemon;
	const char *name = request_text(request, "volume");
	char buffer[VOLUME_NAME_SIZE];
	int error =
		name && has_history(daemon, name) ? 0 : find_volume(request, buffer, &name, fault);

	if (error)
		return error;
	if (!request_flag(request, "follow")) {
		request->result = events_since(daemon->events, name, &(uint64_t){ 0 });
		return 0;
	}

	int wake_fd = events_follow(daemon->events);

	if (wake_fd == -EBUSY)
		return fault_set(fault, FAULT_IN_USE,
				 "%d clients already follow events, which is the limit; end one",
				 EVENT_FOLLOWERS_MAX);
	if (wake_fd < 0)
		return fault_set(fault, FAULT_HOST, "cannot follow: %s", strerror(-wake_fd));
	/* A follower holds up no stop: it connects again to the next daemon. */
	daemon->idle_requests++;
	stream_events(request, name, wake_fd);
	daemon->idle_requests--;
	events_unfollow(daemon->events, wake_fd);
	return fault_set(fault, FAULT_IO, "the events were not being read, so they have stopped");
}

typedef int attachment_action(struct request *request, const char *name,
			      struct attachment *attachment, struct fault *fault);

static int act_on_volume(struct request *request, attachment_action *act, struct fault *fault)
{
	struct daemon *daemon = request->daemon;
	struct attachment *attachment;
	char name[VOLUME_NAME_SIZE];
	struct daemon_entry *entry;
	int error = selector_resolve_one(daemon, request_text(request, "volume"), name, fault);

	if (!error)
		error = registry_pin(daemon, name, &entry, &attachment, fault);
	if (error)
		return error;
	error = act(request, name, attachment, fault);
	registry_unpin(entry);
	return error ? fault_prefix(fault, "%s", name) : 0;
}

static void note_outline(void *outline, const struct overview *overview)
{
	const struct volume_status *status = &overview->status;
	char portal[URL_TEXT_SIZE];

	json_array_append_new(outline, json_integer((json_int_t)overview_size_bytes(overview)));
	json_array_append_new(outline, json_integer((json_int_t)status->shrunk_to_bytes));
	for (unsigned int i = 0; i < status->path_count; i++)
		json_array_append_new(outline,
				      json_pack("[s b]",
						url_format_path(&status->paths[i].portal, portal),
						status->paths[i].state == PATH_REFUSED));
}

static int rescan(struct request *request, const char *name, struct attachment *attachment,
		  struct fault *fault)
{
	json_t *before = json_array(), *after = json_array();

	registry_visit(request->daemon, name, note_outline, before);

	int error = attachment_rescan(attachment, fault);

	registry_visit(request->daemon, name, note_outline, after);
	if (!error)
		error = report_change(request, name, !json_equal(before, after), fault);
	json_decref(before);
	json_decref(after);
	return error;
}

static int serve_rescan(struct request *request, struct fault *fault)
{
	return act_on_volume(request, rescan, fault);
}

static int find_extent(struct request *request, const char *name, struct attachment *attachment,
		       struct fault *fault)
{
	json_int_t offset = json_integer_value(json_object_get(request->fields, "offset"));
	struct volume *volume = attachment_volume(attachment);
	struct io_extent extent;
	struct volume_info info;

	volume_get_info(volume, &info);
	if ((uint64_t)offset >= info.size_bytes)
		return fault_set(fault, FAULT_USAGE, "\"offset\" must be from 0 to %" PRIu64,
				 info.size_bytes - 1);

	int error = volume_find_extent(volume, (uint64_t)offset, EXTENT_TIMEOUT_MS, &extent, fault);

	if (error)
		return error;
	request->result =
		json_pack("{sI sb}", "length", (json_int_t)extent.length, "hole", extent.is_hole);
	return request->result ? 0 : fault_out_of_memory(fault);
}

static int serve_extent(struct request *request, struct fault *fault)
{
	return act_on_volume(request, find_extent, fault);
}

static int serve_log_level(struct request *request, struct fault *fault)
{
	const char *name = request_text(request, "level");
	enum log_level level;

	if (name && !log_level_parse(name, &level))
		return fault_set(fault, FAULT_USAGE,
				 "'%s' is not a log level; use error, warning, info or debug",
				 name);
	if (name)
		log_set_level(level);
	request->result = json_pack("{ss}", "level", log_level_name(log_get_level()));
	return 0;
}

static int serve_daemon(struct request *request, struct fault *fault)
{
	json_t *names = registry_names(request->daemon);

	request->result = json_pack("{ss si sI ss}", "release", ISER_ATTACH_VERSION, "pid",
				    getpid(), "volumes", (json_int_t)json_array_size(names),
				    "log_level", log_level_name(log_get_level()));
	json_decref(names);
	return 0;
}

static int serve_shutdown(struct request *request, struct fault *fault)
{
	json_t *names = registry_names(request->daemon);
	bool has_volumes = json_array_size(names) > 0;

	json_decref(names);
	if (has_volumes && record_store_check_removable(&request->daemon->records, fault))
		return fault_prefix(
			fault,
			"the daemon carries on, since the next would bring its volumes back");
	daemon_stop(request->daemon, DAEMON_SHUT_DOWN);
	request->result = json_pack("{si}", "pid", getpid());
	return 0;
}

static int serve_restart(struct request *request, struct fault *fault)
{
	int error = instance_check_program(request->daemon->program, fault);

	if (error)
		return fault_append(fault, "; the running daemon carries on");
	daemon_stop(request->daemon, DAEMON_RESTART);
	request->result = json_pack("{si}", "pid", getpid());
	return 0;
}

static const struct command commands[] = {
	{ "attach",
	  serve_attach,
	  { { "options", FIELD_OBJECT, true },
	    { "persist", FIELD_BOOLEAN, false },
	    { "update", FIELD_BOOLEAN, false },
	    { "dry_run", FIELD_BOOLEAN, false } } },
	{ "detach",
	  serve_detach,
	  { { "volume", FIELD_STRING, false },
	    { "all", FIELD_BOOLEAN, false },
	    { "vacate", FIELD_BOOLEAN, false },
	    { "force", FIELD_BOOLEAN, false },
	    { "forget", FIELD_BOOLEAN, false } } },
	{ "list", serve_status, { { 0 } } },
	{ "status", serve_status, { { "volume", FIELD_STRING, true } } },
	{ "stats", serve_stats, { { "volume", FIELD_STRING, false } } },
	{ "metrics", serve_metrics, { { "volume", FIELD_STRING, false } } },
	{ "events",
	  serve_events,
	  { { "volume", FIELD_STRING, false }, { "follow", FIELD_BOOLEAN, false } } },
	{ "path",
	  serve_path,
	  { { "volume", FIELD_STRING, true },
	    { "portal", FIELD_STRING, true },
	    { "enable", FIELD_BOOLEAN, true } } },
	{ "set",
	  serve_set,
	  { { "volume", FIELD_STRING, true },
	    { "options", FIELD_OBJECT, true },
	    { "persist", FIELD_BOOLEAN, false } } },
	{ "add-path",
	  serve_add_path,
	  { { "volume", FIELD_STRING, true },
	    { "portal", FIELD_STRING, true },
	    { "persist", FIELD_BOOLEAN, false } } },
	{ "remove-path",
	  serve_remove_path,
	  { { "volume", FIELD_STRING, true },
	    { "portal", FIELD_STRING, true },
	    { "persist", FIELD_BOOLEAN, false } } },
	{ "rescan", serve_rescan, { { "volume", FIELD_STRING, true } } },
	{ "extent",
	  serve_extent,
	  { { "volume", FIELD_STRING, true }, { "offset", FIELD_INTEGER, true } } },
	{ "snapshot",
	  serve_snapshot,
	  { { "volume", FIELD_STRING, true },
	    { "scratch", FIELD_STRING, true },
	    { "scratch_bytes", FIELD_INTEGER, false },
	    { "socket", FIELD_STRING, false } } },
	{ "reload", serve_reload, { { "dry_run", FIELD_BOOLEAN, false } } },
	{ "log-level", serve_log_level, { { "level", FIELD_STRING, false } } },
	{ "daemon", serve_daemon, { { 0 } } },
	{ "restart", serve_restart, { { 0 } } },
	{ "shutdown", serve_shutdown, { { 0 } } },
};

static int check_field(const struct field *field, const json_t *value, struct fault *fault)
{
	static const char *const type_names[] = {
		[FIELD_STRING] = "a string",
		[FIELD_BOOLEAN] = "true or false",
		[FIELD_INTEGER] = "a whole number",
		[FIELD_OBJECT] = "an object",
	};
	bool suits = field->type == FIELD_STRING    ? json_is_string(value)
		     : field->type == FIELD_BOOLEAN ? json_is_boolean(value)
		     : field->type == FIELD_INTEGER ? json_is_integer(value)
						    : json_is_object(value);

	if (suits || (!value && !field->required))
		return 0;
	return fault_set(fault, FAULT_USAGE, "\"%s\" must be %s", field->name,
			 type_names[field->type]);
}

static bool takes_field(const struct command *command, const char *key)
{
	for (size_t i = 0; i < FIELDS_MAX && command->fields[i].name; i++) {
		if (!strcmp(key, command->fields[i].name))
			return true;
	}
	return !strcmp(key, "version") || !strcmp(key, "command");
}

static int check_fields(const struct command *command, json_t *fields, struct fault *fault)
{
	const char *key;
	json_t *value;
	int error = 0;

	json_object_foreach(fields, key, value) {
		if (!takes_field(command, key))
			return fault_set(fault, FAULT_USAGE, "%s takes no field \"%s\"",
					 command->name, key);
	}
	for (size_t i = 0; i < FIELDS_MAX && command->fields[i].name && !error; i++)
		error = check_field(&command->fields[i],
				    json_object_get(fields, command->fields[i].name), fault);
	return error;
}

int command_dispatch(struct request *request, struct fault *fault)
{
	const char *name = request_text(request, "command");

	if (json_integer_value(json_object_get(request->fields, "version")) != CONTROL_VERSION)
		return fault_set(
			fault, FAULT_USAGE,
			"this daemon takes requests with \"version\": %d; after an upgrade, "
			"run `iser-attach restart`",
			CONTROL_VERSION);
	if (!name)
		return fault_set(fault, FAULT_USAGE, "\"command\" must be a string");
	for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
		if (strcmp(name, commands[i].name) != 0)
			continue;

		int error = check_fields(&commands[i], request->fields, fault);

		log_debug(NULL, "request: %s", name);
		if (!error)
			error = commands[i].serve(request, fault);
		return error || request->result ? error : fault_out_of_memory(fault);
	}
	return fault_set(fault, FAULT_USAGE,
			 "this daemon has no command \"%s\"; after an upgrade, run `iser-attach "
			 "restart`",
			 name);
}
