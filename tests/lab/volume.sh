# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2034
# For suites about one attached volume, named v: serving it, watching it, and loading it.
. "$(dirname "${BASH_SOURCE[0]}")/lab.sh"
. "$(dirname "${BASH_SOURCE[0]}")/../lib/daemon.sh"
. "$(dirname "${BASH_SOURCE[0]}")/../lib/target.sh"

# serve lio|tgt|ours|siw [SIZE] [BLOCK_SIZE]   an empty disk.img at $URL; siw is LIO on Soft-iWARP.
# $BASE is the URL without its LUN, and $URL_B and $PORTAL_B lead there over the other cable.
serve() {
	[[ $1 != siw ]] || needs_iwarp
	fabric_up
	truncate -s "${2:-64M}" disk.img
	if [[ $1 == tgt ]]; then
		tgt_up "$WORK/disk.img" "${3:-512}"
		BASE=iser://$ROCE_A/$TGT_IQN URL=$BASE/1 PORTAL_B=$ROCE_B
	elif [[ $1 == ours ]]; then
		PORTAL_B=$ROCE_B:3270
		target_start disk.img --block-size "${3:-512}" --rdma verbs --listen "$ROCE_A:3270" \
			--listen "$PORTAL_B" --allow "$HOST_IQN"
		BASE=$TARGET_BASE URL=$TARGET_URL
	else
		lio_up "$WORK/disk.img" "${3:-512}"
		BASE=iser://$ROCE_A:$LIO_PORT/$LIO_IQN PORTAL_B=$ROCE_B:$LIO_PORT
		[[ $1 == lio ]] || BASE=${BASE/$ROCE_A/$IWARP}
		URL=$BASE/0
	fi
	URL_B=${URL/$ROCE_A/$ROCE_B}
	defer stop_daemon
	DEFERRED+=(daemon_check_log)
}

# attach [OPTION...]   $URL as the volume v, on the paths given and no others; sets $DEVICE
attach() {
	DEVICE=$(iser-attach "$URL" --name v --no-discover-paths "$@")
}

detach() {
	iser-attach detach v
}

has_ended() { # PID
	[[ ! -e /proc/$1/fd/0 ]]
}

# Quicker than daemon_end under emulation. What it prints is shown only on a failure.
stop_daemon() {
	[[ -s $ISER_ATTACH_RUNTIME_DIR/daemon.pid ]] || return 0
	if [[ -e $ISER_ATTACH_STATE_DIR/volumes/v.json ]]; then
		timeout 10 iser-attach status v
		timeout 30 iser-attach detach --force v
	fi
	timeout 30 iser-attach shutdown || kill -KILL "$(supervisor_pid)" "$(daemon_pid)"
	tail -n 20 "$ISER_ATTACH_RUNTIME_DIR/daemon.log" | cut -c 21-
}

# json_value KEY JSON   the first one; jq needs a second to start in the guest
json_value() {
	[[ $2 =~ \"$1\":\ *(\"(([^\"\\]|\\.)*)\"|([^],}[:space:]]+)) ]] || fail "no $1 in $2"
	echo "${BASH_REMATCH[2]}${BASH_REMATCH[4]}"
}

status_of() { # KEY
	json_value "$1" "$(iser-attach status v --json)"
}

counter() { # KEY
	json_value "$1" "$(iser-attach stats v --json)"
}

path_status() { # ADDRESS KEY
	local status
	status=$(iser-attach status v --json)
	status=${status#*\"paths\"}
	[[ $status == *"$1"* ]] || fail "no path to $1 in $status"
	json_value "$2" "${status#*"$1"}"
}

state_is() { # REGEX
	[[ $(status_of state) =~ ^($1)$ ]]
}

path_is() { # ADDRESS REGEX
	[[ $(path_status "$1" state) =~ ^($2)$ ]]
}

wait_for_growth() { # SECONDS COMMAND...
	wait_until "$1" prints_above "$(($("${@:2}") + 4))" "${@:2}"
}

now_ms() {
	echo $((${EPOCHREALTIME/./} / 1000))
}

# noise FILE MEBIBYTES   no two blocks alike, and quicker under emulation than /dev/urandom
noise() {
	[[ -e /run/noise ]] || head -c 1048583 /dev/urandom > /run/noise
	local copies=()
	while ((${#copies[@]} < $2)); do copies+=(/run/noise); done
	cat "${copies[@]}" > "$1"
	truncate -s "$2M" "$1"
}

release_mount() {
	if [[ ${WRITER:-} ]]; then
		kill "$WRITER"
		cat writer.log
	fi
	[[ ! ${MOUNTED:-} ]] || timeout 5 umount -l "$WORK/mnt"
}

# LIO often sticks in the kernel if a Soft-iWARP cable is pulled during an RDMA Read of a write.
send_only_immediate_data() {
	echo 8 > "/sys/block/${DEVICE##*/}/queue/max_sectors_kb"
}

mount_ext4() {
	[[ -d /sys/module/ext4 ]] || modprobe ext4
	mkfs.ext4 -q -b 4096 -E nodiscard,lazy_itable_init=1,lazy_journal_init=1 "$DEVICE"
	mkdir -p mnt
	mount -o errors=remount-ro,noinit_itable "$DEVICE" mnt
	MOUNTED=1
	defer release_mount
}

unmount() {
	umount mnt
	MOUNTED=
}

# Unmounts and detaches, and checks the filesystem as the target holds it.
finish_ext4() {
	assert_match "$(grep " $WORK/mnt " /proc/mounts)" ' ext4 rw,'
	unmount
	detach
	e2fsck -fn disk.img
}

writer_start() {
	steady-writer mnt/data &> writer.log 3>&- &
	WRITER=$!
	wait_for_growth 20 counter writes
}

# Sets $PAUSE_MS to the longest time that any one call took.
writer_stop() {
	local status=0
	kill "$WRITER" || true
	wait "$WRITER" || status=$?
	WRITER=
	((status == 0)) || fail "the writer failed: $(< writer.log)"
	[[ $(< writer.log) =~ longest_pause_ms=([0-9]+) ]]
	PAUSE_MS=${BASH_REMATCH[1]}
}

assert_below() { # VALUE LIMIT WHAT
	(($1 < $2)) || fail "$3: $1, where the limit is $2"
}

# fio_verify PATH JOB...   random writes, at depth 128 unless a job says otherwise, all read back
fio_verify() {
	timeout 600 fio --filename "$1" --rw randwrite --ioengine libaio --iodepth 128 --direct 1 \
		--verify crc32c --verify_fatal 1 --verify_state_save 0 --thread --minimal "${@:2}" \
		> fio.log || fail "fio failed: $(< fio.log)"
}

# Sizes from 512 bytes to 4 MiB. An even spread would be a few large requests, and never deep.
# Filling 128 buffers of 4 MiB takes fio long, so the short form gives those a job of their own.
fio_verify_device() {
	local small=512/30:1536/15:4k/25:8k/10:8704/10
	if [[ ${LONG:-} ]]; then
		fio_verify "$DEVICE" --name all --size 96M --bssplit $small:64k/6:516k/3:4m/1
	else
		fio_verify "$DEVICE" --name small --size 3M --bssplit $small:64k/10 \
			--name medium --offset 3M --size 1032k --bs 516k --iodepth 2 \
			--name large --offset 8M --size 4M --bs 4M --iodepth 1
	fi
}

resize_lio() { # MEBIBYTES
	echo "fd_dev_size=$(($1 << 20))" > "$LIO_STORES/disk0/control"
}

device_size_is() { # MEBIBYTES
	(($(blockdev --getsize64 "$DEVICE") == $1 << 20))
}

lio_is_idle() {
	(($(lio_session_count) == 0))
}

with_locked_memory() { # LIMIT COMMAND...
	setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock \
		prlimit --memlock="$(numfmt --from iec "$1")" "${@:2}"
}

# Those of programs other than tgtd. The kernel names no owner once the thread that made one has ended.
queue_pair_count() {
	rdma resource show qp | matches -Evc 'comm (\[|tgtd)'
}

has_no_queue_pair() {
	(($(queue_pair_count) == 0))
}

# round_trip MEBIBYTE_OFFSET FILE   a mebibyte written to $DEVICE is in FILE, and reads back
round_trip() {
	noise payload 1
	dd if=payload of="$DEVICE" bs=1M seek="$1" oflag=direct conv=notrunc status=none
	cmp -n 1M payload "$2" 0 "$1M"
	dd if="$DEVICE" bs=1M skip="$1" count=1 iflag=direct status=none | cmp - payload
}
