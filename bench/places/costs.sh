#!/bin/bash
# What volumes cost on this machine: memory, idle CPU, and attaching many LUNs of one target.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../measure.sh"
. "$(dirname "$0")/../../tests/lib/target.sh"

# Prints the milliseconds that attaching every LUN took, and the daemon's resident KiB.
attach_all() { # SUBJECT URL
	local started pid
	mkdir "$WORK/$1"
	start_daemon "$1"
	started=${EPOCHREALTIME/./}
	as_subject "$1" iser-attach "$2" --fuse "$WORK/$1" > "$WORK/$1.paths"
	pid=$(< "$WORK/$1.run/daemon.pid")
	echo "$(((${EPOCHREALTIME/./} - started) / 1000)) $(resident_kib "$pid")"
	as_subject "$1" xargs --arg-file "$WORK/$1.paths" iser-attach detach > /dev/null
	as_subject "$1" iser-attach shutdown > /dev/null
}

measure_scaling() {
	local count images round ms kib base_kib
	for count in 1 10 100 1000; do
		mapfile -t images < <(seq -f "lun%g.img" $count)
		truncate -s 16M "${images[@]}"
		target_start "${images[@]}"
		for ((round = 0; round < ROUNDS; round++)); do
			attach_all "all-$count-$round" "$TARGET_BASE"
			assert_equal "$(wc -l < "all-$count-$round.paths")" $count
		done > costs.txt
		target_stop
		read -r ms kib < <(sort -n costs.txt | sed -n "$(((ROUNDS + 1) / 2))p")
		if ((count == 1)); then
			base_kib=$kib
		else
			note "$count idle LUNs as FUSE files" "attached in $ms ms; $((kib / 1024)) MiB, \
$(((kib - base_kib) / (count - 1))) KiB for each after the first"
		fi
	done
}

# Our own code, from the volume down to iSER, over a provider that completes at once.
measure_core() {
	local build=$SOURCE/build/bench round pattern
	if [[ ! -d $build ]]; then
		meson setup "$build" "$SOURCE" --buildtype release -Dtests=true > /dev/null
	fi
	ninja -C "$build" tests/simulation/bench-core > /dev/null
	for ((round = 0; round < ROUNDS; round++)); do
		"$build/tests/simulation/bench-core"
	done > core.txt
	for pattern in reads writes; do
		note "4 KiB $pattern over a provider that completes at once" \
			"$(sed -n "s/^$pattern *//p" core.txt | sort -n | sed -n "$(((ROUNDS + 1) / 2))p")"
	done
}

measure_costs() {
	ulimit -n "$(ulimit -Hn)"
	note_machine
	measure_core
	measure_scaling
	target_start one.img --size 256M
	attach_ours socket "$TARGET_URL" --socket "$WORK/ours.sock"
	nbdcopy --no-extents "nbd+unix:///?socket=$WORK/ours.sock" null:
	note_footprint socket
}

in_place measure_costs "$1"
