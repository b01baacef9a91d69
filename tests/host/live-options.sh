#!/bin/bash
# set and reload: what changes while a volume is in use, and what has to wait.
# host: alone
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/in-use.sh"

configure() { # KEYS
	mkdir -p etc
	echo "volumes = ({ name = \"db\"; url = \"$URL\"; rdma = \"soft\"; $1 });" > etc/iser-attach.conf
}

sessions_are() { # COUNT
	(($(tgtd_session_count) == $1))
}

test_every_live_key_changes_under_verified_writes() {
	local setting
	serve_on_portals 2
	attach_socket db "$URL" --queues 2
	load_start db
	for setting in connections=3 queue-depth=4 exclusive=true ping-interval=1s ping-timeout=4s \
		command-timeout=20s fence-delay=2s no-path-timeout=30s connections=1 exclusive=false \
		queue-depth=112 discover-paths=false; do
		assert_equal "$(json_of .changed set db $setting)" true
		assert_equal "$(json_of .changed set db $setting)" false
		assert_equal "$(volume_field db ".options[\"${setting%=*}\"]")" "${setting#*=}"
		has_written_more db
	done
	load_stop
	setting=$(volume_field db .options)
	daemon_crash
	assert_equal "$(volume_field db .options)" "$setting"
	ask db 'write 0 1 N'
}

test_the_target_sees_the_connections_and_the_depth() {
	serve_behind_relay tgtd
	attach_socket db "${DIRECT[1]}"
	load_start db
	iser-attach set db connections=4
	wait_until 5 sessions_are 4
	iser-attach set db connections=1 queue-depth=2
	wait_until 5 sessions_are 1
	load_stop
	gate_close 1
	repeated 8 'start read %g 1'
	ask_in_background reads.log db "${STEPS[@]}"
	wait_until 5 volume_shows db '.in_flight + .waiting_requests == 8'
	volume_shows db '.in_flight <= 2'
	iser-attach set db queue-depth=32
	wait_until 5 volume_shows db '.in_flight == 8'
}

test_read_only_stops_the_writes_of_a_client_that_stays() {
	serve_on_portals 1
	attach_socket db "$URL"
	ask_in_background client.log db 'write 0 1 A' 'await stopped' 'write 0 1 B' 'read 0 1' \
		'await resumed' 'write 1 1 C'
	wait_until 5 block_is 1 0 A
	iser-attach set db read-only=true
	: > stopped
	wait_until 5 grep -q read client.log
	attach_socket writer "$URL"
	iser-attach detach writer
	iser-attach set db read-only=false
	: > resumed
	job_finish "$JOB" || true
	assert_equal "$(sed 's/.*: //' client.log | xargs)" 'ok failed A ok'
	assert_block 1 0 A
	assert_block 1 1 C
}

test_a_reader_becomes_the_writer_only_if_there_is_none() {
	serve_on_portals 1
	attach_socket db "$URL" --read-only
	attach_socket writer "$URL"
	assert_exit 7 writer iser-attach set db read-only=false
	volume_shows db .read_only
	iser-attach detach writer
	iser-attach set db read-only=false
	daemon_crash
	ask db 'write 0 1 N'
	assert_exit 7 . attach_socket writer "$URL"
}

# The bounds follow from the time that has passed, so a slow machine cannot fail them.
assert_held_to() { # VOLUME COUNTER RATE
	local before started=${EPOCHREALTIME/./} passed
	before=$(volume_counter "$1" "$2")
	wait_until 20 prints_above $((before + $3)) volume_counter "$1" "$2"
	passed=$(($(volume_counter "$1" "$2") - before))
	((passed * 1000000 <= (${EPOCHREALTIME/./} - started + 150000) * $3)) ||
		fail "$passed of $2 went through in $((${EPOCHREALTIME/./} - started)) us"
}

test_the_guide_limits_one_volume_and_not_its_neighbour() {
	serve_on_portals 1 disk2.img
	attach_socket reports "$URL" --persist
	attach_socket db "${URL%0}1"
	load_start reports
	guide guides/limit-a-volume 1.
	guide guides/limit-a-volume 2.
	assert_held_to reports '.reads + .writes' 200
	iser-attach set reports limit-bandwidth=1M
	assert_held_to reports '.read_bytes + .written_bytes' $((1 << 20))
	iser-attach set reports limit-iops=1
	repeated 500 'start write %g 1 N'
	ask db "${STEPS[@]}" > /dev/null
	guide guides/limit-a-volume 3.
	load_stop
	assert_false grep limit etc/conf.d/volume-reports.conf
}

test_a_flush_does_not_wait_for_a_limit() {
	serve_on_portals 1
	attach_socket db "$URL" --limit-bandwidth 4K
	ask db 'write 0 256 A' flush
	iser-attach set db read-only=true
	iser-attach detach db
}

test_a_reload_to_options_that_do_not_work_goes_back() {
	serve_on_portals 1
	configure "socket = \"$WORK/db.sock\"; exclusive = true;"
	iser-attach attach db
	configure "socket = \"$WORK/missing/db.sock\"; exclusive = true;"
	assert_equal "$(json_of '[.changed, .pending]' reload)" '[[],["db"]]'
	volume_shows db '.state == "up" and .reservation == "held" and .pending.socket != null'
	mkdir missing
	assert_equal "$(json_of .changed reload)" '["db"]'
	ask missing/db 'write 0 1 N'
}

test_what_cannot_change_in_use_is_pending() {
	serve_on_portals 1
	configure "socket = \"$WORK/db.sock\";"
	iser-attach attach db
	hold_open db
	configure "socket = \"$WORK/db.sock\"; queues = 2; limit-iops = 500;"
	assert_equal "$(json_of '[.changed, .reattached]' reload --dry-run)" '[["db"],["db"]]'
	volume_shows db '.pending == {}'
	assert_equal "$(json_of '[.changed, .pending]' reload)" '[["db"],["db"]]'
	daemon_crash
	assert_equal "$(json_of .pending status db)" '{"queues":{"running":1,"asked":2}}'
	assert_exit 0 'pending.*queues' iser-attach status db
	assert_exit 0 'volume_pending\{volume="db"\} 1' iser-attach stats --prometheus
	job_kill "$HOLDER"
	assert_equal "$(json_of .reattached reload)" '["db"]'
	volume_shows db '.pending == {} and .options.queues == 2 and .options["limit-iops"] == 500'
	hold_open db
	configure "socket = \"$WORK/db.sock\"; buffers = \"64M\";"
	iser-attach reload
	assert_exit 0 'buffers from the default to 64 MiB' iser-attach status db
}

test_set_lasts_until_that_key_changes_in_the_configuration() {
	serve_on_portals 1
	attach_socket db "$URL" --persist
	iser-attach set db connections=2 limit-iops=900
	iser-attach set db ping-interval=1s --persist
	assert_equal "$(grep -c 'connections\|limit-iops\|ping-interval' etc/conf.d/volume-db.conf)" 1
	sed -i 's/ping-interval/connections = 3; &/' etc/conf.d/volume-db.conf
	iser-attach reload
	volume_shows db '.options | .connections == 3 and .["limit-iops"] == 900'
	assert_exit 2 'queues.*--persist' iser-attach set db queues=2
	iser-attach set db queues=2 --persist
	volume_shows db '.pending.queues.asked == 2'
}

test_reload_never_leaves_a_path_free() {
	local queues
	needs_fuse
	serve_on_portals 1
	mkdir luns
	configure "fuse = \"$WORK/luns\";"
	iser-attach attach db
	in_background bash -c 'while :; do mkdir luns/db && echo free; done' > free.log 2> /dev/null
	for queues in 2 1 2 1; do
		configure "fuse = \"$WORK/luns\"; queues = $queues;"
		assert_equal "$(json_of .reattached reload)" '["db"]'
		assert_equal "$(stat -c %s luns/db)" $((16 << 20))
	done
	job_kill "$JOB"
	assert_equal "$(sort -u free.log)" ''
}

test_a_detached_volume_stays_so_after_a_reload_that_was_pending() {
	serve_on_portals 1
	attach_socket db "$URL" --persist --exclusive
	hold_open db
	sed -i 's/name = "db";/& queues = 2;/' etc/conf.d/volume-db.conf
	iser-attach reload
	job_kill "$HOLDER"
	iser-attach detach db
	iser-attach attach db
	iser-attach detach db
	iser-attach restart
	iser-attach reload
	assert_equal "$(volume_names)" ''
}

run_tests "$@"
