#!/bin/bash
# iscsi:// URLs against Debian's tgtd: data, digests, CHAP, redirection, discovery, reconnection.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"

start_with_data() {
	head -c 3M /dev/urandom > disk.img
	tgtd_start
	tgtd_add_disk disk.img 3M
}

assert_reads() { # URL
	iser-attach cat "$1" | cmp - disk.img
}

assert_refused() { # STATUS REGEX URL
	assert_exit "$1" "$2" iser-attach cat --length 1 "$3"
}

# Long writes need R2Ts, and the odd length ends in a short one.
assert_round_trip() { # URL
	head -c $((2 * 1024 * 1024 + 1537)) /dev/urandom > new.img
	iser-attach copy new.img "$1"
	cmp -n "$(stat -c %s new.img)" new.img disk.img
	assert_reads "$1"
}

test_data_moves_both_ways_and_no_login_is_left() {
	start_with_data
	assert_round_trip "$TGT_URL/1"
	assert_equal "$(tgtd_session_count)" 0
}

test_data_moves_whatever_lengths_the_target_allows() {
	start_with_data
	tgtd_set_key ImmediateData No
	tgtd_set_key MaxBurstLength 16384
	tgtd_set_key MaxRecvDataSegmentLength 1536
	assert_round_trip "$TGT_URL/1"
	tgtd_set_key ImmediateData Yes
	tgtd_set_key MaxBurstLength 1048576
	tgtd_set_key FirstBurstLength 262144
	tgtd_set_key MaxRecvDataSegmentLength 262144
	tgtd_set_key MaxXmitDataSegmentLength 262144
	assert_round_trip "$TGT_URL/1"
}

test_digests() {
	start_with_data
	assert_refused 2 'will not use a header digest' "$TGT_URL/1?header_digest=crc32c"
	tgtd_set_key HeaderDigest CRC32C,None
	tgtd_set_key DataDigest CRC32C,None
	assert_round_trip "$TGT_URL/1?header_digest=crc32c"
	assert_round_trip "$TGT_URL/1?data_digest=crc32c"
	assert_round_trip "$TGT_URL/1?header_digest=crc32c&data_digest=crc32c"
	tgtd_set_key HeaderDigest CRC32C
	assert_reads "$TGT_URL/1"
}

test_chap() {
	start_with_data
	tgtd_add_account host initiator-secret
	local url=${TGT_URL/\/\////host%initiator-secret@}/1
	assert_reads "$url"
	assert_reads "$url?auth=md5"
	assert_refused 4 'requires CHAP.*--chap-user' "$TGT_URL/1"
	assert_refused 4 "refused the CHAP user 'host' or its secret" "${url/-secret/-guess}"
	assert_refused 4 'tgt mistakes SHA-256' "$url?auth=sha-256"
	assert_refused 4 'none of the hashes' "$url?auth=sha3-256"
}

test_mutual_chap() {
	start_with_data
	local url="${TGT_URL/\/\////host%initiator-secret@}/1?target_user=array&target_password="
	assert_refused 4 'did not prove who it is' "${url}target-secret-16"
	tgtd_add_account host initiator-secret
	assert_refused 4 'credentials for mutual CHAP' "${url}target-secret-16"
	tgtd_add_account array target-secret-16 --outgoing
	assert_reads "${url}target-secret-16"
	assert_refused 4 "does not know the secret of 'array'" "${url}another-secret-1"
}

test_refusals_have_their_own_words() {
	start_with_data
	assert_refused 6 'no such target' "$TGT_URL-other/1"
	tgt_admin --op unbind --mode target --tid 1 --initiator-address ALL
	assert_refused 6 'when its access list refuses us' "$TGT_URL/1"
	tgtd_stop
	assert_refused 3 'Connection refused' "$TGT_URL/1"
}

# tgt does not redirect to the address that the initiator comes from.
redirect_to() { # PORT
	tgtd_set_key RedirectAddress 127.0.0.2
	tgtd_set_key RedirectPort "$1"
	tgtd_set_key RedirectReason Temporary
}

test_redirection() {
	start_with_data
	local port=$TGT_PORT socket=$TGT_SOCKET
	tgt_admin --op new --mode portal --param "portal=127.0.0.2:$port"
	tgtd_start
	redirect_to "$port"
	assert_reads "$TGT_URL/1"
	TGT_SOCKET=$socket redirect_to "$port"
	assert_refused 3 'redirected more than 4 times' "$TGT_URL/1"
}

test_discovery_longer_than_one_pdu() {
	start_with_data
	local id padding
	padding=$(printf 'x%.0s' {1..180})
	for id in {2..45}; do
		tgt_admin --op new --mode target --tid "$id" --targetname "$TGT_IQN-$padding-$id"
		tgt_admin --op bind --mode target --tid "$id" --initiator-address ALL
	done
	iser-attach discover --json "iscsi://127.0.0.1:$TGT_PORT" > found.json
	assert_equal "$(grep -o "$TGT_IQN-$padding-[0-9]*" found.json | sort -u | wc -l)" 44
	grep -qF "$TGT_URL/1" found.json
}

test_a_copy_survives_a_restart_of_the_target() {
	start_with_data
	head -c 3M /dev/urandom > new.img
	iser-attach copy --limit 2M new.img "$TGT_URL/1" &
	local copy=$!
	defer kill $copy
	wait_until 10 cmp -s -n 4096 new.img disk.img
	tgtd_stop
	if cmp -s new.img disk.img; then fail "the copy ended before the target did"; fi
	tgtd_start "$TGT_PORT"
	tgtd_add_disk disk.img 3M
	wait $copy
	cmp new.img disk.img
}

run_tests "$@"
