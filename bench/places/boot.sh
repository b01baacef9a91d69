#!/bin/bash
# How long the daemon takes to bring up persisted volumes, from its start to the last socket.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../../tests/lib/target.sh"

# with_volumes SET COMMAND...   a set, named KIND-COUNT, has its own configuration and state
with_volumes() {
	ISER_ATTACH_CONFIG_DIR=$WORK/$1.etc as_subject "$@"
}

# Prints the microseconds that it took. Waiting starts no process, which would take a CPU.
boot_once() { # SET
	local sockets=() started=${EPOCHREALTIME/./} deadline=$((SECONDS + 60))
	iser-attachd --background
	until sockets=("$1.sockets"/*) && ((${#sockets[@]} == ${1#*-})); do
		((SECONDS < deadline)) || fail "only ${#sockets[@]} volumes of $1 came up"
		read -rt 0.001 <> silence || true
	done
	echo $((${EPOCHREALTIME/./} - started))
	iser-attach shutdown
}

persist_luns() { # SET
	local images
	mapfile -t images < <(seq -f "$1-%g.img" "${1#*-}")
	target_start "${images[@]}" --size 16M
	iser-attach "$TARGET_BASE" --socket "$1.sockets/lun" --rdma soft --persist &> /dev/null
}

persist_targets() { # SET
	local n
	for ((n = 0; n < ${1#*-}; n++)); do
		target_start "$1-$n.img" --size 16M --name "iqn.2026-12.example.bench:t$n"
		iser-attach "$TARGET_URL" --name "v$n" --socket "$1.sockets/$n" --rdma soft --persist \
			&> /dev/null
	done
}

median_time() { # SET
	sort -n "$1.times" | sed -n "$(((ROUNDS + 1) / 2))p"
}

compare_starts() { # KIND TITLE
	local set round
	for set in "$1"-{10,100}; do
		mkdir "$set.sockets"
		defer with_volumes "$set" iser-attach shutdown
		with_volumes "$set" "persist_$1" "$set"
		with_volumes "$set" iser-attach shutdown
	done
	for ((round = 0; round < ROUNDS; round++)); do
		for set in $(rotated $round "$1"-{10,100}); do
			with_volumes "$set" boot_once "$set" >> "$set.times"
		done
	done
	note "$2" "$(awk -v few="$(median_time "$1-10")" -v many="$(median_time "$1-100")" 'BEGIN {
		printf "10 in %.0f ms; 100 in %.0f ms, %.1f times as long", few / 1e3, many / 1e3, many / few
	}')"
}

measure_boot() {
	note_machine
	mkfifo silence
	compare_starts luns "Persisted LUNs of one target, up after a start"
	compare_starts targets "Persisted LUNs of a target each, up after a start"
}

in_place measure_boot "$1"
