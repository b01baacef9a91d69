# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2034
# For suites that change a volume while it is in use. Source this after suite.sh.
. "$SOURCE/tests/lib/faults.sh"
. "$SOURCE/tests/lib/guides.sh"

# serve_on_portals COUNT [ARGUMENT...]   iser-target; sets PORTALS, and URL on the first of them
serve_on_portals() {
	local port listen=() i
	port=$(free_port)
	PORTALS=()
	for i in $(seq "$1"); do
		PORTALS+=("127.0.0.$i:$port")
		listen+=(--listen "127.0.0.$i:$port")
	done
	target_start disk1.img --size 16M "${listen[@]}" "${@:2}"
	URL=iser://${PORTALS[0]}/${TARGET_BASE##*/}/0
	daemon_use
}

# The same with tgtd, which can gain portals and change accounts while it runs.
tgtd_serve_on_portals() { # COUNT
	local i
	tgtd_start
	tgtd_add_disk disk1.img 16M
	tgtd_set_disk 1 scsi_id=id1,scsi_sn=serial1
	PORTALS=("127.0.0.1:$TGT_PORT")
	for i in $(seq 2 "$1"); do
		PORTALS+=("127.0.0.$i:$TGT_PORT")
		tgtd_portal new "${PORTALS[-1]}"
	done
	URL=$TGT_URL/1
	daemon_use
}

tgtd_portal() { # new|delete PORTAL
	tgt_admin --op "$1" --mode portal --param "portal=$2"
}

has_written_more() { # VOLUME
	wait_until 15 prints_above $(($(volume_counter "$1" .writes) + 40)) volume_counter "$1" .writes
}

# load_start VOLUME   verified writes on its socket, until load_stop
load_start() {
	command -v fio > /dev/null || skip "fio is not installed"
	LOADED=$1
	in_background fio --name verify --ioengine nbd --uri "nbd+unix:///?socket=$WORK/$1.sock" \
		--rw randwrite --bsrange 4k-32k --iodepth 16 --size 16M --rate_iops 2000 --thread \
		--verify crc32c --verify_backlog 64 --verify_fatal 1 --verify_state_save 0 --time_based \
		--runtime 120 --output load.log
	LOAD=$JOB
	has_written_more "$1"
}

# Fails if the load has met an error, or no longer gets through.
load_stop() {
	has_written_more "$LOADED"
	kill -INT "$LOAD"
	job_finish "$LOAD" || true
	assert_match "$(< load.log)" 'err= 0:'
	assert_equal "$(volume_counter "$LOADED" .errors)" 0
}

# Keeps the volume in use, with no I/O, until $HOLDER is ended.
hold_open() { # VOLUME
	ask_in_background "hold-$1.log" "$1" 'read 0 1' 'await never'
	HOLDER=$JOB
	wait_until 10 test -s "hold-$1.log"
}

paths_are() { # VOLUME 'PORTAL=STATE ...'
	[[ $(volume_field "$1" '[.paths[] | .portal + "=" + .state] | sort | join(" ")') == "$2" ]]
}

# As a boot leaves the directories: the records are of another boot, and the runtime one is empty.
reboot_host() {
	local file
	daemon_kill
	rm -rf "$ISER_ATTACH_RUNTIME_DIR"
	for file in "$ISER_ATTACH_STATE_DIR"/{volumes,sessions}/*.json; do
		[[ ! -e $file ]] || sed -i "s/$(< /proc/sys/kernel/random/boot_id)/earlier/" "$file"
	done
	daemon_return
}

json_of() { # JQ_FILTER ARGUMENT...   of iser-attach
	iser-attach "${@:2}" --json | jq -cr "$1"
}
