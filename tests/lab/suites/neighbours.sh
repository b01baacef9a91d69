#!/bin/bash
# A LUN of LIO hangs, and another on the same connection must not notice.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

export DM_DISABLE_UDEV=1

# LUN 1 is the device-mapper device "sick", whose I/O waits while it is suspended.
add_sick_lun() {
	modprobe -a dm_mod loop
	truncate -s 8M sick.img
	LOOP=$(losetup --find --show sick.img)
	dmsetup create sick --table "0 16384 linear $LOOP 0"
	DEFERRED+=(remove_sick_lun)
	lio_device_lun 1 /dev/mapper/sick
}

remove_sick_lun() {
	lio_down
	dmsetup remove --retry sick
	losetup --detach "$LOOP"
}

sick_status() { # KEY
	json_value "$1" "$(iser-attach status sick --json)"
}

test_a_hung_lun_of_lio_stops_no_other_even_past_its_timeout() {
	local options=(--command-timeout 3s --fuse "$WORK/luns") load until
	serve lio 8M
	add_sick_lun
	attach "${options[@]}"
	iser-attach "$BASE/1" --name sick --no-discover-paths "${options[@]}"
	defer iser-attach detach --force sick
	assert_equal "$(lio_session_count)" 1

	dmsetup suspend --nolockfs sick
	defer dmsetup resume sick
	fio_verify luns/sick --name deep --size 1M --bs 4k &
	load=$!
	wait_until 30 prints_above 0 sick_status waiting_requests
	until=$((SECONDS + 8))
	while ((SECONDS < until)); do
		noise payload 1
		timeout -s KILL 20 dd if=payload of="$DEVICE" bs=1M conv=notrunc,fsync status=none &
		wait_until 20 has_ended $!
		cmp -n 1M payload disk.img
	done
	assert_equal "$(counter reconnects) $(counter retries) $(counter errors)" '0 0 0'
	kill -0 $load

	dmsetup resume sick
	wait_until 60 has_ended $load
	wait $load
	round_trip 2 disk.img
}

run_tests "$@"
