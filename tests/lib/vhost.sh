# shellcheck shell=bash source-path=SCRIPTDIR
# The volume vm on a vhost-user socket, and tests/support/vhost/cases.py as its client. $IMAGE is its disk.
. "$SOURCE/tests/lib/faults.sh"
IMAGE=disk1.img

attach_vhost() { # URL [OPTION...]
	needs_no_emulator "has no io_setup()"
	iser-attach "$1" --name vm --vhost-user "$WORK/vm.sock" "${@:2}" > /dev/null
}

vhost_case() { # CASE [ARGUMENT...]
	timeout 120 /usr/bin/python3 -B "$SOURCE/tests/support/vhost/cases.py" "$1" vm.sock "$IMAGE" "${@:2}"
}

# For a case that stops at cues. case_reaches waits for one, and case_go_on lets it go on.
case_start() { # CASE [ARGUMENT...]
	rm -f case.in
	mkfifo case.in
	in_background /usr/bin/python3 -B "$SOURCE/tests/support/vhost/cases.py" "$1" vm.sock "$IMAGE" \
		"${@:2}" <> case.in > case.out
	CASE=$JOB
}

case_reaches() { # CUE [TIMES]
	wait_until 60 prints_above $((${2:-1} - 1)) grep -cx "$1" case.out
}

case_go_on() {
	echo > case.in
}

case_finish() {
	case_go_on
	job_finish "$CASE"
}

copied_bytes() {
	iser-attach stats vm --json | sed -n 's/.*"copied_bytes": *\([0-9]*\).*/\1/p'
}

daemon_has_logged() { # REGEX
	grep -Eq "$1" "$ISER_ATTACH_RUNTIME_DIR/daemon.log"
}
