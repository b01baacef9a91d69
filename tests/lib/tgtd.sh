# shellcheck shell=bash
# Debian's tgtd on loopback, for suites that have sourced suite.sh. Each one has its own port and
# control socket, and is stopped when the test ends. The variables describe the last one started.
#   tgtd_start; tgtd_add_disk disk.img 64M; iser-attach cat "$TGT_URL/1"
PATH=$PATH:/usr/sbin
TGT_IQN=iqn.2026-01.com.example:tgt

tgt_admin() { # TGTADM-ARGUMENT...
	TGT_IPC_SOCKET=$TGT_SOCKET tgtadm --lld iscsi "$@"
}

is_listening() { # PORT
	[[ $(ss -Hltn "sport = :$1") ]]
}

# Below the range that the kernel hands out, so that no outgoing connection takes it meanwhile.
free_port() {
	local port
	while port=$((10000 + RANDOM % 20000)) && is_listening $port; do :; done
	echo $port
}

tgtd_is_ready() {
	tgt_admin --op show --mode sys &> /dev/null || return
	is_listening "$TGT_PORT"
}

# tgtd_stop [PID]   tgtd ignores SIGTERM while it has targets
# shellcheck disable=SC2120 # the argument is optional
tgtd_stop() {
	local pid=${1:-$TGT_PID}
	[[ $(jobs -p) =~ (^|[[:space:]])$pid($|[[:space:]]) ]] || return 0
	kill -KILL "$pid"
	wait "$pid" 2> /dev/null || true
}

# tgtd_start [PORT]   target 1 is $TGT_IQN, open to all and with no disk yet. Give $TGT_PORT after
# tgtd_stop to bring it back. Sets TGT_PORT, TGT_PID, TGT_SOCKET and TGT_URL, which has no LUN.
# shellcheck disable=SC2120 # the argument is optional
tgtd_start() {
	command -v tgtd > /dev/null || skip "tgtd is not installed"
	TGT_PORT=${1:-$(free_port)}
	TGT_SOCKET=$WORK/tgtd-$TGT_PORT
	LD_PRELOAD=${TGT_PRELOAD:-} TGT_IPC_SOCKET=$TGT_SOCKET tgtd --foreground --nr_iothreads 4 \
		--iscsi "portal=127.0.0.1:$TGT_PORT" &>> "$TGT_SOCKET.log" 3>&- &
	TGT_PID=$!
	defer tgtd_stop $TGT_PID
	wait_until 10 tgtd_is_ready
	tgt_admin --op new --mode target --tid 1 --targetname $TGT_IQN
	tgt_admin --op bind --mode target --tid 1 --initiator-address ALL
	# shellcheck disable=SC2034 # for the suite
	TGT_URL=iscsi://127.0.0.1:$TGT_PORT/$TGT_IQN
}

# tgtd_add_disk FILE SIZE [LUN [TGTADM-ARGUMENT...]]   thin; LUN 1 by default; keeps FILE's data
tgtd_add_disk() {
	truncate -s "$2" "$1"
	tgt_admin --op new --mode logicalunit --tid 1 --lun "${3:-1}" \
		--backing-store "$(readlink -f "$1")" "${@:4}"
	tgtd_set_disk "${3:-1}" thin_provisioning=1
}

tgtd_set_disk() { # LUN KEY=VALUE,...
	tgt_admin --op update --mode logicalunit --tid 1 --lun "$1" --params "$2"
}

# tgtd refuses while the LUN has a command.
tgtd_remove_disk() { # LUN
	wait_until 10 tgt_admin --op delete --mode logicalunit --tid 1 --lun "$1"
}

# tgtd_add_account USER SECRET [--outgoing]   --outgoing is what the target proves itself with
tgtd_add_account() {
	tgt_admin --op new --mode account --user "$1" --password "$2"
	tgt_admin --op bind --mode account --tid 1 --user "$1" "${@:3}"
}

tgtd_set_key() { # NAME VALUE, such as HeaderDigest CRC32C
	tgt_admin --op update --mode target --tid 1 --name "$1" --value "$2"
}

tgtd_session_count() {
	tgt_admin --op show --mode conn --tid 1 | matches -c '^Session:'
}
