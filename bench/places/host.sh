#!/bin/bash
# This machine's loopback. QEMU is always on tgtd, and we are on tgtd or on iser-target.
# usage: host.sh DIRECTORY PART
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../profile.sh"
. "$(dirname "$0")/../../tests/lib/target.sh"
. "$(dirname "$0")/../../tests/lib/tgtd.sh"

LUN_MIB=512
RUN_SECONDS=${RUN_SECONDS:-1}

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
	wants_any_of qemu-socket || return 0
	serve qemu-nbd --persistent --pid-file qemu-nbd.pid --socket "$WORK/qemu.sock" --cache none \
		--image-opts "$QEMU_OPTIONS"
	PLACE_OF[qemu-socket]=$WORK/qemu.sock PID_OF[qemu-socket]=$!
	wait_until 20 test -s qemu-nbd.pid
}

attach_qemu_export() { # SUBJECT PATH EXPORT_OPTIONS
	wants_any_of "$1" || return 0
	serve qemu-storage-daemon --pidfile "$1.pid" \
		--blockdev "node-name=lun,cache.direct=on,$QEMU_OPTIONS" \
		--export "id=lun,node-name=lun,writable=on,$3"
	PLACE_OF[$1]=$2 PID_OF[$1]=$!
	wait_until 20 test -s "$1.pid"
}

file_workloads() { # ROUND SUBJECT...
	local subject file
	for subject in "${@:2}"; do
		file=${PLACE_OF[$subject]}
		timed_run "$subject" threads-write "$1" fio --name threads --filename "$file" --thread \
			--numjobs 8 --group_reporting --ioengine psync --direct 1 --rw randwrite --bs 4k \
			--norandommap --time_based --runtime "$RUN_SECONDS" --fallocate none --output-format json
		dd if="$file" iflag=nocache count=0 status=none
		timed_run "$subject" dd-read "$1" dd if="$file" of=/dev/null bs=1M status=none
		timed_run "$subject" dd-write "$1" dd if=/dev/zero of="$file" bs=1M count=$LUN_MIB \
			conv=notrunc,fsync status=none
	done
}

copy_whole_lun() { # ROUND SUBJECT...
	local subject
	for subject in "${@:2}"; do
		if [[ $subject == copy ]]; then
			timed_run copy whole-lun "$1" iser-attach copy "$TGT_URL/1" "$IMAGE.copy"
		else
			timed_run qemu-img whole-lun "$1" \
				qemu-img convert -m 16 -W --image-opts "$QEMU_OPTIONS" -O raw "$IMAGE.copy"
		fi
		rm -f "$IMAGE.copy"
	done
}

start_targets() {
	IMAGE=/dev/shm/bench-lun-$$.img
	defer rm -f "$IMAGE" "$IMAGE.copy"
	head -c ${LUN_MIB}M /dev/urandom > "$IMAGE"
	note_machine
	note lun_mib $LUN_MIB
	target_start "$IMAGE"
	start_tuned_tgtd "$IMAGE"
}

compare_sockets_and_files() { # OUR_URL
	mkdir luns
	touch qemu-lun
	attach_ours socket "$1" --socket "$WORK/ours.sock"
	attach_ours fuse "$1" --fuse "$WORK/luns"
	attach_qemu_socket
	attach_qemu_export qemu-fuse "$WORK/qemu-lun" "type=fuse,mountpoint=$WORK/qemu-lun"
	rounds every_workload socket qemu-socket fuse qemu-fuse
	rounds file_workloads fuse qemu-fuse
	[[ $PROFILE ]] || return 0
	count_bench_calls "$1"
	profile_daemon socket randread-4k-32 write-256k-16
	profile_daemon fuse randread-4k-32
}

measure_tgtd() {
	start_targets
	# Before anything writes zeros, which a copy would skip.
	PLACE_OF[copy]=$TGT_URL/1 PLACE_OF[qemu-img]=$TGT_URL/1
	rounds copy_whole_lun copy qemu-img
	compare_sockets_and_files "$TGT_URL/1"
}

measure_iser_target() {
	start_targets
	compare_sockets_and_files "$TARGET_URL"
}

measure_vhost_user() {
	start_targets
	WORKLOADS_OF[vhost-iser]=-32$ WORKLOADS_OF[bench-iser]=-32$
	attach_vhost_user vhost "$TGT_URL/1"
	attach_vhost_user vhost-iser "$TARGET_URL"
	attach_qemu_export qemu-vhost "$WORK/qemu.sock" \
		"type=vhost-user-blk,addr.type=unix,addr.path=$WORK/qemu.sock"
	LOAD_OF[qemu-vhost]=vhost-user
	use_directly bench bench "$TGT_URL/1"
	use_directly bench-iser bench "$TARGET_URL"
	use_directly iscsi-perf iscsi-perf "$TGT_URL/1"
	rounds every_workload vhost qemu-vhost bench iscsi-perf vhost-iser bench-iser
	note_copying vhost
	note_copying vhost-iser
}

in_place "measure_${2//-/_}" "$1"
