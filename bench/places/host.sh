#!/bin/bash
# This machine's loopback: our built-in iWARP and iser-target, against libiscsi and tgtd.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../../tests/lib/target.sh"
. "$(dirname "$0")/../../tests/lib/tgtd.sh"

LUN_MIB=1024

# tgt's defaults cut a write into 8 KiB pieces, and wait to be asked for most of them.
start_tuned_tgtd() { # IMAGE
	local setting
	tgtd_start "$(free_port)"
	tgtd_add_disk "$1" ${LUN_MIB}M
	for setting in MaxRecvDataSegmentLength=262144 MaxXmitDataSegmentLength=262144 \
		FirstBurstLength=262144 MaxBurstLength=1048576 InitialR2T=No; do
		tgtd_set_key "${setting%=*}" "${setting#*=}"
	done
	QEMU_OPTIONS=driver=iscsi,transport=tcp,portal=127.0.0.1:$TGT_PORT,target=$TGT_IQN,lun=1
}

attach_qemu_socket() {
	serve qemu-nbd --persistent --pid-file qemu-nbd.pid --socket "$WORK/qemu.sock" --cache none \
		--image-opts "$QEMU_OPTIONS"
	PLACE_OF[qemu-socket]=$WORK/qemu.sock PID_OF[qemu-socket]=$!
	wait_until 20 test -s qemu-nbd.pid
}

attach_qemu_fuse() {
	touch qemu-lun
	serve qemu-storage-daemon --pidfile qemu-lun.pid \
		--blockdev "node-name=lun,cache.direct=on,$QEMU_OPTIONS" \
		--export "type=fuse,id=lun,node-name=lun,mountpoint=$WORK/qemu-lun,writable=on"
	PLACE_OF[qemu-fuse]=$WORK/qemu-lun PID_OF[qemu-fuse]=$!
	wait_until 20 test -s qemu-lun.pid
}

dd_runs() {
	local round subject file
	for ((round = 0; round < ROUNDS; round++)); do
		for subject in $(rotated $round fuse qemu-fuse); do
			file=${PLACE_OF[$subject]:-}
			[[ $file ]] || continue
			dd if="$file" iflag=nocache count=0 status=none
			timed_run "$subject" dd-read $round dd if="$file" of=/dev/null bs=1M status=none
			timed_run "$subject" dd-write $round dd if=/dev/zero of="$file" bs=1M \
				count=$LUN_MIB conv=notrunc,fsync status=none
		done
	done
}

measure_host() {
	local image=/dev/shm/bench-lun-$$.img
	defer rm -f "$image"
	head -c ${LUN_MIB}M /dev/urandom > "$image"
	note_machine
	note lun_mib $LUN_MIB
	target_start "$image"
	start_tuned_tgtd "$image"

	# Before anything writes zeros, which a copy would skip.
	copy_runs "$TGT_URL/1" "$QEMU_OPTIONS"
	bare_runs "$TARGET_URL" "$TGT_URL/1" 512

	mkdir luns
	! wants_any_of socket || attach_ours socket "$TARGET_URL" --socket "$WORK/ours.sock"
	! wants_any_of qemu-socket || attach_qemu_socket
	! wants_any_of fuse || attach_ours fuse "$TARGET_URL" --fuse "$WORK/luns"
	! wants_any_of qemu-fuse || attach_qemu_fuse
	fio_runs socket qemu-socket fuse qemu-fuse
	dd_runs
	count_bench_calls "$TARGET_URL"
	count_daemon_calls socket randread-4k-32
	count_daemon_calls socket randwrite-4k-32
	count_daemon_calls fuse randread-4k-32
	note_profile socket randread-4k-32
	note_profile socket read-256k-16
	note_profile socket write-256k-16
	note_profile fuse write-1m-1
}

in_place measure_host "$1"
