/* The stats command: counters, their rates, or Prometheus's text. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "input/quantity.h"
#include "invocation.h"
#include "output.h"
#include "request.h"

#define INTERVAL_MS_MIN 100

struct sample {
	json_t *result;
	json_t *by_name;
	uint64_t taken_ns;
};

static void sample_release(struct sample *sample)
{
	json_decref(sample->result);
	json_decref(sample->by_name);
	*sample = (struct sample){ 0 };
}

static int sample_take(const char *volume, struct sample *sample, struct fault *fault)
{
	int error =
		request_send(json_pack("{ss}", "command", "stats"), volume, &sample->result, fault);

	if (error)
		return error;
	sample->taken_ns = monotonic_ns();
	sample->by_name = json_object();
	for (size_t i = 0; !error && i < (volume ? 1 : json_array_size(sample->result)); i++) {
		json_t *counters = volume ? sample->result : json_array_get(sample->result, i);

		error = json_object_set(sample->by_name, field_text(counters, "name"), counters);
	}
	return error ? fault_out_of_memory(fault) : 0;
}

static int print_totals(const struct sample *sample, struct fault *fault)
{
	static const char *const counts[] = { "flushes", "credit_waits", "retries", "errors",
					      "reconnects" };
	struct table table;
	const char *name;
	json_t *counters;

	table_init(&table, (const char *[]){ "NAME", ">READS", ">READ", ">WRITES", ">WRITTEN",
					     ">COPIED", ">FLUSHES", ">CREDIT-WAITS", ">RETRIES",
					     ">ERRORS", ">RECONNECTS", NULL });
	json_object_foreach(sample->by_name, name, counters) {
		table_add(&table, "%s", name);
		table_add(&table, "%" PRIu64, field_number(counters, "reads"));
		table_add_size(&table, field_number(counters, "read_bytes"));
		table_add(&table, "%" PRIu64, field_number(counters, "writes"));
		table_add_size(&table, field_number(counters, "written_bytes"));
		table_add_size(&table, field_number(counters, "copied_bytes"));
		for (size_t i = 0; i < ARRAY_LENGTH(counts); i++)
			table_add(&table, "%" PRIu64, field_number(counters, counts[i]));
	}
	return table_print(&table, fault);
}

static uint64_t bucket(const json_t *counters, const char *histogram, size_t index)
{
	return (uint64_t)json_integer_value(json_array_get(
		json_object_get(json_object_get(counters, histogram), "buckets"), index));
}

static int print_latencies(const json_t *counters, struct fault *fault)
{
	struct table table;

	table_init(&table, (const char *[]){ ">LATENCY", ">READS", ">WRITES", NULL });
	for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
		uint64_t reads = bucket(counters, "read_latency", i);
		uint64_t writes = bucket(counters, "write_latency", i);

		if (!reads && !writes)
			continue;
		if (!table.row)
			putchar('\n');
		if (i + 1 < LATENCY_BUCKETS)
			table_add(&table, "< %" PRIu64 " us", UINT64_C(1) << i);
		else
			table_add(&table, "longer");
		table_add(&table, "%" PRIu64, reads);
		table_add(&table, "%" PRIu64, writes);
	}
	return table_print(&table, fault);
}

/* A counter that fell was started again by a new daemon. */
static double growth(const json_t *before, const json_t *after, const char *key)
{
	uint64_t earlier = field_number(before, key);
	uint64_t later = field_number(after, key);

	return (double)(later >= earlier ? later - earlier : later);
}

static void add_rates(struct table *table, const json_t *before, const json_t *after,
		      const char *const keys[3], double seconds)
{
	double requests = growth(before, after, keys[0]);
	double busy_ns = growth(json_object_get(before, keys[2]), json_object_get(after, keys[2]),
				"total_ns");

	table_add(table, "%8.0f", requests / seconds);
	table_add(table, "%8.1f", growth(before, after, keys[1]) / seconds / (1024 * 1024));
	table_add(table, "%8.2f", requests > 0 ? busy_ns / requests / (double)NS_PER_MS : 0);
}

static int print_rates(const struct sample *before, const struct sample *after, bool with_headings,
		       struct fault *fault)
{
	double seconds = (double)(after->taken_ns - before->taken_ns) / (double)NS_PER_SECOND;
	struct table table;
	const char *name;
	json_t *counters;

	table_init(&table,
		   (const char *[]){ "NAME", ">r/s", ">rMiB/s", ">r_ms", ">w/s", ">wMiB/s", ">w_ms",
				     ">IN-FLIGHT", ">WAITING", ">ERRORS", "STATE", NULL });
	table.hides_headings = !with_headings;
	json_object_foreach(after->by_name, name, counters) {
		const json_t *earlier = json_object_get(before->by_name, name);

		table_add(&table, "%-4s", name);
		add_rates(&table, earlier, counters,
			  (const char *[]){ "reads", "read_bytes", "read_latency" }, seconds);
		add_rates(&table, earlier, counters,
			  (const char *[]){ "writes", "written_bytes", "write_latency" }, seconds);
		table_add(&table, "%9" PRIu64, field_number(counters, "in_flight"));
		table_add(&table, "%7" PRIu64, field_number(counters, "waiting_requests"));
		table_add(&table, "%6.0f", growth(earlier, counters, "errors"));
		table_add_state(&table, field_text(counters, "state"));
	}
	return table_print(&table, fault);
}

static int print_interval(const struct invocation *invocation, const struct sample *before,
			  const struct sample *after, uint64_t round, struct fault *fault)
{
	const uint64_t rows_to_a_heading = 20;
	bool with_headings = json_object_size(after->by_name) > 1 || round % rows_to_a_heading == 0;
	int error = 0;

	if (invocation->json) {
		print_json_line(after->result);
	} else {
		if (with_headings && round > 0)
			putchar('\n');
		error = print_rates(before, after, with_headings, fault);
	}
	if (!error && (fflush(stdout) != 0 || ferror(stdout)))
		error = fault_set(fault, FAULT_IO, "cannot write to standard output: %m");
	return error;
}

static int watch(const struct invocation *invocation, struct sample *latest, uint64_t interval_ms,
		 uint64_t count, struct fault *fault)
{
	const struct timespec pause = { (time_t)(interval_ms / 1000),
					(long)(interval_ms % 1000 * NS_PER_MS) };
	int error = 0;

	for (uint64_t round = 0; !error && round < count; round++) {
		struct sample next = { 0 };

		nanosleep(&pause, NULL);
		error = sample_take(invocation->operands[0], &next, fault);
		if (!error)
			error = print_interval(invocation, latest, &next, round, fault);
		sample_release(latest);
		*latest = next;
	}
	return error;
}

static int print_once(const struct invocation *invocation, const struct sample *sample,
		      struct fault *fault)
{
	if (invocation->json)
		return command_print_json(json_incref(sample->result), fault);
	int error = print_totals(sample, fault);

	return error || !invocation->operands[0] ? error : print_latencies(sample->result, fault);
}

static int print_metrics(const struct invocation *invocation, struct fault *fault)
{
	const struct configuration *configuration;
	json_t *text;

	if (invocation->json || invocation_flag(invocation, "interval"))
		return fault_set(fault, FAULT_USAGE,
				 "--prometheus goes with neither --json nor --interval");
	int error = request_send(json_pack("{ss}", "command", "metrics"), invocation->operands[0],
				 &text, fault);

	if (error)
		return error;
	if (json_is_string(text))
		fputs(json_string_value(text), stdout);
	else if (!(error = invocation_configuration(invocation, &configuration, fault)))
		configuration_print_absences(configuration, NULL, stdout);
	json_decref(text);
	return error;
}

static int run_stats(struct invocation *invocation, struct fault *fault)
{
	bool is_live =
		invocation_flag(invocation, "interval") || invocation_flag(invocation, "count");
	uint64_t interval_ms = 1000, count = UINT64_MAX;
	struct sample sample = { 0 };

	if (invocation_flag(invocation, "prometheus"))
		return print_metrics(invocation, fault);
	int error = invocation_duration(invocation, "interval", &interval_ms, fault);

	if (!error)
		error = invocation_number(invocation, "count", 1, UINT32_MAX, &count, fault);
	if (!error && interval_ms < INTERVAL_MS_MIN)
		error = fault_set(fault, FAULT_USAGE, "--interval must be at least %dms",
				  INTERVAL_MS_MIN);
	if (!error)
		error = sample_take(invocation->operands[0], &sample, fault);
	if (!error)
		error = is_live ? watch(invocation, &sample, interval_ms, count, fault)
				: print_once(invocation, &sample, fault);
	sample_release(&sample);
	return error;
}

const struct command command_stats = {
	.name = "stats",
	.operands = "[VOLUME]",
	.summary = "Show I/O counters, live rates or Prometheus metrics",
	.description =
		"Counters start from 0 with each daemon. For one volume it also shows how long "
		"reads and writes took.",
	.examples = "iser-attach stats db\niser-attach stats --interval 1s\niser-attach stats "
		    "--prometheus",
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "interval",
			  .value_name = "DURATION",
			  .help = "Print rates after each interval; with --json, the counters, one "
				  "sample a line." },
			{ .name = "count",
			  .value_name = "N",
			  .help = "Stop after this many intervals. Default: never." },
			{ .name = "prometheus", .help = "Print Prometheus's text format." },
			{ 0 },
		},
	.has_json = true,
	.run = run_stats,
};
