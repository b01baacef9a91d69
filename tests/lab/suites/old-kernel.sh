#!/bin/bash
# Debian 12's own Linux 6.1, in a guest of its own. The target is ours, on the built-in iWARP.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

use_nbd_device() {
	report "Linux $(uname -r)"
	assert_match "$(uname -r)" '^6\.1\.'
	target_start disk.img --size 48M
	URL=$TARGET_URL
	defer stop_daemon
	DEFERRED+=(daemon_check_log)
	# The command has to load the driver, which this kernel does not do on demand.
	[[ ! -e /sys/module/nbd ]] || fail "the driver is loaded already"
	attach --nbd --rdma soft
	round_trip 40 disk.img

	# This driver has no command for zeroing, so the zeros come as data.
	blkdiscard --zeroout --offset 40M --length 1M "$DEVICE"
	cmp -n 1M disk.img /dev/zero 40M

	mount_ext4
	writer_start
	daemon_crash
	wait_for_growth 30 counter writes
	iser-attach restart
	wait_for_growth 30 counter writes
	writer_stop
	assert_exit 7 mounted iser-attach detach v
	finish_ext4

	assert_exit 8 'ublk.*--nbd' iser-attach "$URL" --ublk --rdma soft
}

test_a_mounted_nbd_device_outlasts_its_daemon() {
	LAB_KERNEL=6.1 LAB_MEMORY=768M in_guest use_nbd_device
}

run_tests "$@"
