#!/bin/bash
# `detach` refuses a device that is in use, and names whoever uses it.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

assert_held() { # REGEX
	assert_exit 7 "$1" detach
}

# held_by_process REGEX SETUP   a process in a mount namespace of its own runs SETUP, then stays
held_by_process() {
	rm -f ready
	unshare --mount sh -ec "$2; : > ready; exec sleep 60" 3>&- &
	local holder=$!
	wait_until 20 test -e ready
	assert_held "${1/PROCESS/process $holder \\(sleep\\)}"
	kill $holder
	wait $holder || true
}

check_stacked_devices() { # PARTITION
	local -x DM_DISABLE_UDEV=1
	modprobe -a dm_crypt raid1 loop xts aes_generic

	vgcreate -y lab "$1" 3>&-
	lvcreate -y --zero n --size 4M --name data lab 3>&-
	assert_held "$1 is held by the LVM volume /dev/mapper/lab-data"
	dmsetup remove lab-data

	printf secret > key
	cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 "$1" key
	cryptsetup open --key-file key "$1" vault
	assert_held "$1 is held by the LUKS volume /dev/mapper/vault"
	dmsetup remove vault

	mdadm --create /dev/md7 --run --level 1 --raid-devices 2 --metadata 1.2 "$1" missing
	assert_held "$1 is a member of the RAID array /dev/md7"
	mdadm --stop /dev/md7

	local loop
	loop=$(losetup --find --show "$1")
	assert_held "$1 is behind $loop"
	losetup --detach "$loop"
}

test_every_kind_of_holder_is_named() {
	serve lio
	sfdisk -q disk.img <<< $',16M\n,'
	attach --nbd
	local first=${DEVICE}p1 second=${DEVICE}p2 sysfs=/sys/block/${DEVICE##*/}

	mkfs.ext4 -q "$first"
	mkdir mnt
	mount "$first" mnt
	defer umount --quiet mnt
	assert_held "$first is mounted on $WORK/mnt; unmount it"
	exec 4< mnt
	umount --lazy mnt
	assert_held "$DEVICE is claimed by something that cannot be seen"
	exec 4<&-

	held_by_process "$first is mounted on $WORK/mnt in the mount namespace of PROCESS" \
		"mount $first mnt"
	held_by_process "$second is open in PROCESS" "exec 4< $second"
	held_by_process "the container of PROCESS has a node for $DEVICE" \
		"mount -t tmpfs none /dev; mkdir /dev/iser; mknod /dev/iser/x b $(tr : ' ' < "$sysfs/dev")"

	mkswap -q "$second"
	swapon "$second"
	assert_held "$second is in use as swap"
	swapoff "$second"
	check_stacked_devices "$second"

	# What udev does after every change: it has the device open, for longer than another may.
	cp /bin/sleep systemd-udevd
	./systemd-udevd 2 < "$DEVICE" &
	wait_until 10 grep -qs udevd /proc/$!/comm
	detach
	assert_equal "$(< "$sysfs/size")" 0
}

run_tests "$@"
