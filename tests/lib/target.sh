# shellcheck shell=bash disable=SC2034
# iser-target for a suite. Source this after suite.sh.

# target_start ARGUMENT...   such as: target_start disk.img --size 64M
# Starts one, on a free loopback port and the built-in iWARP unless the arguments say otherwise,
# and has it stopped when the test ends. Call it directly, not in $(...). It sets:
#   TARGET_URL   LUN 0; TARGET_URLS has every LUN, and TARGET_BASE is the URL without one
#   TARGET_PORT, TARGET_PID, and TARGET_LOG, the file of its messages
target_start() {
	local urls defaults=(--rdma soft)
	[[ ${TARGET_IS_QUIET:-} ]] || defaults+=(--verbose)
	[[ " $* " == *' --listen '* ]] || defaults+=(--listen 127.0.0.1:0)
	TARGET_ARGUMENTS=("$@")
	TARGET_LOG=$(mktemp "$WORK/target.XXXX.log")
	urls=${TARGET_LOG%.log}.urls
	iser-target "${defaults[@]}" "$@" > "$urls" 2> "$TARGET_LOG" 3>&- &
	TARGET_PID=$!
	defer target_end "$TARGET_PID" "$TARGET_LOG"
	wait_until 30 target_is_ready "$urls"
	mapfile -t TARGET_URLS < "$urls"
	TARGET_URL=${TARGET_URLS[0]}
	TARGET_BASE=${TARGET_URL%/*}
	TARGET_PORT=${TARGET_BASE%/*}
	TARGET_PORT=${TARGET_PORT##*:}
}

target_is_ready() { # FILE_OF_URLS
	[[ -s $1 ]] && return
	kill -0 "$TARGET_PID" 2> /dev/null || fail "iser-target did not start: $(< "$TARGET_LOG")"
	return 1
}

# For LD_PRELOAD or TGT_PRELOAD, as $WORK/gated-disk.so.
build_gated_disk() {
	cc -D_GNU_SOURCE -shared -fPIC -o gated-disk.so "$SOURCE/tests/support/faults/gated_disk.c"
}

# Stops the latest one, and fails unless it ends cleanly.
target_stop() {
	kill -TERM "$TARGET_PID"
	wait "$TARGET_PID" || fail "iser-target exited with $?: $(< "$TARGET_LOG")"
}

# Kills the latest one, as a power cut would.
target_crash() {
	kill -KILL "$TARGET_PID"
	wait "$TARGET_PID" 2> /dev/null || true
}

# After target_stop or target_crash: the same files and options, on the same port.
target_start_again() {
	local port=(--listen "127.0.0.1:$TARGET_PORT")
	[[ " ${TARGET_ARGUMENTS[*]} " != *' --listen '* ]] || port=()
	target_start "${TARGET_ARGUMENTS[@]}" "${port[@]}"
}

# Its messages go to the test's output, which is shown only on a failure.
target_end() { # PID LOG
	if [[ $(ps -o comm= -p "$1") == iser-target ]]; then
		kill -KILL "$1"
		wait "$1" 2> /dev/null
	fi
	tail -n 15 "$2"
}
