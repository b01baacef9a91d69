#!/bin/bash
# The built-in iWARP, outside the guest, against LIO on the kernel's Soft-iWARP inside it.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/tgtd.sh"

# In the guest. The image lies in /out, where the host can compare it.
serve_lio() {
	fabric_up
	lio_up /out/lio.img
	mkdir "$LIO_TPG/np/$IWARP:$TGT_TCP_PORT"
	: > /out/ready
	until [[ -e /out/finished ]]; do sleep 0.2; done
	assert_lacks "$(dmesg)" 'siw: .*(crc error|TERMINATE|invalid)'
}

guest_is_ready() { # PID
	kill -0 "$1" || fail "the guest has ended"
	[[ -e out/ready ]]
}

# The daemon reads ISER_ATTACH_IWARP when it starts, so each variant has its own.
verify_with() ( # URL WORDS LARGEST_WRITE
	local file
	# shellcheck disable=SC2034 # the frame reads it
	DEFERRED=()
	trap run_deferred EXIT
	echo "with '$2'"
	export ISER_ATTACH_IWARP=$2
	defer iser-attach shutdown
	file=$(iser-attach "$1" --rdma soft --no-discover-paths --no-path-timeout 5s --name lio \
		--fuse luns)
	defer iser-attach detach lio --force
	timeout 120 fio --name=verify --filename="$file" --ioengine=libaio --direct=1 --iodepth=32 \
		--rw=randwrite --bsrange="512-$3" --size="$(scaled 4M 64M)" --verify=crc32c \
		--verify_fatal=1 --randrepeat=0 --end_fsync=1 --output=fio.log || fail "$(< fio.log)"
	cmp -n $((4 << 20)) "$file" out/lio.img
	assert_equal "$(iser-attach stats lio --json | jq -c '[.reconnects, .errors]')" '[0,0]'
	assert_equal "$(iser-attach status lio --json |
		jq -c '.paths[0] | [.provider, .key_strategy, .remote_invalidations > 0]')" \
		'["soft","per-command",true]'
)

test_fio_verifies_against_lio_in_every_mode() {
	local port tcp_port guest url words
	[[ -w /dev/fuse ]] || skip "/dev/fuse cannot be opened"
	port=$(free_port) tcp_port=$(free_port)
	mkdir out luns
	truncate -s 64M out/lio.img
	LAB_KERNEL=6.12 LAB_MEMORY=768M LAB_TIMEOUT=$(scaled 150 600) \
		LAB_FORWARD="$port:$LIO_PORT $tcp_port:$TGT_TCP_PORT" in_guest serve_lio &
	guest=$!
	defer wait
	defer touch "$WORK/out/finished"
	# Another guest may have the lab first.
	wait_until 3600 guest_is_ready $guest

	url=iser://127.0.0.1:$port/$LIO_IQN/0
	for words in '' crc peer-to-peer; do verify_with "$url" "$words" 1M; done
	# Revision 1 states no IRD. Soft-iWARP tells LIO that it is 0, and then refuses LIO's RDMA Reads,
	# which leaves the writes that travel as immediate data.
	for words in revision-1 crc,revision-1; do verify_with "$url" "$words" 8K; done
	assert_exit 3 'is not iWARP \((it hung up|its answer)' \
		iser-attach cat --rdma soft "iser://127.0.0.1:$tcp_port/$LIO_IQN/0"
	touch out/finished
	wait $guest
}

run_tests "$@"
