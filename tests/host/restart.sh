#!/bin/bash
# Volumes outlive the daemon: crashes, restarts, stops and stale state.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"
# shellcheck source=tests/lib/plugin.sh
. "$SOURCE/tests/lib/plugin.sh"

# Writes numbered 64 KiB blocks, each again until it is acknowledged, and notes those that were.
write_until_stopped() { # FILE
	local number=0
	until [[ -e stop ]]; do
		printf '%65535d\n' $number > block
		dd if=block of="$1" bs=64K seek=$((number % 16)) conv=notrunc,nocreat status=none \
			2> /dev/null || { sleep 0.02 && continue; }
		echo $number >> acknowledged
		number=$((number + 1))
	done
}

has_written_more_than() { # COUNT
	(($(wc -l < acknowledged) > $1))
}

# Each place holds the last block that was acknowledged there.
check_written() { # IMAGE
	local number
	for number in $(tail -n 16 acknowledged); do
		cmp <(printf '%65535d\n' "$number") \
			<(dd if="$1" bs=64K skip=$((number % 16)) count=1 status=none)
	done
}

test_acknowledged_writes_survive_kills_and_restarts() {
	needs_fuse
	target_start disk.img --size 16M
	daemon_use
	iser-attach "$TARGET_URL" --name db --fuse luns --rdma soft
	: > acknowledged
	write_until_stopped luns/db &
	local writer=$! step pid started
	defer touch "$WORK/stop"
	for step in $(seq "$(scaled 2 40)"); do
		wait_until 10 has_written_more_than "$(($(wc -l < acknowledged) + RANDOM % 8))"
		pid=$(daemon_pid) started=${EPOCHREALTIME/./}
		if ((step % 2)); then daemon_crash; else iser-attach restart; fi
		dd if=luns/db of=/dev/null count=1 status=none
		((step > 2)) || report "step $step: readable after $(((${EPOCHREALTIME/./} - started) / 1000)) ms"
		daemon_is_not "$pid"
	done
	wait_until 10 has_written_more_than "$(($(wc -l < acknowledged) + 16))"
	touch stop
	wait $writer
	iser-attach detach db
	check_written disk.img
}

test_volumes_are_taken_over_with_the_target_down() {
	echo a-long-secret-text > secret
	target_start disk.img --size 16M --chap-user db --chap-secret-file secret
	daemon_use
	cp secret own
	attach_socket db "$TARGET_URL" --chap-user db --chap-secret-file own --exclusive --preempt
	rm own
	socket_io db 'write -P 5 0 1M'
	iser-attach set db no-path-timeout=1h
	assert_equal "$(grep -rl a-long-secret-text state run)" state/volumes/db.secrets
	assert_equal "$(stat -c %a state/volumes/db.secrets)" 600
	assert_equal "$(jq '.options | has("preempt")' state/volumes/db.json)" false

	target_crash
	daemon_crash
	iser-attach restart
	assert_equal "$(volume_field db '"\(.state) \(.size_bytes) \(.no_path_timeout_ms)"')" \
		'waiting 16777216 3600000'
	socket_io db 'read -P 5 0 1M' &
	local reader=$!
	target_start_again
	wait $reader
}

test_restart_runs_the_installed_program_unless_it_is_broken() {
	needs_no_emulator "does not tell posix_spawn() why a program did not start"
	target_start disk.img --size 4M
	daemon_use
	mkdir bin
	cp "$BUILD"/iser-attach "$BUILD"/iser-attachd bin
	PATH=$WORK/bin:$PATH attach_socket db "$TARGET_URL"
	local pid
	pid=$(daemon_pid)
	rm bin/iser-attachd
	assert_exit 8 'cannot run.*carries on' iser-attach restart
	cp /bin/false bin/iser-attachd
	assert_exit 8 'version. fails.*carries on' iser-attach restart
	assert_equal "$(daemon_pid)" "$pid"
	rm bin/iser-attachd
	cp "$BUILD"/iser-attachd bin
	iser-attach restart
	assert_equal "$(readlink "/proc/$(daemon_pid)/exe" "/proc/$(supervisor_pid)/exe" | uniq)" \
		"$WORK/bin/iser-attachd"
	socket_io db 'read 0 4k'
}

test_losing_the_supervisor_loses_no_volume() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL" --read-only
	local pid supervisor
	kill -KILL "$(supervisor_pid)"
	iser-attach restart
	pid=$(daemon_pid) supervisor=$(supervisor_pid)
	assert_equal "$(ps -o comm= -p "$supervisor")" iser-supervisor
	kill -KILL "$supervisor" "$pid"
	wait_until 5 process_is_gone "$pid"
	wait_until 5 volume_is db up
}

test_a_stop_keeps_volumes_for_the_next_daemon_and_shutdown_does_not() {
	target_start disk.img --size 4M
	daemon_use
	iser-attachd 3>&- &
	local supervisor=$!
	wait_until 5 test -e run/daemon.pid
	attach_socket db "$TARGET_URL" --exclusive
	kill -TERM $supervisor
	wait $supervisor
	assert_equal "$(find . -name '*.sock' -o -name daemon.pid)" ''
	iser-attach "$TARGET_URL" --initiator-name iqn.2026-01.com.example:other --exclusive \
		--name other --socket other.sock --rdma soft --foreground > other.out 3>&- &
	local other=$!
	defer kill $other
	wait_until 5 test -s other.out
	kill $other
	wait $other
	wait_until 5 volume_is db up
	iser-attach shutdown
	assert_equal "$(volume_names)" ''
	assert_equal "$(ls -A state/volumes)" ''
}

# Until the file "mended" exists, the daemon aborts in any CALL whose path has this WORD in it.
start_daemon_that_crashes() { # CALL WORD
	cc -D_GNU_SOURCE -shared -fPIC -Wl,--no-as-needed -ldl -o crash.so -x c - <<- EOF
		#include <dlfcn.h>
		#include <stdlib.h>
		#include <string.h>
		#include <unistd.h>
		static int pass(const char *name, const char *path, void *a, void *b, void *c, void *d) {
			if (!strcmp(name, "$1") && strstr(path, "$2") && access("$WORK/mended", F_OK))
				abort();
			return ((int (*)(void *, void *, void *, void *))dlsym(RTLD_NEXT, name))(a, b, c, d);
		}
		int bind(void *a, char *b, void *c) { return pass("bind", b + 2, a, b, c, 0); }
		int scandir64(char *a, void *b, void *c, void *d) { return pass("scandir64", a, a, b, c, d); }
	EOF
	defer daemon_end
	defer touch "$WORK/mended"
	ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=$WORK/crash.so iser-attachd --background 3>&-
}

test_an_attach_that_crashes_the_daemon_is_given_up_and_the_rest_are_served() {
	target_start disk{0..8}.img --size 4M
	start_daemon_that_crashes bind fatal.sock
	for lun in {1..8}; do attach_socket "good$lun" "$TARGET_BASE/$lun"; done
	assert_exit 1 'crashed 3 times while attaching fatal' \
		timeout 20 iser-attach "$TARGET_URL" --name fatal --socket fatal.sock --rdma soft
	assert_match "$(volume_field fatal '"\(.state) \(.last_error)"')" '^waiting .*has given up'
	for lun in {1..8}; do socket_io "good$lun" 'read 0 4K'; done
	assert_equal "$(grep -c SIGABRT run/daemon.log)" 3

	iser-attach detach --force fatal
	assert_exit 1 'crashed 3 times' attach_socket fatal "$TARGET_URL"
	assert_equal "$(grep -c SIGABRT run/daemon.log)" 6
	touch mended
	iser-attach restart
	socket_io fatal 'write 0 4K'
}

test_clients_do_not_wait_for_a_daemon_that_never_starts() {
	target_start disk.img --size 4M
	start_daemon_that_crashes scandir64 /volumes
	assert_exit 1 'keeps failing as it starts' timeout 20 iser-attach "$TARGET_URL" --socket db.sock
	touch mended
	attach_socket db "$TARGET_URL"
}

test_a_stop_is_bounded_with_the_target_gone() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL"
	pause_process "$TARGET_PID"
	socket_io db 'write 0 4k' &
	local pid writer=$!
	pid=$(daemon_pid)
	sleep 0.5
	kill -TERM "$pid"
	wait_until 15 process_is_gone "$pid"
	if wait $writer; then fail 'a write was acknowledged with no target'; fi
	kill -CONT "$TARGET_PID"
	socket_io db 'read 0 4k' || wait_until 5 volume_is db up
}

test_state_from_an_earlier_boot_or_a_later_release_is_not_used() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL" --read-only
	jq '.boot_id = "earlier" | .options.name = "old"' state/volumes/db.json > state/volumes/old.json
	jq '.version = 2 | .options.name = "new"' state/volumes/db.json > state/volumes/new.json
	head -c 100 state/volumes/db.json > state/volumes/cut.json
	iser-attach restart
	assert_equal "$(volume_names)" db
	assert_equal "$(cd state/volumes && echo *)" 'cut.json db.json new.json'
	wait_until 5 grep -q 'version 2, from a later release' run/daemon.log
	rm state/volumes/{cut,new}.json
}

# The state directory becomes a small filesystem of its own. Call it before daemon_use.
mount_state() {
	mkdir state
	mount -t tmpfs -o size=256k tmpfs state || skip 'it cannot mount a tmpfs'
	defer umount --lazy "$WORK/state"
}

make_state() { # ro|rw|full
	if [[ $1 == full ]]; then
		assert_exit 1 'No space' dd if=/dev/zero of=state/filler bs=4K
	else
		mount -o "remount,$1" state
	fi
}

daemon_terminate() {
	local supervisor
	supervisor=$(supervisor_pid)
	kill -TERM "$supervisor"
	wait_until 20 process_is_gone "$supervisor"
}

socket_read() { # NAME OFFSET
	timeout 30 qemu-io -r -f raw -c "read $2 4k" "nbd+unix:///?socket=$WORK/$1.sock" > /dev/null
}

# serves NAME...   these volumes and no others, each with I/O
serves() {
	local name
	assert_equal "$(volume_names)" "$*"
	for name; do
		wait_until 10 volume_is "$name" up
		socket_read "$name" 0
	done
}

serves_after_every_kind_of_restart() { # NAME...
	iser-attach restart
	serves "$@"
	daemon_crash
	serves "$@"
	daemon_terminate
	serves "$@"
}

test_a_read_only_state_directory_brings_nothing_back_and_loses_nothing() {
	target_start disk{0..3}.img --size 4M
	mount_state
	daemon_use
	attach_socket gone "$TARGET_BASE/0"
	attach_socket kept "$TARGET_BASE/1"
	attach_socket reused "$TARGET_BASE/2"
	make_state ro
	assert_exit 0 'Read-only.*volumes.fallback keeps it detached' iser-attach detach gone reused
	attach_socket reused "$TARGET_BASE/3" --read-only
	iser-attach set kept no-path-timeout=1h
	serves_after_every_kind_of_restart kept reused
	assert_equal "$(volume_field kept .no_path_timeout_ms)" 3600000
	assert_match "$(volume_field reused .url)" '/3$'

	make_state rw
	wait_until 5 rmdir run/volumes.fallback
	daemon_terminate
	rm -r run
	serves kept reused
	assert_match "$(volume_field reused .url)" '/3$'

	make_state ro
	iser-attach shutdown
	iser-attach list
	[[ ! -e run/control.sock ]] || fail 'a daemon was started for volumes that are detached'
}

test_a_full_state_directory_keeps_growth_and_outlasts_the_runtime_directory() {
	target_start disk.img --size 4M
	mount_state
	daemon_use
	attach_socket db "$TARGET_URL"
	make_state full
	truncate -s 8M disk.img
	kill -HUP "$TARGET_PID"
	wait_until 5 has_grown_to db $((8 << 20))
	assert_equal "$(jq .disk.size_bytes run/volumes.fallback/db.json)" $((8 << 20))
	serves_after_every_kind_of_restart db
	daemon_terminate
	rm -r run
	serves db
	socket_read db 7M
}

has_grown_to() { # VOLUME BYTES
	iser-attach rescan "$1" > /dev/null || return
	[[ $(volume_field "$1" .size_bytes) == "$2" ]]
}

test_records_need_no_directory_in_the_state_directory() {
	target_start disk.img --size 4M
	mkdir state
	touch state/volumes
	daemon_use
	attach_socket db "$TARGET_URL"
	serves_after_every_kind_of_restart db
}

test_with_both_directories_full_volumes_stay_and_a_detach_sticks() {
	target_start disk{0,1}.img --size 4M
	mount_state
	export ISER_ATTACH_RUNTIME_DIR=$WORK/state/run
	daemon_use
	attach_socket db "$TARGET_BASE/0"
	attach_socket persisted "$TARGET_BASE/1" --persist
	local supervisor
	supervisor=$(supervisor_pid)
	make_state full
	iser-attach restart
	serves db persisted
	kill -TERM "$supervisor"
	wait_until 20 process_is_gone "$supervisor"
	serves db persisted
	iser-attach detach db
	iser-attach restart
	serves persisted
}

test_a_detach_that_cannot_stick_says_so() {
	local directory
	target_start disk{0,1}.img --size 4M
	mount_state
	daemon_use
	attach_socket db "$TARGET_BASE/0"
	attach_socket persisted "$TARGET_BASE/1" --persist
	make_state ro
	for directory in run/volumes.fallback run/detached; do
		mkdir "$directory"
		mount -t tmpfs -o ro tmpfs "$directory"
		defer umount "$WORK/$directory"
	done
	assert_exit 8 'stays attached.*make one writable' iser-attach detach db
	assert_exit 8 'carries on.*make one writable' iser-attach shutdown
	serves_after_every_kind_of_restart db persisted
	assert_exit 8 'a restart will attach it again.*volumes/db.json' iser-attach detach --force db
	mount -o remount,rw run/volumes.fallback
	assert_exit 8 'a restart will attach it again.*detached' iser-attach detach persisted
}

# As the plugin leaves it for the container "a", but with no filesystem mounted.
attach_for_plugin() { # NAME URL
	attach_socket "$1" "$2" --read-only
	jq -n --arg url "$2" '{version: 1, options: {url: $url}, users: {a: true}, attached: true}' \
		> "state/plugin/$1.json"
}

test_the_plugin_lets_volumes_go_whatever_the_state_directory() {
	target_start disk{0,1}.img --size 4M
	mount_state
	daemon_use
	mkdir state/plugin
	touch state/plugin.lock
	attach_for_plugin removed "$TARGET_BASE/0"
	attach_for_plugin unmounted "$TARGET_BASE/1"
	make_state ro
	plugin_start
	plugin_refuses 'Read-only' Unmount '{"Name":"unmounted","ID":"a"}'
	serves_after_every_kind_of_restart removed
	make_state rw
	wait_until 5 rmdir run/volumes.fallback
	make_state full
	# A second link keeps the detach from freeing a block.
	ln state/volumes/removed.json state/link
	plugin_accepts Remove '{"Name":"removed"}'
	assert_equal "$(ls state/plugin)" unmounted.json
	assert_equal "$(iser-attach list --json)" '[]'
}

run_tests "$@"
