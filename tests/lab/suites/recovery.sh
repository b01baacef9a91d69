#!/bin/bash
# One path under verified writes on ext4: outages, a swapped LUN, and the daemon's own death.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

write_on() { # TARGET [OPTION...]
	serve "$1"
	SERIAL=$(sed 's/.*: //' "$LIO_STORES/disk0/wwn/vpd_unit_serial" 2> /dev/null) || true
	attach "${@:2}"
	mount_ext4
	writer_start
}

check_resumes() {
	wait_until 30 state_is up
	wait_for_growth 15 counter writes
	writer_stop
	prints_above 0 counter reconnects
	finish_ext4
}

test_lio_goes_down_and_returns() {
	write_on lio
	lio_down
	wait_until 10 state_is waiting
	sleep "$(scaled 2 300)"
	state_is waiting
	LIO_SERIAL=$SERIAL lio_up "$WORK/disk.img"
	check_resumes
	report "longest pause $PAUSE_MS ms"
}

test_tgt_is_killed_and_returns() {
	write_on tgt
	tgt_down
	wait_until 10 state_is waiting
	sleep "$(scaled 2 300)"
	state_is waiting
	tgt_up "$WORK/disk.img"
	check_resumes
	report "longest pause $PAUSE_MS ms"
}

is_idle() {
	sync -f mnt || return
	[[ $(status_of in_flight) == 0 ]]
}

test_soft_iwarp_reconnects() {
	local round
	write_on siw
	# Soft-iWARP may never finish a connection that ends with work on it, and LIO then waits in the
	# kernel for ever. So the writes stop while the connection ends, and go on in the outage.
	for ((round = 0; round < $(scaled 1 30); round++)); do
		wait_until 30 state_is 'up|degraded'
		wait_for_growth 15 counter writes
		pause_process "$WRITER"
		wait_until 10 is_idle
		unless_stuck lio_set_enabled 0
		kill -CONT "$WRITER"
		wait_until 10 state_is waiting
		lio_set_enabled 1
	done
	wait_until 30 state_is 'up|degraded'
	wait_for_growth 15 counter writes
	writer_stop
	prints_above $((round - 1)) counter reconnects
	finish_ext4
}

test_no_path_timeout_ends_in_eio() {
	local started waited_ms
	write_on lio --no-path-timeout 10s
	started=$(now_ms)
	echo 0 > "$LIO_TPG/enable"
	wait_until 20 grep -q failed writer.log
	waited_ms=$(($(now_ms) - started))
	report "EIO after $waited_ms ms"
	assert_match "$(< writer.log)" 'Input/output error'
	((waited_ms >= 8000 && waited_ms <= 12000)) || fail "EIO came after $waited_ms ms"
	wait "$WRITER" || WRITER=
	unmount
	iser-attach detach --force v
}

test_timeout_can_be_set_in_an_outage() {
	serve lio
	attach
	cable a loss 100%
	dd if="$DEVICE" of=/dev/null bs=4k count=1 skip=999 iflag=direct 2> dd.log &
	local reader=$!
	wait_until 10 state_is waiting
	kill -0 $reader
	iser-attach set v no-path-timeout=1s
	wait_until 5 has_ended $reader
	assert_match "$(< dd.log)" 'Input/output error'
	cable a
	wait_until 30 state_is up
	round_trip 1 disk.img
	detach
}

test_forced_detach_is_bounded_with_the_target_gone() {
	local started
	write_on lio
	cable a loss 100%
	wait_until 10 state_is waiting
	assert_exit 7 "mounted" iser-attach detach v
	started=$(now_ms)
	iser-attach detach --force v
	report "detached in $(($(now_ms) - started)) ms"
	assert_below $(($(now_ms) - started)) 15000 "milliseconds to detach"
	wait_until 10 has_ended "$WRITER"
	assert_match "$(< writer.log)" 'Input/output error|Read-only'
	assert_equal "$(iser-attach list --json)" '[]'
}

check_kills() { # TARGET KILLS
	local round pid
	write_on "$1"
	for ((round = 0; round < $2; round++)); do
		pid=$(daemon_pid)
		sleep "0.$((RANDOM % 10))"
		kill -KILL "$pid"
		wait_until 15 daemon_is_not "$pid"
		wait_until 15 prints_above 4 counter writes
		assert_equal "$(status_of path)" "$DEVICE"
	done
	writer_stop
	report "$2 kills: longest pause $PAUSE_MS ms"
	assert_below "$PAUSE_MS" 10000 "milliseconds of pause"
	finish_ext4
}

test_daemon_is_killed_on_lio() {
	check_kills lio "$(scaled 2 20)"
}

test_daemon_is_killed_on_tgt() {
	not_in_ci
	check_kills tgt "$(scaled 1 20)"
}

test_restart_hands_over() {
	local round pid
	write_on lio
	for ((round = 0; round < $(scaled 1 10); round++)); do
		pid=$(daemon_pid)
		iser-attach restart
		daemon_is_not "$pid"
		wait_for_growth 15 counter writes
	done
	writer_stop
	report "longest pause $PAUSE_MS ms"
	assert_below "$PAUSE_MS" 2000 "milliseconds of pause"
	assert_equal "$(status_of path)" "$DEVICE"
	finish_ext4
}

test_swapped_lun_gets_no_write() {
	write_on lio
	truncate -s 64M other.img
	lio_down
	wait_until 10 state_is waiting
	lio_up "$WORK/other.img"
	wait_until 30 path_is "$ROCE_A" refused
	assert_exit 0 'different disk: its serial' iser-attach status v
	sleep "$(scaled 1 30)"
	assert_equal "$(stat -c %b other.img)" 0
	LIO_SERIAL=$SERIAL lio_up "$WORK/disk.img"
	iser-attach rescan v || true
	check_resumes
	assert_equal "$(stat -c %b other.img)" 0
}

run_tests "$@"
