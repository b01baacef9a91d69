#!/bin/bash
# Logging in to LIO and tgt over iSER: CHAP, discovery, redirects, IPv6 and pings.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

CHAP=(--chap-user alice --chap-secret-file ours)
MUTUAL=(--target-chap-user storage --target-chap-secret-file theirs)

serve_marked() { # TARGET
	serve "$1" 8M
	printf marker | dd of=disk.img conv=notrunc status=none
	umask 077
	echo initiator-secret > ours
	echo target-secret-12 > theirs
}

can_read() { # [OPTION...]
	assert_equal "$(iser-attach cat "$URL" --length 6 "$@")" marker
}

check_mutual_chap() {
	can_read "${CHAP[@]}" "${MUTUAL[@]}"
	echo an-impostors-secret > theirs
	assert_exit 4 'target' iser-attach cat "$URL" --length 6 "${CHAP[@]}" "${MUTUAL[@]}"
}

test_tgt_answers_each_of_many_logins() {
	local round started longest=0
	serve_marked tgt
	for ((round = 0; round < $(scaled 3 100); round++)); do
		started=$(now_ms)
		can_read
		longest=$(($(now_ms) - started > longest ? $(now_ms) - started : longest))
	done
	report "the slowest took $longest ms;" \
		"tgtd has mishandled $(matches -cE 'Initiator error|err:-22' /out/tgtd.log) so far"
}

# Each delay has the slower path at another point of its login when the command ends.
test_a_short_command_leaves_no_half_login_to_hold_lio_up() {
	local delay
	serve_marked lio
	printf alice > "$LIO_TPG/auth/userid"
	printf initiator-secret > "$LIO_TPG/auth/password"
	echo 1 > "$LIO_TPG/attrib/authentication"
	defer cable b
	for delay in 5 15 30; do
		cable b delay ${delay}ms
		can_read "${CHAP[@]}" --portal "$ROCE_B:$LIO_PORT"
	done
	can_read "${CHAP[@]}"
}

test_chap_on_lio() {
	local hash
	serve_marked lio
	printf alice > "$LIO_TPG/auth/userid"
	printf initiator-secret > "$LIO_TPG/auth/password"
	can_read "${CHAP[@]}"
	echo 1 > "$LIO_TPG/attrib/authentication"
	modprobe -a md5 sha1 sha256 sha3_generic
	# The usual set-up: the target asks for CHAP, and discovery does not.
	assert_exit 0 "$URL" iser-attach discover "$ROCE_A:$LIO_PORT" "${CHAP[@]}"
	for hash in auto md5 sha1 sha-256 sha3-256; do
		can_read "${CHAP[@]}" --chap-algorithm $hash
	done
	printf storage > "$LIO_TPG/auth/userid_mutual"
	printf target-secret-12 > "$LIO_TPG/auth/password_mutual"
	for hash in md5 sha1 sha-256; do
		can_read "${CHAP[@]}" "${MUTUAL[@]}" --chap-algorithm $hash
	done
	check_mutual_chap
}

add_tgt_account() { # USER SECRET [--outgoing]
	tgtadm --lld iser --op new --mode account --user "$1" --password "$2"
	defer tgtadm --lld iser --op delete --mode account --user "$1"
	tgt_manage bind account --user "$1" "${@:3}"
}

test_chap_on_tgt() {
	serve_marked tgt
	add_tgt_account alice initiator-secret
	can_read "${CHAP[@]}"
	can_read "${CHAP[@]}" --chap-algorithm md5
	assert_exit 4 'secret' iser-attach cat "$URL" --chap-user alice --chap-secret-file theirs
	add_tgt_account storage target-secret-12 --outgoing
	check_mutual_chap
}

test_discovery_on_lio() {
	needs_iwarp
	serve lio
	assert_exit 0 "$URL" iser-attach discover "$ROCE_A:$LIO_PORT"
	assert_exit 0 "iser://$IWARP:$LIO_PORT/$LIO_IQN/0" iser-attach discover "$IWARP:$LIO_PORT"
}

test_discovery_on_tgt() {
	serve tgt
	assert_exit 0 "iser://$ROCE_A(:$TGT_PORT)?/$TGT_IQN/1" \
		iser-attach discover "$ROCE_A" --initiator-name "$HOST_IQN"
	tgt_is_running
}

# Over iSER a discovery session ends with no Logout. The target must let go of it all the same.
check_discoveries_leave_nothing() { # TARGET PORTAL
	local before
	serve_marked "$1"
	before=$(all_queue_pairs)
	for _ in {1..4}; do
		assert_exit 0 "${BASE##*/}" iser-attach discover --no-login "$2"
	done
	can_read
	wait_until 20 has_at_most_queue_pairs "$before"
}

all_queue_pairs() {
	rdma resource show qp | wc -l
}

has_at_most_queue_pairs() { # COUNT
	(($(all_queue_pairs) <= $1))
}

test_lio_takes_a_discovery_that_ends_by_disconnecting() {
	check_discoveries_leave_nothing lio "$ROCE_A:$LIO_PORT"
	lio_is_idle
}

test_tgt_takes_a_discovery_that_ends_by_disconnecting() {
	check_discoveries_leave_nothing tgt "$ROCE_A"
	tgt_is_running
}

# tgt sends every login to LIO, which serves a target of the same name.
test_redirect_on_tgt() {
	serve_marked lio
	tgt_is_running || tgt_start
	tgtadm --lld iser --op new --mode target --tid 2 -T "$LIO_IQN"
	defer tgtadm --lld iser --op delete --mode target --tid 2 --force
	tgt_manage bind target --tid 2 -I ALL
	tgt_manage bind target --tid 2 --initiator-name "$HOST_IQN"
	tgt_manage update target --tid 2 -n RedirectAddress -v "$ROCE_B"
	tgt_manage update target --tid 2 -n RedirectPort -v "$LIO_PORT"
	tgt_manage update target --tid 2 -n RedirectReason -v Temporary
	URL=iser://$ROCE_A/$LIO_IQN/0 can_read
}

test_ipv6_on_lio() {
	serve lio
	mkdir "$LIO_TPG/np/[$ROCE_A6]:$LIO_PORT"
	echo 1 > "$LIO_TPG/np/[$ROCE_A6]:$LIO_PORT/iser"
	URL=${URL/$ROCE_A/[$ROCE_A6]}
	attach
	round_trip 1 disk.img
	detach
}

# tgt pings every five seconds, and closes the connection on a wrong answer.
test_idle_connections_stay_up() {
	serve tgt
	truncate -s 8M other.img
	lio_up "$WORK/other.img"
	attach --ping-interval 500ms
	iser-attach "iser://$ROCE_A:$LIO_PORT/$LIO_IQN/0" --name other --ping-interval 500ms
	sleep "$(scaled 6 60)"
	assert_equal "$(counter reconnects)" 0
	assert_equal "$(json_value reconnects "$(iser-attach stats other --json)")" 0
	iser-attach detach other
	detach
}

run_tests "$@"
