#!/bin/bash
# What is particular to the NBD and ublk devices: their kernel settings, and outliving the daemon.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/block.sh"

is_busy() {
	local reads writes
	read -r reads writes < "$SYSFS/inflight"
	((reads + writes > 0))
}

# pause_during DEPTH COMMAND...   sets PAUSE_MS, the longest that a verified I/O took meanwhile
pause_during() {
	fio --name pause --filename "$DEVICE" --direct 1 --ioengine libaio --iodepth "$1" --size 32M \
		--rw randwrite --bs 8k --verify crc32c --verify_backlog 256 --verify_fatal 1 \
		--time_based --runtime 600 --output-format json --output fio.json &
	local load=$!
	wait_until 60 is_busy
	"${@:2}"
	timeout 60 dd if="$DEVICE" of=/dev/null bs=4k count=1 iflag=direct status=none
	kill -INT $load
	wait $load || true
	sed -n '/^{/,$p' fio.json > result.json
	assert_equal "$(jq '.jobs[0].error' result.json)" 0
	PAUSE_MS=$(jq '.jobs[0] | [.read, .write] | map(.lat_ns.max) | max / 1e6 | floor' result.json)
}

kill_daemon() {
	kill -KILL "$(< "$ISER_ATTACH_RUNTIME_DIR/daemon.pid")"
}

check_outlives_the_daemon() {
	for _ in $(seq "$(scaled 1 10)"); do
		pause_during 32 iser-attach restart
		report "${DEVICE##*/}: restart paused I/O for $PAUSE_MS ms"
		# Deeper than the device's queue, so that every tag is in use.
		pause_during 160 kill_daemon
		report "${DEVICE##*/}: SIGKILL paused I/O for $PAUSE_MS ms"
	done
	assert_equal "$(iser-attach list --json | jq -r '.[0].path')" "$DEVICE"
}

check_permissions() {
	assert_equal "$(stat -c '%U %G %a' "$DEVICE")" 'nobody backup 640'
}

check_zeroing() {
	dd if=/dev/urandom of="$DEVICE" bs=64k count=4 oflag=direct conv=fsync status=none
	blkdiscard -f --zeroout --offset 4096 --length 128k "$DEVICE"
	cmp -n 128k /dev/zero disk.img 0 4096
	cmp -n 256k "$DEVICE" disk.img
}

test_nbd_device_beside_a_foreign_one() {
	serve_disk 64M
	truncate -s 1M foreign.img
	qemu-nbd --connect /dev/nbd0 --format raw foreign.img 3>&-
	defer qemu-nbd --disconnect /dev/nbd0
	attach_device --nbd --owner nobody --group backup --mode 0640
	[[ $DEVICE != /dev/nbd0 ]]
	check_permissions
	check_zeroing

	# An administrator may allow requests that are longer than our buffers.
	echo 16384 > "$SYSFS/queue/max_sectors_kb"
	head -c 16M /dev/urandom > long.img
	dd if=long.img of="$DEVICE" bs=16M status=none conv=fsync
	cmp -n 16M long.img disk.img
	echo 16384 > "$SYSFS/queue/read_ahead_kb"
	cmp -n 16M long.img "$DEVICE"

	check_outlives_the_daemon
	iser-attach detach disk
	assert_equal "$(stat -c '%U %a' "$DEVICE") $(< "$SYSFS/queue/io_timeout")" 'root 600 30000'
	assert_equal "$(< /sys/block/nbd0/size)" 2048
}

test_ublk_device() {
	serve_disk 64M
	attach_device --ublk --queues 2 --owner nobody --group backup --mode 0640
	assert_match "$DEVICE $(echo "$SYSFS"/mq/*)" '^/dev/ublkb[0-9]+ .*/mq/0 .*/mq/1$'
	check_permissions
	check_zeroing
	fio --name verify --filename "$DEVICE" --direct 1 --ioengine libaio --iodepth 128 \
		--rw randwrite --bsrange 512-4m --size "$(scaled 24M 64M)" --verify crc32c --verify_fatal 1
	assert_equal "$(iser-attach stats disk --json | jq .copied_bytes)" 0
	check_outlives_the_daemon

	mkfs.ext4 -qF "$DEVICE"
	mount_on mnt "$DEVICE"
	cp -r /usr/share/common-licenses mnt
	assert_exit 7 "$DEVICE is mounted on $WORK/mnt" iser-attach detach disk
	umount mnt
	iser-attach detach disk
	[[ ! -e $DEVICE && ! -e ${DEVICE/ublkb/ublkc} ]]
	e2fsck -fn disk.img
	debugfs -R 'cat common-licenses/GPL-3' disk.img | cmp - /usr/share/common-licenses/GPL-3
}

check_outage() { # OPTION
	serve_disk 64M
	attach_device "$1"
	cable a loss 100%
	defer cable a
	dd if=/dev/urandom of="$DEVICE" bs=4k count=1 oflag=direct status=none &
	local writer=$!
	wait_until 20 is_busy
	iser-attach restart
	cable a
	wait $writer
	cmp -n 4k "$DEVICE" disk.img

	cable a loss 100%
	dd if="$DEVICE" of=/dev/null bs=4k count=1 iflag=direct status=none &
	local reader=$!
	wait_until 20 is_busy
	timeout 60 iser-attach detach disk --force
	if wait $reader; then fail "a read succeeded with the target gone"; fi
}

test_ublk_device_in_an_outage() {
	check_outage --ublk
}

test_nbd_device_in_an_outage() {
	[[ ${LONG:-} ]] || skip "runs with LONG=1"
	check_outage --nbd
}

run_tests "$@"
