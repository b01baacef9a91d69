#!/bin/bash
# Each key strategy on real verbs, with a target that invalidates keys and one that does not.
# With a packet that it resends, Soft-RoCE repeats the binds behind it, which ends the connection.
# It resends when a busy host delays an acknowledgement.
# lab: own guest LAB_CPUS=1
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

NO_RESENDS=(--ack-timeout 20s)

# Sets $INVALIDATIONS to how many keys the target invalidated.
check_strategy() { # TARGET STRATEGY
	serve "$1" "$(scaled 16M 256M)"
	attach --keys "$2" "${NO_RESENDS[@]}"
	assert_equal "$(path_status "$ROCE_A" key_strategy)" "$2"
	fio_verify_device
	assert_equal "$(counter reconnects)" 0
	INVALIDATIONS=$(path_status "$ROCE_A" remote_invalidations)
	detach
}

test_lio_invalidates_windows() {
	check_strategy lio window
	((INVALIDATIONS > 100))
}

test_we_invalidate_windows_for_tgt() {
	check_strategy tgt window
	assert_equal "$INVALIDATIONS" 0
}

test_lio_leaves_a_region_alone() {
	check_strategy lio region
	assert_equal "$INVALIDATIONS" 0
}

test_tgt_with_a_region() {
	not_in_ci
	check_strategy tgt region
	assert_equal "$INVALIDATIONS" 0
}

test_bound_windows_are_freed_with_a_lost_connection() {
	serve lio
	attach --keys window "${NO_RESENDS[@]}"
	mount_ext4
	writer_start
	cable a loss 100%
	wait_until 10 state_is waiting
	cable a
	wait_for_growth 30 counter writes
	writer_stop
	finish_ext4
	assert_equal "$(queue_pair_count)" 0
}

test_device_without_windows_gets_a_region() {
	serve siw
	assert_exit 8 'no type 2 memory windows' iser-attach "$URL" --keys window
	attach
	assert_equal "$(path_status "$IWARP" key_strategy)" region
	detach
}

run_tests "$@"
