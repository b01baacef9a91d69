#!/bin/bash
# scripts/run: the demo, and a URL.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"

RUN=$SOURCE/scripts/run

prepare() {
	needs_feature fuse
	export BUILD XDG_CACHE_HOME="$WORK/a cache"
	DEMO=$XDG_CACHE_HOME/iser-attach-demo
	defer iser-attach shutdown
	defer "$RUN" --stop
}

demo_field() {
	iser-attach status demo --json | jq -r "$1"
}

test_the_demo_runs_twice_and_stops() {
	local target
	prepare
	assert_exit 0 'Writing 4 MiB.*The data matches.*up.*Try next.*To stop.*--stop' "$RUN"
	assert_match "$(demo_field '.url + " " + .paths[0].provider')" '^iser://127.0.0.1:.* soft$'
	target=$(< "$DEMO/target.pid")
	cp --sparse=always "$DEMO/disk.img" before

	assert_exit 0 'has data on it already.*The data matches' "$RUN"
	assert_equal "$(< "$DEMO/target.pid")" "$target"
	assert_equal "$(iser-attach list --json | jq length)" 1
	cmp before "$DEMO/disk.img"

	assert_exit 0 stopped "$RUN" --stop
	assert_equal "$(iser-attach list --json | jq length)" 0
	[[ ! -e $DEMO && ! -e /proc/$target/fd/0 ]] || fail "something was left behind"
	assert_exit 0 stopped "$RUN" --stop
}

test_the_demo_recovers_from_a_dead_target() {
	local target
	prepare
	"$RUN"
	target=$(< "$DEMO/target.pid")
	kill -KILL "$target"
	wait_until 5 test ! -e "/proc/$target/fd/0"
	assert_exit 0 'The data matches' timeout 60 "$RUN"
}

test_the_demo_falls_back_to_a_socket() {
	unshare --mount true || skip "no right to make a mount namespace"
	prepare
	# shellcheck disable=SC2016 # the inner shell expands it
	assert_exit 0 'The data matches.*nbdinfo' unshare --mount bash -c '
		for node in /dev/fuse /dev/nbd0; do
			[[ ! -e $node ]] || mount --bind /etc/passwd $node
		done
		"$0"' "$RUN"
	assert_equal "$(demo_field .frontend)" socket
}

test_a_url_is_attached_and_never_written_to() {
	local path
	prepare
	head -c 4M /dev/urandom | tee original > disk.img
	target_start disk.img
	defer iser-attach detach mine --force
	path=$("$RUN" "$TARGET_URL" --name mine 2> messages)
	assert_equal "$path" "$(iser-attach status mine --json | jq -r .path)"
	assert_match "$(< messages)" 'To stop.*iser-attach detach'
	assert_equal "$("$RUN" "$TARGET_URL" --name mine)" "$path"
	cmp original disk.img
	assert_exit 6 'LUN' "$RUN" "$TARGET_BASE/7"
}

run_tests "$@"
