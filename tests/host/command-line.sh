#!/bin/bash
# What users type: help, mistakes, secrets, names, and the exit code of each bad input.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/daemon.sh"
. "$SOURCE/tests/lib/target.sh"
. "$SOURCE/tests/lib/tgtd.sh"

ME=iqn.2026-01.com.example:me

test_every_command_has_help_and_is_in_the_manual() {
	local name
	for name in $(iser-attach help --json | jq -r '.commands[].name'); do
		assert_exit 0 "^Usage: iser-attach $name .*Examples:.*Options:" iser-attach "$name" --help
		grep -q "\`${name}[ \`]" "$SOURCE/docs/reference/cli.md" || fail "cli.md lacks $name"
	done
	for name in $(iser-attach help --json | jq -r '.keys[].name'); do
		grep -qE "\`(--)?${name}[ \`]" "$SOURCE"/docs/reference/{options,configuration}.md || fail "the docs lack $name"
	done
	assert_exit 0 '^iser-attach [0-9]' iser-attach --version
	assert_exit 2 'Commands:' iser-attach
	assert_exit 1 'No space left' sh -c 'iser-attach --help > /dev/full'
}

test_a_mistake_gets_a_suggestion() {
	local url=iser://127.0.0.1:1/$ME/0
	assert_exit 2 "did you mean 'detach'" iser-attach detatch db
	assert_exit 2 "did you mean 'detach'" iser-attach logout db
	assert_exit 2 'did you mean --read-only' iser-attach "$url" --readonly
	assert_exit 2 'did you mean --read-only' iser-attach "$url" -read-only
	assert_exit 2 'did you mean --interval' iser-attach stats --inter 1
	assert_exit 2 'cat does not take --fuse' iser-attach cat "$url" --fuse x
	assert_exit 2 '--name needs a value' iser-attach "$url" --name --persist
	assert_exit 2 '--force takes no value' iser-attach detach db --force=no
	assert_exit 2 'usage: iser-attach rescan VOLUME' iser-attach rescan
	assert_exit 2 'names no target.*discover iser://127.0.0.1' iser-attach 127.0.0.1
	assert_exit 2 'cannot change while' iser-attach set db queues=2
	[[ ! -e run ]] || fail "a mistake started the daemon"
}

test_with_no_daemon_nothing_is_attached_and_none_is_started() {
	assert_equal "$(iser-attach list --json; iser-attach --json stats; iser-attach events --json)" $'[]\n[]\n[]'
	assert_exit 6 "no volume 'db'" iser-attach status db
	assert_exit 6 "no volume 'db'" iser-attach detach db
	assert_exit 3 '^ISER UNKNOWN' iser-attach status db --check
	assert_exit 3 '^ISER UNKNOWN' iser-attach status --check --nonsense
	iser-attach restart
	iser-attach reload
	iser-attach shutdown
	[[ ! -e run/daemon.pid ]] || fail "a daemon was started"
}

test_each_bad_input_has_its_own_exit_code_and_leaves_nothing() {
	echo the-right-secret > right
	echo the-wrong-secret > wrong
	target_start disk.img --size 1M --allow $ME --chap-user db --chap-secret-file right
	daemon_use
	local attach=(timeout 15 iser-attach --socket nbd.sock --chap-user db)
	local right=(--initiator-name "$ME" --chap-secret-file right)
	assert_exit 2 'the LUN is not a decimal' "${attach[@]}" "${right[@]}" "$TARGET_BASE/one"
	assert_exit 3 'refused.*check the port' "${attach[@]}" "${right[@]}" "${TARGET_URL/$TARGET_PORT/$(free_port)}"
	assert_exit 4 'secret' "${attach[@]}" --initiator-name $ME --chap-secret-file wrong "$TARGET_URL"
	assert_exit 5 "access list refuses the initiator ${ME}2" "${attach[@]}" --initiator-name ${ME}2 --chap-secret-file right "$TARGET_URL"
	assert_exit 6 "no such target.*nearest.*$TARGET_URL" "${attach[@]}" "${right[@]}" "${TARGET_BASE}2/0"
	assert_exit 6 'LUN 9' "${attach[@]}" "${right[@]}" "$TARGET_BASE/9"
	assert_exit 6 "not 'naa.6001'" "${attach[@]}" "${right[@]}" "$TARGET_URL" --identity naa.6001
	[[ -e /sys/class/infiniband ]] ||
		assert_exit 8 'no RDMA device.*rdma link add' "${attach[@]}" "${right[@]}" "$TARGET_URL" --rdma verbs
	assert_equal "$(volume_names)" ''
	[[ ! -e nbd.sock ]] || fail "a socket was left"
	wait_until 5 has_no_connection "$TARGET_PORT"
}

has_no_connection() { # PORT
	prints_nothing ss -Htn state established "sport = :$1"
}

test_a_name_in_other_capitals_is_offered() {
	tgtd_start "$(free_port)"
	tgtd_add_disk disk.img 1M
	daemon_use
	assert_exit 6 "only in capitals; use $TGT_URL/1\$" iser-attach "${TGT_URL/:tgt/:TGT}/1" --socket nbd.sock
	assert_exit 6 "only in capitals; use $TGT_URL/1\$" iser-attach cat "${TGT_URL/:tgt/:TGT}/1"
}

test_discover_prints_urls_that_attach() {
	target_start a.img --lun b.img,size=2M,serial=B123 --size 1M
	daemon_use
	local table
	table=$(iser-attach discover "127.0.0.1:$TARGET_PORT")
	assert_match "$table" "^URL +SIZE +MODEL +SERIAL"$'\n'"$TARGET_BASE/0 +1 MiB .*$TARGET_BASE/1 +2 MiB .* B123\$"
	assert_equal "$(iser-attach discover "127.0.0.1,$TARGET_PORT,1" --json | jq -c 'map([.lun, .size_bytes])')" '[[0,1048576],[1,2097152]]'
	assert_equal "$(iser-attach discover "127.0.0.1:$TARGET_PORT" --no-login --json | jq -r '.[].url')" "$TARGET_BASE"
	assert_equal "$(iser-attach "127.0.0.1:$TARGET_PORT,1 ${TARGET_BASE##*/}" --socket s --name db)" "$WORK/s-0"$'\n'"$WORK/s-1"
	assert_equal "$(iser-attach detach ./s-0 "$TARGET_BASE/1" --json | jq -c .)" '["db-0","db-1"]'
}

test_a_secret_comes_from_the_url_a_pipe_or_the_environment() {
	echo 'a@b/c%d:secret' > secret
	target_start disk.img --size 1M --chap-user db --chap-secret-file secret
	local with_user=${TARGET_URL/\/\//\/\/db@} with_secret
	with_secret="iser://db%$(< secret)@${TARGET_URL#*//}"
	LIBISCSI_CHAP_PASSWORD=wrong iser-attach cat "$with_secret" | cmp - disk.img
	LIBISCSI_CHAP_PASSWORD=$(< secret) iser-attach cat "$with_user" | cmp - disk.img
	LIBISCSI_CHAP_USERNAME=db iser-attach cat "$TARGET_URL" --chap-secret-file <(cat secret) | cmp - disk.img
	assert_exit 2 "'db' has no secret" iser-attach cat "$with_user"
	assert_exit 2 'give --chap-secret-file$' iser-attach cat "$with_user" --chap-secret=hush
}

test_the_foreground_hides_its_secret_and_leaves_on_a_signal() {
	needs_no_emulator "shows its own copy of a program's arguments"
	echo hush-hush-hush > secret
	target_start disk.img --size 1M --chap-user db --chap-secret-file secret
	iser-attach "iser://db%hush-hush-hush@${TARGET_URL#*//}" --foreground --socket nbd.sock > path 2> messages &
	local pid=$!
	defer kill $pid
	wait_until 10 test -s path
	assert_equal "$(< path)" "$WORK/nbd.sock"
	[[ -S nbd.sock && ! -e run ]] || fail "there is no socket, or there is a daemon"
	assert_match "$(tr '\0' ' ' < /proc/$pid/cmdline)" '//db%\*+@127'
	assert_match "$(< messages)" '^iser-attach: target-0: 1 MiB, over iSER on the built-in iWARP$'
	kill $pid
	wait $pid
	[[ ! -e nbd.sock ]] || fail "the socket was left"
}

on_a_terminal() { # COMMAND
	TERM=xterm script -qec "$1" /dev/null
}

test_reports_suit_people_and_programs() {
	target_start disk.img --size 1M
	daemon_use
	iser-attach "$TARGET_URL" --name db --socket nbd.sock
	assert_exit 0 "db +$WORK/nbd.sock +1 MiB +rw +up +1/1 +$TARGET_URL" iser-attach list
	assert_match "$(NO_COLOR='' on_a_terminal 'iser-attach list')" $'\e\\[32mup'
	assert_lacks "$(NO_COLOR=1 on_a_terminal 'iser-attach list && iser-attach status')" $'\e'
	assert_exit 0 "^db: up.*127.0.0.1:$TARGET_PORT +up +iSER on built-in iWARP" iser-attach status db
	assert_exit 0 '^ISER OK - db is up, 1 of 1 paths up \| volumes_up=1' iser-attach status db --check
	assert_exit 0 'db  attach: ' iser-attach events db
	assert_exit 0 '^db: 1 MiB$' iser-attach rescan db
	assert_exit 0 '^debug$' iser-attach log-level debug
	assert_exit 0 '# TYPE ' iser-attach stats --prometheus
	assert_equal "$(iser-attach set db no_path_timeout=10s --json | jq .no_path_timeout_ms)" 10000
	assert_exit 0 "^NAME +r/s.*"$'\n'"db +0 .*up"$'\n'"db +0 .*up\$" iser-attach stats --interval 100ms --count 2
	assert_equal "$(iser-attach stats db --interval 100ms --count 2 --json | wc -l)" 2
	target_crash
	wait_until 10 volume_is db waiting
	assert_exit 2 '^ISER CRITICAL - db is waiting, 0 of 1' iser-attach status --check
}

test_tables_line_up_around_any_letters_in_any_locale() {
	local locale letters number=0 line
	# Accented, combining, wide, outside the first plane, and unassigned.
	local words=(données $'e\xcc\x81te\xcc\x81' 日本語 $'\xf0\x9f\x92\xbe' $'\xf4\x8f\xbf\xbf')
	target_start disk.img --size 1M
	daemon_use
	for letters in "${words[@]}"; do
		iser-attach "$TARGET_URL" --name "v$((number++))" --socket "$letters.sock" --read-only
	done
	assert_exit 2 'not UTF-8' iser-attach "$TARGET_URL" --name bad --socket $'\xe9.sock'
	for locale in C C.UTF-8 fr_FR.ISO-8859-1 ''; do
		LC_ALL=$locale timeout 10 iser-attach list > table
		for letters in "${words[@]}"; do grep -qaF "/$letters.sock" table; done
		grep -av v4 table | tail -n +2 | while IFS= read -r line; do
			LC_ALL=C.UTF-8 wc -L <<< "${line%%iser://*}"
		done > widths
		assert_equal "$(uniq -c widths | awk '{ print $1 }')" 4
	done
}

test_a_generated_initiator_name_is_made_once() {
	unshare -m true 2> /dev/null || skip "hiding open-iscsi's name needs a mount namespace"
	local names
	names=$(unshare -m bash -ec '[[ ! -d /etc/iscsi ]] || mount -t tmpfs none /etc/iscsi
		for _ in 1 2 3 4; do iser-attach whoami & done; wait' | sort -u)
	assert_match "$names" '^iqn\.[-.a-z0-9]+:[0-9a-f]{16}$'
	assert_equal "$(iser-attach whoami)" "$names"
	mkdir etc
	echo "defaults = { initiator-name = \"$ME\"; };" > etc/iser-attach.conf
	assert_equal "$(iser-attach whoami --json | jq -r .initiator_name)" $ME
}

run_tests "$@"
