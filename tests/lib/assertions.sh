# shellcheck shell=bash
# Assertions, none of which passes because a command failed. suite.sh sources this.
#
# `set -e` overlooks a "$(command)" that fails in an argument, but a function starts with its status
# in $?. scripts/check-assertions refuses the forms in which that status is lost.

# 141 is SIGPIPE, from a reader such as `head` that has had enough.
command_succeeded() { # STATUS OUTPUT
	(($1 == 0 || $1 == 141)) ||
		fail "${BASH_SOURCE[2]##*/}:${BASH_LINENO[1]}: the last command exited with $1, giving '$2'"
}

assert_equal() { # ACTUAL EXPECTED
	command_succeeded $? "$1"
	[[ $1 == "$2" ]] || fail "got '$1', expected '$2'"
}

assert_differs() { # ACTUAL OTHER
	command_succeeded $? "$1"
	[[ $1 != "$2" ]] || fail "got '$1', expected something else"
}

assert_match() { # TEXT REGEX
	[[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"
}

assert_lacks() { # TEXT REGEX   no line matches
	command_succeeded $? "$1"
	assert_false grep -E -m 5 -A 25 -e "$2" <<< "$1"
}

# assert_false COMMAND...   it answers no, with status 1. grep and cmp give 2 for a missing file.
assert_false() {
	local status=0
	"$@" || status=$?
	((status == 1)) || fail "${BASH_SOURCE[1]##*/}:${BASH_LINENO[0]}: $* exited with $status, not 1"
}

# assert_exit STATUS REGEX COMMAND...   the status, and a match in all that the command prints
assert_exit() {
	local output status=0
	output=$("${@:3}" 2>&1) || status=$?
	[[ $status == "$1" ]] || fail "${*:3} exited with $status, not $1: $output"
	assert_match "$output" "$2"
}

# For wait_until: the command succeeds, and prints nothing.
prints_nothing() { # COMMAND...
	local output
	output=$("$@") && [[ ! $output ]]
}

# grep, for which finding nothing is no failure. An error still is, as is one earlier in a pipeline.
matches() { # GREP_ARGUMENT...
	grep "$@" || (($? == 1))
}
