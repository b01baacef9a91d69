# shellcheck shell=bash
# The daemon of a test's own directories. Source this after suite.sh.

# Call it after starting the targets, so that the daemon goes first when the test ends.
daemon_use() {
	defer daemon_end
	DEFERRED+=(daemon_check_log)
}

# The supervisor and the client's retries would otherwise hide a crash from a test.
daemon_check_log() {
	if grep -sE 'Sanitizer|runtime error|exited with status|ended by SIG[^K]' \
		"$ISER_ATTACH_RUNTIME_DIR/daemon.log"; then
		fail 'the daemon crashed'
	fi
}

daemon_pid() {
	cat "$ISER_ATTACH_RUNTIME_DIR/daemon.pid"
}

supervisor_pid() {
	ps -o ppid= -p "$(daemon_pid)" | tr -d ' '
}

process_is_gone() { # PID
	[[ $1 ]] && prints_nothing identify "$1"
}

daemon_is_not() { # PID
	local pid
	pid=$(daemon_pid 2> /dev/null) && [[ $pid != "$1" ]]
}

# Returns once its successor has taken the volumes over.
daemon_crash() {
	local pid
	pid=$(daemon_pid)
	kill -KILL "$pid"
	wait_until 10 daemon_is_not "$pid"
	iser-attach list > /dev/null
}

# Its log goes to the test's output, which is shown only on a failure.
daemon_end() {
	local names
	mapfile -t names < <(timeout 30 iser-attach list --json | jq -r '.[].name')
	((${#names[@]} == 0)) || timeout 60 iser-attach detach --force "${names[@]}"
	timeout 30 iser-attach shutdown || kill -KILL "$(supervisor_pid)" "$(daemon_pid)"
	tail -n 25 "$ISER_ATTACH_RUNTIME_DIR/daemon.log" 2> /dev/null
}

volume_field() { # VOLUME JQ_FILTER
	iser-attach status "$1" --json | jq -r "$2"
}

volume_is() { # VOLUME STATE
	[[ $(volume_field "$1" .state) == "$2" ]]
}

volume_names() {
	iser-attach list --json | jq -r 'map(.name) | join(" ")'
}

# Sends standard input to the control socket as it is, and prints the reply.
control_send() {
	socat -t 30 - "UNIX-CONNECT:$ISER_ATTACH_RUNTIME_DIR/control.sock"
}

need_two_cpus() {
	{ taskset -c 0 true && taskset -c 1 true; } || skip "it needs CPUs 0 and 1"
}

daemon_on_cpus() { # CPUS [WRAPPER...]
	taskset -c "$1" "${@:2}" iser-attachd --background 3>&-
}

# attach_socket NAME URL [OPTION...]   serves it on $WORK/NAME.sock
attach_socket() {
	iser-attach "$2" --name "$1" --socket "$WORK/$1.sock" --rdma soft "${@:3}" > /dev/null
}

# socket_io NAME QEMU_IO_COMMAND...   fails if any command does, a pattern's mismatch included
socket_io() {
	local command arguments=()
	for command in "${@:2}"; do arguments+=(-c "$command"); done
	timeout 30 qemu-io -f raw "${arguments[@]}" "nbd+unix:///?socket=$WORK/$1.sock" > /dev/null
}
