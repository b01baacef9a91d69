# shellcheck shell=bash source-path=SCRIPTDIR
# What the scripts in places/ share: attaching, and the runs whose raw results report.py reads.
# A run is named SUBJECT.WORKLOAD.ROUND, and a workload PATTERN-SIZE-DEPTH.
. "$(dirname "${BASH_SOURCE[0]}")/../tests/lib/suite.sh"

WORKLOADS=(randread-4k-1 randread-4k-32 randwrite-4k-1 randwrite-4k-32 read-256k-16 write-256k-16)
# A subject's device, file, socket or URL; its process; its load, if not fio; and a pattern for the
# workloads that it is limited to.
declare -A PLACE_OF PID_OF LOAD_OF WORKLOADS_OF
# shellcheck disable=SC2034
TARGET_IS_QUIET=1

# in_place FUNCTION DIRECTORY   runs it as a test is run, and leaves its results in DIRECTORY
in_place() {
	local status
	WORK=$(mktemp -d) && RESULTS=$WORK/results && mkdir "$RESULTS" || exit
	KEPT_RESULTS=$(readlink -f "$2")
	(run_one_test "$1") 3>&1
	status=$?
	rm -rf --one-file-system "$WORK"
	return $status
}

# Between rounds, so that no run waits for a disk, and so that a crash costs only one round.
keep_results() {
	local files=("$RESULTS"/*)
	[[ -e ${files[0]} ]] || return 0
	cp "${files[@]}" "$KEPT_RESULTS"
	rm "${files[@]}"
	sync "${files[@]/#"$RESULTS"/$KEPT_RESULTS}" "$KEPT_RESULTS"{/notes.tsv,}
}

is_wanted() { # SUBJECT WORKLOAD
	[[ "$1 $2" =~ $ONLY && $2 =~ ${WORKLOADS_OF[$1]:-.} ]]
}

wants_any_of() { # SUBJECT
	local workload
	for workload in "${WORKLOADS[@]}" threads-write dd-read dd-write; do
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
	wants_any_of "$1" || return 0
	start_daemon "$1"
	PLACE_OF[$1]=$(as_subject "$1" iser-attach "${@:2}" --name "bench-$1" --no-discover-paths) ||
		return
	PID_OF[$1]=$(< "$WORK/$1.run/daemon.pid")
	defer as_subject "$1" iser-attach detach "bench-$1"
}

attach_vhost_user() { # SUBJECT URL OPTION...
	attach_ours "$@" --vhost-user "$WORK/$1.sock"
	LOAD_OF[$1]=vhost-user
}

# use_directly SUBJECT bench|iscsi-perf URL   an initiator with no device or file before it
use_directly() {
	PLACE_OF[$1]=$3 LOAD_OF[$1]=$2
	[[ $2 == bench ]] || WORKLOADS_OF[$1]='^(randread-4k-32|read-256k-16)$'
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

# fio_round ROUND SUBJECT...   one fio for all, because under emulation it is slow to start
fio_round() {
	local workload subject jobs=$WORK/round.fio
	printf '%s\n' '[global]' stonewall time_based "runtime=$RUN_SECONDS" norandommap \
		allow_file_create=0 fallocate=none > "$jobs"
	for workload in "${WORKLOADS[@]}"; do
		for subject in "${@:2}"; do
			if [[ ! ${LOAD_OF[$subject]:-} ]] && is_wanted "$subject" "$workload"; then
				fio_job "$subject" "$workload" "$1"
			fi
		done
	done >> "$jobs"
	grep -q '^rw=' "$jobs" || return 0
	(cd "$RESULTS" && fio --thread --eta never --output-format json --output "$1.fio.json" "$jobs")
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
		note "Failed: $1, $2" "in round $3"
	fi
	cat "${files[@]}" > "$run.postrun.txt"
}

load_run() { # SUBJECT WORKLOAD ROUND
	local pattern size depth flags place=${PLACE_OF[$1]}
	IFS=- read -r pattern size depth <<< "$2"
	flags=(--json --depth "$depth" --pattern "$pattern" --block-size "${size^^}" --time "${RUN_SECONDS}s")
	[[ $pattern != *write ]] || flags+=(--destroy-data)
	case ${LOAD_OF[$1]:-} in
	bench) timed_run "$@" iser-attach bench "$place" "${flags[@]}" ;;
	vhost-user) timed_run "$@" iser-attach bench --vhost-user "$place" "${flags[@]}" ;;
	iscsi-perf)
		# It prints its first average after a second.
		flags=(-m "$depth" -b $((${size%k} * 1024 / ${BLOCK_BYTES:-512})) -t $((RUN_SECONDS + 1)))
		[[ $pattern != rand* ]] || flags+=(-r)
		timed_run "$@" iscsi-perf "${flags[@]}" "$place"
		;;
	esac
}

# rounds STEP SUBJECT...   calls STEP ROUND SUBJECT... for each round, with the subjects that exist
rounds() {
	local round subject present=() order
	for subject in "${@:2}"; do
		[[ ! ${PLACE_OF[$subject]:-} ]] || present+=("$subject")
	done
	((${#present[@]})) || return 0
	for ((round = 0; round < ROUNDS; round++)); do
		read -ra order <<< "$(rotated $round "${present[@]}")"
		"$1" $round "${order[@]}"
		keep_results
	done
}

every_workload() { # ROUND SUBJECT...
	local workload subject
	fio_round "$@"
	for workload in "${WORKLOADS[@]}"; do
		for subject in "${@:2}"; do load_run "$subject" "$workload" "$1"; done
	done
}

# note KEY VALUE   a fact about this place, for the report
note() {
	printf '%s\t%s\n' "$1" "$2" >> "$KEPT_RESULTS/notes.tsv"
}

note_machine() {
	note seconds "${RUN_SECONDS:-}"
	note machine "$(sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo), $(nproc) CPUs, Linux $(uname -r)"
}

note_copying() { # SUBJECT
	[[ ${PID_OF[$1]:-} ]] || return 0
	note "Share of the payload that we copied, $1" "$(as_subject "$1" iser-attach stats "bench-$1" --json |
		jq -r '"\(100 * .copied_bytes / (.read_bytes + .written_bytes) | round)%"')"
}

resident_kib() { # PID
	awk '/^(VmRSS|HugetlbPages):/ { total += $2 } END { print total }' "/proc/$1/status"
}

cpu_ns() { # PID
	cat "/proc/$1"/task/*/schedstat | awk '{ total += $1 } END { printf "%.0f", total }'
}

# What a daemon with one volume holds and uses, once it has settled after I/O.
note_footprint() { # SUBJECT
	local pid=${PID_OF[$1]:-} before
	[[ $pid ]] || return 0
	sleep 10
	before=$(cpu_ns "$pid")
	sleep 10
	note "Idle CPU in 10 s, $1" "$((($(cpu_ns "$pid") - before) / 1000)) µs"
	note "Resident memory, $1" "$(($(resident_kib "$pid") / 1024)) MiB"
}
