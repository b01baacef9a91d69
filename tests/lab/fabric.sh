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
LIO_DEVICE_STORES=/sys/kernel/config/target/core/iblock_0

# Only the default kernel has Soft-iWARP.
has_iwarp() {
	compgen -G '/lib/modules/*/extra/siw.ko' > /dev/null
}

fabric_up() {
	[[ ! -e /run/kernel-is-stuck ]] || return
	[[ -e /run/fabric-is-up ]] || fabric_make
	# For the suites that pull cables, netem goes in while nothing is sent: see `cable`.
	[[ ${LAB_GUEST:-} ]] || return 0
	cable a
	cable b
}

fabric_make() {
	modprobe -a rdma_rxe rdma_ucm veth nbd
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
	if has_iwarp; then modprobe siw && rdma link add siw0 type siw netdev eth0; fi
	echo "InitiatorName=$HOST_IQN" > /etc/iscsi/initiatorname.iscsi
	: > /run/fabric-is-up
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
	local flags=''
	# Whatever accept_dad says, an address without this cannot be a source until a worker has run.
	[[ $2 != *:* ]] || flags=nodad
	echo "addr add ${2}1/$3 dev host_$1 $flags"
	echo "addr add ${2}2/$3 dev store_$1 $flags"
	echo "route add ${2}2 dev host_$1 src ${2}1 table 10"
	echo "route add ${2}1 dev store_$1 src ${2}2 table 10"
}

cable_add() { # NAME PREFIX BITS [rxe|siw]
	local driver=${4:-rxe}
	ip -batch - <<- EOF
		link add host_$1 mtu 9000 type veth peer name store_$1 mtu 9000
		link set host_$1 up
		link set store_$1 up
		$(cable_addresses "$@")
	EOF
	rdma link add "${driver}_host_$1" type "$driver" netdev "host_$1"
	rdma link add "${driver}_store_$1" type "$driver" netdev "store_$1"
}

# cable a loss 100%   pulls cable a, silently
# cable a delay 5ms   any netem setting, in both directions
# cable a             mends it
cable() {
	local end
	# netem hands packets on from either CPU. Unless one CPU takes them all in, they overtake each
	# other, and Soft-RoCE's resends then hang the kernel's initiator, on LIO too.
	for end in host store; do echo 1 > "/sys/class/net/${end}_$1/queues/rx-0/rps_cpus"; done
	# netem stays once it is there. A send while it comes or goes fails, which ends its connection.
	# If it was the connection manager's, Soft-RoCE never makes a connection on the device again.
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
	! has_iwarp || unshare -n mkdir "$LIO_TPG/np/$IWARP:$LIO_PORT"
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
	[[ ! ${LIO_SERIAL:-} ]] || lio_restore_reservations "$store" "$LIO_SERIAL"
	ln -s "$store" "$LIO_TPG/lun/lun_$1/disk"
}

# LIO saves the registrations that asked for APTPL, and leaves it to targetcli to hand them back.
lio_restore_reservations() { # STORE SERIAL
	local word fields=
	[[ -e /etc/target/pr/aptpl_$2 ]] || return 0
	for word in $(tr -d '\0' < "/etc/target/pr/aptpl_$2"); do
		case $word in
		*=*) fields+=${fields:+,}$word ;;
		PR_REG_END:) printf %s "$fields" > "$1/pr/res_aptpl_metadata" && fields= ;;
		esac
	done
}

# lio_device_lun NUMBER DEVICE   unlike a file's, its I/O can wait without stopping the connection
lio_device_lun() {
	local store=$LIO_DEVICE_STORES/disk$1
	modprobe target_core_iblock
	mkdir -p "$store" "$LIO_TPG/lun/lun_$1"
	echo "udev_path=$2" > "$store/control"
	echo 1 > "$store/enable"
	echo "$(< /proc/sys/kernel/random/uuid)" > "$store/wwn/vpd_unit_serial"
	ln -s "$store" "$LIO_TPG/lun/lun_$1/disk"
}

lio_lun_remove() { # NUMBER
	rm "$LIO_TPG/lun/lun_$1/disk"
	find "$LIO_STORES/disk$1/alua" -mindepth 1 -type d ! -name default_tg_pt_gp -delete
	rmdir "$LIO_TPG/lun/lun_$1" "$LIO_STORES/disk$1"
}

# Ends LIO's sessions and removes all that it serves.
lio_down() {
	[[ ! -d $LIO_TPG ]] || unless_stuck lio_remove_everything
}

# Soft-iWARP may never release a connection that ends with work on it. LIO and the network device
# then cannot be removed, and only a new guest helps: see after_failure in lab.sh.
unless_stuck() { # COMMAND...
	local status waited=0
	[[ ! -e /run/kernel-is-stuck ]] || return 1
	read -r -t 45 status < <("$@" >&2 3>&-; echo $?) || waited=$?
	((waited <= 128)) || list_stuck_tasks > /run/kernel-is-stuck
	return "${status:-1}"
}

lio_set_enabled() { # 0|1
	echo "$1" > "$LIO_TPG/enable"
}

list_stuck_tasks() {
	local pid name
	ps -eo pid=,stat=,comm= | awk '$2 ~ /^D/ { print $1, $3 }' | while read -r pid name; do
		echo "$name: $(sed 's/.*] //; s/+.*//; 7,$d' "/proc/$pid/stack" | xargs)"
	done
}

lio_remove_everything() {
	local group entry
	for group in "${LIO_TPG%/*}"/tpgt_*; do
		[[ $(< "$group/enable") == 0 ]] || echo 0 > "$group/enable"
		for entry in "$group"/{acls/*/lun_*,lun/*}/*; do [[ ! -L $entry ]] || rm "$entry"; done
		for entry in "$group"/{acls/*/lun_*,acls/*,lun/*,np/*} "$group"; do
			[[ ! -d $entry ]] || rmdir "$entry"
		done
	done
	rmdir "${LIO_TPG%/*}"
	for entry in "$LIO_STORES"/disk*/alua/* {"$LIO_STORES","$LIO_DEVICE_STORES"}/disk*; do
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
		LD_PRELOAD=${TGT_PRELOAD:-} tgtd -f --iser pool_sz_mb=64 --iscsi "portal=0.0.0.0:$TGT_TCP_PORT" \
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
		tgt_down || return
		tgt_start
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
