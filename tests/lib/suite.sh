# shellcheck shell=bash
# The frame of every shell suite. A suite sources this, defines functions named test_*, and ends
# with `run_tests "$@"`. Arguments are patterns that choose tests; with none, all run in the order
# of the file. Each test runs in a subshell under `set -e`, in a scratch directory $WORK.
#   BUILD=DIR  where the programs are (default: build/release)
#   LONG=1     run the long form of the tests that have one
# docs/internals/contributing.md says how to write a test.
SOURCE=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
BUILD=$(readlink -f "${BUILD:-$SOURCE/build/release}")
PATH=$BUILD:$PATH
SKIPPED=77
# shellcheck source=tests/lib/assertions.sh
. "$SOURCE/tests/lib/assertions.sh"
# shellcheck source=tests/lib/time-limit.sh
. "$SOURCE/tests/lib/time-limit.sh"

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

skip() {
	echo "$*"
	exit $SKIPPED
}

has_feature() { # MESON_FEATURE
	local features
	features=$(iser-attach help --json | jq -e ".features") || fail "iser-attach does not run"
	[[ $(jq ".$1" <<< "$features") == true ]]
}

needs_feature() { # MESON_FEATURE
	has_feature "$1" || skip "this build has no $1"
}

needs_fuse() {
	needs_feature fuse
	[[ -r /dev/fuse && -w /dev/fuse ]] || skip "/dev/fuse cannot be opened"
}

# The arm64 programs run under qemu-user, which cannot show all that a kernel does.
needs_no_emulator() { # WHAT_IT_LACKS
	[[ ${SYSTEM:-} != arm64 ]] || skip "qemu-user $1"
}

# scaled SHORT FULL   prints the one that this run uses
scaled() {
	if [[ ${LONG:-} ]]; then echo "$2"; else echo "$1"; fi
}

# A figure worth showing even when the test passes.
report() {
	echo "#   $*" >&3
}

wait_until() { # SECONDS COMMAND...
	local deadline=$((SECONDS + $1 + 1))
	until "${@:2}"; do
		((SECONDS < deadline)) || fail "still not true after $1 s: ${*:2}"
		sleep 0.1
	done
}

is_paused() { # PID
	[[ $(ps -Lo state= -p "$1") == *T* ]]
}

# One thread takes SIGSTOP, and on a busy host the others work on until that one gets a CPU.
pause_process() { # PID
	kill -STOP "$1"
	wait_until 30 is_paused "$1"
}

has_size() { # FILE BYTES
	[[ -e $1 && $(stat -c %s "$1") == "$2" ]]
}

prints_above() { # NUMBER COMMAND...
	(($("${@:2}") > $1))
}

# Runs COMMAND when the test ends, however it ends; the last one given runs first.
defer() {
	DEFERRED=("$(printf '%q ' "$@")" "${DEFERRED[@]}")
}

run_deferred() {
	local command
	set +e
	trap - ERR
	trap : TERM # the time limit then ends one command that hangs, and the rest still run
	for command in "${DEFERRED[@]}"; do eval "$command"; done
}

run_one_test() {
	DEFERRED=()
	trap run_deferred EXIT
	trap 'echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
	set -eEuo pipefail
	shopt -s inherit_errexit
	cd "$WORK"
	export ISER_ATTACH_CONFIG_DIR=$WORK/etc ISER_ATTACH_STATE_DIR=$WORK/state
	export ISER_ATTACH_RUNTIME_DIR=$WORK/run
	"$1"
}

is_chosen() { # NAME PATTERN...
	local pattern
	(($# == 1)) && return
	for pattern in "${@:2}"; do [[ $1 =~ $pattern ]] && return; done
	return 1
}

# For the lab, which may end the suite here and go on from this test in a new guest.
after_failure() { # NAME EARLIER_FAILURES LOG
	:
}

# Prints "ok", "not ok" or "skip" and a name for each test, which scripts/test counts.
run_tests() {
	local name names label started status log failures=0
	mapfile -t names < <(sed -n 's/^\(test_[a-z0-9_]*\)() {$/\1/p' "$0")
	for name in "${names[@]}"; do
		[[ ${RESUME_AT:-$name} == "$name" ]] || continue
		is_chosen "$name" "$@" || continue
		RESUME_AT=
		WORK=$(mktemp -d) log=$(mktemp) started=$SECONDS
		label="$(basename "$0" .sh): ${name#test_}"
		# shellcheck disable=SC2094 # both append
		with_time_limit "$log" run_one_test "$name" 3>&1 2>> "$log" < /dev/null
		status=$?
		case $status in
		0) echo "ok $label ($((SECONDS - started)) s)" ;;
		"$SKIPPED") echo "skip $label: $(tail -n 1 "$log")" ;;
		*)
			after_failure "$name" "$failures" "$log"
			((status != RAN_OUT)) || label+=': it ran out of time'
			echo "not ok $label ($((SECONDS - started)) s)"
			tail -n 60 "$log" | sed 's/^/#   /'
			failures=$((failures + 1))
			;;
		esac
		rm -rf --one-file-system "$WORK" "$log"
	done
	((failures == 0))
}
