#!/bin/bash
# One writer for each LUN, and what a writer does about the one before it.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"
# shellcheck source=tests/lib/faults.sh
. "$SOURCE/tests/lib/faults.sh"
# shellcheck source=tests/lib/writers.sh
. "$SOURCE/tests/lib/writers.sh"

HOST=iqn.2026-01.com.example:host

fence_events() {
	iser-attach events "$1" | matches 'in doubt'
}

# check_the_next_attach_fences [OPTION...]   by logging in with the earlier ISID, not by a LUN reset
check_the_next_attach_fences() {
	serve_behind_relay iser-target
	leave_a_late_write daemon
	attach_socket db "${DIRECT[1]}" --no-discover-paths "$@"
	ask db 'write 0 1 N' flush
	assert_match "$(fence_events db)" 'no write is in doubt'
	assert_lacks "$(fence_events db)" resetting
	assert_the_late_write_is_fenced
}

test_a_refused_second_writer_leaves_the_first_unharmed() {
	target_start disk.img --size 16M
	daemon_use
	attach_socket first "$TARGET_URL"
	assert_exit 7 'attached for writing as first' \
		attach_socket second "${TARGET_URL/127.0.0.1/localhost}" --exclusive
	socket_io first 'write -P 7 0 4k' flush 'read -P 7 0 4k'
}

test_a_weak_identity_has_one_writer_under_any_spelling() {
	tgtd_start
	tgtd_add_disk disk.img 16M
	daemon_use
	attach_socket first "$TGT_URL/1"
	assert_exit 7 'serial of its own' attach_socket second "${TGT_URL/127.0.0.1/localhost}/1"
}

test_the_wrong_disk_is_refused_before_it_is_preempted() {
	target_start disk.img --size 16M
	daemon_use
	attach_socket holder "$TARGET_URL" --exclusive
	echo data > image
	assert_exit 6 "not 'another'" iser-attach copy image "$TARGET_URL" \
		--initiator-name $HOST --exclusive --preempt --identity another
	socket_io holder 'write -P 7 0 4k' flush
}

test_a_clean_detach_leaves_nothing_to_fence() {
	target_start disk.img --size 16M
	daemon_use
	attach_socket db "$TARGET_URL"
	socket_io db 'write -P 1 0 4k'
	assert_match "$(ls state/writers)" '\.json'
	iser-attach detach db
	assert_equal "$(ls state/writers)" ''
}

test_a_write_in_doubt_is_fenced_by_the_next_attach() {
	check_the_next_attach_fences
}

test_other_isids_need_no_lun_reset() {
	check_the_next_attach_fences --connections 2
}

run_tests "$@"
