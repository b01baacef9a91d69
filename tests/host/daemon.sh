#!/bin/bash
# The daemon: attaching, finding and detaching volumes, and its control socket.
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"
# shellcheck source=tests/lib/tgtd.sh
. "$SOURCE/tests/lib/tgtd.sh"

test_attach_is_safe_to_repeat_and_lists_a_difference() {
	target_start disk.img --size 16M --name iqn.2026-01.com.example:db
	daemon_use
	local attach=(iser-attach "$TARGET_URL" --socket "$WORK/db.sock" --rdma soft) first second
	"${attach[@]}" > first.out &
	first=$!
	"${attach[@]}" > second.out &
	second=$!
	wait $first
	wait $second
	assert_equal "$(cat first.out second.out)" "$WORK/db.sock"$'\n'"$WORK/db.sock"
	assert_equal "$(volume_names)" db-0
	assert_exit 2 'db-0 is already attached.*read-only' "${attach[@]}" --read-only
	assert_exit 7 . attach_socket writer "$TARGET_URL"
	attach_socket reader "$TARGET_URL" --read-only
	socket_io db 'write -P 7 4k 8k'
	assert_equal "$(od -An -tu1 -j 4096 -N 1 disk.img | tr -d ' ')" 7

	assert_equal "$(volume_field "$WORK/db.sock" .name)" db-0
	ln -s reader.sock alias
	assert_equal "$(volume_field ./alias .name)" reader
	assert_exit 2 'several volumes.*db-0 reader' iser-attach status "$TARGET_URL"
	assert_exit 6 'did you mean reader' iser-attach detach raeder
	iser-attach detach reader
	iser-attach detach "$TARGET_URL"
	assert_equal "$(volume_names)" ''
	assert_equal "$(find . -name '*.sock' ! -name control.sock)" ''
	assert_equal "$(ls -A state/volumes)" ''
}

test_a_url_with_no_lun_attaches_every_disk_or_none() {
	needs_fuse
	target_start a.img b.img c.img --size 4M --name iqn.2026-01.com.example:set
	daemon_use
	mkdir luns
	echo mine > luns/set-1
	assert_exit 7 'LUN 1.*already exists' iser-attach "$TARGET_BASE" --fuse luns --rdma soft
	assert_equal "$(volume_names)" ''
	assert_equal "$(ls luns)" set-1
	assert_equal "$(ls -A state/volumes)" ''
	rm luns/set-1
	assert_equal "$(iser-attach "$TARGET_BASE" --fuse luns --rdma soft | xargs)" \
		"$WORK/luns/set-0 $WORK/luns/set-1 $WORK/luns/set-2"
	assert_equal "$(volume_field luns/set-2 .url)" "${TARGET_URLS[2]}"

	exec 5< luns/set-1
	assert_exit 7 "1 of 3 volumes failed: set-1.*process" iser-attach detach "$TARGET_BASE"
	assert_equal "$(volume_names)" set-1
	assert_exit 0 'by force' iser-attach detach set-1 --force
	exec 5<&-
	assert_equal "$(matches -c "$WORK" /proc/mounts)" 0
}

test_a_failed_attach_leaves_nothing_behind() {
	echo the-right-secret > right
	echo the-wrong-secret > wrong
	target_start disk.img --size 4M --chap-user db --chap-secret-file right
	daemon_use
	local chap=(--chap-user db --chap-secret-file right)
	assert_exit 4 . attach_socket db "$TARGET_URL" --chap-user db --chap-secret-file wrong
	assert_exit 6 . attach_socket db "$TARGET_BASE/9" "${chap[@]}"
	echo mine > db.sock
	assert_exit 2 db.sock attach_socket db "$TARGET_URL" "${chap[@]}"
	assert_equal "$(volume_names)" ''
	assert_equal "$(ls -A state/volumes)" ''
	assert_equal "$(< db.sock)" mine
	assert_equal "$(ss -Htn state established "dport = :$TARGET_PORT")" ''
}

# As LIO seems to refuse over Soft-RoCE: discovery is answered, and any other login is hung up on.
test_a_hangup_at_login_is_explained_by_discovery() {
	local port url
	tgtd_start
	port=$(free_port) url=iscsi://127.0.0.1:$port/$TGT_IQN
	cat > doorman <<- EOF
		first=\$(mktemp -p .) && dd bs=8K count=1 status=none > "\$first"
		grep -qa SessionType=Discovery "\$first" || exit 0
		cat "\$first" - | socat - TCP:127.0.0.1:$TGT_PORT
	EOF
	socat "TCP-LISTEN:$port,bind=127.0.0.1,fork" 'EXEC:sh doorman' 3>&- &
	defer kill $!
	wait_until 5 is_listening "$port"
	daemon_use
	assert_exit 5 'lists the target but hangs up' attach_socket db "$url/1"
	assert_exit 6 "nearest that the portal lists is $url/1" iser-attach cat "${url}x/1"
}

extent_at() { # OFFSET
	echo "{\"version\":1,\"command\":\"extent\",\"volume\":\"db\",\"offset\":$1}" | control_send |
		jq -c '.result // .error.code'
}

test_extents_tell_holes_from_data() {
	target_start disk.img --size 1T
	daemon_use
	attach_socket db "$TARGET_URL"
	assert_equal "$(extent_at 0)" "{\"length\":$((1 << 40)),\"hole\":true}"
	socket_io db 'write 600G 1M'
	assert_equal "$(extent_at 1)" "{\"length\":$(((600 << 30) - 1)),\"hole\":true}"
	assert_equal "$(extent_at $((600 << 30)))" "{\"length\":$((1 << 20)),\"hole\":false}"
	assert_equal "$(extent_at $((1 << 40))) $(extent_at -1) $(extent_at '"0"')" '2 2 2'
}

test_reports_start_no_daemon() {
	assert_equal "$(iser-attach list --json | jq -c .)" '[]'
	assert_exit 6 . iser-attach status db
	iser-attach shutdown
	[[ ! -e run/daemon.pid ]] || fail 'a daemon was started'
}

refusal() {
	control_send | jq -r '.error | "\(.code) \(.message)"'
}

test_bad_requests_get_errors_and_the_daemon_goes_on() {
	daemon_use
	iser-attachd --background
	local pid
	pid=$(daemon_pid)
	assert_exit 7 'another daemon' iser-attachd
	assert_match "$(refusal <<< '{"chap-secret": hunter2}')" '^2 [^2]*not a JSON object'
	assert_match "$(refusal <<< '[1]')" '^2 .*not a JSON object'
	assert_match "$(refusal <<< '{"version":2,"command":"list"}')" '^2 .*"version": 1'
	assert_match "$(refusal <<< '{"version":1,"command":"lsit"}')" '^2 .*no command "lsit"'
	assert_match "$(refusal <<< '{"version":1,"command":"status"}')" '^2 "volume" must be'
	assert_match "$(refusal <<< '{"version":1,"command":"detach","volume":"a","froce":true}')" \
		'^2 .*no field "froce"'
	assert_match "$(refusal <<< '{"version":1,"command":"attach","options":{}}')" '^2 '
	assert_match "$(head -c 70000 /dev/zero | tr '\0' ' ' | refusal)" '^2 .*limit of 65536'
	assert_equal "$(printf '{"version":1,"command":"list"}' | control_send)" \
		'{"version":1,"result":[]}'
	assert_equal "$(daemon_pid)" "$pid"
}

test_silent_clients_are_dropped_and_hold_nobody_up() {
	daemon_use
	iser-attachd --background
	local client clients=()
	for _ in {1..70}; do
		timeout 30 socat -u UNIX-CONNECT:run/control.sock - >> replies &
		clients+=($!)
	done
	sleep 1
	assert_equal "$(timeout 10 iser-attach list --json | jq -c .)" '[]'
	for client in "${clients[@]}"; do wait "$client"; done
	assert_equal "$(grep -c 'no whole line came within 5 s' replies)" 70
}

as_nobody() {
	setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}

# The checkout may be in a home directory that others cannot enter.
share_programs() {
	((EUID == 0)) || skip 'only root can act as another user'
	chmod 755 "$WORK"
	mkdir bin
	cp "$BUILD"/iser-attach "$BUILD"/iser-attachd bin
}

test_other_users_are_refused() {
	share_programs
	daemon_use
	iser-attachd --background
	assert_equal "$(stat -c %a run/control.sock)" 600
	assert_exit 8 'belongs to another user' as_nobody bin/iser-attach list
	chmod 666 run/control.sock
	assert_exit 8 'serves only user 0' as_nobody bin/iser-attach shutdown
	kill -0 "$(daemon_pid)"
}

test_it_serves_with_no_capability_and_8_mib_of_locked_memory() {
	share_programs
	target_start disk.img --size 16M
	daemon_use
	chown 65534 .
	ulimit -l 8192
	as_nobody bin/iser-attach "$TARGET_URL" --name db --socket db.sock --rdma soft \
		--initiator-name iqn.2026-01.com.example:nobody
	assert_match "$(< "/proc/$(daemon_pid)/status")" 'CapEff:.0{16}'
	socket_io db 'write -P 9 0 4M'
	as_nobody bin/iser-attach restart
	socket_io db 'read -P 9 0 4M'
}

# Counts copies in the daemon's writable memory, leaving out the data buffers.
copies_in_memory() { # TEXT
	local pid range first last
	pid=$(daemon_pid)
	awk '$2 == "rw-p" { print $1 }' "/proc/$pid/maps" | while read -r range; do
		first=$((0x${range%-*} / 4096)) last=$((0x${range#*-} / 4096))
		((last - first >= 8192)) || dd if="/proc/$pid/mem" bs=4096 skip=$first \
			count=$((last - first)) status=none 2> /dev/null || true
	done | matches -aoF "$1" | wc -l
}

test_no_secret_stays_in_memory_after_a_detach() {
	needs_no_emulator "keeps the processor's registers in the memory that is searched"
	((EUID == 0)) || skip "only root can read the daemon's memory"
	echo a-long-secret-text-4711 > secret
	target_start disk.img --size 4M --chap-user db --chap-secret-file secret
	daemon_use
	local step
	for step in list restart; do
		attach_socket db "$TARGET_URL" --chap-user db --chap-secret-file secret --persist
		iser-attach $step
		iser-attach reload
		grep -q libasan "/proc/$(daemon_pid)/maps" && skip 'the sanitizer keeps freed memory'
		(($(copies_in_memory text-4711) > 0)) || fail 'the search finds nothing'
		iser-attach detach db --forget
		assert_equal "$step $(copies_in_memory text-4711)" "$step 0"
	done
}

context_switches() {
	awk '/ctxt_switches/ { sum += $2 } END { print sum }' "/proc/$(daemon_pid)"/task/*/status
}

test_it_is_small_idle_and_without_spare_privilege() {
	target_start disk.img --size 64M
	daemon_use
	attach_socket db "$TARGET_URL"
	socket_io db 'write 0 32M' 'read 0 32M'
	local pid resident_kib switches effective
	pid=$(daemon_pid)
	resident_kib=$(awk '/^VmHWM/ { print $2 }' "/proc/$pid/status")
	sleep 0.2
	switches=$(context_switches)
	sleep 0.5
	switches=$(($(context_switches) - switches))
	report "at most $resident_kib KiB resident; $switches wake-ups in half an idle second"
	((switches <= 3)) || fail "it woke $switches times"
	grep -q libasan "/proc/$pid/maps" || ((resident_kib <= 96 * 1024)) || fail 'too large'
	((EUID == 0)) || return 0
	# CHOWN, DAC_OVERRIDE, FOWNER, NET_ADMIN, IPC_LOCK, SYS_PTRACE, SYS_ADMIN and MKNOD
	effective=0x$(awk '/^CapPrm/ { print $2 }' "/proc/$pid/status")
	assert_equal $((effective & ~0x828500b)) 0
}

run_tests "$@"
