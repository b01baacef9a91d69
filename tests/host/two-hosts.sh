#!/bin/bash
# Handing a reserved LUN from one host to another, and evicting one.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/in-use.sh"

NAME=iqn.2026-01.com.example

on() { # HOST COMMAND...
	ISER_ATTACH_CONFIG_DIR=$WORK/$1/etc ISER_ATTACH_STATE_DIR=$WORK/$1/state \
		ISER_ATTACH_RUNTIME_DIR=$WORK/$1/run "${@:2}"
}

prepare() { # iser-target|tgtd
	local host
	if [[ $1 == tgtd ]]; then tgtd_serve_on_portals 2; else serve_on_portals 2; fi
	for host in a b c; do
		mkdir -p $host/etc
		echo "InitiatorName=$NAME:$host" > $host/etc/initiatorname.iscsi
		echo 'defaults = { rdma = "soft"; fence-delay = "100ms"; };' > $host/etc/iser-attach.conf
		defer on $host daemon_end
		DEFERRED+=("on $host daemon_check_log")
	done
	export URL
}

attach_on() { # HOST [OPTION...]   as db, on HOST.sock
	on "$1" iser-attach "$URL" --name db --socket "$WORK/$1.sock" "${@:2}" > /dev/null
}

state_is() { # none|vacant|held
	assert_equal "$(on c json_of .state reservation show "$URL")" "$1"
}

holder_is() { # HOST
	assert_equal "$(on c json_of .holder reservation show "$URL" "$NAME:$1")" "$NAME:$1"
}

try_the_guide() { # TARGET
	prepare "$1"
	guide_means '--name db' "--name db --socket $WORK/a.sock"
	guide_means 'exclusive = true;' "exclusive = true; socket = \"$WORK/b.sock\";"
	on a guide guides/fail-over 'Set up'
	on b guide guides/fail-over 'Set up' 2
	holder_is a
	ask a 'write 0 1 A'
	on a guide guides/fail-over 'A planned'
	state_is vacant
	assert_exit 7 vacant attach_on c
	on b guide guides/fail-over 'A planned' 2
	ask b 'write 0 1 B'

	export PRIMARY=$NAME:b
	on a guide guides/fail-over 'When the primary'
	wait_until 10 on b volume_is db failed
	assert_exit 1 failed ask b 'write 0 1 X'
	assert_block 1 0 B
	on b guide guides/fail-over Afterwards
	holder_is a
	ask a 'write 0 1 A'
}

test_the_guide_fails_over_and_back_on_iser_target() {
	try_the_guide iser-target
}

test_the_guide_fails_over_and_back_on_tgtd() {
	try_the_guide tgtd
}

check_eviction() { # TARGET
	prepare "$1"
	attach_on a --exclusive --connections 2
	assert_equal "$(on c json_of .changed reservation evict "$URL" "$NAME:b")" false
	ask a 'write 0 1 A'
	assert_equal "$(on c json_of .changed reservation evict "$URL" "$NAME:a")" true
	assert_equal "$(on c json_of .changed reservation evict "$URL" "$NAME:a")" false
	state_is vacant
	assert_exit 1 failed ask a 'write 0 1 X'
	on a daemon_crash
	assert_exit 1 failed ask a 'write 0 1 X'
	assert_exit 7 . on a iser-attach set db exclusive=false
	state_is vacant
	attach_on b --exclusive
	assert_equal "$(on c json_of .changed reservation evict "$URL" "$NAME:a")" false
	assert_exit 7 . attach_on c --exclusive
	on a iser-attach detach db
	holder_is b
	assert_block 1 0 A
	ask b 'write 0 1 B'
	on b iser-attach detach db
	state_is none
}

test_evicting_removes_that_host_and_no_other_on_iser_target() {
	check_eviction iser-target
}

test_evicting_removes_that_host_and_no_other_on_tgtd() {
	check_eviction tgtd
}

# Each follows the eviction at once, before the host's own next look.
test_a_host_cannot_change_its_way_out_of_an_eviction() {
	prepare iser-target
	attach_on a --exclusive --persist
	on c iser-attach reservation evict "$URL" "$NAME:a"
	assert_exit 7 'lost its reservation' attach_on a --exclusive --update --queues 2
	state_is vacant
	on a iser-attach detach db

	on a iser-attach attach db
	on c iser-attach reservation evict "$URL" "$NAME:a"
	assert_exit 7 'lost its reservation' on a iser-attach set db exclusive=false
	on a volume_is db failed
	on a iser-attach detach db

	on a iser-attach attach db
	on c iser-attach reservation evict "$URL" "$NAME:a"
	attach_on b --exclusive
	on a iser-attach detach db
	assert_equal "$(on a json_of '.[0].state' list --all)" manual
	on b iser-attach detach db
	on a reboot_host
	assert_exit 1 'stands by' on a iser-attach wait db --timeout 1s
}

test_a_host_that_was_down_when_it_was_evicted_stays_out() {
	prepare iser-target
	attach_on a --exclusive --persist
	on a daemon_kill
	on c iser-attach reservation evict "$URL" "$NAME:a"
	on a daemon_return
	wait_until 10 on a volume_is db failed
	on a reboot_host
	wait_until 10 on a volume_shows db '.last_error // "" | test("stands by|vacant")'
	state_is vacant
}

test_a_standby_does_not_take_a_lun_that_is_let_go() {
	prepare iser-target
	attach_on a --exclusive --persist
	on a iser-attach shutdown
	attach_on b --exclusive --persist
	on a daemon_return
	wait_until 10 on a volume_shows db ".last_error // \"\" | test(\"$NAME:b\")"
	on b iser-attach shutdown
	on a reboot_host
	assert_exit 1 'stands by' on a iser-attach wait db --timeout 1s
	state_is none
	on a iser-attach attach db
	holder_is a
}

test_the_other_host_is_shown_the_holder() {
	prepare iser-target
	attach_on a --exclusive
	attach_on b --read-only
	assert_exit 0 "$NAME:a" on b iser-attach status db
	assert_exit 0 "$NAME:a" on b iser-attach discover "${PORTALS[0]}"
	assert_exit 7 "$NAME:a" on b iser-attach doctor "$URL" --exclusive --socket x.sock
	assert_exit 7 "$NAME:a" on b iser-attach set db read-only=false
	on b volume_shows db .read_only
}

check_migration() { # TARGET
	prepare "$1"
	attach_on a --exclusive
	on a iser-attach set db exclusive=false
	state_is none
	attach_on b
	ask a 'write 0 1 A'
	ask b 'write 1 1 B'
	on b iser-attach set db exclusive=true
	assert_exit 1 failed ask a 'write 0 1 X'
	assert_exit 7 . on a iser-attach set db exclusive=true
	on b daemon_crash
	ask b 'write 1 1 C'
	holder_is b
	assert_block 1 0 A
}

test_exclusive_moves_with_a_migrating_vm_on_iser_target() {
	check_migration iser-target
}

test_exclusive_moves_with_a_migrating_vm_on_tgtd() {
	check_migration tgtd
}

run_tests "$@"
