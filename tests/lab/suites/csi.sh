#!/bin/bash
# The Kubernetes driver's node service, called as a kubelet would. The cases are in tests/csi/node.py.
# shellcheck source-path=SCRIPTDIR/..
. "$(dirname "$0")/../lab.sh"

node_case() { # NAME [ARG...]
	[[ -x $BUILD/iser-attach-csi ]] || skip "this build has no Kubernetes driver"
	modprobe -a nbd ublk_drv loop ext4 xfs
	PYTHONDONTWRITEBYTECODE=1 timeout 300 "$SOURCE/tests/csi/node.py" "$@"
}

with_reflinks() {
	modprobe -a loop xfs
	truncate -s 2G reflinks.img
	mkfs.xfs -q reflinks.img
	mkdir reflinks
	mount -o loop reflinks.img reflinks
	defer umount --lazy reflinks
}

test_the_life_of_an_xfs_volume() {
	with_reflinks
	node_case filesystem_life xfs reflinks/pool
}

test_the_life_of_an_ext4_volume() {
	not_in_ci
	with_reflinks
	node_case filesystem_life ext4 reflinks/pool
}

test_the_life_of_a_raw_volume() {
	node_case raw_life nbd
}

test_the_life_of_a_raw_volume_on_ublk() {
	node_case raw_life ublk
}

test_only_what_is_blank_is_formatted() {
	node_case formats_only_what_is_blank
}

test_an_evicted_node_cleans_up() {
	node_case cleans_up_after_an_eviction
}

test_a_volume_moves_between_nodes_on_lio() {
	fabric_up
	truncate -s 8M disk.img
	lio_up "$WORK/disk.img"
	defer lio_down
	PYTHONDONTWRITEBYTECODE=1 timeout 300 "$SOURCE/tests/csi/controller.py" moves_on_lio \
		"iser://$ROCE_A:$LIO_PORT/$LIO_IQN"
}

run_tests "$@"
