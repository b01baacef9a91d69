#!/bin/bash
# The state that a killed daemon of the first release leaves, as literal files of version 1. Its
# sessions are still open on the target, with a reservation, and with writes held in the network.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"
. "$(dirname "$0")/../lib/writers.sh"

HOST=iqn.2026-01.com.example:host
HOST_KEY=0x76f545d41200ceef
DESIGNATOR=naa.600000000000000000000000000000d1
AS_HOST=(--initiator-name "$HOST" --fence-delay 50ms)

digest() {
	printf '%s\0' "$@" | sha256sum | cut -c 1-32
}

slot_key() {
	digest $HOST $TGT_IQN '2 0' "127.0.0.1:$RELAY_PORT"
}

store_sessions() {
	mkdir -p state/sessions
	chmod 700 state
	cat > "state/sessions/$(digest $HOST $TGT_IQN).json" <<- END
		{"version": 1, "isid_prefix": 2148676694, "slots": [{"key": "another", "paths": []},
		 {"key": "$(slot_key)", "paths": [{"portal": "127.0.0.1:$RELAY_PORT", "group_tag": 1}]}]}
	END
}

store_mark() { # KEY SLOT
	mkdir -p state/writers
	cat > "state/writers/$(digest $DESIGNATOR serial1).json" <<- END
		{"version": 1, "key": "$1", "isid_prefix": 2148676694, "slot": $2, "queues": 1}
	END
}

store_volume() { # EXCLUSIVE CONNECTIONS
	mkdir -p state/volumes
	cat > state/volumes/w.json <<- END
		{"version": 1, "boot_id": "$(< /proc/sys/kernel/random/boot_id)", "persistent": false,
		 "options": {"url": "${RELAYED[1]}", "name": "w", "socket": "$WORK/w.sock",
		  "startup": "automatic", "read-only": false, "exclusive": $1,
		  "exclusive-if-supported": false, "protection": false, "no-path-timeout": "forever",
		  "discover-paths": false, "connections": $2, "queues": 1, "queue-depth": 112,
		  "ping-interval": "5s", "ping-timeout": "2500ms", "command-timeout": "1m",
		  "fence-delay": "50ms", "rdma": "soft", "keys": "auto", "initiator-name": "$HOST",
		  "chap-algorithm": "auto", "header-digest": "auto", "data-digest": "auto"},
		 "identifier": "iser-attach-cf774d27dc651536", "path": "$WORK/w.sock",
		 "disk": {"size_bytes": 67108864, "block_size": 512, "physical_block_size": 4096,
		  "max_request_bytes": 4194304, "read_only": false, "can_trim": true,
		  "can_map_holes": true, "can_zero_fast": true, "rotational": false,
		  "protection": false, "weak_identity": false, "designator": "$DESIGNATOR",
		  "serial": "serial1", "vendor": "IET", "model": "VIRTUAL-DISK"}}
	END
}

# Today's daemon stands in for the old one on the wire. All that it stored is then replaced.
stage_the_old_daemon() { # [--exclusive]
	serve_behind_relay tgtd
	store_sessions
	if (($# == 0)); then
		writer_open daemon "${RELAYED[1]}" "${AS_HOST[@]}" --connections 2
	else
		# Only a volume that is taken over has the plain key, with which it reserves a new LUN.
		store_volume true 2
		daemon_return
		ask w 'write 0 1 I'
	fi
	wait_until 10 relay_has_seen login 2
	assert_equal "$(grep -o 'login.*' relay.log | sort | xargs)" \
		'login 801234560400 login 801234560401'
	(($# == 0)) || assert_equal "$(volume_field w .reservation_key)" $HOST_KEY
	ask w 'start write '{1..8}' 1 I'
	hold_a_write ask_in_background w.log w 'start write '{7..0}' 1 O'
	daemon_kill
	relay_order admit
	rm -r state run
	store_sessions
	store_mark "$(slot_key)" 1
}

test_a_volume_is_taken_over_with_its_isids() {
	stage_the_old_daemon
	store_volume false 2
	daemon_return
	ask w 'write 0 1 N' 'read 0 1'
	assert_the_late_write_is_fenced
	assert_equal "$(relay_count management)" 0
	iser-attach detach w
}

test_a_volume_is_taken_over_with_its_reservation() {
	stage_the_old_daemon --exclusive
	store_volume true 2
	daemon_return
	ask w 'write 0 1 N'
	assert_the_late_write_is_fenced
	assert_equal "$(volume_field w .reservation)" held
	local other=(--initiator-name iqn.2026-01.com.example:other --exclusive)
	ISER_ATTACH_STATE_DIR=$WORK/other ISER_ATTACH_RUNTIME_DIR=$WORK/other \
		assert_exit 7 reserved write_once copy "${DIRECT[1]}" X "${other[@]}"
	iser-attach detach w
	write_once copy "${DIRECT[1]}" X "${other[@]}"
}

test_a_mark_tells_a_writer_with_other_isids_whom_to_fence() {
	stage_the_old_daemon
	write_once copy "${DIRECT[1]}" N "${AS_HOST[@]}"
	assert_the_late_write_is_fenced
}

# The first release kept an earlier writer's mark in place of its own.
test_a_volume_is_taken_over_under_the_mark_of_its_predecessor() {
	stage_the_old_daemon
	store_volume false 1
	daemon_return
	ask w 'write 0 1 N'
	assert_the_late_write_is_fenced
}

test_a_mark_whose_isids_are_lost_costs_a_lun_reset() {
	serve_behind_relay tgtd
	store_mark "$(slot_key)" 1
	write_once copy "${RELAYED[1]}" N "${AS_HOST[@]}"
	assert_match "$(grep -oE 'management 5|command 8a' relay.log | xargs)" '^management 5.*8a'
}

run_tests "$@"
