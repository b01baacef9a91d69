/* `bench`: what a LUN can do, with no front end in the way. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/bytes.h"
#include "base/process.h"
#include "base/text.h"
#include "commands.h"
#include "input/quantity.h"
#include "load.h"
#include "own_volume.h"
#include "transfer/wakeup.h"
#include "vhost/driver.h"

#define DEFAULT_DEPTH 32
#define DEFAULT_TIME_MS 10000
#define SOCKET_REQUEST_MAX_BYTES (4 * MIB)
#define TIME_MAX_MS (UINT64_C(365) * 24 * 3600 * 1000)

struct bench {
	const char *pattern;
	struct load_settings settings;
	struct load_result result;
	uint64_t cpu_ns;
	struct own_volume own; /* for a socket, only its name and size */
	struct vhost_driver *driver;
};

static int read_pattern(struct bench *bench, const struct invocation *invocation,
			struct fault *fault)
{
	const char *given = invocation_flag(invocation, "pattern");
	struct load_settings *settings = &bench->settings;
	char shown[URL_SHOWN_SIZE];
	const char *action;

	bench->pattern = given ? given : "randread";
	settings->random = strncmp(bench->pattern, "rand", 4) == 0;
	action = bench->pattern + (settings->random ? 4 : 0);
	settings->writes = strcmp(action, "write") == 0;
	if (!settings->writes && strcmp(action, "read") != 0)
		return fault_set(fault, FAULT_USAGE,
				 "--pattern: '%s' is not read, write, randread or randwrite",
				 url_show(bench->pattern, shown));
	if (settings->writes && !invocation_flag(invocation, "destroy-data"))
		return fault_set(
			fault, FAULT_USAGE,
			"--pattern %s overwrites what the LUN holds; pass --destroy-data if "
			"it holds nothing that you need",
			bench->pattern);
	return 0;
}

static int read_settings(struct bench *bench, const struct invocation *invocation,
			 struct fault *fault)
{
	struct load_settings *settings = &bench->settings;
	int error = read_pattern(bench, invocation, fault);

	settings->block_bytes = 4 * KIB;
	settings->depth = DEFAULT_DEPTH;
	settings->time_ms = DEFAULT_TIME_MS;
	if (!error)
		error = invocation_size(invocation, "block-size", &settings->block_bytes, fault);
	if (!error)
		error = invocation_number(invocation, "depth", 1, LOAD_DEPTH_MAX, &settings->depth,
					  fault);
	if (!error)
		error = invocation_duration(invocation, "time", &settings->time_ms, fault);
	if (!error && (settings->time_ms == 0 || settings->time_ms > TIME_MAX_MS))
		error = fault_set(fault, FAULT_USAGE, "--time must be from 1ms to 365d");
	return error;
}

static int check_sizes(const struct load_settings *settings, const struct volume_info *info,
		       struct fault *fault)
{
	if (settings->block_bytes == 0 || settings->block_bytes % info->block_size ||
	    settings->block_bytes > info->max_request_bytes)
		return fault_set(fault, FAULT_USAGE,
				 "--block-size must be a multiple of the LUN's %" PRIu32
				 " bytes, and at most %" PRIu32,
				 info->block_size, info->max_request_bytes);
	if (settings->offset % info->block_size)
		return fault_set(fault, FAULT_USAGE,
				 "--offset must be a multiple of the LUN's %" PRIu32 " bytes",
				 info->block_size);
	if (settings->length < settings->block_bytes)
		return fault_set(fault, FAULT_USAGE,
				 "--block-size is more than the %" PRIu64 " bytes to be tested",
				 settings->length);
	return 0;
}

static uint64_t cpu_time_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (uint64_t)used.tv_sec * NS_PER_SECOND + (uint64_t)used.tv_nsec;
}

static int measure(struct bench *bench, struct fault *fault)
{
	uint64_t cpu_before_ns = cpu_time_ns();
	int error;

	wakeup_catch_signals();
	error = bench->driver
			? load_run_vhost(bench->driver, &bench->settings, &bench->result, fault)
			: load_run(bench->own.volume, &bench->settings, &bench->result, fault);
	bench->cpu_ns = cpu_time_ns() - cpu_before_ns;
	if (error || !bench->result.error)
		return error;
	error = fault_set(fault, FAULT_IO, "cannot %s %s at offset %" PRIu64 ": ",
			  bench->settings.writes ? "write" : "read", bench->own.url,
			  bench->result.error_offset);
	if (bench->driver)
		fault_append(fault, "the server failed the request; see its log");
	else
		own_volume_explain(bench->own.volume, bench->result.error, fault);
	return error;
}

static int measure_range(struct bench *bench, const struct invocation *invocation,
			 struct fault *fault)
{
	struct load_settings *settings = &bench->settings;
	int error = own_volume_range(&bench->own, invocation, &settings->offset, &settings->length,
				     fault);

	if (!error)
		error = check_sizes(settings, &bench->own.info, fault);
	return error ? error : measure(bench, fault);
}

static int measure_socket(struct bench *bench, const struct invocation *invocation,
			  const char *path, struct fault *fault)
{
	struct vhost_disk disk;

	if (invocation->options.given)
		return fault_set(fault, FAULT_USAGE,
				 "a socket takes no options of a target; give them to its server");
	if (bench->settings.depth > VHOST_DRIVER_DEPTH_MAX)
		return fault_set(fault, FAULT_USAGE, "--depth is at most %u with --vhost-user",
				 VHOST_DRIVER_DEPTH_MAX);

	int error = vhost_driver_open(path, &bench->driver, &disk, fault);

	if (error)
		return error;
	text_format(bench->own.url, sizeof(bench->own.url), "%s", path);
	text_make_printable(bench->own.url);
	bench->own.options.volume.queues = 1;
	bench->own.info = (struct volume_info){ .size_bytes = disk.size_bytes,
						.block_size = disk.block_size,
						.max_request_bytes = SOCKET_REQUEST_MAX_BYTES };
	if (bench->settings.writes && disk.read_only)
		error = fault_set(fault, FAULT_USAGE,
				  "%s is read-only; choose a pattern that reads", path);
	else
		error = measure_range(bench, invocation, fault);
	vhost_driver_close(bench->driver);
	return error;
}

static int open_and_measure(struct bench *bench, const struct invocation *invocation,
			    struct fault *fault)
{
	struct engine *engine;
	int error = own_volume_prepare(&bench->own, invocation, invocation->operands[0], fault);

	if (!error)
		error = own_engine_new(invocation, false, &engine, fault);
	if (error)
		return error;
	error = own_volume_open(&bench->own, engine, bench->settings.writes, fault);
	if (!error)
		error = measure_range(bench, invocation, fault);
	own_volume_close(&bench->own);
	own_engine_free(engine);
	return error;
}

static double percentile_us(const struct bench *bench, double fraction)
{
	return (double)load_result_percentile_ns(&bench->result, fraction) / NS_PER_US;
}

static int report(const struct bench *bench, bool json, struct fault *fault)
{
	const struct load_settings *settings = &bench->settings;
	const struct load_result *result = &bench->result;
	double seconds = (double)MAX(result->elapsed_ns, 1) / NS_PER_SECOND;
	double iops = (double)result->requests / seconds;
	double rate = iops * (double)settings->block_bytes;
	double mean_us = (double)result->latency_total_ns / NS_PER_US / (double)result->requests;
	double max_us = (double)result->latency_max_ns / NS_PER_US;
	double cpu_us = (double)bench->cpu_ns / NS_PER_US / (double)result->requests;
	char block[QUANTITY_TEXT_SIZE];
	char speed[QUANTITY_TEXT_SIZE];

	if (json)
		return command_print_json(
			json_pack("{ss ss sI sI si sf sI sI sI sf s{sf sf sf sf sf}}", "url",
				  bench->own.url, "pattern", bench->pattern, "block_size",
				  (json_int_t)settings->block_bytes, "depth",
				  (json_int_t)settings->depth, "queues",
				  (int)bench->own.options.volume.queues, "seconds", seconds,
				  "requests", (json_int_t)result->requests, "iops",
				  (json_int_t)(iops + 0.5), "bytes_per_second", (json_int_t)rate,
				  "cpu_us_per_io", cpu_us, "latency_us", "mean", mean_us, "p50",
				  percentile_us(bench, 0.5), "p99", percentile_us(bench, 0.99),
				  "p999", percentile_us(bench, 0.999), "max", max_us),
			fault);
	printf("%s of %s at depth %" PRIu64 ", for %.1f s\n", bench->pattern,
	       size_format(settings->block_bytes, block), settings->depth, seconds);
	printf("rate     %.0f I/Os a second, %s/s\n", iops, size_format((uint64_t)rate, speed));
	printf("latency  mean %.0f us, median %.0f us, 99%% %.0f us, 99.9%% %.0f us, most %.0f "
	       "us\n",
	       mean_us, percentile_us(bench, 0.5), percentile_us(bench, 0.99),
	       percentile_us(bench, 0.999), max_us);
	printf("CPU      %.1f us for each I/O\n", cpu_us);
	return 0;
}

static int run_bench(struct invocation *invocation, struct fault *fault)
{
	struct bench bench = { 0 };
	const char *socket = invocation_flag(invocation, "vhost-user");
	int error = read_settings(&bench, invocation, fault);

	if (!error && invocation->operand_count != !socket)
		error = fault_set(fault, FAULT_USAGE,
				  "%s; usage: iser-attach bench URL, or bench --vhost-user PATH",
				  socket ? "too many arguments" : "an argument is missing");
	if (!error)
		error = socket ? measure_socket(&bench, invocation, socket, fault)
			       : open_and_measure(&bench, invocation, fault);
	if (!error && !bench.result.requests)
		error = fault_set(fault, FAULT_IO, "no request was answered; check the target");
	if (!error)
		error = report(&bench, invocation->json, fault);
	if (wakeup_signal())
		error = fault_set(fault, FAULT_IO, "stopped by %s",
				  process_signal_name(wakeup_signal()));
	return wakeup_conclude(error, fault);
}

static const struct command_flag flags[] = {
	{ .name = "pattern",
	  .value_name = "read|write|randread|randwrite",
	  .help = "What to do. Default: randread." },
	{ .name = "block-size", .value_name = "SIZE", .help = "Of each request. Default: 4K." },
	{ .name = "depth",
	  .value_name = "N",
	  .help = "Requests in flight on each queue. Default: 32." },
	{ .name = "time", .value_name = "DURATION", .help = "How long to run. Default: 10s." },
	{ .name = "offset", .value_name = "SIZE", .help = "Where the range begins. Default: 0." },
	{ .name = "length", .value_name = "SIZE", .help = "Of the range. Default: to the end." },
	{ .name = "destroy-data", .help = "Allow the patterns that write, which ruin the range." },
	{ .name = "vhost-user",
	  .value_name = "PATH",
	  .help = "In place of a URL: measure the disk at this vhost-user-blk socket." },
	{ 0 },
};

const struct command command_bench = {
	.name = "bench",
	.operands = "URL",
	.summary = "Measure a LUN's speed and latency",
	.description = "It runs in this process, with no device or file in the way, and needs no "
		       "daemon and no root. It only reads, unless given --destroy-data.",
	.examples =
		"iser-attach bench iser://192.0.2.2/iqn.2026-01.com.example:db/1 --pattern read "
		"--block-size 256K --depth 16",
	.operands_max = 1,
	.flags = flags,
	.option_scopes = OPTION_LOGIN | OPTION_DISK,
	.has_json = true,
	.run = run_bench,
};
