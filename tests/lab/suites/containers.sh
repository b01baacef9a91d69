#!/bin/bash
# Volumes and devices in containers, with Debian's Podman and Docker.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"
. "$(dirname "$0")/../../lib/plugin.sh"
. "$(dirname "$0")/../engines.sh"

PATH=${LAB_DIR:-/var/tmp/iser-lab}/docker/usr/bin:${LAB_DIR:-/var/tmp/iser-lab}/docker/usr/sbin:$PATH

serve() { # IMAGE...
	modprobe -a nbd ext4
	target_start "$@" --size 16M
	defer end_daemon
	plugin_start
	MOUNTS=$ISER_ATTACH_RUNTIME_DIR/mounts
}

end_daemon() {
	timeout 20 iser-attach detach --force data 2> /dev/null
	timeout 20 iser-attach shutdown
	tail -n 15 "$ISER_ATTACH_RUNTIME_DIR/daemon.log"
}

assert_nothing_is_attached() {
	assert_equal "$(iser-attach list --json)" '[]'
	[[ ! -e $MOUNTS ]] || assert_equal "$(ls "$MOUNTS")" ''
}

make_root() {
	mkdir -p root/bin
	cp /bin/busybox root/bin/
	ln -s busybox root/bin/sh
}

# From an image, because with --rootfs Podman 4.3 never unmounts a volume.
podman_import() {
	make_root
	tar -C root -c . | podman import --quiet - localhost/busybox
}

# podman_run SCRIPT OPTION...
podman_run() {
	timeout 120 podman run --rm --network none --log-driver none --pull never "${@:2}" \
		localhost/busybox sh -ec "$1" 3>&-
}

docker_start() { # OPTION...
	dockerd --data-root "$WORK/docker" --exec-root /run/docker-test --pidfile "$WORK/docker.pid" \
		--storage-driver vfs --bridge none --iptables=false --ip6tables=false "$@" &>> docker.log 3>&- &
	DOCKER_PID=$!
	wait_until 90 curl -sf -o /dev/null --unix-socket /run/docker.sock http://localhost/_ping
}

docker_stop() {
	kill "$DOCKER_PID"
	wait "$DOCKER_PID"
}

docker_prepare() { # OPTION...
	mount_cgroups
	make_root
	defer tail -n 5 docker.log
	defer umount --quiet "$WORK/docker"
	docker_start "$@"
	defer docker_stop
	tar -C root -c . | docker import - busybox
}

docker_run() { # SCRIPT OPTION...
	timeout 120 docker run --rm --network none "${@:2}" busybox sh -ec "$1" 3>&-
}

# shellcheck disable=SC2016 # the container's shell expands these
WRITER='n=0; until [ -e /data/stop ]; do
	n=$((n + 1)); seq $n 3000 | dd of=/data/$n conv=fsync status=none; echo $n > /data/count; sleep 0.1
done'
# shellcheck disable=SC2016
READER='cd /data; cat count $(seq $(cat count)) | md5sum'

wait_for_writes() {
	local count=0
	[[ ! -e $MOUNTS/data/count ]] || count=$(< "$MOUNTS/data/count")
	wait_until 90 test -e "$MOUNTS/data/$((count + 3))"
}

# What the reader must print, worked out from the image's count and not from its files.
expected_sum() {
	local n count
	count=$(debugfs -R 'cat count' disk.img 2> /dev/null)
	{ echo "$count" && for ((n = 1; n <= count; n++)); do seq $n 3000; done; } | md5sum
}

check_engine() { # docker|podman
	local writer
	"$1" volume create --driver iser -o "url=$TARGET_URL" -o fs=ext4 -o owner=70:71 data
	"$1_run" "$WRITER" --user 70 -v data:/data &
	writer=$!
	wait_for_writes
	assert_match "$(iser-attach status data --json)" '"reservation": *"held"'
	kill -KILL "$(< "$ISER_ATTACH_RUNTIME_DIR/daemon.pid")"
	plugin_crash
	plugin_start
	wait_for_writes
	: > "$MOUNTS/data/stop"
	wait $writer
	wait_until 20 test ! -e /dev/iser/data
	assert_nothing_is_attached

	assert_equal "$("$1_run" "$READER" -v data:/data)" "$(expected_sum)"
	"$1" volume rm data
	assert_nothing_is_attached
	e2fsck -fn disk.img
}

test_podman_keeps_its_data_when_the_daemon_and_plugin_are_killed() {
	serve disk.img
	podman_prepare
	podman_import
	check_engine podman
}

test_docker_keeps_its_data_when_the_daemon_and_plugin_are_killed() {
	not_in_ci
	serve disk.img
	docker_prepare
	check_engine docker
}

mount_as() { # ID
	plugin_accepts Mount "{\"Name\":\"data\",\"ID\":\"$1\"}"
}

unmount_as() { # ID
	plugin_accepts Unmount "{\"Name\":\"data\",\"ID\":\"$1\"}"
}

# assert_not_mounted REGEX URL [KEY=VALUE...]
assert_not_mounted() {
	plugin_accepts Create "$(volume_request data "url=$2" "${@:3}")"
	plugin_refuses "$1" Mount '{"Name":"data","ID":"a"}'
	plugin_accepts Remove '{"Name":"data"}'
}

test_only_a_blank_lun_is_formatted() {
	local sums
	truncate -s 16M unknown.img table.img unreadable.img
	printf 'a format of our own' | dd of=unknown.img bs=1 seek=70000 conv=notrunc status=none
	echo , | sfdisk -q table.img
	sums=$(stat -c '%y %b' unknown.img table.img)
	serve unknown.img table.img unreadable.img
	truncate -s 15M unreadable.img
	assert_not_mounted 'unknown kind at byte 70000' "${TARGET_URLS[0]}"
	assert_not_mounted 'dos partition table' "${TARGET_URLS[1]}"
	assert_not_mounted 'cannot read the LUN' "${TARGET_URLS[2]}"
	assert_nothing_is_attached
	assert_equal "$(stat -c '%y %b' unknown.img table.img)" "$sums"
	assert_equal "$(stat -c %b unreadable.img)" 0
}

test_data_between_the_samples_is_found_and_format_never_is_obeyed() {
	truncate -s 1T thin.img
	printf x | dd of=thin.img bs=1 seek=700000000001 conv=notrunc status=none
	serve thin.img blank.img
	assert_not_mounted 'unknown kind at byte 700000000001' "${TARGET_URLS[0]}"
	assert_not_mounted 'format is never' "${TARGET_URLS[1]}" format=never
	assert_equal "$(stat -c %b blank.img)" 0
}

test_a_volume_that_was_attached_by_hand_stays_attached() {
	serve disk.img
	iser-attach "$TARGET_URL" --name data --exclusive 3>&-
	plugin_accepts Create "$(volume_request data "url=$TARGET_URL" exclusive=true)"
	mount_as a
	unmount_as a
	plugin_accepts Remove '{"Name":"data"}'
	assert_equal "$(ls "$MOUNTS")" ''
	assert_match "$(iser-attach status data --json)" '"state": *"up"'
}

test_a_volume_stays_until_its_last_user_leaves() {
	serve disk.img
	plugin_accepts Create "$(volume_request data "url=$TARGET_URL" o=noatime mode=0750)"
	mount_as a
	mount_as b
	mount_as b
	assert_match "$(findmnt -no OPTIONS "$MOUNTS/data")" '^rw,nosuid,nodev,noatime'
	assert_equal "$(stat -c %a "$MOUNTS/data")" 750
	assert_exit 7 '' iser-attach copy --length 4K --initiator-name "$OTHER_IQN" /bin/busybox "$TARGET_URL"
	echo kept > "$MOUNTS/data/file"
	plugin_crash
	plugin_start
	unmount_as b
	unmount_as b
	mountpoint -q "$MOUNTS/data"

	unshare --mount sh -c "mount --bind '$MOUNTS/data' /mnt && : > held && exec sleep 60" 3>&- &
	local holder=$!
	wait_until 10 test -e held
	plugin_refuses 'sleep' Remove '{"Name":"data"}'
	mountpoint -q "$MOUNTS/data"
	kill $holder
	unmount_as a
	assert_nothing_is_attached

	plugin_accepts Remove '{"Name":"data"}'
	assert_not_mounted 'holds ext4, not xfs' "$TARGET_URL" fs=xfs
	plugin_accepts Create "$(volume_request data "url=$TARGET_URL" read-only=true)"
	mount_as a
	assert_equal "$(< "$MOUNTS/data/file")" kept
	assert_exit 1 'Read-only' touch "$MOUNTS/data/new"
	unmount_as a

	target_stop
	mv disk.img old.img
	target_start_again
	plugin_refuses 'identity|another disk|expected' Mount '{"Name":"data","ID":"a"}'
}

test_a_volume_outlasts_a_restart_of_docker() {
	serve disk.img
	docker_prepare --live-restore
	docker volume create --driver iser -o "url=$TARGET_URL" data
	docker run --detach --name writer --network none -v data:/data busybox sh -ec "$WRITER"
	wait_for_writes
	docker_stop
	docker_start --live-restore
	docker_run 'test -s /data/1' -v data:/data
	wait_for_writes
	: > "$MOUNTS/data/stop"
	assert_equal "$(docker wait writer)" 0
	docker rm writer
	assert_equal "$(docker_run "$READER" -v data:/data)" "$(expected_sum)"
	docker volume rm data
	assert_nothing_is_attached
}

test_podman_gets_a_raw_device_by_cdi() {
	local container
	serve disk.img
	podman_prepare
	podman_import
	iser-attach "$TARGET_URL" --name data 3>&-
	podman_run 'echo raw | dd of=/dev/iser/data conv=fsync; cd /signals; : > ready
		until [ -e stop ]; do sleep 0.2; done' -v "$WORK/root:/signals" --device iser-attach.io/volume=data &
	container=$!
	wait_until 60 test -e root/ready
	assert_equal "$(head -c 3 disk.img)" raw
	assert_exit 7 'container|namespace' iser-attach detach data
	: > root/stop
	wait $container
	iser-attach detach data
	assert_equal "$(ls /var/run/cdi)" ''
}

run_tests "$@"
