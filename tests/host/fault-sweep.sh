#!/bin/bash
# Fails each allocation and send in turn, through discovery, attach, I/O and detach.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"
SWEEP=${TEST_BUILD:-$SOURCE/build/asan}/tests/support/faults/fault-sweep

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

# Only one call fails, so a command may fail once, with a message, and must then work.
at_the_second_try() { # COMMAND...
	"$@" &> said && return
	[[ -s said && ! -e excused ]] || fail "$* failed: $(< said)"
	mv said excused
	"$@"
}

use_socket() { # PATTERN
	qemu-io -f raw -c "write -P $1 0 16k" -c flush -c "read -P $1 0 16k" \
		"nbd+unix:///?socket=$WORK/a.sock"
}

attach_both() {
	[[ -S a.sock ]] || attach_socket a "${TARGET_URLS[0]}" --persist || return
	[[ -e luns/b ]] || iser-attach "${TARGET_URLS[1]}" --name b --fuse luns > /dev/null
}

detach_both() {
	[[ ! -S a.sock && ! -e etc/conf.d/volume-a.conf ]] || iser-attach detach a --forget || return
	[[ ! -e luns/b ]] || iser-attach detach b
}

shut_down() {
	process_is_gone "$1" || iser-attach shutdown
}

has_started() { # PID
	[[ -s run/daemon.pid ]] || process_is_gone "$1"
}

use_swept_daemon() { # CALL_NUMBER
	local daemon pattern=$(($1 % 255 + 1))
	rm -rf failed excused run
	FAIL_CALL=$1 FAILED_CALL_FILE=$WORK/failed "${SWEEP%/*}/swept-daemon" 2> daemon.log 3>&- &
	daemon=$!
	until has_started $daemon; do sleep 0.01; done
	if iser-attach list &> /dev/null && ! process_is_gone $daemon; then
		at_the_second_try attach_both
		at_the_second_try use_socket $pattern
		assert_equal "$(od -An -tu1 -j 16383 -N 1 a.img | tr -d ' ')" $pattern
		at_the_second_try cmp luns/b b.img
		at_the_second_try detach_both
	fi
	at_the_second_try shut_down $daemon
	wait $daemon || [[ -s daemon.log ]]
	assert_false grep -A 25 -E 'Sanitizer|runtime error|exited with status|ended by SIG' daemon.log
	assert_equal "$(find . -name '*.sock' -o -regex '\./\(luns\|etc/conf.d\|state/volumes\)/.*')" ''
}

test_the_daemon() {
	local call count=0
	needs_fuse
	[[ -x ${SWEEP%/*}/swept-daemon ]] || skip "swept-daemon has not been built"
	mkdir luns
	head -c 64K /dev/urandom > b.img
	target_start a.img b.img --size 64K
	daemon_use
	for ((call = ${FIRST_CALL:-1}; call < 10000; call += $(scaled 53 1), count++)); do
		echo "call $call"
		use_swept_daemon $call
		if [[ $(< failed) == none ]]; then break; fi
	done
	report "$count calls failed in turn, up to number $call"
	((count > 0 && call < 10000))
}

run_tests "$@"
