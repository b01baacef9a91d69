#!/bin/bash
# What `meson install` gives: programs that work outside the tree, units, man pages and completion.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"

PAGES=$BUILD/packaging

# The long form builds a clone; the short one installs what is built already.
install_into() { # DESTDIR
	local build=$BUILD
	if [[ ${LONG:-} ]]; then
		git clone -q "$SOURCE" clone
		build=clone/build
		meson setup "$build" clone
		ninja -C "$build"
	fi
	DESTDIR=$1 meson install -C "$build" --no-rebuild --quiet
	rm -rf clone
}

# In a mount namespace of its own, with the installed tree as /usr/local.
use_installed_programs() {
	mount --bind root/usr/local /usr/local
	PATH=/usr/local/bin:/usr/bin:/bin
	target_start disk.img --size 8M
	mkdir luns
	defer iser-attach shutdown
	file=$(iser-attach "$TARGET_URL" --name disk --fuse luns)
	defer iser-attach detach disk --force
	assert_equal "$(readlink "/proc/$(< run/daemon.pid)/exe")" /usr/local/sbin/iser-attachd
	head -c 8M /dev/urandom | tee data | dd of="$file" bs=1M conv=notrunc,fsync status=none
	cmp data "$file"
	cmp data disk.img
}

test_installed_programs_do_the_main_job() {
	needs_feature fuse
	[[ -w /dev/fuse ]] || skip "/dev/fuse cannot be opened"
	unshare --mount true || skip "no right to make a mount namespace"
	install_into "$WORK/root"
	WORK=$WORK unshare --mount bash -c "$(declare -f); run_one_test use_installed_programs"
}

test_systemd_accepts_the_units() {
	needs_feature man
	LONG='' install_into "$WORK/root"
	cp root/usr/local/lib/systemd/system/*.service .
	sed -i "s|=/usr/local|=$WORK/root/usr/local|" ./*.service
	assert_lacks "$(MANPATH=$WORK/root/usr/local/share/man systemd-analyze verify ./*.service 2>&1)" iser
	report "$(systemd-analyze security --offline=true ./iser-attachd.service | tail -n 1)"
}

read_page() { # PAGE
	MANWIDTH=1000 man --warnings --no-hyphenation -l "$PAGES/$1" 2> warnings
	assert_equal "$(< warnings)" ''
}

assert_page_has() { # PAGE WORD...
	local text word
	text=$(read_page "$1")
	(($# > 2)) || fail "there is nothing to look for in $1"
	assert_equal "$(grep '^[A-Z ]*$' <<< "$text" | grep . | sed -n 3p)" EXAMPLES
	for word in "${@:2}"; do
		grep -qwF -- "$word" <<< "${text//\[no-\]/}" || fail "$1 lacks $word"
	done
}

test_man_pages_have_every_command_flag_and_key() {
	local program words programs=(iser-attachd iser-target)
	needs_feature man
	! has_feature plugin || programs+=(iser-attach-plugin)
	iser-attach help --json > help.json
	mapfile -t words < <(jq -r '.commands[] | .name, "--" + .flags[].name' help.json | sort -u)
	assert_page_has iser-attach.8 "${words[@]}"
	mapfile -t words < <(jq -r '.keys[].name' help.json)
	assert_page_has iser-attach.conf.5 "${words[@]}"
	assert_page_has mount.iser.8 partition _netdev
	mapfile -t words < <(grep -oP 'add_argument\(\s*"\K--[a-z-]+' "$SOURCE/backends/lio_thin.py")
	assert_page_has iser-attach-lio-thin.8 "${words[@]}"
	for program in "${programs[@]}"; do
		mapfile -t words < <($program --help | grep -o -- '--[a-z][a-z-]*' | sort -u)
		assert_page_has "$program.8" "${words[@]}"
	done
}

# Types LINE and a tab into a real shell, and prints the line as it then stands.
complete_in() { # SHELL LINE...
	local setup line
	if [[ $1 == bash ]]; then
		setup="PS1=; . /usr/share/bash-completion/bash_completion; . $PAGES/iser-attach"
		set -- 'bash --norc -i' "${@:2}"
	else
		setup="PS1=; bindkey -e; fpath=($PAGES \$fpath); autoload compinit; compinit -uD"
		set -- 'zsh -f -i' "${@:2}"
	fi
	rm -f completed
	{
		echo "$setup"
		for line in "${@:2}"; do printf 'iser-attach %s\t\001echo >> completed \n' "$line"; done
		echo exit
	} | TERM=dumb HISTFILE=/dev/null timeout 20 script -qc "$1" /dev/null > terminal
	sed 's/^iser-attach //' completed
}

test_bash_and_zsh_complete_commands_flags_values_and_volumes() {
	local shell
	target_start disk.img --size 1M
	defer iser-attach shutdown
	iser-attach "$TARGET_URL" --name precious --socket disk.sock
	defer iser-attach detach precious
	touch secret.txt
	for shell in bash zsh; do
		assert_equal "$(complete_in $shell deta 'detach --forg' 'detach --force prec' \
			'path disa' 'path disable prec' 'iser://h/t/1 --no-disc' 'cat --rdma so' \
			'cat --rdma=ver' 'attach --chap-secret-file secr' 'help disco')" "$(
			cat <<- EOF
				detach
				detach --forget
				detach --force precious
				path disable
				path disable precious
				iser://h/t/1 --no-discover-paths
				cat --rdma soft
				cat --rdma=verbs
				attach --chap-secret-file secret.txt
				help discover
			EOF
		)"
	done
}

test_the_mount_helper_refuses_bad_input_before_attaching() {
	assert_exit 1 'names no LUN' mount.iser iser://127.0.0.1:1/iqn.2026-12.example:a /mnt
	assert_exit 1 'partition' mount.iser iser://127.0.0.1:1/iqn.2026-12.example:a/1 /mnt \
		-o partition=x
	assert_exit 1 'use chap-secret-file' mount.iser iser://127.0.0.1:1/iqn.2026-12.example:a/1 \
		/mnt -o chap-secret=hunter2
	assert_exit 1 usage mount.iser /mnt
	[[ ! -e run/daemon.pid ]] || fail "a daemon was started"
}

# A stand-in for the daemon names a directory as the device, which is bound instead of mounted.
test_the_mount_helper_waits_for_a_late_partition() {
	mkdir -m 700 run point late
	unshare --mount true || skip "no mount namespace can be made"
	echo here > late/file
	echo "{\"version\":1,\"result\":[{\"name\":\"a\",\"path\":\"$WORK/disk\"}]}" > reply
	timeout 20 socat UNIX-LISTEN:run/control.sock 'SYSTEM:head -n 1 > request; cat reply; sleep 1; mv late diskp1' 3>&- &
	wait_until 10 test -S run/control.sock
	assert_exit 0 '^here$' unshare --mount sh -c \
		'mount.iser iser://127.0.0.1:1/iqn.2026-12.example:a/1 point -n -o partition=1,bind && cat point/file'
}

run_tests "$@"
