#!/bin/bash
# The README's commands, as they stand there, against tgt at the README's own address.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../volume.sh"

# Two lines are run elsewhere: the test command is what runs this, and the package is built and
# installed by the systemd suite.
readme_commands() {
	# shellcheck disable=SC2016 # the backquotes are Markdown's
	sed -n '/^```sh$/,/^```$/{/^```/!p}' "$SOURCE/README.md" |
		grep -vE '^scripts/test( |$)|packaging/build-deb'
}

undo_leftovers() {
	umount -l /srv/db
	iser-attach detach --force db image
} 2> /dev/null

test_every_command_works() {
	local TGT_IQN=iqn.2026-01.com.example:db
	serve tgt 32M
	defer undo_leftovers
	modprobe ext4
	# A reader follows the advice that scripts/run prints, and detaches before going on.
	readme_commands | sed 's|^scripts/run \(iser://[^ ]*\).*|&\niser-attach detach \1|' > commands
	grep -o -m 1 'scripts/run --stop' "$SOURCE/README.md" >> commands
	# An attach returns with its first path, and a reader types slowly enough for the second.
	sed -i 's/^iser-attach status db$/timeout 30 sh -c "until & --check; do sleep 1; done"\n&/' commands
	(cd "$SOURCE" && HOME=$WORK BUILD=$BUILD bash -exo pipefail "$WORK/commands") | tee output
	assert_match "$(< output)" "The data matches.*db: up.*$(sha256sum < disk.img)"
	report "$(sed -n '/^db: up/,/^198/p' output)"
	e2fsck -fn disk.img
	assert_equal "$(iser-attach list --json)" '[]'
}

run_tests "$@"
