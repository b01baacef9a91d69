/* The list and status commands. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "commands.h"
#include "input/quantity.h"
#include "invocation.h"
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

	if (error || invocation->json)
		return error ? error : command_print_json(volumes, fault);
	table_init(&table, (const char *[]){ "NAME", "PATH", ">SIZE", "MODE", "STATE", "PATHS",
					     "URL", NULL });
	for (size_t i = 0; i < json_array_size(volumes); i++) {
		const json_t *volume = json_array_get(volumes, i);

		table_add(&table, "%s", field_text(volume, "name"));
		table_add(&table, "%s", field_text(volume, "path"));
		table_add_size(&table, field_number(volume, "size_bytes"));
		table_add(&table, "%s", field_is_true(volume, "read_only") ? "ro" : "rw");
		table_add_state(&table, field_text(volume, "state"));
		table_add(&table, "%zu/%zu", count_paths_up(volume), count_paths(volume));
		table_add(&table, "%s", field_text(volume, "url"));
	}
	json_decref(volumes);
	return table_print(&table, fault);
}

const struct command command_list = {
	.name = "list",
	.summary = "List the attached volumes",
	.examples = "iser-attach list\niser-attach list --json",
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

	print_line("  size         %s in blocks of %" PRIu64 "%s%s",
		   size_format(field_number(volume, "size_bytes"), size),
		   field_number(volume, "block_size"),
		   field_is_true(volume, "read_only") ? ", read-only" : "",
		   field_is_true(volume, "protection") ? ", with protection information" : "");
	print_line("  disk         %s %s, serial %s%s", field_text(volume, "vendor"),
		   field_text(volume, "model"), field_text(volume, "serial"),
		   field_is_true(volume, "weak_identity") ? " (not unique)" : "");
	print_field("designator", field_text(volume, "designator"));
	if (field_number(volume, "shrunk_to_bytes"))
		print_line("  ALARM        the LUN has shrunk to %s; grow it again on the target",
			   size_format(field_number(volume, "shrunk_to_bytes"), size));
}

static void print_activity(const json_t *volume)
{
	bool is_forever = !json_is_integer(json_object_get(volume, "no_path_timeout_ms"));
	char timeout[QUANTITY_TEXT_SIZE];

	if (*field_text(volume, "reservation_key"))
		print_line("  reservation  %s, key %s", field_text(volume, "reservation"),
			   field_text(volume, "reservation_key"));
	else if (strcmp(field_text(volume, "reservation"), "none") != 0)
		print_field("reservation", field_text(volume, "reservation"));
	print_line("  I/O          %" PRIu64 " in flight, %" PRIu64 " waiting%s",
		   field_number(volume, "in_flight"), field_number(volume, "waiting_requests"),
		   field_is_true(volume, "awaiting_fence") ? "; writes wait for a fence" : "");
	print_line("  with no path I/O waits %s",
		   is_forever
			   ? "forever"
			   : duration_format(field_number(volume, "no_path_timeout_ms"), timeout));
	print_field("last error", field_text(volume, "last_error"));
}

static int print_paths(const json_t *paths, struct fault *fault)
{
	struct table table;
	size_t i;
	json_t *path;

	table_init(&table,
		   (const char *[]){ "PORTAL", "STATE", "PROVIDER", "DEVICE", "KEYS",
				     ">CONNECTIONS", ">CREDITS", ">LATENCY", ">RECONNECTS", NULL });
	json_array_foreach(paths, i, path) {
		table_add(&table, "%s%s", field_text(path, "portal"),
			  field_is_true(path, "discovered") ? " (discovered)" : "");
		table_add_state(&table, field_text(path, "state"));
		table_add(&table, "%s", field_text(path, "provider"));
		table_add(&table, "%s", field_text(path, "device"));
		table_add(&table, "%s", field_text(path, "key_strategy"));
		table_add(&table, "%" PRIu64, field_number(path, "connections"));
		table_add(&table, "%" PRIu64, field_number(path, "credits"));
		table_add(&table, "%" PRIu64 " us", field_number(path, "latency_ns") / NS_PER_US);
		table_add(&table, "%" PRIu64, field_number(path, "reconnects"));
	}
	if (json_array_size(paths))
		putchar('\n');
	int error = table_print(&table, fault);

	json_array_foreach(paths, i, path) {
		if (*field_text(path, "last_error"))
			print_line("last error on %s: %s", field_text(path, "portal"),
				   field_text(path, "last_error"));
	}
	return error;
}

static int print_volume(const json_t *volume, struct fault *fault)
{
	printf("%s: ", field_text(volume, "name"));
	print_state(field_text(volume, "state"), 0);
	printf("%s\n", field_is_true(volume, "persistent") ? ", persistent" : "");
	print_field("url", field_text(volume, "url"));
	print_field("path", field_text(volume, "path"));
	print_field("link", field_text(volume, "link"));
	if (field_number(volume, "block_size"))
		print_disk(volume);
	print_field("initiator", field_text(volume, "initiator_name"));
	print_activity(volume);
	return print_paths(json_object_get(volume, "paths"), fault);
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

static bool is_listed(const json_t *volumes, const char *name)
{
	for (size_t i = 0; i < json_array_size(volumes); i++)
		if (strcmp(field_text(json_array_get(volumes, i), "name"), name) == 0)
			return true;
	return false;
}

/* The daemon has no entry for a volume whose options it cannot read, such as a lost secret. */
static void add_unusable(const struct invocation *invocation, json_t *volumes)
{
	const struct configuration *configuration;
	struct attach_options options;
	struct fault fault;

	if (invocation_configuration(invocation, &configuration, &fault))
		return;
	for (size_t i = 0; i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);

		if (configuration_volume_options(configuration, volume, &options, &fault) &&
		    !is_listed(volumes, volume->name))
			json_array_append_new(volumes,
					      json_pack("{ss ss ss}", "name", volume->name, "state",
							"failed", "last_error", fault.text));
	}
	explicit_bzero(&options, sizeof(options));
}

static int run_status(struct invocation *invocation, struct fault *fault)
{
	const char *volume = invocation->operands[0];
	json_t *result;
	int error = request_send(json_pack("{ss}", "command", volume ? "status" : "list"), volume,
				 &result, fault);

	if (error)
		return error;
	json_t *volumes = volume ? json_pack("[O]", result) : json_copy(result);

	if (!volume && invocation_flag(invocation, "check"))
		add_unusable(invocation, volumes);

	int status =
		volumes ? report(invocation, result, volumes, fault) : fault_out_of_memory(fault);

	json_decref(volumes);
	json_decref(result);
	return status;
}

const struct command command_status = {
	.name = "status",
	.operands = "[VOLUME]",
	.summary = "Show a volume's paths, credits, waiting I/O and last error",
	.examples = "iser-attach status db\niser-attach status --check",
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "check",
			  .help = "Act as a monitoring plugin: print one line, and exit with 0 for "
				  "up, 1 for degraded, 2 for down or 3 for unknown." },
			{ 0 },
		},
	.has_json = true,
	.is_monitor = true,
	.run = run_status,
};
