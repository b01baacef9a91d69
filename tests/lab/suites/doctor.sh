#!/bin/bash
# doctor against real faults on Soft-RoCE and LIO: each must be named at its own layer.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"

PORTAL=$ROCE_A:$LIO_PORT
URL=iser://$PORTAL/$LIO_IQN/0

serve() {
	fabric_up
	head -c 4M /dev/urandom > disk.img
	lio_up "$WORK/disk.img"
}

# diagnoses STATUS LAYER CAUSE FIX COMMAND...   the layer is the last that doctor reports
diagnoses() {
	local output status=0
	output=$(timeout 40 "${@:5}" 2>&1) || status=$?
	echo "$output"
	assert_equal $status "$1"
	assert_match "$output" $'\n'"fail +$2 +[^"$'\n'"]*$3[^"$'\n'"]*"$'\n'" +fix: [^"$'\n'"]*$4[^"$'\n'"]*\$"
}

test_a_sound_way_passes_every_layer_and_nothing_is_written() {
	serve
	local before layers
	before=$(md5sum < disk.img)
	layers=$(timeout 30 iser-attach doctor "$PORTAL" --exclusive --json |
		jq -r '[.findings[] | select(.verdict == "ok") | .layer] | join(",")')
	assert_equal "$layers" "configuration,modules,modules,devices,port,GIDs,locked memory,privileges,route,connection,login,authentication,access list,LUN,small read,large read,reservation"
	assert_equal "$(md5sum < disk.img)" "$before"
	assert_match "$(< "$LIO_STORES/disk0/pr/res_holder")" 'No SPC-3 Reservation'
	assert_equal "$(lio_session_count)" 0
}

test_faults_of_the_target() {
	serve
	diagnoses 6 LUN 'no disk at LUN 9' 'a LUN that it has \(0\)' iser-attach doctor "${URL%0}9"
	diagnoses 6 login 'only in capitals' "$URL" iser-attach doctor "${URL/lab:lio/lab:LIO}"
	assert_exit 6 'no (such target as|target called) [^ ]*:nothing' timeout 30 iser-attach cat "${URL/lab:lio/lab:nothing}"
	diagnoses 3 connection refused 'check the port' iser-attach doctor "${URL/$LIO_PORT/3299}"

	echo -n db > "$LIO_TPG/auth/userid"
	echo -n the-right-secret > "$LIO_TPG/auth/password"
	echo 1 > "$LIO_TPG/attrib/authentication"
	echo the-wrong-secret > wrong
	diagnoses 4 authentication '' 'secret' iser-attach doctor "$URL" --chap-user db --chap-secret-file wrong

	echo 0 > "$LIO_TPG/attrib/authentication"
	echo 0 > "$LIO_TPG/attrib/generate_node_acls"
	diagnoses 5 'access list' "$OTHER_IQN" 'add that name' iser-attach doctor "$URL" --initiator-name "$OTHER_IQN"

	echo 1 > "$LIO_TPG/attrib/generate_node_acls"
	echo 0 > "$LIO_TPG/np/$PORTAL/iser"
	diagnoses 3 connection 'speaks iSCSI over TCP, but not iSER' enable_iser iser-attach doctor "$URL"
}

test_an_mtu_mismatch() {
	serve
	# As a switch would, this drops what is larger than it can carry.
	defer tc qdisc del dev store_a root
	tc qdisc add dev store_a root tbf rate 1gbit burst 1600 limit 1m
	diagnoses 1 'large read' 'MTU mismatch' 'ip link set host_a mtu 1500' iser-attach doctor "$URL"

	defer ip link set store_a mtu 9000
	ip link set store_a mtu 1500
	diagnoses 1 'large read' 'MTU mismatch' 'ip link set host_a mtu 1500' iser-attach doctor "$URL"

	defer ip link set host_a mtu 9000
	ip link set host_a mtu 1500
	assert_exit 0 'ok +large read' timeout 30 iser-attach doctor "$URL"
}

# On a cable of its own, whose far end has lost its RDMA device.
test_tcp_gets_through_and_rdma_does_not() {
	local portal=192.0.2.202:$LIO_PORT
	serve
	defer ip link del host_c
	cable_add c 192.0.2.20 29
	rdma link delete rxe_store_c
	mkdir "$LIO_TPG/np/$portal"
	diagnoses 3 connection 'TCP works, but RDMA does not' 'UDP port 4791' iser-attach doctor "$portal"
	ip link set store_c mtu 1500
	diagnoses 3 connection 'MTU mismatch' 'ip link set host_c mtu 1500' iser-attach doctor "$portal"
}

test_faults_of_the_host() {
	fabric_up
	diagnoses 8 'locked memory' 'the limit is 64 KiB' 'ulimit -l' \
		prlimit --memlock=65536 setpriv --bounding-set -ipc_lock iser-attach doctor "$URL"
	# The capability counts for nothing inside a user namespace, as in a rootless container.
	diagnoses 8 'locked memory' 'the limit is 64 KiB' 'ulimit -l' \
		prlimit --memlock=65536 unshare --map-root-user iser-attach doctor "$URL"
	diagnoses 8 privileges CAP_SYS_ADMIN sudo setpriv --bounding-set -sys_admin iser-attach doctor "$URL" --nbd
	diagnoses 8 devices 'libibverbs has no driver' ibverbs-providers \
		unshare -m sh -c "mount -t tmpfs none /etc/libibverbs.d && exec iser-attach doctor $URL"
	diagnoses 8 route 'lo, which has no RDMA device' 'rdma link add rxe_lo' iser-attach doctor 127.0.0.1 --rdma verbs

	defer ip route del unreachable 192.0.2.99
	ip route add unreachable 192.0.2.99
	diagnoses 3 route 'no route to 192.0.2.99' 'ip address add' iser-attach doctor 192.0.2.99

	tgt_down
	defer modprobe rdma_ucm
	rmmod rdma_ucm
	diagnoses 8 modules 'rdma_ucm is not loaded' 'modprobe rdma_ucm' iser-attach doctor "$URL"
}

# On an interface of its own, since Soft-RoCE does not recover from a link that went down.
test_a_port_with_no_link_or_no_address() {
	fabric_up
	defer ip link del spare
	ip link add spare type veth peer name spare_end
	ip link set spare up
	ip address add 192.0.2.129/30 dev spare
	rdma link add rxe_spare type rxe netdev spare
	diagnoses 8 port 'rxe_spare is DOWN' 'ip link set spare up' iser-attach doctor 192.0.2.130
	ip address flush dev spare
	ip link set spare_end up
	wait_until 5 grep -q ACTIVE /sys/class/infiniband/rxe_spare/ports/1/state
	assert_exit 0 'note +GIDs +port 1 of rxe_spare has no GID.*dev spare' iser-attach doctor
}

test_a_pulled_cable() {
	serve
	defer cable a
	cable a loss 100%
	diagnoses 3 connection '(no answer|does not answer)' check iser-attach doctor "$URL"
}

run_tests "$@"
