#!/bin/bash
# What only LIO can check: iscsi:// with its digests, and discovery that continues over iSER.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"

serve() {
	fabric_up
	truncate -s 2M lun.img
	lio_up "$WORK/lun.img"
}

test_tcp_with_and_without_digests() {
	local query url=iscsi://$ROCE_A:$LIO_PORT/$LIO_IQN/0
	serve
	for query in '' '?header_digest=crc32c&data_digest=crc32c'; do
		head -c 2M /dev/urandom > new.img
		iser-attach copy --verify new.img "$url$query"
		cmp new.img lun.img
	done
}

remove_target() { # DIRECTORY
	echo 0 > "$1/tpgt_1/enable"
	rmdir "$1"/tpgt_1/np/* "$1/tpgt_1" "$1"
}

test_discovery_longer_than_one_pdu() {
	not_in_ci
	local id target padding
	serve
	padding=$(printf 'x%.0s' {1..170})
	for id in {1..36}; do
		target=${LIO_TPG%/*}-$padding-$id
		mkdir -p "$target/tpgt_1/np/$ROCE_A:$LIO_PORT"
		defer remove_target "$target"
		echo 1 > "$target/tpgt_1/np/$ROCE_A:$LIO_PORT/iser"
		echo 1 > "$target/tpgt_1/attrib/generate_node_acls"
		echo 1 > "$target/tpgt_1/enable"
	done
	iser-attach discover --no-login --json "$ROCE_A:$LIO_PORT" > found.json
	assert_equal "$(grep -o "$LIO_IQN-$padding-[0-9]*" found.json | sort -u | wc -l)" 36
}

run_tests "$@"
