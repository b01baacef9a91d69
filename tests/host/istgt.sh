#!/bin/bash
# iscsi:// URLs against Debian's istgt, a target that shares no code with tgt or LIO.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"
# shellcheck source=tests/lib/istgt.sh
. "$SOURCE/tests/lib/istgt.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"

SECOND_PORTAL='Mapping PortalGroup2 InitiatorGroup1'
OTHER_HOST=iqn.2026-01.com.example:other

start_with_data() { # UNIT-SETTING...
	head -c 8M /dev/urandom > disk.img
	istgt_start disk.img "$@"
}

assert_reads() { # URL
	iser-attach cat "$1" | cmp - disk.img
}

# Long writes need R2Ts, and the odd length ends in a short one.
assert_round_trip() { # URL
	head -c $((2 * 1024 * 1024 + 1537)) /dev/urandom > new.img
	iser-attach copy new.img "$1"
	cmp -n "$(stat -c %s new.img)" new.img disk.img
	assert_reads "$1"
}

verified_load() { # VOLUME FIO-OPTION...
	timeout 90 fio --name=load --ioengine=nbd --uri="nbd+unix:///?socket=$WORK/$1.sock" \
		--rw=randwrite --bsrange=512-256k --iodepth=32 --size=8M --verify=crc32c \
		--verify_fatal=1 "${@:2}" 3>&-
}

paths_up_are() { # VOLUME COUNT
	[[ $(volume_field "$1" '[.paths[] | select(.state == "up")] | length') == "$2" ]]
}

as_other_host() { # COMMAND...
	ISER_ATTACH_STATE_DIR=$WORK/other-state ISER_ATTACH_RUNTIME_DIR=$WORK/other-run "$@"
}

has_changed() {
	cmp -s before.img disk.img && return 1
	(($? == 1))
}

test_discovery_lists_the_disk_on_each_portal() {
	start_with_data "$SECOND_PORTAL"
	iser-attach discover "iscsi://127.0.0.1:$ISTGT_PORT" > found
	grep -F "$ISTGT_URL" found
	iser-attach discover --json "iscsi://127.0.0.1:$ISTGT_PORT" | grep -F "127.0.0.2:$ISTGT_PORT"
}

test_discovery_with_chap() {
	ISTGT_DISCOVERY_AUTH=CHAP start_with_data
	assert_exit 4 'requires CHAP' iser-attach discover "iscsi://127.0.0.1:$ISTGT_PORT"
	assert_exit 4 "refused the CHAP user 'host'" \
		iser-attach discover "iscsi://host%initiator-guess@127.0.0.1:$ISTGT_PORT"
	assert_exit 0 "$ISTGT_IQN/0" \
		iser-attach discover "iscsi://host%initiator-secret@127.0.0.1:$ISTGT_PORT"
}

test_discovery_without_accounts_takes_a_targets_credentials() {
	start_with_data 'AuthMethod CHAP'
	assert_exit 0 "$ISTGT_IQN/0" \
		iser-attach discover "iscsi://host%initiator-secret@127.0.0.1:$ISTGT_PORT"
}

test_copies_with_and_without_a_command_queue() {
	start_with_data 'QueueDepth 0'
	assert_round_trip "$ISTGT_URL"
	start_with_data 'QueueDepth 32'
	assert_round_trip "$ISTGT_URL"
	iser-attach copy "$ISTGT_URL" back.img
	cmp back.img disk.img
}

test_holes_are_copied_as_zeros() {
	start_with_data
	truncate -s 8M sparse.img
	echo data | dd of=sparse.img bs=1M seek=3 conv=notrunc status=none
	iser-attach copy sparse.img "$ISTGT_URL"
	cmp sparse.img disk.img
}

test_digests() {
	start_with_data 'UseDigest Auto'
	assert_round_trip "$ISTGT_URL?header_digest=crc32c"
	assert_round_trip "$ISTGT_URL?data_digest=crc32c"
	assert_round_trip "$ISTGT_URL?header_digest=crc32c&data_digest=crc32c"
	start_with_data 'UseDigest Header Data'
	assert_round_trip "$ISTGT_URL"
}

test_chap() {
	start_with_data 'AuthMethod CHAP'
	local url=${ISTGT_URL/\/\////host%initiator-secret@}
	assert_reads "$url"
	assert_exit 4 'requires CHAP.*--chap-user' iser-attach cat "$ISTGT_URL"
	assert_exit 4 "refused the CHAP user 'host'" iser-attach cat "${url/-secret/-guess}"
	assert_exit 4 'none of the hashes' iser-attach cat "$url?auth=sha3-256"
}

test_mutual_chap() {
	start_with_data 'AuthMethod CHAP Mutual'
	local url=${ISTGT_URL/\/\////host%initiator-secret@}
	assert_reads "$url?target_user=array&target_password=target-secret-16"
	assert_exit 4 "does not know the secret of 'array'" \
		iser-attach cat "$url?target_user=array&target_password=another-secret-1"
	assert_exit 4 'refused the CHAP user' iser-attach cat "$url"
}

test_refusals_have_their_own_words() {
	start_with_data
	assert_exit 6 'no such target' iser-attach cat "${ISTGT_URL%/0}-other/0"
	assert_exit 6 'LUN 5' iser-attach cat "${ISTGT_URL%/0}/5"
}

identity_of_a_new_disk() { # FILE
	truncate -s 8M "$1"
	istgt_start "$1"
	iser-attach discover --json "iscsi://127.0.0.1:$ISTGT_PORT" |
		jq -c '.. | objects | select(.serial) | [.vendor, .model, .serial, .designator]' > "$1.identity"
}

test_its_default_identity_is_the_same_on_every_server_and_counts_as_weak() {
	identity_of_a_new_disk one.img
	identity_of_a_new_disk two.img
	assert_match "$(< one.img.identity)" '"FreeBSD","iSCSI DISK","10000001","naa.3'
	cmp one.img.identity two.img.identity
	daemon_use
	attach_socket db "$ISTGT_URL"
	assert_equal "$(volume_field db .weak_identity)" true
}

test_verified_io() {
	start_with_data 'QueueDepth 32'
	daemon_use
	attach_socket db "$ISTGT_URL"
	verified_load db --loops=3
	socket_io db 'write -P 7 1001 70001' flush 'write -z 8k 16k' 'write -f -P 8 1M 4k' \
		'read -P 7 1001 7191' 'read -P 0 8k 16k' 'read -P 7 24k 46426' 'read -P 8 1M 4k'
	assert_equal "$(volume_field db .state)" up
}

test_a_reservation_keeps_others_out_until_it_is_preempted() {
	start_with_data 'QueueDepth 32'
	daemon_use
	attach_socket db "$ISTGT_URL" --exclusive
	socket_io db 'write -P 1 0 4k'
	head -c 4k /dev/urandom > new.img
	assert_exit 7 'reserv' \
		as_other_host iser-attach copy new.img "$ISTGT_URL" --exclusive --initiator-name $OTHER_HOST
	socket_io db 'read -P 1 0 4k'
	defer as_other_host daemon_end
	as_other_host attach_socket other "$ISTGT_URL" --exclusive --preempt \
		--initiator-name $OTHER_HOST
	socket_io other 'write -P 2 0 4k'
	if socket_io db 'write -P 3 0 4k'; then fail 'the preempted host can still write'; fi
	socket_io other 'read -P 2 0 4k'
}

test_a_detach_releases_the_reservation() {
	start_with_data 'QueueDepth 32' "$SECOND_PORTAL"
	daemon_use
	attach_socket db "$ISTGT_URL" --exclusive --portal "127.0.0.2:$ISTGT_PORT"
	wait_until 10 paths_up_are db 2
	verified_load db
	iser-attach detach db
	attach_socket db "$ISTGT_URL" --exclusive --initiator-name $OTHER_HOST
	socket_io db 'write -P 1 0 4k'
}

test_a_restart_under_load_loses_nothing() {
	start_with_data 'QueueDepth 32'
	cp disk.img before.img
	daemon_use
	attach_socket db "$ISTGT_URL"
	verified_load db --rate=,3m &
	local load=$!
	defer kill $load
	wait_until 10 has_changed
	istgt_stop
	kill -0 $load || fail 'the load ended before the target did'
	istgt_restart disk.img 'QueueDepth 32'
	wait $load
	assert_equal "$(volume_field db .state)" up
}

test_two_portals_carry_on_when_one_is_cut() {
	start_with_data 'QueueDepth 32' "$SECOND_PORTAL"
	cp disk.img before.img
	local port relay load
	port=$(free_port)
	socat "TCP-LISTEN:$port,bind=127.0.0.1" "TCP:127.0.0.2:$ISTGT_PORT" 3>&- &
	relay=$!
	defer kill $relay
	wait_until 5 is_listening "$port"
	daemon_use
	attach_socket db "$ISTGT_URL" --no-discover-paths --portal "127.0.0.1:$port"
	wait_until 10 paths_up_are db 2
	verified_load db --rate=,3m &
	load=$!
	defer kill $load
	wait_until 10 has_changed
	kill $relay
	kill -0 $load || fail 'the load ended before the path did'
	wait $load
	paths_up_are db 1
	assert_equal "$(volume_field db .state)" degraded
}

run_tests "$@"
