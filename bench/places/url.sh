#!/bin/bash
# The target at $URL: our block devices against the kernel's initiator and QEMU's. A peer that this
# machine cannot run is left out, with a note.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"

NBD_PEER=/dev/nbd15
RUN_SECONDS=${RUN_SECONDS:-2}

parse_url() {
	[[ $URL =~ ^(iser|iscsi)://([^/@]+)/([^/]+)/([0-9]+)$ ]] ||
		fail "give the URL as iser://HOST[:PORT]/TARGET/LUN, of a target that needs no CHAP"
	TRANSPORT=${BASH_REMATCH[1]/iscsi/tcp} PORTAL=${BASH_REMATCH[2]}
	TARGET=${BASH_REMATCH[3]} LUN=${BASH_REMATCH[4]}
	[[ $PORTAL =~ :[0-9]+$ ]] || PORTAL+=:3260
	INITIATOR=$(iser-attach whoami)
}

find_kernel_disk() {
	local session disk
	for session in /sys/class/iscsi_session/*; do
		[[ $(< "$session/targetname") == "$TARGET" ]] || continue
		for disk in "$session"/device/target*/*:"$LUN"/block/*; do
			[[ -b /dev/${disk##*/} ]] && PLACE_OF[kernel]=/dev/${disk##*/} && return
		done
	done
	return 1
}

# It leaves alone a target that open-iscsi already has a record of.
attach_kernel() {
	local node=(iscsiadm -m node -T "$TARGET" -p "$PORTAL") iface=${TRANSPORT/tcp/default}
	command -v iscsiadm > /dev/null && modprobe -a sd_mod ib_iser iscsi_tcp || return
	! iscsiadm -m node -T "$TARGET" &> /dev/null || return
	"${node[@]}" -o new -I "$iface" || return
	defer "${node[@]}" -o delete
	"${node[@]}" -o update -n node.session.queue_depth -v 128 && "${node[@]}" --login || return
	defer "${node[@]}" --logout
	wait_until 20 find_kernel_disk
	drop_scheduler "${PLACE_OF[kernel]}"
}

attach_qemu_nbd() {
	local options=driver=iscsi,transport=$TRANSPORT,portal=$PORTAL,target=$TARGET,lun=$LUN
	modprobe nbd && [[ ! -e /sys/block/${NBD_PEER##*/}/pid ]] || return
	qemu-nbd --connect $NBD_PEER --pid-file "$WORK/qemu-nbd.pid" --cache none "${ACCESS[@]}" \
		--image-opts "$options,initiator-name=$INITIATOR" || return
	defer qemu-nbd --disconnect $NBD_PEER
	PLACE_OF[qemu-nbd]=$NBD_PEER PID_OF[qemu-nbd]=$(< qemu-nbd.pid)
	drop_scheduler $NBD_PEER
	# libiscsi 1.19 fails larger iSER commands.
	echo 256 > "/sys/block/${NBD_PEER##*/}/queue/max_sectors_kb"
}

measure_url() {
	parse_url
	note_machine
	ACCESS=()
	if [[ ! $DESTROY_DATA ]]; then
		ACCESS=(--read-only)
		WORKLOADS=(randread-4k-1 randread-4k-32 read-256k-16)
	fi
	ONLY=. attach_ours socket "$URL" --socket "$WORK/ours.sock" "${ACCESS[@]}"
	BLOCK_BYTES=$(as_subject socket iser-attach list --json | jq '.[0].block_size')
	use_directly bench bench "$URL"
	use_directly iscsi-perf iscsi-perf "$URL"
	WORKLOADS_OF[bench]=${WORKLOADS_OF[iscsi-perf]}
	attach_ours nbd "$URL" --nbd "${ACCESS[@]}" || note "Left out: nbd" "it could not be attached"
	attach_ours ublk "$URL" --ublk "${ACCESS[@]}" || note "Left out: ublk" "it could not be attached"
	attach_kernel || note "Left out: kernel" "open-iscsi cannot log in, or knows the target already"
	attach_qemu_nbd || note "Left out: qemu-nbd" "it could not be attached to $NBD_PEER"
	rounds every_workload socket nbd qemu-nbd ublk kernel bench iscsi-perf
}

in_place measure_url "$1"
