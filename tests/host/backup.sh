#!/bin/bash
# The recipes of docs/guides/backup.md, with the real programs, and backups of an attached file.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/guides.sh"
. "$SOURCE/tests/lib/images.sh"

prepare() { # TARGET PROGRAM
	command -v "$2" > /dev/null || skip "$2 is not installed"
	use_fuse
	export HOME=$WORK XDG_CACHE_HOME=$WORK/cache RESTIC_REPOSITORY=$WORK/restic RESTIC_PASSWORD=test
	export BORG_REPO=$WORK/borg BORG_BASE_DIR=$WORK
	make_thin_image lun.img $((16 << 20)) 3 $((1 << 20))
	serve "$1" lun.img 16M
	case $2 in
	restic) restic init --quiet ;;
	borg) borg init --encryption none ;;
	esac
}

recipe() { # HEADING NUMBER
	U=$U guide guides/backup "$@"
}

change_from_another_initiator() {
	head -c 70000 /dev/urandom > change
	iser-attach copy --initiator-name iqn.2026-01.com.example:other --offset 5000000 change "$U"
}

# Fills the LUN with other data, runs a restore, and expects what the LUN held before.
assert_restores() { # COMMAND...
	cp lun.img expected.img
	scribble lun.img 0 16M
	"$@"
	cmp lun.img expected.img
}

try_recipe() { # HEADING PROGRAM
	prepare "$TARGET" "$2"
	if [[ ${LONG:-} ]]; then
		recipe "$1" 1
		change_from_another_initiator
		sleep 1 # borg names an archive for the second
	fi
	recipe "$1" 1
	assert_restores recipe "$1" 2
	assert_lacks "$(findmnt -rn -o TARGET)" "$WORK"
}

# The long form runs everything on both; the short one takes turns.
on_targets() { # SHORT_TARGET FUNCTION ARGUMENT...
	local TARGET top=$WORK
	for TARGET in $(scaled "$1" "iser-target tgtd"); do
		mkdir "$top/$TARGET"
		(WORK=$top/$TARGET && run_one_test_with "${@:2}")
	done
}

run_one_test_with() {
	local arguments=("$@")
	# shellcheck disable=SC2317 # run_one_test calls it
	body() { "${arguments[@]}"; }
	run_one_test body
}

test_copy_recipe() {
	on_targets tgtd try_recipe copy iser-attach
}

test_restic_recipe() {
	on_targets iser-target try_recipe restic restic
}

test_restic_recipe_without_fuse() {
	on_targets tgtd try_recipe "restic without FUSE" restic
}

test_borg_recipe() {
	on_targets tgtd try_recipe borg borg
}

test_tar_recipe() {
	on_targets iser-target try_recipe tar tar
}

test_qemu_img_recipe() {
	on_targets tgtd try_recipe qemu-img qemu-img
}

test_nbdcopy_recipe() {
	on_targets iser-target try_recipe nbdcopy nbdcopy
}

test_cp_and_dd_recipe() {
	on_targets iser-target try_recipe "cp and dd" cp
}

restore_from() { # COMMAND...
	"$@" | iser-attach copy - "$U"
}

# A lasting open, such as a monitor's, must not freeze the times that the backup compares.
restic_twice() {
	prepare "$TARGET" restic
	attach_file --read-only
	exec 4< "$FILE"
	restic backup --quiet "$FILE"
	change_from_another_initiator
	restic backup --quiet "$FILE"
	exec 4<&-
	iser-attach detach disk
	assert_restores restore_from restic dump latest "$FILE"
}

test_restic_sees_a_change_by_another_initiator() {
	on_targets tgtd restic_twice
}

# borg never trusts the newest file of a backup, so a newer one comes after the LUN.
borg_twice() {
	prepare "$TARGET" borg
	attach_file --read-only
	touch -d tomorrow newer
	borg create --list --files-cache mtime,size,inode ::first "$FILE" newer 2> first.log
	change_from_another_initiator
	borg create --list --files-cache mtime,size,inode ::second "$FILE" 2> second.log
	assert_match "$(cat first.log second.log)" "^A $FILE.*M $FILE\$"
	iser-attach detach disk
	assert_restores restore_from borg extract --stdout ::second
}

test_borg_sees_a_change_by_another_initiator() {
	on_targets iser-target borg_twice
}

test_restic_backs_up_a_snapshot() {
	prepare iser-target restic
	daemon_use
	guide_means /var/tmp "$PWD"
	guide_means /run/iser-attach "$ISER_ATTACH_RUNTIME_DIR"
	attach_socket db "$U"
	recipe 'restic, while' 1
	iser-attach detach db
	assert_restores recipe 'restic, while' 2
}

run_tests "$@"
