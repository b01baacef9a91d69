# shellcheck shell=bash disable=SC2034
# Source this in the guest: software RDMA devices, cables to pull, and two real iSER targets.
# Every address here is a documentation address that exists only inside the guest. Each *_up may
# be called again, and then starts afresh, so that suites can share a boot.
ROCE_A=192.0.2.2        # the storage end of Soft-RoCE cable a; the host end is .1
ROCE_A6=2001:db8:a::2   # the same in IPv6; the host end is ::1
ROCE_B=198.51.100.2     # the storage end of Soft-RoCE cable b; the host end is .1
IWARP=203.0.113.15      # Soft-iWARP; LAB_FORWARD makes it reachable from outside the guest
LAB_HOST=203.0.113.100  # the host's loopback, on the ports of LAB_HOST_PORTS
LIO_IQN=iqn.2026-12.example.lab:lio LIO_PORT=3262
TGT_IQN=iqn.2026-12.example.lab:tgt TGT_PORT=3260 TGT_TCP_PORT=3261
HOST_IQN=iqn.2026-12.example.lab:host OTHER_IQN=iqn.2026-12.example.lab:other
LIO_TPG=/sys/kernel/config/target/iscsi/$LIO_IQN/tpgt_1
LIO_STORES=/sys/kernel/config/target/core/fileio_0

fabric_up() {
	if [[ -d /sys/class/infiniband/siw0 ]]; then
		[[ ! -e /run/cable-a ]] || cable a
		[[ ! -e /run/cable-b ]] || cable b
		return
	fi
	modprobe -a rdma_rxe siw rdma_ucm veth nbd
	sysctl -qw net.ipv4.conf.all.{accept_local=1,rp_filter=0,arp_ignore=1} \
		net.ipv6.conf.default.accept_dad=0
	# Both ends of a cable are local addresses. Rules ahead of the local table
	# make packets cross the cable all the same, so that they can be lost on it.
	local family
	for family in -4 -6; do
		ip $family -batch - <<- EOF
			rule add pref 100 lookup local
			rule del pref 0
			rule add pref 10 iif lo lookup 10
		EOF
	done
	cable_add a "${ROCE_A%2}" 24
	cable_add b "${ROCE_B%2}" 24
	cable_addresses a "${ROCE_A6%2}" 64 | ip -batch -
	# The connection manager checks a request's way back by interface alone.
	printf 'rule add pref 10 oif %s lookup 10\n' host_a store_a | ip -6 -batch -
	rdma link add siw0 type siw netdev eth0
	echo "InitiatorName=$HOST_IQN" > /etc/iscsi/initiatorname.iscsi
}

# The lab's own fault, never the product's: a device whose connection manager has died.
fabric_is_broken() {
	[[ -d /sys/class/infiniband/rxe_host_a && $(rdma resource show qp) == *'GSI state ERR'* ]]
}

fabric_mend() {
	local end
	tgt_down
	lio_down
	for end in {host,store}_{a,b}; do
		rdma link delete "rxe_$end"
		rdma link add "rxe_$end" type rxe netdev "$end"
	done
}

cable_addresses() { # NAME PREFIX BITS
	echo "addr add ${2}1/$3 dev host_$1"
	echo "addr add ${2}2/$3 dev store_$1"
	echo "route add ${2}2 dev host_$1 src ${2}1 table 10"
	echo "route add ${2}1 dev store_$1 src ${2}2 table 10"
}

cable_add() { # NAME PREFIX BITS
	ip -batch - <<- EOF
		link add host_$1 mtu 9000 type veth peer name store_$1 mtu 9000
		link set host_$1 up
		link set store_$1 up
		$(cable_addresses "$@")
	EOF
	rdma link add "rxe_host_$1" type rxe netdev "host_$1"
	rdma link add "rxe_store_$1" type rxe netdev "store_$1"
}

# cable a loss 100%   pulls cable a, silently
# cable a delay 5ms   any netem setting, in both directions
# cable a             mends it
cable() {
	local end
	: > "/run/cable-$1"
	# netem stays once it is there. A send during its removal fails, and if that was the
	# connection manager's, Soft-RoCE never makes a connection on the device again.
	for end in host store; do
		echo "qdisc replace dev ${end}_$1 root netem limit 100000 ${*:2}"
	done | tc -batch -
}

# Receiver-not-ready errors so far, on every Soft-RoCE device.
rnr_errors() {
	local counter total=0
	for counter in /sys/class/infiniband/rxe_*/ports/1/hw_counters/{rcvd,send}_rnr_err; do
		echo 0 > "${counter%/*}/lifespan"
		total=$((total + $(< "$counter")))
	done
	echo $total
}

# lio_up FILE [BLOCK_SIZE]   LIO with default settings: LUN 0 is FILE, on all three addresses.
lio_up() {
	local setting
	lio_down
	if [[ ! -d /sys/module/ib_isert ]]; then
		mkdir -p /etc/target/pr # without it, every reservation command fails as "not ready"
		modprobe -a target_core_file iscsi_target_mod ib_isert
	fi
	mkdir -p "$LIO_TPG"
	lio_lun 0 "$@"
	for setting in authentication=0 demo_mode_write_protect=0 generate_node_acls=1 \
		cache_dynamic_acls=1; do
		echo "${setting#*=}" > "$LIO_TPG/attrib/${setting%=*}"
	done
	mkdir "$LIO_TPG"/np/{"$ROCE_A","$ROCE_B"}:$LIO_PORT
	# A portal's TCP listener holds the port that Soft-iWARP needs too,
	# so this one's listener is born in a network namespace of its own.
	unshare -n mkdir "$LIO_TPG/np/$IWARP:$LIO_PORT"
	for setting in "$LIO_TPG"/np/*/iser "$LIO_TPG/enable"; do echo 1 > "$setting"; done
}

# lio_lun NUMBER FILE [BLOCK_SIZE]   with a new serial. Its settings are in $LIO_STORES/diskNUMBER.
lio_lun() {
	local store=$LIO_STORES/disk$1
	mkdir -p "$store" "$LIO_TPG/lun/lun_$1"
	echo "fd_dev_name=$2,fd_dev_size=$(stat -c %s "$2"),fd_buffered_io=1" > "$store/control"
	echo 1 > "$store/enable"
	echo "${3:-512}" > "$store/attrib/block_size"
	echo "${LIO_SERIAL:-$(< /proc/sys/kernel/random/uuid)}" > "$store/wwn/vpd_unit_serial"
	echo 1 > "$store/attrib/emulate_tpu"
	echo 1 > "$store/attrib/emulate_tpws"
	ln -s "$store" "$LIO_TPG/lun/lun_$1/disk"
}

lio_lun_remove() { # NUMBER
	rm "$LIO_TPG/lun/lun_$1/disk"
	find "$LIO_STORES/disk$1/alua" -mindepth 1 -type d ! -name default_tg_pt_gp -delete
	rmdir "$LIO_TPG/lun/lun_$1" "$LIO_STORES/disk$1"
}

# Ends LIO's sessions and removes all that it serves.
lio_down() {
	local group entry
	[[ -d $LIO_TPG ]] || return 0
	for group in "${LIO_TPG%/*}"/tpgt_*; do
		[[ $(< "$group/enable") == 0 ]] || echo 0 > "$group/enable"
		for entry in "$group"/{acls/*/lun_*,lun/*}/*; do [[ ! -L $entry ]] || rm "$entry"; done
		for entry in "$group"/{acls/*/lun_*,acls/*,lun/*,np/*} "$group"; do
			[[ ! -d $entry ]] || rmdir "$entry"
		done
	done
	rmdir "${LIO_TPG%/*}"
	for entry in "$LIO_STORES"/disk*/alua/* "$LIO_STORES"/disk*; do
		[[ ! -d $entry || $entry == */default_tg_pt_gp ]] || rmdir "$entry"
	done
}

lio_session_count() {
	echo "$(< "${LIO_TPG%/*}/fabric_statistics/iscsi_instance/sessions")"
}

# tgt_manage OPERATION MODE [ARG...]   on the lab's target
tgt_manage() {
	tgtadm --lld iser --tid 1 --op "$1" --mode "$2" "${@:3}"
}

tgt_start() {
	# tgt 1.0.85 rejects any iSER port= (it reads a stale errno), so it keeps the default one.
	# The subshell keeps it out of the caller's jobs, since it outlives the test that starts it.
	(
		tgtd -f --iser pool_sz_mb=64 --iscsi "portal=0.0.0.0:$TGT_TCP_PORT" \
			&>> /out/tgtd.log 3>&- &
		echo $! > /run/lab-tgtd.pid
	)
	until tgtadm --op show --mode sys &> /dev/null; do
		tgt_is_running || return
		sleep 0.2
	done
}

tgt_is_running() {
	[[ -e /run/lab-tgtd.pid && -e /proc/$(< /run/lab-tgtd.pid)/fd/1 ]]
}

# tgt_up FILE [BLOCK_SIZE]   tgt with default settings: LUN 1 is FILE, on all three addresses.
tgt_up() {
	if ! tgt_is_running || ! tgt_manage delete target 2> /dev/null; then
		tgt_down && tgt_start
	fi
	tgt_manage new target -T $TGT_IQN
	tgt_lun 1 "$@"
	# Over iSER, tgt wants both the address and the name on its lists, and names have no wildcard.
	tgt_manage bind target -I ALL
	tgt_manage bind target --initiator-name $HOST_IQN
	tgt_manage bind target --initiator-name $OTHER_IQN
}

tgt_lun() { # NUMBER FILE [BLOCK_SIZE]
	tgt_manage new logicalunit --lun "$1" -b "$2" --blocksize "${3:-512}"
	tgt_manage update logicalunit --lun "$1" --params thin_provisioning=1
}

# tgtd holds every RDMA device open, so this must come before `rdma link delete`.
tgt_down() {
	! tgt_is_running || kill -KILL "$(< /run/lab-tgtd.pid)"
	while tgt_is_running; do sleep 0.1; done
	rm -f /run/lab-tgtd.pid
}
