#!/bin/bash
# CHAP names and secrets change while a volume is in use.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/in-use.sh"

prepare() { # OPTION...
	mkdir etc
	echo first-secret > etc/db.secret
	tgtd_serve_on_portals 2
	tgtd_add_account db first-secret
	attach_socket db "$URL" --portal "${PORTALS[1]}" --chap-user db \
		--chap-secret-file etc/db.secret "$@"
	wait_until 5 volume_is db up
	guide_means 192.0.2.2 "${PORTALS[0]}"
	guide_means 198.51.100.2 "${PORTALS[1]}"
}

change_on_target() { # OLD_USER USER SECRET [--outgoing]
	tgt_admin --op delete --mode account --user "$1"
	tgtd_add_account "${@:2}"
}

log_in_again() {
	local portal
	for portal in "${PORTALS[@]}"; do
		iser-attach path disable db "$portal"
		iser-attach path enable db "$portal"
		wait_until 10 volume_is db up
	done
}

test_the_guide_rotates_a_secret() {
	prepare --persist --exclusive
	load_start db
	guide guides/rotate-a-secret 1.
	change_on_target db db "$(< etc/db.secret)"
	guide guides/rotate-a-secret 3.
	wait_until 5 volume_shows db '.previous_credentials == false'
	echo second-user-secret > etc/db2.secret
	guide guides/rotate-a-secret 1. 2
	change_on_target db db2 second-user-secret
	guide guides/rotate-a-secret 3.
	load_stop
	assert_equal "$(volume_field db '.options["chap-user"]')" db2
	iser-attach status --json > shown
	iser-attach events >> shown
	assert_false grep 'first-secret\|second-user-secret' run/daemon.log shown
}

test_the_old_secret_serves_until_the_target_changes_and_no_longer() {
	prepare --persist
	echo second-secret > etc/db.secret
	assert_equal "$(json_of .changed reload)" '["db"]'
	assert_equal "$(json_of .changed reload)" '[]'
	daemon_crash
	wait_until 10 volume_is db up
	load_start db
	log_in_again
	volume_shows db .previous_credentials
	change_on_target db db second-secret
	log_in_again
	load_stop
	wait_until 5 volume_shows db '.previous_credentials == false'
	iser-attach restart
	assert_false grep -r first-secret state
	wait_until 10 volume_is db up
}

test_a_refused_login_reads_the_file_again() {
	prepare
	load_start db
	change_on_target db db second-secret
	iser-attach path disable db "${PORTALS[1]}"
	iser-attach path enable db "${PORTALS[1]}"
	wait_until 10 volume_shows db '.paths[1].last_error // "" | test("secret")'
	assert_exit 4 'fail +authentication' iser-attach doctor db
	echo second-secret > etc/db.secret
	wait_until 15 volume_is db up
	log_in_again
	load_stop
	rm etc/db.secret
	iser-attach restart
	wait_until 10 volume_is db up
}

prepare_with_one_path() {
	prepare --no-discover-paths
	iser-attach path remove db "${PORTALS[1]}"
	load_start db
}

# Each command must wait for the login that works, or the next finds no path to move to.
move_between_portals() {
	iser-attach path add db "${PORTALS[1]}" 2> warnings
	iser-attach path remove db "${PORTALS[0]}"
	assert_false grep 'is down' warnings
}

test_a_path_is_added_after_the_file_and_the_target_have_changed() {
	prepare_with_one_path
	change_on_target db db second-secret
	echo second-secret > etc/db.secret
	move_between_portals
	load_stop
}

test_a_path_is_added_before_the_target_has_the_new_secret() {
	prepare_with_one_path
	echo second-secret > etc/db.secret
	iser-attach set db chap-secret-file=etc/db.secret
	move_between_portals
	load_stop
}

test_a_path_that_refuses_every_secret_is_added_as_down() {
	prepare_with_one_path
	change_on_target db db second-secret
	assert_exit 0 'is down: .*secret' iser-attach path add db "${PORTALS[1]}"
	load_stop
}

test_a_refused_old_secret_does_not_hide_the_cause() {
	prepare --no-discover-paths
	tgtd_add_account storage first-proof-1234 --outgoing
	echo first-proof-1234 > proof
	iser-attach set db target-chap-user=storage target-chap-secret-file=proof
	log_in_again
	iser-attach path remove db "${PORTALS[1]}"
	echo second-secret > etc/db.secret
	iser-attach set db chap-secret-file=etc/db.secret
	change_on_target db db second-secret
	change_on_target storage storage other-proof-1234 --outgoing
	assert_exit 0 "is down: .*secret of 'storage'" iser-attach path add db "${PORTALS[1]}"
}

test_a_rescan_reads_the_file_again() {
	prepare
	change_on_target db db second-secret
	echo second-secret > etc/db.secret
	tgt_admin --op bind --mode account --user db # for discovery
	iser-attach rescan db
	assert_false grep 'cannot ask for further portals' run/daemon.log
	tgt_admin --op delete --mode account --user db
	tgt_admin --op new --mode account --user db --password third-secret
	tgt_admin --op bind --mode account --user db
	iser-attach rescan db
	grep -q 'cannot ask for further portals' run/daemon.log
}

test_a_restart_after_both_have_changed_needs_no_reload() {
	prepare --persist --exclusive
	hold_open db
	change_on_target db db second-secret
	echo second-secret > etc/db.secret
	iser-attach restart
	wait_until 10 volume_is db up
	ask db 'write 0 1 N'
	assert_block 1 0 N
}

test_the_copy_that_persist_made_follows_its_original() {
	local secret
	prepare
	iser-attach detach db
	cp etc/db.secret outside
	attach_socket db "$URL" --portal "${PORTALS[1]}" --chap-user db --chap-secret-file outside --persist
	for secret in second-secret third-secret; do
		wait_until 5 volume_is db up
		change_on_target db db $secret
		echo $secret > outside
		log_in_again
		wait_until 5 grep -rqx $secret etc/secrets
	done
	rm outside
	reboot_host
	iser-attach wait db --timeout 10s
}

test_the_targets_own_secret_changes_too() {
	prepare
	tgtd_add_account storage first-proof-1234 --outgoing
	echo first-proof-1234 > proof
	load_start db
	iser-attach set db target-chap-user=storage target-chap-secret-file=proof
	log_in_again
	echo second-proof-123 > proof
	assert_equal "$(json_of .changed set db target-chap-secret-file=proof)" true
	assert_equal "$(json_of .changed set db target-chap-secret-file=proof)" false
	log_in_again
	change_on_target storage storage second-proof-123 --outgoing
	log_in_again
	load_stop
}

test_a_bad_secret_changes_nothing() {
	prepare
	assert_exit 2 'chap-secret-file.*missing' iser-attach set db chap-secret-file=missing
	assert_exit 2 'secret' iser-attach set db target-chap-user=storage
	log_in_again
	volume_shows db '.previous_credentials == false'
}

run_tests "$@"
