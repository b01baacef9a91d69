#!/bin/bash
# config check, doctor and support-bundle, as far as a host with no RDMA can show them.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/daemon.sh"
. "$SOURCE/tests/lib/target.sh"
. "$SOURCE/tests/lib/tgtd.sh"

ME=iqn.2026-01.com.example:me

test_the_sample_is_valid_as_it_is_and_with_its_examples() {
	mkdir etc
	cp "$SOURCE/etc/iser-attach.conf" etc
	assert_exit 0 'valid, with 0 volumes' iser-attach config check
	sed -i 's/^\t# */\t/; s/^\t#\t/\t\t/' etc/iser-attach.conf
	assert_exit 2 'iser-attach.conf:[0-9]+: chap-secret-file: cannot read .*/etc/db.secret' iser-attach config check
	echo hush-hush-hush > etc/db.secret
	chmod 644 etc/db.secret
	assert_exit 0 'every user can read the secret.*valid, with 2 volumes' iser-attach config check
	assert_equal "$(iser-attach config check --json | jq -c '.volumes[1].options | [.mode, .portal[], ."chap-user", ."chap-secret"]')" \
		'["0400","198.51.100.2:3260","db",null]'
}

test_defaults_reach_a_volume_but_only_logins_reach_cat() {
	target_start disk.img --size 1M --allow $ME
	daemon_use
	mkdir etc
	echo "defaults = { initiator-name = \"$ME\"; exclusive = true; };" > etc/iser-attach.conf
	iser-attach "$TARGET_URL" --name db --socket nbd.sock
	assert_equal "$(volume_field db .reservation)" held
	iser-attach cat "$TARGET_URL" | cmp - disk.img
	assert_equal "$(volume_field db .reservation)" held
}

test_a_manual_volume_waits_to_be_asked_for() {
	target_start disk.img --size 1M
	daemon_use
	iser-attach "$TARGET_URL" --name db --socket nbd.sock --persist --startup manual
	iser-attach detach db
	iser-attach shutdown
	rm -r run
	iser-attach reload
	assert_equal "$(volume_names)" ''
	assert_equal "$(iser-attach attach db)" "$WORK/nbd.sock"
	iser-attach detach db
	iser-attach shutdown
	iser-attach detach db --forget
	assert_exit 0 '0 volumes' iser-attach config check
}

failed_layer() { # STATUS DOCTOR-ARGUMENT...
	local report status=0
	report=$(timeout 30 iser-attach doctor --json "${@:2}") || status=$?
	assert_equal $status "$1"
	jq -r '.findings[-1] as $last | select($last.layer == .failed_layer and $last.fix) | "\(.failed_layer): \($last.finding)"' <<< "$report"
}

test_doctor_names_the_first_layer_that_fails() {
	echo the-right-secret > right
	target_start disk.img --size 1M --allow $ME --chap-user db --chap-secret-file right
	local right=(--chap-user db --chap-secret-file right)
	assert_exit 0 'ok +access list.*ok +large read +256 KiB' iser-attach doctor "127.0.0.1:$TARGET_PORT" "${right[@]}" --initiator-name $ME
	assert_match "$(failed_layer 3 "127.0.0.1:$(free_port)")" '^connection: .*refused'
	assert_match "$(failed_layer 4 "$TARGET_URL" --initiator-name $ME)" '^authentication: '
	assert_match "$(failed_layer 5 "$TARGET_URL" "${right[@]}" --initiator-name ${ME}2)" "^access list: .*${ME}2"
	assert_match "$(failed_layer 6 "${TARGET_BASE}2/0" "${right[@]}" --initiator-name $ME)" '^login: .*no such target'
	assert_match "$(failed_layer 6 "$TARGET_BASE/3" "${right[@]}" --initiator-name $ME)" '^LUN: .*LUN 3'
	mkdir etc
	echo 'default = { };' > etc/iser-attach.conf
	assert_match "$(failed_layer 2)" "^configuration: .*:1: unknown key 'default'"
}

test_doctor_knows_a_port_that_speaks_only_tcp() {
	tgtd_start "$(free_port)"
	tgtd_add_disk disk.img 1M
	assert_exit 3 "fail +connection +the port speaks iSCSI over TCP, but not iSER.*use $TGT_URL/1" \
		timeout 30 iser-attach doctor "${TGT_URL/iscsi/iser}/1" --rdma soft
}

test_a_support_bundle_has_no_secret() {
	echo hush-hush-hush > secret
	target_start disk.img --size 1M --chap-user db --chap-secret-file secret
	daemon_use
	mkdir etc
	echo 'defaults = { chap-user = "db"; chap-secret = "hush-hush-hush"; }; # was hush-before' > etc/iser-attach.conf
	iser-attach reload
	iser-attach "iser://db%hush-hush-hush@${TARGET_URL#*//}" --name db --socket nbd.sock --persist
	iser-attach log-level debug
	iser-attach restart
	LIBISCSI_CHAP_PASSWORD=hush-hush-hush iser-attach support-bundle report.tar.gz
	assert_equal "$(stat -c %a report.tar.gz)" 600
	tar -xzf report.tar.gz
	assert_equal "$(jq -r '.[0].url' iser-attach-support/volumes.json)" "$TARGET_URL"
	assert_equal "$(jq -r '.db."chap-user"' iser-attach-support/configuration.json)" db
	grep -q 'attached as' iser-attach-support/daemon.log
	assert_exit 1 '^$' grep -r hush iser-attach-support
}

run_tests "$@"
