# shellcheck shell=bash disable=SC2034 source-path=SCRIPTDIR
# Faults on cue, from the programs of tests/support/faults: a bad network, a disk that sticks, and NBD
# clients that leave or dawdle. Source this after suite.sh. A block is 4 KiB of one letter.
. "$SOURCE/tests/lib/daemon.sh"
. "$SOURCE/tests/lib/target.sh"
. "$SOURCE/tests/lib/tgtd.sh"
FAULTS=${TEST_BUILD:-$SOURCE/build/asan}/tests/support/faults

# serve_behind_relay iser-target|tgtd [DISKS]   disk1.img and so on, each with a serial of its own.
# DIRECT[N] and RELAYED[N] are the URLs of diskN.img.
serve_behind_relay() {
	local disk first=0 base files=()
	[[ -x $FAULTS/fault-relay ]] || skip "the tests have not been built"
	for disk in $(seq "${2:-1}"); do files+=("disk$disk.img"); done
	if [[ $1 == tgtd ]]; then
		build_gated_disk
		tgtd_serve_disks "${#files[@]}"
		relay_start "$TGT_PORT" iscsi
		base=$TGT_URL first=1
	else
		target_start "${files[@]}" --size 64M
		relay_start "$TARGET_PORT"
		base=$TARGET_BASE
	fi
	for disk in "${!files[@]}"; do
		DIRECT[disk + 1]=$base/$((first + disk))
		RELAYED[disk + 1]=${base%%:*}://127.0.0.1:$RELAY_PORT/${base##*/}/$((first + disk))
	done
	daemon_use
}

tgtd_serve_disks() { # COUNT [PORT]
	local disk
	TGT_PRELOAD=$WORK/gated-disk.so tgtd_start "${2:-}"
	for disk in $(seq "$1"); do
		tgtd_add_disk "disk$disk.img" 64M "$disk"
		tgtd_set_disk "$disk" "scsi_id=id$disk,scsi_sn=serial$disk"
	done
}

# in_background COMMAND...   sets JOB, and kills it when the test ends
in_background() {
	"$@" <&0 3>&- &
	JOB=$!
	defer job_kill $JOB
}

job_kill() { # PID
	[[ $(jobs -p) =~ (^|[[:space:]])$1($|[[:space:]]) ]] || return 0
	kill -KILL "$1" 2> /dev/null || true
	wait "$1" 2> /dev/null || true
}

# Waits for it, within a bound, and returns its status.
job_finish() { # PID
	wait_until 30 process_is_gone "$1"
	wait "$1"
}

relay_start() { # TARGET_PORT [iscsi]
	mkfifo relay.orders
	in_background "$FAULTS/fault-relay" "$@" <> relay.orders > relay.log
	wait_until 10 test -s relay.log
	read -r RELAY_PORT < relay.log
}

relay_count() { # REGEX
	matches -cE "$1" relay.log
}

relay_has_seen() { # REGEX [TIMES]
	(($(relay_count "$1") >= ${2:-1}))
}

relay_order() { # WORD...   see fault_relay.c and disguise.c
	local before
	before=$(relay_count '^done')
	echo "$*" > relay.orders
	wait_until 10 relay_has_seen '^done' $((before + 1))
}

relay_has_delivered() {
	local connection
	while read -r connection _; do
		relay_has_seen "^$connection delivered" || return
	done < <(grep ' held$' relay.log)
}

# The writes that were held reach the target at last.
relay_release() {
	relay_order release
	wait_until 10 relay_has_delivered
}

# gate_close DISK   on tgtd, its reads and writes stick until gate_open. See gated_disk.c.
gate_close() {
	: > "disk$1.img.gate"
	defer gate_open "$1"
}

gate_holds() { # DISK read|write
	grep -q "$2" "disk$1.img.gate"
}

gate_let_others_pass() { # DISK
	mv "disk$1.img.gate" "disk$1.img.stuck"
}

gate_open() { # DISK
	rm -f "$WORK/disk$1.img".{gate,stuck}
}

# ask VOLUME STEP...   see scripted_client.c
ask() {
	timeout 20 "$FAULTS/scripted-client" "$WORK/$1.sock" "${@:2}"
}

# ask_in_background LOG VOLUME STEP...   sets JOB
ask_in_background() {
	in_background "$FAULTS/scripted-client" "$WORK/$2.sock" "${@:3}" &> "$1"
}

# repeated COUNT FORMAT [STRIDE]   sets STEPS, with 0, STRIDE, twice that and so on in each
repeated() {
	mapfile -t STEPS < <(seq -f "$2" 0 "${3:-1}" $((($1 - 1) * ${3:-1})))
}

letters() { # LETTER [BLOCKS]
	head -c $((${2:-1} * 4096)) /dev/zero | tr '\0' "$1"
}

block_is() { # DISK BLOCK LETTER
	cmp -s -n 4096 <(letters "$3") "disk$1.img" 0 $(($2 * 4096))
}

assert_block() { # DISK BLOCK LETTER
	block_is "$@" || fail "block $2 of disk $1 should be $3, and starts with" \
		"$(od -An -c -j $(($2 * 4096)) -N 1 "disk$1.img")"
}

volume_shows() { # VOLUME JQ_CONDITION
	[[ $(volume_field "$1" "$2") == true ]]
}

volume_counter() { # VOLUME JQ_FILTER
	iser-attach stats "$1" --json | jq "$2"
}

event_messages() { # VOLUME KIND
	iser-attach events "$1" --json | jq -r --arg kind "$2" '.[] | select(.kind == $kind).message'
}

has_event() { # VOLUME KIND REGEX
	[[ $(event_messages "$1" "$2") =~ $3 ]]
}

# The daemon and its supervisor both die, so nothing takes the volumes over until daemon_return.
daemon_kill() {
	local pid supervisor
	pid=$(daemon_pid) supervisor=$(supervisor_pid)
	kill -KILL "$supervisor" "$pid"
	wait_until 10 process_is_gone "$pid"
	wait_until 10 process_is_gone "$supervisor"
}

# As systemd stops it.
daemon_terminate() {
	local supervisor
	supervisor=$(supervisor_pid)
	kill -TERM "$supervisor"
	wait_until 20 process_is_gone "$supervisor"
}

daemon_return() {
	iser-attachd --background 3>&-
	iser-attach list > /dev/null
}
