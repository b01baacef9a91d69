#!/bin/bash
# Paths come and go while a volume is in use.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/in-use.sh"

try_the_guide() {
	attach_socket db "$URL" --portal "${PORTALS[1]}" --no-discover-paths --exclusive --persist
	guide_means 192.0.2.2 "${PORTALS[0]}"
	guide_means 198.51.100.2 "${PORTALS[1]}"
	guide_means 203.0.113.2 "${PORTALS[2]}"
	load_start db
	guide guides/replace-a-portal 1.
	wait_until 5 paths_are db "${PORTALS[0]}=up ${PORTALS[1]}=up ${PORTALS[2]}=up"
	guide guides/replace-a-portal 2.
	guide guides/replace-a-portal Portals
	guide guides/replace-a-portal For
	wait_until 5 paths_are db "${PORTALS[1]}=up ${PORTALS[2]}=up"
	load_stop
	assert_equal "$(json_of '.changed + .pending' reload)" '[]'
	reboot_host
	iser-attach wait db --timeout 10s
	wait_until 5 paths_are db "${PORTALS[1]}=up ${PORTALS[2]}=up"
	ask db 'write 0 1 N'
}

test_the_guide_replaces_a_portal_on_iser_target() {
	serve_on_portals 3
	try_the_guide
}

test_the_guide_replaces_a_portal_on_tgtd() {
	tgtd_serve_on_portals 3
	try_the_guide
}

test_more_portals_than_a_volume_has_slots_pass_through_it() {
	local i
	tgtd_serve_on_portals 12
	attach_socket db "$URL" --no-discover-paths
	load_start db
	for i in {1..11}; do
		iser-attach path add db "${PORTALS[i]}"
		wait_until 5 volume_shows db '[.paths[] | select(.state == "up" and (.unproved | not))] | length == 2'
		iser-attach path remove db "${PORTALS[i - 1]%:*}"
	done
	load_stop
	iser-attach restart
	wait_until 5 paths_are db "${PORTALS[11]}=up"
	assert_equal "$(tgtd_session_count)" 1
}

test_changes_are_safe_to_repeat_and_keep_a_working_path() {
	serve_on_portals 2
	attach_socket db "$URL" --no-discover-paths
	assert_exit 7 'path' iser-attach path remove db "${PORTALS[0]}"
	assert_equal "$(json_of .changed path add db 127.0.0.1:1)" true
	assert_equal "$(json_of .changed path add db 127.0.0.1:1)" false
	assert_exit 7 'path' iser-attach path remove db "${PORTALS[0]}"
	assert_equal "$(json_of .changed path remove db 127.0.0.1:1)" true
	assert_equal "$(json_of .changed path remove db 127.0.0.1:1)" false
	wait_until 5 paths_are db "${PORTALS[0]}=up"
}

test_a_path_to_another_disk_is_refused() {
	target_start disk2.img --size 16M
	local other=127.0.0.1:$TARGET_PORT
	serve_on_portals 1
	attach_socket db "$URL"
	load_start db
	assert_exit 6 'a different disk.*name a portal' iser-attach path add db "$other"
	wait_until 5 paths_are db "${PORTALS[0]}=up"
	load_stop
	cmp -n 16M disk2.img /dev/zero
}

test_a_removed_paths_write_in_doubt_is_fenced() {
	local direct
	serve_behind_relay iser-target
	direct=127.0.0.1:$TARGET_PORT
	attach_socket db "${RELAYED[1]}" --no-discover-paths
	ask db 'write 0 1 I'
	relay_order outage O
	ask_in_background old.log db 'write 0 1 O'
	wait_until 10 relay_has_seen ' held$'
	iser-attach path add db "$direct"
	wait_until 10 volume_shows db '.paths[1].state == "up"'
	iser-attach path remove db "127.0.0.1:$RELAY_PORT"
	job_finish "$JOB"
	ask db 'write 0 1 N'
	relay_release
	assert_block 1 0 N
	paths_are db "$direct=up"
}

listen_on() { # PORTAL...
	local portal listen=()
	for portal; do listen+=(--listen "$portal"); done
	target_stop
	target_start disk1.img "${listen[@]}"
}

test_reported_portals_are_refreshed_and_outlast_a_boot() {
	serve_on_portals 3
	listen_on "${PORTALS[0]}"
	attach_socket db "$URL" --persist
	load_start db
	listen_on "${PORTALS[@]}"
	wait_until 15 iser-attach rescan db
	wait_until 15 paths_are db "${PORTALS[0]}=up ${PORTALS[1]}=up ${PORTALS[2]}=up"
	listen_on "${PORTALS[@]:0:2}"
	wait_until 10 volume_is db degraded
	iser-attach rescan db
	wait_until 15 volume_shows db '.state == "up" and (.paths | length) == 2'
	load_stop
	iser-attach shutdown
	listen_on "${PORTALS[1]}"
	iser-attach attach db
	ask db 'write 0 1 N'
	reboot_host
	iser-attach wait db --timeout 15s
	ask db 'write 0 1 B'
	assert_block 1 0 B
}

test_a_disabled_path_is_maintenance_until_a_boot() {
	serve_on_portals 2
	attach_socket db "$URL" --portal "${PORTALS[1]}" --persist
	wait_until 5 volume_is db up
	assert_equal "$(json_of .changed path disable db 127.0.0.2)" true
	assert_equal "$(json_of .changed path disable db 127.0.0.2)" false
	iser-attach restart
	daemon_crash
	wait_until 5 paths_are db "${PORTALS[0]}=up ${PORTALS[1]}=disabled"
	assert_exit 0 maintenance iser-attach status db
	assert_exit 1 '^ISER WARNING' iser-attach status db --check
	reboot_host
	wait_until 5 paths_are db "${PORTALS[0]}=up ${PORTALS[1]}=up"
}

test_a_neighbour_keeps_its_own_paths() {
	serve_on_portals 2 disk2.img
	attach_socket db "$URL" --no-discover-paths
	attach_socket logs "${URL%0}1" --no-discover-paths
	load_start logs
	iser-attach path add db "${PORTALS[1]}"
	wait_until 5 paths_are db "${PORTALS[0]}=up ${PORTALS[1]}=up"
	iser-attach path remove db "${PORTALS[0]}"
	ask db 'write 0 1 N'
	load_stop
	daemon_crash
	wait_until 5 paths_are logs "${PORTALS[0]}=up"
	wait_until 5 paths_are db "${PORTALS[1]}=up"
}

run_tests "$@"
