#!/bin/bash
# How many queues a volume has, where their workers run, and how much memory they hold.
# host: alone
# shellcheck source-path=SCRIPTDIR disable=SC2016 # the child's shell expands what is quoted
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/images.sh"

sessions_are() { # COUNT
	(($(tgtd_session_count) == $1))
}

# The name and the CPUs of each worker.
workers() {
	awk '$1 == "Name:" { name = $2 } $1 == "Cpus_allowed_list:" && name ~ /^worker/ { print name, $2 }' \
		"/proc/$(daemon_pid)"/task/*/status | sort -u | paste -sd ' '
}

test_automatic_queues_follow_the_cpus_except_in_a_take_over() {
	need_two_cpus
	serve tgtd lun.img 8M
	assert_equal "$(taskset -c 0,1 iser-attach bench "$U" --queues auto --time 50ms --json | jq .queues)" 2
	daemon_use
	daemon_on_cpus 0,1
	attach_socket db "$U" --queues auto
	wait_until 10 sessions_are 2
	socket_io db 'write -P 7 0 4k'

	taskset -pc 0 "$(supervisor_pid)"
	daemon_crash
	socket_io db 'read -P 7 0 4k' 'write -P 8 0 4k'
	wait_until 10 sessions_are 2
	assert_equal "$(workers)" 'worker-0 0'
	attach_socket db "$U" --queues auto

	iser-attach detach db
	attach_socket db "$U" --queues auto
	socket_io db 'read -P 8 0 4k'
	wait_until 10 sessions_are 1
}

test_a_front_end_with_one_queue_gets_one() {
	need_two_cpus
	serve tgtd lun.img 8M
	attach_file --queues auto
	cmp "$FILE" lun.img
	sessions_are 1
}

# Starts the daemon under a made-up sysfs, in which loopback is an adapter's interface.
daemon_with_adapter_at() { # NODE CPUS
	mkdir -p class/infiniband/made_up/{device,ports/1/gid_attrs/ndevs}
	echo lo > class/infiniband/made_up/ports/1/gid_attrs/ndevs/0
	echo "$1" > class/infiniband/made_up/device/numa_node
	echo "$2" > class/infiniband/made_up/device/local_cpulist
	daemon_on_cpus 0,1 unshare -m sh -c 'mount --bind class /sys/class && exec "$@"' sh
}

check_placement() { # NODE CPUS QUEUES EXPECTED_WORKERS PREFERS_NODE_0
	daemon_with_adapter_at "$1" "$2"
	attach_socket db "$U" --queues "$3" --no-discover-paths
	socket_io db 'write -P 7 0 4k' 'read -P 7 0 4k'
	assert_equal "$(workers)" "$4"
	[[ ! -e /proc/self/numa_maps ]] ||
		assert_equal "$(grep -q ' prefer:0 ' "/proc/$(daemon_pid)/numa_maps" && echo yes || echo no)" "$5"
	iser-attach detach db
	iser-attach shutdown
}

test_workers_and_buffers_are_near_the_adapter() {
	needs_no_emulator "has no mbind()"
	need_two_cpus
	unshare -m true || skip "it needs a mount namespace"
	serve iser-target lun.img 8M
	daemon_use
	check_placement 0 1,64-71 auto 'worker-0.0 1' yes
	check_placement 0 1,64-71 2 'worker-0.0 1 worker-1 0-1' yes
	check_placement 0 64-71 auto 'worker-0 0-1 worker-1 0-1' no
	check_placement -1 1 1 'worker-0 0-1' no
}

anonymous_mib() {
	awk '$1 == "RssAnon:" { print int($2 / 1024) }' "/proc/$(daemon_pid)/status"
}

holds_under() { # MIB
	(($(anonymous_mib) < $1))
}

worker_faults() {
	awk '$2 ~ /^.worker/ { total += $10 } END { print total }' "/proc/$(daemon_pid)"/task/*/stat
}

# The target is stopped until the daemon has had to take in MIB of writes, which are then verified.
fill_buffers() { # MIB
	pause_process "$TARGET_PID"
	fio --name fill --filename "$FILE" --rw write --bs 1M --ioengine libaio --direct 1 --iodepth 96 \
		--verify crc32c --verify_fatal 1 --verify_state_save 0 --output fio.log &
	wait_until 20 prints_above "$1" anonymous_mib
	kill -CONT "$TARGET_PID"
	wait $! || fail "$(< fio.log)"
}

test_buffers_get_pages_under_load_and_give_them_back() {
	needs_no_emulator "adds its own memory to the daemon's"
	local idle faults
	(($(awk '$1 == "HugePages_Free:" { print $2 }' /proc/meminfo) + 0 == 0)) ||
		skip "this machine has reserved huge pages, which buffers keep"
	serve iser-target lun.img 96M
	use_fuse
	daemon_use
	iser-attachd --background 3>&-
	idle=$(anonymous_mib)
	FILE=$(iser-attach "$U" --fuse luns --name disk --rdma soft --buffers 64M --ping-timeout 30s)
	holds_under $((idle + 16))
	fill_buffers $((idle + 56))
	holds_under $((idle + 80))
	wait_until 30 holds_under $((idle + 16))

	# There are 28 huge pages to fetch again, or far more small ones.
	faults=$(worker_faults)
	fill_buffers $((idle + 56))
	(($(worker_faults) - faults < 14)) || fail "the worker took $(($(worker_faults) - faults)) page faults"
	cmp "$FILE" lun.img
}

run_tests "$@"
