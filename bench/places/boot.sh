#!/bin/bash
# How long the daemon takes to bring up persisted volumes, from its start to the last socket.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../../tests/lib/target.sh"

COUNTS=(10 100)

# with_volumes COUNT COMMAND...   each count has its own configuration and state
with_volumes() {
	ISER_ATTACH_CONFIG_DIR=$WORK/$1.etc as_subject "$@"
}

# Prints the microseconds that it took. Waiting starts no process, which would take a CPU.
boot_once() { # COUNT
	local sockets=() started=${EPOCHREALTIME/./} deadline=$((SECONDS + 60))
	iser-attachd --background
	until sockets=("$1.sockets"/*) && ((${#sockets[@]} == $1)); do
		((SECONDS < deadline)) || fail "only ${#sockets[@]} of $1 volumes came up"
		read -rt 0.001 <> silence || true
	done
	echo $((${EPOCHREALTIME/./} - started))
	iser-attach shutdown
}

measure_boot() {
	local count images round
	local -A median_us
	note_machine
	mkfifo silence
	for count in "${COUNTS[@]}"; do
		mapfile -t images < <(seq -f "$count-%g.img" "$count")
		target_start "${images[@]}" --size 16M
		defer with_volumes "$count" iser-attach shutdown
		mkdir "$count.sockets"
		with_volumes "$count" iser-attach "$TARGET_BASE" --socket "$count.sockets/lun" \
			--rdma soft --persist &> /dev/null
		with_volumes "$count" iser-attach shutdown
	done
	for ((round = 0; round < ROUNDS; round++)); do
		for count in $(rotated $round "${COUNTS[@]}"); do
			with_volumes "$count" boot_once "$count" >> "$count.times"
		done
	done
	for count in "${COUNTS[@]}"; do
		median_us[$count]=$(sort -n "$count.times" | sed -n "$(((ROUNDS + 1) / 2))p")
	done
	note "Persisted volumes up after a start" "$(awk -v few="${median_us[10]}" \
		-v many="${median_us[100]}" 'BEGIN {
		printf "10 in %.0f ms; 100 in %.0f ms, %.1f times as long", few / 1e3, many / 1e3, many / few
	}')"
}

in_place measure_boot "$1"
