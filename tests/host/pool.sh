#!/bin/bash
# iser-target's pool, through its socket and our initiator. Reflinks are in the lab's suite.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/faults.sh"
. "$(dirname "$0")/../lib/pool.sh"

# The libraries that these tests preload come before a sanitizer's.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0
A=iqn.2026-12.example.test:a B=iqn.2026-12.example.test:b

as() { # INITIATOR COMMAND ARGUMENT...
	iser-attach "${@:2}" --initiator-name "$1" --rdma soft
}

serials_seen_by() { # INITIATOR
	as "$1" discover --json "127.0.0.1:$TARGET_PORT" | jq -c '[.. | .serial? // empty] | sort'
}

assert_sees_no_disk() { # INITIATOR
	assert_exit 6 'it has no disk for us' as "$1" discover "127.0.0.1:$TARGET_PORT"
}

refuses_to_start() { # STATUS REGEX ARGUMENT...
	assert_exit "$1" "$2" timeout 5 iser-target --rdma soft --listen 127.0.0.1:0 "${@:3}"
}

test_a_disk_is_made_masked_grown_and_deleted() {
	local url before
	pool_start new/pool
	assert_equal "$(stat -c %a "$POOL_SOCKET")" 600
	assert_equal "$(pool_get . list)" '[]'
	assert_equal "$(pool_get . list-snapshots)" '[]'
	assert_sees_no_disk $A
	assert_equal "$(pool_get '[.abilities[0], .free_bytes > 0]' describe)" '["grow",true]'

	assert_equal "$(pool_get 'del(.serial)' create name=db size_bytes=4M)" \
		"{\"name\":\"db\",\"size_bytes\":4194304,\"url\":\"$TARGET_BASE/0\",\"portals\":[],\"initiators\":[]}"
	assert_equal "$(pool_ask create name=db size_bytes=8M)" "$(pool_ask show name=db)"
	assert_equal "$(stat -c '%s %b' new/pool/disks/db/data)" '4194304 0'
	url=$TARGET_BASE/0
	assert_exit 6 'LUN' as $A cat "$url"
	pool_do allow name=db "initiator=${A^^}"
	assert_equal "$(pool_get .initiators allow name=db initiator=$A)" "[\"${A^^}\"]"
	assert_equal "$(serials_seen_by $A)" "$(pool_get '[.serial]' show name=db)"
	assert_sees_no_disk $B
	head -c 4M /dev/urandom > source.img
	as $A copy source.img "$url"
	assert_exit 6 'LUN' as $B cat "$url"

	assert_equal "$(pool_get .size_bytes grow name=db size_bytes=6M)" 6291456
	assert_equal "$(pool_get .size_bytes grow name=db size_bytes=1M)" 6291456
	before=$(pool_ask list)
	target_crash
	pool_start_again
	assert_equal "$(pool_ask list)" "$before"
	truncate -s 6M source.img
	as $A cat "$url" | cmp - source.img

	assert_equal "$(pool_get .initiators deny name=db initiator=$A)" '[]'
	assert_exit 6 'LUN' as $A cat "$url"
	assert_equal "$(pool_get .size_bytes grow name=db size_bytes=5368709121)" 5368713216
	assert_equal "$(pool_get . delete name=db)" '{}'
	assert_equal "$(pool_get . delete name=db)" '{}'
	target_stop
	assert_equal "$(cd new/pool && find . ! -type d | sort | xargs)" './luns.json ./pool.lock'
	pool_start_again
	assert_equal "$(pool_disk db 1M $A)" "$TARGET_BASE/1"
	[[ $before != *$(pool_get .serial show name=db)* ]] || fail 'the serial was used again'
	as $A cat "$TARGET_BASE/1" | cmp - <(head -c 1M /dev/zero)
}

test_bad_requests_are_refused_and_change_nothing() {
	local text name size
	pool_start pool
	pool_do create name=db size_bytes=1M
	for text in '' '[]' '{"version":1' '{"command":"list"}' '{"version":1,"command":7}' \
		'{"version":1,"command":"create","name":"x","size_bytes":"1M"}' \
		'{"version":1,"command":"show","name":"db\u0000"}'; do
		assert_match "$(pool_send <<< "$text")" '"reason":"invalid"'
	done
	assert_match "$(printf '%66000s\n' '' | pool_send)" '"invalid".*longer than the limit'
	assert_match "$(pool_send <<< '{"version":2,"command":"list"}')" '"unsupported".*version 1'
	pool_refuses unsupported 'no command' shrink
	for name in '' ../db Db -db "$(printf %065d 0)"; do
		pool_refuses invalid 'name must be' create "name=$name" size_bytes=1M
	done
	for size in 0 -1; do pool_refuses invalid size_bytes create name=x size_bytes=$size; done
	pool_refuses invalid 'not both' create name=x size_bytes=1M from_disk=db from_snapshot=s
	pool_refuses invalid initiator allow name=db
	pool_refuses invalid 'control character' allow name=db 'initiator=a\nb'
	for text in show grow allow deny; do
		pool_refuses not-found 'no disk named x' $text name=x size_bytes=1M initiator=$A
	done
	pool_refuses out-of-range 'cannot hold' create name=x size_bytes=9223372036854775807
	prlimit --pid "$TARGET_PID" --fsize=1073741824
	pool_refuses out-of-range 'cannot hold' create name=x size_bytes=2G
	pool_refuses out-of-range 'cannot hold' grow name=db size_bytes=2G
	assert_equal "$(pool_get 'map([.name, .size_bytes, .initiators])' list)" '[["db",1048576,[]]]'
	assert_equal "$(ls -A pool/unfinished)" ''
}

test_options_portals_and_strangers() {
	iser-target --make-pool pool
	refuses_to_start 2 'only its own disks' --pool pool disk.img
	refuses_to_start 2 'are for files' --pool pool --size 1G
	refuses_to_start 2 'need --pool' disk.img --advertise 192.0.2.2
	refuses_to_start 2 'add --advertise' --pool pool --listen 0.0.0.0:0
	refuses_to_start 2 'nothing can connect' --pool pool --advertise 0.0.0.0
	mkdir unmounted
	refuses_to_start 6 'mount its filesystem' --pool unmounted
	rmdir unmounted
	pool_start pool --pool-socket ask --advertise 192.0.2.2 --advertise '[2001:db8::2]:3261' --name $B
	POOL_SOCKET=ask
	assert_equal "$(pool_get '[.url, .portals]' create name=db size_bytes=1M)" \
		"[\"iser://192.0.2.2/$B/0\",[\"[2001:db8::2]:3261\"]]"
	refuses_to_start 7 'another iser-target serves the pool' --pool pool
	((EUID == 0)) || skip 'only root can ask as another user'
	chmod 711 .
	chmod 666 ask
	assert_match "$(setpriv --reuid 65534 socat -u UNIX-CONNECT:ask -)" '"failed".*only root'
}

test_a_full_pool_without_reflinks_says_so_and_can_delete() {
	mkdir small
	mount -t tmpfs -o size=1M pool small || skip 'it cannot mount a tmpfs'
	defer umount -l "$WORK/small"
	pool_start small
	pool_do create name=db size_bytes=8M
	pool_refuses unsupported 'XFS or Btrfs' snapshot name=s disk=db
	pool_refuses unsupported 'XFS or Btrfs' create name=x size_bytes=8M from_disk=db
	dd if=/dev/urandom of=small/disks/db/data bs=4K conv=notrunc 2> /dev/null && fail 'it never filled'
	assert_equal "$(pool_get . describe)" '{"abilities":["grow"],"free_bytes":0}'
	pool_refuses no-space 'No space' create name=x size_bytes=1M
	pool_refuses no-space 'No space' allow name=db initiator=$A
	target_crash
	pool_start_again
	pool_do delete name=db
	assert_equal "$(pool_disk x 1M $A)" "$TARGET_BASE/1"
}

test_a_kill_at_any_step_is_mended_by_repeating_the_request() {
	local step reply kills=0 fatal stride
	stride=$(scaled 5 1)
	cc -D_GNU_SOURCE -shared -fPIC -o fatal-sync.so "$SOURCE/tests/support/target/fatal_sync.c"
	for ((fatal = 1; fatal == kills * stride + 1; fatal += stride)); do
		FATAL_SYNC=$fatal LD_PRELOAD=$WORK/fatal-sync.so pool_start pool
		for step in 'create []' "allow [\"$A\"]" 'deny []' 'delete null'; do
			reply=$(pool_ask "${step% *}" name=db size_bytes=1M initiator=$A) || true
			if [[ ! $reply ]]; then
				wait "$TARGET_PID" || kills=$((kills + 1))
				pool_start pool
				assert_equal "$(find pool -name '.new-*' -o -path '*/unfinished/*')" ''
				reply=$(pool_ask "${step% *}" name=db size_bytes=1M initiator=$A)
			fi
			[[ $step == delete* && $reply == *'"result":{}'* ||
				$reply == *'"size_bytes":1048576,'*"\"initiators\":${step#* }"* ]] ||
				fail "after a kill at sync $fatal, ${step% *} gave $reply"
		done
		assert_equal "$(find pool -mindepth 2)" ''
		target_stop
	done
	((kills * stride >= 15)) || fail "only $kills steps were tried"
}

# store_disk NAME LUN   in version 1 of the format
store_disk() {
	mkdir -p "pool/disks/$1"
	printf '%-4096s' "$1" > "pool/disks/$1/data"
	echo "{\"version\": 1, \"serial\": \"s-$1\", \"initiators\": [\"$A\"], \"from_snapshot\": \"old\",
		\"lun\": $2}" > "pool/disks/$1/record.json"
}

test_stored_records_are_read_and_damaged_ones_stop_the_start() {
	store_disk db 7
	mkdir -p pool/snapshots/old
	cp pool/disks/db/data pool/snapshots/old
	echo '{"version": 1, "disk": "gone", "time": 1798761600}' > pool/snapshots/old/record.json
	jq -n '{version: 1, history: ([7, 300, 2] + ([range(16384)] - [7, 300, 2]))}' > pool/luns.json
	pool_start pool
	assert_equal "$(pool_get '[.url, .serial, .from_snapshot]' show name=db)" "[\"$TARGET_BASE/7\",\"s-db\",\"old\"]"
	assert_equal "$(pool_get . list-snapshots)" '[{"name":"old","size_bytes":4096,"disk":"gone","time":1798761600}]'
	assert_equal "$(pool_disk x 1M $A)" "$TARGET_BASE/300"
	pool_do delete name=x
	assert_equal "$(pool_disk x 1M $A)" "$TARGET_BASE/2"
	target_stop

	store_disk twin 7
	refuses_to_start 1 'db and twin both have LUN 7' --pool pool
	store_disk twin 16384
	refuses_to_start 1 'twin/record.json is damaged' --pool pool
	echo '{"version": 2}' > pool/disks/twin/record.json
	refuses_to_start 2 'later release' --pool pool
	rm pool/disks/twin/record.json
	refuses_to_start 1 'twin/record.json is missing' --pool pool
	store_disk twin 8
	echo '{' > pool/disks/twin/data.reservations
	refuses_to_start 1 'data.reservations is damaged' --pool pool
	rm pool/disks/twin/data*
	refuses_to_start 1 'twin/data is missing' --pool pool
	echo '{"version": 1, "history": [1, 1]}' > pool/luns.json
	refuses_to_start 1 'luns.json is damaged' --pool pool
}

test_hundreds_of_disks_and_requests_side_by_side() {
	local lun jobs=()
	mkdir -p pool/disks/d{0..299}
	mkdir() { :; }
	for lun in {0..299}; do store_disk "d$lun" "$lun"; done
	ulimit -Sn 256
	pool_start pool
	for lun in {0..19}; do
		pool_disk "new$((lun / 2))" 1M "$B$lun" > /dev/null &
		jobs+=($!)
	done
	for lun in "${jobs[@]}"; do wait "$lun"; done
	assert_equal "$(pool_get '[(map(.url) | unique | length), (map(.initiators[]) | length)]' list)" '[310,320]'
	assert_equal "$(serials_seen_by $A | jq length)" 300
	assert_equal "$(as $A cat --length 4 "$TARGET_BASE/299")" d299
}

test_deny_and_delete_wait_for_a_write_on_the_disk() {
	local command gate
	build_gated_disk
	LD_PRELOAD=$WORK/gated-disk.so pool_start pool
	daemon_use
	for command in deny delete; do
		attach_socket $command "$(pool_disk $command 1M $A)" --initiator-name $A --no-path-timeout 200ms
		gate=pool/disks/$command/data.gate
		: > $gate
		in_background socket_io $command 'write -f -P 1 0 4k'
		wait_until 10 test -s $gate
		in_background pool_ask $command name=$command initiator=$A > reply
		pool_disk other 1M $B
		sleep 0.3
		assert_equal "$(< reply)" ''
		if [[ ${LONG:-} ]]; then
			job_finish "$JOB"
			assert_match "$(< reply)" '"reason":"busy"'
			in_background pool_ask $command name=$command initiator=$A > reply
		fi
		rm $gate
		job_finish "$JOB"
		assert_match "$(< reply)" '"result"'
		assert_exit 1 '' socket_io $command 'write -P 2 0 4k'
	done
	cmp -n 4K pool/disks/deny/data <(letters '\1')
	target_stop
}

test_a_reservation_outlasts_deny_and_a_kill_and_goes_with_its_disk() {
	local url
	pool_start pool
	daemon_use
	url=$(pool_disk db 1M $A)
	attach_socket db "$url" --initiator-name $A --exclusive
	pool_do allow name=db initiator=$B
	pool_do deny name=db initiator=$A
	daemon_kill
	rm -r state/volumes
	assert_match "$(as $B reservation show "$url")" $A
	target_crash
	pool_start_again
	assert_match "$(as $B reservation show "$url")" $A
	pool_do delete name=db
	attach_socket new "$(pool_disk db 1M $B)" --initiator-name $B --exclusive
	socket_io new 'write 0 4k'
}

keep_writing() {
	local round
	for ((round = 0; ; round++)); do
		socket_io db {write,read}" -P $((round % 256)) "{0..15}"00k 64k" || return
		[[ ! -e enough ]] || return 0
	done
}

test_a_busy_volume_is_undisturbed_while_others_come_and_go() {
	local round logins
	pool_start pool
	daemon_use
	attach_socket db "$(pool_disk db 4M $A)" --initiator-name $A --exclusive
	in_background keep_writing
	for round in $(seq "$(scaled 4 200)"); do
		attach_socket guest "$(pool_disk guest 1M $A)" --initiator-name $A --exclusive
		socket_io guest 'read -P 0 0 1M' 'write 0 1M'
		iser-attach detach guest
		pool_do deny name=guest initiator=$A
		pool_do delete name=guest
	done
	touch enough
	job_finish "$JOB"
	logins=$(grep -c 'logged in$' "$TARGET_LOG")
	assert_equal "$logins $(volume_field db .state)" '1 up'
	assert_equal "$(event_messages db state) $(event_messages db path | wc -l)" 'up 1'
	pool_do grow name=db size_bytes=8M
	socket_io db 'read 0 4k'
	wait_until 5 volume_shows db '.size_bytes == 8388608'
}

run_tests "$@"
