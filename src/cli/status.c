/* The list and status commands. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "absent.h"
#include "base/text.h"
#include "commands.h"
#include "input/quantity.h"
#include "output.h"
#include "request.h"

/* The exit statuses of a monitoring plugin. */
enum health { HEALTH_OK, HEALTH_WARNING, HEALTH_CRITICAL };

static size_t count_paths(const json_t *volume)
{
	return json_array_size(json_object_get(volume, "paths"));
}

static int run_list(struct invocation *invocation, struct fault *fault)
{
	struct table table;
	json_t *volumes;
	int error = request_send(json_pack("{ss}", "command", "list"), NULL, &volumes, fault);

	if (!error && invocation_flag(invocation, "all") &&
	    (error = absent_add(invocation, NULL, true, volumes, fault)))
		json_decref(volumes);
	if (error || invocation->json)
		return error ? error : command_print_json(volumes, fault);
	table_init(&table, (const char *[]){ "NAME", "PATH", ">SIZE", "MODE", "STATE", "PATHS",
					     "URL", NULL });
	for (size_t i = 0; i < json_array_size(volumes); i++) {
		const json_t *volume = json_array_get(volumes, i);

		table_add(&table, "%s", field_text(volume, "name"));
		table_add(&table, "%s", field_text(volume, "path"));
		if (field_number(volume, "size_bytes"))
			table_add_size(&table, field_number(volume, "size_bytes"));
		else
			table_add(&table, "-");
		table_add(&table, "%s", field_is_true(volume, "read_only") ? "ro" : "rw");
		table_add_state(&table, field_text(volume, "state"));
		if (count_paths(volume))
			table_add(&table, "%zu/%zu", count_paths_up(volume), count_paths(volume));
		else
			table_add(&table, "-");
		table_add(&table, "%s", field_text(volume, "url"));
	}
	json_decref(volumes);
	return table_print(&table, fault);
}

const struct command command_list = {
	.name = "list",
	.summary = "List the attached volumes",
	.examples = "iser-attach list\niser-attach list --all --json",
	.flags =
		(const struct command_flag[]){
			{ .name = "all",
			  .help = "Also list the configured volumes that are not attached." },
			{ 0 },
		},
	.has_json = true,
	.run = run_list,
};

static void print_field(const char *label, const char *text)
{
	if (*text)
		print_line("  %-13s%s", label, text);
}

static void print_disk(const json_t *volume)
{
	char size[QUANTITY_TEXT_SIZE];

	print_line("  size         %s, in %" PRIu64 "-byte blocks%s%s",
		   size_format(field_number(volume, "size_bytes"), size),
		   field_number(volume, "block_size"),
		   field_is_true(volume, "read_only") ? ", read-only" : "",
		   field_is_true(volume, "protection") ? ", with protection information" : "");
	print_line("  disk         %s %s, serial %s%s", field_text(volume, "vendor"),
		   field_text(volume, "model"), field_text(volume, "serial"),
		   field_is_true(volume, "weak_identity") ? " (other disks may have it too)" : "");
	print_field("disk id", field_text(volume, "designator"));
	if (field_number(volume, "lun_size_bytes") > field_number(volume, "size_bytes"))
		print_line("  LUN size     %s; attach the volume again to use it all",
			   size_format(field_number(volume, "lun_size_bytes"), size));
	if (field_number(volume, "shrunk_to_bytes"))
		print_line("  ALARM        the LUN has shrunk to %s; grow it again on the target",
			   size_format(field_number(volume, "shrunk_to_bytes"), size));
}

static void print_limits(const json_t *options)
{
	char size[QUANTITY_TEXT_SIZE];

	if (field_number(options, "limit-iops"))
		print_line("  limit        %" PRIu64 " requests a second",
			   field_number(options, "limit-iops"));
	if (field_number(options, "limit-bandwidth"))
		print_line("  limit        %s a second",
			   size_format(field_number(options, "limit-bandwidth"), size));
}

static void print_snapshot(const json_t *snapshot)
{
	char used[QUANTITY_TEXT_SIZE], limit[QUANTITY_TEXT_SIZE];

	if (*field_text(snapshot, "error"))
		print_line("  snapshot     failed: %s", field_text(snapshot, "error"));
	else if (json_is_object(snapshot))
		print_line("  snapshot     %s of %s used in %s",
			   size_format(field_number(snapshot, "scratch_bytes"), used),
			   size_format(field_number(snapshot, "scratch_limit_bytes"), limit),
			   field_text(snapshot, "scratch"));
}

static void print_reservation(const json_t *volume)
{
	const char *state = field_text(volume, "reservation");
	const char *key = field_text(volume, "reservation_key");

	if (strcmp(state, "held") == 0)
		print_line("  reservation  held by this host, with key %s%s", key,
			   field_is_true(volume, "reservation_persistent")
				   ? ""
				   : "; the target forgets it if it restarts");
	else if (strcmp(state, "lost") == 0)
		print_line("  reservation  lost, so this host can no longer write%s%s",
			   *key ? "; the holder's key is " : "", key);
	else if (*key)
		print_line("  reservation  not this host's; the holder's key is %s", key);
	print_field("reserved by", field_text(volume, "reserved_by"));
	if (field_is_true(volume, "strict_fencing"))
		print_field("fencing", "strict");
}

static void print_activity(const json_t *volume)
{
	char timeout[QUANTITY_TEXT_SIZE];

	print_line("  requests     %" PRIu64 " at the target, %" PRIu64 " waiting%s",
		   field_number(volume, "in_flight"), field_number(volume, "waiting_requests"),
		   field_is_true(volume, "awaiting_fence")
			   ? "; writes wait until a lost session can no longer write"
			   : "");
	if (json_is_integer(json_object_get(volume, "no_path_timeout_ms")))
		print_line("  timeout      I/O fails once an outage has lasted %s",
			   duration_format(field_number(volume, "no_path_timeout_ms"), timeout));
	else
		print_field("timeout", "none: I/O is queued during an outage");
	print_limits(json_object_get(volume, "options"));
	print_snapshot(json_object_get(volume, "snapshot"));
}

static void print_changes(const json_t *volume)
{
	if (field_is_true(volume, "previous_credentials"))
		print_field("CHAP", "changed; the previous credentials are kept until every path "
				    "has logged in with the new");
	print_option_changes("  pending      to change", json_object_get(volume, "pending"),
			     print_line);
	print_field("why pending", field_text(volume, "pending_reason"));
}

static void print_last_error(const json_t *volume)
{
	const char *error = field_text(volume, "last_error");
	/* The notes on the paths have this one. */
	bool is_recovered_path =
		strcmp(field_text(volume, "state"), "up") == 0 && text_starts_with(error, "path ");

	if (*error && !is_recovered_path)
		print_line("  last error   %s: %s", field_text(volume, "last_error_time"), error);
}

static void add_transport(struct table *table, const json_t *path)
{
	const char *provider = field_text(path, "provider");

	if (strcmp(provider, "verbs") == 0)
		table_add(table, "iSER on %s", field_text(path, "device"));
	else if (strcmp(provider, "soft") == 0)
		table_add(table, "iSER on built-in iWARP");
	else if (strcmp(provider, "tcp") == 0)
		table_add(table, "iSCSI on TCP");
	else
		table_add(table, "%s", provider);
}

/* Says in words what the table's one-word state cannot. */
static void print_path_notes(const json_t *path, const char *volume_error)
{
	const char *portal = field_text(path, "portal"), *state = field_text(path, "state");

	if (field_is_true(path, "maintenance"))
		print_line("%s: disabled for maintenance; 'iser-attach path enable' ends that",
			   portal);
	if (strcmp(state, "held") == 0)
		print_line("%s: keeps failing, so it is a last resort until it stays up", portal);
	if (strcmp(state, "standby") == 0)
		print_line("%s: the target has this port in ALUA standby", portal);
	if (field_is_true(path, "unproved"))
		print_line("%s: not in use, as it is not yet proved to lead to the same disk",
			   portal);
	if (*field_text(path, "target"))
		print_line("%s: the target's name there is %s", portal, field_text(path, "target"));
	if (*field_text(path, "last_error") &&
	    strcmp(field_text(path, "last_error"), volume_error) != 0)
		print_line("%s: %s at %s: %s", portal,
			   strcmp(state, "up") == 0 ? "recovered from an error" : "last error",
			   field_text(path, "last_error_time"), field_text(path, "last_error"));
}

static int print_paths(const json_t *volume, struct fault *fault)
{
	const json_t *paths = json_object_get(volume, "paths");
	struct table table;
	size_t i;
	json_t *path;

	table_init(&table, (const char *[]){ "PORTAL", "STATE", "TRANSPORT", ">CONNECTIONS",
					     ">LATENCY", ">RECONNECTS", NULL });
	json_array_foreach(paths, i, path) {
		table_add(&table, "%s%s", field_text(path, "portal"),
			  field_is_true(path, "discovered") ? " (discovered)" : "");
		table_add_state(&table, field_text(path, "state"));
		add_transport(&table, path);
		table_add(&table, "%" PRIu64, field_number(path, "connections"));
		if (field_number(path, "connections"))
			table_add(&table, "%" PRIu64 " us",
				  field_number(path, "latency_ns") / NS_PER_US);
		else
			table_add(&table, "-");
		table_add(&table, "%" PRIu64, field_number(path, "reconnects"));
	}
	if (json_array_size(paths))
		putchar('\n');
	int error = table_print(&table, fault);

	json_array_foreach(paths, i, path) {
		print_path_notes(path, field_text(volume, "last_error"));
	}
	return error;
}

static int print_volume(const json_t *volume, struct fault *fault)
{
	printf("%s: ", field_text(volume, "name"));
	print_state(field_text(volume, "state"), 0);
	if (field_is_true(volume, "maintenance"))
		printf(" for maintenance");
	if (count_paths(volume))
		printf(", %zu of %zu path%s up", count_paths_up(volume), count_paths(volume),
		       plural(count_paths(volume)));
	printf("%s\n", field_is_true(volume, "persistent") ? ", persisted" : "");
	print_field("url", field_text(volume, "url"));
	print_field("attached as", field_text(volume, "path"));
	print_field("symlink", field_text(volume, "link"));
	if (field_number(volume, "block_size"))
		print_disk(volume);
	print_field("initiator", field_text(volume, "initiator_name"));
	print_reservation(volume);
	print_activity(volume);
	print_changes(volume);
	print_last_error(volume);
	return print_paths(volume, fault);
}

static enum health health_of(const json_t *volume)
{
	const char *state = field_text(volume, "state");

	if (strcmp(state, "up") == 0)
		return field_number(volume, "shrunk_to_bytes") ? HEALTH_WARNING : HEALTH_OK;
	return strcmp(state, "degraded") == 0 ? HEALTH_WARNING : HEALTH_CRITICAL;
}

static const json_t *find_worst(const json_t *volumes)
{
	const json_t *worst = json_array_get(volumes, 0);

	for (size_t i = 1; i < json_array_size(volumes); i++) {
		if (health_of(json_array_get(volumes, i)) > health_of(worst))
			worst = json_array_get(volumes, i);
	}
	return worst;
}

/* One line: the verdict, the worst volume, and after '|' the figures that a monitor graphs. */
static void print_check(const json_t *volumes, const json_t *worst)
{
	static const char *const verdicts[] = { "OK", "WARNING", "CRITICAL" };
	size_t count = json_array_size(volumes), well = 0, paths = 0, paths_up = 0;
	char summary[2 * FAULT_TEXT_SIZE];
	const char *why = health_of(worst) == HEALTH_OK ? "" : field_text(worst, "last_error");

	for (size_t i = 0; i < count; i++) {
		well += health_of(json_array_get(volumes, i)) == HEALTH_OK;
		paths += count_paths(json_array_get(volumes, i));
		paths_up += count_paths_up(json_array_get(volumes, i));
	}
	if (field_number(worst, "shrunk_to_bytes"))
		why = "its LUN has shrunk";
	else if (field_is_true(worst, "maintenance"))
		why = "a path is disabled for maintenance";
	if (count > 1 && well == count)
		text_format(summary, sizeof(summary), "%zu volumes are up", count);
	else
		text_format(summary, sizeof(summary), "%s is %s, %zu of %zu paths up%s%s",
			    field_text(worst, "name"), field_text(worst, "state"),
			    count_paths_up(worst), count_paths(worst), *why ? ": " : "", why);
	for (char *bar = summary; (bar = strchr(bar, '|'));)
		*bar = '/';
	print_line("ISER %s - %s | volumes_up=%zu;;;0;%zu paths_up=%zu;;;0;%zu",
		   verdicts[health_of(worst)], summary, well, count, paths_up, paths);
}

static int report(const struct invocation *invocation, json_t *result, const json_t *volumes,
		  struct fault *fault)
{
	bool check = invocation_flag(invocation, "check");
	const json_t *worst = find_worst(volumes);
	int error = 0;

	if (check && !worst)
		return fault_set(fault, FAULT_NOT_FOUND, "no volume is attached");
	if (invocation->json)
		error = command_print_json(json_incref(result), fault);
	else if (check)
		print_check(volumes, worst);
	else if (!worst)
		print_note("no volume is attached");
	for (size_t i = 0; !invocation->json && !check && !error && i < json_array_size(volumes);
	     i++) {
		if (i > 0)
			putchar('\n');
		error = print_volume(json_array_get(volumes, i), fault);
	}
	return error || !check ? error : (int)health_of(worst);
}

static int run_status(struct invocation *invocation, struct fault *fault)
{
	const char *volume = invocation->operands[0];
	bool check = invocation_flag(invocation, "check");
	json_t *result = NULL;
	struct fault ignored;
	int error = request_send(json_pack("{ss}", "command", volume ? "status" : "list"), volume,
				 &result, fault);

	if (error && !(check && fault->kind == FAULT_NOT_FOUND))
		return error;

	json_t *volumes = error	   ? json_array()
			  : volume ? json_pack("[O]", result)
				   : json_incref(result);

	if (check && (error || !volume))
		absent_add(invocation, volume, false, volumes, &ignored);
	if (error && json_array_size(volumes)) {
		result = json_incref(json_array_get(volumes, 0));
		error = 0;
	}
	if (!error)
		error = volumes ? report(invocation, result, volumes, fault)
				: fault_out_of_memory(fault);
	json_decref(volumes);
	json_decref(result);
	return error;
}

const struct command command_status = {
	.name = "status",
	.operands = "[VOLUME]",
	.summary = "Show a volume's state, paths, waiting I/O and last error",
	.examples = "iser-attach status db\niser-attach status --check",
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "check",
			  .help = "Act as a monitoring plugin: print one line, and exit with 0 for "
				  "up, 1 for degraded, 2 for down or absent, or 3 for unknown." },
			{ 0 },
		},
	.has_json = true,
	.is_monitor = true,
	.run = run_status,
};
