#!/bin/bash
# cat, copy, run and bench: ranges, refusals, signals and outages.
# shellcheck source-path=SCRIPTDIR disable=SC2016 # the child's shell expands what is quoted
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/images.sh"

serve_random() { # TARGET [OPTION...]
	scribble lun.img 0 8M
	cp lun.img before.img
	serve "$1" lun.img 8M "${@:2}"
}

is_longer_than() { # FILE BYTES
	[[ -e $1 ]] && (($(stat -c %s "$1") > $2))
}

# Waits for a background command, and expects its status and a match in the file `messages`.
assert_ends() { # PID STATUS REGEX
	local status=0
	wait "$1" || status=$?
	cat messages
	assert_equal $status "$2"
	assert_match "$(< messages)" "$3"
}

test_cat_gives_any_range_to_a_pipe_or_a_file() {
	make_thin_image lun.img $((8 << 20)) 3 $((1 << 20))
	serve iser-target lun.img 8M --block-size 4096
	iser-attach cat "$U" --verify | cmp - lun.img
	iser-attach cat "$U" --offset 1234567 --length 3000001 > part
	cmp part <(tail -c +1234568 lun.img | head -c 3000001)
	{ echo before && iser-attach cat "$U" --length 2M && echo after; } > framed
	cmp framed <(echo before && head -c 2M lun.img && echo after)
	iser-attach cat "$U" --length 2M >> framed
	tail -c 2M framed | cmp -n 2M - lun.img
	assert_equal "$(iser-attach cat "$U" --offset 8M | wc -c)" 0
}

test_copy_writes_only_the_range_that_it_is_given() {
	serve_random tgtd
	head -c 1500001 /dev/urandom > piece
	dd if=piece of=before.img bs=1M seek=777 oflag=seek_bytes conv=notrunc status=none
	assert_equal "$(iser-attach copy piece "$U" --offset 777 --verify --json | jq -c '[.bytes, .verified]')" \
		'[1500001,true]'
	cmp lun.img before.img
}

test_copy_goes_from_one_target_to_another() {
	make_thin_image source.img $((8 << 20)) 3 $((1 << 20))
	serve tgtd source.img 8M
	local source=$U
	serve_random iser-target --block-size 4096
	iser-attach copy --verify "$source" "$U"
	cmp source.img lun.img
	assert_exit 2 'the same disk' iser-attach copy "$U" "$U"
}

test_bad_arguments_change_nothing() {
	serve_random iser-target
	scribble large.img 0 9M
	: > empty.img
	echo precious > kept
	assert_exit 2 'too small.*8388608.*9437184' iser-attach copy large.img "$U"
	assert_exit 2 'too small' iser-attach copy before.img "$U" --offset 1
	assert_exit 2 'too long' iser-attach copy - "$U" --length 9M < large.img
	assert_exit 2 'is empty' iser-attach copy empty.img "$U"
	assert_exit 1 'is empty' iser-attach copy - "$U" < <(true)
	assert_exit 2 'cannot open missing' iser-attach copy missing "$U"
	assert_exit 2 'is a directory' iser-attach copy . "$U"
	assert_exit 2 'neither side is a URL' iser-attach copy large.img kept
	assert_exit 2 'read-only is set' iser-attach copy before.img "$U" --read-only
	assert_exit 2 'past the end' iser-attach copy "$U" kept --offset 9M
	assert_exit 2 'limit' iser-attach copy "$U" kept --limit 0
	assert_exit 6 'LUN' iser-attach copy "$TARGET_BASE/9" kept
	assert_exit 7 'locked by another program' iser-attach copy "$U" lun.img
	assert_exit 2 'destroy-data' iser-attach bench "$U" --pattern randwrite
	assert_exit 2 'not read, write' iser-attach bench "$U" --pattern sideways
	assert_exit 2 'multiple of' iser-attach bench "$U" --block-size 1000
	cmp lun.img before.img
	assert_equal "$(< kept)" precious
}

test_a_lun_in_use_is_refused_before_a_byte_is_written() {
	serve_random iser-target
	scribble other.img 0 1M
	attach_file
	assert_exit 7 'attached as disk' iser-attach copy other.img "$U"
	assert_exit 7 'attached as disk' iser-attach copy other.img "${U/127.0.0.1/localhost}" --exclusive
	assert_exit 7 'attached as disk' iser-attach run "$U" -- true
	assert_exit 7 'attached as disk' iser-attach bench "$U" --pattern write --destroy-data
	assert_exit 0 'not a snapshot' iser-attach copy "$U" copy.img
	iser-attach detach disk

	attach_file --read-only
	assert_exit 7 'attached as disk' iser-attach copy other.img "$U"
	iser-attach detach disk

	attach_file --exclusive --initiator-name iqn.2026-01.com.example:other
	ISER_ATTACH_RUNTIME_DIR=$WORK/elsewhere ISER_ATTACH_STATE_DIR=$WORK/elsewhere \
		assert_exit 7 'reserved' iser-attach copy other.img "$U"
	cmp lun.img before.img
}

test_a_write_protected_lun_is_refused() {
	serve_random iser-target --read-only
	assert_exit 1 'write-protected' iser-attach copy before.img "$U"
}

test_a_destination_that_fails_gives_the_offset() {
	serve_random iser-target
	assert_exit 1 'incomplete at offset 0: .*No space left' iser-attach copy "$U" /dev/full
	assert_exit 1 'incomplete at offset 1048576: .*too large' \
		prlimit --fsize=1200000 iser-attach copy "$U" short.img
	cmp short.img <(head -c 1M lun.img)
	assert_exit 1 'incomplete at offset [0-9]+: .*reader has gone' \
		bash -o pipefail -c 'iser-attach cat "$0" | head -c 1 > /dev/null' "$U"
	assert_exit 1 'incomplete at offset 8388608: .*more than fits' \
		iser-attach copy - "$U" < <(cat before.img before.img)
}

test_a_signal_stops_a_copy_at_an_offset_before_which_all_is_copied() {
	serve_random iser-target
	iser-attach copy "$U" first --limit 2M/s 2> messages &
	wait_until 10 is_longer_than first 300000
	kill -TERM $!
	assert_ends $! 143 'incomplete at offset ([0-9]+): stopped by SIGTERM'
	iser-attach cat "$U" --offset "${BASH_REMATCH[1]}" >> first
	cmp first lun.img
}

test_a_terminal_gets_a_progress_bar_and_no_data() {
	serve_random iser-target
	assert_exit 0 'copying \[=* *\] [0-9]+% .*iB/s, 0:00:0. left.*copied 8' \
		script -qec "iser-attach copy '$U' copy.img --limit 12M" /dev/null
	assert_exit 2 'is a terminal' script -qec "iser-attach cat '$U'" /dev/null
}

# Passes on a megabyte, and the rest once the target has crashed.
pause_for_crash() { # NAME
	dd bs=1M count=1 iflag=fullblock status=none
	touch "$1.started"
	wait_until 30 test -e crashed
	cat
}

# The LUN is more than cat can read ahead.
test_all_three_ride_out_a_reconnect() {
	use_fuse
	local name jobs=()
	scribble lun.img 0 16M
	truncate -s 16M written.img
	serve iser-target lun.img 16M --lun written.img
	iser-attach cat "$U" | pause_for_crash cat > cat.img &
	jobs+=($!)
	pause_for_crash copy < lun.img | iser-attach copy - "${TARGET_URLS[1]}" &
	jobs+=($!)
	iser-attach run "$U" --read-only -- cat {} | pause_for_crash run > run.img &
	jobs+=($!)
	for name in cat copy run; do wait_until 10 test -e $name.started; done
	# A pipe can hold copy's first megabyte before it has logged in.
	wait_until 10 cmp -s -n 4096 written.img lun.img
	target_crash
	touch crashed
	target_start_again
	for name in "${jobs[@]}"; do wait "$name"; done
	for name in cat written run; do cmp $name.img lun.img; done
}

test_a_copy_notices_that_a_restarted_target_has_lost_its_cache() {
	serve_random iser-target
	scribble source.img 0 1M
	{
		head -c 512K source.img
		wait_until 10 test -e restarted
		tail -c 512K source.img
	} | iser-attach copy - "$U" --length 1M 2> messages &
	local writer=$!
	wait_until 10 cmp -sn 512K source.img lun.img
	target_crash
	scribble lun.img 0 4096
	target_start_again
	touch restarted
	assert_ends $writer 1 'connection was lost.*verification failed'
}

test_a_target_that_stays_away_ends_the_transfer_with_its_offset() {
	serve_random iser-target
	iser-attach cat "$U" --limit 2M --no-path-timeout 500ms > part 2> messages &
	local reader=$!
	wait_until 10 is_longer_than part 0
	target_crash
	assert_ends $reader 1 'incomplete at offset ([0-9]+): cannot read'
	cmp part <(head -c "${BASH_REMATCH[1]}" lun.img)
}

test_run_names_a_program_that_is_missing() {
	needs_no_emulator "does not tell posix_spawn() why a program did not start"
	use_fuse
	serve_random iser-target
	assert_exit 127 'cannot run no-such-program' iser-attach run "$U" --name disk -- no-such-program
}

test_run_passes_on_the_status_and_always_detaches() {
	use_fuse
	serve_random iser-target
	local file=$WORK/run/files/disk
	assert_exit 42 "^$file $file a;b\$" \
		iser-attach run "$U" --name disk -- sh -c 'echo "$0" "$ISER_ATTACH_PATH" "$1"; exit 42' {} 'a;b'
	assert_exit 137 '' iser-attach run "$U" --name disk -- sh -c 'kill -KILL $$'
	assert_exit 0 'detaching all the same.*open in process' \
		iser-attach run "$U" --name disk -- sh -c 'exec 4< {}; sleep 1 > /dev/null 2>&1 &'
	assert_exit 0 '/files-[0-9]+/disk$' iser-attach run "$U" --name disk --read-only -- \
		iser-attach run "$U" --name disk --read-only -- printenv ISER_ATTACH_PATH

	iser-attach run "$U" --name disk -- sh -c 'touch started; exec sleep 30' 2> messages &
	wait_until 10 test -e started
	kill -TERM $!
	assert_ends $! 143 '^$'
	[[ ! -e $WORK/run/files ]] || fail "the file was left behind"
}

test_run_can_be_stopped_while_its_child_waits_for_a_lost_target() {
	use_fuse
	serve_random iser-target
	iser-attach run "$U" --read-only -- sh -c \
		'touch started; until [ -e crashed ]; do sleep 0.05; done; exec cat {} > copy.img' 2> messages &
	local runner=$!
	wait_until 10 test -e started
	target_crash
	touch crashed
	wait_until 10 test -e copy.img
	kill -TERM $runner
	assert_ends $runner 143 ''
	[[ ! -e $WORK/run/files ]] || fail "the file was left behind"
}

test_run_takes_a_limit() {
	use_fuse
	serve_random iser-target
	assert_exit 2 'limit' iser-attach run "$U" --limit 1K -- true
	assert_exit 2 'limit-bandwidth' iser-attach run "$U" --limit 1M --limit-bandwidth 2M -- true
	iser-attach run "$U" --limit 64M/s --limit-bandwidth 64M --read-only -- cmp {} lun.img
}

test_bench_reports_and_writes_only_where_it_is_told() {
	serve_random iser-target
	iser-attach bench "$U" --time 200ms --queues 2 --json > report
	jq -e '.iops > 0 and (.bytes_per_second / .iops / 4096 | round) == 1
		and .latency_us.p50 <= .latency_us.p99 and .latency_us.p99 <= .latency_us.max' report
	assert_exit 0 'I/Os a second' iser-attach bench "$U" --time 100ms --pattern read --block-size 256K
	cmp lun.img before.img
	iser-attach bench "$U" --time 100ms --pattern write --destroy-data --offset 1M --length 64K
	assert_equal "$(assert_false cmp -l lun.img before.img | awk '{ print int(($1 - 1) / 65536) }' | uniq)" 16
}

run_tests "$@"
