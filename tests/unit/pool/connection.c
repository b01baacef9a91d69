/* A connection against a scripted target, on a fake clock. */
#include <criterion/criterion.h>
#include <errno.h>

#include "iscsi/keys.h"
#include "scripted_target.h"

#define GOOD 0x21800000
#define NOP_IN 0x20800000

static const uint8_t lun_0[SCSI_LUN_BYTES];
static struct connection_config config;
static struct connection *connection;
static bool has_neighbours;
static struct {
	unsigned int up, credit, attention, failed, closed, answered, refused, unanswered;
	enum connection_stage stage;
	bool task_timed_out;
	struct fault fault;
	int reset_result;
} seen = { .reset_result = 1 };

static void on_up(void *owner)
{
	seen.up++;
}

static void on_credit(void *owner)
{
	seen.credit++;
}

static void on_attention(void *owner, const uint8_t lun[SCSI_LUN_BYTES], const uint8_t *sense,
			 uint32_t sense_bytes)
{
	cr_assert(lun[1] == 3 && sense_bytes == 2 && sense[0] == 0x70);
	seen.attention++;
}

static bool can_wait_for(void *owner, const struct connection_task *task)
{
	return has_neighbours;
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	cr_assert_eq(connection_credit(connection), 0);
	seen.failed++;
	seen.stage = stage;
	seen.fault = *fault;
	seen.task_timed_out = connection_task_timed_out(connection);
}

static void on_closed(void *owner)
{
	seen.closed++;
}

static void on_done(struct connection_task *task, const struct scsi_result *result)
{
	if (result && !result->target_failure) {
		seen.answered++;
		return;
	}
	cr_assert_eq(script.state, SCRIPT_IDLE, "the target can still reach the buffer");
	if (result)
		seen.refused++;
	else
		seen.unanswered++;
}

static void on_reset(void *context, int result)
{
	seen.reset_result = result;
}

static void open_connection(void)
{
	static const struct connection_events events = { .up = on_up,
							 .credit = on_credit,
							 .attention = on_attention,
							 .can_wait_for = can_wait_for,
							 .failed = on_failed,
							 .closed = on_closed };
	struct fault fault;

	config = script_reset();
	config.events = &events;
	cr_assert_eq(connection_open(&config, &connection, &fault), 0);
}

static void close_connection(void)
{
	if (!seen.closed)
		connection_close(connection, false);
	script_wait_ms(0);
}

TestSuite(connection, .init = open_connection, .fini = close_connection);

static uint32_t send_task(void)
{
	struct connection_task *task = connection_task_get(connection);

	task->command = (struct scsi_command){ .direction = SCSI_NO_DATA };
	task->done = on_done;
	connection_task_send(connection, task);
	return bhs_itt(script.sent);
}

static void expect_failure(enum connection_stage stage, const char *words)
{
	cr_assert_eq(seen.failed, 1);
	cr_assert_eq(seen.closed, 1);
	cr_assert_eq(scheduler_next_deadline_ns(&script.scheduler), SCHEDULER_NEVER);
	cr_assert_eq(seen.stage, stage);
	cr_assert(strstr(seen.fault.text, words), "%s", seen.fault.text);
}

static void refuse_login(uint32_t status, const uint8_t *text, uint32_t bytes)
{
	script_connect();
	script_deliver(HEADER(0x23000000, bytes, [9] = status << 16), text, bytes);
}

static void wait_for_redial(void)
{
	while (script.state != SCRIPT_OPEN && !seen.closed)
		script_wait_ms(10);
}

Test(connection, credit_is_the_least_of_slots_window_and_room)
{
	script.max_cmd_sn = 2;
	script_accept_login();
	cr_assert_eq(seen.up, 1);
	cr_assert_eq(connection_credit(connection), 2);
	uint32_t first = send_task();
	send_task();
	cr_assert_eq(connection_credit(connection), 0);

	script.max_cmd_sn = 50;
	script_answer(NOP_IN, ~0U, NULL, 0);
	cr_assert_eq(seen.credit, 1);
	cr_assert_eq(connection_credit(connection), 2);
	script_answer(GOOD, first, NULL, 0);
	cr_assert_eq(connection_credit(connection), 3);
	script.command_room = 1;
	cr_assert_eq(connection_credit(connection), 1);
}

Test(connection, a_second_answer_does_not_complete_the_next_task_in_that_slot)
{
	script_accept_login();
	uint32_t first = send_task();
	script_answer(GOOD, first, NULL, 0);
	cr_assert_eq(DATAMOVER_TAG_SLOT(send_task()), DATAMOVER_TAG_SLOT(first));
	script_answer(GOOD, first, NULL, 0);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "not in flight");
	cr_assert(seen.answered == 1 && seen.unanswered == 1);
}

Test(connection, a_reject_ends_it_and_blames_only_the_rejected_task)
{
	script_accept_login();
	send_task();
	send_task();
	script_answer(0x3f800900, ~0U, script.sent, ISCSI_BHS_BYTES);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "invalid field");
	cr_assert(seen.refused == 1 && seen.unanswered == 1);
}

Test(connection, a_redirection_is_followed)
{
	refuse_login(0x0101, TEXT("TargetAddress=[2001:db8::7]:3261,9\0"));
	wait_for_redial();
	cr_assert_str_eq(script.looked_up.host, "2001:db8::7");
	cr_assert_eq(script.looked_up.port, 3261);
	script_accept_login();
	cr_assert(seen.up == 1 && seen.failed == 0);
}

Test(connection, a_loop_of_redirections_ends)
{
	for (; !seen.closed; wait_for_redial())
		refuse_login(0x0102, TEXT("TargetAddress=192.0.2.9\0"));
	cr_assert_eq(script.opened, 5);
	expect_failure(CONNECTION_STAGE_LOGIN, "redirected to 192.0.2.9:3260");
}

Test(connection, a_target_error_is_retried_three_times)
{
	for (; !seen.closed; wait_for_redial())
		refuse_login(0x0302, NULL, 0);
	cr_assert_eq(script.opened, 4);
	expect_failure(CONNECTION_STAGE_LOGIN, "out of resources");
}

Test(connection, a_hangup_during_login_is_retried_with_the_same_isid)
{
	script_connect();
	script_hang_up();
	wait_for_redial();
	script_connect();
	cr_assert_arr_eq(script.sent + BHS_ISID, config.isid, ISCSI_ISID_BYTES);
	cr_assert_eq(seen.failed, 0);
}

Test(connection, the_last_try_after_hangups_finds_out_that_chap_is_wanted)
{
	for (int i = 0; i < 4; i++) {
		wait_for_redial();
		script_connect();
		cr_assert_str_eq(
			keys_find(script.sent_text, bhs_data_bytes(script.sent), "AuthMethod"),
			i < 3 ? "None" : "None,CHAP");
		if (i < 3)
			script_hang_up();
	}
	script_answer(0x23000000, bhs_itt(script.sent), TEXT("AuthMethod=CHAP\0"));
	cr_assert_str_eq(keys_find(script.sent_text, bhs_data_bytes(script.sent), "CHAP_A"), "0");
	script_hang_up();
	expect_failure(CONNECTION_STAGE_LOGIN, "requires CHAP");
	cr_assert_eq(seen.fault.kind, FAULT_AUTHENTICATION);
}

Test(connection, addresses_share_the_time_to_connect)
{
	script.route_count = 2;
	script_wait_ms(0);
	cr_assert_eq(script.config.connect_timeout_ms, 2000);
	script_wait_ms(499);
	script_hang_up();
	script_wait_ms(1);
	cr_assert_eq(script.config.connect_timeout_ms, 3500);
	script_hang_up();
	expect_failure(CONNECTION_STAGE_CONNECT, "it hung up");
}

Test(connection, a_lookup_that_never_ends_is_cancelled)
{
	script.route_count = 0;
	script_wait_ms(4100);
	expect_failure(CONNECTION_STAGE_LOOKUP, "name service");
	cr_assert_null(script.lookup);
}

Test(connection, a_silent_login_times_out)
{
	script_connect();
	script_wait_ms(7900);
	cr_assert_eq(seen.failed, 0);
	script_wait_ms(200);
	expect_failure(CONNECTION_STAGE_LOGIN, "did not finish the login in 8 s");
}

Test(connection, it_can_be_closed_between_attempts)
{
	refuse_login(0x0300, NULL, 0);
	connection_close(connection, true);
	cr_assert_eq(seen.closed, 0);
	script_wait_ms(1000);
	cr_assert(seen.closed == 1 && seen.failed == 0 && script.opened == 1);
}

Test(connection, a_login_that_is_closed_halfway_is_finished_and_logged_out)
{
	script_connect();
	script_answer(0x23810000, bhs_itt(script.sent), TEXT("AuthMethod=None\0"));
	connection_close(connection, true);
	script_answer(0x23870000, bhs_itt(script.sent), TEXT("RDMAExtensions=Yes\0"));
	cr_assert_eq(script.sent[0], 0x46);
	script_answer(0x26800000, bhs_itt(script.sent), NULL, 0);
	cr_assert(seen.closed == 1 && seen.up == 0 && seen.failed == 0);
	cr_assert_eq(scheduler_next_deadline_ns(&script.scheduler), SCHEDULER_NEVER);
}

Test(connection, one_that_is_closed_as_it_connects_still_logs_in)
{
	script_wait_ms(100);
	connection_close(connection, true);
	script_wait_ms(100);
	script_connect();
	script_wait_ms(650);
	cr_assert(script.sent[0] == 0x43 && seen.closed == 0);
	connection_close(connection, true);
	script_wait_ms(100);
	cr_assert(seen.closed == 1 && seen.failed == 0);
}

Test(connection, a_portal_that_has_been_silent_does_not_hold_up_the_close)
{
	script_wait_ms(0);
	script_wait_ms(250);
	connection_close(connection, true);
	script_wait_ms(0);
	cr_assert(seen.closed == 1 && seen.failed == 0);
}

Test(connection, nor_does_a_login_that_has_stalled)
{
	script_connect();
	script_wait_ms(750);
	connection_close(connection, true);
	script_wait_ms(0);
	cr_assert(seen.closed == 1 && seen.failed == 0);
}

Test(connection, a_closed_login_is_not_tried_again)
{
	script_connect();
	connection_close(connection, true);
	script_deliver(HEADER(0x23000000, 0, [9] = 0x0300 << 16), NULL, 0);
	cr_assert(seen.closed == 1 && seen.failed == 0 && script.opened == 1);
}

Test(connection, an_idle_connection_pings_at_its_interval)
{
	script_accept_login();
	for (unsigned int count = script.sent_count; count < 5; count++) {
		script_wait_ms(4999);
		cr_assert_eq(script.sent_count, count);
		script_wait_ms(1);
		cr_assert_eq(script.sent_count, count + 1);
		script_answer(NOP_IN, bhs_itt(script.sent), NULL, 0);
	}
	script_wait_ms(7499);
	cr_assert_eq(seen.failed, 0);
	script_wait_ms(50);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "did not answer a ping in 2.5 s");
}

Test(connection, silence_with_a_task_in_flight_is_noticed_in_three_seconds)
{
	script_accept_login();
	send_task();
	script_wait_ms(3050);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "ping");
	cr_assert(seen.unanswered == 1 && !seen.task_timed_out);
}

Test(connection, a_slow_disk_is_not_a_dead_path_until_the_command_times_out)
{
	script_accept_login();
	send_task();
	for (int half_second = 1; half_second < 120; half_second++) {
		script_wait_ms(500);
		script_answer(NOP_IN, bhs_itt(script.sent), NULL, 0);
	}
	cr_assert_eq(seen.failed, 0);
	script_wait_ms(550);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "did not answer a command in 60 s");
	cr_assert(seen.task_timed_out);
}

/* Answers pings for that long. Returns the tag of an ABORT TASK for @task that came, or 0. */
static uint32_t hang_for(int seconds, uint32_t task)
{
	uint32_t abort = 0;

	for (int step = 0; step < seconds * 100; step++) {
		unsigned int sent_before = script.sent_count;

		script_wait_ms(10);
		if (script.sent_count > sent_before && script.sent[0] == 0x40) {
			script_answer(NOP_IN, bhs_itt(script.sent), NULL, 0);
		} else if (script.sent_count > sent_before) {
			cr_assert(!abort && get_be32(script.sent) == 0x42810000);
			cr_assert_eq(get_be32(script.sent + 20), task);
			abort = bhs_itt(script.sent);
		}
	}
	return abort;
}

static uint32_t hang_beside_neighbours(uint32_t *task)
{
	has_neighbours = true;
	script_accept_login();
	script_wait_ms(100);
	*task = send_task();

	uint32_t abort = hang_for(200, *task);

	cr_assert(abort && !seen.failed);
	return abort;
}

Test(connection, a_shared_one_outlasts_a_hung_command_until_that_is_aborted)
{
	uint32_t task;

	script_answer(0x22800000, hang_beside_neighbours(&task), NULL, 0);
	script_wait_ms(300);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "did not answer a command");
}

Test(connection, a_command_that_ends_before_its_abort_costs_no_connection)
{
	uint32_t task;
	uint32_t abort = hang_beside_neighbours(&task);

	script_answer(GOOD, task, NULL, 0);
	script_answer(0x22800100, abort, NULL, 0);
	cr_assert(!hang_for(5, task) && seen.answered == 1 && !seen.failed);
}

Test(connection, bytes_of_a_long_transfer_are_a_sign_of_life)
{
	script_accept_login();
	send_task();
	for (int second = 0; second < 20; second++) {
		script_wait_ms(1000);
		script.activity++;
	}
	cr_assert_eq(seen.failed, 0);
}

Test(connection, our_own_starvation_is_not_held_against_the_target)
{
	script_accept_login();
	uint32_t task = send_task();
	script_wait_ms(500);
	uint32_t ping = bhs_itt(script.sent);

	scheduler_advance(&script.scheduler, script.scheduler.now_ns + 100 * NS_PER_SECOND);
	cr_assert_eq(seen.failed, 0);
	script_answer(GOOD, task, NULL, 0);
	script_wait_ms(2000);
	script_answer(NOP_IN, ping, NULL, 0);
	cr_assert(seen.failed == 0 && seen.answered == 1);
}

Test(connection, a_ping_gets_its_whole_timeout_after_starvation)
{
	script_accept_login();
	script_wait_ms(5000);
	scheduler_advance(&script.scheduler, script.scheduler.now_ns + 10 * NS_PER_SECOND);
	script_wait_ms(2000);
	cr_assert_eq(seen.failed, 0);
	script_wait_ms(550);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "ping");
}

Test(connection, a_window_that_stays_closed_ends_it)
{
	script.max_cmd_sn = 0;
	script_accept_login();
	for (int half_second = 1; half_second < 120; half_second++) {
		script_wait_ms(500);
		script_answer(NOP_IN, bhs_itt(script.sent), NULL, 0);
	}
	script_wait_ms(550);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "did not make room");
}

Test(connection, a_ping_from_the_target_is_answered_if_it_asks_and_once_there_is_room)
{
	script_accept_login();
	script_answer(NOP_IN, ~0U, NULL, 0);
	script.has_control_room = false;
	script_deliver(HEADER(NOP_IN, 0, 0, 0, ~0U, 77), NULL, 0);
	cr_assert_eq(script.sent_count, 2);
	script.has_control_room = true;
	script.config.events->room(script.config.owner);
	cr_assert_arr_eq(script.sent, HEADER(0x40800000, 0, 0, 0, ~0U, 77, 1, 1), 48);
}

Test(connection, logout_waits_for_tasks)
{
	script_accept_login();
	uint32_t task = send_task();
	connection_close(connection, true);
	cr_assert_eq(connection_credit(connection), 0);
	cr_assert_eq(script.sent[0], 0x01);
	script_answer(GOOD, task, NULL, 0);
	cr_assert_eq(script.sent[0], 0x46);
	script_answer(0x26800000, bhs_itt(script.sent), NULL, 0);
	cr_assert(seen.closed == 1 && seen.failed == 0 && seen.answered == 1);
}

Test(connection, logout_is_bounded)
{
	script_accept_login();
	send_task();
	connection_close(connection, true);
	script_wait_ms(2000);
	cr_assert(seen.closed == 1 && seen.failed == 0 && seen.unanswered == 1);
}

Test(connection, async_messages_bring_sense_or_a_logout)
{
	script_accept_login();
	script_deliver(HEADER(0x32800000, 4, 0x30000, 0, ~0U), TEXT("\0\2\x70\0"));
	cr_assert_eq(seen.attention, 1);
	script_deliver(HEADER(0x32800000, [4] = ~0U, [9] = 0x01000000), NULL, 0);
	cr_assert_eq(script.sent[0], 0x46);
	script_answer(0x26800000, bhs_itt(script.sent), NULL, 0);
	expect_failure(CONNECTION_STAGE_FULL_FEATURE, "asked us to log out");
}

Test(connection, a_lun_reset_reports_each_outcome)
{
	script_accept_login();
	cr_assert_eq(connection_reset_lun(connection, lun_0, on_reset, NULL), 0);
	cr_assert_eq(connection_reset_lun(connection, lun_0, on_reset, NULL), -EBUSY);
	script_answer(0x22800500, bhs_itt(script.sent), NULL, 0);
	cr_assert_eq(seen.reset_result, -EOPNOTSUPP);

	connection_reset_lun(connection, lun_0, on_reset, NULL);
	uint32_t reset = bhs_itt(script.sent);
	send_task();
	script_answer(0x22800000, reset, NULL, 0);
	cr_assert(seen.reset_result == 0 && seen.failed == 0, "a later task is not aborted");

	connection_reset_lun(connection, lun_0, on_reset, NULL);
	script_hang_up();
	cr_assert_eq(seen.reset_result, -ECONNRESET);
}

Test(connection, tasks_that_a_reset_aborted_are_given_back)
{
	script_accept_login();
	send_task();
	connection_reset_lun(connection, lun_0, on_reset, NULL);
	script_answer(0x22800000, bhs_itt(script.sent), NULL, 0);
	cr_assert(seen.reset_result == 0 && seen.unanswered == 1);
}
