#!/bin/bash
# iser-target's pool on filesystems with reflinks, and as the kernel's initiator sees it.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/pool.sh"

NAME=iqn.2026-12.example.lab:pool

mount_pool() { # FILESYSTEM
	modprobe -a loop "$1"
	truncate -s 320M pool.img
	"mkfs.$1" -q pool.img
	mkdir pool
	mount -o loop pool.img pool
	defer umount "$WORK/pool"
}

# LUN_DEVICE is the kernel's disk for a LUN of its only session.
lun_is_there() { # LUN
	local links=(/sys/class/iscsi_session/*/device/target*/*:"$1"/block/*)
	LUN_DEVICE=/dev/${links[0]##*/}
	[[ -b $LUN_DEVICE ]]
}

rescan() {
	iscsiadm -m session --rescan > /dev/null
}

keep_writing() { # DEVICE
	until [[ -e enough ]]; do
		head -c 256K /dev/urandom > written
		dd if=written of="$1" bs=8K oflag=direct status=none
		dd if="$1" bs=256K count=1 iflag=direct status=none | cmp - written
	done
}

# check_copies FILESYSTEM
check_copies() {
	local url
	mount_pool "$1"
	pool_start pool
	assert_match "$(pool_ask describe)" '"abilities":\["grow","snapshot","clone"\]'
	url=$(pool_disk db 1M "$HOST_IQN")
	head -c 1M /dev/urandom > first
	iser-attach copy --no-sync first "$url" --initiator-name "$HOST_IQN" --rdma soft
	assert_match "$(pool_ask snapshot name=db disk=db)" '"name":"db","size_bytes":1048576,"disk":"db","time":[1-9]'
	assert_match "$(pool_ask create name=clone size_bytes=1M from_disk=db)" '"initiators":\[\],"from_disk":"db"'
	pool_refuses out-of-range 'cannot be smaller' create name=x size_bytes=512K from_snapshot=db
	pool_refuses not-found 'no snapshot named clone' create name=x size_bytes=1M from_snapshot=clone
	pool_do delete name=db
	target_crash
	pool_start_again
	pool_do snapshot name=db disk=db
	url=$(pool_disk larger 2M "$HOST_IQN" from_snapshot=db)
	pool_do delete-snapshot name=db
	assert_match "$(pool_ask list-snapshots)" '"result":\[\]'
	cmp first pool/disks/clone/data
	truncate -s 2M first
	iser-attach cat "$url" --initiator-name "$HOST_IQN" --rdma soft | cmp - first
	target_stop
}

test_copies_on_xfs_outlive_their_source() {
	check_copies xfs
}

test_copies_on_btrfs_outlive_their_source() {
	check_copies btrfs
}

test_a_copy_that_is_killed_is_whole_or_absent() {
	local fatal
	cc -D_GNU_SOURCE -shared -fPIC -o fatal-sync.so "$SOURCE/tests/support/target/fatal_sync.c"
	mount_pool xfs
	pool_start pool
	pool_do create name=db size_bytes=1M
	target_stop
	head -c 1M /dev/urandom > pool/disks/db/data
	# The fourth sync is the first after the snapshot has its name.
	for fatal in 1 2 3 4; do
		FATAL_SYNC=$fatal LD_PRELOAD=$WORK/fatal-sync.so pool_start pool
		assert_equal "$(pool_ask snapshot name=s disk=db)" ''
		wait "$TARGET_PID" || true
		pool_start pool
		assert_equal "$(pool_get length list-snapshots) $(ls -A pool/unfinished)" "$((fatal == 4)) "
		pool_do snapshot name=s disk=db
		cmp pool/{disks/db,snapshots/s}/data
		pool_do delete-snapshot name=s
		target_stop
	done
}

test_kernel_initiator_sees_luns_added_grown_masked_and_removed() {
	local db writer
	fabric_up
	mount_pool xfs
	pool_start pool --name $NAME --listen "$ROCE_A:3270" --rdma verbs
	pool_do create name=hidden size_bytes=1M
	pool_disk db 8M "$HOST_IQN"
	defer kernel_detach
	db=$(kernel_attach "$ROCE_A" 3270 $NAME 1)
	assert_false lun_is_there 0
	echo acknowledged | dd of="$db" bs=4K seek=2047 conv=sync oflag=direct status=none
	keep_writing "$db" 3>&- &
	writer=$!
	defer touch "$WORK/enough"

	pool_disk clone 8M "$HOST_IQN" from_disk=db
	rescan
	wait_until 10 lun_is_there 2
	cmp -i 8188K "$LUN_DEVICE" "$db"
	pool_do grow name=clone size_bytes=12M
	assert_exit 6 'Capacity data has changed' sg_turs -v "$LUN_DEVICE"
	echo 1 > "/sys/block/${LUN_DEVICE##*/}/device/rescan"
	assert_equal "$(blockdev --getsize64 "$LUN_DEVICE")" 12582912

	pool_do deny name=clone "initiator=$HOST_IQN"
	assert_exit 1 error dd if=/dev/zero of="$LUN_DEVICE" bs=4K count=1 oflag=direct
	assert_equal "$(sg_luns -q "$db")" 0001000000000000
	pool_do allow name=clone "initiator=$HOST_IQN"
	dd if=/dev/zero of="$LUN_DEVICE" bs=4K count=1 oflag=direct
	pool_do delete name=clone
	assert_exit 1 error dd if="$LUN_DEVICE" of=/dev/null bs=4K count=1 iflag=direct
	touch enough
	wait "$writer"
	assert_match "$(dmesg)" 'LUN assignments on this target have changed'
	kernel_detach
	target_stop
	assert_equal "$(grep -c 'logged in' "$TARGET_LOG")" 1
}

run_tests "$@"
