#!/bin/bash
# What one LUN or client may take from the others that share its connections and memory.
# Progress is counted in requests that end while the fault lasts, never in seconds.
# host: alone
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"

WINDOW=112 ARENA_MIB=32 MIB_BLOCKS=256
ABORT_TASK='management 1'

attach_disks() { # "DISK..." [OPTION...]   as d1 and so on
	local disk
	for disk in $1; do
		attach_socket "d$disk" "${RELAYED[disk]}" --no-discover-paths "${@:2}"
	done
}

# flood DISK CLIENTS REQUESTS BLOCKS   so many reads from each client; sets FLOOD to its jobs
flood() {
	local client
	FLOOD=()
	repeated "$3" "start read %g $4" "$4"
	for client in $(seq "$2"); do
		ask_in_background "flood$1-$client.log" "d$1" "${STEPS[@]}"
		FLOOD+=("$JOB")
	done
}

finish_flood() {
	local job
	for job in "${FLOOD[@]}"; do job_finish "$job"; done
}

# Small and large, one by one and many at once.
assert_serves() { # VOLUME
	repeated 16 "start read %g $MIB_BLOCKS" $MIB_BLOCKS
	ask "$1" 'write '{0..31}' 1 H' "write 32 $MIB_BLOCKS H" flush "${STEPS[@]}" \
		'start read '{0..63}' 1' > /dev/null || fail "$1 is starved: $(iser-attach status "$1")"
}

hang_under_load() { # DISK CLIENTS REQUESTS BLOCKS
	gate_close "$1"
	flood "$@"
	wait_until 10 gate_holds "$1" read
	wait_until 10 volume_shows "d$1" '.in_flight >= 16 or .waiting_requests > 0'
}

test_a_hung_lun_leaves_its_neighbour_commands() {
	serve_behind_relay tgtd 2
	attach_disks '1 2'
	hang_under_load 1 2 128 1
	assert_serves d2
	volume_shows d1 '.waiting_requests > 0'
	gate_open 1
	finish_flood
}

test_hung_luns_leave_their_neighbour_memory() {
	local disk
	serve_behind_relay tgtd 4
	attach_disks '1 2 3 4'
	for disk in 1 2 3; do hang_under_load $disk 2 40 $MIB_BLOCKS; done
	assert_serves d4
}

test_unmapped_luns_leave_their_neighbour_memory() {
	local disk
	serve_behind_relay tgtd 4
	attach_disks '1 2 3 4'
	for disk in 1 2 3; do
		tgtd_remove_disk $disk
		flood $disk 2 40 $MIB_BLOCKS
		wait_until 10 volume_shows d$disk '.state != "up" and .waiting_requests > 0'
	done
	assert_serves d4
}

test_a_lone_volume_has_the_whole_window_and_a_newcomer_is_not_stuck_behind_it() {
	serve_behind_relay tgtd 2
	attach_disks 1
	hang_under_load 1 2 128 1
	wait_until 10 volume_shows d1 ".in_flight >= $WINDOW - 2"
	in_background attach_disks 2
	job_finish "$JOB"
	assert_serves d2
}

test_a_lone_volume_has_the_whole_arena_and_counts_what_waits_for_it() {
	serve_behind_relay tgtd 2
	attach_disks '1 2'
	iser-attach detach d2
	hang_under_load 1 4 16 $MIB_BLOCKS
	wait_until 10 relay_has_seen 'command 88/' $((ARENA_MIB - 2))
	wait_until 10 volume_shows d1 '.waiting_requests > 0'
	gate_open 1
	finish_flood
}

test_an_overdue_command_costs_its_neighbour_no_connection() {
	serve_behind_relay tgtd 2
	attach_disks '1 2' --command-timeout 2s
	hang_under_load 1 1 16 1
	wait_until 20 relay_has_seen "$ABORT_TASK lun 1"
	# Past another deadline, with the abort unanswered.
	sleep 2.5
	assert_serves d2
	assert_equal "$(relay_count login)" 1
	assert_equal "$(volume_counter d2 '.errors + .retries')" 0
	gate_open 1
	finish_flood
	assert_serves d1
}

test_a_hung_write_that_waits_for_its_fence_stops_no_neighbour() {
	serve_behind_relay tgtd 2
	attach_disks '1 2' --strict-fencing
	gate_close 1
	ask_in_background write.log d1 'write 0 1 W'
	wait_until 10 gate_holds 1 write
	relay_order cut
	wait_until 20 relay_has_seen login 2
	assert_serves d2
	assert_equal "$(< write.log)" ''
	gate_open 1
	job_finish "$JOB"
}

dawdled_reads() {
	cat dawdler*.log | wc -l
}

# Were the dawdlers to hold the memory, the others would get only the four buffers a second that
# they give up, and `ask` would run out of time.
test_slow_readers_hold_up_no_other_client_or_volume() {
	local client before
	serve_behind_relay iser-target 2
	attach_disks '1 2'
	repeated 60 "start read %g $MIB_BLOCKS" $MIB_BLOCKS
	for client in {1..4}; do ask_in_background "dawdler$client.log" d1 dawdle "${STEPS[@]}"; done
	for client in {1..4}; do wait_until 20 test -s "dawdler$client.log"; done
	repeated 60 "read %g $MIB_BLOCKS" $MIB_BLOCKS
	ask d1 "${STEPS[@]}" "${STEPS[@]}" > /dev/null || fail 'a client of the same volume is starved'
	ask d2 "${STEPS[@]}" "${STEPS[@]}" > /dev/null || fail 'another volume is starved'
	before=$(dawdled_reads)
	wait_until 20 prints_above $((before + 3)) dawdled_reads
}

test_clients_that_stop_reading_hold_up_no_other() {
	local client
	serve_behind_relay iser-target
	attach_disks 1
	repeated 60 "start read %g $MIB_BLOCKS" $MIB_BLOCKS
	for client in {1..4}; do ask_in_background "stopped$client.log" d1 "${STEPS[@]}" 'await go'; done
	wait_until 10 prints_above 3 volume_counter d1 .reads
	assert_serves d1
	touch go
	job_finish "$JOB"
}

# The two designators have the same low byte of their CRC-32, so a small hash table confuses them.
test_a_files_times_move_only_with_its_own_disk() {
	local before
	needs_fuse
	serve_behind_relay tgtd 2
	tgtd_set_disk 2 scsi_id=362
	iser-attach "${DIRECT[1]}" --name idle --fuse luns --read-only 3>&-
	attach_socket busy "${DIRECT[2]}"
	attach_socket same "${DIRECT[1]}"
	exec 4< luns/idle
	before=$(stat --cached=never -c %y luns/idle)
	sleep 0.05
	ask busy 'write 0 1 W'
	assert_equal "$(stat --cached=never -c %y luns/idle)" "$before"
	ask same 'write 0 1 W'
	assert_differs "$(stat --cached=never -c %y luns/idle)" "$before"
	exec 4<&-
}

test_many_unmapped_luns_together_leave_their_neighbour_memory() {
	local disk
	serve_behind_relay tgtd 17
	attach_disks "$(seq 17)"
	for disk in $(seq 16); do
		tgtd_remove_disk "$disk"
		flood "$disk" 1 8 $MIB_BLOCKS
		wait_until 10 volume_shows "d$disk" '.waiting_requests > 0'
	done
	assert_serves d17
}

test_an_idle_volume_is_not_taken_for_a_hung_one() {
	serve_behind_relay iser-target 2
	attach_disks '1 2'
	ask_in_background slow.log d1 dawdle 'start read 0 8192'
	wait_until 10 prints_above 0 volume_counter d1 .reads
	sleep 0.5
	assert_serves d1
	assert_equal "$(< slow.log)" ''
}

run_tests "$@"
