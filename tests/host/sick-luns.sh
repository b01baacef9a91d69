#!/bin/bash
# A LUN that is swapped under a live session, or that reports the loss of an acknowledged write.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"
. "$(dirname "$0")/../lib/writers.sh"

READ='command 88/' WRITE='command 8a/' INQUIRY='command 12/'

# tgt tells no session of this. The new disk has its own identity before any command can reach it.
swap_disk() { # [SIZE]
	tgtd_remove_disk 1
	tgtd_add_disk disk2.img "${1:-64M}" 1
	tgtd_set_disk 1 scsi_id=stranger,scsi_sn=stranger
}

assert_stranger_is_untouched() {
	assert_equal "$(stat -c %b disk2.img)" 0
}

# Twice as long as an identity is trusted for.
outwait_the_identity() {
	sleep 1
}

test_a_lun_swapped_in_an_idle_spell_gets_no_write() {
	serve_behind_relay tgtd
	attach_socket db "${RELAYED[1]}" --no-discover-paths --connections 2 --queues 2 \
		--no-path-timeout 500ms
	ask db 'write 0 1 I'
	swap_disk
	outwait_the_identity
	assert_exit 1 failed ask db 'start write '{0..7}' 1 W' 'client 1' 'start write '{8..15}' 1 W'
	assert_stranger_is_untouched
	assert_equal "$(relay_count "$WRITE")" 1
	wait_until 10 volume_shows db '.paths[0].state == "refused"'
	assert_match "$(iser-attach status db)" stranger
}

test_reads_do_not_vouch_for_a_swapped_lun_and_zeroing_is_a_write() {
	serve_behind_relay tgtd
	letters T 16 > disk2.img
	attach_socket db "${RELAYED[1]}" --no-discover-paths --no-path-timeout 500ms
	swap_disk
	for _ in {1..10}; do
		ask db 'read 0 1' || true
		sleep 0.1
	done
	assert_exit 1 failed ask db 'zero 0 16'
	cmp -n 64K disk2.img <(letters T 16)
}

test_a_copy_that_waits_for_its_input_notices_a_swap() {
	serve_behind_relay tgtd
	writer_open copy "${RELAYED[1]}" --no-path-timeout 500ms --length 1M
	writer_begin_write I
	wait_until 10 block_is 1 127 I
	swap_disk
	outwait_the_identity
	writer_begin_write W
	if job_finish "$WRITER"; then fail 'the copy succeeded'; fi
	assert_stranger_is_untouched
}

write_steadily() { # VOLUME
	repeated 50 'write %g 1 W'
	while ask "$1" "${STEPS[@]}"; do :; done
}

test_identity_is_checked_again_under_load_but_not_for_every_write() {
	local inquiries
	serve_behind_relay tgtd
	attach_socket db "${RELAYED[1]}" --no-discover-paths
	in_background write_steadily db > /dev/null
	wait_until 10 relay_has_seen "$WRITE" 50
	inquiries=$(relay_count "$INQUIRY")
	wait_until 20 relay_has_seen "$INQUIRY" $((inquiries + 4))
	wait_until 20 relay_has_seen "$WRITE" 500
	(($(relay_count "$INQUIRY") * 2 < $(relay_count "$WRITE"))) || fail 'most writes were checked'
	assert_equal "$(volume_counter db '.errors + .reconnects')" 0
}

test_writes_go_on_once_the_right_lun_is_back() {
	serve_behind_relay tgtd
	attach_socket db "${RELAYED[1]}" --no-discover-paths
	swap_disk 32M
	outwait_the_identity
	ask_in_background write.log db 'write 0 1 W'
	wait_until 10 volume_shows db '.state != "up" and .waiting_requests == 1'
	tgtd_remove_disk 1
	tgtd_add_disk disk1.img 64M 1
	tgtd_set_disk 1 scsi_id=id1,scsi_sn=serial1
	job_finish "$JOB"
	assert_block 1 0 W
	assert_stranger_is_untouched
}

alarm_count() {
	event_messages db alarm | wc -l
}

attach_and_write() { # OPTION...
	serve_behind_relay tgtd 2
	attach_socket db "${RELAYED[1]}" --no-discover-paths "$@"
	ask db 'write 0 1 I'
}

# meet_deferred_error OPCODE COMMAND...   which must itself succeed
meet_deferred_error() {
	local errors alarms
	errors=$(relay_count deferred) alarms=$(alarm_count)
	relay_order defer "$1"
	"${@:2}"
	wait_until 10 relay_has_seen deferred $((errors + 1))
	wait_until 10 prints_above "$alarms" alarm_count
}

assert_one_flush_fails() { # [STEP...] that come first
	assert_exit 1 'flush: failed' ask db "$@" flush
	ask db flush
}

test_a_deferred_error_in_a_rescan_fails_the_next_flush() {
	local opcode
	attach_and_write
	# TEST UNIT READY, INQUIRY, READ CAPACITY and MODE SENSE.
	for opcode in 00 12 9e 1a; do
		meet_deferred_error $opcode iser-attach rescan db
		assert_one_flush_fails
	done
}

test_a_deferred_error_in_a_reconnect_fails_the_next_flush() {
	attach_and_write
	meet_deferred_error any relay_order cut
	assert_one_flush_fails
}

test_a_read_or_write_that_meets_a_deferred_error_is_sent_again() {
	attach_and_write
	meet_deferred_error 88 assert_exit 0 ': I' ask db 'read 0 1'
	assert_equal "$(relay_count "$READ")" 2
	assert_one_flush_fails
	meet_deferred_error 8a ask db 'write 1 1 W'
	assert_block 1 1 W
	assert_one_flush_fails
}

test_a_deferred_error_in_the_check_before_a_write_is_not_lost() {
	attach_and_write
	outwait_the_identity
	meet_deferred_error any ask db 'write 1 1 W'
	assert_block 1 1 W
	assert_one_flush_fails
}

test_a_flush_that_meets_a_deferred_error_fails() {
	attach_and_write
	meet_deferred_error any assert_one_flush_fails
}

test_a_deferred_error_reaches_every_queue_and_no_other_volume() {
	local client
	attach_and_write --queues 2
	attach_socket other "${RELAYED[2]}" --no-discover-paths --queues 2
	for client in 0 1; do
		meet_deferred_error 00 iser-attach rescan db
		ask other 'write 0 1 I' flush
		assert_one_flush_fails 'client 0' 'client 1' "client $client"
	done
}

test_a_deferred_error_outlasts_a_restart_and_a_crash() {
	attach_and_write
	meet_deferred_error 00 iser-attach rescan db
	iser-attach restart
	assert_one_flush_fails
	meet_deferred_error 00 iser-attach rescan db
	daemon_crash
	assert_one_flush_fails
	daemon_crash
	ask db flush
}

test_a_copy_that_meets_a_deferred_error_fails() {
	serve_behind_relay tgtd
	relay_order defer 8a
	assert_exit 1 . write_once copy "${RELAYED[1]}" W
	relay_has_seen deferred
}

test_a_deferred_error_outlasts_a_stop_of_the_daemon() {
	attach_and_write
	meet_deferred_error 00 iser-attach rescan db
	daemon_terminate
	daemon_return
	assert_one_flush_fails
}

test_a_deferred_error_that_a_reader_meets_fails_the_writers_flush() {
	attach_and_write
	attach_socket reader "${RELAYED[1]}" --no-discover-paths --read-only --connections 2
	relay_order defer 00
	iser-attach rescan reader
	assert_one_flush_fails
}

run_tests "$@"
