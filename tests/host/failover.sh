#!/bin/bash
# Paths, outages, identity, reservations and growth, as seen through the daemon.
# host: alone
# shellcheck source=tests/lib/suite.sh
. "$(dirname "$0")/../lib/suite.sh"
# shellcheck source=tests/lib/target.sh
. "$SOURCE/tests/lib/target.sh"
# shellcheck source=tests/lib/daemon.sh
. "$SOURCE/tests/lib/daemon.sh"

QUICK=(--ping-interval 200ms --ping-timeout 500ms --no-discover-paths)

path_is() { # VOLUME INDEX STATE_REGEX
	[[ $(volume_field "$1" ".paths[$2].state") =~ ^($3)$ ]]
}

path_has_carried_more_than() { # VOLUME INDEX COMMANDS
	(($(volume_field "$1" ".paths[$2].commands") > $3))
}

relay_is_listening() {
	RELAY_PORT=$(ss -Hltnp | sed -n "s/.*127.0.0.1:\([0-9]*\) .*pid=$RELAY,.*/\1/p")
	[[ $RELAY_PORT ]]
}

# A second way to the target, which can fall silent as a pulled cable does.
relay_start() {
	setsid socat TCP-LISTEN:0,bind=127.0.0.1,fork,nodelay "TCP:127.0.0.1:$TARGET_PORT,nodelay" \
		3>&- &
	RELAY=$!
	defer kill -KILL -- -$RELAY
	wait_until 5 relay_is_listening
}

test_a_silent_path_only_pauses_verified_writes() {
	target_start disk.img --size 16M
	relay_start
	daemon_use
	attach_socket db "$TARGET_URL" --portal "127.0.0.1:$RELAY_PORT" "${QUICK[@]}"
	wait_until 5 volume_is db up
	timeout 60 fio --name verify --ioengine nbd --uri "nbd+unix:///?socket=$WORK/db.sock" \
		--rw randwrite --bsrange 4k-64k --iodepth 16 --size 16M --verify crc32c \
		--verify_backlog 64 --verify_fatal 1 --time_based --runtime "$(scaled 2 20)" > fio.out &
	local writer=$!
	wait_until 5 path_has_carried_more_than db 1 50
	kill -STOP -- -$RELAY
	wait_until 5 volume_is db degraded
	assert_exit 1 . iser-attach status db --check
	kill -CONT -- -$RELAY
	wait $writer || fail "$(< fio.out)"
	wait_until 10 path_is db 1 'up|held'
	assert_equal "$(iser-attach stats db --json | jq '.errors == 0 and .reconnects > 0')" true
	assert_match "$(iser-attach events db)" "$RELAY_PORT"
}

test_a_disabled_path_carries_nothing_and_the_last_is_refused() {
	target_start disk.img --size 16M
	relay_start
	daemon_use
	attach_socket db "$TARGET_URL" --portal "127.0.0.1:$RELAY_PORT" --no-discover-paths
	wait_until 5 volume_is db up
	iser-attach path disable db "127.0.0.1:$TARGET_PORT"
	path_is db 0 disabled
	local before
	before=$(volume_field db '.paths[0].commands')
	socket_io db 'write -P 3 0 8M' 'read -P 3 0 8M'
	assert_equal "$(volume_field db '.paths[0].commands')" "$before"
	assert_exit 7 . iser-attach path disable db "127.0.0.1:$RELAY_PORT"
	assert_exit 6 . iser-attach path disable db 127.0.0.1:1
	iser-attach path enable db "127.0.0.1:$TARGET_PORT"
	wait_until 5 path_is db 0 up
}

has_waiting_io() {
	(($(volume_field db .waiting_requests) > 0))
}

test_the_no_path_timeout_can_be_set_in_an_outage() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL"
	target_crash
	socket_io db 'read 0 4k' &
	local reader=$!
	wait_until 5 has_waiting_io
	assert_exit 2 . iser-attach status db --check
	iser-attach set db no-path-timeout=100ms
	wait_until 5 process_is_gone $reader
	if wait $reader; then fail 'a read succeeded with no target'; fi
	volume_is db failed
	assert_exit 1 'cannot flush.*--force' iser-attach detach db
	target_start_again
	wait_until 10 volume_is db up
	socket_io db 'write -P 1 0 4k' 'read -P 1 0 4k'
}

test_a_forced_detach_ends_waiting_io() {
	target_start disk.img --size 4M
	daemon_use
	attach_socket db "$TARGET_URL"
	target_crash
	socket_io db 'write 0 4k' &
	local writer=$!
	wait_until 5 has_waiting_io
	assert_exit 7 'qemu-io' iser-attach detach db
	timeout 10 iser-attach detach db --force
	if wait $writer; then fail 'a write was acknowledged with no target'; fi
	assert_equal "$(volume_names)" ''
}

test_a_swapped_lun_gets_no_write_even_after_a_restart() {
	target_start disk.img --size 4M --serial FIRST
	daemon_use
	attach_socket db "$TARGET_URL" --no-path-timeout 500ms
	target_crash
	target_start other.img --size 4M --serial SECOND --listen "127.0.0.1:$TARGET_PORT"
	iser-attach restart
	if socket_io db 'write -P 1 0 4k'; then fail 'the write was acknowledged'; fi
	wait_until 5 path_is db 0 refused
	assert_match "$(iser-attach status db)" 'SECOND|another disk'
	cmp -n 4M other.img /dev/zero
}

as_host_b() {
	ISER_ATTACH_STATE_DIR=$WORK/state-b ISER_ATTACH_RUNTIME_DIR=$WORK/run-b "$@"
}

reservation_is() {
	[[ $(volume_field a .reservation) == "$1" ]]
}

test_a_preempted_host_fails_and_never_takes_the_lun_back() {
	target_start disk.img --size 4M
	daemon_use
	defer as_host_b daemon_end
	local a=(a "$TARGET_URL" --exclusive --preempt --initiator-name iqn.2026-01.com.example:a)
	local b=(b "$TARGET_URL" --exclusive --initiator-name iqn.2026-01.com.example:b) key
	attach_socket "${a[@]}"
	iser-attach restart
	wait_until 5 reservation_is held
	key=$(volume_field a .reservation_key)
	assert_exit 7 "${key#0x}" as_host_b attach_socket "${b[@]}"
	as_host_b attach_socket "${b[@]}" --preempt
	socket_io b 'write -P 2 0 4k'
	if socket_io a 'write -P 1 0 4k'; then fail 'the preempted host wrote'; fi
	daemon_crash
	wait_until 5 reservation_is lost
	assert_exit 7 'lost its reservation' attach_socket "${a[@]}"
	iser-attach detach a
	socket_io b 'read -P 2 0 4k' 'write -P 3 0 4k'
	assert_equal "$(as_host_b volume_field b .reservation)" held
}

test_growth_is_applied_and_saved_and_a_shrink_is_not() {
	needs_fuse
	target_start disk.img --size 4M
	daemon_use
	iser-attach "$TARGET_URL" --name db --fuse luns --rdma soft
	truncate -s 8M disk.img
	kill -HUP "$TARGET_PID"
	wait_until 5 grep -qE 'gr[eo]w' "$TARGET_LOG"
	dd if=luns/db of=/dev/null count=1 status=none
	wait_until 5 has_size luns/db $((8 << 20))
	assert_equal "$(jq .disk.size_bytes state/volumes/db.json)" $((8 << 20))

	target_stop
	truncate -s 6M disk.img
	target_start disk.img --listen "127.0.0.1:$TARGET_PORT"
	iser-attach restart
	wait_until 5 eval 'iser-attach events db --json | grep -q alarm'
	assert_equal "$(volume_field db .shrunk_to_bytes)" $((6 << 20))
	has_size luns/db $((8 << 20))
	truncate -s 12M disk.img
	kill -HUP "$TARGET_PID"
	wait_until 5 grep -qE 'gr[eo]w' "$TARGET_LOG"
	iser-attach rescan db
	has_size luns/db $((12 << 20))
}

run_tests "$@"
