#!/bin/bash
# Snapshots of mounted filesystems: the freeze, its guard, and a backup that is restored.
# shellcheck source-path=SCRIPTDIR disable=SC2016
. "$(dirname "$0")/../volume.sh"

snapshot() { # COMMAND...
	mkdir -p scratch
	iser-attach snapshot v --scratch scratch -- "$@"
}

assert_clean() { # IMAGE
	assert_lacks "$(dumpe2fs -h "$1")" needs_recovery
	e2fsck -fn "$1"
}

is_frozen() { # MOUNTPOINT
	! fsfreeze --freeze "$1" 2> /dev/null || ! fsfreeze --unfreeze "$1"
}

test_restic_backs_up_ext4_under_load_and_restores_it_to_another_lun() {
	local number
	export RESTIC_REPOSITORY=$WORK/restic RESTIC_PASSWORD=test HOME=$WORK
	serve lio 24M
	truncate -s 24M other.img
	lio_lun 1 "$WORK/other.img"
	restic init --quiet
	attach --exclusive
	mount_ext4
	writer_start
	for number in {1..20}; do echo "$number" > "mnt/before$number"; done
	sync mnt/before*
	snapshot sh -c 'rm mnt/before*; touch mnt/after; sync -f mnt; restic backup --quiet {}' 2> said
	assert_equal "$(< said)" ''
	writer_stop
	report "the writer's longest pause was $PAUSE_MS ms"
	restic dump latest "$ISER_ATTACH_RUNTIME_DIR/snapshots/v" | iser-attach copy - "$BASE/1"
	finish_ext4

	assert_clean other.img
	URL=$BASE/1 attach
	mount -o ro "$DEVICE" mnt
	MOUNTED=1
	assert_equal "$(cat mnt/before{1..20})" "$(seq 20)"
	[[ ! -e mnt/after ]] || fail "it has a file that was made after the instant"
	unmount
}

# Partition 1 is in another mount namespace, 2 is LVM on LUKS, and a file in that has a third.
test_every_filesystem_on_the_volume_is_frozen() {
	local -x DM_DISABLE_UDEV=1
	local device holder
	serve ours
	modprobe -a dm_crypt xts aes_generic ext4 loop
	printf 'size=8M\n,\n' | sfdisk -q disk.img
	attach --ublk
	wait_until 10 test -b "${DEVICE}p2"
	printf secret > key
	cryptsetup luksFormat -q --type luks1 --pbkdf-force-iterations 1000 "${DEVICE}p2" key
	cryptsetup open --key-file key "${DEVICE}p2" vault
	defer dmsetup remove --retry vault
	dmsetup create data --table '0 65536 linear /dev/mapper/vault 0'
	defer dmsetup remove --retry data
	mkdir first mnt inner
	for device in "${DEVICE}p1" /dev/mapper/data; do mkfs.ext4 -q -E nodiscard "$device"; done
	mount /dev/mapper/data mnt
	defer umount mnt
	mkfs.ext4 -q mnt/inner.img 8M
	mount -o loop mnt/inner.img inner
	defer umount inner
	unshare -m sh -c "mount ${DEVICE}p1 first && echo 1 > first/note && : > ready && exec sleep 300" 3>&- &
	holder=$!
	defer kill $holder
	wait_until 20 test -e ready
	echo 3 > inner/note

	assert_exit 2 'lies on v itself' iser-attach snapshot v --scratch inner -- true
	mkdir mnt/{upper,work} overlay
	mount -t overlay none -o lowerdir=first,upperdir="$WORK/mnt/upper",workdir=mnt/work overlay
	assert_exit 2 'lies on v itself' iser-attach snapshot v --scratch overlay -- true
	umount overlay
	snapshot cp {} image
	assert_clean 'image?offset=1048576'
	device=$(losetup --find --show --read-only --offset 9M image)
	defer losetup --detach "$device"
	cryptsetup open --readonly --key-file key "$device" saved
	defer dmsetup remove --retry saved
	assert_clean /dev/mapper/saved
	debugfs -R 'dump inner.img inner.img' /dev/mapper/saved
	assert_clean inner.img
	assert_equal "$(debugfs -R 'cat note' inner.img)" 3
}

test_a_freeze_outlives_neither_its_taker_nor_its_deadline() {
	local daemon taker
	serve ours
	attach
	mount_ext4
	fsfreeze --freeze mnt
	snapshot true
	is_frozen mnt || fail "it thawed what it had not frozen"
	fsfreeze --unfreeze mnt

	# With the way to the daemon cut after its first reply, the freeze lasts.
	daemon=$ISER_ATTACH_RUNTIME_DIR
	mkdir slow
	cat > relay <<- EOF
		read -r request
		case \$request in *'"snapshot"'*) linger=60 ;; esac
		{ echo "\$request"; sleep \${linger:-1}; } | socat - UNIX:$daemon/control.sock
	EOF
	setsid socat UNIX-LISTEN:slow/control.sock,fork EXEC:'sh relay' 3>&- &
	defer kill -- -$!
	wait_until 10 test -S slow/control.sock
	ISER_ATTACH_RUNTIME_DIR=$WORK/slow setsid iser-attach snapshot v --scratch scratch -- true 3>&- &
	taker=$!
	wait_until 20 has_guard $taker
	timeout 1 touch mnt/file 3>&- &
	sleep 2
	[[ ! -e mnt/file ]] || fail "it is not frozen"
	kill -KILL -- -$taker
	wait_until 5 is_thawed

	iser-attach restart
	ISER_ATTACH_RUNTIME_DIR=$WORK/slow iser-attach snapshot v --scratch scratch -- true 3>&- &
	taker=$!
	defer kill -KILL $taker
	wait_until 20 has_guard $taker
	wait_until 15 is_thawed
	kill -0 $taker
}

has_guard() { # PID
	pgrep -P "$1" -x iser-thaw > /dev/null || return
	sleep 1
}

is_thawed() {
	if is_frozen mnt; then return 1; fi
}

run_tests "$@"
