#!/bin/bash
# A writer that dies with its session open, and the next one, against LIO and tgt over iSER.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

block_of() { # LETTER
	head -c 4096 /dev/zero | tr '\0' "$1"
}

first_block_is() { # LETTER
	cmp -s -n 4096 disk.img <(block_of "$1")
}

kill_writer() { # PID
	kill -KILL "$1" 2> /dev/null || return 0
	wait "$1" || true
}

# With its cable pulled, LIO does not hear of the death, and keeps the session until a login ends it.
check_session_is_ended() { # PID SESSIONS
	cable a loss 100%
	defer cable a
	kill_writer "$1"
	assert_equal "$(lio_session_count)" "$2"
	block_of N > new
	iser-attach copy new "$URL_B"
	first_block_is N
	wait_until 3 lio_is_idle
}

# LIO's own pings would end the session too, sooner or later.
serve_lio_without_pings() {
	serve lio 8M
	mkdir "$LIO_TPG/acls/$HOST_IQN"{,/lun_0}
	ln -s "$LIO_TPG/lun/lun_0" "$LIO_TPG/acls/$HOST_IQN/lun_0/disk"
	echo 0 > "$LIO_TPG/acls/$HOST_IQN/attrib/nopin_timeout"
}

test_a_killed_copy_is_fenced_on_lio() {
	serve_lio_without_pings
	mkfifo input
	iser-attach copy - "$URL" <> input 3>&- &
	local writer=$!
	defer kill_writer $writer
	head -c 512K /dev/zero | tr '\0' O > input
	wait_until 20 first_block_is O
	check_session_is_ended $writer 1
}

test_a_killed_foreground_attach_is_fenced_on_lio() {
	serve_lio_without_pings
	iser-attach "$URL" --foreground --socket v.sock --no-discover-paths --connections 2 3>&- &
	local writer=$!
	defer kill_writer $writer
	wait_until 20 test -S v.sock
	nbdcopy <(block_of O) 'nbd+unix:///?socket=v.sock'
	wait_until 20 prints_above 1 lio_session_count
	check_session_is_ended $writer 2
}

# tests/support/faults/gated_disk.c explains the gate.
test_strict_fencing_on_tgt_waits_for_a_write_stuck_in_its_disk() {
	tgt_down
	defer tgt_down
	TGT_PRELOAD=$BUILD/gated-disk.so serve tgt 8M
	defer rm -f "$WORK"/disk.img.{gate,stuck}
	block_of O > old
	block_of N > new
	: > disk.img.gate
	iser-attach copy old "$URL" 3>&- &
	local writer=$!
	wait_until 20 grep -q write disk.img.gate
	mv disk.img.{gate,stuck}
	kill_writer $writer

	attach --fuse "$WORK/luns" --strict-fencing --fence-delay 50ms
	dd if=new of="$DEVICE" bs=4k conv=notrunc 3>&- &
	writer=$!
	wait_until 20 prints_above 0 status_of waiting_requests
	sleep 3
	assert_equal "$(status_of awaiting_fence)" true
	first_block_is '\0'
	rm disk.img.stuck
	wait_until 30 has_ended $writer
	wait $writer
	detach
	first_block_is N
	tgt_is_running
}

run_tests "$@"
