#!/bin/bash
# One daemon serves a volume on a target that misbehaves, and another on one that does not.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"
TEST_BUILD=${TEST_BUILD:-$SOURCE/build/asan}
# The sanitizers then see whatever the target makes the daemon do.
PATH=$TEST_BUILD:$PATH

uri() { # VOLUME
	echo "nbd+unix:///?socket=$WORK/$1.sock"
}

read_volume() { # VOLUME
	timeout 60 nbdcopy --connections=1 "$(uri "$1")" -
}

# Every byte of the good disk is a G or an H, and no byte of the bad one is.
churn_good_volume() {
	local letter
	until [[ -e stop ]]; do
		for letter in G H; do
			nbdcopy --connections=1 $letter.img "$(uri good)"
			read_volume good | cmp - $letter.img
		done
		sleep 0.05
	done
}

start() { # OPTION... for the bad volume
	local good_url letter
	[[ -x $TEST_BUILD/tests/support/faults/misbehaving-target ]] || skip "the tests have not been built"
	for letter in G H; do head -c 1M /dev/zero | tr '\0' $letter > $letter.img; done
	head -c 64K /dev/urandom | tr GH gh > bad.img
	target_start good.img --size 1M
	good_url=$TARGET_URL
	mkdir bin
	ln -s "$TEST_BUILD/tests/support/faults/misbehaving-target" bin/iser-target
	MISBEHAVIOUR=$WORK/misbehaviour PATH=$WORK/bin:$PATH \
		target_start bad.img --name iqn.2026-01.com.example:bad \
		--block-size "${BAD_BLOCK_BYTES:-512}"
	daemon_use
	iser-attach "$good_url" --name good --socket good.sock --ping-timeout 20s
	iser-attach "$TARGET_URL" --name bad --socket bad.sock "$@"
	DAEMON=$(daemon_pid)
	churn_good_volume &
	CHURN=$!
	defer touch stop
}

assert_good_volume_was_unharmed() {
	touch stop
	wait "$CHURN"
	assert_equal "$(daemon_pid)" "$DAEMON"
	assert_equal "$(iser-attach stats good --json | jq -c '[.errors, .retries, .reconnects]')" \
		'[0,0,0]'
}

reconnects() {
	iser-attach stats bad --json | jq .reconnects
}

has_reconnected_since() { # COUNT
	(($(reconnects) > $1))
}

assert_new_connection() { # MISBEHAVIOUR REGEX
	local before
	before=$(reconnects)
	echo "$1 once" > misbehaviour
	read_volume bad | cmp - bad.img
	wait_until 20 has_reconnected_since "$before"
	assert_match "$(iser-attach events bad | tail -n 6)" "$2"
}

assert_read_fails() { # MISBEHAVIOUR
	echo "$1" > misbehaviour
	assert_exit 1 'Input/output error' read_volume bad
	rm misbehaviour
	wait_until 20 volume_is bad up
	read_volume bad | cmp - bad.img
}

test_a_broken_answer_gets_a_new_connection() {
	start
	assert_new_connection twice 'a response to no command in flight'
	assert_new_connection late-write 'terminated'
	assert_new_connection long-segment 'claims more data than its message holds'
	assert_new_connection long-sense 'sense data is longer'
	assert_new_connection overrun 'bounds'
	assert_new_connection unknown-tag 'a response to no command in flight'
	assert_good_volume_was_unharmed
}

test_no_answer_gets_a_new_connection_and_then_an_error() {
	start --ping-timeout 500ms --command-timeout 2s --no-path-timeout 3s
	assert_new_connection silence 'did not answer a ping'
	assert_read_fails no-answer
	assert_good_volume_was_unharmed
}

# Blocks as large as the least that it lies about, since a short answer leads to shorter reads.
test_a_lie_about_the_residual_gets_an_error() {
	BAD_BLOCK_BYTES=4096 start
	assert_read_fails half
	assert_read_fails impossible-residual
	assert_good_volume_was_unharmed
}

test_a_read_that_is_never_filled_shows_nothing_of_another_target() {
	start
	wait_until 10 cmp -s good.img H.img
	echo no-data > misbehaviour
	assert_equal "$(read_volume bad | tr -cd GH | wc -c)" 0
	assert_good_volume_was_unharmed
}

run_tests "$@"
