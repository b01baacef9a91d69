#!/bin/bash
# A thin LUN is copied for the price of its data: in the long form, 1 GiB in 1 TiB. The suite has a
# network namespace to itself, so that the loopback's counter shows what crossed the wire.
# shellcheck source-path=SCRIPTDIR
if [[ -z ${OWN_NETWORK:-} ]] && unshare --net true 2> /dev/null; then
	OWN_NETWORK=1 exec unshare --net "$0" "$@"
fi
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/images.sh"

RUNS=$(scaled 8 256)
RUN_BYTES=$((4 << 20))
DATA_BYTES=$((RUNS * RUN_BYTES))
LUN_BYTES=$((RUNS << 32))
MEMORY_LIMIT_KIB=$((128 << 10))

assert_copies() { # LABEL COMMAND...   which makes copy.img
	assert_moves_little "$1" lo $DATA_BYTES "${@:2}"
	assert_same_image copy.img lun.img
	(($(stat -c %b copy.img) * 512 < DATA_BYTES * 11 / 10)) || fail "$1 filled the holes"
	rm copy.img
}

copy_thin_lun() { # TARGET
	[[ ${OWN_NETWORK:-} ]] || skip "cannot make a network namespace"
	use_fuse
	ip link set lo up
	make_thin_image lun.img $LUN_BYTES "$RUNS" $RUN_BYTES
	serve "$1" lun.img $LUN_BYTES
	assert_copies copy /usr/bin/time -o memory -f %M iser-attach copy "$U" copy.img
	report "copy took $(< memory) KiB of memory"
	(($(< memory) < MEMORY_LIMIT_KIB)) || fail "copy took $(< memory) KiB"
	assert_copies cp iser-attach run "$U" --read-only -- cp --sparse=always {} copy.img
	assert_copies nbdcopy iser-attach run "$U" --read-only --socket nbd.sock -- \
		nbdcopy 'nbd+unix://?socket={}' copy.img

	# Old data both under the image's data and in its holes.
	cp --sparse=always lun.img backup.img
	make_thin_image lun.img $LUN_BYTES $((RUNS + 3)) $((RUN_BYTES / 2))
	assert_moves_little restore lo $DATA_BYTES iser-attach copy backup.img "$U"
	assert_same_image lun.img backup.img
	iser-attach copy --verify backup.img "$U"
}

test_thin_lun_of_iser_target() {
	copy_thin_lun iser-target
}

test_thin_lun_of_tgt() {
	copy_thin_lun tgtd
}

run_tests "$@"
