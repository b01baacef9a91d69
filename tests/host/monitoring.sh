#!/bin/bash
# Metrics, events and logs.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"

test_promtool_accepts_the_metrics_from_the_command_and_the_listener() {
	needs_feature metrics
	command -v promtool > /dev/null || skip 'promtool is not installed'
	target_start a.img b.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL"
	iser-attach "${TARGET_URLS[1]}" --name odd --socket $'a"b\\c.sock' --rdma soft
	socket_io db 'write 0 64k'
	iser-attach stats --prometheus > command.txt
	promtool check metrics < command.txt
	grep -Fx 'iser_attach_written_bytes_total{volume="db"} 65536' command.txt
	grep -F 'a\"b\\c.sock' command.txt
	assert_equal "$(ss -Hltnp | matches -c "pid=$(daemon_pid),")" 0

	local port
	port=$(free_port)
	mkdir -p etc
	echo "daemon = { metrics-listen = \"127.0.0.1:$port\"; };" > etc/iser-attach.conf
	iser-attach reload
	local get=(curl -sSf --noproxy '*' -m 10)
	"${get[@]}" "http://127.0.0.1:$port/metrics" > listener.txt
	promtool check metrics < listener.txt
	sed 's/ [0-9.]*$//' command.txt > names.txt
	sed 's/ [0-9.]*$//' listener.txt | diff names.txt -
	assert_exit 22 404 "${get[@]}" "http://127.0.0.1:$port/"

	echo "daemon = { metrics-listen = \"127.0.0.1:$TARGET_PORT\"; };" > etc/iser-attach.conf
	assert_exit 8 'cannot listen for metrics.*is kept' iser-attach reload
	"${get[@]}" "http://127.0.0.1:$port/metrics" > /dev/null
	iser-attach restart
	rm etc/iser-attach.conf
	iser-attach reload
	assert_equal "$(ss -Hltnp | matches -c "pid=$(daemon_pid),")" 0
}

test_events_are_followed_through_a_restart_and_outlast_a_detach() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL"
	timeout 30 iser-attach events db --follow > followed 3>&- &
	local follower=$!
	wait_until 5 grep -q 'attached as' followed
	iser-attach restart
	wait_until 5 grep -q 'took over' followed
	iser-attach detach db
	wait_until 5 grep -q 'detached from' followed
	assert_match "$(iser-attach events db)" 'detached from'
	iser-attach shutdown
	wait $follower
}

test_the_log_is_json_and_its_level_changes_while_running() {
	daemon_use
	iser-attachd --background
	iser-attach list
	iser-attach log-level debug
	iser-attach stats
	iser-attach shutdown
	assert_equal "$(jq -r 'select(.level == "debug").message' run/daemon.log | head -n 1)" \
		'request: stats'
}

test_a_weak_identity_is_warned_of_once() {
	tgtd_start "$(free_port)"
	tgtd_add_disk a.img 4M 1
	tgtd_add_disk b.img 4M 2
	daemon_use
	iser-attach "$TGT_URL" --socket tgt.sock --no-discover-paths 2> messages
	assert_equal "$(grep -c 'identity that other disks may share' messages)" 1
	assert_equal "$(iser-attach list --json | jq -c 'map(.weak_identity)')" '[true,true]'
}

test_check_counts_a_volume_whose_secret_is_lost() {
	target_start disk.img --size 1M
	daemon_use
	attach_socket well "$TARGET_URL"
	assert_exit 0 '^ISER OK' iser-attach status --check
	mkdir -p etc/conf.d
	echo "volumes = ({ name = \"lost\"; url = \"$TARGET_BASE/1\"; chap-user = \"db\";
		chap-secret-file = \"$WORK/gone\"; });" > etc/conf.d/lost.conf
	assert_exit 2 '^ISER CRITICAL - lost is failed.*gone' iser-attach status --check
	assert_exit 0 '^ISER OK' iser-attach status well --check
}

run_tests "$@"
