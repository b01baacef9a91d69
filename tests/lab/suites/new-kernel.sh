#!/bin/bash
# What needs a newer kernel than the lab's default, in a guest of its own.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

grow_lun() { # MEBIBYTES
	truncate -s "$1M" disk.img
	resize_lio "$1"
}

grow_ublk_device() {
	report "Linux $(uname -r)"
	serve lio 32M
	attach --ublk --queues 2
	mount_ext4
	writer_start
	grow_lun 48
	iser-attach rescan v
	device_size_is 48
	resize2fs "$DEVICE" 48M

	# A daemon that takes the device over can grow it too.
	daemon_crash
	grow_lun 64
	iser-attach rescan v
	device_size_is 64
	round_trip 63 disk.img
	wait_for_growth 30 counter writes
	writer_stop
	finish_ext4
}

test_a_mounted_ublk_device_grows() {
	LAB_KERNEL=backports in_guest grow_ublk_device
}

run_tests "$@"
