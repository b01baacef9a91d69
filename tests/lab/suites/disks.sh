#!/bin/bash
# SCSI disks on LIO and tgt: their shapes, and each command that changes them.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

TRACE=/sys/kernel/tracing

# Block 2^32 is 2 TiB in, where a 32-bit address would wrap to the start.
check_large_disk() { # TARGET
	serve "$1" 3T
	attach
	assert_equal "$(blockdev --getsize64 "$DEVICE")" $((3 << 40))
	round_trip $((2 << 20)) disk.img
	round_trip $(((3 << 20) - 1)) disk.img
	cmp -n 1M disk.img /dev/zero
	detach
}

test_past_2_tib_on_lio() {
	check_large_disk lio
}

test_past_2_tib_on_tgt() {
	not_in_ci
	check_large_disk tgt
}

# The two targets write this number differently, and each could take the other's form for LUN 44.
check_large_lun_and_block() { # TARGET
	serve "$1"
	truncate -s 8M 44.img 300.img
	"$1_lun" 44 "$WORK/44.img"
	"$1_lun" 300 "$WORK/300.img" 4096
	URL=$BASE/300
	attach
	assert_equal "$(blockdev --getss "$DEVICE")" 4096
	round_trip 3 300.img
	detach
	attach --fuse "$WORK/luns"
	printf unaligned | dd of="$DEVICE" bs=9 seek=4090 oflag=seek_bytes conv=notrunc,fsync
	cmp -n 9 300.img <(printf unaligned) 4090 0
	detach
	cmp -n 8M 44.img /dev/zero
}

test_lun_300_with_4096_byte_blocks_on_lio() {
	check_large_lun_and_block lio
}

test_lun_300_with_4096_byte_blocks_on_tgt() {
	check_large_lun_and_block tgt
}

allocated_mib() {
	echo $(($(stat -c %b disk.img) >> 11))
}

exercise_commands() {
	noise disk.img 16
	cp disk.img expected.img
	attach
	head -c 4096 /dev/urandom > block
	dd if=block of="$DEVICE" bs=4096 oflag=direct,dsync status=none
	dd if=block of=expected.img conv=notrunc status=none
	blkdiscard -f -o 4M -l 6M "$DEVICE"
	assert_equal "$(allocated_mib)" 10
	blkdiscard -f -z -o 11M -l 3M "$DEVICE"
	sync "$DEVICE"
	fallocate -p -o 4M -l 6M expected.img
	fallocate -p -o 11M -l 3M expected.img
	cmp disk.img expected.img
	assert_equal "$(counter written_bytes)" 4096
	detach
}

stop_tracing() {
	echo 0 > $TRACE/events/target/target_sequencer_start/enable
}

trace_lio() {
	[[ -e $TRACE/trace ]] || mount -t tracefs tracefs $TRACE
	: > $TRACE/trace
	echo 1 > $TRACE/events/target/target_sequencer_start/enable
	defer stop_tracing
}

test_fua_flush_unmap_and_write_same_on_lio() {
	serve lio 16M
	trace_lio
	exercise_commands
	local commands
	commands=$(grep -o 'CDB .. ..' $TRACE/trace | sort -u)
	assert_match "$commands" 'CDB [28]a 08'
	assert_match "$commands" 'CDB (35|91)'
	assert_match "$commands" 'CDB 42'
	assert_match "$commands" 'CDB (41|93)'
}

test_fua_flush_unmap_and_write_same_on_tgt() {
	serve tgt 16M
	exercise_commands
}

check_write_protection() {
	noise disk.img 8
	cp disk.img before.img
	attach
	assert_equal "$(status_of read_only)" true
	assert_exit 1 'not permitted|Read-only' dd if=/dev/zero of="$DEVICE" bs=4k count=1 oflag=direct
	cmp -n 1M "$DEVICE" before.img
	detach
	cmp disk.img before.img
}

test_write_protection_on_lio() {
	serve lio 8M
	echo 1 > "$LIO_TPG/attrib/demo_mode_write_protect"
	check_write_protection
}

test_write_protection_on_tgt() {
	not_in_ci
	serve tgt 8M
	tgt_manage update logicalunit --lun 1 --params readonly=1
	check_write_protection
}

# LIO reports a new LUN to the others as a unit attention.
test_unit_attention_is_retried() {
	serve lio
	attach
	truncate -s 8M second.img
	lio_lun 1 "$WORK/second.img"
	round_trip 1 disk.img
	prints_above 0 counter retries
	assert_equal "$(counter errors)" 0
	detach
}

test_growth_is_applied_and_a_shrink_is_not() {
	serve lio 32M
	attach
	mount_ext4
	writer_start
	truncate -s 48M disk.img
	resize_lio 48
	iser-attach rescan v
	device_size_is 48
	resize2fs "$DEVICE" 40M
	resize_lio 44
	iser-attach rescan v || true
	device_size_is 48
	assert_equal "$(status_of shrunk_to_bytes)" $((44 << 20))
	assert_exit 0 alarm iser-attach events v
	writer_stop
	finish_ext4
}

test_growth_and_a_restart_during_an_outage() {
	serve lio 32M
	attach
	mount_ext4
	writer_start
	cable a loss 100%
	wait_until 10 state_is waiting
	truncate -s 48M disk.img
	resize_lio 48
	timeout 30 iser-attach restart
	cable a
	wait_until 30 device_size_is 48
	wait_for_growth 30 counter writes
	writer_stop
	finish_ext4
}

run_tests "$@"
