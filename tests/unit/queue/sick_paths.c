/* Paths that answer with errors or fall silent, and targets that refuse what they advertised. */
#include <criterion/criterion.h>

#include "base/text.h"
#include "queue/queue.h"
#include "tests/simulation/target.h"

#define DEPTH_MAX 32

static struct volume_options options;
static struct process *process;
static struct volume *volume;
static struct io_client client;
static struct volume_status status;
static struct fault fault;
static char events[8192];
static bool is_orchestrated;

/* Requests that are submitted again as soon as they end. */
static struct {
	struct io_request requests[DEPTH_MAX];
	uint64_t submitted_ns[DEPTH_MAX];
	bool goes_on;
	unsigned int done, errors;
	uint64_t longest_ms;
} load;

static void on_event(void *context, enum volume_event_kind kind, const char *message)
{
	text_format(events + strlen(events), sizeof(events) - strlen(events), "%s\n", message);
}

static void set_up(void)
{
	world_init(1);
	processes_init();
	target.max_transfer_blocks = DISK_BLOCKS;
	network.path_count = 2;
	network.paths[0].latency_ms = network.paths[1].latency_ms = 1;
	process = process_start(hosts, true);
}

TestSuite(sick_paths, .init = set_up);

static void open_volume(unsigned int paths)
{
	options = process_options(process, paths);
	options.is_orchestrated = is_orchestrated;
	cr_assert_eq(volume_open(process->engine, &options,
				 &(struct volume_hooks){ .event = on_event }, &volume, &fault),
		     0, "%s", fault.text);
	io_client_open(&client, volume_queues(volume)[0].io, SIZE_MAX);
	world_pause(300);
}

static void submit(struct io_request *request)
{
	load.submitted_ns[request - load.requests] = world_now_ns();
	io_submit(&client, request);
}

static void on_done(struct io_request *request)
{
	load.done++;
	load.errors += request->error != 0;
	load.longest_ms =
		MAX(load.longest_ms, world_ms_since(load.submitted_ns[request - load.requests]));
	if (load.goes_on)
		submit(request);
	else
		io_release(request);
}

static void start(enum io_op op, unsigned int depth, uint32_t blocks)
{
	for (unsigned int i = 0; i < depth; i++) {
		struct io_request *request = &load.requests[i];

		*request = (struct io_request){ .op = op,
						.offset = (uint64_t)i * BLOCK_BYTES,
						.length = (uint64_t)blocks * BLOCK_BYTES,
						.done = on_done };
		if (op == IO_READ || op == IO_WRITE) {
			cr_assert(io_prepare(&client, request, request->length));
			memset(request->buffer, 0, request->length);
		}
		submit(request);
	}
}

static void run_once(enum io_op op, uint32_t blocks)
{
	start(op, 1, blocks);
	world_wait_until(!client.requests, "a request");
}

static void keep_up(enum io_op op, unsigned int depth)
{
	load.goes_on = true;
	start(op, depth, 1);
	world_pause(500);
}

static void sicken(unsigned int path, uint8_t key, uint16_t code, uint64_t duration_ms)
{
	network.paths[path].sick_until_ns = world_now_ns() + duration_ms * NS_PER_MS;
	network.paths[path].sick_status = SCSI_CHECK_CONDITION;
	network.paths[path].sick_key = key;
	network.paths[path].sick_code = code;
}

static enum volume_state state(void)
{
	volume_get_status(volume, &status);
	return status.state;
}

Test(sick_paths, a_path_that_fails_is_left_until_a_read_works_there)
{
	static const struct scsi_sense errors[] = {
		{ .key = SENSE_NOT_READY, .code = ASC_COMMUNICATION_FAILURE },
		{ .key = SENSE_NOT_READY, .code = ASC_PORT_IN_TRANSITION },
		{ .key = SENSE_HARDWARE_ERROR, .code = ASC_INTERNAL_FAILURE },
		{ .key = SENSE_MEDIUM_ERROR, .code = ASC_READ_ERROR },
		{ .key = SENSE_ABORTED_COMMAND },
		{ .key = SENSE_UNIT_ATTENTION, .code = ASC_CAPACITY_CHANGED },
		{ .key = SENSE_ILLEGAL_REQUEST, .code = ASC_INVALID_OPCODE },
	};

	open_volume(3);
	keep_up(IO_READ, 4);
	for (size_t i = 0; i < ARRAY_LENGTH(errors); i++) {
		unsigned int path = i % 2;

		network.paths[path].refusals = 0;
		sicken(path, errors[i].key, errors[i].code, 10000);
		world_pause(9000);
		cr_assert_eq(state(), VOLUME_DEGRADED, "error %zu", i);
		cr_assert(strstr(status.paths[path].last_error.text, "answers I/O with an error"));
		cr_assert_lt(network.paths[path].refusals, 30);
		world_pause(10000);
		cr_assert_eq(state(), VOLUME_UP, "error %zu", i);
	}
	cr_assert(load.errors == 0 && load.longest_ms < 100, "%u errors", load.errors);
}

Test(sick_paths, a_path_that_answers_only_pings_is_left)
{
	open_volume(3);
	keep_up(IO_READ, 4);
	network.paths[0].ignores_io = true;
	world_pause(5000);
	cr_assert_eq(state(), VOLUME_DEGRADED);
	cr_assert(strstr(status.paths[0].last_error.text, "answers no I/O"));
	cr_assert(load.errors == 0 && load.longest_ms < 2000, "%lu ms", load.longest_ms);
	for (unsigned int i = 0; i < 4; i++)
		cr_assert_lt(world_ms_since(load.submitted_ns[i]), 100);
}

Test(sick_paths, a_disk_that_stalls_on_every_path_blames_none)
{
	open_volume(3);
	keep_up(IO_READ, 1);
	network.paths[0].ignores_io = network.paths[1].ignores_io = true;
	world_pause(20000);
	cr_assert(state() == VOLUME_UP && !status.paths[0].reconnects &&
		  !status.paths[1].reconnects);
}

Test(sick_paths, a_portal_that_answers_no_command_holds_no_other_up)
{
	network.paths[0].ignores_all = true;
	open_volume(3);
	run_once(IO_READ, 1);
	cr_assert(load.errors == 0 && load.longest_ms < 100);
	cr_assert_eq(state(), VOLUME_DEGRADED);
	cr_assert(strstr(status.paths[0].last_error.text, "answers no command"));
}

Test(sick_paths, only_a_portal_that_led_to_the_disk_can_withdraw_it)
{
	is_orchestrated = network.paths[1].refuses_logins = true;
	open_volume(3);
	keep_up(IO_READ, 1);
	network_cut(0);
	world_pause(90000);
	cr_assert(load.errors == 0 && state() == VOLUME_WAITING);

	network.paths[0].is_cut = false;
	network.paths[0].refuses_logins = true;
	load.goes_on = false;
	world_pause(90000);
	cr_assert_eq(load.errors, 1);
}

Test(sick_paths, a_flush_that_meets_a_medium_error_is_not_tried_again)
{
	target.has_write_cache = true;
	open_volume(3);
	sicken(0, SENSE_MEDIUM_ERROR, 0x0c00, 10000);
	sicken(1, SENSE_MEDIUM_ERROR, 0x0c00, 10000);
	run_once(IO_FLUSH, 0);
	cr_assert(load.errors == 1 && network.paths[0].refusals + network.paths[1].refusals == 1);
}

Test(sick_paths, a_volume_whose_only_path_keeps_failing_is_not_up)
{
	open_volume(1);
	keep_up(IO_READ, 1);
	sicken(0, SENSE_NOT_READY, ASC_ALLOCATING_SPACE, 5000);
	world_pause(4000);
	cr_assert(state() == VOLUME_DEGRADED &&
		  strstr(status.paths[0].last_error.text, "02/04/14"));
	world_pause(2000);
	cr_assert(state() == VOLUME_UP && load.errors == 0);
}

Test(sick_paths, an_unproved_path_takes_over_from_one_that_turns_reads_away)
{
	target.has_weak_identity = true;
	open_volume(3);
	keep_up(IO_READ, 1);
	sicken(0, SENSE_NOT_READY, ASC_PORT_STANDBY, 10000);
	world_pause(5000);
	cr_assert(state() == VOLUME_DEGRADED && load.errors == 0 && load.longest_ms < 2000);
}

Test(sick_paths, a_bad_block_fails_once_on_each_path_and_blames_none)
{
	open_volume(3);
	sicken(0, SENSE_MEDIUM_ERROR, ASC_READ_ERROR, 10000);
	sicken(1, SENSE_MEDIUM_ERROR, ASC_READ_ERROR, 10000);
	for (unsigned int i = 0; i < 10; i++)
		run_once(IO_READ, 1);
	cr_assert(load.errors == 10 && network.paths[0].refusals == 10 &&
		  network.paths[1].refusals == 10);
	cr_assert_eq(state(), VOLUME_UP);
}

Test(sick_paths, what_linux_waits_for_is_waited_for)
{
	static const uint8_t qualifiers[] = {
		1, 4, 5, 6, 7, 8, 9, 0xa, 0x11, 0x14, 0x1a, 0x1b, 0x1d
	};

	open_volume(1);
	for (size_t i = 0; i < sizeof(qualifiers); i++) {
		sicken(0, SENSE_NOT_READY, 0x0400 | qualifiers[i], 60000);
		run_once(IO_WRITE, 1);
		cr_assert_eq(load.errors, 0, "04/%02x", qualifiers[i]);
	}
	sicken(0, SENSE_MEDIUM_ERROR, ASC_WRITE_ERROR, 20);
	run_once(IO_WRITE, 1);
	sicken(0, SENSE_NONE, ASC_NONE, 20);
	run_once(IO_WRITE, 1);
	cr_assert_eq(load.errors, 0);
}

Test(sick_paths, a_full_task_set_lowers_the_depth_which_grows_back)
{
	unsigned int deepest = 0;

	open_volume(1);
	target.task_set_size = 6;
	keep_up(IO_READ, DEPTH_MAX);
	world_pause(3000);
	cr_assert(load.errors == 0 && network.paths[0].refusals * 10 < load.done,
		  "%u refusals for %u", network.paths[0].refusals, load.done);
	target.task_set_size = 0;
	world_pause(3000);
	for (unsigned int i = 0; i < 100; i++, world_pause(1))
		deepest = state() == VOLUME_UP ? MAX(deepest, status.in_flight) : 0;
	cr_assert_eq(deepest, DEPTH_MAX);
}

Test(sick_paths, a_thin_pools_warning_is_told_and_counted)
{
	struct volume_stats stats;

	open_volume(1);
	session_at(target.sessions.previous)->luns[0].attention = ASC_SPACE_IS_LOW;
	run_once(IO_WRITE, 1);
	volume_get_stats(volume, &stats);
	cr_assert(load.errors == 0 && stats.space_warnings == 1 && strstr(events, "thin pool"));
}

Test(sick_paths, a_pulled_cable_pauses_writes_for_under_two_seconds)
{
	open_volume(3);
	keep_up(IO_WRITE, 4);
	for (unsigned int pull = 0; pull < 20; pull++) {
		network_cut(pull % 2);
		world_pause(4000 + world_random(300));
		network_mend(pull % 2, false);
		world_wait_until(state() == VOLUME_UP, "the path");
		world_pause(11000);
	}
	cr_assert(load.errors == 0 && load.longest_ms < 1500, "%lu ms", load.longest_ms);
}

Test(sick_paths, paths_that_are_all_slow_are_all_kept)
{
	struct volume_stats stats;

	open_volume(3);
	keep_up(IO_WRITE, 4);
	for (unsigned int stall = 0; stall < 20; stall++) {
		network_hold(process, 3, 2000);
		world_pause(2500 + world_random(300));
	}
	volume_get_stats(volume, &stats);
	cr_assert(load.errors == 0 && stats.reconnects == 0);
}

/* Its attempt to connect began while it was out, and will never be answered. */
Test(sick_paths, a_cable_that_is_back_is_tried_as_soon_as_the_other_goes)
{
	open_volume(3);
	keep_up(IO_READ, 4);
	network_cut(0);
	world_pause(2000);
	network_mend(0, false);
	network_cut(1);
	load.longest_ms = 0;
	world_pause(10000);
	cr_assert(load.errors == 0 && load.longest_ms > 2500 && load.longest_ms < 3500, "%lu ms",
		  load.longest_ms);
}

static uint16_t refuse_long_transfers(const uint8_t *cdb)
{
	bool is_transfer = cdb[0] == SCSI_READ_16 || cdb[0] == SCSI_WRITE_16;

	return is_transfer && get_be32(cdb + 10) > 5 ? ASC_INVALID_FIELD_IN_CDB : ASC_NONE;
}

Test(sick_paths, a_refused_length_is_halved)
{
	open_volume(1);
	target.refuses = refuse_long_transfers;
	run_once(IO_WRITE, DISK_BLOCKS);
	run_once(IO_READ, DISK_BLOCKS);
	cr_assert(load.errors == 0 && strstr(events, "shorter ones"), "%s", events);
}

static uint16_t refuse_deallocation(const uint8_t *cdb)
{
	return cdb[0] == SCSI_UNMAP || cdb[0] == SCSI_WRITE_SAME_16 ? ASC_INVALID_FIELD_IN_CDB
								    : ASC_NONE;
}

Test(sick_paths, an_ability_that_was_refused_is_told_of_and_tried_again)
{
	target.is_thin = true;
	open_volume(1);
	target.refuses = refuse_deallocation;
	run_once(IO_TRIM, DISK_BLOCKS);
	cr_assert(load.errors == 0 && network.paths[0].io_commands == 0);
	cr_assert(strstr(events, "refuses UNMAP") && !io_info(client.queue)->can_zero_fast);
	target.refuses = NULL;
	world_pause(3000);
	run_once(IO_TRIM, DISK_BLOCKS);
	cr_assert(network.paths[0].io_commands == 1 && io_info(client.queue)->can_zero_fast);
}

Test(sick_paths, a_thin_lun_with_no_provisioning_page_is_trimmed)
{
	target.is_thin = target.lacks_provisioning_page = true;
	open_volume(1);
	cr_assert(io_info(client.queue)->can_trim && !io_info(client.queue)->can_zero_fast);
	network.paths[0].io_commands = 0;
	run_once(IO_TRIM, DISK_BLOCKS);
	cr_assert(load.errors == 0 && network.paths[0].io_commands == 1);
}

static uint32_t trim_granularity_for(uint32_t blocks)
{
	struct volume_info info;

	target.is_thin = true;
	target.unmap_granularity_blocks = blocks;
	open_volume(1);
	volume_get_info(volume, &info);
	return info.trim_granularity;
}

Test(sick_paths, the_unmap_granularity_is_passed_on_in_bytes)
{
	cr_assert_eq(trim_granularity_for(24), 12288);
}

Test(sick_paths, an_unmap_granularity_that_makes_no_sense_is_not)
{
	cr_assert_eq(trim_granularity_for(UINT32_MAX), 0);
}

static uint16_t lack_flushes(const uint8_t *cdb)
{
	return cdb[0] == SCSI_SYNCHRONIZE_CACHE_10 || cdb[0] == SCSI_SYNCHRONIZE_CACHE_16
		       ? ASC_INVALID_OPCODE
		       : ASC_NONE;
}

static uint16_t lack_cache_commands(const uint8_t *cdb)
{
	return cdb[0] == SCSI_MODE_SENSE_6 ? ASC_INVALID_OPCODE : lack_flushes(cdb);
}

Test(sick_paths, a_flush_may_be_missing_only_where_no_cache_is_told_of)
{
	target.refuses = lack_flushes;
	open_volume(1);
	cr_assert_eq(volume_flush(volume, 1000, &fault), -EIO);
	target.refuses = lack_cache_commands;
	cr_assert_eq(volume_rescan(volume, &fault), 0);
	cr_assert_eq(volume_flush(volume, 1000, &fault), -EIO);
}

Test(sick_paths, a_cache_that_was_only_assumed_needs_no_flush)
{
	target.refuses = lack_cache_commands;
	open_volume(1);
	cr_assert_eq(volume_flush(volume, 1000, &fault), 0, "%s", fault.text);
}

Test(sick_paths, an_unproved_path_is_only_for_failover)
{
	target.has_weak_identity = true;
	open_volume(3);
	network.paths[1].io_commands = 0;
	keep_up(IO_READ, 8);
	cr_assert(state() == VOLUME_UP && status.paths[1].is_unproved &&
		  !status.paths[0].is_unproved);
	sicken(0, SENSE_NOT_READY, ASC_BECOMING_READY, 300);
	world_pause(1000);
	cr_assert_eq(network.paths[1].io_commands, 0);
	sicken(0, SENSE_NOT_READY, ASC_COMMUNICATION_FAILURE, 10000);
	world_pause(5000);
	cr_assert(network.paths[1].io_commands > 0 && strstr(events, "not proved"));
	cr_assert(load.errors == 0 && load.longest_ms < 2000, "%lu ms", load.longest_ms);
}
