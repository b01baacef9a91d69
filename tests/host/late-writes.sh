#!/bin/bash
# A write outlives its writer, in the network or in the target's disk, and must not overtake a
# newer one. The older write is always O, and the newer N.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"
. "$(dirname "$0")/../lib/writers.sh"

SOON=(--fence-delay 50ms)
LUN_RESET='management 5'

# Without this, the other tests could pass with a write that never arrives.
test_the_staged_write_lands_if_no_writer_follows() {
	serve_behind_relay iser-target
	leave_a_late_write foreground
	assert_exit 1 '^$' grep -q OOOO disk1.img
	relay_release
	wait_until 10 grep -q OOOO disk1.img
}

check_successors() { # PREDECESSOR SUCCESSOR...
	local successor
	serve_behind_relay iser-target
	for successor in "${@:2}"; do
		echo "$successor follows $1"
		leave_a_late_write "$1"
		write_once "$successor" "${DIRECT[1]}" N
		assert_the_late_write_is_fenced
	done
}

test_every_kind_of_writer_fences_a_forced_detach() {
	check_successors daemon copy run foreground daemon
}

test_a_killed_copy_is_fenced() {
	check_successors copy daemon copy
}

test_a_killed_foreground_attach_is_fenced() {
	check_successors foreground daemon run
}

test_a_killed_run_is_fenced() {
	check_successors run daemon foreground
}

test_a_benchmark_that_writes_fences_too() {
	serve_behind_relay iser-target
	leave_a_late_write foreground
	iser-attach bench "${DIRECT[1]}" --rdma soft --pattern write --destroy-data --time 100ms
	head -c 32K disk1.img > acknowledged
	relay_release
	cmp -n 32K acknowledged disk1.img
}

test_options_that_change_and_change_back_hide_no_writer() {
	serve_behind_relay iser-target
	leave_a_late_write daemon
	leave_a_late_write daemon --connections 2
	write_once daemon "${RELAYED[1]}" N
	assert_the_late_write_is_fenced
}

# On tgt only a login ends a write that is still in the network.
check_login_on_tgt() { # SUCCESSOR_URL_ARRAY PREDECESSOR_OPTIONS SUCCESSOR_OPTIONS
	local -n urls=$1
	local before after
	read -ra before <<< "$2"
	read -ra after <<< "$3"
	echo "from '$2' to '$3'"
	leave_a_late_write foreground "${SOON[@]}" "${before[@]}"
	write_once daemon "${urls[1]}" N "${SOON[@]}" "${after[@]}"
	assert_the_late_write_is_fenced
}

test_a_successor_with_other_options_logs_in_as_its_predecessor() {
	serve_behind_relay tgtd
	check_login_on_tgt RELAYED '--connections 3' ''
	check_login_on_tgt RELAYED '--queues 2' '--connections 2'
	check_login_on_tgt RELAYED '' '--queues 2 --queue-depth 8'
	assert_equal "$(relay_count "$LUN_RESET")" 0
	check_login_on_tgt DIRECT '' ''
}

test_automatic_queues_fence_those_of_a_writer_that_had_more_cpus() {
	need_two_cpus
	serve_behind_relay tgtd
	daemon_on_cpus 0,1
	leave_a_late_write daemon "${SOON[@]}" --queues auto
	iser-attach shutdown
	daemon_on_cpus 0
	write_once daemon "${RELAYED[1]}" N "${SOON[@]}" --queues auto
	assert_the_late_write_is_fenced
}

test_strict_fencing_on_tgt_ends_a_write_behind_another_portal() {
	serve_behind_relay tgtd
	leave_a_late_write daemon
	write_once daemon "${DIRECT[1]}" N --strict-fencing
	assert_the_late_write_is_fenced
}

test_a_successor_with_another_initiator_name_fences() {
	serve_behind_relay iser-target
	leave_a_late_write foreground --initiator-name iqn.2026-01.com.example:before
	write_once copy "${DIRECT[1]}" N --initiator-name iqn.2026-01.com.example:after
	assert_the_late_write_is_fenced
}

test_a_predecessors_portal_need_not_be_reachable() {
	serve_behind_relay tgtd
	writer_open foreground "${RELAYED[1]}" --queues 2
	hold_a_write ask_in_background w.log w 'start write '{7..0}' 1 O'
	writer_abort
	write_once copy "${DIRECT[1]}" N "${SOON[@]}"
	assert_the_late_write_is_fenced
}

# A login ends only a session of the same name, and on tgt a reset leaves what is in the network.
test_strict_fencing_on_tgt_is_not_fooled_by_another_initiator_name() {
	serve_behind_relay tgtd
	leave_a_late_write foreground --initiator-name iqn.2026-01.com.example:before
	write_once daemon "${DIRECT[1]}" N --initiator-name iqn.2026-01.com.example:after \
		--strict-fencing
	assert_the_late_write_is_fenced
}

test_fencing_a_session_that_serves_another_lun_loses_nothing_there() {
	serve_behind_relay tgtd 2
	attach_socket other "${RELAYED[2]}" --no-discover-paths
	leave_a_late_write daemon
	write_once copy "${DIRECT[1]}" N "${SOON[@]}"
	assert_the_late_write_is_fenced
	ask other 'write 0 1 W' flush
	assert_block 2 0 W
}

test_writers_of_different_luns_never_end_each_others_sessions() {
	serve_behind_relay tgtd 3
	attach_socket other "${RELAYED[2]}" --no-discover-paths
	writer_open foreground "${RELAYED[3]}"
	letters O > late
	relay_order stall O
	in_background iser-attach copy late "${RELAYED[1]}" --rdma soft
	wait_until 20 relay_has_seen ' held$'
	job_kill "$JOB"
	write_once copy "${RELAYED[1]}" N "${SOON[@]}"
	assert_the_late_write_is_fenced
	ask other 'write 0 1 W'
	ask w 'write 0 1 W'
	# The ISIDs of the first two logins appear in no later one.
	assert_equal "$(grep -E '^[01] login' relay.log | cut -d ' ' -f 3 | grep -cFf - relay.log)" 2
}

test_visitors_that_write_nothing_leave_the_duty_to_fence() {
	serve_behind_relay tgtd
	leave_a_late_write foreground --connections 2
	iser-attach cat "${DIRECT[1]}" --length 4k > /dev/null
	attach_socket reader "${DIRECT[1]}" --read-only
	iser-attach detach reader
	iser-attach run "${DIRECT[1]}" --socket idle.sock "${SOON[@]}" -- true
	write_once copy "${DIRECT[1]}" N "${SOON[@]}"
	assert_the_late_write_is_fenced
}

test_a_copy_with_nowhere_to_keep_state_works_and_warns() {
	serve_behind_relay iser-target
	touch file
	ISER_ATTACH_STATE_DIR=$WORK/file/state assert_exit 0 fence \
		write_once copy "${DIRECT[1]}" N --initiator-name iqn.2026-01.com.example:host
	assert_block 1 0 N
	assert_exit 0 '^$' write_once copy "${DIRECT[1]}" M
}

# stick_a_write [OPTION...]   through the daemon; later I/O passes it
stick_a_write() {
	writer_open daemon "${RELAYED[1]}" "${SOON[@]}" "$@"
	gate_close 1
	writer_begin_write O
	wait_until 10 gate_holds 1 write
	gate_let_others_pass 1
}

# Many times the fence delay, after which a best effort would have gone ahead.
assert_unanswered() { # LOG
	sleep 1
	assert_equal "$(< "$1")" ''
}

test_strict_fencing_on_tgt_waits_for_a_predecessor_stuck_in_the_disk() {
	serve_behind_relay tgtd
	stick_a_write
	writer_abort
	attach_socket db "${RELAYED[1]}" --no-discover-paths --strict-fencing "${SOON[@]}"
	assert_equal "$(volume_field db .strict_fencing)" true
	ask_in_background new.log db 'write 0 1 N'
	wait_until 20 relay_has_seen "$LUN_RESET"
	assert_unanswered new.log
	gate_open 1
	job_finish "$JOB"
	ask db flush
	assert_block 1 0 N
}

test_strict_fencing_on_tgt_waits_for_its_own_write_after_a_reconnect() {
	serve_behind_relay tgtd
	stick_a_write --strict-fencing
	relay_order cut
	wait_until 20 relay_has_seen "$LUN_RESET"
	assert_match "$(grep -oE "login|$LUN_RESET" relay.log | xargs)" "^login login $LUN_RESET"
	assert_unanswered w.log
	gate_open 1
	job_finish "$JOB"
	ask w 'write 0 1 N' flush
	assert_block 1 0 N
}

test_strict_fencing_on_an_unknown_target_stops_writes_but_not_reads() {
	serve_behind_relay tgtd
	tgtd_set_disk 1 vendor_id=UNKNOWN
	write_once copy "${DIRECT[1]}" I --strict-fencing
	leave_a_late_write foreground
	attach_socket db "${RELAYED[1]}" --no-discover-paths --strict-fencing "${SOON[@]}"
	ask_in_background new.log db 'start write 0 1 N' 'read 50 1' flush
	wait_until 20 grep -q flush new.log
	wait_until 20 has_event db alarm fenc
	sleep 1
	assert_equal "$(xargs < new.log)" 'read 50 1: 0 flush: ok'
	assert_block 1 0 I
	volume_shows db '.awaiting_fence and .waiting_requests > 0'
	iser-attach detach --force db

	write_once daemon "${RELAYED[1]}" N "${SOON[@]}"
	assert_the_late_write_is_fenced
}

# The first client's write is on a connection that has fallen silent, and will be sent again.
check_vanished_client() { # QUEUES LATER_STEP EXPECTED_LETTER
	local before
	before=$(relay_count ' held$')
	rm -f go
	attach_socket db "${RELAYED[1]}" --no-discover-paths --queues "$1" --ping-timeout 1s
	relay_order stall O
	ask_in_background clients.log db 'client 0' 'write 0 1 I' 'client 1' 'write 0 1 I' \
		'client 0' 'start write 0 1 O' 'await go' hang-up 'client 1' "$2" flush
	wait_until 10 relay_has_seen ' held$' $((before + 1))
	touch go
	job_finish "$JOB"
	wait_until 20 volume_shows db '.in_flight + .waiting_requests == 0'
	relay_release
	iser-attach detach db
	assert_block 1 0 "$3"
}

test_the_write_of_a_client_that_hung_up_overtakes_no_other_clients() {
	serve_behind_relay iser-target
	check_vanished_client 2 'write 0 1 N' N
	check_vanished_client 4 'zero 0 2' '\0'
	check_vanished_client 1 'write 0 1 N' N
}

test_reads_and_flushes_pass_a_write_that_waits_for_an_overlap() {
	serve_behind_relay tgtd
	stick_a_write
	ask_in_background new.log w 'start write 0 1 N' 'read 50 1' flush
	wait_until 10 grep -q flush new.log
	assert_equal "$(xargs < new.log)" 'read 50 1: 0 flush: ok'
	gate_open 1
	job_finish "$JOB"
	assert_block 1 0 N
}

# The state directory is a small filesystem, with a volume attached.
attach_with_small_state() {
	mkdir state
	mount -t tmpfs -o size=256k,mode=700 tmpfs state || skip 'a tmpfs cannot be mounted'
	defer umount -l "$WORK/state"
	serve_behind_relay iser-target
	writer_open daemon "${RELAYED[1]}"
	ask w 'write 0 1 I'
}

take_every_free_block() {
	while :; do printf '%4096s' '' >> state/neighbour || read -rt 0.002 <> w.pipe || true; done
}

state_is_full() {
	(($(stat -fc %a state) == 0))
}

check_restarts_keep_the_mark() {
	iser-attach restart
	ask w 'write 0 1 J'
	hold_a_write writer_begin_write O
	daemon_kill
	relay_order admit
	daemon_return
	ask w 'write 0 1 N'
	assert_the_late_write_is_fenced
}

test_a_full_state_directory_stops_neither_a_restart_nor_its_fence() {
	attach_with_small_state
	in_background take_every_free_block 2> /dev/null
	wait_until 10 state_is_full
	check_restarts_keep_the_mark
}

test_a_read_only_state_directory_stops_neither_a_restart_nor_its_fence() {
	attach_with_small_state
	mount -o remount,bind,ro state
	check_restarts_keep_the_mark
}

test_a_clean_restart_fences_nothing() {
	serve_behind_relay tgtd
	tgtd_set_disk 1 vendor_id=UNKNOWN
	attach_socket db "${RELAYED[1]}" --no-discover-paths --strict-fencing
	ask db 'write 0 1 I'
	iser-attach restart
	ask db 'write 0 1 N'
	assert_equal "$(relay_count "$LUN_RESET")" 0
}

test_a_restart_with_a_write_in_doubt_hands_the_doubt_over() {
	serve_behind_relay tgtd
	stick_a_write --strict-fencing
	iser-attach restart
	ask_in_background new.log w 'write 0 1 N'
	wait_until 20 relay_has_seen "$LUN_RESET"
	assert_unanswered new.log
	gate_open 1
	job_finish "$JOB"
	assert_block 1 0 N
}

test_a_client_that_shut_its_side_overtakes_no_other() {
	serve_behind_relay tgtd
	attach_socket db "${DIRECT[1]}" --no-discover-paths --queues 2
	gate_close 1
	ask_in_background first.log db 'start write 0 1 O' 'await stuck' shut-down
	wait_until 10 gate_holds 1 write
	gate_let_others_pass 1
	touch stuck
	wait_until 10 grep -q shut-down first.log
	ask_in_background second.log db 'write 0 1 N'
	sleep 0.5
	gate_open 1
	job_finish "$JOB"
	wait_until 10 volume_shows db '.in_flight == 0'
	assert_block 1 0 N
}

run_tests "$@"
