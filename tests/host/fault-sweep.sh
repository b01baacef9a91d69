#!/bin/bash
# Fails each allocation and send in turn, through discovery, attach, I/O and detach.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"
SWEEP=${TEST_BUILD:-$SOURCE/build/asan}/tests/faults/fault-sweep

sweep() { # once|onward URL
	[[ -x $SWEEP ]] || skip "$SWEEP has not been built"
	INITIATOR_NAME=iqn.2026-01.com.example:sweep "$SWEEP" "$@" "$WORK/disk.img" > result ||
		fail "$(< result)"
	report "$1: $(< result)"
}

test_built_in_iwarp() {
	target_start disk.img --size 16M
	sweep once "$TARGET_URL"
	[[ ! ${LONG:-} ]] || sweep onward "$TARGET_URL"
}

test_tcp() {
	tgtd_start
	tgtd_add_disk disk.img 16M
	sweep onward "$TGT_URL/1"
	[[ ! ${LONG:-} ]] || sweep once "$TGT_URL/1"
}

run_tests "$@"
