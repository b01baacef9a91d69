#!/bin/bash
# Real adapters, as far as tests/lab/adapters can imitate them, and the networks that they are on.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

IWARP_C=198.51.100.202 IWARP_D=198.51.100.212 UPPER=198.51.100.222

as_adapter() { # PROFILE COMMAND...
	: >> adapter.log
	ADAPTER=$1 ADAPTER_LOG=$WORK/adapter.log LD_PRELOAD=$BUILD/adapter-shim.so "${@:2}"
}

noted() { # REGEX
	grep -qE "$1" adapter.log
}

assert_no_violation() {
	noted 'watching a worker'
	assert_false grep violation adapter.log
}

add_portal() { # ADDRESS
	unshare -n mkdir "$LIO_TPG/np/$1:$LIO_PORT"
	echo 1 > "$LIO_TPG/np/$1:$LIO_PORT/iser"
}

remove_cable() { # NAME
	lio_down
	unless_stuck ip link del "host_$1"
}

# LIO at $URL over the cable $FIRST, whose far end is $NEAR, and at $FAR over $SECOND.
serve_on() { # rxe|siw
	[[ $1 != siw ]] || needs_iwarp
	DRIVER=$1 FIRST=a SECOND=b NEAR=$ROCE_A FAR=$ROCE_B
	fabric_up
	tgt_down
	if [[ $DRIVER == siw ]]; then
		FIRST=c SECOND=d NEAR=$IWARP_C FAR=$IWARP_D
		defer remove_cable c
		defer remove_cable d
		cable_add c "${NEAR%2}" 29 siw
		cable_add d "${FAR%2}" 29 siw
	fi
	serve lio
	URL=${URL/$ROCE_A/$NEAR}
	[[ $DRIVER == siw ]] || return 0
	add_portal "$NEAR"
	add_portal "$FAR"
}

restore_device() {
	[[ -d /sys/class/infiniband/${DRIVER}_host_$SECOND ]] ||
		rdma link add "${DRIVER}_host_$SECOND" type "$DRIVER" netdev "host_$SECOND"
}

remove_and_restore_device() {
	defer restore_device
	rdma link delete "${DRIVER}_host_$SECOND" &
	wait_until 15 has_ended $!
	wait $!
	wait_until 10 state_is degraded
	wait_for_growth 15 counter writes
	restore_device
	wait_until 30 path_is "$FAR" 'up|held'
}

# The other path must go on while the adapter sleeps over a new connection on the dead one.
pull_cable() {
	defer cable "$FIRST"
	touch "adapter.log.silent.$NEAR"
	cable "$FIRST" loss 100%
	wait_until 15 path_is "$NEAR" 'down|connecting'
	[[ $DRIVER != siw ]] || wait_until 15 noted 'asking a silent port mapper'
	wait_for_growth 15 counter writes
	rm "adapter.log.silent.$NEAR"
	cable "$FIRST"
}

exercise() { # PROFILE rxe|siw [OPTION...]
	serve_on "$2"
	as_adapter "$1" attach --portal "$FAR:$LIO_PORT" "${@:3}"
	wait_until 15 state_is up
	assert_equal "$(path_status "$NEAR" device)" "${DRIVER}_host_$FIRST"
	round_trip 1 disk.img
	[[ $DRIVER != siw ]] || send_only_immediate_data
	mount_ext4
	writer_start
	remove_and_restore_device
	pull_cable
	writer_stop
	report "longest pause $PAUSE_MS ms"
	assert_below "$PAUSE_MS" 8000 "milliseconds of pause"
	wait_until 40 path_is "$NEAR" 'up|held'
	finish_ext4
	wait_until 15 has_no_queue_pair
	assert_equal "$(grep registered adapter.log | sort -u | xargs)" \
		'registered data in relaxed order registered rings in strict order'
	assert_no_violation
}

test_mlx5() {
	exercise mlx5 rxe
	noted 'ACK timeout 16'
}

test_bnxt_re() {
	exercise bnxt_re rxe --ack-timeout 600ms
	noted 'ACK timeout 17'
}

test_hns() {
	exercise hns rxe
}

test_cxgb4() {
	exercise cxgb4 siw
}

test_irdma_on_iwarp() {
	exercise irdma-iwarp siw
}

test_irdma_on_roce() {
	not_in_ci
	exercise irdma-roce rxe
}

test_qedr_on_iwarp() {
	not_in_ci
	exercise qedr-iwarp siw
}

test_qedr_on_roce() {
	exercise qedr-roce rxe
}

test_windows_are_used_only_where_the_adapter_has_them() {
	serve lio
	assert_exit 8 'no type 2 memory windows' as_adapter bnxt_re iser-attach cat "$URL" --keys window
	as_adapter mlx5 attach --keys window
	round_trip 1 disk.img
	detach
	assert_no_violation
}

# Packets of that class so far, from this end of cable a.
marked() {
	tc -s filter show dev store_a ingress | sed -n 's/.* bytes \([0-9]*\) pkt.*/\1/p'
}

test_the_traffic_class_is_on_the_wire_and_in_the_diagnosis() {
	local url before
	serve lio
	tc qdisc replace dev store_a ingress
	defer tc filter del dev store_a ingress
	tc filter add dev store_a ingress protocol ip u32 match ip dsfield 104 0xfc action pass
	assert_exit 0 'uses RoCE v2, traffic class 0 .DSCP 0. by default' iser-attach doctor "$URL"
	assert_equal "$(marked)" 0
	for url in "${URL/iser:/iscsi:}" "$URL"; do
		before=$(marked)
		assert_exit 0 'ok +large read' iser-attach doctor "$url" --tos 0x68
		prints_above $((before + 5)) marked
	done

	local settings=/sys/kernel/config/rdma_cm/rxe_host_a
	mkdir $settings
	defer rmdir $settings
	defer sh -c "echo 0 > $settings/ports/1/default_roce_tos"
	echo 96 > $settings/ports/1/default_roce_tos
	assert_exit 0 'traffic class 96 .DSCP 24. from default_roce_tos' iser-attach doctor
}

# stack rxe|siw vlan|bond   $URL leads to $UPPER, on an interface above the end of a cable
stack() {
	local end
	[[ $1 != siw ]] || needs_iwarp
	serve lio
	defer remove_cable c
	cable_add c "${IWARP_C%2}" 29 "$1"
	for end in host store; do
		if [[ $2 == vlan ]]; then
			ip link add ${end}_up link ${end}_c type vlan id 7
		else
			defer ip link del ${end}_up
			ip link add ${end}_up type bond mode active-backup
			ip link set ${end}_c down
			ip link set ${end}_c master ${end}_up
		fi
		ip link set ${end}_up up
	done
	defer stop_daemon
	cable_addresses up "${UPPER%2}" 29 | ip -batch -
	URL=${URL/$ROCE_A/$UPPER}
}

test_iwarp_behind_a_vlan() {
	stack siw vlan
	add_portal $UPPER
	assert_exit 0 'on host_up .* by siw_host_c' iser-attach doctor "$URL"
	attach --rdma auto
	assert_equal "$(path_status $UPPER device)" siw_host_c
	round_trip 1 disk.img
	detach
}

test_iwarp_behind_a_bond_is_of_no_use_to_the_kernel() {
	stack siw bond
	assert_exit 8 'no RDMA device serves the route' iser-attach cat "$URL" --rdma verbs
	assert_exit 3 'on host_up .* by the built-in iWARP' iser-attach doctor "$URL"
}

# Soft-RoCE, unlike an adapter, receives nothing on a bond's member. So no connection is made.
test_roce_behind_a_bond_is_found() {
	not_in_ci
	stack rxe bond
	assert_exit 3 'on host_up .* by rxe_host_c' iser-attach doctor "$URL"
}

# A made-up sysfs calls cable a a bond, whose active member is on the device of cable b.
test_infiniband_behind_a_bond_is_found() {
	serve lio
	mkdir -p net/host_a/{bonding,lower_ib0} net/ib0/device/infiniband/rxe_host_a \
		net/ib1/device/infiniband/rxe_host_b
	echo 32 > net/host_a/type
	echo ib1 > net/host_a/bonding/active_slave
	assert_exit 8 'port 1 of rxe_host_b is active' \
		unshare -m sh -c "mount --bind net /sys/class/net && exec iser-attach doctor $URL"
}

# The lab has five devices, and 16 MiB of buffers on each would not fit.
test_locked_memory_is_budgeted_by_the_devices_in_use() {
	serve lio
	DEVICE=$(with_locked_memory 64M iser-attach "$URL" --name v --buffers 16M)
	wait_until 15 path_is "$ROCE_B" up
	detach
	DEVICE=$(iser-attach "$URL" --name v)
	wait_until 15 eval "iser-attach status v | grep -q 'too little locked memory to use'"
	round_trip 1 disk.img
	detach
	DEVICE=$(iser-attach "$URL" --name v --buffers 128M)
	grep 'no room to discover paths' "$ISER_ATTACH_RUNTIME_DIR/daemon.log"
}

# Were a pinned page given back, the device would go on using it, and we another in its place.
test_buffers_that_a_device_has_pinned_are_kept_while_idle() {
	serve lio
	attach
	noise long.img 16
	dd if=long.img of="$DEVICE" bs=16M status=none oflag=direct
	sleep 11
	dd if=long.img of="$DEVICE" bs=16M seek=1 status=none oflag=direct
	cmp -n 16M long.img disk.img 0 16M
	detach
}

run_tests "$@"
