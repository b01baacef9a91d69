#!/bin/bash
# The FUSE file, as programs see it.
# shellcheck source-path=SCRIPTDIR disable=SC2016 # the child's shell expands what is quoted
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/images.sh"
. "$SOURCE/tests/lib/faults.sh"

# The host's own name may be in a file that only root can read.
INITIATOR=iqn.2026-01.com.example:backup

attach_random() { # [OPTION...]
	scribble lun.img 0 8M
	serve iser-target lun.img 8M
	attach_file "$@"
}

as_nobody() {
	setpriv --reuid nobody --regid nogroup --clear-groups "$@"
}

verify_with_fio() {
	fio --name verify --filename "$FILE" --size "$(scaled 8M 64M)" --rw randwrite --verify crc32c \
		--verify_fatal 1 --verify_state_save 0 --output fio.log "$@" || fail "$(< fio.log)"
}

any_alignment() { # TARGET [OPTION...]
	serve "$1" lun.img "$(scaled 8M 64M)" "${@:2}"
	attach_file
	verify_with_fio --ioengine psync --bsrange 61-1500051 --bs_unaligned=1
	verify_with_fio --ioengine libaio --direct 1 --iodepth 128 --bs 3001
	verify_with_fio --ioengine libaio --direct 1 --iodepth 128 --bsrange 512-4M
	cmp "$FILE" lun.img
	iser-attach detach disk
	[[ ! -e $FILE ]] || fail "the file is still there"
}

test_any_alignment_on_iser_target() {
	any_alignment iser-target --block-size 4096
}

test_any_alignment_on_tgt() {
	any_alignment tgtd
}

test_synchronous_writes_run_side_by_side() {
	local place writers=()
	printf '%s\n' 6.2 "$(uname -r)" | sort -CV || skip "Linux before 6.2 may lock the file for each"
	build_gated_disk
	TGT_PRELOAD=$WORK/gated-disk.so serve tgtd disk1.img 8M
	attach_file
	head -c 16K /dev/urandom > new
	gate_close 1
	for place in 0 1 2 3; do
		dd if=new of="$FILE" bs=4K skip=$place seek=$place count=1 conv=notrunc &
		writers+=($!)
	done
	wait_until 10 prints_above 3 matches -c write disk1.img.gate
	gate_open 1
	wait "${writers[@]}"
	cmp -n 16K new disk1.img
}

# Each thread has every eighth record, and reads in order, so read-ahead races with the others too.
test_threads_that_share_blocks_lose_no_byte_up_to_the_end() {
	serve iser-target lun.img 1M --block-size 4096
	attach_file
	python3 - "$FILE" <<- 'EOF'
		import errno, os, sys
		from concurrent.futures import ThreadPoolExecutor
		THREADS, RECORD, SIZE = 8, 301, 1 << 20
		data = os.urandom(SIZE + RECORD)
		fd = os.open(sys.argv[1], os.O_RDWR)
		def work(thread: int) -> None:
		    for at in range(thread * RECORD, SIZE, THREADS * RECORD):
		        os.pread(fd, THREADS * RECORD, at)
		        written = os.pwrite(fd, data[at : at + RECORD], at)
		        assert written == min(RECORD, SIZE - at), at
		        assert os.pread(fd, RECORD, at) == data[at : at + written], at
		    try:
		        sys.exit(f"{os.pwrite(fd, b'x', SIZE + thread)} bytes went past the end")
		    except OSError as error:
		        assert error.errno == errno.ENOSPC
		list(ThreadPoolExecutor(THREADS).map(work, range(THREADS)))
		assert open("lun.img", "rb").read() == data[:SIZE] and os.fstat(fd).st_size == SIZE
	EOF
}

test_reads_and_large_writes_are_not_copied() {
	attach_random
	cmp "$FILE" lun.img
	dd if=/dev/urandom of="$FILE" bs=256K count=8 conv=notrunc,fsync
	assert_equal "$(iser-attach stats disk --json | jq -c '[.copied_bytes, .written_bytes, .flushes]')" \
		'[0,2097152,1]'
}

test_the_size_cannot_change() {
	attach_random
	cp lun.img before.img
	assert_exit 1 'not permitted' dd if=/dev/zero of="$FILE" count=1
	assert_exit 1 'not permitted' cp before.img "$FILE"
	assert_exit 1 'not permitted' truncate -s 1M "$FILE"
	assert_exit 1 'not permitted' truncate -s 9M "$FILE"
	assert_exit 1 '' qemu-img convert -f raw -O raw before.img "$FILE"
	assert_exit 1 'No space left' dd if=/dev/zero of="$FILE" count=1 conv=notrunc oflag=append
	truncate -s 8M "$FILE"
	cmp "$FILE" before.img
	assert_exit 1 'No space left' \
		dd if=/dev/zero of="$FILE" bs=20 count=1 seek=8388598 oflag=seek_bytes conv=notrunc
	cmp "$FILE" <(head -c -10 before.img && head -c 10 /dev/zero)
}

test_punching_and_zeroing_leave_zeros() {
	attach_random
	cp lun.img model.img
	local file
	for file in "$FILE" model.img; do
		fallocate --punch-hole --offset 1001 --length 3000000 "$file"
		fallocate --punch-hole --offset 8388000 --length 1M "$file"
	done
	fallocate --zero-range --offset 5000001 --length 70001 "$FILE"
	dd if=/dev/zero of=model.img bs=70001 count=1 seek=5000001 oflag=seek_bytes conv=notrunc
	cmp "$FILE" model.img
	cmp lun.img model.img
	assert_equal "$(qemu-img map -f raw --output json "$FILE" |
		jq '[.[] | select(.start <= 1048576 and .start + .length >= 2097152) | .data] == [false]')" true
}

test_times_and_block_count_suit_backup_programs() {
	attach_random --read-only
	local held blocks
	held=$(stat -c '%y %z' "$FILE")
	assert_differs "$(stat -c '%y %z' "$FILE")" "$held"
	exec 4< "$FILE"
	held=$(stat -c '%y %z' "$FILE")
	assert_equal "$(stat -c '%y %z' "$FILE")" "$held"
	exec 4<&-
	assert_differs "$(stat -c '%y %z' "$FILE")" "$held"
	blocks=$(stat -c %b "$FILE")
	((blocks > 0 && blocks < 16384)) || fail "$blocks blocks"
	assert_exit 1 'Read-only file system|Permission denied' dd if=/dev/zero of="$FILE" count=1 conv=notrunc
}

read_on() { # BLOCKS   from descriptor 4
	dd bs=16K count="$1" status=none <&4
}

test_read_ahead_never_hides_a_write() {
	attach_random
	exec 4< "$FILE"
	exec 5<> "$FILE"
	read_on 256 > /dev/null
	(($(iser-attach stats disk --json | jq .reads) < 200)) || fail "nothing was read ahead"
	dd if=/dev/urandom bs=16K count=1 seek=256 conv=notrunc status=none >&5
	read_on 128 | cmp - <(tail -c +4194305 lun.img | head -c 2M)
	# Another host's write shows once the file has been opened again.
	scribble lun.img 6M 16K
	: < "$FILE"
	read_on 1 | cmp - <(tail -c +6291457 lun.img | head -c 16K)
}

test_growth_reaches_an_open_file() {
	attach_random
	exec 4< "$FILE"
	scribble lun.img 8M 1M
	kill -HUP "$TARGET_PID"
	wait_until 5 has_grown
	cmp - lun.img <&4
}

# The size that the kernel has cached is where asynchronous reads of an open file stop.
has_grown() {
	iser-attach rescan disk || return
	[[ $(stat --cached=always -c %s "$FILE") == 9437184 ]]
}

test_detach_names_the_program_that_has_it_open() {
	attach_random
	sleep 30 4< "$FILE" &
	local holder=$!
	defer kill $holder
	wait_until 5 grep -q sleep "/proc/$holder/comm"
	assert_exit 7 "process $holder \\(sleep\\)" iser-attach detach disk
	cmp "$FILE" lun.img
	iser-attach detach disk --force
	[[ ! -e $FILE ]] || fail "the file is still there"
}

test_a_file_of_the_users_is_never_covered_or_deleted() {
	use_fuse
	serve iser-target lun.img 8M
	mkdir -p luns/directory
	echo precious > luns/file
	: > luns/empty
	ln -s file luns/link
	local name
	for name in file empty link directory; do
		assert_exit 7 'already exists' iser-attach run "$U" --fuse luns --name $name -- true
	done
	assert_equal "$(echo luns/* "$(< luns/link)")" 'luns/directory luns/empty luns/file luns/link precious'
	assert_exit 2 'Not a directory' iser-attach run "$U" --fuse luns/file -- true
}

test_the_file_comes_back_after_a_restart() {
	attach_random
	exec 4< "$FILE"
	iser-attach restart 3>&- 4<&-
	assert_exit 1 'not connected' read_on 1
	wait_until 10 cmp "$FILE" lun.img
}

# crash_and_take_over [WRAPPER...]   all as the user that the wrapper chooses
crash_and_take_over() {
	local run=("$@" iser-attach run "$U" --initiator-name "$INITIATOR" --fuse luns --name disk --)
	assert_exit 137 '' "${run[@]}" sh -c 'kill -KILL $PPID'
	assert_exit 1 'not connected' "$@" cat luns/disk
	"${run[@]}" cmp {} lun.img

	assert_exit 137 '' "${run[@]}" sh -c 'kill -KILL $PPID'
	"$@" fusermount3 -u luns/disk
	assert_exit 1 'No such device|Permission denied' "$@" cat luns/disk
	assert_exit 1 'No such device|Permission denied' "$@" dd if=lun.img of=luns/disk conv=notrunc
	"${run[@]}" sh -c 'dd if=/dev/urandom of={} bs=1M count=2 conv=notrunc && cmp {} lun.img'
	assert_equal "$(ls luns)" ''
}

test_a_dead_mount_is_no_empty_disk_and_is_taken_over() {
	use_fuse
	scribble lun.img 0 8M
	serve iser-target lun.img 8M
	crash_and_take_over
}

test_a_user_with_little_locked_memory_can_do_it_all() {
	need_root
	as_nobody test -w /dev/fuse || skip "only root may use /dev/fuse here"
	mkdir bin
	cp "$BUILD/iser-attach" bin
	PATH=$WORK/bin:$PATH
	scribble lun.img 0 8M
	chown -R nobody .
	serve iser-target lun.img 8M
	crash_and_take_over as_nobody prlimit --memlock=8388608
	as_nobody prlimit --memlock=8388608 iser-attach cat "$U" --initiator-name "$INITIATOR" |
		cmp - lun.img
}

test_owner_group_and_mode_let_another_account_in() {
	need_root
	chmod 755 .
	attach_random --read-only
	assert_exit 1 'Permission denied' as_nobody cat "$FILE"
	iser-attach detach disk
	attach_file --group nogroup --mode 640
	assert_equal "$(stat -c '%U %G %a' "$FILE")" 'root nogroup 640'
	as_nobody cat "$FILE" | cmp - lun.img
	assert_exit 1 'Permission denied' as_nobody dd if=/dev/zero of="$FILE" count=1 conv=notrunc
	iser-attach detach disk
	attach_file --owner nobody
	as_nobody dd if=/dev/zero of="$FILE" count=1 conv=notrunc
	assert_exit 1 'not permitted' as_nobody chmod 666 "$FILE"
}

run_tests "$@"
