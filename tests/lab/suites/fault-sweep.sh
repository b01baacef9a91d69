#!/bin/bash
# Fails each allocation, registration and post of the verbs provider in turn, against iser-target.
# LIO would not do: after a connection that ends in its login, it takes no other for 15 s.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"
SWEEP=${TEST_BUILD:-$SOURCE/build/asan}/tests/support/faults/fault-sweep

sweep() { # once|onward
	[[ ${LONG:-} ]] || skip "left out for time; LONG=1 runs it"
	fabric_up
	target_start lun.img --size 16M --listen "$ROCE_A:3270" --rdma verbs
	INITIATOR_NAME=$HOST_IQN "$SWEEP" "$1" "$TARGET_URL" "$WORK/lun.img" \
		> result 2> "/out/sweep-$1.log" || fail "$(< result)"
	grep -q ibv_reg_mr "/out/sweep-$1.log"
	grep -q ibv_post_send "/out/sweep-$1.log"
	report "$1: $(< result)"
}

test_each_call_fails_once() {
	WINDOWS=1 sweep once
	grep -q ibv_alloc_mw /out/sweep-once.log
}

test_every_call_fails_from_then_on() {
	sweep onward
}

run_tests "$@"
