#!/bin/bash
# T10 protection from end to end: damage in flight, damage on disk, and a misdirected write.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"

RELAY=$(mktemp)
trap 'rm -f "$RELAY"' EXIT
cc -D_GNU_SOURCE -pthread -o "$RELAY" "$SOURCE/tests/support/target/flipping_relay.c"

MARKER=here-is-where-it-breaks
# WRITE(16) with WRPROTECT, at block 256.
WRITE_AT_128K=8a200000000000000100

serve() { # OPTION...
	target_start disk.img --size 1M --protection "$@"
	head -c 16K /dev/urandom > data.img
	printf %s $MARKER | dd of=data.img bs=1 seek=5000 conv=notrunc status=none
}

# relay up|down HEX TIMES   sets $URL to LUN 0 through a relay that damages HEX
relay() {
	rm -f port
	"$RELAY" "$TARGET_PORT" "$@" > port 2> flips 3>&- &
	defer kill $!
	wait_until 5 test -s port
	URL=${TARGET_URL/:$TARGET_PORT\//:$(< port)/}
}

marker() {
	printf %s $MARKER | od -An -tx1 | tr -d ' \n'
}

store() { # URL [OPTION...]
	iser-attach copy --no-discover-paths --offset 128K data.img "$@"
}

load() { # URL [OPTION...]
	iser-attach cat --no-discover-paths --offset 128K --length 16K "$@" > loaded.img
}

assert_disk_is_blank() {
	cmp -n 1M disk.img /dev/zero
}

test_without_protection_a_flipped_bit_goes_unseen() {
	serve
	relay up "$(marker)" 1
	store "$URL"
	assert_equal "$(assert_false cmp -l -n 16K data.img disk.img 0 128K | wc -l)" 1
}

test_a_write_damaged_in_flight_is_retried_and_then_fails() {
	serve
	relay up "$(marker)" 100
	assert_exit 1 'block 265.*does not match its checksum' store "$URL" --protection
	assert_equal "$(wc -l < flips)" 2
	assert_disk_is_blank
	grep -q 'block 265 fails its guard check as it arrived' "$TARGET_LOG"

	relay up "$(marker)" 1
	store "$URL" --protection
	assert_equal "$(wc -l < flips)" 1
	cmp -n 16K data.img disk.img 0 128K
}

test_a_read_damaged_in_flight_is_retried_and_then_fails() {
	serve --block-size 4096
	store "$TARGET_URL" --protection
	relay down "$(marker)" 100
	assert_exit 1 'block 33' load "$URL" --protection
	assert_equal "$(wc -l < flips)" 2

	relay down "$(marker)" 1
	load "$URL" --protection
	assert_equal "$(wc -l < flips)" 1
	cmp loaded.img data.img
}

test_a_write_sent_to_the_wrong_block_is_refused() {
	serve
	relay up "$WRITE_AT_128K" 100
	assert_exit 1 'belongs at another address' store "$URL" --protection
	assert_disk_is_blank
	grep -q 'block 257 fails its reference tag check as it arrived' "$TARGET_LOG"
}

test_a_bit_flipped_on_disk_is_caught_after_a_restart() {
	serve
	store "$TARGET_URL" --protection
	target_stop
	printf i | dd of=disk.img bs=1 seek=$((131072 + 5000)) conv=notrunc status=none
	target_start disk.img
	assert_exit 1 'block 265.*does not match its checksum' load "$TARGET_URL" --protection
	assert_exit 1 'does not match its checksum' load "$TARGET_URL"
	grep -q 'block 265 fails its guard check on disk' "$TARGET_LOG"
	store "$TARGET_URL" --protection
	load "$TARGET_URL" --protection
	cmp loaded.img data.img
}

test_a_block_that_the_disk_misplaced_is_caught() {
	serve
	store "$TARGET_URL" --protection
	dd if=disk.img of=disk.img skip=256 seek=257 count=1 conv=notrunc status=none
	dd if=disk.img.protection of=disk.img.protection bs=8 skip=$((512 + 256)) seek=$((512 + 257)) \
		count=1 conv=notrunc status=none
	assert_exit 1 'block 257.*belongs at another address' load "$TARGET_URL" --protection
	grep -q 'block 257 fails its reference tag check on disk' "$TARGET_LOG"
}

test_an_image_that_has_data_gains_protection() {
	head -c 1M /dev/urandom > disk.img
	serve
	iser-attach cat --protection "$TARGET_URL" | cmp - disk.img
}

run_tests "$@"
