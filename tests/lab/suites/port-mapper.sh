#!/bin/bash
# The built-in iWARP against Debian's iwpmd, in front of LIO on Soft-iWARP.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"

PUBLIC_PORT=3270

mapper_is_listening() {
	[[ $(ss -Hlun 'sport = :3935') && $(< /proc/net/netlink) =~ \ 20\ +$MAPPER_PID\  ]]
}

start_mapper() {
	iwpmd --systemd 3>&- &
	MAPPER_PID=$!
	defer kill -KILL $MAPPER_PID
	wait_until 20 mapper_is_listening
}

little_endian() { # BYTES NUMBER
	local byte
	for ((byte = 0; byte < $1; byte++)); do printf '%02x' $(($2 >> 8 * byte & 255)); done
}

# A netlink attribute that holds a struct sockaddr_storage for $IWARP.
address_attribute() { # TYPE PORT
	# shellcheck disable=SC2086 # the address is split into its four numbers
	printf '8400%s0200%04x%02x%02x%02x%02x%0240d' "$(little_endian 2 "$1")" "$2" ${IWARP//./ } 0
}

# Soft-iWARP asks for no port of its own, as adapters do. So iwpmd gets this mapping in the message
# by which the kernel restores them, RDMA_NL_IWPM_MAPINFO, with the flag that leaves the port unbound.
map_port() { # PUBLIC_PORT REAL_PORT
	local message
	message=$(little_endian 4 288)$(little_endian 2 $((2 << 10 | 6)))0100$(little_endian 8 0)
	message+=$(address_attribute 1 "$1")$(address_attribute 2 "$2")0800030001000000
	basenc --base16 -d <<< "${message^^}" > mapping
	socat -u OPEN:mapping "SOCKET-SENDTO:16:3:20:x0000$(little_endian 4 "$MAPPER_PID")00000000"
}

start_lio() {
	needs_iwarp
	fabric_up
	head -c 1M /dev/urandom > disk.img
	lio_up "$WORK/disk.img"
	defer lio_down
}

on_port() { # PORT COMMAND ARGUMENT...
	iser-attach "$2" --rdma soft --no-discover-paths "${@:3}" "iser://$IWARP:$1/$LIO_IQN/0"
}

reads_disk() { # PORT
	on_port "$1" cat | cmp - disk.img
}

test_a_target_on_a_mapped_port_is_found() {
	start_lio
	start_mapper
	assert_exit 3 'Connection refused' on_port $PUBLIC_PORT cat
	map_port $PUBLIC_PORT "$LIO_PORT"
	wait_until 10 reads_disk $PUBLIC_PORT
	head -c 1M /dev/urandom > new.img
	on_port $PUBLIC_PORT copy --verify new.img
	cmp new.img disk.img
	ISER_ATTACH_IWARP=client-server reads_disk $PUBLIC_PORT
	ISER_ATTACH_IWARP=no-port-mapper assert_exit 3 'Connection refused' on_port $PUBLIC_PORT cat
}

test_a_target_on_its_own_port_is_found_whatever_the_mapper_does() {
	start_lio
	reads_disk "$LIO_PORT"
	start_mapper
	reads_disk "$LIO_PORT"
	pause_process "$MAPPER_PID"
	reads_disk "$LIO_PORT"
	assert_exit 3 'UDP port 3935 gave no answer' on_port $PUBLIC_PORT cat
}

run_tests "$@"
