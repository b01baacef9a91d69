# shellcheck shell=bash source-path=SCRIPTDIR
# What the scripts in places/ share: attaching, and the runs whose raw results report.py reads.
# A run is named SUBJECT.WORKLOAD.ROUND, and a workload PATTERN-SIZE-DEPTH.
. "$(dirname "${BASH_SOURCE[0]}")/../tests/lib/suite.sh"

WORKLOADS=(randread-4k-1 randread-4k-32 randwrite-4k-1 randwrite-4k-32 read-256k-16 write-256k-16)
declare -A PLACE_OF PID_OF
# shellcheck disable=SC2034
TARGET_IS_QUIET=1

# in_place FUNCTION DIRECTORY   runs it as a test is run, and leaves its results in DIRECTORY
in_place() {
	local status
	WORK=$(mktemp -d) && RESULTS=$WORK/results && mkdir "$RESULTS" || exit
	KEPT_RESULTS=$(readlink -f "$2")
	(run_one_test "$1") 3>&1
	status=$?
	keep_results
	rm -rf --one-file-system "$WORK"
	return $status
}

keep_results() {
	cp -r "$RESULTS/." "$KEPT_RESULTS"
}

is_wanted() { # SUBJECT WORKLOAD
	[[ "$1 $2" =~ $ONLY ]]
}

wants_any_of() { # SUBJECT
	local workload
	for workload in "${WORKLOADS[@]}" dd-read dd-write; do
		! is_wanted "$1" "$workload" || return 0
	done
	return 1
}

# as_subject SUBJECT COMMAND...   each has a daemon of its own, so that all can share one LUN
as_subject() {
	ISER_ATTACH_RUNTIME_DIR=$WORK/$1.run ISER_ATTACH_STATE_DIR=$WORK/$1.state "${@:2}"
}

end_process() { # PID
	kill "$1" 2> /dev/null && wait "$1"
}

# serve COMMAND...   in the background until the end. Nothing leaves our session, since the kernel
# may share the CPUs out by session, which would favour whatever did.
serve() {
	"$@" &
	defer end_process $!
}

start_daemon() { # SUBJECT
	serve env ISER_ATTACH_RUNTIME_DIR="$WORK/$1.run" ISER_ATTACH_STATE_DIR="$WORK/$1.state" \
		iser-attachd --log-level warning
	wait_until 60 test -s "$WORK/$1.run/daemon.pid"
}

# On the one path that the peers have, whatever others the target reports.
attach_ours() { # SUBJECT URL OPTION...
	start_daemon "$1"
	PLACE_OF[$1]=$(as_subject "$1" iser-attach "${@:2}" --name "bench-$1" --no-discover-paths) ||
		return
	PID_OF[$1]=$(< "$WORK/$1.run/daemon.pid")
	defer as_subject "$1" iser-attach detach "bench-$1"
}

# A scheduler only costs time on these devices.
drop_scheduler() { # DEVICE
	echo none > "/sys/block/${1##*/}/queue/scheduler"
}

cpu_files() { # SUBJECT
	echo "/proc/stat ${PID_OF[$1]:+/proc/${PID_OF[$1]}/stat}"
}

fio_job() { # SUBJECT WORKLOAD ROUND
	local pattern size depth place=${PLACE_OF[$1]}
	IFS=- read -r pattern size depth <<< "$2"
	printf '%s\n' "[$1.$2.$3]" "rw=$pattern" "bs=$size" "iodepth=$depth" \
		"exec_prerun=cat $(cpu_files "$1")" "exec_postrun=cat $(cpu_files "$1")"
	if [[ -S $place ]]; then
		printf '%s\n' ioengine=nbd "uri=nbd+unix:///?socket=$place"
	else
		printf '%s\n' ioengine=libaio direct=1 "filename=${place//:/\\:}"
	fi
}

# Each round starts with the next subject, so that none always follows the same one.
rotated() { # ROUND SUBJECT...
	local subjects=("${@:2}")
	local first=$(($1 % ${#subjects[@]}))
	echo "${subjects[@]:first}" "${subjects[@]:0:first}"
}

# fio_runs SUBJECT...   one fio for all, because under emulation it is slow to start
fio_runs() {
	local round workload subject jobs=$RESULTS/$1.fio
	printf '%s\n' '[global]' stonewall time_based "runtime=$RUN_SECONDS" norandommap \
		allow_file_create=0 fallocate=none > "$jobs"
	for ((round = 0; round < ROUNDS; round++)); do
		for workload in "${WORKLOADS[@]}"; do
			for subject in $(rotated $round "$@"); do
				if [[ ${PLACE_OF[$subject]:-} ]] && is_wanted "$subject" "$workload"; then
					fio_job "$subject" "$workload" $round
				fi
			done
		done
	done >> "$jobs"
	grep -q '^rw=' "$jobs" || return 0
	(cd "$RESULTS" && fio --thread --eta never --output-format json --output "$jobs.json" "$jobs")
}

# timed_run SUBJECT WORKLOAD ROUND COMMAND...   for a load that is not fio's
timed_run() {
	local run=$RESULTS/$1.$2.$3 files started
	is_wanted "$1" "$2" || return 0
	read -ra files <<< "$(cpu_files "$1")"
	cat "${files[@]}" > "$run.prerun.txt"
	started=$EPOCHREALTIME
	if /usr/bin/time -o "$run.time" -f '%U %S %M' "${@:4}" > "$run.out"; then
		echo "$started $EPOCHREALTIME" > "$run.span"
	else
		note "Failed: $1, $2" "its messages are above"
	fi
	cat "${files[@]}" > "$run.postrun.txt"
}

# bare_runs OUR_URL PEER_URL BLOCK_BYTES   the initiators alone, with no device or file between
bare_runs() {
	local round workload pattern size depth subject order
	for ((round = 0; round < ROUNDS; round++)); do
		for workload in randread-4k-32 read-256k-16; do
			IFS=- read -r pattern size depth <<< "$workload"
			order=()
			[[ $pattern != rand* ]] || order=(-r)
			for subject in $(rotated $round bench iscsi-perf); do
				if [[ $subject == bench ]]; then
					timed_run bench $workload $round iser-attach bench "$1" --json --depth "$depth" \
						--pattern "$pattern" --block-size "${size^^}" --time "${RUN_SECONDS}s"
				else
					timed_run iscsi-perf $workload $round iscsi-perf "${order[@]}" -m "$depth" \
						-b $((${size%k} * 1024 / $3)) -t "$RUN_SECONDS" "$2"
				fi
			done
		done
	done
}

# copy_runs URL QEMU_OPTIONS   the whole LUN into a file in memory
copy_runs() {
	local round subject image=/dev/shm/bench-copy-$$.img
	defer rm -f "$image"
	for ((round = 0; round < ROUNDS; round++)); do
		for subject in $(rotated $round copy qemu-img); do
			rm -f "$image"
			if [[ $subject == copy ]]; then
				timed_run copy whole-lun $round iser-attach copy "$1" "$image"
			else
				timed_run qemu-img whole-lun $round \
					qemu-img convert -m 16 -W --image-opts "$2" -O raw "$image"
			fi
		done
	done
}

# note KEY VALUE   a fact about this place, for the report
note() {
	printf '%s\t%s\n' "$1" "$2" >> "$RESULTS/notes.tsv"
}

note_machine() {
	note machine "$(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo), $(nproc) CPUs, Linux $(uname -r)"
}

# note_system_calls SUBJECT WORKLOAD JQ_FILTER PERF_ARGUMENT...   the filter finds how many I/Os
# the command did in the JSON that it prints. On Soft-RoCE a worker's only writes and ioctls post
# sends and arm completion queues, which an adapter does without the kernel.
note_system_calls() {
	local counts=$WORK/calls.csv title="System calls for each I/O, $1, $2" ios
	local events=raw_syscalls:sys_enter
	is_wanted "$1" "$2" || return 0
	[[ ! ${ON_SOFT_ROCE:-} ]] || events+=,syscalls:sys_enter_write,syscalls:sys_enter_ioctl
	if ios=$(perf stat -x, -o "$counts" -e $events "${@:4}" | sed -n '/^{/,$p' | jq "$3"); then
		note "$title" "$(awk -F, -v ios="$ios" '
			/sys_enter,/ { all = $1 }
			/sys_enter_/ { doorbells += $1 }
			END {
				printf "%.2f", all / ios
				if (doorbells)
					printf ", or %.2f without Soft-RoCE doorbells", (all - doorbells) / ios
			}' "$counts")"
	else
		note "$title" "not measured: perf cannot count them here"
	fi
}

write_lone_job() { # SUBJECT WORKLOAD SECONDS
	printf '%s\n' '[global]' time_based "runtime=$3" norandommap > lone.fio
	fio_job "$1" "$2" 0 | grep -v '^exec_' >> lone.fio
}

count_daemon_calls() { # SUBJECT WORKLOAD
	[[ ${PID_OF[$1]:-} ]] || return 0
	write_lone_job "$1" "$2" $((3 * RUN_SECONDS))
	note_system_calls "$1" "$2" '.jobs[0] | .read.total_ios + .write.total_ios' \
		-p "${PID_OF[$1]}" -- fio --output-format json lone.fio
}

# Where the whole machine's busy time goes, once fio has had time to start.
note_profile() { # SUBJECT WORKLOAD
	local title="Busy time, $1, $2"
	[[ ${PID_OF[$1]:-} ]] && is_wanted "$1" "$2" || return 0
	write_lone_job "$1" "$2" $((3 + 3 * RUN_SECONDS))
	if ! perf record --quiet --all-cpus --delay 3000 -e cpu-clock -F 499 -o profile.data \
		-- fio --thread --eta never --output /dev/null lone.fio; then
		note "$title" "not measured: perf cannot sample here"
		return
	fi
	note "$title" "$(perf script -i profile.data -F pid,comm,ip | awk -v ours="${PID_OF[$1]}" '
		$(NF - 1) == 0 { next }
		{ busy++ }
		$(NF - 1) == ours { if ($NF ~ /^ffff/) kernel++; else user++; next }
		$1 == "fio" { load++; next }
		{ rest++ }
		END {
			printf "our code and libraries %.0f%%, our system calls %.0f%%, fio %.0f%%, ",
				100 * user / busy, 100 * kernel / busy, 100 * load / busy
			printf "the target and kernel threads %.0f%%", 100 * rest / busy
		}')"
}

count_bench_calls() { # URL
	note_system_calls bench randread-4k-32 .requests \
		-- iser-attach bench "$1" --json --time "${RUN_SECONDS}s"
}

resident_kib() { # PID
	awk '/^(VmRSS|HugetlbPages):/ { total += $2 } END { print total }' "/proc/$1/status"
}

cpu_ns() { # PID
	cat "/proc/$1"/task/*/schedstat | awk '{ total += $1 } END { printf "%.0f", total }'
}

# What a daemon with one volume holds after all that I/O, and what it uses while idle.
note_footprint() { # SUBJECT
	local pid=${PID_OF[$1]:-} before
	[[ $pid ]] || return 0
	before=$(cpu_ns "$pid")
	sleep 10
	note "Idle CPU in 10 s, $1" "$((($(cpu_ns "$pid") - before) / 1000)) µs"
	note "Resident memory, $1" "$(($(resident_kib "$pid") / 1024)) MiB"
}
