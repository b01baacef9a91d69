#!/bin/bash
# The daemon and the target under ThreadSanitizer, with I/O and management going on together.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"
THREAD_BUILD=$SOURCE/build/tsan
PATH=$THREAD_BUILD:$PATH

build() {
	time_limit 1200
	[[ -f $THREAD_BUILD/build.ninja ]] ||
		meson setup "$THREAD_BUILD" "$SOURCE" -Db_sanitize=thread -Doptimization=0
	ninja -C "$THREAD_BUILD" iser-attach iser-attachd iser-target > build.log || fail "$(< build.log)"
}

until_stopped() { # COMMAND...
	until [[ -e stop ]]; do "$@"; done
}

use_socket() {
	local uri="nbd+unix:///?socket=$WORK/a.sock"
	nbdcopy --flush --connections=4 --threads=4 --request-size=65536 data.img "$uri"
	nbdcopy --connections=4 --threads=4 "$uri" - | cmp - data.img
}

use_file() {
	dd if=data.img of=luns/b bs=100001 conv=notrunc,fsync status=none
	cmp -n "$(stat -c %s data.img)" data.img luns/b
}

look() {
	iser-attach list --json
	iser-attach stats a --prometheus
	iser-attach events a
	iser-attach rescan a
	iser-attach set a no-path-timeout=5m
} > /dev/null

come_and_go() {
	iser-attach "${TARGET_URLS[2]}" --name c --socket c.sock "${OPTIONS[@]}" &> /dev/null
	iser-attach detach c
}

test_no_data_race() {
	local jobs=() job work=(use_socket look come_and_go)
	grep -q pthread_cond_clockwait "$(cc -print-file-name=libtsan.so)" ||
		skip "before GCC 11, ThreadSanitizer takes every pthread_cond_clockwait() for a race"
	build
	export TSAN_OPTIONS=log_path=$WORK/race
	OPTIONS=(--queues 2 --connections 2 --ping-timeout 30s)
	head -c 2M /dev/urandom > data.img
	target_start a.img b.img c.img --size 2M
	daemon_use
	iser-attach "${TARGET_URLS[0]}" --name a --socket a.sock --exclusive "${OPTIONS[@]}"
	if has_feature fuse && [[ -w /dev/fuse ]]; then
		iser-attach "${TARGET_URLS[1]}" --name b --fuse luns "${OPTIONS[@]}"
		work+=(use_file)
	else
		report "the FUSE file is left out: this build or this machine has no FUSE"
	fi
	defer touch stop
	for job in "${work[@]}"; do
		until_stopped "$job" &
		jobs+=($!)
	done
	sleep "$(scaled 3 60)"
	touch stop
	for job in "${jobs[@]}"; do wait "$job"; done

	rm stop
	until_stopped use_socket &
	job=$!
	target_crash
	target_start_again
	wait_until 30 volume_is a up
	touch stop
	wait $job

	iser-attach restart
	use_socket
	daemon_end
	target_stop
	if compgen -G 'race.*' > /dev/null; then fail "$(head -qn 50 race.*)"; fi
}

run_tests "$@"
