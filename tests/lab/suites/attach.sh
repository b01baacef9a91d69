#!/bin/bash
# The main job on real verbs: a LUN as a kernel device, a FUSE file and an NBD socket.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

check_ext4() {
	attach
	assert_match "$DEVICE" '^/dev/nbd[0-9]+$'
	assert_equal "$(path_status "${BASE:7:7}" provider)" verbs
	mount_ext4
	noise payload "$(scaled 4 200)"
	cp payload mnt/
	cp -r "$SOURCE/include" mnt/
	unmount
	e2fsck -fn "$DEVICE"
	dd if="$DEVICE" of=seen.img bs=4M iflag=direct status=none
	detach
	cmp seen.img disk.img
	debugfs -R 'cat payload' disk.img | cmp - payload
}

check_device() {
	attach
	fio_verify_device
	noise payload 4
	dd if=payload of="$DEVICE" bs=4M oflag=direct status=none
	dd if="$DEVICE" bs=4M count=1 iflag=direct status=none | cmp - payload
	assert_equal "$(counter copied_bytes)" 0
	assert_equal "$(counter reconnects)" 0
	detach
}

check_fuse() {
	attach --fuse "$WORK/luns"
	fio_verify "$DEVICE" --name unaligned --size "$(scaled 2M 32M)" --bsrange 101-70001 --bs_unaligned
	[[ ! ${LONG:-} ]] || fio_verify_device
	cmp -n 2M "$DEVICE" disk.img
	detach
}

check_socket() {
	local size
	size=$(($(stat -c %s disk.img) >> 20))
	noise payload $size
	attach --socket "$WORK/nbd.sock"
	nbdcopy --flush payload "nbd+unix:///?socket=$DEVICE"
	cmp payload disk.img
	nbdcopy "nbd+unix:///?socket=$DEVICE" - | cmp - disk.img
	qemu-img compare -f raw -F raw "nbd+unix:///?socket=$DEVICE" disk.img
	assert_equal "$(counter copied_bytes)" 0
	detach
}

check_everything() {
	check_ext4
	check_device
	check_fuse
	check_socket
}

serve_disk() { # TARGET
	serve "$1" "$(scaled 16M 256M)"
}

check_window() { # TARGET COMMANDS
	local errors credits
	serve_disk "$1"
	errors=$(rnr_errors)
	if [[ $1 == tgt ]]; then
		tgt_manage update target --name MaxQueueCmd --value "$2"
	else
		echo "$2" > "$LIO_TPG/attrib/default_cmdsn_depth"
	fi
	# Shows that the setting took: tgt's window is one more than it is told.
	attach --socket "$WORK/nbd.sock"
	credits=$(path_status "${BASE:7:7}" credits)
	(($2 == 1 ? credits <= 2 : credits == 112)) || fail "$credits credits in a window of $2"
	detach
	if [[ ${LONG:-} ]]; then check_everything; else check_device; fi
	assert_equal "$(rnr_errors)" "$errors"
}

test_lio_on_soft_roce() {
	serve_disk lio
	check_everything
}

test_tgt_on_soft_roce() {
	serve_disk tgt
	check_everything
}

test_lio_on_soft_iwarp() {
	serve_disk siw
	check_everything
}

test_lio_with_a_window_of_1() {
	check_window lio 1
}

test_lio_with_a_window_of_512() {
	check_window lio 512
}

test_tgt_with_a_window_of_1() {
	not_in_ci
	check_window tgt 1
}

test_tgt_with_a_window_of_512() {
	not_in_ci
	check_window tgt 512
}

# iWARP has no receiver-not-ready retry: a missing receive would show as a reconnection.
test_soft_iwarp_with_a_window_of_1() {
	not_in_ci
	check_window siw 1
}

test_soft_iwarp_with_a_window_of_512() {
	not_in_ci
	check_window siw 512
}

test_luns_share_several_connections() {
	serve_disk lio
	truncate -s 8M second.img
	lio_lun 1 "$WORK/second.img"
	attach --connections 3
	iser-attach "$BASE/1" --name second --no-discover-paths --connections 3 --socket "$WORK/s"
	wait_until 10 prints_above 2 path_status "$ROCE_A" connections
	assert_equal "$(lio_session_count)" 3
	fio_verify_device
	iser-attach detach second
	detach
	wait_until 5 lio_is_idle
}

test_8_mib_of_locked_memory_is_enough() {
	serve_disk lio
	DEVICE=$(with_locked_memory 8M iser-attach "$URL" --name v)
	assert_match "$(grep 'locked memory' "/proc/$(daemon_pid)/limits")" ' 8388608 +8388608 '
	fio_verify_device
	assert_equal "$(status_of state)" up
	detach
}

run_tests "$@"
