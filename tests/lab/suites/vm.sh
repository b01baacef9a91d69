#!/bin/bash
# vhost-user with real clients: QEMU running a guest on ext4, and Debian 13's qemu-img on libblkio.
# The guest is busybox in memory, since QEMU cannot migrate one that has the host's files mounted.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/vhost.sh"
LAB_DIR=${LAB_DIR:-/var/tmp/iser-lab}
# With a multiple of 256 KiB, QEMU 7.2 now and then fails to migrate what an emulated CPU wrote.
RAM=262152K

make_initramfs() {
	local module number=10
	mkdir -p guest/{bin,modules,dev,proc,sys,mnt}
	cp "$(command -v busybox)" guest/bin
	cc -O2 -static -D_GNU_SOURCE -pthread -o guest/bin/steady-writer "$LAB/steady_writer.c"
	for module in $(modprobe -d "$LAB_DIR/root" -S "$(ls "$LAB_DIR/root/lib/modules")" -a \
		--show-depends virtio_pci virtio_blk crc32c_generic ext4 |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
		xz -dcf "$module" > "guest/modules/$number.ko"
		number=$((number + 1))
	done
	cat > guest/init <<- 'EOF'
		#!/bin/busybox sh
		/bin/busybox --install -s /bin
		mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys
		for module in /modules/*; do insmod $module; done
		stty -echo -onlcr
		echo booted
		while read -r number command; do eval "$command"; echo "$number: status $?"; done
	EOF
	chmod +x guest/init
	(cd guest && find . | cpio -o -H newc --quiet) > initramfs
}

# qemu_start NAME SOCKET [OPTION...]   sets VM, which the next functions talk to
# QEMU 7.2's CMPXCHG16B can leave rubbish in the flags, and an interrupt just then is a double fault.
qemu_start() {
	VM=$1
	in_background qemu-system-x86_64 -accel tcg,thread=multi -cpu Nehalem,-cx16 -smp 2 -m $RAM \
		-nodefaults -display none -no-reboot -machine memory-backend=ram \
		-object memory-backend-memfd,id=ram,size=$RAM,share=on \
		-chardev "socket,id=disk,path=$2,reconnect=1" -device vhost-user-blk-pci,chardev=disk \
		-chardev "socket,id=console,path=$1.console,server=on,wait=off,logfile=$1.log" \
		-serial chardev:console -monitor "unix:$1.monitor,server=on,wait=off" \
		-kernel "$LAB_DIR/vmlinuz" -initrd initramfs \
		-append 'console=ttyS0 loglevel=4 panic=-1 mitigations=off' "${@:3}" < /dev/null
	QEMU=$JOB
	defer tail -n 20 "$1.log"
	wait_until 20 test -S "$1.monitor"
}

# Now and then the kernel panics as it boots: QEMU 7.2 lets one CPU run code that the other is patching.
boot_vm() {
	exec 9> "$LAB_DIR/lock"
	flock 9
	make_initramfs
	for _ in 1 2 3; do
		qemu_start first vm.sock
		wait_until 120 grep -Eq 'booted|Kernel panic' first.log
		! grep -q booted first.log || return 0
		job_kill "$QEMU"
	done
	fail 'the guest does not boot'
}

# in_vm COMMAND   fails if the command does. What it printed is in $VM.log.
in_vm() {
	STEP=$((${STEP:-0} + 1))
	socat -u - "UNIX:$VM.console" < <(echo "$STEP $1" && wait_until 60 grep -q "^$STEP: status" "$VM.log")
	grep -q "^$STEP: status 0" "$VM.log" || fail "in the guest: $1"
}

monitor() { # VM COMMAND
	socat -t 0.3 - "UNIX:$1.monitor" <<< "$2"
}

monitor_shows() { # VM COMMAND REGEX
	[[ $(monitor "$1" "$2") =~ $3 ]]
}

# save_memory VM   to VM.ram, without the first mebibyte, where the firmware is
save_memory() {
	local bytes=$(((${RAM%K} - 1024) * 1024))
	monitor "$1" "pmemsave $((1 << 20)) $bytes \"$1.ram\"" > /dev/null
	wait_until 60 has_size "$1.ram" $bytes
}

writes_so_far() {
	iser-attach stats vm --json | jq .writes
}

await_writes() {
	wait_until 60 prints_above $(($(writes_so_far) + 200)) writes_so_far
}

start_writing() {
	in_vm 'mount -t ext4 -o errors=remount-ro /dev/vda /mnt'
	in_vm 'steady-writer /mnt/data & writer=$!'
	await_writes
}

finish_writing() {
	# shellcheck disable=SC2016 # the guest's shell expands it
	in_vm 'kill $writer; wait $writer'
	report "$1: $(grep -o 'writes=.*' "$VM.log")"
	in_vm 'grep -q "/mnt ext4 rw" /proc/mounts && umount /mnt && ! dmesg | grep "I/O error"'
	job_kill "$QEMU"
	iser-attach detach vm
	e2fsck -fn disk1.img
}

serve_ext4() {
	truncate -s 64M disk1.img
	mkfs.ext4 -q -b 4096 disk1.img
	target_start disk1.img
	daemon_use
}

test_a_guest_outlives_the_daemon_and_sees_its_disk_grow() {
	local used
	serve_ext4
	attach_vhost "$TARGET_URL" --queues 2
	boot_vm
	in_vm 'test -d /sys/block/vda/mq/1 && grep -Eq "^[0-9a-f]{20}$" /sys/block/vda/serial'
	start_writing
	for _ in $(seq "$(scaled 2 20)"); do
		daemon_crash
		await_writes
	done
	iser-attach restart
	await_writes

	truncate -s 96M disk1.img
	kill -HUP "$TARGET_PID"
	wait_until 5 grep -q 'grown to' "$TARGET_LOG"
	iser-attach rescan vm
	in_vm 'until grep -qx 196608 /sys/block/vda/size; do sleep 0.1; done'
	in_vm 'dd if=/dev/zero of=/mnt/large bs=1M count=8 conv=fsync && rm /mnt/large && sync'
	used=$(stat -c %b disk1.img)
	in_vm 'fstrim /mnt'
	(($(stat -c %b disk1.img) < used)) || fail 'fstrim freed nothing in the image'
	finish_writing 'through kills and a restart'
}

be_second_host() {
	export ISER_ATTACH_STATE_DIR=$WORK/state2 ISER_ATTACH_RUNTIME_DIR=$WORK/run2
}

end_daemon_of() { # STATE_DIR RUNTIME_DIR
	ISER_ATTACH_STATE_DIR=$1 ISER_ATTACH_RUNTIME_DIR=$2 daemon_end
}

# The guest also keeps reading a file into its cache. A page that we filled, and did not log, would
# arrive on the second host with other contents.
test_a_guest_migrates_between_two_daemons() {
	local first
	serve_ext4
	attach_vhost "$TARGET_URL"
	boot_vm
	first=$QEMU
	start_writing
	in_vm 'dd if=/dev/urandom of=/mnt/fixed bs=1M count=4 conv=fsync && md5sum /mnt/fixed > /sum'
	in_vm 'reread() { echo 1 > /proc/sys/vm/drop_caches; md5sum -sc /sum || : > /bad; }'
	in_vm 'until [ -e /stop ]; do reread; done & reader=$!'

	defer end_daemon_of "$ISER_ATTACH_STATE_DIR" "$ISER_ATTACH_RUNTIME_DIR"
	be_second_host
	iser-attach "$TARGET_URL" --name vm --vhost-user second.sock \
		--initiator-name iqn.2026-12.example.lab:other
	qemu_start second second.sock -incoming unix:migration.sock -S
	wait_until 20 test -S migration.sock
	monitor first 'migrate -d unix:migration.sock' > /dev/null
	wait_until 120 monitor_shows first 'info migrate' 'status: completed'
	wait_until 60 monitor_shows second 'info status' 'paused[^ ]'
	save_memory first
	save_memory second
	cmp first.ram second.ram
	job_kill "$first"
	monitor second cont > /dev/null
	await_writes
	# shellcheck disable=SC2016 # the guest's shell expands it
	in_vm ': > /stop; wait $reader; test ! -e /bad && md5sum -c /sum'
	finish_writing 'through a migration'
}

newer() { # PROGRAM ARGUMENT...
	timeout 120 "$LAB/debian-13" "$@"
}

test_qemu_img_reads_and_writes_through_libblkio() {
	local disk=driver=virtio-blk-vhost-user,path=vm.sock,cache.direct=on
	serve_ext4
	attach_vhost "$TARGET_URL"
	newer qemu-img convert -O raw --image-opts $disk copy.img
	cmp copy.img disk1.img
	head -c 20M /dev/urandom > new.img
	truncate -s 64M new.img
	newer qemu-img convert -n -f raw new.img --target-image-opts $disk
	cmp new.img disk1.img
	assert_equal "$(copied_bytes)" 0
	assert_false daemon_has_logged dropped
}

run_tests "$@"
