#!/bin/bash
# A vhost-user client's memory on an RDMA device: when it is used in place, and when it is copied.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"
. "$(dirname "$0")/../../lib/vhost.sh"
IMAGE=disk.img

attach_vm() { # [OPTION...]
	attach_vhost "$URL" --no-discover-paths "$@"
	defer iser-attach detach --force vm
}

registered_bytes_of_client() {
	rdma resource show mr | matches -c "mrlen $((16 << 20)) "
}

assert_all_was_copied() {
	local stats
	stats=$(iser-attach stats vm --json)
	assert_equal "$(copied_bytes)" \
		$(($(json_value read_bytes "$stats") + $(json_value written_bytes "$stats")))
}

# One round of the case on_cues, which must copy that many bytes.
assert_round_copies() { # BYTES
	local before
	before=$(copied_bytes) ROUNDS=$((${ROUNDS:-0} + 1))
	case_go_on
	case_reaches 'done' $ROUNDS
	assert_equal $(($(copied_bytes) - before)) "$1"
}

test_by_default_the_target_gets_no_key_to_the_client() {
	serve lio
	attach_vm
	case_start on_cues
	assert_round_copies $((128 << 10))
	assert_equal "$(registered_bytes_of_client)" 0
}

test_exposed_memory_is_used_in_place_until_a_balloon_takes_some() {
	serve lio
	attach_vm --expose-client-memory
	vhost_case aligned
	assert_equal "$(copied_bytes)" 0
	vhost_case balloon
	assert_equal "$(copied_bytes)" $((128 << 10))
	daemon_has_logged 'given up registered memory'
	wait_until 10 iser-attach detach vm
	assert_equal "$(registered_bytes_of_client)" 0
}

test_windows_use_memory_in_place_with_no_flag() {
	serve lio
	attach_vm --keys window
	case_start on_cues
	assert_round_copies 0
}

test_exposed_memory_on_tgt() {
	not_in_ci
	serve tgt
	attach_vm --expose-client-memory
	vhost_case aligned
	assert_equal "$(copied_bytes)" 0
}

test_memory_that_does_not_fit_the_limit_is_copied() {
	serve lio
	with_locked_memory 32M iser-attachd --background 3>&-
	attach_vm --expose-client-memory
	vhost_case aligned
	assert_all_was_copied
	daemon_has_logged 'do not fit the locked-memory limit'
}

restore_device() {
	[[ -d /sys/class/infiniband/rxe_host_b ]] || rdma link add rxe_host_b type rxe netdev host_b
}

is_registered() { # TIMES
	(($(registered_bytes_of_client) == $1))
}

test_a_device_lets_go_of_the_memory_and_takes_it_again() {
	serve lio
	tgt_down
	attach_vm --expose-client-memory --portal "$PORTAL_B"
	case_start on_cues
	assert_round_copies 0
	wait_until 20 is_registered 2
	defer restore_device
	timeout 20 rdma link delete rxe_host_b
	assert_round_copies 0
	restore_device
	wait_until 30 is_registered 2
	iser-attach path disable vm "$ROCE_A:$LIO_PORT"
	assert_round_copies 0
}

run_tests "$@"
