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

HOST=iqn.2026-01.com.example:host

digest() {
	printf '%s\0' "$@" | sha256sum | cut -c 1-32
}

has_io_in_flight() {
	(($(volume_field "$1" .in_flight) > 0))
}

fence_events() {
	iser-attach events "$1" | grep -E 'in doubt' || true
}

# Leaves a write with a target that has not answered it.
detach_with_a_write_in_doubt() {
	attach_socket db "$TARGET_URL"
	kill -STOP "$TARGET_PID"
	socket_io db 'write -P 1 0 4k' 2> /dev/null &
	wait_until 5 has_io_in_flight db
	iser-attach detach --force db
	kill -CONT "$TARGET_PID"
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
	iser-attach detach db
	assert_equal "$(ls state/writers)" ''
}

test_a_write_in_doubt_is_fenced_by_the_next_attach() {
	target_start disk.img --size 16M
	daemon_use
	detach_with_a_write_in_doubt
	attach_socket db "$TARGET_URL"
	socket_io db 'write -P 2 0 4k' 'read -P 2 0 4k'
	assert_match "$(fence_events db)" 'no write is in doubt'
	[[ $(fence_events db) != *resetting* ]] || fail 'a login with the same ISID would have done'
}

test_other_isids_mean_a_lun_reset() {
	target_start disk.img --size 16M
	daemon_use
	detach_with_a_write_in_doubt
	attach_socket db "$TARGET_URL" --connections 2
	socket_io db 'write -P 2 0 4k' 'read -P 2 0 4k'
	assert_match "$(fence_events db)" 'resetting the LUN.*no write is in doubt'
}

test_version_1_of_the_session_and_writer_files_is_understood() {
	target_start disk.img --size 16M --serial one
	daemon_use
	attach_socket db "$TARGET_URL" --read-only --initiator-name $HOST
	local designator key name=${TARGET_BASE##*/}
	designator=$(volume_field db .designator)
	iser-attach detach db
	key=$(digest $HOST "$name" '1 0' "127.0.0.1:$TARGET_PORT")
	mkdir -p state/writers
	cat > "state/sessions/$(digest $HOST "$name").json" <<- END
		{"version": 1, "isid_prefix": 2148676694, "slots": [{"key": "another", "paths": []},
		 {"key": "$key", "paths": [{"portal": "127.0.0.1:$TARGET_PORT", "group_tag": 1}]}]}
	END
	cat > "state/writers/$(digest "$designator" one).json" <<- END
		{"version": 1, "key": "$key", "isid_prefix": 2148676694, "slot": 1, "queues": 1}
	END
	attach_socket db "$TARGET_URL" --initiator-name $HOST
	socket_io db 'write -P 2 0 4k'
	assert_match "$(fence_events db)" 'no write is in doubt'
	[[ $(fence_events db) != *resetting* ]] || fail 'the saved ISIDs were not recognised'
}

run_tests "$@"
