#!/bin/bash
# Two paths under verified writes on ext4: pulled cables, ALUA, draining, and removed devices.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

write_on_two_paths() { # [OPTION...]
	attach --portal "$PORTAL_B" "$@"
	wait_until 15 state_is up
	mount_ext4
	writer_start
}

# Prints "MEMORY_KIB DESCRIPTORS THREADS QUEUE_PAIRS".
resources() {
	local pid descriptors threads
	pid=$(daemon_pid)
	descriptors=("/proc/$pid"/fd/*) threads=("/proc/$pid"/task/*)
	[[ $(< "/proc/$pid/status") =~ RssAnon:[[:space:]]*([0-9]+) ]]
	echo "${BASH_REMATCH[1]} ${#descriptors[@]} ${#threads[@]} $(queue_pair_count)"
}

check_pause() { # TARGET
	serve "$1"
	write_on_two_paths
	cable a loss 100%
	wait_until 15 path_is "$ROCE_A" down
	wait_for_growth 15 counter writes
	writer_stop
	report "longest pause $PAUSE_MS ms"
	assert_below "$PAUSE_MS" 5000 "milliseconds of pause"
	# This is what keeps the pause under 2 s: the ping's whole timeout is not waited for.
	# tgt's side of Soft-RoCE may give the connection up even sooner.
	[[ $1 == tgt && $PAUSE_MS -lt 2000 ]] ||
		assert_match "$(iser-attach events v)" 'while (it did on another path|another path does)'
	cable a
	finish_ext4
}

test_pulled_cable_on_lio() {
	check_pause lio
}

test_pulled_cable_on_iser_target() {
	check_pause ours
}

test_pulled_cable_on_tgt() {
	check_pause tgt
}

pull_and_mend() { # CABLE ADDRESS
	cable "$1" loss 100%
	wait_until 15 path_is "$2" 'down|connecting'
	cable "$1"
	wait_until 60 path_is "$2" 'up|held'
}

# A short timeout makes the rounds quick.
test_many_pulls_leak_nothing() {
	local pulls round before after
	pulls=$(scaled 2 100)
	serve lio
	write_on_two_paths --ping-timeout 700ms
	for ((round = 1; round <= pulls; round++)); do
		if ((round % 2)); then pull_and_mend a "$ROCE_A"; else pull_and_mend b "$ROCE_B"; fi
		((round != $(scaled 1 10))) || before=$(resources)
	done
	after=$(resources)
	writer_stop
	report "$pulls pulls: longest pause $PAUSE_MS ms;" \
		"KiB, descriptors, threads and queue pairs went from $before to $after"
	assert_equal "${after#* }" "${before#* }"
	assert_equal "${after##* }" 2
	assert_below "${after%% *}" $((${before%% *} + 2048)) "KiB of memory"
	finish_ext4
}

test_first_good_path_is_enough_and_the_other_joins() {
	serve lio
	cable a loss 100%
	attach --portal "$PORTAL_B"
	assert_equal "$(status_of state)" degraded
	round_trip 1 disk.img
	cable a
	wait_until 30 state_is up
	detach
}

test_discovered_portals_carry_io() {
	needs_iwarp
	serve lio
	DEVICE=$(iser-attach "$URL" --name v)
	wait_until 15 prints_above 2 lio_session_count
	wait_until 15 state_is up
	mount_ext4
	writer_start
	wait_for_growth 15 path_status "$ROCE_B" commands
	wait_for_growth 15 path_status "$IWARP" commands
	writer_stop
	finish_ext4
}

# Lets I/O go on for a while, during which the path must carry none of it.
assert_unused() { # ADDRESS
	local commands writes
	commands=$(path_status "$1" commands) writes=$(counter writes)
	wait_until 15 prints_above $((writes + 100)) counter writes
	# Of the 200 commands, none; but a path on standby is still examined now and then.
	assert_below "$(path_status "$1" commands)" $((commands + 20)) "commands on $1"
}

test_disabled_path_drains_and_returns() {
	serve lio
	write_on_two_paths
	iser-attach path disable v "$PORTAL_B"
	path_is "$ROCE_B" disabled
	assert_unused "$ROCE_B"
	assert_exit 7 'no other path' iser-attach path disable v "$ROCE_A:$LIO_PORT"
	iser-attach path enable v "$PORTAL_B"
	wait_for_growth 15 path_status "$ROCE_B" commands
	writer_stop
	finish_ext4
}

# Moves cable b's portal to a portal group of its own, in the ALUA group "b".
split_lio() {
	local second=${LIO_TPG%1}2 group=$LIO_STORES/disk0/alua/b setting
	rmdir "$LIO_TPG/np/$PORTAL_B"
	mkdir -p "$second/lun/lun_0" "$second/np/$PORTAL_B" "$group"
	ln -s "$LIO_STORES/disk0" "$second/lun/lun_0/disk"
	echo 2 > "$group/tg_pt_gp_id"
	echo b > "$second/lun/lun_0/alua_tg_pt_gp"
	for setting in attrib/{authentication=0,demo_mode_write_protect=0,generate_node_acls=1} \
		"np/$PORTAL_B/iser=1" enable=1; do
		echo "${setting#*=}" > "$second/${setting%=*}"
	done
}

set_alua() { # GROUP optimized|non-optimized|standby
	local -A codes=([optimized]=0 [non-optimized]=1 [standby]=2)
	echo "${codes[$2]}" > "$LIO_STORES/disk0/alua/$1/alua_access_state"
}

test_alua_states_are_followed() {
	serve lio
	split_lio
	set_alua b standby
	attach --portal "$PORTAL_B"
	wait_until 15 path_is "$ROCE_B" standby
	mount_ext4
	writer_start
	assert_unused "$ROCE_B"

	set_alua b optimized
	set_alua default_tg_pt_gp standby
	wait_until 15 path_is "$ROCE_A" standby
	assert_unused "$ROCE_A"

	set_alua default_tg_pt_gp optimized
	set_alua b non-optimized
	wait_until 30 path_is "$ROCE_A" up
	assert_unused "$ROCE_B"
	writer_stop
	finish_ext4
}

restore_device() {
	[[ -d /sys/class/infiniband/rxe_host_b ]] || rdma link add rxe_host_b type rxe netdev host_b
}

test_removed_device_is_released_and_used_again() {
	serve lio
	tgt_down
	write_on_two_paths
	defer restore_device
	rdma link delete rxe_host_b &
	wait_until 10 has_ended $!
	wait $!
	wait_until 10 state_is degraded
	wait_for_growth 15 counter writes
	restore_device
	wait_until 30 path_is "$ROCE_B" 'up|held'
	iser-attach path disable v "$ROCE_A:$LIO_PORT"
	wait_for_growth 15 path_status "$ROCE_B" commands
	writer_stop
	finish_ext4
}

run_tests "$@"
