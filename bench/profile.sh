# shellcheck shell=bash
# What `bench/run --profile` adds, with perf. Source this after measure.sh.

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

profile_daemon() { # SUBJECT WORKLOAD...
	local workload
	for workload in "${@:2}"; do
		count_daemon_calls "$1" "$workload"
		note_profile "$1" "$workload"
	done
}
