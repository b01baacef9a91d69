#!/bin/bash
# The built-in iWARP between our own programs: what a capture shows, and who can use it.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"
. "$(dirname "$0")/../lib/tgtd.sh"

NOBODY=65534
# Nothing on the wire says which protocol a Send carries, so tshark must not guess at the others.
NO_GUESSING=(--disable-protocol rpcordma --disable-protocol smb_direct)

decode_iwarp() {
	tshark -n -r capture.pcapng -o tcp.try_heuristic_first:TRUE "${NO_GUESSING[@]}" "$@"
}

# Wireshark hooks its iSER dissector to InfiniBand alone. So each Send that it found in the capture
# is put, unchanged, between a RoCE header and trailer, and decoded in a second pass.
decode_iser() {
	decode_iwarp -T pdml | awk -F '"' '
		$2 == "iwarp_rdma.opcode" { is_send = /OpCode: Send/ }
		$2 == "data.data" && is_send { print "0400ffff0000001100000000" $(NF - 1) "00000000" }
	' | sed 's/../ &/g; s/^/0000/' > sends.txt
	text2pcap -q -u 4791,4791 sends.txt sends.pcapng >&2
	tshark -n -r sends.pcapng -d infiniband,iser "${NO_GUESSING[@]}" -V
}

assert_decoded() { # FILE PATTERN...
	local pattern
	for pattern in "${@:2}"; do grep -q "$pattern" "$1" || fail "tshark found no '$pattern'"; done
	assert_false grep -E -m 5 'Bad CRC32|Malformed|Severity level: Error' "$1"
}

test_tshark_decodes_every_layer_with_nothing_malformed() {
	local capturer sends
	((EUID == 0)) || skip "capturing needs root"
	# tshark loses its place if a segment ends in an FPDU's first 8 bytes, so few FPDUs are long.
	head -c 128K /dev/urandom > data
	target_start disk.img --size 128K
	dumpcap -q -i lo -B 32 -f "tcp port $TARGET_PORT" -a duration:60 -w capture.pcapng \
		2> dumpcap.log 3>&- &
	capturer=$!
	defer kill $capturer
	wait_until 20 grep -q '^File:' dumpcap.log

	ISER_ATTACH_IWARP=crc,peer-to-peer iser-attach copy --verify data "$TARGET_URL"
	ISER_ATTACH_IWARP=revision-1 iser-attach cat "$TARGET_URL" | cmp - data
	# Packets reach the file in blocks, so it is complete once a later connection shows in it.
	echo end-of-capture > "/dev/tcp/127.0.0.1/$TARGET_PORT"
	wait_until 20 grep -q end-of-capture capture.pcapng
	kill $capturer
	wait $capturer

	decode_iwarp -V > iwarp.txt
	assert_decoded iwarp.txt 'Request frame header' 'Reply frame header' 'Good CRC32' 'DDP header' \
		'OpCode: '{Write,'Read Request','Read Response',Send,'Send with Invalidate'}' ('
	decode_iser > iser.txt
	assert_decoded iser.txt 'Opcode: Login Response' 'SCSI CDB Write' 'SCSI CDB Read(' \
		'Opcode: SCSI Response' 'Opcode: Logout Response'
	sends=$(grep -c 'OpCode: Send' iwarp.txt)
	assert_equal "$(grep -c '^iSCSI Extensions for RDMA' iser.txt)" "$sends"
	report "$(grep -c 'ULPDU length' iwarp.txt) FPDUs, of which $sends are iSER messages"
}

test_a_port_that_speaks_only_tcp_is_named() {
	tgtd_start "$(free_port)"
	assert_exit 3 'is not iWARP.*RoCE or InfiniBand.*rdma link add rxe0 type rxe netdev' \
		iser-attach cat --rdma soft "iser://${TGT_URL#iscsi://}/1"
}

test_a_bad_frame_ends_one_connection_with_a_terminate_and_one_log_line() {
	local answer lines
	head -c 4M /dev/urandom > disk.img
	target_start disk.img
	exec 8< <(iser-attach cat "$TARGET_URL")
	dd bs=4K count=1 iflag=fullblock status=none <&8 > copy
	lines=$(wc -l < "$TARGET_LOG")

	exec 7<> "/dev/tcp/127.0.0.1/$TARGET_PORT"
	printf 'MPA ID Req Frame\x40\x01\x00\x04\xc0\0\0\0' >&7
	assert_equal "$(timeout 5 dd bs=24 count=1 iflag=fullblock status=none <&7 | head -c 16)" \
		'MPA ID Rep Frame'
	printf '\x00\x12\x41\x43\0\0\0\0\0\0\0\0\0\0\0\x01\0\0\0\0BAD!' >&7
	answer=$(timeout 5 od -An -v -tx1 <&7 | tr -d ' \n')
	assert_match "$answer" '^00164147000000000000000200000001000000002002'
	wait_until 5 grep -q 'bad CRC' "$TARGET_LOG"
	assert_equal $(($(wc -l < "$TARGET_LOG") - lines)) 1

	cat <&8 >> copy
	cmp copy disk.img
}

# In a mount namespace of its own, where /dev/fuse is open to all, as udev makes it.
use_as_nobody() {
	set -euo pipefail
	mount -t tmpfs tmpfs nodes
	mknod -m 666 nodes/fuse c 10 229
	mount --bind nodes/fuse /dev/fuse
	ulimit -l 8192
	nobody() {
		setpriv --reuid "$NOBODY" --regid "$NOBODY" --clear-groups \
			env -i HOME="$PWD/home" PATH="$PWD/bin:/usr/bin:/bin" "$@"
	}
	trap 'nobody iser-attach detach disk --force; nobody iser-attach shutdown' EXIT
	file=$(nobody iser-attach "$1" --initiator-name iqn.2026-12.example:nobody --name disk \
		--fuse home/luns)
	nobody cat "$file" | cmp - disk.img
	nobody iser-attach cat --initiator-name iqn.2026-12.example:nobody "$1" | cmp - disk.img
}

test_a_user_with_8_mib_of_locked_memory_attaches_a_file_and_runs_cat() {
	unshare --mount true || skip "no right to make a mount namespace"
	needs_feature fuse
	[[ -c /dev/fuse ]] || skip "this kernel has no FUSE"
	head -c 16M /dev/urandom > disk.img
	target_start disk.img
	# The build directory may be out of that user's reach.
	install -D -t bin "$BUILD"/iser-attach{,d}
	install -d -o $NOBODY -g $NOBODY home home/luns
	mkdir nodes
	chmod 755 .
	NOBODY=$NOBODY unshare --mount bash -c "$(declare -f use_as_nobody); use_as_nobody \"\$1\"" \
		bash "$TARGET_URL"
}

run_tests "$@"
