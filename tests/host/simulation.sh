#!/bin/bash
# The seeded simulation, and proof that it notices when the code is broken.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"

# shellcheck disable=SC2034 # the frame reads it
DEFAULT_TIME_LIMIT=600
SIMULATION=${TEST_BUILD:-$SOURCE/build/asan}/tests/simulation/simulation
COMPILE=(cc -std=c17 -D_GNU_SOURCE -I "$SOURCE/include" -I "$SOURCE")
# The simulation's own objects, which every mutant shares.
OBJECTS=$(mktemp -d)
trap 'rm -rf "$OBJECTS"' EXIT

# Builds ./mutant: the simulation, with SED_SCRIPT applied to FILE, which is under src/. FILE is
# compiled anew, or else the SOURCEs are.
build_mutant() { # FILE SED_SCRIPT [SOURCE...]
	local sources=("${@:3}")
	[[ -e $OBJECTS/writers.o ]] || env -C "$OBJECTS" "${COMPILE[@]}" -c \
		"$SOURCE"/tests/{simulation/*,support/fake_provider}.c
	cp -r "$SOURCE/src/${1%/*}" .
	sed -i "$2" "$1"
	if cmp -s "$1" "$SOURCE/src/$1"; then fail "the change no longer applies to $1"; fi
	"${COMPILE[@]}" -o mutant "$OBJECTS"/*.o "${sources[@]:-$1}" "$BUILD/libcore.a" \
		-pthread -lisal -lnettle -lunistring -ljansson -lsystemd
}

# Within the seeds that the product passes, so that it is the change that is caught.
# A seed in which it breaks another rule first is passed over.
assert_caught() { # THEME RULE
	local output first=1
	while ! output=$(./mutant $first $((SEEDS + 1 - first)) "$1" 2>&1); do
		[[ $output =~ ^seed\ ([0-9]+)\ at\ [0-9]+\ ms:\ (.*) ]] || break
		first=$((BASH_REMATCH[1] + 1))
		[[ ! ${BASH_REMATCH[2]} =~ ^($2) ]] || return 0
	done
	fail "no seed breaks the rule '$2': $output"
}

SEEDS=3000

test_seeds_pass() {
	local summary
	summary=$("$SIMULATION" 1 "$(scaled $SEEDS 100000)") || fail "$summary"
	report "$summary"
	assert_match "$summary" '^[0-9]+ seeds passed: [1-9][0-9]* requests, '
	# A kind of event that never happened has proved nothing.
	[[ ! $summary =~ ,\ 0\ ([^,]*) ]] || fail "there were no ${BASH_REMATCH[1]}"
}

# A hung LUN's questions fill a link; a fencing login reaches an impostor; two queues reserve again.
test_rare_moments_pass() {
	local seed
	for seed in 867674 868124 386128 43621 744582; do "$SIMULATION" $seed 1 > log || fail "$(tail -n 1 log)"; done
}

test_a_seed_replays_exactly() {
	local seed
	for seed in {1..8}; do
		"$SIMULATION" "$seed" 1 > "first$seed"
		"$SIMULATION" "$seed" 1 > second
		cmp "first$seed" second
	done
	cut -d ' ' -f 3- first1 > untimed
	cut -d ' ' -f 3- first5 > other
	assert_false cmp untimed other
}

test_a_removed_fence_is_caught() {
	build_mutant queue/outcome.c '/progress.doubt_links |=/d'
	assert_caught paths 'overtaken: '
}

test_a_missed_overlap_is_caught() {
	build_mutant queue/requests.c '/write_filter_count/d'
	assert_caught paths 'overtaken: |misplaced: '
}

test_a_snapshot_that_does_not_wait_for_the_instant_is_caught() {
	build_mutant volume/snapshot.c 's/return queue_has_written_all(queue)/return true/'
	assert_caught snapshots 'snapshot: '
}

test_a_zeroing_that_a_snapshot_misses_is_caught() {
	build_mutant queue/snapshot.c 's/io_changes_disk(request->op)/request->op == IO_WRITE/'
	assert_caught snapshots 'snapshot: |overtaken: '
}

test_a_miscounted_credit_is_caught() {
	build_mutant pool/credit.h 's/sequence_window(sequence)/(& + 1)/' -DNDEBUG \
		pool/connection{,_login,_session,_watchdog}.c
	assert_caught paths 'credit: '
}

test_an_unchecked_identity_is_caught() {
	build_mutant queue/validation.c 's/if (!is_same_disk(/if (0 \&\& !is_same_disk(/'
	assert_caught paths 'identity: '
}

test_an_identity_that_is_not_checked_again_is_caught() {
	build_mutant queue/identity_check.c 's/return links & (checks->passed_now .*/return links;/'
	assert_caught media 'identity: '
}

test_a_mark_that_names_only_the_earlier_writer_is_caught() {
	build_mutant volume/claim.c 's/claim->is_locked && !(claim->is_resuming/!claim->other_count \&\& &/
		0,/^	if (others_are_fenced)$/s//	if (false)/'
	assert_caught writers 'overtaken: '
}

test_an_unfenced_earlier_writer_is_caught() {
	build_mutant queue/fence.c '/^	sweep_start(/d'
	assert_caught writers 'overtaken: '
}

test_a_second_writer_is_caught() {
	build_mutant volume/claim.c 's/digest_number(key)/& + monotonic_ns()/'
	assert_caught writers 'two writers: '
}

test_a_preempted_writer_that_registers_again_is_caught() {
	build_mutant queue/reservation.c \
		's/found.key == queue->shared->reservation_key/is_of_this_host(queue, found.key)/'
	assert_caught reservations 'evicted: .* registered again'
}

test_a_reservation_without_aptpl_is_caught() {
	build_mutant queue/reservation.c 's/scsi_build_persist_reservations(command)//'
	assert_caught reservations 'evicted: APTPL'
}

test_a_vanished_reservation_that_is_made_again_is_caught() {
	build_mutant queue/reservation.c 's/return lose(queue, "the target no longer has .*/;/'
	assert_caught reservations 'evicted: .* registered again'
}

test_a_reset_that_strict_fencing_trusts_is_caught() {
	build_mutant queue/fence.c 's/|| traits.reset_cuts_off/|| traits.reset_drains/'
	assert_caught partitions 'overtaken: '
}

test_a_forgotten_deferred_error_is_caught() {
	build_mutant queue/queue.c 's/has_lost_write = true/has_lost_write = false/'
	assert_caught media 'deferred: '
}

test_a_lun_that_takes_every_command_is_caught() {
	build_mutant queue/queue.c 's/links = links_within_share(/links |= links_within_share(/'
	assert_caught neighbours 'starved: '
}

test_a_dropped_flush_is_caught() {
	build_mutant queue/transfer.c 's/SCSI_SYNCHRONIZE_CACHE_1[06]/SCSI_TEST_UNIT_READY/'
	assert_caught media 'volatile: '
}

test_a_dropped_fua_is_caught() {
	build_mutant scsi/build.c 's/cdb\[1\] = flags;/cdb[1] = flags \& ~SCSI_FLAG_FUA;/'
	assert_caught media 'volatile: '
}

run_tests "$@"
