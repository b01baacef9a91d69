#!/bin/bash
# A disk has one writer: among the processes of a host by a lock, between hosts by a reservation.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"
. "$(dirname "$0")/../lib/writers.sh"

A=(--initiator-name iqn.2026-01.com.example:a --exclusive --no-discover-paths --fence-delay 50ms)
B=(--initiator-name iqn.2026-01.com.example:b --exclusive --no-discover-paths --fence-delay 50ms)
RESERVE_OUT='command 5f/'

check_others_are_refused() { # KIND
	local second
	serve_behind_relay iser-target
	writer_open "$1" "${DIRECT[1]}"
	writer_begin_write F
	wait_until 10 block_is 1 0 F
	for second in daemon foreground run copy; do
		assert_exit 7 'attached (for writing|as w)' write_once $second "${RELAYED[1]}" S
	done
	assert_exit 7 'attached for writing' write_once daemon "${DIRECT[1]}" S --exclusive --preempt
	assert_exit 7 'attached (for writing|as w)' \
		iser-attach bench "${DIRECT[1]}" --rdma soft --pattern write --destroy-data --time 100ms
	iser-attach cat "${DIRECT[1]}" --rdma soft --length 4k | cmp - <(letters F)

	writer_begin_write G
	wait_until 10 grep -q GGGG disk1.img
	writer_abort
	write_once copy "${DIRECT[1]}" S
	assert_block 1 0 S
}

test_the_daemon_keeps_other_writers_out() {
	check_others_are_refused daemon
}

test_a_foreground_attach_keeps_other_writers_out() {
	check_others_are_refused foreground
}

test_run_keeps_other_writers_out() {
	check_others_are_refused run
}

test_copy_keeps_other_writers_out() {
	check_others_are_refused copy
}

test_the_lock_outlasts_a_restart_and_needs_no_control_socket() {
	serve_behind_relay iser-target 2
	attach_socket db "${DIRECT[1]}"
	iser-attach restart
	ask db 'write 0 1 F'
	# Its record would be reason enough to refuse.
	mv state/volumes records
	ISER_ATTACH_RUNTIME_DIR=$WORK/run-2 assert_exit 7 'attached for writing' \
		write_once foreground "${DIRECT[1]}" S
	mv -T records state/volumes
	ISER_ATTACH_RUNTIME_DIR=$WORK/run-2 write_once copy "${DIRECT[2]}" S
	assert_block 1 0 F
}

test_of_writers_that_start_together_one_wins() {
	local racer racers=() statuses=()
	serve_behind_relay iser-target
	iser-attach whoami
	for racer in {1..6}; do
		in_background iser-attach "${DIRECT[1]}" --rdma soft --foreground --socket "$racer.sock"
		racers[racer]=$JOB
	done
	for racer in "${!racers[@]}"; do
		wait_until 20 serves_or_has_ended "$racer.sock" "${racers[racer]}"
		[[ -S $racer.sock ]] || wait "${racers[racer]}" || statuses+=($?)
	done
	assert_equal "${statuses[*]}" '7 7 7 7 7'
}

# Target 2 has disk 1 as its LUN 7, and both have one weak identity.
test_a_writer_claims_the_disk_under_every_name_that_it_uses() {
	local other weak=scsi_id=E00000000010001,scsi_sn=disk
	serve_behind_relay tgtd
	other=${TGT_URL%:*}:a/7
	tgtd_set_disk 1 $weak
	tgt_admin --op new --mode target --tid 2 --targetname "${TGT_IQN%:*}:a"
	tgt_admin --op new --mode logicalunit --tid 2 --lun 7 --backing-store "$WORK/disk1.img"
	tgt_admin --op update --mode logicalunit --tid 2 --lun 7 --params $weak
	tgt_admin --op bind --mode target --tid 2 --initiator-address ALL
	attach_socket db "${DIRECT[1]}"
	volume_shows db .weak_identity
	assert_exit 7 'as db' attach_socket again "$other" --portal "${DIRECT[1]}"
	assert_exit 7 'as db' write_once copy "$other" S --portal "${DIRECT[1]}"
	iser-attach detach db
	attach_socket db "$other" --portal "${DIRECT[1]}"
	iser-attach restart
	assert_exit 7 'as db' attach_socket again "${DIRECT[1]}"
	assert_exit 7 'as db' attach_socket again "$other"
	assert_equal "$(find state/writers -name '*.json' | wc -l)" 2
	iser-attach detach db
	assert_equal "$(find state/writers -name '*.json' | wc -l)" 0
}

on_host_b() {
	ISER_ATTACH_STATE_DIR=$WORK/state-b ISER_ATTACH_RUNTIME_DIR=$WORK/run-b "$@"
}

# A reinstalled host, or a container, has the same name and none of the state.
test_a_process_whose_reservation_was_taken_over_never_returns() {
	serve_behind_relay tgtd
	defer on_host_b daemon_end
	writer_open foreground "${RELAYED[1]}" "${A[@]}"
	ask w 'write 0 1 O'
	on_host_b attach_socket db "${DIRECT[1]}" "${A[@]}"
	ask db 'write 0 1 N'
	local before
	before=$(relay_count "$RESERVE_OUT")
	assert_exit 1 failed ask w 'write 0 1 O'
	relay_order cut
	assert_exit 1 failed ask w 'write 0 1 O'
	kill "$WRITER"
	job_finish "$WRITER" || true
	assert_equal "$(relay_count "$RESERVE_OUT")" "$before"
	assert_block 1 0 N
	ask db 'write 1 1 N'
	assert_exit 7 reserved write_once copy "${DIRECT[1]}" O "${B[@]}"
}

test_a_preempted_process_that_leaves_unaware_clears_nothing() {
	serve_behind_relay iser-target
	defer on_host_b daemon_end
	writer_open foreground "${RELAYED[1]}" "${A[@]}"
	on_host_b attach_socket db "${DIRECT[1]}" "${A[@]}"
	relay_order cut
	kill "$WRITER"
	job_finish "$WRITER" || true
	ask db 'write 0 1 N'
	assert_exit 7 reserved write_once copy "${DIRECT[1]}" O "${B[@]}"
}

# Host a is cut off, and b takes the LUN and writes to it. Then b is away as well.
evict_a() { # OPTION... for a
	attach_socket a "${RELAYED[1]}" "${A[@]}" "$@"
	ask a 'write 0 1 I'
	hold_a_write ask_in_background a.log a 'write 0 1 O'
	on_host_b writer_open foreground "${DIRECT[1]}" "${B[@]}" --preempt
	ask w 'write 0 1 N' flush
	writer_abort
}

assert_a_stays_out() {
	relay_order admit
	relay_release
	wait_until 20 volume_shows a '.reservation == "lost"'
	assert_exit 1 failed ask a 'write 0 1 O'
	daemon_crash
	wait_until 20 volume_shows a '.reservation == "lost"'
	assert_exit 1 failed ask a 'write 0 1 O'
	assert_block 1 0 N
}

restart_tgtd() {
	tgtd_stop
	tgtd_serve_disks 1 "$TGT_PORT"
}

test_an_evicted_host_stays_out_when_the_target_restarts() {
	serve_behind_relay iser-target
	evict_a
	target_crash
	target_start_again
	assert_a_stays_out
}

test_strict_fencing_keeps_an_evicted_host_out_of_a_target_that_forgets() {
	serve_behind_relay tgtd
	evict_a --strict-fencing
	restart_tgtd
	assert_a_stays_out
}

test_the_holder_goes_on_when_the_target_restarts() {
	serve_behind_relay iser-target
	attach_socket a "${DIRECT[1]}" "${A[@]}" --strict-fencing 2> attach.log
	assert_exit 1 '^$' grep reservation attach.log
	assert_equal "$(volume_field a .reservation_persistent)" true
	target_crash
	target_start_again
	assert_exit 7 reserved on_host_b write_once copy "${DIRECT[1]}" O "${B[@]}"
	ask a 'write 0 1 N'
}

test_a_target_that_cannot_keep_reservations_is_named_and_reserved_again() {
	serve_behind_relay tgtd
	assert_exit 0 'reservation' attach_socket a "${DIRECT[1]}" "${A[@]}"
	assert_equal "$(volume_field a .reservation_persistent)" false
	restart_tgtd
	ask a 'write 0 1 N'
	assert_exit 7 reserved on_host_b write_once copy "${DIRECT[1]}" O "${B[@]}"
}

# While a is away, b has the LUN and gives it up, so the restarted target shows no trace of either.
check_vanished_reservation() { # COMMAND... that a's daemon returns by
	on_host_b write_once copy "${DIRECT[1]}" N "${B[@]}" --preempt
	target_crash
	target_start_again
	"$@"
	wait_until 20 volume_shows a '.reservation == "lost"'
	assert_exit 1 failed ask a 'write 0 1 O'
	assert_block 1 0 N
}

test_a_kept_reservation_that_has_vanished_fails_the_volume() {
	serve_behind_relay iser-target
	attach_socket a "${RELAYED[1]}" "${A[@]}"
	hold_a_write ask_in_background a.log a 'write 0 1 O'
	check_vanished_reservation relay_order admit
}

test_a_kept_reservation_that_has_vanished_fails_the_next_daemons_volume() {
	serve_behind_relay iser-target
	attach_socket a "${RELAYED[1]}" "${A[@]}"
	daemon_kill
	check_vanished_reservation daemon_return
}

# Each unit attention stops only one of them, and the reservation that would have is gone.
check_idle_holder_is_evicted() { # iser-target|tgtd
	serve_behind_relay "$1"
	attach_socket db "${DIRECT[1]}" "${A[@]}"
	letters B 8 > image
	ISER_ATTACH_STATE_DIR=$WORK/b ISER_ATTACH_RUNTIME_DIR=$WORK/b \
		iser-attach copy image "${DIRECT[1]}" --rdma soft "${B[@]}" --preempt
	sleep 0.6
	assert_exit 1 failed ask db 'start write '{0..7}' 1 A'
	cmp -n 32K image disk1.img
}

test_an_idle_host_that_was_evicted_lands_no_burst_of_writes() {
	check_idle_holder_is_evicted iser-target
}

test_an_eviction_on_tgt_outlasts_a_stop_of_the_daemon() {
	check_idle_holder_is_evicted tgtd
	daemon_terminate
	daemon_return
	wait_until 10 volume_is db failed
	assert_exit 1 failed ask db 'write 0 1 A'
	assert_block 1 0 B
}

test_a_preempted_hosts_late_writes_stay_out_after_the_reservation_has_gone() {
	serve_behind_relay iser-target
	leave_a_late_write foreground "${A[@]}"
	ISER_ATTACH_STATE_DIR=$WORK/b ISER_ATTACH_RUNTIME_DIR=$WORK/b \
		write_once copy "${DIRECT[1]}" N "${B[@]}" --preempt
	assert_the_late_write_is_fenced
}

test_a_reader_that_reserves_does_not_evict_this_hosts_writer() {
	serve_behind_relay iser-target
	writer_open foreground "${DIRECT[1]}" "${A[@]}"
	assert_exit 7 attached attach_socket reader "${DIRECT[1]}" "${A[@]}" --read-only
	ask w 'write 0 1 F'
}

run_tests "$@"
