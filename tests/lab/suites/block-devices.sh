#!/bin/bash
# What is particular to the NBD and ublk devices: their kernel settings, and outliving the daemon.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

queue_setting() { # NAME
	echo "$(< "/sys/block/${DEVICE##*/}/queue/$1")"
}

has_in_flight() { # COUNT
	local reads writes
	read -r reads writes < "/sys/block/${DEVICE##*/}/inflight"
	((reads + writes >= $1))
}

crash_daemon() {
	kill -KILL "$(daemon_pid)"
}

attach_shared() { # OPTION...
	attach "$@" --owner nobody --group backup --mode 0640
	assert_equal "$(stat -c '%U %G %a' "$DEVICE")" 'nobody backup 640'
}

check_zeroing() {
	round_trip 0 disk.img
	blkdiscard -f --zeroout --offset 4096 --length 128k "$DEVICE"
	cmp -n 128k /dev/zero disk.img 0 4096
	cmp -n 892k payload disk.img 132k 132k
}

# assert_pause LIMIT_MS COMMAND...   under verified writes on the mounted file system
assert_pause() {
	writer_start
	"${@:2}"
	timeout 60 dd if="$DEVICE" of=/dev/null bs=4k count=1 iflag=direct status=none
	writer_stop
	report "${DEVICE##*/}: ${*:2} paused I/O for $PAUSE_MS ms"
	assert_below "$PAUSE_MS" "$1" "the pause in ms"
}

test_nbd_device_beside_a_foreign_one() {
	serve lio
	truncate -s 1M foreign.img
	qemu-nbd --connect /dev/nbd0 --format raw foreign.img 3>&-
	defer qemu-nbd --disconnect /dev/nbd0
	attach_shared --nbd
	[[ $DEVICE != /dev/nbd0 ]]
	check_zeroing

	# An administrator may allow requests that are longer than our buffers.
	echo 16384 | tee "/sys/block/${DEVICE##*/}"/queue/{max_sectors_kb,read_ahead_kb}
	noise long.img 12
	dd if=long.img of="$DEVICE" bs=12M status=none oflag=direct
	cmp -n 12M long.img disk.img
	dd if="$DEVICE" bs=12M count=1 status=none iflag=direct | cmp - long.img

	detach
	assert_equal "$(stat -c '%U %a' "$DEVICE") $(queue_setting io_timeout)" 'root 600 30000'
	assert_equal "$(< /sys/block/nbd0/size)" 2048
}

test_ublk_device_holds_a_file_system_and_outlives_the_daemon() {
	serve lio "$(scaled 64M 256M)"
	attach_shared --ublk --queues 2
	assert_match "$(echo "/sys/block/${DEVICE##*/}"/mq/*)" '^/sys/block/ublkb.*/mq/0 .*/mq/1$'
	check_zeroing
	fio_verify_device
	assert_equal "$(counter copied_bytes)" 0

	mount_ext4
	assert_exit 7 "$DEVICE is mounted on $WORK/mnt" detach
	for _ in $(seq "$(scaled 1 20)"); do
		assert_pause 2000 iser-attach restart
		assert_pause 10000 crash_daemon
	done
	finish_ext4
	[[ ! -e $DEVICE && ! -e ${DEVICE/ublkb/ublkc} ]]
}

# With the target away, every tag is in use when the daemon lets go.
check_outage() { # OPTION
	local load
	serve lio
	attach "$1"
	cable a loss 100%
	defer cable a
	fio_verify "$DEVICE" --name deep --size 2M --bs 4k --iodepth 200 &
	load=$!
	wait_until 30 has_in_flight 120
	iser-attach restart
	cable a
	wait $load

	cable a loss 100%
	dd if="$DEVICE" of=/dev/null bs=4k count=1 iflag=direct status=none &
	load=$!
	wait_until 20 has_in_flight 1
	timeout 60 iser-attach detach v --force
	if wait $load; then fail "a read succeeded with the target gone"; fi
}

test_ublk_device_is_handed_over_and_removed_in_an_outage() {
	check_outage --ublk
}

# slowly COMMAND...   with requests arriving all the while, and the worker stopped at each system
# call, which widens the moment in which the kernel can lose a request
slowly() {
	local worker
	fio --name open-loop --filename "$DEVICE" --rw randread --direct 1 --ioengine libaio \
		--thread --iodepth 100 --rate_iops 40 --time_based --runtime 120 &> /dev/null &
	LOAD=$!
	wait_for_growth 30 counter reads
	worker=$(grep -l worker "/proc/$(daemon_pid)"/task/*/comm | cut -d/ -f5 | paste -sd,)
	: > strace.log
	strace -p "$worker" -o /dev/null -e inject=all:delay_enter=30ms 2> strace.log &
	defer kill $!
	wait_until 20 grep -q attached strace.log
	timeout 30 "$@"
}

# A process cannot end while a request of its own is unanswered.
end_load() {
	kill -KILL "$LOAD" || true
	wait_until 20 test ! -e "/proc/$LOAD"
}

test_ublk_loses_no_request_that_arrives_as_the_daemon_lets_go() {
	serve lio
	attach --ublk
	slowly iser-attach restart
	timeout -s KILL 20 dd if="$DEVICE" of=/dev/null bs=4k count=1 iflag=direct status=none
	end_load

	slowly iser-attach detach v --force
	end_load
	wait_until 20 test ! -e "${DEVICE/ublkb/ublkc}"
}

it_waits_for_a_queue() { # PID
	grep -qs blk_mq_freeze_queue_wait /proc/"$1"/task/*/wchan
}

# It starts no program, since under emulation that would take longer than the wait lasts.
a_child_waits_for_a_queue() { # PID
	local list child children place
	for list in /proc/"$1"/task/*/children; do
		children=() place=
		read -ra children < "$list"
		for child in "${children[@]}"; do read -r place < "/proc/$child/wchan"; done
		[[ $place != blk_mq_freeze_queue_wait ]] || return 0
	done 2> /dev/null
	return 1
}

it_or_a_child_waits_for_a_queue() { # PID
	a_child_waits_for_a_queue "$1" || it_waits_for_a_queue "$1"
}

test_fio_ends_after_a_forced_detach_of_ublk() {
	local round
	serve lio
	for ((round = 0; round < $(scaled 1 30); round++)); do
		attach --ublk
		fio --name load --filename "$DEVICE" --rw randrw --direct 1 --ioengine libaio --thread \
			--iodepth 64 --time_based --runtime 300 &> /dev/null 3>&- &
		LOAD=$!
		wait_for_growth 30 counter reads
		timeout 30 iser-attach detach v --force
		wait_until 20 test ! -e "/proc/$LOAD"
	done
}

read_once_it_appears() { # DEVICE
	local deadline=$((SECONDS + 60))
	until [[ -b $1 ]] || ((SECONDS > deadline)); do :; done
	exec dd if="$1" of=/dev/null bs=4k count=60 iflag=direct status=none
}

test_a_daemon_killed_while_it_tunes_a_ublk_device_is_replaced() {
	local old reader client attempt
	serve lio
	modprobe ublk_drv
	iser-attachd --background 3>&-
	old=$(daemon_pid)
	cable a delay 200ms
	defer cable a
	# The tuning may be over before the reader has begun.
	for attempt in 1 2 3 4; do
		read_once_it_appears /dev/ublkb0 &
		reader=$!
		iser-attach "$URL" --name v --no-discover-paths --ublk &
		client=$!
		until it_or_a_child_waits_for_a_queue "$old" || has_ended $client; do sleep 0.05; done
		has_ended $client || break
		((attempt < 4)) || fail "the tuning never had to wait"
		kill $reader
		wait $reader || true
		detach
	done
	crash_daemon
	cable a
	wait_until 20 test ! -e "/proc/$old"
	wait $client
	wait $reader
	DEVICE=/dev/ublkb0
	round_trip 0 disk.img
	assert_equal "$(queue_setting io_timeout) $(queue_setting nr_requests)" '2000 127'
}

# Kills the daemon once CHECK, given its process ID, finds it waiting for a queue that is slow and
# never empty. Sets $LOAD, which reads from the device.
kill_in_resize() { # CHECK
	local old
	serve lio
	attach --nbd --limit-iops 8
	old=$(daemon_pid)
	fio --name load --filename "$DEVICE" --rw randread --direct 1 --ioengine libaio --thread \
		--iodepth 16 --time_based --runtime 120 &> fio.log 3>&- &
	LOAD=$!
	defer kill $LOAD
	wait_for_growth 30 counter reads
	resize_lio 96
	iser-attach rescan v &> /dev/null 3>&- &
	wait_until 30 "$1" "$old"
	kill -KILL "$old"
	wait_until 90 test ! -e "/proc/$old"
	wait_until 30 device_size_is 96
	wait_until 30 has_short_timeout
	round_trip 80 disk.img
}

has_short_timeout() {
	[[ $(queue_setting io_timeout) == 3000 ]]
}

test_a_daemon_killed_while_it_waits_to_resize_loses_no_request() {
	kill_in_resize a_child_waits_for_a_queue
	kill -0 $LOAD
}

test_a_resize_fails_no_request_of_a_slow_volume() {
	serve lio
	attach --nbd --limit-iops 4
	fio --name load --filename "$DEVICE" --rw randread --direct 1 --ioengine libaio --thread \
		--iodepth 18 --number_ios 60 &> fio.log 3>&- &
	LOAD=$!
	wait_for_growth 30 counter reads
	resize_lio 96
	iser-attach rescan v
	wait $LOAD || fail "$(< fio.log)"
	device_size_is 96
	has_short_timeout
}

test_a_daemon_killed_inside_a_resize_needs_no_reboot() {
	kill_in_resize it_waits_for_a_queue
}

test_a_ublk_device_whose_partition_table_never_comes_is_removed() {
	local client
	serve lio
	cable a delay 200ms
	defer cable a
	assert_exit 3 'did not answer while the kernel read the partition table' \
		iser-attach "$URL" --name v --no-discover-paths --ublk &
	client=$!
	wait_until 60 test -e /dev/ublkc0
	cable a loss 100%
	wait $client
	wait_until 20 test ! -e /dev/ublkc0 -a ! -e /dev/ublkb0
}

test_nbd_device_is_handed_over_and_removed_in_an_outage() {
	check_outage --nbd
}

check_verified_writes_on_tgt() { # OPTION
	serve tgt
	attach "$1"
	mount_ext4
	writer_start
	wait_until 30 prints_above 200 counter writes
	writer_stop
	assert_equal "$(counter errors)" 0
	finish_ext4
}

test_nbd_device_holds_verified_writes_on_tgt() {
	check_verified_writes_on_tgt --nbd
}

test_ublk_device_holds_verified_writes_on_tgt() {
	check_verified_writes_on_tgt --ublk
}

run_tests "$@"
