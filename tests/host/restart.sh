#!/bin/bash
# Volumes outlive the daemon: crashes, restarts, stops and stale state.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"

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
	assert_equal "$(volume_names)$(ls -A state/volumes)" ''
}

# Until the file "mended" exists, the daemon aborts in any CALL whose path has this WORD in it.
start_daemon_that_crashes() { # CALL WORD
	cc -shared -fPIC -o crash.so -x c - <<- EOF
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
	[[ ${LONG:-} ]] || skip 'it waits out a flush: set LONG=1'
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL"
	kill -STOP "$TARGET_PID"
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

run_tests "$@"
