#!/bin/bash
# In the lab's guest: our block devices against the kernel's and QEMU's, on LIO over Soft-RoCE.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../../tests/lab/fabric.sh"
. "$(dirname "$0")/../../tests/lab/peers.sh"

LUN_MIB=256
ON_SOFT_ROCE=1

attach_peers() {
	local lun=("$ROCE_A" "$LIO_PORT" "$LIO_IQN" 0)
	if wants_any_of kernel; then
		PLACE_OF[kernel]=$(kernel_attach "${lun[@]}")
		drop_scheduler "${PLACE_OF[kernel]}"
	fi
	if wants_any_of qemu-nbd; then
		PLACE_OF[qemu-nbd]=$(qemu_nbd_attach "${lun[@]}")
		PID_OF[qemu-nbd]=$(pgrep -nx qemu-nbd)
		drop_scheduler "${PLACE_OF[qemu-nbd]}"
	fi
}

# The scheduler's code is patched when the first perf event opens and when the last one closes, and
# QEMU may panic a guest whose other CPU is running it. One event held open makes that once.
hold_a_perf_event() {
	keep_results
	serve perf stat -e dummy -o /dev/null -p $$
}

measure_lab() {
	local url=iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0 subject workload
	fabric_up
	modprobe ublk_drv
	mount -t tracefs tracefs /sys/kernel/tracing
	head -c ${LUN_MIB}M /dev/zero > /run/disk.img
	lio_up /run/disk.img
	note_machine
	note lun_mib $LUN_MIB

	bare_runs "$url" "$url" 512
	! wants_any_of nbd || attach_ours nbd "$url" --nbd
	! wants_any_of ublk || attach_ours ublk "$url" --ublk
	attach_peers
	fio_runs nbd qemu-nbd ublk kernel
	hold_a_perf_event
	count_bench_calls "$url"
	for subject in nbd ublk; do
		for workload in randread-4k-32 randwrite-4k-32; do
			count_daemon_calls $subject $workload
			note_profile $subject $workload
		done
	done
	note_footprint nbd
}

in_place measure_lab "$1"
