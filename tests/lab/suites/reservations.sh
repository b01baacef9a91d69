#!/bin/bash
# Two hosts and one LUN: host A is on cable a, and host B, a second daemon, on cable b.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

on_b() {
	ISER_ATTACH_STATE_DIR=$WORK/state-b ISER_ATTACH_RUNTIME_DIR=$WORK/run-b "$@"
}

attach_b() { # OPTION...
	iser-attach "$URL_B" --name v --no-discover-paths --initiator-name "$OTHER_IQN" \
		--fuse "$WORK/luns" "$@"
}

check_preemption() { # TARGET
	local key
	serve "$1"
	defer on_b stop_daemon
	attach --exclusive --connections 2
	assert_equal "$(status_of reservation)" held
	key=$(status_of reservation_key)
	mount_ext4
	writer_start
	assert_exit 7 "${key#0x}" on_b attach_b --exclusive

	cable a loss 100%
	wait_until 10 state_is waiting
	on_b attach_b --preempt
	cp disk.img preempted.img
	cable a
	wait_until 30 state_is failed
	assert_equal "$(status_of reservation)" lost
	wait_until 10 has_ended "$WRITER"
	assert_match "$(< writer.log)" 'Input/output error|Read-only'
	iser-attach rescan v || true
	cmp disk.img preempted.img
	assert_equal "$(status_of state)" failed

	DEVICE=luns/v round_trip 60 disk.img
	assert_equal "$(on_b status_of reservation)" held
	unmount
	iser-attach detach --force v
	on_b detach
	# B released it, so A may have it again, and its journal makes the filesystem whole.
	attach --exclusive
	mount "$DEVICE" mnt
	finish_ext4
}

test_preemption_on_lio() {
	check_preemption lio
}

test_preemption_on_tgt() {
	not_in_ci
	check_preemption tgt
}

check_survival() { # TARGET
	serve "$1"
	defer on_b stop_daemon
	attach --exclusive
	mount_ext4
	writer_start
	cable a loss 100%
	wait_until 10 state_is waiting
	cable a
	wait_for_growth 30 counter writes
	iser-attach restart
	wait_for_growth 15 counter writes
	assert_equal "$(status_of reservation)" held
	assert_exit 7 reserved on_b attach_b --exclusive
	writer_stop
	finish_ext4
}

test_reservation_survives_reconnect_and_restart_on_lio() {
	check_survival lio
}

test_reservation_survives_reconnect_and_restart_on_tgt() {
	check_survival tgt
}

test_an_evicted_host_stays_out_when_lio_restarts() {
	local LIO_SERIAL=$RANDOM-$RANDOM
	serve lio 8M
	defer on_b stop_daemon
	attach --exclusive --fuse "$WORK/luns-a"
	assert_equal "$(status_of reservation_persistent)" true
	cable a loss 100%
	on_b attach_b --preempt
	DEVICE=luns/v round_trip 1 disk.img
	cp disk.img preempted.img
	grep -q "initiator_node=$OTHER_IQN" "/etc/target/pr/aptpl_$LIO_SERIAL"

	# A is back first.
	cable b loss 100%
	lio_up "$WORK/disk.img"
	cable a
	assert_exit 1 'Input/output error' \
		timeout 60 dd if=/dev/zero of="$DEVICE" bs=1M seek=1 count=1 conv=notrunc
	assert_equal "$(status_of reservation)" lost
	cmp disk.img preempted.img
	cable b
	DEVICE=luns/v round_trip 2 disk.img
	assert_equal "$(on_b status_of reservation)" held
}

test_lio_without_its_directory_for_keys_is_named() {
	serve lio
	defer mkdir -p /etc/target/pr
	rm -r /etc/target/pr
	assert_exit 1 'directory /etc/target/pr' iser-attach "$URL" --exclusive --no-discover-paths
}

run_tests "$@"
