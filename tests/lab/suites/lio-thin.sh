#!/bin/bash
# The back end for LIO on LVM thin, with iser-attach as the initiator on Soft-RoCE.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"
. "$(dirname "$0")/../lio-thin.sh"

A=iqn.2026-12.example.lab:node-a B=iqn.2026-12.example.lab:node-b
CONTROLLER=iqn.2026-12.example.lab:controller
SECRET=a-secret-for-the-lab
MIB=1048576

set_up() { # [POOL_MEBIBYTES]
	[[ -e /usr/sbin/thin_check ]] || skip "it needs thin-provisioning-tools"
	defer lio_thin_down
	lio_thin_up "${1:-64}" lab $SECRET
	(umask 077 && echo $SECRET > secret)
	local name
	for name in $A $B $CONTROLLER; do
		mkdir -p "${name##*:}/etc"
		echo "InitiatorName=$name" > "${name##*:}/etc/initiatorname.iscsi"
		defer on "$name" stop_node
	done
}

on() { # INITIATOR COMMAND...
	local home=$WORK/${1##*:}
	ISER_ATTACH_CONFIG_DIR=$home/etc ISER_ATTACH_STATE_DIR=$home/state \
		ISER_ATTACH_RUNTIME_DIR=$home/run "${@:2}"
}

stop_node() {
	[[ -s $ISER_ATTACH_RUNTIME_DIR/daemon.pid ]] || return 0
	timeout 30 iser-attach detach --force --all
	stop_daemon
	daemon_check_log
}

request() { # COMMAND [KEY=VALUE...]
	local field fields=
	for field in "${@:2}"; do
		[[ $field == size_bytes=* ]] || field=${field%%=*}=\"${field#*=}\"
		fields+=,\"${field%%=*}\":${field#*=}
	done
	echo "{\"version\":1,\"command\":\"$1\"$fields}"
}

# ask COMMAND [KEY=VALUE...]   leaves the reply, which must be a result, in $REPLY
ask() {
	REPLY=$(request "$@" | "${LIO_THIN[@]}")
	assert_match "$REPLY" '^\{"version":1,"result":'
}

refused() { # REASON MESSAGE_REGEX COMMAND [KEY=VALUE...]
	assert_match "$(request "${@:3}" | "${LIO_THIN[@]}")" "\"reason\":\"$1\",\"message\":.*$2"
}

declare -A URLS SERIALS

# disk NAME MEBIBYTES INITIATOR_OR_FIELD...
disk() {
	local word fields=() initiators=()
	for word in "${@:3}"; do
		if [[ $word == *=* ]]; then fields+=("$word"); else initiators+=("$word"); fi
	done
	ask create "name=$1" size_bytes=$(($2 * MIB)) "${fields[@]}"
	assert_match "$REPLY" '"initiators":\[\]'
	URLS[$1]=$(json_value url "$REPLY") SERIALS[$1]=$(json_value serial "$REPLY")
	for word in "${initiators[@]}"; do ask allow "name=$1" "initiator=$word"; done
}

as() { # INITIATOR ARGUMENT...   iser-attach, for a command that logs in
	on "$1" iser-attach "${@:2}" --chap-user lab --chap-secret-file "$WORK/secret" 3>&-
}

# stage INITIATOR DISK [OPTION...]   sets $DEVICE
stage() {
	DEVICE=$(as "$1" "${URLS[$2]}" --name "${1##*:}-$2" --no-discover-paths "${@:3}")
}

stage_alone() { # INITIATOR DISK
	stage "$@" --exclusive --strict-fencing
}

put() { # FILE DEVICE
	timeout 60 dd if="$1" of="$2" bs=1M oflag=direct conv=notrunc,fsync status=none
}

# A write to a LUN that is unmapped waits for it to come back, so this ends by detaching it.
cannot_write() { # INITIATOR DISK DEVICE
	local volume=${1##*:}-$2 writer status
	dd if=/dev/zero of="$3" bs=4k count=1 oflag=direct 3>&- &
	writer=$!
	sleep "$(scaled 1 5)"
	status=$(on "$1" iser-attach status "$volume" --json)
	[[ ! ${LONG:-} ]] || report "after deny, $volume is $(json_value state "$status")"
	on "$1" iser-attach detach --force "$volume" || true
	if wait $writer; then fail "a write was acknowledged after deny"; fi
}

holds() { # INITIATOR DISK FILE
	as "$1" cat "${URLS[$2]}" --length "$(stat -c %s "$3")" | cmp - "$3"
}

store_of() { # DISK
	local link
	for link in "$LIO_THIN_TPG/lun/lun_${URLS[$1]##*/}"/*; do
		[[ ! -L $link ]] || readlink -f "$link"
	done
}

holder_of() { # DISK
	cat "$(store_of "$1")/pr/res_holder"
}

session_of() { # INITIATOR
	grep -o 'LIO Session ID: [0-9]*' "$LIO_THIN_TPG/acls/$1/info"
}

restart_lio() {
	lio_thin_stop
	targetctl restore
}

# With no reservation, so that the access list alone stops the writer.
test_a_disk_is_served_until_it_is_denied() {
	set_up
	disk db 8 $A
	assert_equal "${URLS[db]}" "iser://$ROCE_A:$LIO_THIN_PORT/$LIO_THIN_IQN/1"
	assert_match "$REPLY" "\"portals\":\[\"$ROCE_B:$LIO_THIN_PORT\"\].*\"initiators\":\[\"$A\"\]"
	assert_match "$(< /etc/rtslib-fb-target/saveconfig.json)" "$A"
	assert_equal "$(stat -c %a /etc/rtslib-fb-target/saveconfig.json)" 600
	assert_exit 4 . on $A iser-attach cat "${URLS[db]}" --length 512
	assert_exit 5 . as $B cat "${URLS[db]}" --length 512
	stage $A db
	assert_equal "$(json_value serial "$(on $A iser-attach status node-a-db --json)")" "${SERIALS[db]}"
	noise data 1
	put data "$DEVICE"

	ask deny name=db initiator=$A
	assert_match "$REPLY" '"initiators":\[\]'
	assert_match "$(< /etc/rtslib-fb-target/saveconfig.json)" '"mapped_luns": \[\]'
	cannot_write $A db "$DEVICE"
	cmp -n 1M data /dev/labthin/iser_disk_*
}

test_an_evicted_node_is_shut_out_and_the_next_takes_over() {
	set_up
	disk db 8 $CONTROLLER $A
	disk of-a 8 $A
	disk of-b 8 $B
	noise first 1
	tr '\0-\377' '\1-\377\0' < first > second
	local old other session frozen
	stage_alone $A of-a
	other=$DEVICE
	stage_alone $A db
	old=$DEVICE
	stage_alone $B of-b
	put first "$old"

	frozen=$(on $A daemon_pid)
	pause_process "$frozen"
	defer kill -CONT "$frozen"
	as $CONTROLLER reservation evict "${URLS[db]}" $A
	ask deny name=db initiator=$A
	assert_match "$(holder_of db)" $CONTROLLER
	kill -CONT "$frozen"
	cannot_write $A db "$old"
	holds $CONTROLLER db first
	put first "$other"

	restart_lio
	assert_match "$(holder_of db)" $CONTROLLER
	assert_match "$(holder_of of-a)" $A
	put second "$other"
	put second "$DEVICE"
	session=$(session_of $B)
	ask allow name=db initiator=$B
	stage_alone $B db
	put second "$DEVICE"
	holds $CONTROLLER db second
	assert_equal "$(session_of $B)" "$session"
}

test_a_node_that_vacates_keeps_its_session_and_leaves_no_registration() {
	set_up
	disk db 8 $CONTROLLER $A
	disk of-a 8 $A
	noise data 1
	local session
	stage_alone $A of-a
	stage_alone $A db
	on $A iser-attach detach --vacate node-a-db
	as $CONTROLLER reservation evict "${URLS[db]}" $A
	assert_match "$(holder_of db)" $A
	session=$(session_of $A)
	ask deny name=db initiator=$A
	assert_equal "$(session_of $A)" "$session"
	# LIO drops a reservation with its holder's mapping.
	assert_match "$(holder_of db)" 'No SPC-3 Reservation'
	assert_exit 6 . stage_alone_or_fail $A db

	# What LIO had saved for A would take the reservation from B here.
	restart_lio
	ask allow name=db initiator=$B
	stage_alone $B db
	ask allow name=db initiator=$A
	assert_match "$(holder_of db)" $B
	put data "$DEVICE"

	on $B iser-attach detach --vacate node-b-db
	ask deny name=db initiator=$B
	as $CONTROLLER reservation evict "${URLS[db]}" $B
	assert_match "$(holder_of db)" $CONTROLLER
	stage_alone $A db
	cmp -n 1M data "$DEVICE"
}

stage_alone_or_fail() { # INITIATOR DISK
	as "$1" "${URLS[$2]}" --name again --exclusive --strict-fencing
}

has_a_write_under_way() { # DISK
	local device writes
	device=$(readlink -f "$(< "$(store_of "$1")/udev_path")")
	read -r _ writes < "/sys/dev/block/$(stat -c %Hr:%Lr "$device")/inflight"
	((writes > 0))
}

test_deny_waits_for_a_write_that_is_under_way() {
	set_up
	disk shared 8 $A
	disk of-a 8 $A
	noise data 1
	local other asker pool=labthin-pool_tdata
	stage $A of-a
	other=$DEVICE
	stage $A shared
	put data "$DEVICE"
	# LVM itself waits for a pool that is stuck, so the pool stops only once LVM is done.
	mkdir bin
	cat > bin/lvm <<- EOF
		#!/bin/sh
		/usr/sbin/lvm "\$@" || exit
		[ "\$1" != lvchange ] || { : > "$WORK/untagged"; read -r _ < "$WORK/gate"; }
	EOF
	chmod +x bin/lvm
	mkfifo gate
	request deny name=shared initiator=$A | PATH=$WORK/bin:$PATH "${LIO_THIN[@]}" > reply 3>&- &
	asker=$!
	wait_until 60 test -e untagged
	dmsetup suspend --noudevsync $pool
	defer dmsetup resume --noudevsync $pool
	dd if=/dev/zero of="$DEVICE" bs=4k count=1 oflag=direct 3>&- &
	wait_until 20 has_a_write_under_way shared
	echo > gate
	wait_until 60 grep -q 1 "$LIO_THIN_TPG/acls/$A/lun_1/write_protect"
	sleep 8
	[[ ! -s reply ]] || fail "deny was answered with a write under way: $(< reply)"
	dmsetup resume --noudevsync $pool
	wait $asker
	assert_match "$(< reply)" '"initiators":\[\]'
	put data "$other"
	cannot_write $A shared "$DEVICE"
}

test_copies_growth_discard_and_deletion() {
	set_up
	disk db 8 $A
	noise data 4
	truncate -s 8M zeros
	stage_alone $A db
	put data "$DEVICE"
	ask snapshot name=db disk=db
	local snapshot=$REPLY
	assert_match "$snapshot" '"name":"db","disk":"db","size_bytes":8388608,"time":[0-9]{10}'
	disk clone 8 from_disk=db $B
	assert_match "$REPLY" '"from_disk":"db"'
	assert_match "$(holder_of clone)" 'No SPC-3 Reservation'

	blkdiscard "$DEVICE"
	holds $A db zeros
	ask grow name=db size_bytes=$((15 * MIB))
	assert_equal "$(json_value size_bytes "$REPLY")" $((16 * MIB))
	on $A iser-attach rescan node-a-db
	device_size_is 16
	on $A iser-attach detach node-a-db
	ask delete name=db
	refused not-found db show name=db
	ask snapshot name=db disk=db
	assert_equal "$REPLY" "$snapshot"

	refused out-of-range 8388608 create name=small size_bytes=$MIB from_snapshot=db
	disk restored 12 from_snapshot=db $B
	assert_match "$REPLY" '"size_bytes":12582912.*/3".*"from_snapshot":"db"'
	ask delete-snapshot name=db
	holds $B clone data
	truncate -s 12M data
	holds $B restored data
	ask delete name=clone
	ask delete name=restored

	# One sector in each chunk makes the pool hand out the deleted disks' chunks.
	local serial=${SERIALS[db]} chunk
	disk db 8 $A
	[[ ${SERIALS[db]} != "$serial" ]] || fail "the serial number was used again"
	stage $A db
	for chunk in {0..15}; do
		dd if=zeros of="$DEVICE" bs=512 seek=$((chunk * 128)) count=1 oflag=direct status=none
	done
	holds $A db zeros
	ask list-snapshots
	assert_match "$REPLY" ':\[\]'
}

test_lun_numbers_come_back_oldest_first() {
	set_up
	mkdir /var/lib/iser-attach-lio-thin
	echo "{\"released_luns\":[9,$(seq -s, 1 8),$(seq -s, 10 254)]}" \
		> "/var/lib/iser-attach-lio-thin/$LIO_THIN_IQN.json"
	disk a 4
	ask delete name=a
	local name
	for name in b c; do request create name=$name size_bytes=$MIB | "${LIO_THIN[@]}" > $name & done
	wait
	assert_equal "${URLS[a]##*/} $(cat b c | grep -o '/[0-9]*"' | sort | tr -d '/"' | xargs)" '255 1 9'
}

# killed_at SYSTEM_CALL COUNT COMMAND [KEY=VALUE...]
killed_at() {
	local reply
	reply=$(request "${@:3}" | DM_DISABLE_UDEV=1 strace -o /dev/null -e "trace=$1" \
		-e "inject=$1:signal=KILL:when=$2" "${LIO_THIN[@]:2}") || true
	assert_equal "$reply" ''
}

test_a_killed_request_is_finished_by_the_next() {
	set_up
	ask describe
	killed_at symlink 1 create name=db size_bytes=$((8 * MIB))
	killed_at rename 1 create name=db size_bytes=$((8 * MIB))
	disk db 8
	assert_match "$(< /etc/rtslib-fb-target/saveconfig.json)" "${SERIALS[db]}"
	killed_at symlink 1 allow name=db initiator=$A
	ask allow name=db initiator=$A
	truncate -s 1M zeros
	holds $A db zeros
	killed_at rmdir 1 deny name=db initiator=$A
	ask deny name=db initiator=$A
	assert_exit 6 . as $A cat "${URLS[db]}" --length 512
	killed_at rmdir 2 delete name=db
	ask list
	assert_match "$REPLY" ':\[\]'
	assert_equal "$(lio_thin_lvm lvs --noheadings -o lv_name labthin | xargs)" pool
	assert_false compgen -G '/sys/kernel/config/target/core/*/iser_disk_*'
}

test_a_disk_that_the_restore_missed_comes_back() {
	set_up
	disk db 8 $A
	noise data 1
	stage_alone $A db
	lio_thin_stop
	lio_thin_lvm vgchange -qq --activate n labthin
	assert_exit 0 'Could not create StorageObject' targetctl restore
	ask show name=db
	assert_match "$(holder_of db)" $A
	put data "$DEVICE"
}

test_unsafe_settings_and_bad_requests_are_refused() {
	set_up 16
	local text
	for text in '' '[]' '{"version":1,"command":"create","name":"a","size_bytes":true}'; do
		assert_match "$("${LIO_THIN[@]}" <<< "$text")" '"reason":"invalid"'
	done
	refused invalid name delete name=../pool
	refused invalid initiator allow name=db initiator=$A/x
	refused out-of-range 'at most' create name=db size_bytes=$((1 << 62))

	lio_thin_lvm lvchange -qq --zero n $LIO_THIN_POOL
	refused failed 'does not zero' create name=db size_bytes=$MIB
	lio_thin_lvm lvchange -qq --zero y $LIO_THIN_POOL
	mkdir lvm
	echo 'devices { scan_lvs = 1 }' > lvm/lvm.conf
	LVM_SYSTEM_DIR=$WORK/lvm refused failed scan_lvs create name=db size_bytes=$MIB

	lio_thin_lvm lvcreate -qq --thin --virtualsize 4M --name db $LIO_THIN_POOL
	ask delete name=db
	[[ -e /dev/labthin/db ]] || fail "a volume that is not the back end's was deleted"

	disk db 32
	printf NULL > "$LIO_THIN_TPG/auth/password"
	refused failed 'demands CHAP' allow name=db initiator=$A
	dd if=/dev/zero of="$(echo /dev/labthin/iser_disk_*)" bs=1M count=16 oflag=direct status=none
	refused no-space full create name=more size_bytes=$MIB
	echo 1 > "$LIO_THIN_TPG/attrib/generate_node_acls"
	refused failed 'demo mode' deny name=db initiator=$A
}

run_tests "$@"
