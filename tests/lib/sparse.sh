# shellcheck shell=bash
# Thin images, on this machine and in the lab.

# scribble FILE OFFSET LENGTH   random bytes, in place; both numbers as dd takes them
scribble() {
	head -c "$3" /dev/urandom | dd of="$1" bs=1M seek="$2" oflag=seek_bytes conv=notrunc status=none
}

# make_thin_image FILE BYTES RUNS RUN_BYTES   runs of data, spread from the first byte to the last
make_thin_image() {
	local run step=$((($2 - $4) / ($3 - 1) / 4096 * 4096))
	truncate -s "$2" "$1"
	for ((run = 0; run < $3 - 1; run++)); do scribble "$1" $((run * step)) "$4"; done
	scribble "$1" $(($2 - $4)) "$4"
}

# Unlike cmp, this does not read a terabyte of holes.
assert_same_image() {
	assert_equal "$(stat -c %s "$1")" "$(stat -c %s "$2")"
	qemu-img compare -q -U -f raw -F raw "$1" "$2" || fail "$1 and $2 differ"
}

received_bytes() { # INTERFACE
	awk -v name="$1:" '$1 == name { print $2 }' /proc/net/dev
}

# assert_moves_little LABEL INTERFACE DATA_BYTES COMMAND...   on the wire, headers included
assert_moves_little() {
	local before moved
	before=$(received_bytes "$2")
	"${@:4}"
	moved=$(($(received_bytes "$2") - before))
	report "$1 moved $((moved * 1000 / $3)) bytes for each 1000 of data"
	((moved >= $3 && moved < $3 * 11 / 10)) || fail "$1 moved $moved bytes for $3 of data"
}
