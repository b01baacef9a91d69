# shellcheck shell=bash disable=SC2034 source-path=SCRIPTDIR
# One block device on LIO, for lab suites that have sourced lab.sh.
. "$(dirname "${BASH_SOURCE[0]}")/daemon.sh"

# serve_disk SIZE   LUN 0 is disk.img
serve_disk() {
	fabric_up
	truncate -s "$1" disk.img
	lio_up "$WORK/disk.img"
}

# attach_device OPTION...   as the volume "disk". Sets DEVICE and SYSFS.
attach_device() {
	daemon_use
	DEVICE=$(iser-attach "iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0" --name disk "$@" 3>&-)
	SYSFS=/sys/block/${DEVICE##*/}
}

mount_on() { # DIRECTORY DEVICE
	mkdir -p "$1"
	mount "$2" "$1"
	defer umount --quiet "$WORK/$1"
}
