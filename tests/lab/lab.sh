# shellcheck shell=bash source-path=SCRIPTDIR
# What a lab suite sources: the frame of every suite, the fabric, and the peers.
LAB=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
. "$LAB/../lib/suite.sh"
. "$LAB/fabric.sh"
. "$LAB/peers.sh"
TIME_FACTOR=$((TIME_FACTOR * 2)) # emulation is slow

# A test that failed while the lab itself was broken gets one more try. No other test does.
eval "try_one_test() $(declare -f run_one_test | tail -n +2)"
run_one_test() {
	local status
	[[ ! ${LAB_GUEST:-} || -e /run/kernel-is-stuck ]] || echo "$1" >> /out/tried
	(try_one_test "$1")
	status=$?
	if ((status == 0 || status == SKIPPED)) || ! fabric_is_broken; then return $status; fi
	report "lab fault: Soft-RoCE stopped making connections; running $1 again"
	fabric_mend
	find "$WORK" -xdev -mindepth 1 -delete
	try_one_test "$1"
}

# The same for a guest whose kernel is stuck, which fails every later test. A try counts only if it
# began on a sound kernel. `run` reads /out/resume.
after_failure() { # NAME EARLIER_FAILURES LOG
	[[ ! ${LAB_GUEST:-} ]] || dmesg | tail -n 10 | sed 's/^/kernel: /' >> "$3"
	[[ -e /run/kernel-is-stuck ]] || return 0
	[[ -e /out/may-reboot ]] || return 0
	[[ $(tail -n 2 /out/tried | xargs) == "$1 $1" ]] && return
	echo "#   lab fault: the kernel is stuck; running $1 again in a new guest"
	sed -n 's/^FAILED/#     &/p' "$3"
	sed 's/^/#     /' /run/kernel-is-stuck
	echo "$1" > /out/resume
	exit $(($2 > 0))
}

# For a variant of a test that runs by default, such as a repeat against a second target.
not_in_ci() {
	[[ ${LONG:-}${ALL:-} ]] || skip "left out for time; ALL=1 or LONG=1 runs it"
}

needs_iwarp() {
	has_iwarp || skip "this kernel has no Soft-iWARP"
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
