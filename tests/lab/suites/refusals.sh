#!/bin/bash
# Each way that an attach fails has its own words and exit code, soon, and leaves nothing behind.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

footprint() {
	echo /sys/block/nbd*/pid /dev/iser/*
	matches -c fuse /proc/mounts
}

# refused STATUS REGEX COMMAND...
refused() {
	local before started
	before=$(footprint) started=$(now_ms)
	assert_exit "$@"
	assert_below $(($(now_ms) - started)) 15000 "milliseconds to refuse"
	assert_equal "$(footprint)" "$before"
	[[ ! -d $LIO_TPG ]] || wait_until 3 lio_is_idle
	[[ -s run/daemon.pid ]] || return 0
	assert_equal "$(iser-attach list --json)" '[]'
	wait_until 10 has_no_queue_pair
}

without_module() { # NAME
	echo "install $1 /bin/false" > /etc/modprobe.d/lab.conf
	defer modprobe "$1"
	defer rm /etc/modprobe.d/lab.conf
	rmmod "$1"
}

test_wrong_url_target_or_lun_on_lio() {
	serve lio
	refused 2 'LUN' iser-attach "$BASE/one"
	refused 6 "${LIO_IQN}x.*discover" iser-attach "${BASE}x/0"
	refused 6 'LUN 7' iser-attach "$BASE/7" --fuse "$WORK/luns"
}

test_wrong_target_lun_or_initiator_on_tgt() {
	serve tgt
	refused 6 "${TGT_IQN}x.*discover" iser-attach "${BASE}x/1"
	refused 6 'LUN 7' iser-attach "$BASE/7"
	refused 6 'LUN 0.*disk' iser-attach "$BASE/0"
	refused 6 'access list.*example:stranger' \
		iser-attach "$URL" --initiator-name iqn.2026-12.example:stranger
	assert_equal "$(tgt_manage show conn)" ''
}

test_unreachable_portal() {
	serve lio
	refused 3 '192.0.2.77.*check the address' iser-attach "${URL/$ROCE_A/192.0.2.77}"
	cable a loss 100%
	refused 3 'check the address' iser-attach "$URL"
}

test_iser_switched_off() {
	serve lio
	echo 0 > "$LIO_TPG/np/$ROCE_A:$LIO_PORT/iser"
	refused 3 'iSER is switched on' iser-attach "$URL"
}

# Soft-iWARP reaches the plain iSCSI listener, which waits for the rest of a PDU.
test_iser_switched_off_on_soft_iwarp() {
	needs_iwarp
	not_in_ci
	serve lio
	mkdir "$LIO_TPG/np/$IWARP:3270"
	refused 3 'iSER switched on|switch iSER on' iser-attach "iser://$IWARP:3270/$LIO_IQN/0"
}

test_wrong_secret_and_refusing_access_list() {
	serve lio
	printf alice > "$LIO_TPG/auth/userid"
	printf right-secret-1 > "$LIO_TPG/auth/password"
	echo 1 > "$LIO_TPG/attrib/authentication"
	echo wrong-secret-1 > secret
	chmod 600 secret
	refused 4 'secret' iser-attach "$URL" --chap-user alice --chap-secret-file secret
	refused 4 'chap-user' iser-attach "$URL"
	echo 0 > "$LIO_TPG/attrib/authentication"
	echo 0 > "$LIO_TPG/attrib/generate_node_acls"
	refused 5 'access list.*example:stranger' \
		iser-attach "$URL" --initiator-name iqn.2026-12.example:stranger
}

test_missing_rdma_module() {
	serve lio
	tgt_down
	without_module rdma_ucm
	refused 8 'modprobe rdma_ucm' iser-attach "$URL"
}

test_missing_nbd_module() {
	serve lio
	without_module nbd
	refused 8 'modprobe nbd' iser-attach "$URL"
}

test_route_without_an_rdma_device() {
	serve lio
	refused 8 'rdma link add' iser-attach "${URL/$ROCE_A/127.0.0.1}" --rdma verbs
}

test_too_little_locked_memory() {
	serve lio
	refused 8 'locked.memory.*LimitMEMLOCK' with_locked_memory 64K iser-attach "$URL"
}

test_malformed_nbd_request_ends_only_its_connection() {
	serve lio 8M
	noise disk.img 8
	attach --socket "$WORK/nbd.sock"
	# Fixed newstyle, NBD_OPT_EXPORT_NAME for the default export, then a request with no magic.
	printf '\0\0\0\3IHAVEOPT\0\0\0\1\0\0\0\0%028d' 0 > request
	timeout 10 socat -t 0.1 UNIX:"$DEVICE" 'OPEN:request,ignoreeof!!CREATE:reply' ||
		fail "the connection stayed open"
	assert_equal "$(head -c 8 reply)" NBDMAGIC
	nbdcopy "nbd+unix:///?socket=$DEVICE" - | cmp - disk.img
	assert_equal "$(counter reconnects)" 0
	detach
}

run_tests "$@"
