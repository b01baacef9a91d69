#!/bin/bash
# Moving from open-iscsi: records that the real iscsiadm wrote, and a LUN that the kernel has.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$SOURCE/tests/lib/daemon.sh"

update_records() { # KEY VALUE...
	local settings=()
	while (($#)); do settings+=(-n "$1" -v "$2") && shift 2; done
	iscsiadm -m node -T "$LIO_IQN" -o update "${settings[@]}"
}

test_records_become_a_volume_once_the_kernel_lets_go() {
	fabric_up
	head -c 4M /dev/urandom > disk.img
	lio_up "$WORK/disk.img"
	daemon_use
	defer kernel_detach
	local kernel_disk
	kernel_disk=$(kernel_attach "$ROCE_A" "$LIO_PORT" "$LIO_IQN" 0)

	assert_exit 7 "the kernel's initiator has LUN 0 as $kernel_disk.*--logout" timeout 30 iser-attach import --open-iscsi
	[[ ! -e etc/conf.d && ! -e run/daemon.pid ]] || fail "a refused import left something behind"
	cmp "$kernel_disk" disk.img

	iscsiadm -m node -T "$LIO_IQN" --logout
	iscsiadm -m node -o new -T "$LIO_IQN" -p "$ROCE_B:$LIO_PORT,1" -I iser
	update_records node.startup automatic node.session.timeo.replacement_timeout 45 \
		node.session.auth.authmethod CHAP node.session.auth.username db \
		node.session.auth.password 'a secret#1'
	echo -n db > "$LIO_TPG/auth/userid"
	echo -n 'a secret#1' > "$LIO_TPG/auth/password"
	echo 1 > "$LIO_TPG/attrib/authentication"

	timeout 30 iser-attach import --open-iscsi
	cmp /dev/iser/lio-0 disk.img
	wait_until 10 volume_is lio-0 up
	assert_equal "$(volume_field lio-0 '[.persistent, .no_path_timeout_ms, .initiator_name, (.paths[] | .portal, .provider)] | join(" ")')" \
		"true 45000 $HOST_IQN $ROCE_A:$LIO_PORT verbs $ROCE_B:$LIO_PORT verbs"
	assert_equal "$(grep -rl 'a secret' etc)" "$(echo etc/secrets/lio-0@*)"
}

run_tests "$@"
