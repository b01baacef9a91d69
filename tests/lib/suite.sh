# shellcheck shell=bash
# The frame of every shell suite. A suite sources this, defines functions named test_*, and ends
# with `run_tests "$@"`. Arguments are patterns that choose tests; with none, all run in the order
# of the file. Each test runs in a subshell under `set -e`, in a scratch directory $WORK.
#   BUILD=DIR  where the programs are (default: build/release)
#   LONG=1     run the long form of the tests that have one
SOURCE=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
BUILD=$(readlink -f "${BUILD:-$SOURCE/build/release}")
PATH=$BUILD:$PATH
SKIPPED=77

fail() {
	echo "FAILED: $*" >&2
	exit 1
}

skip() {
	echo "$*"
	exit $SKIPPED
}

# scaled SHORT FULL   prints the one that this run uses
scaled() {
	if [[ ${LONG:-} ]]; then echo "$2"; else echo "$1"; fi
}

# A figure worth showing even when the test passes.
report() {
	echo "#   $*" >&3
}

assert_equal() { # ACTUAL EXPECTED
	[[ $1 == "$2" ]] || fail "got '$1', expected '$2'"
}

assert_match() { # TEXT REGEX
	[[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"
}

# assert_exit STATUS REGEX COMMAND...   the status, and a match in all that the command prints
assert_exit() {
	local output status=0
	output=$("${@:3}" 2>&1) || status=$?
	[[ $status == "$1" ]] || fail "${*:3} exited with $status, not $1: $output"
	assert_match "$output" "$2"
}

wait_until() { # SECONDS COMMAND...
	local deadline=$((SECONDS + $1 + 1))
	until "${@:2}"; do
		((SECONDS < deadline)) || fail "still not true after $1 s: ${*:2}"
		sleep 0.1
	done
}

# Runs COMMAND when the test ends, however it ends; the last one given runs first.
defer() {
	DEFERRED=("$(printf '%q ' "$@")" "${DEFERRED[@]}")
}

run_deferred() {
	local command
	set +e
	trap - ERR
	for command in "${DEFERRED[@]}"; do eval "$command"; done
}

run_one_test() {
	DEFERRED=()
	trap run_deferred EXIT
	trap 'echo "FAILED: ${BASH_SOURCE[0]##*/}:$LINENO: $BASH_COMMAND" >&2' ERR
	set -eEuo pipefail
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

# Prints "ok", "not ok" or "skip" and a name for each test, which scripts/test counts.
run_tests() {
	local name names label started status log failures=0
	mapfile -t names < <(sed -n 's/^\(test_[a-z0-9_]*\)() {$/\1/p' "$0")
	for name in "${names[@]}"; do
		is_chosen "$name" "$@" || continue
		WORK=$(mktemp -d) log=$(mktemp) started=$SECONDS
		label="$(basename "$0" .sh): ${name#test_}"
		(run_one_test "$name") 3>&1 > "$log" 2>&1 < /dev/null
		status=$?
		case $status in
		0) echo "ok $label ($((SECONDS - started)) s)" ;;
		"$SKIPPED") echo "skip $label: $(tail -n 1 "$log")" ;;
		*)
			echo "not ok $label ($((SECONDS - started)) s)"
			tail -n 60 "$log" | sed 's/^/#   /'
			failures=$((failures + 1))
			;;
		esac
		rm -rf --one-file-system "$WORK" "$log"
	done
	((failures == 0))
}
