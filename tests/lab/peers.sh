# shellcheck shell=bash
# Source this in the guest, after fabric.sh: the initiators that we are compared with.
# Each takes an address, a port, a target name and a LUN, and prints the path to run I/O on.

kernel_attach() {
	local link newest
	modprobe -a ib_iser sd_mod
	pgrep -x iscsid > /dev/null || iscsid 3>&-
	iscsiadm -m node -o new -T "$3" -p "$1:$2" -I iser >&2
	iscsiadm -m node -T "$3" -p "$1:$2" -o update -n node.session.queue_depth -v 128
	iscsiadm -m node -T "$3" -p "$1:$2" --login >&2 || return
	newest=$(printf '%s\n' /sys/class/iscsi_session/* | sort -V | tail -n 1)
	for _ in {1..100}; do
		for link in "$newest"/device/target*/*:"$4"/block/*; do
			[[ -b /dev/${link##*/} ]] && echo "/dev/${link##*/}" && return
		done
		sleep 0.2
	done
	return 1
}

kernel_detach() {
	iscsiadm -m node --logoutall=all >&2
	iscsiadm -m node -o delete >&2
}

qemu_options() {
	# libiscsi 1.19 announces immediate data and sends none, which hangs its writes to LIO.
	# LIO's setting applies to later logins: set it back to Yes for any other initiator.
	[[ -d $LIO_TPG ]] && echo No > "$LIO_TPG/param/ImmediateData"
	echo "driver=iscsi,transport=iser,portal=$1:$2,target=$3,lun=$4,initiator-name=$OTHER_IQN"
}

qemu_nbd_attach() {
	qemu-nbd --connect /dev/nbd15 --cache none --image-opts "$(qemu_options "$@")" >&2 || return
	echo 256 > /sys/block/nbd15/queue/max_sectors_kb # libiscsi 1.19 fails larger iSER commands
	echo /dev/nbd15
}

qemu_nbd_detach() {
	qemu-nbd --disconnect /dev/nbd15 >&2
}

qemu_fuse_attach() {
	touch /run/qemu-lun
	qemu-storage-daemon --daemonize --pidfile /run/qemu-lun.pid \
		--blockdev "node-name=lun,cache.direct=on,$(qemu_options "$@")" \
		--export type=fuse,id=lun,node-name=lun,mountpoint=/run/qemu-lun,writable=on >&2 &&
		echo /run/qemu-lun
}

qemu_fuse_detach() {
	kill "$(< /run/qemu-lun.pid)"
}

# measure PATH PATTERN BLOCK_SIZE DEPTH   prints I/Os a second
measure() {
	timeout -s KILL 60 fio --name m --filename "$1" --rw "$2" --bs "$3" --iodepth "$4" \
		--ioengine libaio --direct 1 --time_based --ramp_time 1 --runtime "${RUNTIME:-5}" \
		--output-format json |
		jq '.jobs[0] | if .error == 0 then .read.iops + .write.iops | round else error("fio failed") end'
}
