#!/bin/bash
# Persisted volumes, and reloading the configuration.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"

# configure NAME URL [SETTING...]
configure() {
	mkdir -p etc/conf.d
	echo "volumes = ({ name = \"$1\"; url = \"$2\"; socket = \"$WORK/$1.sock\"; rdma = \"soft\";
		${*:3} });" > "etc/conf.d/$1.conf"
}

attach_count() { # VOLUME
	iser-attach events "$1" | grep -c 'attached as'
}

test_a_persisted_volume_returns_until_it_is_forgotten() {
	echo a-long-secret-text > secret
	target_start disk.img --size 4M --chap-user db --chap-secret-file secret
	daemon_use
	cp secret own
	local attach=(attach_socket db "$TARGET_URL" --chap-user db --chap-secret-file own)
	"${attach[@]}" --persist
	"${attach[@]}" --persist
	assert_equal "$(iser-attach reload)" ''
	iser-attach detach db
	iser-attach restart
	assert_equal "$(iser-attach reload)" ''
	assert_equal "$(volume_names)" ''
	"${attach[@]}"
	assert_equal "$(volume_field db .persistent)" true

	rm own
	iser-attach shutdown
	iser-attachd --background
	wait_until 5 volume_is db up
	iser-attach detach db
	iser-attach detach "$TARGET_URL" --forget
	iser-attach shutdown
	iser-attachd --background
	assert_equal "$(volume_names)" ''
	assert_false grep -rl a-long-secret-text etc state run
}

test_after_a_power_cut_only_persisted_volumes_return_and_only_on_their_own_disk() {
	target_start a.img b.img --size 4M
	daemon_use
	mkdir etc cdi
	echo "daemon = { cdi-directory = \"$WORK/cdi\"; };" > etc/iser-attach.conf
	attach_socket kept "${TARGET_URLS[0]}" --persist --exclusive
	attach_socket swapped "${TARGET_URLS[1]}" --persist
	attach_socket passing "${TARGET_URLS[1]}" --read-only
	local pid
	pid=$(daemon_pid)
	kill -KILL "$(supervisor_pid)" "$pid"
	wait_until 5 process_is_gone "$pid"
	rm -r run
	sed -i 's/"boot_id": "/&earlier/' state/volumes/*.json
	touch cdi/iser-attach-passing.json
	target_stop
	target_start a.img c.img --size 4M --listen "127.0.0.1:$TARGET_PORT"
	iser-attachd --background
	wait_until 5 volume_is kept up
	socket_io kept 'read 0 4k'
	wait_until 5 has_failed_once swapped
	assert_match "$(volume_field swapped '"\(.path) \(.last_error)"')" '^null .*naa'
	assert_equal "$(volume_names)" 'kept swapped'
	assert_equal "$(ls cdi)" ''
	iser-attach shutdown
}

test_a_failed_persist_attaches_nothing() {
	target_start disk.img --size 4M
	daemon_use
	mkdir etc
	ln -s nowhere etc/conf.d
	assert_exit 1 conf.d attach_socket db "$TARGET_URL" --persist
	assert_equal "$(volume_names)" ''
	assert_equal "$(ls -A state/volumes)" ''
}

has_failed_once() {
	[[ $(volume_field "$1" '.last_error | type') == @(string|object) ]]
}

test_a_dead_portal_holds_up_neither_readiness_nor_other_volumes() {
	target_start silent.img --size 4M
	pause_process "$TARGET_PID"
	configure a-silent "$TARGET_URL"
	target_start live.img --size 4M
	configure live "$TARGET_URL"
	target_start late.img --size 4M
	configure late "$TARGET_URL"
	target_stop
	daemon_use
	socat -u UNIX-RECV:notify - > notified 3>&- &
	defer kill $!
	wait_until 5 test -S notify
	NOTIFY_SOCKET=$WORK/notify iser-attachd 3>&- &
	wait_until 3 grep -q READY=1 notified
	wait_until 3 volume_is live up
	assert_equal "$(volume_field a-silent '"\(.state) \(.path)"')" 'waiting null'
	wait_until 5 has_failed_once late
	target_start_again
	wait_until 15 volume_is late up
	iser-attach shutdown
}

all_have_clients() { # PORT...
	local port connections
	connections=$(ss -Htn state established)
	for port; do grep -q ":$port *\$" <<< "$connections" || return; done
}

test_logins_to_persisted_targets_run_side_by_side() {
	local n pids=() ports=()
	for n in {1..20}; do
		target_start "$n.img" --size 1M
		pause_process "$TARGET_PID"
		pids+=("$TARGET_PID") ports+=("$TARGET_PORT")
		configure "v$n" "$TARGET_URL"
	done
	daemon_use
	iser-attachd --background 3>&-
	wait_until 20 all_have_clients "${ports[@]}"
	kill -CONT "${pids[@]}"
	for n in {1..20}; do wait_until 20 volume_is "v$n" up; done
}

test_a_reload_applies_only_the_difference() {
	target_start a.img b.img c.img d.img e.img --size 4M
	daemon_use
	configure kept "${TARGET_URLS[0]}"
	configure changed "${TARGET_URLS[1]}"
	configure retimed "${TARGET_URLS[2]}"
	configure removed "${TARGET_URLS[3]}"
	iser-attachd --background
	local name
	for name in kept changed retimed removed; do wait_until 5 volume_is $name up; done
	attach_socket manual "${TARGET_URLS[0]}" --read-only
	iser-attach set kept no-path-timeout=7s

	configure changed "${TARGET_URLS[1]}" 'read-only = true; queues = 2;'
	configure retimed "${TARGET_URLS[2]}" 'no-path-timeout = "9s";'
	configure added "${TARGET_URLS[4]}"
	mv etc/conf.d/removed.conf .
	echo 'daemon = { log-levle = "debug"; };' > etc/iser-attach.conf
	kill -HUP "$(supervisor_pid)"
	wait_until 5 grep -q 'iser-attach.conf:1.*log-level.*is kept' run/daemon.log
	assert_equal "$(volume_names)" 'changed kept manual removed retimed'

	echo 'daemon = { log-level = "debug"; };' > etc/iser-attach.conf
	assert_equal "$(iser-attach reload | sort | xargs)" \
		'attached added changed changed changed retimed detached removed'
	for name in added changed; do wait_until 5 volume_is $name up; done
	assert_equal "$(iser-attach list --json | jq -r 'map("\(.name):\(.read_only):\(.no_path_timeout_ms)") | join(" ")')" \
		'added:false:null changed:true:null kept:false:7000 manual:true:null retimed:false:9000'
	assert_equal "$(attach_count kept) $(attach_count retimed) $(attach_count changed)" '1 1 2'
	assert_equal "$(iser-attach log-level)" debug
}

test_a_reload_leaves_a_volume_that_is_in_use() {
	needs_fuse
	target_start disk.img --size 4M
	daemon_use
	iser-attach "$TARGET_URL" --name db --fuse luns --rdma soft --persist
	exec 5< luns/db
	sed -i 's/name = "db";/& queues = 2;/' etc/conf.d/volume-db.conf
	assert_exit 0 'keeps its old options.*queues' iser-attach reload
	rm etc/conf.d/volume-db.conf
	assert_exit 0 'stays until you detach it' iser-attach reload
	assert_equal "$(head -c 4096 <&5 | wc -c)" 4096
	exec 5<&-
}

test_a_broken_configuration_does_not_stop_a_take_over() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL" --read-only
	mkdir -p etc
	echo 'volumes = (' > etc/iser-attach.conf
	daemon_crash
	wait_until 5 volume_is db up
	wait_until 5 grep -q 'iser-attach.conf.*mend that' run/daemon.log
}

test_forgetting_by_url_needs_no_daemon() {
	target_start one.img two.img --size 1M
	daemon_use
	attach_socket db "$TARGET_BASE" --persist
	iser-attach shutdown
	assert_exit 2 'Nor does the configuration have a volume' iser-attach attach db-7
	assert_exit 6 'no volume' iser-attach detach --forget "$TARGET_BASE/7"
	assert_equal "$(iser-attach detach --forget --json "$TARGET_BASE" | jq -c .)" '["db-0","db-1"]'
	assert_equal "$(ls etc/conf.d)" ''
	[[ ! -e run/daemon.pid ]] || fail 'a daemon was started'
}

run_tests "$@"
