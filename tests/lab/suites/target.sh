#!/bin/bash
# shellcheck source-path=SCRIPTDIR
# iser-target against initiators that are not ours: the kernel's, and libiscsi's test tool.
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"

NAME=iqn.2026-12.example.lab:ours

# run_ext4 DEVICE IMAGE   makes a filesystem, and checks it through the target and behind its back
run_ext4() {
	local sums used
	mkfs.ext4 -q -E lazy_itable_init=1,lazy_journal_init=1 "$1"
	mkdir -p mount
	mount "$1" mount
	defer umount -q "$WORK/mount"
	head -c "$(scaled 3M 60M)" /dev/urandom > mount/large
	cp -r "$SOURCE/include/base" mount/small
	dd if=mount/large of=mount/direct bs=4k count=32 oflag=direct,dsync status=none
	[[ ! ${LONG:-} ]] || fio --name verify --directory mount --size 32M --rw randwrite \
		--bsrange 4k-1m --ioengine libaio --direct 1 --iodepth 32 --verify crc32c \
		--verify_state_save 0 > /dev/null
	sums=$(cd mount && find . -type f -exec cksum {} + | sort)
	umount mount
	mount "$1" mount
	assert_equal "$(cd mount && find . -type f -exec cksum {} + | sort)" "$sums"
	rm mount/large
	sync -f mount
	used=$(stat -c %b "$2")
	fstrim mount
	(($(stat -c %b "$2") < used)) || fail "fstrim freed nothing in the image"
	umount mount
	e2fsck -fn "$2"
}

# check_kernel_initiator ADDRESS PROVIDER BLOCK_SIZE
check_kernel_initiator() {
	local device
	fabric_up
	target_start disk.img --size 256M --block-size "$3" --name $NAME --listen "$1:3270" \
		--rdma "$2" --allow "$HOST_IQN"
	defer kernel_detach
	device=$(kernel_attach "$1" 3270 $NAME 0)
	assert_equal "$(blockdev --getss --getsize64 "$device" | xargs)" "$3 268435456"
	run_ext4 "$device" disk.img

	sg_reset --device --no-esc "$device"
	truncate -s 300M disk.img
	kill -HUP "$TARGET_PID"
	wait_until 5 grep -q 'grown to 300 MiB' "$TARGET_LOG"
	echo 1 > "/sys/block/${device##*/}/device/rescan"
	assert_equal "$(blockdev --getsize64 "$device")" 314572800
	cmp -n 2M "$device" disk.img

	kernel_detach
	target_stop
	assert_equal "$(grep -c 'logged in' "$TARGET_LOG")" 1
	assert_equal "$(matches -c 'connection ended' "$TARGET_LOG")" 0
}

test_kernel_initiator_runs_ext4_over_roce() {
	check_kernel_initiator "$ROCE_A" auto 512
	grep -q 'listening on an RDMA device' "$TARGET_LOG"
}

test_kernel_initiator_runs_ext4_over_built_in_iwarp() {
	needs_iwarp
	check_kernel_initiator "$IWARP" soft 4096
}

test_kernel_initiator_discovers_with_mutual_chap() {
	local database=(iscsiadm -m discoverydb -t sendtargets -p "$ROCE_A:3270" -I iser) setting
	fabric_up
	echo initiators-secret > theirs
	echo the-targets-secret > ours
	target_start disk.img --size 1M --name $NAME --listen "$ROCE_A:3270" --listen "$ROCE_B:3270" \
		--rdma verbs --chap-user host --chap-secret-file theirs \
		--target-chap-user store --target-chap-secret-file ours
	modprobe ib_iser
	pgrep -x iscsid > /dev/null || iscsid 3>&-
	"${database[@]}" -o new
	defer "${database[@]}" -o delete
	for setting in authmethod=CHAP username=host password=initiators-secret username_in=store \
		password_in=the-targets-secret; do
		"${database[@]}" -o update -n "discovery.sendtargets.auth.${setting%=*}" -v "${setting#*=}"
	done
	assert_equal "$(timeout 20 "${database[@]}" --discover -o nonpersistent | sort | xargs)" \
		"$ROCE_A:3270,1 $NAME $ROCE_B:3270,1 $NAME"
}

# run_libiscsi URL SUITE...
run_libiscsi() {
	local suites=("${@:2}") log=/out/iscsi-test-cu-$2.log ran passed failed
	# Its cache of small allocations hands out blocks that are shorter than it thinks.
	LD_PRELOAD=$WORK/mends.so LIBISCSI_CACHE_ALLOCATIONS=0 timeout "$(scaled 150 3000)" stdbuf -oL \
		iscsi-test-cu --dataloss --verbose --test "$(IFS=, && echo "${suites[*]/#/SCSI.}")" "$1" \
		&> "$log" || fail "$(grep -v '\.passed$' "$log" | tail -n 40)"
	read -r _ _ ran passed failed _ < <(grep '^ *tests ' "$log")
	assert_equal "$passed $failed" "$ran 0"
	report "iscsi-test-cu: $passed of $ran tests passed"
}

test_libiscsi_suites_pass() {
	cc -D_GNU_SOURCE -shared -fPIC -o mends.so "$SOURCE/tests/support/target/libiscsi_mends.c"
	fabric_up
	target_start disk.img --size 128M --name $NAME \
		--listen "$ROCE_A:3270" --rdma verbs --no-immediate-data
	# Most suites send thousands of commands, one at a time.
	if [[ ! ${LONG:-} ]]; then
		run_libiscsi "$TARGET_URL" ModeSense6 ProutPreempt WriteSame16.UnmapUnaligned
		return
	fi
	# GetLBAStatus.UnmapSingle is left out: asked about the middle of a physical block, it wants an
	# answer that starts at the next one, and so says nothing of the block that it asked about.
	run_libiscsi "$TARGET_URL" GetLBAStatus.{Simple,BeyondEol} Inquiry Mandatory ModeSense6 \
		Prin{ReadKeys,ReportCapabilities,ServiceactionRange} Prout{Clear,Preempt,Register,Reserve} \
		Read{6,10,12,16} ReadCapacity{10,16} ReportSupportedOpcodes TestUnitReady Unmap \
		Write{10,12,16} WriteSame{10,16}
}

run_tests "$@"
