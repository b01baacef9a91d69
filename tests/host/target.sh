#!/bin/bash
# iser-target as its users meet it: arguments, files, access, and failures of its disk.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/images.sh"

# round_trip URL IMAGE [OPTION...]
round_trip() {
	head -c 3145728 /dev/urandom > source.img
	iser-attach copy --verify source.img "$1" "${@:3}"
	cmp -n 3M source.img "$2"
}

can_read() { # URL [OPTION...]
	iser-attach cat --length 4K "$@" > /dev/null
}

refuses() { # STATUS REGEX ARGUMENT...
	assert_exit "$1" "$2" timeout 5 iser-target --rdma soft --listen 127.0.0.1:0 "${@:3}"
}

test_each_lun_has_its_own_options() {
	head -c 1M /dev/urandom > 'old, and "odd".img'
	cp 'old, and "odd".img' kept.img
	target_start plain.img --lun large.img,block-size=4096,size=8M --size 4M \
		--lun kept.img,read-only,size=1M --name iqn.2026-12.example.test:mixed
	assert_equal "${TARGET_URLS[2]}" "iser://127.0.0.1:$TARGET_PORT/iqn.2026-12.example.test:mixed/2"
	assert_equal "$(stat -c %s plain.img large.img kept.img | xargs)" '4194304 8388608 1048576'
	round_trip "${TARGET_URLS[0]}" plain.img
	round_trip "${TARGET_URLS[1]}" large.img
	iser-attach cat "${TARGET_URLS[2]}" | cmp - kept.img
	assert_exit 1 'read-only|write.protected' iser-attach copy --length 1M source.img "${TARGET_URLS[2]}"
	target_stop
	cmp kept.img 'old, and "odd".img'

	target_start 'old, and "odd".img' --size 512K
	iser-attach cat "$TARGET_URL" | cmp - kept.img
}

test_every_protocol_switch_moves_the_same_data() {
	local switch
	for switch in --crc --hello --no-immediate-data --no-invalidation --connection-memory=2M; do
		target_start disk.img --size 4M $switch
		round_trip "$TARGET_URL" disk.img
		head -c 4K /dev/urandom > small.img
		iser-attach copy small.img "$TARGET_URL"
		cmp -n 4K small.img disk.img
		target_stop
		assert_equal "$(matches -c 'connection ended' "$TARGET_LOG")" 0
	done
}

test_a_thousand_luns_are_told_apart() {
	ulimit -Sn 512
	truncate -s 1M {000..999}.img
	target_start {000..999}.img
	assert_equal "${#TARGET_URLS[@]}" 1000
	printf 'the last' | dd of=999.img conv=notrunc status=none
	assert_equal "$(iser-attach cat --length 8 "${TARGET_URLS[999]}")" 'the last'
	assert_equal "$(iser-attach discover --json "127.0.0.1:$TARGET_PORT" |
		jq '[.. | .serial? // empty] | unique | length')" 1000
}

serial() {
	iser-attach discover --json "127.0.0.1:$TARGET_PORT" | jq -er 'first(.. | .serial? // empty)'
}

test_identity_outlasts_the_process_but_is_not_copied() {
	local first
	target_start disk.img --size 1M
	first=$(serial)
	target_crash
	target_start_again
	assert_equal "$(serial)" "$first"
	cp -a disk.img copy.img
	target_start copy.img
	assert_differs "$(serial)" "$first"
	target_stop
	target_start copy.img --serial "$first"
	assert_equal "$(serial)" "$first"
}

# store_reservation FILE SERIAL   Exclusive Access, held by another host
store_reservation() {
	jq -n --arg serial "$2" '{version: 1, $serial, type: 3, registrations: [{holder: true,
		initiator: "iqn.2026-12.example.test:other", isid: "800000000001",
		key: "00000000000000aa"}]}' > "$1"
}

test_stored_reservations_are_in_force_from_the_start() {
	local first
	target_start disk.img --size 1M
	first=$(serial)
	can_read "$TARGET_URL"
	target_crash
	store_reservation disk.img.reservations "$first"
	ln -s disk.img link.img
	target_start link.img
	assert_exit 1 'another host has reserved' can_read "$TARGET_URL"
	target_crash

	cp disk.img copy.img
	mv copy.img disk.img
	refuses 2 "disk.img.reservations belongs to another disk.*--serial $first" disk.img
	truncate -s 50 disk.img.reservations
	refuses 1 'disk.img.reservations is damaged' disk.img
	rm disk.img
	target_start disk.img --size 1M --serial "$first"
	can_read "$TARGET_URL"
}

test_a_lun_with_no_place_for_reservations_gets_a_warning() {
	truncate -s 1M disk.img mounted.img
	mount --bind disk.img mounted.img || skip 'it cannot mount a file'
	defer umount mounted.img
	target_start mounted.img
	target_stop
	assert_match "$(< "$TARGET_LOG")" 'will not outlast this process; give --state-dir'
	target_start mounted.img --state-dir kept
	target_stop
	assert_equal "$(matches -c 'will not outlast' "$TARGET_LOG")" 0
	refuses 1 'cannot create the directory disk.img' mounted.img --state-dir disk.img
}

test_a_lun_whose_file_hangs_stops_no_other() {
	local daemon writer
	serve iser-target inner.img 64M
	attach_file --queues 1
	daemon=$(daemon_pid)
	head -c 32M /dev/urandom > large.img
	truncate -s 4M {1..4}.img
	target_start "$FILE" {1..4}.img --name iqn.2026-12.example.test:outer
	# Otherwise a copy would wait to ask the stopped daemon what it has attached.
	local copy=(env ISER_ATTACH_RUNTIME_DIR="$WORK/elsewhere" timeout 30 iser-attach copy)
	defer kill -CONT "$daemon"
	{
		head -c 8M large.img
		kill -STOP "$daemon"
		tail -c 24M large.img
	} | "${copy[@]}" - "$TARGET_URL" 3>&- &
	writer=$!
	wait_until 10 is_paused "$daemon"
	wait_until 10 grep -qsE 'fuse|request_wait_answer' /proc/"$TARGET_PID"/task/*/wchan
	head -c 3M /dev/urandom > source.img
	"${copy[@]}" --verify source.img "${TARGET_URLS[4]}"
	cmp -n 3M source.img 4.img
	kill -CONT "$daemon"
	wait "$writer"
	cmp -n 32M large.img inner.img
}

test_access_list_and_mutual_chap() {
	local host=(--initiator-name iqn.2026-12.example.test:host)
	local chap=(--chap-user host --chap-secret-file theirs)
	printf 'the-hosts-secret\r\n' > theirs
	printf 'the-targets-secret' > ours
	target_start disk.img --size 1M --allow "${host[1]}" "${chap[@]}" \
		--target-chap-user store --target-chap-secret-file ours
	can_read "$TARGET_URL" "${host[@]}" "${chap[@]}" \
		--target-chap-user store --target-chap-secret-file ours
	assert_exit 4 '' can_read "$TARGET_URL" "${host[@]}"
	assert_exit 4 '' can_read "$TARGET_URL" "${host[@]}" --chap-user host --chap-secret-file ours
	assert_exit 5 '' can_read "$TARGET_URL" "${chap[@]}" --initiator-name iqn.2026-12.example.test:x
	target_stop
	assert_match "$(< "$TARGET_LOG")" 'secret is wrong.*add --allow iqn.2026-12.example.test:x'
	assert_equal "$(matches -c -e -secret "$TARGET_LOG")" 0
}

test_an_open_network_portal_gets_a_warning() {
	unshare --map-root-user --net true || skip 'it cannot make a network namespace'
	local listen=(unshare --map-root-user --net timeout --preserve-status 0.4
		iser-target disk.img --size 1M --rdma soft --listen 0.0.0.0)
	assert_exit 0 'open to the network with no authentication' "${listen[@]}"
	echo the-hosts-secret > secret
	chmod 600 secret
	assert_exit 0 '^iser://[^ ]*/0$' "${listen[@]}" --chap-user host --chap-secret-file secret
}

test_garbage_ends_only_its_own_connection() {
	target_start disk.img --size 4M
	exec 5<> "/dev/tcp/127.0.0.1/$TARGET_PORT" 6<> "/dev/tcp/127.0.0.1/$TARGET_PORT"
	echo 'This is certainly not the start of an MPA request' >&5
	timeout 5 cat <&5 > /dev/null || (($? == 1))
	round_trip "$TARGET_URL" disk.img
}

test_a_full_disk_is_an_error_and_passes() {
	mkdir small
	mount -t tmpfs -o size=4M tmpfs small || skip 'it cannot mount a tmpfs'
	defer umount small
	target_start small/disk.img --size 16M
	head -c 3M /dev/zero > small/ballast
	head -c 3M /dev/urandom > source.img
	assert_exit 1 '[Nn]o space|full' iser-attach copy source.img "$TARGET_URL"
	wait_until 2 grep -q 'cannot write: No space left' "$TARGET_LOG"
	rm small/ballast
	round_trip "$TARGET_URL" small/disk.img
}

test_a_block_device_is_served_and_zeroed() {
	local device
	head -c 4M /dev/urandom > backing.img
	device=$(losetup --find --show --sector-size 4096 backing.img) || skip 'it has no loop device'
	defer losetup --detach "$device"
	refuses 2 'cannot be grown' "$device" --size 8M
	refuses 2 'writable file' "$device" --protection
	target_start "$device"
	assert_match "$(< "$TARGET_LOG")" 'no identifier of its own'
	round_trip "$TARGET_URL" backing.img
	truncate -s 1M holes.img
	iser-attach copy --offset 512 holes.img "$TARGET_URL"
	cmp -n 1M backing.img /dev/zero 512
	cmp -n 512 backing.img source.img
	cmp -n 1M backing.img source.img 1049088 1049088
}

test_sighup_finds_growth() {
	target_start disk.img --size 1M
	truncate -s 3M disk.img
	kill -HUP "$TARGET_PID"
	wait_until 5 grep -q 'grown to 3 MiB' "$TARGET_LOG"
	round_trip "$TARGET_URL" disk.img
}

test_bad_arguments_are_explained_and_make_no_file() {
	refuses 2 'name a file to serve'
	refuses 2 'disk.img: no such file; give --size' disk.img
	refuses 2 'did you mean --read-only' disk.img --readonly
	refuses 2 '--size needs a value' disk.img --size
	refuses 2 'not a whole number of 4096-byte blocks' disk.img --size 6K --block-size 4K
	refuses 2 '512 or 4096' disk.img --size 1M --block-size 1024
	refuses 2 "no key 'colour=red'" --lun disk.img,colour=red
	refuses 2 'two LUNs have the serial' a.img b.img --size 1M --serial same
	refuses 2 'go together' disk.img --size 1M --chap-user host
	refuses 2 'none of auto, verbs and soft' disk.img --size 1M --rdma hard
	refuses 2 'it is a directory' .
	assert_equal "$(ls)" ''

	mkfifo pipe
	refuses 2 'neither a file nor a block device' pipe --read-only
	: > empty.img
	refuses 2 'smaller than one block' empty.img
	target_start disk.img --size 1M
	refuses 7 'already being served' disk.img
	refuses 7 'in use|already' other.img --size 1M --listen "127.0.0.1:$TARGET_PORT"
}

run_tests "$@"
