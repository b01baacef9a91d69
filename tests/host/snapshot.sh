#!/bin/bash
# snapshot, on volumes with no kernel device. The lab's suite has the freezing.
# shellcheck source-path=SCRIPTDIR disable=SC2016
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/in-use.sh"

# prepare iser-target|tgtd [OPTION...]   db, whose first 12 MiB are noise, and a copy in before.img
prepare() {
	needs_fuse
	head -c 12M /dev/urandom > disk1.img
	if [[ $1 == tgtd ]]; then tgtd_serve_on_portals 1; else serve_on_portals 1; fi
	cp disk1.img before.img
	mkdir scratch
	attach_socket db "$URL" --exclusive "${@:2}"
}

# snapshot_start [OPTION...]   it lasts until snapshot_end, and is at $IMAGE
snapshot_start() {
	rm -f image.path go
	in_background iser-attach snapshot db --scratch scratch "$@" -- \
		timeout 90 sh -c 'echo {} > image.path; until [ -e go ]; do sleep 0.05; done' 2> snapshot.log
	SNAPSHOT=$JOB
	defer touch go
	wait_until 10 test -s image.path
	IMAGE=$(< image.path)
}

snapshot_end() { # STATUS [REGEX]
	local status=0
	: > go
	job_finish "$SNAPSHOT" || status=$?
	assert_equal "$status" "$1"
	assert_match "$(< snapshot.log)" "${2:-}"
	wait_until 10 test ! -e "$IMAGE" -a ! -S "$IMAGE"
	assert_lacks "$(findmnt -rn -o TARGET)" "$WORK/run"
	assert_equal "$(ls -A scratch)" ''
}

check_under_load() { # TARGET [OPTION...]
	prepare "$@"
	snapshot_start
	assert_equal "$IMAGE" "$WORK/run/snapshots/db"
	socket_io db 'write -P 1 511 4098' 'write -z 100k 1500k' 'discard 2M 3M' 'write -z -u 11M 5M'
	cmp "$IMAGE" before.img
	load_start db
	for _ in 1 2 3; do cmp "$IMAGE" before.img; done
	load_stop
	volume_shows db '.snapshot.scratch_bytes | . > 5e6 and . < 13e6'
	assert_exit 0 'snapshot .* used in' iser-attach status db
	cmp "$IMAGE" before.img
	snapshot_end 0 crash-consistent
	volume_shows db '.snapshot == null'
}

test_it_stays_as_it_was_under_verified_writes_on_iser_target() {
	check_under_load iser-target --queues 2
}

test_it_stays_as_it_was_under_verified_writes_on_tgtd() {
	check_under_load tgtd
}

# Each round writes its number to 64 blocks in order, so an instant shows at most one step down.
test_the_instant_is_one_for_all_queues() {
	local client blocks
	prepare iser-target --queues 2
	socket_io db 'write -z 0 16M'
	in_background /usr/bin/python3 -c '
import nbd
clients = [nbd.NBD(), nbd.NBD()]
for client in clients:
    client.connect_unix("db.sock")
for number in range(1, 20000):
    for block in range(64):
        clients[block % 2].pwrite(b"%015d\n" % number * 256, block << 16)'
	client=$JOB
	has_written_more db
	has_written_more db
	for _ in {1..5}; do
		iser-attach snapshot db --scratch scratch -q -- cp {} image
		blocks=$(head -c 4M image | tr -d '\0' | uniq | sed 's/^0*//' | xargs)
		[[ $blocks == "${blocks%% *}" || $blocks == "${blocks%% *} $((${blocks%% *} - 1))" ]] ||
			fail "the rounds that it shows are $blocks"
		rm -f image
	done
	kill -0 "$client"
}

hold_snapshot_of() { # VOLUME
	in_background iser-attach snapshot "$1" --scratch scratch --socket "snapshot-$1.sock" -- \
		timeout 90 sh -c ": > taken-$1; until [ -e go ]; do sleep 1; done" 2> "$1.log"
	wait_until 20 test -e "taken-$1"
}

test_many_snapshots_leave_room_for_io_and_other_commands() {
	local name lun brief=(--scratch scratch --socket s.sock -- true)
	target_start disk{0..44}.img --size 1M
	daemon_use
	mkdir scratch
	defer touch go
	# Each initiator name has connections and buffers of its own.
	for lun in {0..44}; do
		name=iqn.2026-12.example.test:$((lun / 9))
		attach_socket "v$lun" "$TARGET_BASE/$lun" --initiator-name $name
	done
	for lun in {0..7}; do hold_snapshot_of "v$lun"; done
	assert_exit 7 'hold half of its buffers' iser-attach snapshot v8 "${brief[@]}"
	for lun in 0 8; do socket_io "v$lun" 'write -P 7 0 1M' 'read -P 7 0 1M'; done

	for lun in {9..16} {18..25} {27..34}; do hold_snapshot_of "v$lun"; done
	assert_exit 7 '32 snapshots.*limit' iser-attach snapshot v36 "${brief[@]}"
	: > go
	wait_until 20 prints_nothing find . -name 'snapshot-*.sock'
	wait_until 20 iser-attach snapshot v8 "${brief[@]}"
}

test_holes_stay_holes_and_a_trim_of_them_saves_nothing() {
	needs_fuse
	truncate -s 64G disk1.img
	letters A 16 | dd of=disk1.img bs=64K seek=65536 conv=notrunc status=none
	target_start disk1.img
	daemon_use
	mkdir scratch
	attach_socket db "$TARGET_URL"
	snapshot_start
	socket_io db 'write -P 7 8G 64k' 'discard '{0..63}'G 1G'
	assert_equal "$(volume_field db .snapshot.scratch_bytes)" 65536
	timeout 60 cp --sparse=always "$IMAGE" image
	cmp -n 64K <(letters A 16) image 0 4G
	assert_equal "$(stat -c %s image) $(($(stat -c %b image) < 1024))" "$((64 << 30)) 1"
	cmp -n 64K /dev/zero image 0 8G
	snapshot_end 0 'not exclusive'
}

test_a_socket_serves_it_and_takes_no_write() {
	prepare iser-target
	snapshot_start --socket image.sock
	socket_io db 'write -P 1 0 16M'
	nbdcopy "nbd+unix:///?socket=$IMAGE" - | cmp - before.img
	assert_exit 1 'Permission denied|[Rr]ead-only' socket_io image 'write 0 4k'
	snapshot_end 0
}

assert_volume_wins() { # REGEX
	socket_io db 'write -P 1 0 12M' 'read -P 1 0 12M'
	assert_exit 1 'Input/output error' cat "$IMAGE"
	assert_equal "$(volume_counter db .errors)" 0
	wait_until 5 has_event db snapshot "$1"
	snapshot_end 1 "$1"
	cp disk1.img before.img
}

test_the_volume_wins_over_a_full_scratch_space() {
	prepare iser-target
	snapshot_start --scratch-size 1M
	assert_volume_wins 'limit of 1 MiB'
	iser-attach snapshot db --scratch scratch -- cmp {} before.img
}

test_the_volume_wins_over_a_scratch_space_that_hangs() {
	command -v fuse2fs > /dev/null || skip "fuse2fs is not installed"
	prepare iser-target
	truncate -s 64M scratch.img
	mkfs.ext4 -q -O ^has_journal scratch.img
	in_background fuse2fs -f -o fakeroot scratch.img scratch
	local filesystem=$JOB
	defer fusermount3 -uz scratch
	wait_until 10 mountpoint -q scratch
	rmdir scratch/lost+found
	snapshot_start
	pause_process "$filesystem"
	defer kill -CONT "$filesystem"
	socket_io db 'write -P 1 0 12M' 'read -P 1 0 12M'
	wait_until 10 volume_shows db '.snapshot.error != null'
	kill -CONT "$filesystem"
	wait_until 10 prints_nothing ls -A scratch
	assert_volume_wins 'did not answer'
}

check_end_by() { # REGEX COMMAND...
	snapshot_start
	exec 5< "$IMAGE"
	"${@:2}"
	assert_false cat <&5 > /dev/null
	exec 5<&-
	snapshot_end 1 "$1"
}

test_it_fails_when_its_volume_or_daemon_goes() {
	prepare iser-target
	check_end_by 'daemon' iser-attach restart
	check_end_by 'daemon' daemon_crash
	check_end_by 'given up its hold' iser-attach set db exclusive=false
	check_end_by 'detached' iser-attach detach db --force
}

test_an_eviction_fails_the_run() {
	prepare iser-target
	assert_exit 1 'lost or given up' iser-attach snapshot db --scratch scratch -- iser-attach \
		reservation evict "$URL" "$(iser-attach whoami)" --initiator-name iqn.2026-01.com.example:b
}

test_it_ends_with_its_taker() {
	needs_no_emulator "does not tell posix_spawn() why a program did not start"
	prepare iser-target
	snapshot_start
	assert_exit 7 'has a snapshot' iser-attach detach db
	assert_exit 7 'has a snapshot' iser-attach snapshot db --scratch scratch -- true
	job_kill "$SNAPSHOT"
	wait_until 5 volume_shows db '.snapshot == null'
	assert_exit 42 '' iser-attach snapshot db --scratch scratch -- sh -c 'exit 42'
	assert_exit 127 'cannot run' iser-attach snapshot db --scratch scratch -- no-such-program
	iser-attach detach db
}

test_the_instant_waits_for_a_write_in_doubt() {
	needs_fuse
	serve_behind_relay iser-target
	mkdir scratch
	attach_socket db "${RELAYED[1]}" --no-discover-paths --ping-timeout 500ms
	ask db 'write 0 1 I'
	relay_order outage O
	ask_in_background old.log db 'write 0 1 O'
	wait_until 10 relay_has_seen ' held$'
	in_background iser-attach snapshot db --scratch scratch -- cp {} image
	wait_until 10 volume_is db waiting
	[[ ! -e image ]] || fail "it did not wait"
	relay_order admit
	job_finish "$JOB"
	cmp -n 4096 <(letters O) image
}

test_mistakes_are_named() {
	prepare iser-target
	attach_socket reader "$URL" --read-only
	assert_exit 2 'scratch is missing' iser-attach snapshot db -- true
	assert_exit 2 'cannot use .*missing' iser-attach snapshot db --scratch missing -- true
	assert_exit 2 'scratch-size is 0' iser-attach snapshot db --scratch . --scratch-size 0 -- true
	assert_exit 2 'read-only' iser-attach snapshot reader --scratch scratch -- true
	assert_exit 6 other iser-attach snapshot other --scratch scratch -- true
	assert_exit 7 db.sock iser-attach snapshot db --scratch scratch --socket db.sock -- true
	ask db 'write 0 1 N'
}

run_tests "$@"
