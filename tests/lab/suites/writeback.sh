#!/bin/bash
# A small guest writes more than its memory through the page cache, to a target outside it that
# dies midway. The daemon must reconnect while the kernel waits on it for free pages.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"
. "$(dirname "$0")/../../lib/target.sh"

repeat_chunk() { # FILE MEBIBYTES
	local copies=() count=$((($2 << 20) / $(stat -c %s "$1")))
	while ((${#copies[@]} < count)); do copies+=("$1"); done
	cat "${copies[@]}"
}

write_through_page_cache() { # URL CHUNK MEBIBYTES
	local started=$SECONDS
	fabric_up
	URL=$1
	defer stop_daemon
	attach --rdma verbs
	mount_ext4
	# Lets dirty pages fill all of memory, so that only reclaim holds the writer back.
	sysctl -qw vm.dirty_ratio=95 vm.dirty_background_ratio=90
	repeat_chunk "$2" "$3" > mnt/data
	unmount
	prints_above 0 counter reconnects
	assert_equal "$(counter errors)" 0
	detach
	report "$3 MiB in $((SECONDS - started)) s"
}

is_half_written() { # MEBIBYTES GUEST_PID
	! kill -0 "$2" || (($(stat -c %b disk.img) >> 11 > $1 / 2))
}

test_more_than_memory_with_a_reconnect() {
	local mebibytes guest
	mebibytes=$(scaled 384 4096)
	head -c 8M /dev/urandom > chunk
	target_start disk.img --size 5G
	LAB_KERNEL=6.12 LAB_MEMORY=512M LAB_HOST_PORTS=$TARGET_PORT in_guest write_through_page_cache \
		"${TARGET_URL/127.0.0.1/$LAB_HOST}" "$WORK/chunk" "$mebibytes" &
	guest=$!
	until is_half_written "$mebibytes" $guest; do sleep 0.5; done
	target_crash
	target_start_again
	wait $guest
	e2fsck -fn disk.img
	debugfs -R 'cat data' disk.img | cmp - <(repeat_chunk chunk "$mebibytes")
}

run_tests "$@"
