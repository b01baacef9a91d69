#!/bin/bash
# The vhost-user socket, with a scripted client. tests/lab/suites/vm.sh has real ones.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/vhost.sh"

serve() { # [TARGET_OPTION...]
	target_start disk1.img --size 64M --block-size 4096 "$@"
	daemon_use
}

serve_on_tgt() {
	tgtd_start
	tgtd_add_disk disk1.img 64M
	daemon_use
}

assert_in_place() { # URL [OPTION...]
	attach_vhost "$@"
	vhost_case aligned
	assert_equal "$(copied_bytes)" 0
	vhost_case scattered
	assert_equal "$(copied_bytes)" $((2 * 127 * 4096))
}

assert_copied_once() { # URL [OPTION...]
	attach_vhost "$@"
	vhost_case aligned
	vhost_case scattered
	assert_equal "$(copied_bytes)" \
		"$(iser-attach stats vm --json | jq '.read_bytes + .written_bytes')"
}

test_data_stays_in_place_on_the_built_in_iwarp() {
	serve
	assert_in_place "$TARGET_URL" --queues 2
}

test_data_stays_in_place_over_tcp() {
	serve_on_tgt
	assert_in_place "$TGT_URL/1"
}

test_a_data_digest_calls_for_a_copy() {
	serve_on_tgt
	tgt_admin --op update --mode target --tid 1 --name DataDigest --value CRC32C
	assert_copied_once "$TGT_URL/1" --data-digest crc32c
}

test_a_crc_calls_for_a_copy() {
	serve
	ISER_ATTACH_IWARP=crc assert_copied_once "$TARGET_URL"
}

test_protection_calls_for_a_copy() {
	serve --protection
	assert_copied_once "$TARGET_URL" --protection
}

test_every_kind_of_request() {
	serve
	attach_vhost "$TARGET_URL"
	local serial
	serial=$(vhost_case commands)
	assert_match "$serial" '^[0-9a-f]{20}$'
	assert_equal "$(iser-attach stats vm --json | jq -c '[.flushes, .zeroes, .trims]')" '[1,2,1]'
	vhost_case slots
	iser-attach detach vm
	[[ ! -e vm.sock ]]
	iser-attach "$TARGET_URL" --name other --vhost-user vm.sock
	assert_equal "$(vhost_case commands)" "$serial"
}

test_a_read_only_volume_says_so_and_refuses_writes() {
	serve
	attach_vhost "$TARGET_URL" --read-only
	vhost_case read_only
	cmp -n 4096 /dev/zero disk1.img
}

# This tgt has no FUA, so a stable write is one that a flush follows.
test_writes_are_stable_for_a_driver_that_cannot_flush() {
	serve_behind_relay tgtd
	attach_vhost "${RELAYED[1]}" --no-discover-paths
	vhost_case write W
	assert_equal "$(relay_count 'command (8a/08|35/)')" 0
	vhost_case write_without_flush_feature
	assert_equal "$(relay_count 'command (8a/08|35/)')" 1
}

test_a_connected_client_hears_of_growth_and_keeps_others_out() {
	serve
	attach_vhost "$TARGET_URL"
	case_start growth
	case_reaches ready
	assert_exit 7 "process $CASE .* is connected" iser-attach detach vm
	assert_exit 3 'no other client' iser-attach bench --vhost-user vm.sock
	truncate -s 128M disk1.img
	kill -HUP "$TARGET_PID"
	wait_until 5 grep -q 'grown to' "$TARGET_LOG"
	iser-attach rescan vm
	case_finish
	assert_block 1 16384 G
}

test_exactly_the_pages_that_change_are_logged() {
	serve
	attach_vhost "$TARGET_URL"
	vhost_case dirty_log
}

test_a_ring_stops_only_when_its_failed_write_is_fenced() {
	serve_behind_relay iser-target
	attach_vhost "${RELAYED[1]}" --no-discover-paths --no-path-timeout 1s --ping-timeout 300ms
	case_start stop_with_a_write_in_doubt
	case_reaches ready
	relay_order outage O
	case_go_on
	case_reaches waiting
	relay_order admit
	case_finish
	relay_release
	assert_block 1 0 A
}

check_reconnect() { # COMMAND...
	serve_behind_relay iser-target
	attach_vhost "${RELAYED[1]}" --no-discover-paths --ping-timeout 1m
	case_start reconnect
	case_reaches ready
	relay_order stall O
	case_go_on
	wait_until 10 relay_has_seen ' held$'
	"$@"
	case_reaches dropped
	case_finish
	relay_release
	assert_block 1 0 N
}

test_requests_in_flight_are_fenced_and_run_again_after_a_crash() {
	check_reconnect daemon_crash
}

test_requests_in_flight_are_fenced_and_run_again_after_a_restart() {
	check_reconnect iser-attach restart
}

test_a_client_that_reconnects_to_another_disk_is_refused() {
	serve disk2.img
	attach_vhost "${TARGET_URLS[0]}"
	case_start reconnect_to_another_disk
	case_reaches ready
	iser-attach detach --force vm
	attach_vhost "${TARGET_URLS[1]}"
	case_finish
	daemon_has_logged 'another disk at this path'
}

test_a_client_is_refused_a_disk_that_only_shares_a_default_serial() {
	local first
	TGT_IQN=$TGT_IQN-first tgtd_start
	tgtd_add_disk disk1.img 64M
	first=$TGT_URL/1
	tgtd_start
	tgtd_add_disk disk2.img 64M
	daemon_use
	attach_vhost "$first"
	case_start reconnect_to_another_disk
	case_reaches ready
	iser-attach detach --force vm
	attach_vhost "$TGT_URL/1"
	case_finish
	daemon_has_logged 'another disk at this path'
}

test_a_client_keeps_its_place_while_it_reconnects() {
	serve
	attach_vhost "$TARGET_URL"
	case_start reconnect_to_another_disk
	case_reaches ready
	daemon_crash
	assert_exit 7 'may reconnect' iser-attach detach vm
	assert_exit 3 'no other client' iser-attach bench --vhost-user vm.sock --time 100ms
	job_kill "$CASE"
	iser-attach bench --vhost-user vm.sock --time 100ms
	iser-attach detach vm
}

test_a_dead_clients_write_does_not_overtake_the_next_ones() {
	serve_behind_relay iser-target
	attach_vhost "${RELAYED[1]}" --no-discover-paths --queues 2 --ping-timeout 1s
	relay_order stall O
	case_start write_and_leave O
	wait_until 10 relay_has_seen ' held$'
	case_finish
	vhost_case write N
	relay_release
	assert_block 1 0 N
}

assert_nobody_else_noticed() { # DAEMON_PID
	assert_equal "$(daemon_pid)" "$1"
	assert_equal "$(iser-attach stats vm --json | jq .reconnects)" 0
	vhost_case aligned
}

descriptors_and_mappings() {
	find "/proc/$(daemon_pid)/fd" -mindepth 1 | wc -l
	matches -c 'memfd:\|aio' "/proc/$(daemon_pid)/maps"
}

holds_only() { # WHAT_IT_HELD
	[[ $(descriptors_and_mappings) == "$1" ]]
}

test_a_bad_client_ends_only_its_own_connection() {
	local pid before
	serve
	attach_vhost "$TARGET_URL" --no-discover-paths
	pid=$(daemon_pid) before=$(descriptors_and_mappings)
	vhost_case offences
	assert_block 1 0 K
	assert_equal "$(grep -c 'client was dropped' "$ISER_ATTACH_RUNTIME_DIR/daemon.log")" 28
	vhost_case random_messages
	assert_nobody_else_noticed "$pid"
	((EUID != 0)) || wait_until 10 holds_only "$before"
}

check_shrinking() { # TARGET_PID URL
	local pid kind
	attach_vhost "$2" --no-discover-paths --ping-timeout 1m
	pid=$(daemon_pid)
	defer kill -CONT "$1"
	for kind in read write; do
		case_start shrink $kind
		case_reaches ready
		pause_process "$1"
		case_go_on
		case_reaches sent
		wait_until 10 volume_shows vm '.in_flight > 0'
		case_go_on
		case_reaches shrunk
		kill -CONT "$1"
		job_finish "$CASE"
	done
	daemon_has_logged 'shared memory is gone'
	assert_nobody_else_noticed "$pid"
}

test_memory_may_shrink_under_the_built_in_iwarp() {
	serve
	check_shrinking "$TARGET_PID" "$TARGET_URL"
}

test_memory_may_shrink_under_tcp() {
	serve_on_tgt
	check_shrinking "$TGT_PID" "$TGT_URL/1"
}

test_exposing_memory_warns_and_is_never_inherited() {
	serve
	assert_exit 2 'only for --vhost-user' attach_socket vm "$TARGET_URL" --expose-client-memory
	assert_exit 0 'warning: .*all of the client' attach_vhost "$TARGET_URL" --expose-client-memory
	mkdir -p "$ISER_ATTACH_CONFIG_DIR"
	echo 'defaults: { expose-client-memory = true; };' > "$ISER_ATTACH_CONFIG_DIR/iser-attach.conf"
	assert_exit 2 'expose-client-memory' iser-attach config check
	rm "$ISER_ATTACH_CONFIG_DIR/iser-attach.conf"
}

bench_writes() { # SOCKET
	iser-attach bench --vhost-user "$1" --pattern write --destroy-data --length 1M --time 300ms \
		--json | jq .requests
}

test_bench_drives_our_socket_and_qemus() {
	serve
	attach_vhost "$TARGET_URL"
	assert_equal "$(bench_writes vm.sock)" "$(iser-attach stats vm --json | jq .writes)"
	truncate -s 8M peer.img
	in_background qemu-storage-daemon --blockdev file,node-name=disk,filename=peer.img --export \
		vhost-user-blk,id=e,node-name=disk,writable=on,addr.type=unix,addr.path=peer.sock
	wait_until 10 test -S peer.sock
	(($(bench_writes peer.sock) >= 32))
	assert_exit 1 differ cmp -n 4096 /dev/zero peer.img
	cmp -n 7M /dev/zero peer.img 0 1M
}

run_tests "$@"
