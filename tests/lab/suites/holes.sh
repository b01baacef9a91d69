#!/bin/bash
# A thin LUN on tgt, over iSER, is copied for the price of its data, and restored over old data.
# Soft-RoCE resends packets when a busy host holds up one of two CPUs, and they would count.
# lab: own guest LAB_CPUS=1
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$SOURCE/tests/lib/sparse.sh"

RUNS=$(scaled 3 64)
RUN_BYTES=$((2 << 20))
DATA_BYTES=$((RUNS * RUN_BYTES))
LUN_BYTES=$(scaled $((8 << 30)) $((1 << 40)))

assert_copies() { # LABEL COMMAND...   which makes copy.img
	assert_moves_little "$1" host_a $DATA_BYTES timeout 120 "${@:2}"
	assert_same_image copy.img lun.img
	mv copy.img backup.img
}

test_thin_lun_of_tgt_over_iser() {
	local url=iser://$ROCE_A/$TGT_IQN/1
	fabric_up
	make_thin_image lun.img "$LUN_BYTES" "$RUNS" $RUN_BYTES
	tgt_up "$WORK/lun.img"
	assert_copies copy iser-attach copy "$url" copy.img
	assert_copies cp iser-attach run "$url" --read-only -- cp --sparse=always {} copy.img
	assert_copies nbdcopy iser-attach run "$url" --read-only --socket nbd.sock -- \
		nbdcopy 'nbd+unix://?socket={}' copy.img

	make_thin_image lun.img "$LUN_BYTES" $((RUNS + 3)) $((RUN_BYTES / 4))
	assert_moves_little restore store_a $DATA_BYTES timeout 120 iser-attach copy backup.img "$url"
	assert_same_image lun.img backup.img
}

run_tests "$@"
