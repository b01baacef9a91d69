#!/bin/bash
# The Debian package in a guest with real systemd and udev, with iser-target outside it.
# It begins with a package of the first release, where the git history has that, and boots three times.
#   PACKAGE=FILE   test this package, instead of building one
#   KEEP_LOGS=DIR  copy the guest's console, which has its journal too, there
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"

FIRST_RELEASE=3840db4
PACKAGES=$(mktemp -d)
trap 'rm -rf "$PACKAGES"' EXIT

# In the guest: runs a function as a test of its own, so that one failure does not hide the rest.
check() { # FUNCTION
	local started=$SECONDS status
	echo "=== $1"
	set +e
	trap - ERR
	(
		# shellcheck disable=SC2034 # the frame reads it
		DEFERRED=()
		trap run_deferred EXIT
		trap 'echo "FAILED: $BASH_COMMAND"' ERR
		set -eE
		"$1"
	)
	status=$?
	set -e
	((status == 0)) || printf 'not ' >&3
	echo "ok systemd: $1 ($((SECONDS - started)) s)" >&3
}

# Only what the package installs is to be used, in the places where it is used in earnest.
enter_guest() { # URL_WITHOUT_LUN
	PATH=/usr/sbin:/usr/bin:/sbin:/bin
	unset ISER_ATTACH_{CONFIG,STATE,RUNTIME}_DIR
	export DPKG_ADMINDIR=/var/lib/lab-dpkg
	[[ -d $DPKG_ADMINDIR ]] || cp -r /out/dpkg $DPKG_ADMINDIR
	BASE=$1
	report "booted in $(cut -d' ' -f1 /proc/uptime) s"
}

package_installs_and_starts_the_daemon() {
	dpkg -i /out/first.deb
	report "it begins with $(iser-attach --version)"
	systemctl is-active iser-attachd
	# The target would report its loopback address, which in here is not the target's.
	echo 'defaults = { discover-paths = false; };' > /etc/iser-attach/conf.d/lab.conf
	assert_match "$(< "/proc/$(< /run/iser-attach/daemon.pid)/status")" $'Seccomp:\t2'
}

persisted_volume_mounts_from_fstab() {
	iser-attach "$BASE/0" --name db --persist
	mkdir -p /srv/db
	echo '/dev/iser/db /srv/db ext4 _netdev 0 2' >> /etc/fstab
	systemctl daemon-reload
	timeout 60 systemctl start srv-db.mount
	echo kept > /srv/db/note
}

fuse_file_is_seen_outside_the_service() {
	mkdir -p /srv/luns
	iser-attach "$BASE/1" --name file --fuse /srv/luns
	defer iser-attach detach file
	assert_equal "$(head -c 512 /srv/luns/file | tail -c 2 | od -An -tx1)" ' 55 aa'
}

udev_names_disks_and_partitions() {
	local kind device
	for kind in nbd ublk; do
		device=$(iser-attach "$BASE/1" --name "by-$kind" "--$kind")
		udevadm wait --timeout 30 "/dev/iser/by-$kind-part1" /dev/disk/by-label/partition
		assert_equal "$(readlink -f "/dev/iser/by-$kind-part1")" "${device}p1"
		assert_match "$(udevadm info -q symlink "$device")" 'disk/by-id/wwn-0x'
		assert_match "$(udevadm info -q symlink "${device}p1")" 'disk/by-id/wwn-0x[^ ]*-part1'
		iser-attach detach "by-$kind"
		wait_until 30 test ! -L "/dev/iser/by-$kind" -a ! -L "/dev/iser/by-$kind-part1"
	done
}

mount_helper_attaches_and_detaches() {
	mkdir -p /srv/url
	echo "$BASE/1 /srv/url iser name=url,partition=1,noatime,_netdev,nofail 0 0" >> /etc/fstab
	mount /srv/url
	mount -a
	assert_match "$(findmnt -no FSTYPE,OPTIONS /srv/url)" $'^ext4 +rw,noatime[^\n]*$'
	mount -o remount,ro /srv/url
	assert_match "$(findmnt -no OPTIONS /srv/url)" '^ro,'
	umount /srv/url
	assert_exit 32 'wrong fs type' mount -t iser "$BASE/1" /srv/url -o name=url,fs=ext4
	assert_exit 6 url iser-attach status url
}

upgrade_hands_over_under_verified_writes() {
	local writer old
	old=$(< /run/iser-attach/daemon.pid)
	fio --name=upgrade --filename=/srv/db/data --size=2M --ioengine=libaio --direct=1 \
		--iodepth=8 --rw=randwrite --bs=16k --rate_iops=50 --verify=crc32c --verify_fatal=1 \
		--verify_backlog=16 --time_based --runtime=300 --trigger-file=/run/upgraded &
	writer=$!
	wait_until 60 test -s /srv/db/data
	dpkg -i /out/iser-attach.deb
	assert_differs "$(< /run/iser-attach/daemon.pid)" "$old"
	assert_equal "$(readlink "/proc/$(< /run/iser-attach/daemon.pid)/exe")" /usr/sbin/iser-attachd
	wait_until 30 has_written db
	: > /run/upgraded
	wait $writer
	assert_equal "$(systemctl show -P NRestarts iser-attachd)" 0
	assert_equal "$(iser-attach --version)" "$("$BUILD/iser-attach" --version)"
	dmesg > /run/kernel.log
	assert_false grep -E "EXT4-fs error|I/O error, dev $(basename "$(readlink /dev/iser/db)")," /run/kernel.log
}

has_written() { # VOLUME
	(($(iser-attach stats "$1" --json | jq .written_bytes) > 0))
}

removal_stops_while_a_volume_is_mounted() {
	assert_exit 1 'mounted on /srv/db.*not removed' dpkg -r iser-attach
	assert_equal "$(< /srv/db/note)" kept
	iser-attach status db --check
}

rounds_of_attach_mount_and_detach_all_succeed() {
	local round started=$SECONDS
	add_foreign_device
	defer qemu-nbd --disconnect /dev/nbd0
	for ((round = 0; round < ROUNDS; round++)); do
		assert_differs "$(iser-attach "$BASE/1" --name round)" /dev/nbd0
		udevadm wait --timeout 30 /dev/iser/round-part1
		mount /dev/iser/round-part1 /mnt
		umount /mnt
		iser-attach detach round --quiet
	done
	assert_equal "$(head -c 7 /dev/nbd0)" foreign
	report "$ROUNDS rounds in $((SECONDS - started)) s"
}

add_foreign_device() {
	echo foreign > /run/foreign.img
	truncate -s 1M /run/foreign.img
	qemu-nbd --connect /dev/nbd0 --format raw /run/foreign.img
}

# Nothing has that address, so whatever is sent there gets no answer.
persist_a_dead_portal() {
	echo "volumes = ({ name = \"dead\"; url = \"iser://203.0.113.99/${BASE##*/}/0\"; });" \
		> /etc/iser-attach/conf.d/volume-dead.conf
	echo '/dev/iser/dead /srv/dead ext4 _netdev,nofail 0 2' >> /etc/fstab
}

first_boot() { # URL_WITHOUT_LUN
	enter_guest "$1"
	check package_installs_and_starts_the_daemon
	check persisted_volume_mounts_from_fstab
	check upgrade_hands_over_under_verified_writes
	check removal_stops_while_a_volume_is_mounted
	check udev_names_disks_and_partitions
	check mount_helper_attaches_and_detaches
	check fuse_file_is_seen_outside_the_service
	persist_a_dead_portal
	echo unflushed > /srv/db/last
	echo reboot > /run/lab-ending
}

both_fstab_lines_are_mounted_after_a_reboot() {
	assert_equal "$(< /srv/db/note) $(< /srv/db/last)" 'kept unflushed'
	wait_until 60 mountpoint -q /srv/url
	assert_equal "$(systemctl list-units --failed --plain --no-legend 'iser*' 'srv*')" ''
}

# This job runs only once the boot is complete.
a_dead_portal_does_not_hold_up_the_boot() {
	assert_equal "$(systemctl is-active multi-user.target remote-fs.target)" $'active\nactive'
	assert_match "$(systemctl list-jobs)" 'dev-iser-dead.device +start +running'
	assert_exit 0 '^dead: ' iser-attach status dead
	iser-attach detach dead --forget
	sed -i '/dead/d' /etc/fstab
}

# Asking costs much under emulation, so it waits until the last device exists.
all_are_up() { # COUNT
	local links=(/dev/iser/many*)
	((${#links[@]} == $1)) || return
	[[ $(iser-attach list | grep -c '^many.* up ') == "$1" ]]
}

unit_cpu_ms() { # UNIT
	echo $(($(systemctl show -P CPUUsageNSec "$1") / 1000000))
}

machine_cpu_ms() {
	awk '$1 == "cpu" { print ($2 + $3 + $4 + $7 + $8) * 10 }' /proc/stat
}

# Reports the time from the start of the service until that many persisted volumes are up.
time_start_up() { # COUNT
	local lun started udev machine
	for ((lun = 2; lun < 2 + $1; lun++)); do
		echo "volumes = ({ name = \"many$lun\"; url = \"$BASE/$lun\"; });" \
			> "/etc/iser-attach/conf.d/volume-many$lun.conf"
	done
	systemctl stop iser-attachd
	udevadm settle
	udev=$(unit_cpu_ms systemd-udevd) machine=$(machine_cpu_ms) started=${EPOCHREALTIME/./}
	systemctl start iser-attachd
	wait_until 300 all_are_up "$1"
	report "$1 persisted volumes in $(((${EPOCHREALTIME/./} - started) / 1000)) ms, with CPU time:" \
		"$(($(machine_cpu_ms) - machine)) ms in all, $(unit_cpu_ms iser-attachd) ms ours," \
		"$(($(unit_cpu_ms systemd-udevd) - udev)) ms udev's"
	rm /etc/iser-attach/conf.d/volume-many*.conf
	iser-attach reload > /dev/null
}

many_volumes_come_up_side_by_side() {
	time_start_up 10
	time_start_up 100
}

second_boot() { # URL_WITHOUT_LUN
	enter_guest "$1"
	check both_fstab_lines_are_mounted_after_a_reboot
	check a_dead_portal_does_not_hold_up_the_boot
	echo doomed | tee /srv/db/lost > /srv/url/lost
	tc qdisc add dev eth0 root netem loss 100%
}

# The unit's capabilities and filters must leave room for the verbs libraries and for ublk.
the_service_writes_through_an_rdma_device() {
	local kind device
	fabric_up
	truncate -s 8M /run/lio.img
	lio_up /run/lio.img
	defer lio_down
	for kind in nbd ublk; do
		device=$(iser-attach "iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0" --name verbs "--$kind")
		assert_exit 0 rxe_host_a iser-attach status verbs
		[[ $kind != ublk ]] || assert_equal "$(< "/sys/block/${device##*/}/queue/io_timeout")" 2000
		head -c 1M /dev/urandom > /run/data
		dd if=/run/data of="$device" bs=1M oflag=direct status=none
		cmp -n 1M /run/data /run/lio.img
		iser-attach detach verbs
	done
}

removal_detaches_what_is_not_in_use() {
	iser-attach "$BASE/1" --name idle --rdma soft
	dpkg --purge iser-attach
	[[ ! -e /dev/iser/idle && ! -e /var/lib/iser-attach ]] || fail "something was left behind"
}

third_boot() { # URL_WITHOUT_LUN
	enter_guest "$1"
	ROUNDS=$(scaled 2 500)
	systemctl start srv-url.mount
	systemctl stop srv-db.mount srv-url.mount
	iser-attach detach db --forget
	check rounds_of_attach_mount_and_detach_all_succeed
	[[ ! $LONG ]] || check many_volumes_come_up_side_by_side
	check the_service_writes_through_an_rdma_device
	check removal_detaches_what_is_not_in_use
}

boot_into() { # FUNCTION
	local status=0
	rm -f out/reports out/going-down
	LAB_MEMORY=1536M LAB_HOST_PORTS=$TARGET_PORT LAB_TIMEOUT=$(scaled 900 3600) \
		in_guest "$1" "${TARGET_BASE/127.0.0.1/$LAB_HOST}" > "out/$1.console" ||
		status=$?
	[[ -z ${KEEP_LOGS:-} ]] || cp "out/$1.console" "$KEEP_LOGS"
	((status == 0)) && ! grep -q '^not ok' out/reports && return
	grep -B 12 '^FAILED' "out/$1.console" || tail -n 40 "out/$1.console"
	return 1
}

make_disks() {
	truncate -s 32M db.img
	mkfs.ext4 -q db.img
	truncate -s 9M parted.img
	echo 'start=2048' | sfdisk -q parted.img
	mkfs.ext4 -q -L partition -E offset=$((1 << 20)) parted.img 8M
	truncate -s 1M many{2..101}.img
	mkdir out
	truncate -s 256M out/root.img
	mkfs.ext4 -q out/root.img
}

# Reading the host's whole package database takes dpkg over a minute in the guest. So the guest's
# has only what our package depends on.
make_package_database() { # PACKAGE
	local names name
	mapfile -t names < <(dpkg-deb -f "$1" Depends | tr , '\n' | awk '{ print $1 }')
	mkdir -p out/dpkg/{info,updates}
	dpkg-query --status "${names[@]}" > out/dpkg/status
	echo 1 > out/dpkg/info/format
	for name in $(dpkg-query --show "${names[@]}" | cut -f1); do : > "out/dpkg/info/$name.list"; done
}

# Optimising takes most of the build's time, and changes nothing that lintian objects to.
get_package() {
	time_limit 600
	[[ ${PACKAGE:-} ]] && echo "$PACKAGE" && return
	compgen -G "$PACKAGES/iser-attach_*.deb" ||
		DEB_BUILD_OPTIONS="terse $(scaled noopt '')" "$SOURCE/packaging/build-deb" "$PACKAGES"
}

# It never changes, so it is built once and kept with the lab's kernels.
get_first_package() {
	local kept=${LAB_DIR:-/var/tmp/iser-lab}/iser-attach-$FIRST_RELEASE.deb
	if [[ ! -f $kept ]]; then
		mkdir first
		git -C "$SOURCE" archive $FIRST_RELEASE | tar -xC first
		mv "$(DEB_BUILD_OPTIONS='terse noopt' first/packaging/build-deb)" "$kept"
	fi
	echo "$kept"
}

test_the_packages_pass_lintian() {
	local package
	package=$(get_package)
	lintian --fail-on error,warning "$package" "${package%/*}"/iser-attach-{csi,lio-thin}_*.deb
	assert_lacks "$(dpkg-deb -f "$package" Depends)" 'grpc|protobuf|python'
	assert_exit 0 'helm/iser-attach/Chart.yaml' dpkg-deb -c "${package%/*}"/iser-attach-csi_*.deb
}

test_the_package_runs_an_appliance() {
	local package first seconds problems=
	package=$(get_package)
	if git -C "$SOURCE" cat-file -e "$FIRST_RELEASE^{commit}"; then
		first=$(get_first_package)
	else
		first=$package
		echo "skip systemd: upgrade_from_the_first_release: the git history lacks it" >&3
	fi
	make_disks
	make_package_database "$package"
	cp "$first" out/first.deb
	cp "$package" out/iser-attach.deb
	cp "$LAB/systemd-init" out/init
	target_start db.img parted.img many{2..101}.img

	boot_into first_boot || problems+=" the first boot;"
	# It was unmounted while it still had both the daemon and the network.
	(assert_lacks "$(dumpe2fs -h db.img)" needs_recovery) || problems+=" an unclean filesystem;"

	boot_into second_boot || problems+=" the second boot;"
	seconds=$((EPOCHSECONDS - $(stat -c %Y out/going-down)))
	report "with the target gone, it powered off in $seconds s"
	((seconds <= 60)) && grep -q 'Power down' out/second_boot.console || problems+=" powering off;"

	boot_into third_boot || problems+=" the third boot;"
	assert_equal "$problems" ''
}

run_tests "$@"
