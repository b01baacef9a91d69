#!/bin/bash
# A daemon that starts with many persisted volumes. The times are reported, not judged.
# host: alone
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"

# Prints the milliseconds from starting the daemon until that many volumes are up.
time_start_up() { # COUNT
	local lun started deadline=$((SECONDS + 60))
	rm -rf etc state run
	mkdir -p etc/conf.d
	for ((lun = 0; lun < $1; lun++)); do
		echo "volumes = ({ url = \"$TARGET_BASE/$lun\"; socket = \"$WORK/$lun.sock\"; });" \
			> "etc/conf.d/volume-$lun.conf"
	done
	started=${EPOCHREALTIME/./}
	iser-attachd --background >&2
	until [[ $(iser-attach list | grep -c ' up ') == "$1" ]]; do
		((SECONDS < deadline)) || fail "not all are up: $(iser-attach list)"
		sleep 0.01
	done
	echo $(((${EPOCHREALTIME/./} - started) / 1000))
	iser-attach shutdown >&2
}

test_a_hundred_persisted_volumes_come_up() {
	local ten hundred
	truncate -s 1M disk{0..99}.img
	target_start disk{0..99}.img
	defer iser-attach shutdown
	ten=$(time_start_up 10)
	hundred=$(time_start_up 100)
	report "10 persisted volumes in $ten ms, 100 in $hundred ms"
}

run_tests "$@"
