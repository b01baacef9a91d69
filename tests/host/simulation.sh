#!/bin/bash
# The seeded simulation, and proof that it notices when the code is broken.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"

SIMULATION=${TEST_BUILD:-$SOURCE/build/asan}/tests/simulation/simulation

# Builds ./mutant: the simulation, with SED_SCRIPT applied to FILE and those SOURCEs compiled anew.
build_mutant() { # FILE SED_SCRIPT SOURCE...
	cp -r "$SOURCE/src/pool" "$SOURCE/src/volume" .
	sed -i "$2" "$1"
	! cmp -s "$1" "$SOURCE/src/$1" || fail "the change no longer applies to $1"
	cc -std=c17 -D_GNU_SOURCE -I "$SOURCE/include" -o mutant "$SOURCE"/tests/simulation/*.c \
		"${@:3}" "$BUILD/libcore.a" -pthread -lisal -lnettle -lunistring -ljansson -lsystemd
}

test_seeds_pass() {
	local summary
	summary=$("$SIMULATION" 1 "$(scaled 1000 100000)") || fail "$summary"
	report "$summary"
	# A storm in which none of these happened would prove nothing.
	assert_match "$summary" ' [1-9][0-9]* late writes, [1-9][0-9]* reinstatements, [1-9][0-9]* LUN'
}

test_a_seed_replays_exactly() {
	"$SIMULATION" 7 1 > first
	"$SIMULATION" 7 1 > second
	"$SIMULATION" 8 1 > other
	cmp first second
	assert_exit 1 differ cmp first other
}

test_a_removed_fence_is_caught() {
	build_mutant volume/outcome.c '/progress.doubt_links |=/d' volume/outcome.c
	assert_exit 1 '^seed [0-9]+ .* overtaken: ' ./mutant 1 1000
}

test_a_missed_overlap_is_caught() {
	build_mutant volume/queue.c '/write_filter_count/d' volume/queue.c
	assert_exit 1 '^seed [0-9]+ .* (overtaken|misplaced): ' ./mutant 1 1000
}

test_a_miscounted_credit_is_caught() {
	build_mutant pool/credit.h 's/sequence_window(sequence)/(& + 1)/' -DNDEBUG \
		pool/connection{,_login,_session,_watchdog}.c
	assert_exit 1 '^seed [0-9]+ .* credit: ' ./mutant 1 1000
}

test_an_unchecked_identity_is_caught() {
	build_mutant volume/admission.c 's/if (!is_same_disk(/if (0 \&\& !is_same_disk(/' \
		volume/admission.c
	assert_exit 1 '^seed [0-9]+ .* identity: ' ./mutant 1 1000
}

run_tests "$@"
