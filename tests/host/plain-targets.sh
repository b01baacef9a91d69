#!/bin/bash
# Targets that lack what most have. The relay disguises tgt as each.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"

# serve_as 'LUN...' ORDER...   diskN.img is LUN N, and starts with a block of D. Sets BASE.
serve_as() {
	local lun order
	[[ -x $FAULTS/fault-relay ]] || skip "the tests have not been built"
	tgtd_start
	for lun in $1; do
		letters D > "disk$lun.img"
		tgtd_add_disk "disk$lun.img" 32M "$lun"
	done
	relay_start "$TGT_PORT" iscsi
	for order in "${@:2}"; do relay_order "$order"; done
	BASE=iscsi://127.0.0.1:$RELAY_PORT/$TGT_IQN
	daemon_use
}

assert_works() { # VOLUME LUN
	assert_equal "$(ask "$1" 'read 0 1')" 'read 0 1: D'
	ask "$1" 'write 1 300 W' flush
	cmp -n $((300 * 4096)) <(letters W 300) "disk$2.img" 0 4096
}

assert_attaches() { # LUN
	attach_socket db "$BASE/$1" --no-discover-paths
	assert_works db "$1"
	iser-attach detach db
}

assert_all_attach() { # LUN...
	local lun
	iser-attach "$BASE" --name db --socket "$WORK/db" --no-discover-paths
	assert_equal "$(iser-attach list --json | jq length)" $#
	for lun; do
		ln -s "db-$lun" "db-$lun.sock"
		assert_works "db-$lun" "$lun"
	done
}

discovered_luns() {
	iser-attach discover "${BASE%/*}" | grep -oP "$TGT_IQN/\K\d+" | xargs
}

test_no_lun_0_is_needed_to_attach() {
	serve_as '7 300' 'only 7' 'only 300'
	assert_attaches 7
	assert_attaches 300
	assert_exit 6 'LUN 0 does not exist' iser-attach cat "$BASE/0"
	assert_exit 6 'LUN 301 does not exist' iser-attach cat "$BASE/301"
}

test_no_lun_0_is_needed_to_list_the_disks() {
	serve_as '7 300' 'only 7' 'only 300'
	assert_equal "$(discovered_luns)" '7 300'
	assert_all_attach 7 300
}

test_a_lun_is_addressed_as_it_is_listed() {
	serve_as '1 2' flat
	assert_attaches 1
	assert_equal "$(discovered_luns)" '1 2'
	assert_all_attach 1 2
}

test_a_flat_lun_is_found_with_no_lun_0_and_after_a_lost_connection() {
	serve_as 1 flat 'only 1'
	assert_equal "$(discovered_luns)" 1
	attach_socket db "$BASE/1" --no-discover-paths
	relay_order cut
	assert_works db 1
}

# Logical unit addressing, two levels, and extended flat addressing.
test_a_lun_of_any_method_goes_by_the_number_that_linux_gives_it() {
	local pair
	serve_as 1
	for pair in 8001:32769 40104001:1073823760 d200fffe:4294889984; do
		relay_order "address $(printf %-16s "${pair%:*}" | tr ' ' 0)"
		assert_equal "$(discovered_luns)" "${pair#*:}"
		attach_socket db "$BASE/${pair#*:}" --no-discover-paths
		daemon_crash
		assert_works db 1
		iser-attach detach db
	done
	assert_exit 6 'LUN 65537 does not exist' iser-attach cat "$BASE/65537"
}

test_a_lun_that_has_no_number_is_named() {
	serve_as 1 'address 0001000200030000'
	assert_exit 6 'no disk that a URL can name.*0001000200030000' iser-attach discover "$BASE"
	tgtd_add_disk disk2.img 1M 2
	assert_exit 0 'more than four bytes.*0001000200030000' iser-attach discover "${BASE%/*}"
	relay_order 'address 4002000000000000'
	assert_exit 0 'has the number of.*4002000000000000' iser-attach discover "${BASE%/*}"
}

# 300 is 0x12c, and 44 is 0x2c.
test_an_empty_list_hides_no_lun_and_yields_no_wrong_one() {
	serve_as '44 45 300' unlisted
	assert_attaches 44
	assert_attaches 300
	assert_exit 6 'LUN 301 does not exist' iser-attach cat "$BASE/301"
	relay_order narrow
	assert_exit 6 'LUN 300 does not exist' iser-attach cat "$BASE/300"
}

check_the_short_form_is_found() { # ORDER
	serve_as 1 "$1 "{88,8a,93}
	attach_socket db "$BASE/1" --no-discover-paths
	ask db 'start write '{1..16}' 1 X'
	assert_works db 1
	ask db 'zero 2 8000'
	cmp -n 8M /dev/zero disk1.img 0 8192
	relay_has_seen 'command 41/'
	assert_equal "$(event_messages db ability)" ''
	assert_equal "$(volume_counter db .errors)" 0
}

test_a_long_command_may_be_refused_for_a_field() {
	check_the_short_form_is_found refuse
}

test_a_long_command_may_be_refused_for_no_reason() {
	check_the_short_form_is_found balk
}

test_a_question_that_is_always_aborted_is_asked_in_its_other_form() {
	serve_as 1 'abort '{9e,1a}
	attach_socket db "$BASE/1" --no-discover-paths
	assert_works db 1
	relay_has_seen 'command 5a/'
	has_event db ability 'READ CAPACITY .16.'
	has_event db ability 'MODE SENSE .6.'
}

test_flushing_stops_only_where_no_cache_was_told_of() {
	serve_as 1 'refuse '{35,91}
	attach_socket db "$BASE/1" --no-discover-paths
	assert_exit 1 failed ask db 'write 1 1 W' flush
	relay_order 'refuse 1a'
	relay_order 'refuse 5a'
	iser-attach rescan db
	assert_exit 1 failed ask db 'write 1 1 W' flush
	iser-attach detach db --force
	attach_socket db "$BASE/1" --no-discover-paths
	assert_works db 1
	has_event db ability 'taken to have no cache'
}

test_a_disk_too_large_for_10_bytes_is_refused_in_those_words() {
	truncate -s 3T disk2.img || skip "no file of 3 TiB can be made here"
	serve_as 1 'lack '{88,8a,9e}
	tgtd_add_disk disk2.img +0 2
	assert_exit 1 'more blocks than 10-byte commands can reach' iser-attach cat "$BASE/2" --length 4k
}

# READ, WRITE, WRITE SAME, SYNCHRONIZE CACHE and READ CAPACITY of 16 bytes, and MODE SENSE of 6.
test_commands_of_10_bytes_are_enough() {
	local opcode
	serve_as 1 'lack '{88,8a,93,91,9e,1a}
	attach_socket db "$BASE/1" --no-discover-paths
	assert_equal "$(volume_field db .size_bytes)" $((32 << 20))
	assert_works db 1
	ask db 'zero 2 8000'
	assert_block 1 1 W
	cmp -n 8M /dev/zero disk1.img 0 8192
	for opcode in 25 28 2a 41 5a; do relay_has_seen "command $opcode/"; done
	assert_equal "$(relay_count 'command 8[8a]/')" 0
	assert_equal "$(volume_counter db .errors)" 0
}

test_a_long_capacity_does_not_promise_long_transfers() {
	serve_as 1 'lack '{88,8a,93,41}
	attach_socket db "$BASE/1" --no-discover-paths
	ask db 'start write '{1..16}' 1 X'
	assert_works db 1
	ask db 'zero 2 8000'
	cmp -n 8M /dev/zero disk1.img 0 8192
	has_event db ability 'zeros are sent as data'
}

test_write_protection_is_learnt_from_the_long_mode_sense() {
	serve_as 1 'lack 1a'
	tgtd_set_disk 1 readonly=1
	attach_socket db "$BASE/1" --no-discover-paths
	volume_shows db .read_only
}

test_a_stopped_disk_is_started_at_attach_and_under_io() {
	serve_as 1 stop
	attach_socket db "$BASE/1" --no-discover-paths
	assert_works db 1
	assert_equal "$(relay_count 'command 1b/')" 1
	relay_order stop
	assert_works db 1
	assert_equal "$(relay_count 'command 1b/')" 2
	assert_equal "$(volume_counter db .errors)" 0
}

# tgt cuts an extent's length to 32 bits, so it gives a hole of 2 TiB a length of 0.
test_a_hole_whose_length_wraps_is_still_found() {
	truncate -s 2T disk1.img disk2.img || skip "no file of 2 TiB can be made here"
	letters D >> disk2.img
	tgtd_start
	tgtd_add_disk disk1.img +0 1
	tgtd_add_disk disk2.img +0 2
	timeout 60 iser-attach copy "$TGT_URL/1" copy1.img
	timeout 60 iser-attach copy "$TGT_URL/2" copy2.img
	assert_equal "$(stat -c %s copy1.img)" $((2 << 40))
	tail -c 4096 copy2.img | cmp - <(letters D)
}

run_tests "$@"
