# shellcheck shell=bash disable=SC2034
# One block device on LIO, for lab suites that have sourced lab.sh.

# serve_disk SIZE   LUN 0 is disk.img
serve_disk() {
	fabric_up
	truncate -s "$1" disk.img
	lio_up "$WORK/disk.img"
}

end_daemon() {
	local pid
	pid=$(< "$ISER_ATTACH_RUNTIME_DIR/daemon.pid") || return 0
	iser-attach list --json | jq -e 'length == 0' > /dev/null ||
		timeout 60 iser-attach detach disk --force
	kill "$pid"
	timeout 20 tail --pid "$pid" --sleep-interval 0.1 -f /dev/null
	tail -n 20 "$ISER_ATTACH_STATE_DIR"/*.log "$ISER_ATTACH_RUNTIME_DIR"/*.log 2> /dev/null
}

# attach_device OPTION...   as the volume "disk". Sets DEVICE and SYSFS.
attach_device() {
	defer end_daemon
	DEVICE=$(iser-attach "iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0" --name disk "$@" 3>&-)
	SYSFS=/sys/block/${DEVICE##*/}
}

mount_on() { # DIRECTORY DEVICE
	mkdir -p "$1"
	mount "$2" "$1"
	defer umount --quiet "$WORK/$1"
}
