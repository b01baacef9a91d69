#!/bin/bash
# The NBD socket with the clients that people use: libnbd's tools, QEMU's, and fio.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"
. "$(dirname "$0")/../lib/daemon.sh"

attach_socket() { # OPTION...
	daemon_use
	assert_equal "$(iser-attach "$TARGET_URL" --name disk --socket disk.sock "$@" 3>&-)" \
		"$WORK/disk.sock"
	URI="nbd+unix:///?socket=$WORK/disk.sock"
}

test_copies_agree_with_the_backing_file_on_several_queues() {
	target_start disk.img --size 64M
	attach_socket --queues 2
	head -c 64M /dev/urandom > source.img
	nbdcopy --flush source.img "$URI"
	cmp source.img disk.img
	qemu-img compare -f raw -F raw "$URI" disk.img
	nbdcopy "$URI" - | cmp - source.img
	assert_equal "$(iser-attach stats disk --json | jq .copied_bytes)" 0
}

test_fio_verifies_every_size_at_depth() {
	target_start disk.img --size 128M
	attach_socket
	fio --ioengine nbd --uri "$URI" --rw randwrite --iodepth 128 --verify crc32c --verify_fatal 1 \
		--name mixed --bsrange 512-1m --name small --stonewall --bs 4k --size 16M
	# More than the advertised maximum, which a recent libnbd sends only when it is told to.
	head -c 4M /dev/urandom > data
	/usr/bin/python3 -m nbd -u "$URI" -c 'h.set_strict_mode(0); data = open("data", "rb").read()' \
		-c 'h.pwrite(data, 512); assert h.pread(len(data), 512) == data'
	cmp -n 4M data disk.img 0 512
}

test_holes_are_mapped_and_zeroing_makes_them() {
	target_start disk.img --size 64M
	attach_socket
	qemu-io -f raw "$URI" -c 'write -P 7 1M 3M' -c 'write -z -u 2M 1M' -c 'write -P 9 1048583 5' \
		-c 'read -P 0 2M 1M' -c 'read -P 7 1M 7' -c 'read -P 9 1048583 5' -c flush
	assert_equal "$(nbdinfo --map --json "$URI" | jq -c 'map([.length / 1048576, .type])')" \
		'[[1,3],[1,0],[1,3],[1,0],[60,3]]'
}

test_read_only_export_is_listed_and_refuses_writes() {
	target_start disk.img --size 8M
	attach_socket --read-only --mode 0604
	assert_equal "$(stat -c %a disk.sock)" 604
	assert_equal "$(nbdinfo --list --json "$URI" | jq -c '.exports | map(."export-name", .is_read_only)')" \
		'["disk",true]'
	assert_exit 1 'read-only' nbdcopy disk.img "$URI"
	assert_exit 1 'nbd_opt_go: .*: No such file or directory' nbdinfo "nbd+unix:///other?socket=$WORK/disk.sock"
}

test_client_that_reconnects_rides_out_a_restart() {
	target_start disk.img --size 8M
	attach_socket
	mkfifo commands
	qemu-io --image-opts "driver=nbd,server.type=unix,server.path=disk.sock,reconnect-delay=30" \
		< commands > client.log 2>&1 &
	local client=$!
	exec 4> commands
	echo 'write -P 5 0 64k' >&4
	wait_until 10 grep -q $'\5' disk.img
	assert_exit 7 "process $client \(qemu-io\) is connected" iser-attach detach disk
	iser-attach restart 4>&-
	echo 'read -P 5 0 64k' >&4
	exec 4>&-
	wait $client
	assert_match "$(< client.log)" 'read 65536/65536 bytes'
	iser-attach detach disk
	[[ ! -e disk.sock ]]
}

test_kernel_without_the_drivers_is_told_apart() {
	if [[ -d /sys/module/nbd ]] || modprobe -qn nbd; then skip "this kernel has NBD"; fi
	target_start disk.img --size 8M
	daemon_use
	assert_exit 8 'no NBD driver.*modprobe nbd' iser-attach "$TARGET_URL" --nbd
	! has_feature ublk || [[ -e /dev/ublk-control ]] || modprobe -qn ublk_drv ||
		assert_exit 8 'modprobe ublk_drv' iser-attach "$TARGET_URL" --ublk
}

# To us, a kernel with no driver and a made-up /sys/module/nbd is Linux 6.1 seen from a container.
test_a_driver_that_is_loaded_but_hidden_is_blamed_on_the_namespace() {
	[[ ! -e /sys/module/nbd && ! -e /lib/modules/$(uname -r) ]] || skip "this kernel may have NBD"
	unshare --mount true || skip "no mount namespace can be made"
	target_start disk.img --size 1M
	assert_exit 8 'network namespace.*--network host' unshare --mount sh -c \
		"mount -t tmpfs none /sys/module && mkdir /sys/module/nbd && timeout 20 iser-attach $TARGET_URL --nbd --foreground"
}

run_tests "$@"
