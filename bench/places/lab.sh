#!/bin/bash
# In the lab's guest: us against the kernel's initiator and QEMU's, all on LIO over Soft-RoCE.
# usage: lab.sh DIRECTORY PART
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../profile.sh"
. "$(dirname "$0")/../../tests/lab/fabric.sh"
. "$(dirname "$0")/../../tests/lab/peers.sh"

LUN_MIB=256
ON_SOFT_ROCE=1
RUN_SECONDS=${RUN_SECONDS:-2}

start_lio() {
	fabric_up
	head -c ${LUN_MIB}M /dev/zero > /run/disk.img
	lio_up /run/disk.img
	LUN=("$ROCE_A" "$LIO_PORT" "$LIO_IQN" 0)
	URL=iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0
	note_machine
}

attach_kernel() {
	wants_any_of kernel || return 0
	PLACE_OF[kernel]=$(kernel_attach "${LUN[@]}")
	drop_scheduler "${PLACE_OF[kernel]}"
}

# Last, since it turns off immediate data for later logins.
attach_qemu_nbd() {
	wants_any_of qemu-nbd || return 0
	PLACE_OF[qemu-nbd]=$(qemu_nbd_attach "${LUN[@]}")
	PID_OF[qemu-nbd]=$(pgrep -nx qemu-nbd)
	drop_scheduler "${PLACE_OF[qemu-nbd]}"
}

profile_device() { # SUBJECT
	[[ $PROFILE ]] || return 0
	mount -t tracefs tracefs /sys/kernel/tracing
	profile_daemon "$1" randread-4k-32 randwrite-4k-32
}

measure_lab_nbd() {
	start_lio
	WORKLOADS_OF[kernel]=-32$
	attach_ours nbd "$URL" --nbd
	attach_kernel
	attach_qemu_nbd
	rounds every_workload nbd qemu-nbd kernel
	profile_device nbd
}

measure_lab_ublk() {
	start_lio
	modprobe ublk_drv
	attach_ours ublk "$URL" --ublk
	attach_kernel
	rounds every_workload ublk kernel
	profile_device ublk
}

measure_lab_vhost_user() {
	start_lio
	WORKLOADS=(randread-4k-32 randwrite-4k-32)
	attach_vhost_user vhost "$URL"
	attach_vhost_user vhost-exposed "$URL" --expose-client-memory
	attach_kernel
	use_directly bench bench "$URL"
	use_directly iscsi-perf iscsi-perf "$URL"
	rounds every_workload vhost vhost-exposed kernel bench iscsi-perf
	note_copying vhost
	note_copying vhost-exposed
}

dm_snapshot_start() { # DEVICE
	local sectors=$((LUN_MIB * 2048))
	dmsetup create saved --table "0 $sectors snapshot $1 /dev/ram1 N 8"
	dmsetup create origin --table "0 $sectors snapshot-origin $1"
}

# A new snapshot for each run, so that nearly every write is the first to its block.
snapshot_round() { # ROUND SUBJECT...
	local subject
	for subject in "${@:2}"; do
		if [[ $subject == snapshot ]]; then
			mkfifo over
			as_subject nbd iser-attach snapshot bench-nbd --quiet --scratch scratch -- \
				sh -c ': > taken; read -r _ < over' &
			wait_until 30 test -e taken
		fi
		[[ $subject != dm-snapshot ]] || dm_snapshot_start "${PLACE_OF[nbd]}"
		fio_round "$1" "$subject"
		mv "$RESULTS"/{,"$subject."}"$1.fio.json"
		[[ $subject != dm-snapshot ]] || dmsetup remove --retry origin saved
		if [[ $subject == snapshot ]]; then
			echo > over
			wait $!
			rm taken over
		fi
	done
}

measure_lab_snapshot() {
	export DM_DISABLE_UDEV=1
	start_lio
	dd of=/run/disk.img bs=1M count=$LUN_MIB conv=notrunc iflag=fullblock status=none < <(yes || true)
	modprobe -a dm_snapshot ext4
	modprobe brd rd_nr=2 rd_size=131072
	mkfs.ext4 -q /dev/ram0
	mkdir scratch
	mount /dev/ram0 scratch
	defer umount scratch
	WORKLOADS=(randwrite-4k-1 randwrite-4k-32)
	attach_ours nbd "$URL" --nbd
	PLACE_OF[snapshot]=${PLACE_OF[nbd]} PID_OF[snapshot]=${PID_OF[nbd]}
	PLACE_OF[dm-snapshot]=/dev/mapper/origin PID_OF[dm-snapshot]=${PID_OF[nbd]}
	rounds snapshot_round nbd snapshot dm-snapshot
}

in_place "measure_${2//-/_}" "$1"
