# shellcheck shell=bash
# Each test's time limit. suite.sh sources this.
#
# The watchdog is a job of the suite, not of the test, so a test's `jobs`, `wait` and process group
# are as they would be without it. The file $TEST_CLOCK holds the test's process id, and then a line
# for each deadline, in seconds since 1970. The last one counts.
DEFAULT_TIME_LIMIT=180
TIME_FACTOR=1
[[ ! ${LONG:-} ]] || TIME_FACTOR=20
RAN_OUT=124
CLEANUP_SECONDS=30 # for each of four rounds

# time_limit SECONDS   from now, for the short form outside the lab. Ask for five times the usual.
time_limit() {
	[[ ! -f ${TEST_CLOCK:-} ]] || echo $((EPOCHSECONDS + $1 * TIME_FACTOR)) >> "$TEST_CLOCK"
}

# with_time_limit LOG COMMAND...   in a subshell, with its output in LOG. May return $RAN_OUT.
with_time_limit() {
	local -x TEST_CLOCK=$1.clock
	local running watchdog status
	: > "$TEST_CLOCK"
	exec {running}> >(watch_clock &>> "$1")
	watchdog=$!
	(
		exec {running}>&- &>> "$1"
		echo $BASHPID > "$TEST_CLOCK"
		time_limit $DEFAULT_TIME_LIMIT
		"${@:2}"
	)
	status=$?
	exec {running}>&-
	((status != RAN_OUT)) || status=1
	wait $watchdog || status=$RAN_OUT
	rm "$TEST_CLOCK"
	return $status
}

# Until its input ends. Fails if it had to end the test.
watch_clock() {
	local clock started=$SECONDS
	while read -r -t 1 || (($? > 128)); do
		mapfile -t clock < "$TEST_CLOCK"
		((${#clock[@]} > 1)) || continue
		((EPOCHSECONDS > clock[-1])) || continue
		echo "FAILED: it ran out of time after $((SECONDS - started)) s, in:"
		end_test "${clock[0]}"
		return 1
	done
}

process_tree() { # PID...
	local children
	printf '%s\n' "$@"
	mapfile -t children < <(IFS=, && pgrep -P "$*")
	((${#children[@]} == 0)) || process_tree "${children[@]}"
}

# The process, its youngest child, and so on: what it waits for, but not the servers that it started
# earlier, which its deferred commands may need.
waiting_chain() { # PID
	local child
	echo "$1"
	if child=$(pgrep -n -P "$1"); then waiting_chain "$child"; fi
}

# Prints "PID START" for each that has not ended. The start tells it from a later one with its id.
identify() { # PID...
	local pid stat
	for pid; do
		{ read -r stat < "/proc/$pid/stat"; } 2> /dev/null || continue
		read -ra stat <<< "${stat##*) }"
		[[ ${stat[0]} == Z ]] || echo "$pid ${stat[19]}"
	done
}

survivors() { # IDENTITIES
	local pid start
	while read -r pid start; do
		if [[ $(identify "$pid") == "$pid $start" ]]; then echo "$pid"; fi
	done <<< "$1"
}

# SIGTERM makes each of the test's shells run its deferred commands. What is left then is killed.
# shellcheck disable=SC2046,SC2086 # lists of process ids
end_test() { # PID
	local all chain left deadline
	all=$(identify $(process_tree "$1"))
	chain=$(identify $(waiting_chain "$1"))
	left=$(survivors "$chain")
	[[ $left ]] || return
	ps --forest -o pid,stat,wchan:20,args -p "$(survivors "$all" | xargs)" | cut -c -160
	for _ in 1 2 3 4; do
		kill -TERM $(waiting_chain "${left%%$'\n'*}") 2> /dev/null
		deadline=$((SECONDS + CLEANUP_SECONDS))
		while left=$(survivors "$chain") && [[ $left ]] && ((SECONDS < deadline)); do sleep 0.2; done
		[[ $left ]] || break
	done
	left=$(survivors "$all")
	[[ ! $left ]] || kill -KILL $(process_tree $left) 2> /dev/null
}
