#!/bin/bash
# The recipes of docs/guides/setting-up-targets.md, run as they are written.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$SOURCE/tests/lib/daemon.sh"

recipe() { # HEADING LANGUAGE
	awk -v heading="## $1" -v fence="\`\`\`$2" '/^## / { inside = $0 == heading }
		/^```$/ { code = 0 } code; inside && $0 == fence { code = 1 }' "$SOURCE/docs/guides/setting-up-targets.md"
}

prepare() { # PROGRAM
	fabric_up
	tgt_down
	lio_down
	defer rm -f /srv/db.img
	mkdir etc
	echo InitiatorName=iqn.2026-01.com.example:host1 > etc/initiatorname.iscsi
}

follow_the_initiators_recipe() {
	daemon_use
	recipe 'On the initiator' sh | timeout 60 bash -e
	assert_equal "$(volume_field db '[.size_bytes, .weak_identity, .paths[0].provider] | join(" ")')" '1073741824 false verbs'
	assert_exit 4 . iser-attach cat iser://192.0.2.2/iqn.2026-01.com.example:db/1 --length 512
	blkdiscard --length 1M /dev/iser/db
}

test_lio() {
	prepare targetcli
	export HOME=$WORK
	# targetcli asks the system bus for more kinds of backstore, and fails if there is no bus.
	export DBUS_SYSTEM_BUS_ADDRESS=unix:path=$WORK/bus
	dbus-daemon --session --address "$DBUS_SYSTEM_BUS_ADDRESS" 3>&- &
	defer kill $!
	wait_until 30 test -S bus
	defer targetcli clearconfig confirm=True
	rm -rf /etc/{,rtslib-fb-}target/pr
	defer mkdir -p /etc/target/pr
	recipe LIO sh | timeout 120 bash -e
	follow_the_initiators_recipe
	iser-attach set db exclusive=true
	assert_equal "$(volume_field db .reservation)" held
}

test_tgt() {
	prepare tgt-admin
	defer tgt_down
	tgt_start
	defer rm /etc/tgt/conf.d/db.conf
	recipe tgt apache > /etc/tgt/conf.d/db.conf
	recipe tgt sh | timeout 60 bash -e
	follow_the_initiators_recipe
}

run_tests "$@"
