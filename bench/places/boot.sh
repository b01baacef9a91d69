#!/bin/bash
# How long the daemon takes to bring up persisted volumes, from its start to the last socket.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../../tests/lib/target.sh"

# Prints the milliseconds that it took.
boot_once() { # COUNT
	local sockets=() started=${EPOCHREALTIME/./} deadline=$((SECONDS + 60))
	iser-attachd --background
	until sockets=(lun.sock*) && ((${#sockets[@]} == $1)); do
		((SECONDS < deadline)) || fail "only ${#sockets[@]} of $1 volumes came up"
		sleep 0.002
	done
	echo $(((${EPOCHREALTIME/./} - started) / 1000))
	iser-attach shutdown
}

measure_boot() {
	local count images round
	local -A median_ms
	note_machine
	for count in 10 100; do
		mapfile -t images < <(seq -f "lun%g.img" $count)
		target_start "${images[@]}" --size 16M
		defer iser-attach shutdown
		iser-attach "$TARGET_BASE" --socket lun.sock --rdma soft --persist &> /dev/null
		iser-attach shutdown
		for ((round = 0; round < ROUNDS; round++)); do boot_once $count; done > times.txt
		median_ms[$count]=$(sort -n times.txt | sed -n "$(((ROUNDS + 1) / 2))p")
		rm -r "$ISER_ATTACH_CONFIG_DIR"
		target_stop
	done
	note "Persisted volumes up after a start" \
		"10 in ${median_ms[10]} ms; 100 in ${median_ms[100]} ms"
}

in_place measure_boot "$1"
