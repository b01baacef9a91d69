#!/bin/bash
# copy never costs what was there: replacing, resuming, formats and --delta. Also compare.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/images.sh"

# 4 MiB of data with holes between and after, and an older image.
serve_thin() { # TARGET
	scribble lun.img 0 2M
	scribble lun.img $((4 << 20)) 2M
	serve "$1" lun.img 8M
	scribble db.img 0 3M
	cp db.img old.img
}

has_checkpoint() {
	grep -qs '"stable_bytes": [1-9]' -- *.iser-resume state/copies/*.json
}

start_slow_copy() { # ARGUMENT...
	iser-attach copy --limit 256K "$@" 2> messages 3>&- &
	COPIER=$!
	wait_until 20 has_checkpoint
}

stop_copy() { # SIGNAL
	kill "-$1" "$COPIER"
	if wait "$COPIER"; then fail "the copy finished"; fi
}

interrupt() { # SIGNAL ARGUMENT...
	start_slow_copy "${@:2}"
	stop_copy "$1"
}

assert_resumes() { # ARGUMENT...
	iser-attach copy --resume --json "$@" 2> messages > result
	jq -e '.resumed_bytes > 0 and .resumed_bytes + .written_bytes == .bytes' result
}

assert_nothing_is_left() {
	assert_equal "$(find . -name '*.iser-*' -o -path './state/copies/*')" ''
}

# The limit on a file's size fails it after a megabyte.
fail_midway() { # REGEX ARGUMENT...
	assert_exit 1 "$1" prlimit --fsize=1200000 iser-attach copy "${@:2}"
}

test_an_image_is_replaced_only_by_a_complete_one() {
	need_root
	serve_thin iser-target
	chown 12:34 db.img
	chmod 640 db.img
	python3 -c 'import os; os.setxattr("db.img", "user.note", b"kept")'
	mkdir links
	ln -s ../db.img links/latest
	fail_midway 'is unchanged.*--resume' "$U" links/latest
	cmp db.img old.img
	iser-attach copy "$U" links/latest
	cmp db.img lun.img
	assert_equal "$(stat -c '%u:%g %a' db.img) $(readlink links/latest)" '12:34 640 ../db.img'
	assert_equal "$(python3 -c 'import os; print(os.getxattr("db.img", "user.note"))')" "b'kept'"
	ln -s ../new.img links/dangling
	iser-attach copy "$U" links/dangling
	cmp new.img lun.img
	local long
	long=$(printf 'x%.0s' {1..255})
	cp old.img "$long"
	fail_midway 'is unchanged' "$U" "$long"
	assert_resumes "$U" "$long"
	cmp "$long" lun.img
	assert_nothing_is_left
}

test_what_cannot_be_replaced_is_written_in_place() {
	need_root
	serve_thin tgtd
	ln db.img twin.img
	assert_exit 0 'in place, because it has other hard links' iser-attach copy "$U" db.img
	cmp twin.img lun.img
	local inode
	inode=$(stat -c %i old.img)
	assert_exit 0 '^$' iser-attach copy --in-place "$U" old.img
	iser-attach copy "$U" /dev/fd/4 4<> old.img
	assert_equal "$(stat -c %i old.img)" "$inode"

	mkdir closed
	echo old > closed/db.img
	chmod 555 closed
	assert_exit 0 'directory is not writable' \
		setpriv --bounding-set -dac_override iser-attach copy "$U" closed/db.img
	cmp closed/db.img lun.img
	chown 12 old.img
	assert_exit 0 'its owner' setpriv --bounding-set -chown iser-attach copy "$U" old.img
	assert_equal "$(stat -c %u old.img)" 12
	assert_nothing_is_left
}

test_the_old_image_makes_room_only_if_that_helps() {
	serve_thin iser-target
	mkdir small
	mount -t tmpfs -o size=6M none small || skip "cannot mount"
	defer umount small
	echo old > small/db.img
	assert_exit 0 '^$' iser-attach copy "$U" small/db.img
	assert_exit 0 'in place, because there is no room' iser-attach copy "$U" small/db.img
	cmp small/db.img lun.img
	cp lun.img before.img
	scribble lun.img 0 8M
	assert_exit 1 'No space left.*is unchanged' iser-attach copy "$U" small/db.img
	cmp small/db.img before.img
}

resume_backup() { # TARGET SIGNAL
	serve_thin "$1"
	start_slow_copy "$U" db.img
	assert_exit 7 'another copy' iser-attach copy "$U" db.img
	stop_copy "$2"
	cmp db.img old.img
	assert_exit 2 'does not resume.*--resume' iser-attach copy --offset 16K "$U" db.img
	assert_exit 2 'another range' iser-attach copy --resume --length 4M "$U" db.img
	# What a power cut may leave past the checkpoint, here where the LUN has a hole.
	[[ $2 != KILL ]] || scribble db.img.iser-partial $((3 << 20)) 64K
	assert_resumes "$U" db.img
	assert_match "$(< messages)" 'may have changed'
	cmp db.img lun.img
	assert_nothing_is_left
	assert_exit 0 'from the beginning, as there is no record' iser-attach copy --resume "$U" db.img
}

test_a_killed_backup_resumes() {
	resume_backup tgtd KILL
}

test_a_stopped_backup_resumes() {
	resume_backup iser-target TERM
}

test_a_killed_restore_resumes() {
	serve_thin tgtd
	cp --sparse=always lun.img backup.img
	scribble lun.img 0 8M
	interrupt KILL backup.img "$U"
	assert_exit 2 'does not resume' iser-attach copy --offset 16K backup.img "$U"
	assert_exit 2 'not the same source' iser-attach copy --resume old.img "$U"
	touch -r backup.img reference
	touch backup.img
	assert_exit 2 'has changed since' iser-attach copy --resume backup.img "$U"
	touch -r reference backup.img
	assert_resumes backup.img "$U"
	cmp lun.img backup.img
	assert_nothing_is_left
}

test_a_copy_between_luns_resumes_unless_the_destination_was_written() {
	serve_thin tgtd
	local source=$U
	scribble other.img 0 8M
	serve iser-target other.img 8M
	interrupt KILL "$source" "$U"
	scribble other.img 0 512
	assert_exit 2 'has been written to' iser-attach copy --resume "$source" "$U"
	dd if=lun.img of=other.img count=1 conv=notrunc status=none
	assert_resumes "$source" "$U"
	cmp other.img lun.img

	interrupt TERM "$source" "$U"
	echo other | iser-attach copy - "$U" --offset 7M --length 6
	assert_exit 2 'another copy has written' iser-attach copy --resume "$source" "$U"
	iser-attach copy "$source" "$U"
	assert_nothing_is_left
}

test_a_change_to_either_side_never_gives_a_mixed_image() {
	serve_thin iser-target
	fail_midway 'incomplete' "$U" db.img
	touch db.img
	assert_exit 2 'not the same one' iser-attach copy --resume "$U" db.img
	fail_midway 'incomplete' "$U" db.img
	scribble db.img.iser-partial 100000 1
	assert_exit 2 'not the same one' iser-attach copy --resume "$U" db.img

	fail_midway 'incomplete' "$U" db.img
	scribble lun.img 102400 512
	assert_exit 1 'verification failed at offset 1024' iser-attach copy --resume --verify "$U" db.img
	cmp db.img old.img
	assert_resumes "$U" db.img
	cmp db.img lun.img

	fail_midway 'incomplete' "$U" db.img
	scribble lun.img 0 512
	assert_exit 0 'from the beginning, as it has changed' iser-attach copy --resume "$U" db.img
	cmp db.img lun.img
}

test_an_incomplete_image_is_not_restored() {
	serve_thin iser-target
	fail_midway 'incomplete' --no-sync "$U" new.img
	assert_exit 2 'new.img is incomplete' iser-attach copy new.img "$U"
	assert_resumes "$U" new.img
	iser-attach copy new.img "$U"
}

test_what_has_no_record_says_so() {
	serve_thin iser-target
	assert_exit 2 'standard input is a stream' iser-attach copy --resume - "$U" < <(echo data)
	assert_exit 2 'is a stream' iser-attach copy --resume "$U" /dev/null
	touch file
	ISER_ATTACH_STATE_DIR=$WORK/file/state assert_exit 0 'resume may have to start' \
		iser-attach copy old.img "$U" --initiator-name iqn.2026-01.com.example:host
	cmp -n 3M old.img lun.img
	echo '{"version": 2}' > db.img.iser-resume
	assert_exit 2 'later release' iser-attach copy --resume "$U" db.img
	echo '{"version": 1}' > db.img.iser-resume
	assert_exit 0 'from the beginning.*damaged' iser-attach copy --resume "$U" db.img
	cmp db.img lun.img
}

test_a_record_of_version_1_is_read() {
	serve_thin tgtd
	fail_midway 'incomplete' "$U" new.img
	local disk
	disk=$(jq -r .source.id new.img.iser-resume)
	assert_match "$disk" '^disk [0-9a-f]{32}$'
	cat > new.img.iser-resume <<- END
		{"version": 1, "state": "running",
		 "source": {"id": "$disk", "stamp": "8388608", "name": "$U", "offset": 0},
		 "destination": {"id": "file $(stat -c '%i %.9W' new.img)", "stamp": "0 0.000000000", "name": "new.img", "offset": 0},
		 "replaced": {"id": "", "stamp": "", "name": "", "offset": 0}, "displaced": "",
		 "length": 8388608, "stable_bytes": 4096, "reached_bytes": 0, "delta": false, "samples": [[0, 0, 0]]}
	END
	assert_equal "$(iser-attach copy --resume --json "$U" new.img | jq .resumed_bytes)" 4096
	cmp new.img lun.img
}

test_other_formats_are_refused_with_a_command_that_works() {
	command -v qemu-img > /dev/null || skip "qemu-img is not installed"
	use_fuse
	serve_thin tgtd
	local name refusal
	cp lun.img raw.img
	for name in qcow2 vmdk vhdx; do qemu-img convert -O $name raw.img "./it's: \$a.$name"; done
	gzip -1c raw.img > "it's.GZ"
	tar -czf "it's.tar.gz" raw.img
	for name in it*; do
		scribble lun.img 0 8M
		cp lun.img before.img
		refusal=$(iser-attach copy "$name" "$U" 2>&1) && fail "$name was taken"
		cmp lun.img before.img
		eval "${refusal#*run: }"
		cmp lun.img raw.img
	done
	ln -s "it's.GZ" latest
	assert_exit 2 'is a gzip file' iser-attach copy latest "$U"
	assert_exit 2 'gzip -dc.*compare -' iser-attach compare latest "$U"
	iser-attach copy --format raw latest "$U"
	cmp -n 1M latest lun.img
	cp latest bytes.img
	cp raw.img name.qcow2
	iser-attach copy bytes.img "$U"
	iser-attach copy name.qcow2 "$U"
	assert_exit 0 'will be a raw image' iser-attach copy "$U" out.img.zst
	assert_exit 0 '^$' iser-attach copy --format raw "$U" out.qcow2
	assert_exit 2 'can only be raw' iser-attach copy --format qcow2 "$U" out.qcow2
}

written_by_delta() { # ARGUMENT...
	iser-attach copy --delta --json "$@" | jq .written_bytes
}

delta_and_compare() { # TARGET
	serve_thin "$1"
	cp --sparse=always lun.img backup.img
	assert_exit 0 '^$' iser-attach compare backup.img "$U"
	iser-attach compare "$U" - < <(cat backup.img)
	assert_exit 1 'standard input ends at offset 5000' iser-attach compare - "$U" < <(head -c 5000 backup.img)
	assert_exit 1 'ends at offset 8388608' iser-attach compare - "$U" < <(cat backup.img && echo)
	cp backup.img short.img
	truncate -s 5M short.img
	assert_exit 1 'short.img ends at offset 5242880' iser-attach compare "$U" short.img
	iser-attach compare "$U" short.img --length 5M

	printf x | dd of=lun.img bs=1 seek=3000001 conv=notrunc status=none
	assert_exit 1 'differ at offset 3000001$' iser-attach compare "$U" backup.img
	assert_equal "$(assert_false iser-attach compare --json backup.img "$U" | jq -c '[.equal, .offset]')" \
		'[false,3000001]'
	scribble lun.img 8192 4096
	scribble lun.img 20480 8192
	cp lun.img changed.img
	assert_equal "$(written_by_delta backup.img "$U")" 16384
	cmp lun.img backup.img
	assert_equal "$(written_by_delta - "$U" < <(cat changed.img))" 16384
	assert_equal "$(written_by_delta --in-place "$U" backup.img)" 16384
	cmp backup.img changed.img
	iser-attach copy --delta --in-place "$U" old.img
	cmp old.img changed.img
	iser-attach copy --delta "$U" db.img
	cmp db.img changed.img
	assert_exit 2 'is a stream' iser-attach copy --delta "$U" /dev/null
}

test_delta_and_compare_with_iser_target() {
	delta_and_compare iser-target
}

test_delta_and_compare_with_tgt() {
	delta_and_compare tgtd
}

test_common_holes_are_not_read() {
	make_thin_image lun.img $((1 << 40)) 3 $((1 << 20))
	cp --sparse=always lun.img backup.img
	serve iser-target lun.img 1T
	# At this rate, reading them would take hours.
	timeout 60 iser-attach compare --limit 64M backup.img "$U"
	timeout 60 iser-attach copy --delta --limit 64M backup.img "$U"
}

test_an_incomplete_image_stays_so_through_a_second_failure() {
	serve_thin iser-target
	fail_midway incomplete "$U" new.img
	fail_midway incomplete "$U" new.img
	assert_exit 2 'is incomplete' iser-attach copy new.img "$U"
	rm new.img*
	interrupt TERM "$U" db.img
	assert_exit 2 'unfinished copy' iser-attach copy db.img.iser-partial "$U"
}

test_an_empty_range_replaces_no_image() {
	serve_thin iser-target
	assert_exit 2 'range is empty' iser-attach copy --offset 8M "$U" db.img
	assert_exit 2 'range is empty' iser-attach copy --length 0 "$U" db.img
	cmp db.img old.img
}

test_a_source_file_that_changes_meanwhile_is_said_to() {
	serve_thin iser-target
	iser-attach copy --limit 1M db.img "$U" 2> messages 3>&- &
	wait_until 20 has_checkpoint
	scribble db.img 0 1M
	wait $!
	assert_match "$(< messages)" 'modified during the copy'
}

run_tests "$@"
