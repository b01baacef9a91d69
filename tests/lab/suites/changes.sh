#!/bin/bash
# Changing a volume that is a mounted kernel device, on LIO over RDMA, and the guides that need one.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"
. "$(dirname "$0")/../../lib/guides.sh"

set_lio_secret() { # SECRET
	printf alice > "$LIO_TPG/auth/userid"
	printf %s "$1" > "$LIO_TPG/auth/password"
	echo 1 > "$LIO_TPG/attrib/authentication"
}

lio_has_one_session() {
	(($(lio_session_count) == 1))
}

test_secret_portal_and_reservation_change_under_ext4_on_lio() {
	serve lio
	modprobe -a md5 sha1 sha256 sha3_generic
	set_lio_secret first-secret
	echo first-secret > secret
	attach --chap-user alice --chap-secret-file secret
	mount_ext4
	writer_start
	iser-attach set v exclusive=true connections=2
	assert_equal "$(status_of reservation)" held
	set_lio_secret second-secret
	echo second-secret > secret
	iser-attach path add v "$PORTAL_B"
	iser-attach path remove v "$ROCE_A"
	wait_for_growth 20 counter writes
	iser-attach set v exclusive=false connections=1 queue-depth=8
	wait_until 10 lio_has_one_session
	wait_for_growth 20 counter writes
	writer_stop
	assert_equal "$(counter errors)" 0
	finish_ext4
}

on_b() {
	ISER_ATTACH_STATE_DIR=$WORK/state-b ISER_ATTACH_RUNTIME_DIR=$WORK/run-b "$@"
}

check_eviction() { # TARGET
	local b=(--initiator-name "$OTHER_IQN")
	serve "$1"
	defer on_b stop_daemon
	attach --exclusive --portal "$PORTAL_B"
	mount_ext4
	assert_exit 0 "held by $HOST_IQN" on_b iser-attach reservation show "$URL_B" "$HOST_IQN" "${b[@]}"
	for _ in 1 2; do
		assert_exit 0 ^vacant on_b iser-attach reservation evict "$URL_B" "$HOST_IQN" "${b[@]}"
	done
	cp disk.img evicted.img
	wait_until 10 state_is failed
	assert_false dd if=/dev/zero of=mnt/late count=1 conv=fsync
	cmp disk.img evicted.img
	on_b iser-attach "$URL_B" --name v --no-discover-paths --exclusive --fuse luns "${b[@]}"
	unmount
	detach
	DEVICE=luns/v round_trip 60 disk.img
	on_b iser-attach detach v --vacate
	assert_exit 7 vacant attach
	attach --exclusive
	round_trip 61 disk.img
}

test_a_host_is_evicted_from_lio() {
	check_eviction lio
}

test_a_host_is_evicted_from_tgt() {
	not_in_ci
	check_eviction tgt
}

check_read_only() { # OPTION
	serve ours
	attach "$1"
	mount_ext4
	echo kept > mnt/note
	assert_exit 7 mounted iser-attach set v read-only=true
	mount -o remount,ro mnt
	iser-attach set v read-only=true
	iser-attach restart
	assert_equal "$(blockdev --getro "$DEVICE") $(< mnt/note)" '1 kept'
	assert_false dd if=/dev/zero of="$DEVICE" count=1 seek=64K oflag=direct
	iser-attach set v read-only=false
	mount -o remount,rw mnt
	echo more >> mnt/note
	unmount
	blockdev --setro "$DEVICE"
	detach
	attach "$1"
	round_trip 60 disk.img
}

test_an_nbd_device_becomes_read_only_and_writable_again() {
	check_read_only --nbd
}

test_a_ublk_device_becomes_read_only_and_writable_again() {
	check_read_only --ublk
}

filesystem_mebibytes() {
	echo $(($(stat -f -c '%b * %S' mnt) >> 20))
}

test_the_guide_grows_a_mounted_disk() {
	serve ours
	attach
	mount_ext4
	writer_start
	truncate -s 160M disk.img
	kill -HUP "$TARGET_PID"
	wait_until 10 grep -q 'grown to' "$TARGET_LOG"
	guide_means db v
	guide guides/grow-a-disk 2.
	prints_above 128 filesystem_mebibytes
	writer_stop
	finish_ext4
}

# This guest has no systemd running, so its generator turns the guide's line into a unit, whose
# command is then run.
test_the_guide_encrypts_a_volume() {
	local unit=units/systemd-cryptsetup@vault.service
	[[ -x /lib/systemd/systemd-cryptsetup ]] || skip "systemd-cryptsetup is not installed"
	serve ours
	modprobe -a dm_crypt xts ecb aes_generic ext4
	export URL DM_DISABLE_UDEV=1
	mkdir -p etc units
	defer dmsetup remove --force vault
	guide_means /etc/crypttab "$WORK/crypttab"
	guide_means /etc/fstab "$WORK/fstab"
	guide_means /srv/db "$WORK/mnt"
	guide guides/encrypt-with-luks 1.
	guide guides/encrypt-with-luks 2.
	SYSTEMD_CRYPTTAB=$WORK/crypttab /lib/systemd/system-generators/systemd-cryptsetup-generator \
		"$WORK"/units{,,}
	grep -x After=remote-fs-pre.target "$unit"
	grep -x BindsTo=dev-iser-db.device "$unit"
	eval "$(sed -n 's/^ExecStart=//p' "$unit")"
	mount --fstab fstab "$WORK/mnt"
	echo 'in the clear' > mnt/note
	assert_exit 7 'vault|dm-' iser-attach detach db
	guide guides/encrypt-with-luks 'To detach'
	assert_false grep -q 'in the clear' disk.img
}

run_tests "$@"
