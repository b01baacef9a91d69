#!/bin/bash
# Disks that share an identity, and one disk under several target names, on tgt.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"

UNIQUE=scsi_id=0123456789abcdef0123,scsi_sn=unique

# serve FILE SIZE [SETTINGS]   on a tgtd of its own; adds to URLS, PORTALS and PIDS
serve() {
	tgtd_start
	tgtd_add_disk "$1" "$2"
	[[ ! ${3:-} ]] || tgtd_set_disk 1 "$3"
	URLS+=("$TGT_URL/1") PORTALS+=("127.0.0.1:$TGT_PORT") PIDS+=("$TGT_PID")
}

attach_both() { # [OPTION...]
	daemon_use
	attach_socket db "${URLS[0]}" --portal "${PORTALS[1]}" "$@" 2> warnings
	wait_until 10 volume_shows db 'all(.paths[]; .state != "connecting")'
}

second_path_is() { # JQ_CONDITION
	volume_shows db ".paths[1] | $1"
}

check_blank_disks_are_not_merged() { # [SETTINGS]
	serve disk1.img 8M "$@"
	serve disk2.img 8M "$@"
	attach_both
	# This changes nothing, and so shows nothing.
	socket_io db 'write -P 0 0 4k' > /dev/null
	sleep 0.1
	ask db 'start write '{0..63}' 1 W' > /dev/null
	wait_until 10 second_path_is '.state == "refused"'
	cmp -n 256K <(letters W 64) disk1.img
	cmp -n 8M /dev/zero disk2.img
	has_event db alarm 'another disk'
	daemon_crash
	wait_until 10 second_path_is '.state == "refused"'
}

test_a_write_disproves_a_path_with_the_same_default_identity() {
	check_blank_disks_are_not_merged
}

test_a_write_disproves_a_path_to_a_clone_with_a_unique_identity() {
	check_blank_disks_are_not_merged $UNIQUE
}

lose_first_path() {
	pause_process "${PIDS[0]}"
	defer kill -CONT "${PIDS[0]}"
}

# The second path is refused. With the first one gone, it must not get a write all the same.
assert_second_disk_is_left_alone() {
	lose_first_path
	ask db 'write 9 1 N' > answer &
	wait_until 15 volume_shows db '.paths[0].state != "up"'
	sleep 4
	kill -CONT "${PIDS[0]}"
	wait $!
	assert_block 1 9 N
	cmp -n 8M /dev/zero disk2.img
}

test_a_disk_of_another_size_stays_refused_when_the_first_is_away() {
	serve disk1.img 8M $UNIQUE
	serve disk2.img 16M $UNIQUE
	attach_both --ping-timeout 500ms --fence-delay 50ms
	assert_second_disk_is_left_alone
	volume_shows db '.size_bytes == 8 * 1048576'
}

test_a_rescan_does_not_make_a_disproved_path_fit_for_failover() {
	serve disk1.img 8M
	serve disk2.img 8M
	attach_both --ping-timeout 500ms --fence-delay 50ms
	ask db 'write 500 1 W'
	wait_until 10 second_path_is '.state == "refused"'
	iser-attach rescan db
	assert_second_disk_is_left_alone
}

test_a_disproved_path_does_not_become_the_disk_by_answering_first() {
	serve disk1.img 8M
	serve disk2.img 8M
	attach_both
	ask db 'write 500 1 W'
	wait_until 10 grep -qr '"disproved_paths": *2' state/paths
	iser-attach detach db
	echo '{"version": 1, "proved_paths": 1, "disproved_paths": 2}' > expected
	assert_equal "$(jq -cS . state/paths/*)" "$(jq -cS . expected)"
	cp expected state/paths/*
	lose_first_path
	(sleep 1 && kill -CONT "${PIDS[0]}") &
	attach_socket db "${URLS[0]}" --portal "${PORTALS[1]}"
	assert_equal "$(ask db 'read 500 1')" 'read 500 1: W'
	wait_until 10 second_path_is '.state == "refused"'
}

test_other_contents_disprove_a_path_with_no_write() {
	letters A 16 > disk1.img
	letters B 16 > disk2.img
	serve disk1.img 8M
	serve disk2.img 8M
	attach_both --read-only
	wait_until 10 second_path_is '.state == "refused"'
	assert_equal "$(ask db 'start read '{0..15}' 1' | grep -c ': A')" 16
}

test_our_reservation_disproves_a_path_and_is_kept() {
	serve disk1.img 8M
	serve disk2.img 8M
	attach_both --exclusive
	wait_until 15 has_event db alarm 'does not show our reservation'
	ask db 'write 0 1 W'
	volume_shows db '.reservation == "held" and .paths[1].state != "up"'
}

test_sizes_must_agree_until_both_have_grown() {
	serve disk1.img 8M $UNIQUE
	serve disk1.img 16M $UNIQUE
	attach_both
	wait_until 10 second_path_is '.state == "refused" and (.last_error | test("bytes here"))'
	volume_shows db '.size_bytes == 8 * 1048576'
	TGT_SOCKET=$WORK/tgtd-${PORTALS[0]#*:}
	tgtd_remove_disk 1
	tgtd_add_disk disk1.img 16M
	tgtd_set_disk 1 $UNIQUE
	wait_until 15 volume_shows db '.size_bytes == 16 * 1048576 and .state == "up"'
}

test_a_path_waits_for_proof_which_is_then_stored() {
	serve disk1.img 8M
	serve disk1.img 8M
	attach_both
	grep -q 'kept for failover' warnings
	volume_shows db '.state == "up" and .paths[1].unproved'
	# A write that changes nothing shows nothing.
	ask db 'zero 0 1' 'start read '{0..99}' 1' > /dev/null
	second_path_is '.unproved and .commands < 50'
	cmp -n 8M /dev/zero disk1.img
	ask db 'write 5 1 W'
	wait_until 10 second_path_is '.unproved | not'
	wait_until 10 grep -q '"proved_paths": *3' state/volumes/db.json
	daemon_crash
	wait_until 10 volume_shows db '.state == "up" and (.paths[1].unproved | not)'
}

test_our_reservation_proves_a_path() {
	tgtd_start
	tgtd_add_disk disk1.img 8M
	URLS=("$TGT_URL/1") PORTALS=('' "127.0.0.1:$(free_port)")
	tgt_admin --op new --mode portal --param "portal=${PORTALS[1]}"
	attach_both --exclusive
	wait_until 10 has_event db proof reservation
}

check_twins_are_two_volumes() { # [SETTINGS]
	letters A > disk1.img
	letters B > disk2.img
	serve disk1.img 8M "$@"
	serve disk2.img 8M "$@"
	daemon_use
	attach_socket one "${URLS[0]}"
	letters C > image
	iser-attach copy image "${URLS[1]}"
	attach_socket two "${URLS[1]}"
	iser-attach restart
	ask one 'write 1 1 X'
	ask two 'write 1 1 Y'
	assert_block 1 1 X
	assert_block 2 1 Y
	# Each still has one writer, whatever its address is called and whether or not its twin is here.
	iser-attach detach one
	assert_exit 7 'as two' attach_socket again "${URLS[1]/127.0.0.1/localhost}"
	attach_socket one "${URLS[0]/127.0.0.1/localhost}"
}

test_two_disks_with_one_default_identity_are_two_volumes() {
	check_twins_are_two_volumes
}

test_two_disks_with_one_unique_identity_are_two_volumes() {
	check_twins_are_two_volumes $UNIQUE
}

test_blank_twins_are_two_volumes_on_the_users_word() {
	serve disk1.img 8M
	serve disk2.img 8M
	daemon_use
	attach_socket one "${URLS[0]}"
	letters C > image
	assert_exit 7 'add --distinct-disk' attach_socket two "${URLS[1]}"
	assert_exit 7 'add --distinct-disk' iser-attach copy image "${URLS[1]}"
	assert_exit 7 'as one.*read-only$' attach_socket again "${URLS[0]}" --distinct-disk
	attach_socket two "${URLS[1]}" --distinct-disk
	# While both are blank, a new address may be either.
	iser-attach detach one
	assert_exit 7 'as two' attach_socket again "${URLS[1]/127.0.0.1/localhost}"
	assert_exit 7 'as two' attach_socket again "${URLS[0]}" --portal "${PORTALS[1]}"
	iser-attach detach two
	attach_socket two "${URLS[1]}"
	attach_socket one "${URLS[0]}"
	iser-attach restart
	ask one 'write 1 1 X'
	ask two 'write 1 1 Y'
	assert_block 1 1 X
	assert_block 2 1 Y
}

test_a_twin_at_a_new_address_is_the_same_twin_after_a_restart() {
	letters A > disk1.img
	serve disk1.img 8M
	serve disk2.img 8M
	daemon_use
	attach_socket one "${URLS[0]}"
	attach_socket two "${URLS[1]}"
	iser-attach detach two
	attach_socket two "${URLS[1]/127.0.0.1/localhost}"
	iser-attach restart
	ask one 'write 1 1 X'
	ask two 'write 1 1 Y'
	assert_exit 7 'as two' attach_socket again "${URLS[1]}"
	assert_exit 7 'as two' attach_socket again "${URLS[1]/127.0.0.1/localhost}" --distinct-disk
}

# Target 2 has the same file as its LUN 7.
serve_under_two_names() {
	serve_behind_relay tgtd
	tgtd_set_disk 1 $UNIQUE
	tgt_admin --op new --mode target --tid 2 --targetname "$TGT_IQN-b"
	tgt_admin --op new --mode logicalunit --tid 2 --lun 7 --backing-store "$WORK/disk1.img"
	tgt_admin --op update --mode logicalunit --tid 2 --lun 7 --params $UNIQUE
	tgt_admin --op bind --mode target --tid 2 --initiator-address ALL
}

test_a_write_is_fenced_under_the_name_that_it_was_sent_to() {
	serve_under_two_names
	attach_socket db "${RELAYED[1]}" --portal "$TGT_URL-b/7" --no-discover-paths --fence-delay 50ms
	iser-attach restart
	wait_until 10 volume_shows db ".state == \"up\" and .paths[1].target == \"$TGT_IQN-b\""
	relay_order outage O
	ask db 'write 0 1 O' 'write 0 1 N'
	relay_has_seen ' held$'
	assert_lacks "$(event_messages db fence)" resetting
	relay_release
	assert_block 1 0 N
}

test_a_path_with_another_scheme_or_credentials_is_refused() {
	assert_exit 2 'another scheme' iser-attach "iser://127.0.0.1/$TGT_IQN/1" \
		--portal "iscsi://127.0.0.2/$TGT_IQN-b/1"
	assert_exit 2 'same credentials' iser-attach "iser://127.0.0.1/$TGT_IQN/1" \
		--portal "iser://me%hidden123456@127.0.0.2/$TGT_IQN-b/1"
}

run_tests "$@"
