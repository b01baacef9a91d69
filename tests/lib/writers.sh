# shellcheck shell=bash
# Every way to open a LUN for writing, behind the same calls. Source this after faults.sh.
# A KIND is daemon, foreground, run or copy. One writer is open at a time, as the volume w.

# writer_open KIND URL [OPTION...]
writer_open() {
	local options=(--rdma soft --no-discover-paths "${@:3}") front=(--socket "$WORK/w.sock")
	WRITER_KIND=$1
	rm -f w.sock w.pipe
	mkfifo w.pipe
	case $1 in
	daemon) iser-attach "$2" --name w "${front[@]}" "${options[@]}" > /dev/null ;;
	foreground) in_background iser-attach "$2" --foreground "${front[@]}" "${options[@]}" ;;
	run) in_background iser-attach run "$2" "${front[@]}" "${options[@]}" -- \
		timeout 60 sh -c 'read -r _ < w.pipe' ;;
	copy) in_background iser-attach copy - "$2" "${options[@]}" <> w.pipe ;;
	esac
	WRITER=${JOB:-}
	[[ $1 == copy ]] || wait_until 10 test -S w.sock
	[[ $1 != run ]] || defer writer_end_command
}

writer_end_command() {
	echo 1<> "$WORK/w.pipe"
}

# writer_begin_write LETTER   to block 0, without waiting for it
writer_begin_write() {
	if [[ $WRITER_KIND == copy ]]; then
		# It gathers its input into requests of this size.
		timeout 20 cat <(letters "$1" 128) > w.pipe
	else
		ask_in_background w.log w "write 0 1 $1"
	fi
}

# With no chance to finish its writes.
writer_abort() {
	if [[ $WRITER_KIND == daemon ]]; then
		iser-attach detach --force w
	else
		job_kill "$WRITER"
		writer_end_command
	fi
}

# write_once KIND URL LETTER [OPTION...]   opens the LUN, writes block 0, and ends cleanly
write_once() {
	local options=(--rdma soft --no-discover-paths "${@:4}") status=0
	local socket=$WORK/once.sock steps=("write 0 1 $3" flush)
	case $1 in
	daemon)
		iser-attach "$2" --name once --socket "$socket" "${options[@]}" || return
		ask once "${steps[@]}" || return
		iser-attach detach once
		;;
	foreground)
		in_background iser-attach "$2" --foreground --socket "$socket" "${options[@]}"
		local server=$JOB
		wait_until 10 serves_or_has_ended "$socket" "$server"
		[[ ! -S $socket ]] || { ask once "${steps[@]}" && kill "$server"; } || status=$?
		job_finish "$server" && return $status
		;;
	run)
		timeout 20 iser-attach run "$2" --socket "$socket" "${options[@]}" -- \
			"$FAULTS/scripted-client" {} "${steps[@]}"
		;;
	copy)
		letters "$3" > block
		timeout 20 iser-attach copy block "$2" "${options[@]}"
		;;
	esac
}

serves_or_has_ended() { # SOCKET PID
	[[ -S $1 ]] || process_is_gone "$2"
}

# hold_a_write COMMAND...   the network fails as the block of O that COMMAND writes is on its way
hold_a_write() {
	local before
	before=$(relay_count ' held$')
	relay_order outage O
	"$@"
	wait_until 20 relay_has_seen ' held$' $((before + 1))
}

# leave_a_late_write KIND [OPTION...]   its writer is gone, and blocks of O are in the relay
leave_a_late_write() {
	if [[ $1 == copy ]]; then
		# One block, as only a small write travels with its command.
		letters O > late
		hold_a_write in_background iser-attach copy late "${RELAYED[1]}" --rdma soft "${@:2}"
		job_kill "$JOB"
	else
		writer_open "$1" "${RELAYED[1]}" "${@:2}"
		# Several, since a unit attention refuses one on each connection by luck.
		ask w 'start write '{1..8}' 1 I' > /dev/null
		hold_a_write ask_in_background w.log w 'start write '{7..0}' 1 O'
		writer_abort
	fi
	relay_order admit
}

# After a successor has written N to block 0.
assert_the_late_write_is_fenced() {
	assert_block 1 0 N
	head -c 32K disk1.img > acknowledged
	relay_release
	cmp -n 32K acknowledged disk1.img || fail 'a late write has landed'
}
