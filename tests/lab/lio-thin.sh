# shellcheck shell=bash disable=SC2034
# Source this in the guest, after fabric.sh: LIO on an LVM thin pool, for backends/lio_thin.py.
LIO_THIN_IQN=iqn.2026-12.example.lab:thin LIO_THIN_PORT=3264 LIO_THIN_POOL=labthin/pool
LIO_THIN_TPG=/sys/kernel/config/target/iscsi/$LIO_THIN_IQN/tpgt_1
# The back end's command, as one word for each element. It needs nothing from the environment.
LIO_THIN=(env DM_DISABLE_UDEV=1
	"$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../../backends/lio_thin.py")"
	--pool "$LIO_THIN_POOL" --target "$LIO_THIN_IQN")

lio_thin_lvm() { # COMMAND [ARG...]
	DM_DISABLE_UDEV=1 LVM_SUPPRESS_FD_WARNINGS=1 lvm "$@"
}

# lio_thin_up [POOL_MEBIBYTES [CHAP_USER CHAP_SECRET]]   an empty pool, and a target with no LUNs on
# both Soft-RoCE cables. It ends lio_up's target: rtslib moves LIO's directory for reservations,
# which it can only while LIO has no disks.
lio_thin_up() {
	local size=${1:-256} portal
	fabric_up
	lio_down
	lio_thin_down
	mkdir -p /etc/target/pr
	modprobe -a loop dm_thin_pool target_core_{file,iblock} iscsi_target_mod ib_isert
	# The nodes share this kernel, and LVM would wait for the devices of one that hangs.
	echo 'devices { global_filter = [ "r|/dev/nbd|", "r|/dev/ublk|" ] }' > /etc/lvm/lvmlocal.conf
	truncate -s $((size + 16))M /run/lio-thin.img
	losetup --find --show /run/lio-thin.img > /run/lio-thin.loop
	lio_thin_lvm vgcreate -qq "${LIO_THIN_POOL%/*}" "$(< /run/lio-thin.loop)"
	lio_thin_lvm lvcreate -qq --type thin-pool --size "${size}M" --zero y --monitor n \
		--poolmetadataspare n "$LIO_THIN_POOL"

	mkdir -p "$LIO_THIN_TPG"/np/{"$ROCE_A","$ROCE_B"}:$LIO_THIN_PORT
	if [[ ${2:-} ]]; then
		printf %s "$2" > "$LIO_THIN_TPG/auth/userid"
		printf %s "$3" > "$LIO_THIN_TPG/auth/password"
	else
		echo 0 > "$LIO_THIN_TPG/attrib/authentication"
	fi
	for portal in "$LIO_THIN_TPG"/np/*; do echo 1 > "$portal/iser"; done
	echo 1 > "$LIO_THIN_TPG/enable"
}

# Ends LIO's sessions and removes its target and disks, as a shutdown does.
lio_thin_stop() {
	local store
	LIO_TPG=$LIO_THIN_TPG lio_down
	for store in /sys/kernel/config/target/core/iblock_*/iser_disk_*; do
		[[ ! -d $store ]] || rmdir "$store" "${store%/*}"
	done
}

lio_thin_down() {
	[[ -e /run/lio-thin.loop ]] || return 0
	lio_thin_stop
	lio_thin_lvm vgchange -qq --activate n "${LIO_THIN_POOL%/*}"
	losetup --detach "$(< /run/lio-thin.loop)"
	rm -rf /run/lio-thin.{img,loop} /{run,var/lib}/iser-attach-lio-thin \
		/etc/rtslib-fb-target/{pr,saveconfig.json} /etc/lvm/lvmlocal.conf
	echo /etc/target > /sys/kernel/config/target/dbroot
}
