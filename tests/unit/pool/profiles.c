/* Login, discovery and data over the real iSER datamover, with imitations of SCST and COMSTAR. */
#include <criterion/criterion.h>

#include "imitated_target.h"
#include "pool/discovery.h"

#define DEPTH 112

static struct connection *connection;
static unsigned int in_flight, most_in_flight;
static struct discovery_result found;

static void on_event(void *owner)
{
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	cr_assert_fail("%s", fault->text);
}

static void on_done(struct connection_task *task, const struct scsi_result *result)
{
	cr_assert(result && !result->target_failure && result->status == SCSI_GOOD);
	cr_assert_eq(result->transferred_bytes, task->command.length_bytes);
	in_flight--;
}

static struct iscsi_parameters log_in(const struct target_profile *profile)
{
	static const struct connection_events events = {
		.up = on_event,
		.failed = on_failed,
		.closed = on_event,
	};
	struct connection_config config = script_reset();
	struct connection_status status;
	struct fault fault;

	imitate(profile);
	config.events = &events;
	config.depth = DEPTH;
	cr_assert_eq(connection_open(&config, &connection, &fault), 0);
	script_wait_ms(0);
	cr_assert_eq(connection_credit(connection), profile->first_window);
	connection_get_status(connection, &status);
	return status.parameters;
}

/* The whole disk, with as many commands at a time as there is credit for. */
static void transfer(enum scsi_direction direction, void *data, uint32_t piece_bytes)
{
	for (uint32_t offset = 0; offset < IMITATED_DISK_BYTES; offset += piece_bytes) {
		if (!connection_credit(connection))
			script_wait_ms(0);

		struct connection_task *task = connection_task_get(connection);

		task->command = (struct scsi_command){
			.cdb = { direction == SCSI_TO_TARGET ? 0x2a : 0x28 },
			.direction = direction,
			.length_bytes = piece_bytes,
			.buffer = (uint8_t *)data + offset,
		};
		put_be32(task->command.cdb + 2, offset / 512);
		put_be16(task->command.cdb + 7, (uint16_t)(piece_bytes / 512));
		task->done = on_done;
		connection_task_send(connection, task);
		in_flight++;
		most_in_flight = MAX(most_in_flight, in_flight);
	}
	script_wait_ms(0);
	cr_assert_eq(in_flight, 0);
}

/* The smaller writes would travel as immediate data to another target. */
static void move_data_idle_and_log_out(void)
{
	static uint8_t written[IMITATED_DISK_BYTES], read_back[IMITATED_DISK_BYTES];

	for (uint32_t piece_bytes = 512; piece_bytes <= 512 << 10; piece_bytes *= 4) {
		for (size_t i = 0; i < sizeof(written); i += 8)
			put_be64(written + i, scheduler_random(&script.scheduler));
		transfer(SCSI_TO_TARGET, written, piece_bytes);
		cr_assert_eq(memcmp(imitated.disk, written, sizeof(written)), 0);
		transfer(SCSI_FROM_TARGET, read_back, piece_bytes);
		cr_assert_eq(memcmp(read_back, written, sizeof(written)), 0);
	}
	script_wait_ms(30000);
	cr_assert_gt(imitated.pings, 0);
	connection_close(connection, true);
	script_wait_ms(0);
	cr_assert(imitated.has_logged_out && !imitated.is_connected);
}

static void on_discovered(void *context, struct discovery_result result, const struct fault *fault)
{
	cr_assert_null(fault, "%s", fault ? fault->text : "");
	found = result;
}

static void discover(const struct target_profile *profile)
{
	struct connection_config config = script_reset();
	struct fault fault;

	imitate(profile);
	imitated.listed_targets = 300;
	script.settings.target_name[0] = '\0';
	cr_assert_eq(discovery_start(&config, on_discovered, NULL, &fault), 0);
	script_wait_ms(0);
	cr_assert(found.count == 300 && imitated.text_rounds > 1 && !imitated.is_connected);
	cr_assert_str_eq(found.targets[299].name, "iqn.2026-01.com.example:299");
	free(found.targets);
}

Test(scst, data_moves_within_a_window_of_2_and_then_32)
{
	struct iscsi_parameters agreed = log_in(&profile_scst);

	cr_assert(!agreed.immediate_data && !agreed.hello_required);
	cr_assert(agreed.send_segment_bytes == 512 && agreed.receive_segment_bytes == 8192);
	move_data_idle_and_log_out();
	cr_assert_eq(most_in_flight, 32);
}

Test(scst, discovery_sends_only_login_and_text_one_at_a_time)
{
	discover(&profile_scst);
}

Test(comstar, data_moves_after_one_more_round_of_login)
{
	struct iscsi_parameters agreed = log_in(&profile_comstar);

	cr_assert(!agreed.immediate_data && imitated.login_rounds == 3);
	move_data_idle_and_log_out();
	cr_assert_eq(most_in_flight, DEPTH);
}

Test(comstar, discovery_follows_a_list_over_several_responses)
{
	discover(&profile_comstar);
}
