#!/bin/bash
# Importing open-iscsi's node records. The lab has the part that needs the kernel's initiator.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/daemon.sh"
. "$SOURCE/tests/lib/target.sh"
. "$SOURCE/tests/lib/tgtd.sh"

ME=iqn.2026-01.com.example:me
AUTH=node.session.auth
CONN='node.conn[0]'

# write_node PATH TARGET ADDRESS PORT TRANSPORT [LINE...]
write_node() {
	mkdir -p "$(dirname "iscsi/nodes/$1")"
	printf '%s\n' '# BEGIN RECORD 2.1.8' "node.name = $2" 'node.tpgt = 1' "iface.transport_name = $5" \
		'iface.initiatorname = <empty>' 'node.session.iscsi.FastAbort = Yes' "node.conn[0].address = $3" \
		"node.conn[0].port = $4" "${@:6}" '# END RECORD' > "iscsi/nodes/$1"
}

test_it_makes_volumes_of_disks_and_paths_of_portals() {
	local name=iqn.2026-01.com.example:db port
	port=$(free_port)
	echo 'a secret #1' > secret
	target_start a.img b.img --size 1M --name $name --listen "127.0.0.1:$port" --listen "127.0.0.2:$port" \
		--allow $ME --chap-user db --chap-secret-file secret
	daemon_use
	local settings=('node.startup = automatic' 'node.session.auth.authmethod = CHAP' 'node.session.auth.username = db'
		'node.session.auth.password = a secret #1' 'node.session.auth.chap_algs = SHA256' 'node.session.nr_sessions = 2 # by hand'
		'node.session.timeo.replacement_timeout = -1' 'node.conn[0].timeo.noop_out_timeout = 7'
		'node.session.cmds_max = 1024' 'node.session.queue_depth = 128' 'iface.vlan_id = 5')
	write_node "$name/127.0.0.1,$port,1/default" $name 127.0.0.1 "$port" tcp
	write_node "$name/127.0.0.1,$port,1/iser" $name 127.0.0.1 "$port" iser "${settings[@]}"
	write_node "$name/127.0.0.2,$port" $name 127.0.0.2 "$port" iser "${settings[@]}" 'iface.ipaddress = 127.0.0.1'
	sed -i 's/$/\r/' "iscsi/nodes/$name/127.0.0.2,$port"
	echo "InitiatorName=$ME" > iscsi/initiatorname.iscsi

	iser-attach import --open-iscsi=iscsi --dry-run --json > plan
	assert_equal "$(jq -c '.[0].options | [.url, .portal, .source, .startup, .connections, ."queue-depth", ."ping-timeout", ."no-path-timeout", ."chap-algorithm"]' plan)" \
		"[\"iser://127.0.0.1:$port/$name\",[\"127.0.0.2:$port\"],[\"127.0.0.1\"],\"automatic\",2,112,\"7s\",\"forever\",\"sha-256\"]"
	assert_match "$(jq -c '.[0] | [.not_carried_over, .ignored_keys]' plan)" 'has another transport.*queue-depth is 112.*vlan_id = 5.*FastAbort'
	assert_false grep 'a secret' plan
	[[ ! -e etc && ! -e run ]] || fail "the dry run did something"

	for _ in first again; do
		assert_exit 0 "LUN 1 is the volume db-1, at $WORK/s-1" iser-attach import --open-iscsi iscsi/nodes --socket s
	done
	wait_until 10 volume_is db-1 up
	assert_equal "$(iser-attach list --json | jq -c 'map([.name, .persistent, (.paths | length)])')" '[["db-0",true,2],["db-1",true,2]]'
}

test_it_goes_on_past_a_node_record_that_it_cannot_use() {
	tgtd_start "$(free_port)"
	tgtd_add_disk disk.img 1M
	write_node a/x iqn.a:masked 127.0.0.1 1 tcp 'node.session.auth.username = u' 'node.session.auth.password = ********'
	write_node b/x iqn.b:down ::1 "$(free_port)" tcp
	write_node c/x iqn.c:odd 127.0.0.1 1 tcp 'node.session.nr_sessions = many'
	write_node d/x "$TGT_IQN" 127.0.0.1 "$TGT_PORT" bnx2i
	assert_exit 2 "a/x: node.session.auth.password is masked.*iscsi://\[::1\].*cannot ask the target.*c/x: node.session.nr_sessions: 'many'.*offload transport bnx2i.*would be the volume tgt-1" \
		iser-attach import --open-iscsi=iscsi --dry-run
	assert_exit 2 'cannot read absent' iser-attach import --open-iscsi=absent
}

start_tgt() {
	tgtd_start "$(free_port)"
	tgtd_add_disk disk.img 1M
}

write_tgt_node() { # LINE...
	write_node t/p/default "$TGT_IQN" 127.0.0.1 "$TGT_PORT" tcp "$@"
}

plan() { # JQ_FILTER [OPTION...]
	iser-attach import --open-iscsi="${place:-iscsi}" --dry-run --json "${@:2}" | jq -c ".[0] | $1"
}

assert_means() { # OPTION VALUE LINE...
	write_tgt_node "${@:3}"
	assert_equal "$(plan ".options.\"$1\"" | tr -d '"')" "$2"
}

assert_notes() { # REGEX LINE...
	write_tgt_node "${@:2}"
	assert_match "$(plan .not_carried_over)" "$1"
}

# The dry run and then the real one: the same exit code, and the same volumes and refusals.
assert_both() { # STATUS REGEX OPTION...
	local dry real dry_status=0 real_status=0
	dry=$(iser-attach import --open-iscsi=iscsi --json --dry-run "${@:3}") || dry_status=$?
	real=$(iser-attach import --open-iscsi=iscsi --json "${@:3}") || real_status=$?
	assert_equal "$dry_status $real_status" "$1 $1"
	assert_equal "$(jq -c . <<< "$dry")" "$(jq -c '.[].volumes[].path = null' <<< "$real")"
	assert_match "$real" "$2"
}

test_keys_mean_what_they_do_to_open_iscsi() {
	start_tgt
	assert_means startup automatic 'node.startup = manual' "$CONN.startup = automatic"
	assert_means startup automatic "$CONN.startup = onboot"
	assert_means startup manual 'node.startup = Automatic'
	assert_means startup manual 'node.startup = automatic' 'node.session.scan = manual'
	assert_means ping-interval 0s "$CONN.timeo.noop_out_interval = 0" "$CONN.timeo.noop_out_timeout = 0"
	assert_means ping-interval 9s "$CONN.timeo.noop_out_interval = 9" "$CONN.timeo.noop_out_timeout = 0"
	assert_means ping-timeout 5s "$CONN.timeo.noop_out_interval = 9" "$CONN.timeo.noop_out_timeout = 0"
	assert_means ping-interval 5s "$CONN.timeo.noop_out_interval = 0" "$CONN.timeo.noop_out_timeout = 9"
	assert_means no-path-timeout 0s 'node.session.timeo.replacement_timeout = 0'
	assert_means no-path-timeout forever 'node.session.timeo.replacement_timeout = 4294967295'
	assert_means queue-depth 8 'node.session.queue_depth = 64' 'node.session.queue_depth = 8'
	assert_means chap-user null "$AUTH.authmethod = CHAP" "$AUTH.username = left-over"
	assert_means source '[127.0.0.1]' 'iface.net_ifacename = lo' 'iface.ipaddress = 127.0.0.9'
	assert_means source '[127.0.0.1]' 'iface.hwaddress = 00:00:00:00:00:00' 'iface.net_ifacename = gone0'
	assert_means source null 'iface.transport_name = bnx2i' 'iface.ipaddress = 192.0.2.77'
	assert_means source null 'iface.ipaddress = 0.0.0.0'
}

test_what_does_not_carry_over_is_told_unless_it_is_the_default() {
	start_tgt
	assert_notes '^\[\]$' "$CONN.timeo.login_timeout = 15" "$CONN.tcp.type_of_service = 0" 'node.session.reopen_max = 0'
	assert_notes 'login_timeout = 90' "$CONN.timeo.login_timeout = 90"
	assert_notes 'ImmediateData = No' 'node.session.iscsi.ImmediateData = No'
	assert_notes 'type_of_service = 96.*--tos' "$CONN.tcp.type_of_service = 96"
	assert_notes 'startup = yes, which open-iscsi does not know' 'node.startup = yes'
	assert_notes 'root filesystem' 'node.startup = onboot'
	write_node t/q/default "$TGT_IQN" 127.0.0.2 "$TGT_PORT" tcp 'node.session.queue_depth = 4' 'iface.mtu = 9000'
	assert_notes 'manual start of the path by 127.0.0.2.*queue_depth = 4 on the path.*mtu = 9000' \
		'node.startup = automatic' 'node.session.queue_depth = 8'
}

test_a_preference_gives_way_to_the_target_and_a_demand_does_not() {
	start_tgt
	assert_means header-digest none "$CONN.iscsi.HeaderDigest = None"
	assert_means header-digest auto "$CONN.iscsi.HeaderDigest = None,CRC32C"
	assert_means header-digest auto "$CONN.iscsi.HeaderDigest = CRC32C,None"
	write_tgt_node "$CONN.iscsi.HeaderDigest = CRC32C"
	assert_exit 2 'will not use a header digest' iser-attach import --open-iscsi=iscsi --dry-run
	tgtd_set_key HeaderDigest CRC32C,None
	write_tgt_node "$CONN.iscsi.HeaderDigest = CRC32C,None" "$CONN.iscsi.DataDigest = CRC32C,None"
	assert_equal "$(plan '.options | [."header-digest", ."data-digest"]')" '["crc32c","auto"]'

	tgtd_add_account db twelve-bytes
	local login=("$AUTH.authmethod = None" "$AUTH.username = db" "$AUTH.password = twelve-bytes")
	assert_means chap-algorithm md5 "${login[@]}" "$AUTH.chap_algs = SHA256, MD5"
	assert_means chap-algorithm auto "${login[@]}" "$AUTH.chap_algs = SHA3-256,SHA256,SHA1,MD5"
	write_tgt_node "${login[@]}" "$AUTH.chap_algs = SHA3-256,SHA256"
	assert_exit 4 'cannot ask' iser-attach import --open-iscsi=iscsi --dry-run
	write_tgt_node "${login[@]}" "$AUTH.password_in = the-targets-own"
	assert_exit 2 'there is no node.session.auth.username_in' iser-attach import --open-iscsi=iscsi --dry-run
	write_tgt_node "$AUTH.username = db" "$AUTH.password = ********"
	(umask 077 && echo twelve-bytes > secret)
	assert_equal "$(plan '[.error, .volumes[].name]' --chap-secret-file secret)" '[null,"tgt-1"]'
}

test_bad_files_cost_only_themselves() {
	start_tgt
	daemon_use
	write_tgt_node
	write_node t/a/default "$TGT_IQN" '' "$TGT_PORT" tcp 'node.startup = automatic'
	write_node u/nameless '' 127.0.0.1 1 tcp
	iconv -t UTF-16 iscsi/nodes/t/p/default > iscsi/nodes/u/wide
	touch iscsi/nodes/u/empty
	ln -s nowhere iscsi/nodes/u/link
	assert_both 2 't/a/default: there is no .*address.*"name": "tgt-1".*empty is empty.*cannot read [^ ]*link.*nameless: there is no node.name.*wide has NUL' --socket s
	volume_is tgt-1 up
}

test_node_records_are_read_as_they_are_saved() {
	local file=iscsi/nodes/t/p/default clean
	start_tgt
	write_tgt_node 'node.startup = automatic' 'node.session.queue_depth = 8'
	echo "InitiatorName=$ME" > iscsi/initiatorname.iscsi
	clean=$(plan .)
	assert_match "$clean" "$ME"
	sed -i '1d; 2s/^/\xef\xbb\xbf/; s/ = /\t=  /; s/$/ \r/; s/^iface.transport_name/node.transport_name/' $file
	for place in iscsi iscsi/nodes/t/ $file; do
		assert_equal "$(plan .)" "$clean"
	done
	place=iscsi
	mv iscsi/nodes/t iscsi
	rmdir iscsi/nodes
	mkdir iscsi/ifaces
	echo 'iface.iscsi_ifacename = one' > iscsi/ifaces/one
	echo 'node.startup = manual' > iscsi/iscsid.conf
	assert_equal "$(plan '[.error, .volumes[].name]')" '[null,"tgt-1"]'
}

test_what_iscsiadm_writes_and_shows_loses_nothing() {
	command -v iscsiadm > /dev/null || skip "iscsiadm is not installed"
	unshare --mount --net true || skip "no namespace can be made"
	start_tgt
	mkdir iscsi
	cp /etc/iscsi/iscsid.conf iscsi
	# shellcheck disable=SC2016 # for the inner shell
	unshare --mount --net sh -ec 'mount --bind iscsi /etc/iscsi; mount -t tmpfs none /run/lock
		[ ! -d /var/lib/iscsi ] || mount --bind iscsi /var/lib/iscsi
		iscsiadm -m node -o new -T "$1" -p "$2"; iscsiadm -m node -o new -T "$1" -p "$3,1"
		iscsiadm -m node -o show --show > shown' - "$TGT_IQN" "127.0.0.1:$TGT_PORT" "127.0.0.2:$TGT_PORT"
	for place in iscsi shown; do
		assert_equal "$(plan '[.error, .not_carried_over, (.options | .portal, ."queue-depth"), .volumes[].name]' \
			--no-path-timeout forever)" "[null,[],[\"127.0.0.2:$TGT_PORT\"],32,\"tgt-1\"]"
	done
}

test_a_file_of_garbage_is_a_failure() {
	start_tgt
	daemon_use
	write_tgt_node
	printf 'no\xff record\n= at all\n' > iscsi/nodes/t/p/garbage
	assert_both 2 '"name": "tgt-1".*garbage holds no node record' --socket s
	assert_exit 2 'holds no node record' iser-attach import --open-iscsi=iscsi/nodes/t/p/garbage
}

test_a_dry_run_refuses_what_the_real_one_does() {
	needs_fuse
	start_tgt
	daemon_use
	write_tgt_node 'node.startup = automatic'
	mkdir luns etc
	touch luns/tgt-1
	assert_both 7 'already exists' --fuse luns
	assert_both 2 'Not a directory' --fuse luns/tgt-1
	assert_both 2 'Not a directory' --fuse luns/tgt-1/below
	ln -s nowhere dangling
	assert_both 2 'No such file' --fuse dangling/below
	assert_both 2 'is not a socket' --socket luns/tgt-1
	assert_both 6 'not .another' --socket s --identity another
	echo "volumes = ({ name = \"tgt-1\"; url = \"$TGT_URL/2\"; startup = \"manual\"; });" > etc/iser-attach.conf
	assert_both 2 'gives the name' --socket s
	sed -i 's|/2"|/1"|' etc/iser-attach.conf
	assert_both 2 'is defined at' --socket s
	rm etc/iser-attach.conf

	iser-attach "$TGT_URL/1" --name mine --socket mine.sock
	assert_both 7 'attached for writing as mine' --socket s
	assert_both 2 'mine is already attached with other options' --socket s --name mine
	iser-attach detach mine
	assert_both 0 '"name": "named"' --socket s --name named
	assert_both 0 '"name": "named"' --socket s
	iser-attach shutdown
	rm -r run state/volumes
	assert_both 7 'attached for writing as named' --socket other
}

# Two target names on one tgtd, each with a node record, and FILE behind the second.
serve_under_two_names() { # FILE
	start_tgt
	truncate -s 1M "$1"
	tgt_admin --op new --mode target --tid 2 --targetname "$TGT_IQN-b"
	tgt_admin --op new --mode logicalunit --tid 2 --lun 3 --backing-store "$WORK/$1"
	tgt_admin --op bind --mode target --tid 2 --initiator-address ALL
	daemon_use
	write_tgt_node
	write_node u/p/default "$TGT_IQN-b" 127.0.0.1 "$TGT_PORT" tcp
}

give_both_names() { # KEY=VALUE,...
	tgtd_set_disk 1 "$1"
	tgt_admin --op update --mode logicalunit --tid 2 --lun 3 --params "$1"
}

paths_up_are() { # JSON, with a count for each volume
	[[ $(iser-attach list --json | jq -c 'map([.paths[] | select(.state == "up")] | length)') == "$1" ]]
}

test_one_disk_under_two_target_names_is_one_volume() {
	serve_under_two_names disk.img
	give_both_names scsi_id=0123456789abcdef0123,scsi_sn=unique
	assert_both 0 '"name": "tgt-1"' --socket s
	assert_equal "$(volume_names)" tgt-1
	wait_until 10 paths_up_are '[2]'
	iser-attach shutdown
	assert_equal "$(grep -rlF "$TGT_URL-b/3" etc | wc -l)" 1
}

test_disks_that_share_a_default_serial_stay_two_volumes() {
	needs_fuse
	serve_under_two_names other.img
	give_both_names 'scsi_id=IET     00010001,scsi_sn=beaf11'
	assert_both 0 '"name": "tgt-1".*"name": "tgt-b-3"' --fuse luns
	assert_equal "$(iser-attach list --json | jq -c 'map([.serial, .designator]) | unique | length')" 1
	wait_until 10 paths_up_are '[1,1]'
}

test_a_clone_that_kept_a_unique_identity_is_a_volume_of_its_own() {
	needs_fuse
	echo changed > clone.img
	serve_under_two_names clone.img
	give_both_names scsi_id=0123456789abcdef0123,scsi_sn=unique
	for _ in first again; do
		assert_both 0 '"name": "tgt-1".*"name": "tgt-b-3"' --fuse luns
	done
	wait_until 10 paths_up_are '[1,1]'
}

test_a_dry_run_warns_of_a_host_that_is_not_ready() {
	[[ ! -e /sys/module/nbd && ! -e /lib/modules/$(uname -r) ]] || skip "this kernel may have NBD"
	start_tgt
	write_tgt_node
	assert_exit 0 'would fail with exit code 8' iser-attach import --open-iscsi=iscsi --dry-run
}

run_tests "$@"
