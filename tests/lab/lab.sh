# shellcheck shell=bash source-path=SCRIPTDIR
# What a lab suite sources: the frame of every suite, the fabric, and the peers.
LAB=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
. "$LAB/../lib/suite.sh"
. "$LAB/fabric.sh"
. "$LAB/peers.sh"

# A test that failed while the lab itself was broken gets one more try. No other test does.
eval "try_one_test() $(declare -f run_one_test | tail -n +2)"
run_one_test() {
	local status
	(try_one_test "$1")
	status=$?
	if ((status == 0 || status == SKIPPED)) || ! fabric_is_broken; then return $status; fi
	report "lab fault: Soft-RoCE stopped making connections; running $1 again"
	fabric_mend
	find "$WORK" -xdev -mindepth 1 -delete
	try_one_test "$1"
}

only_on_request() { # REASON
	[[ ${LONG:-}${ALL:-} ]] || skip "$1; ALL=1 or LONG=1 runs it"
}

# For a test that a quick run has no time for, such as a repeat against a second target.
not_in_ci() {
	only_on_request "left out for time"
}

# in_guest FUNCTION [ARG...]   for a suite that runs on the host: boots a guest and runs one of the
# suite's functions there, as a test is run. The variables of `boot` apply; others do not go along.
in_guest() {
	local script=$WORK/guest-$1.sh
	{
		printf 'export BUILD=%q LONG=%q\n. %q\n' "$BUILD" "${LONG:-}" "$LAB/lab.sh"
		declare -f
		printf 'guest_main() { %s; }\n' "$(printf '%q ' "$@")"
		# shellcheck disable=SC2016 # the guest's shell expands it
		echo 'WORK=$(mktemp -d); run_one_test guest_main 3> /out/reports'
	} > "$script"

	local -x LAB_OUT=${LAB_OUT:-$WORK/out}
	local status=0
	"$LAB/boot" bash "$script" || status=$?
	[[ ! -s $LAB_OUT/reports ]] || cat "$LAB_OUT/reports" >&3
	return $status
}
