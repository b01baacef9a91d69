#!/bin/bash
# Each key strategy on real verbs, with a target that invalidates keys and one that does not.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

# Sets $INVALIDATIONS to how many keys the target invalidated.
check_strategy() { # TARGET STRATEGY
	[[ $2 == region ]] ||
		only_on_request "on a busy host connections that use windows are lost now and then"
	serve "$1" "$(scaled 16M 256M)"
	attach --keys "$2"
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
	not_in_ci
	check_strategy lio region
	assert_equal "$INVALIDATIONS" 0
}

test_tgt_with_a_region() {
	not_in_ci
	check_strategy tgt region
	assert_equal "$INVALIDATIONS" 0
}

test_bound_windows_are_freed_with_a_lost_connection() {
	not_in_ci
	serve lio
	attach --keys window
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
	not_in_ci
	serve siw
	assert_exit 8 'no type 2 memory windows' iser-attach "$URL" --keys window
	attach
	assert_equal "$(path_status "$IWARP" key_strategy)" region
	detach
}

run_tests "$@"
