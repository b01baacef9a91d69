#!/bin/bash
# Fails each allocation, registration and post of the verbs provider in turn, against LIO.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
SWEEP=${TEST_BUILD:-$SOURCE/build/asan}/tests/faults/fault-sweep

has_no_session() {
	(($(lio_session_count) == 0))
}

sweep() { # once|onward
	[[ ${LONG:-} ]] || skip "it takes minutes under emulation; set LONG=1"
	fabric_up
	truncate -s 16M lun.img
	lio_up "$WORK/lun.img"
	defer lio_down
	INITIATOR_NAME=$HOST_IQN "$SWEEP" "$1" "iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0" "$WORK/lun.img" \
		> result 2> "/out/sweep-$1.log" || fail "$(< result)"
	grep -q ibv_reg_mr "/out/sweep-$1.log"
	grep -q ibv_post_send "/out/sweep-$1.log"
	wait_until 30 has_no_session
	report "$1: $(< result)"
}

test_each_call_fails_once() {
	sweep once
}

test_every_call_fails_from_then_on() {
	sweep onward
}

run_tests "$@"
