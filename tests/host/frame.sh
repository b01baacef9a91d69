#!/bin/bash
# The frame of the suites: its time limit, its assertions, and the checks that scripts/test adds.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"

# Makes ./inner.sh, a suite whose first test is the standard input and whose second passes.
write_suite() {
	{
		printf '%s\n' '#!/bin/bash' ". '$SOURCE/tests/lib/suite.sh'" 'TIME_FACTOR=1 CLEANUP_SECONDS=2' \
			"OUTER='$WORK'" 'test_first() {'
		cat
		printf '%s\n' '}' 'test_second() {' : '}' run_tests
	} > inner.sh
	chmod +x inner.sh
}

assert_runs_out() {
	assert_exit 1 $'^not ok inner: first: it ran out of time.*sleep 100.*\nok inner: second' ./inner.sh
}

has_ended() { # PID
	prints_nothing identify "$1"
}

test_a_test_that_hangs_is_cleaned_up_with_its_servers_alive() {
	write_suite <<- 'END'
		sleep 101 &
		echo $! > "$OUTER/server"
		defer eval 'kill -0 $! && touch "$OUTER/cleaned"'
		sleep 0.1
		time_limit 1
		until text=$(sleep 100); do :; done
	END
	assert_runs_out
	[[ -e cleaned ]]
	wait_until 5 has_ended "$(< server)"
}

test_a_deferred_command_that_hangs_does_not_stop_the_others() {
	local ending
	for ending in true 'sleep 100'; do
		write_suite <<- END
			defer touch "\$OUTER/cleaned"
			defer sleep 100
			time_limit 1
			$ending
		END
		assert_runs_out
		rm cleaned
	done
}

test_a_test_within_a_test_is_cleaned_up() {
	write_suite <<- 'END'
		body() { defer eval 'sleep 0.5; touch "$OUTER/cleaned"'; sleep 100; }
		time_limit 1
		(run_one_test body)
	END
	assert_runs_out
	[[ -e cleaned ]]
}

test_a_test_may_ask_for_more_time_and_has_only_its_own_jobs() {
	write_suite <<- 'END'
		time_limit 3
		time_limit 60
		sleep 5 &
		assert_equal "$(jobs -p)" $!
		wait
	END
	assert_exit 0 '^ok inner: first' ./inner.sh
}

test_no_assertion_passes_on_a_failed_command() {
	local line
	while read -r line; do
		write_suite <<< "goes_on() { false; true; }; $line"
		assert_exit 1 '^not ok inner: first' ./inner.sh
	done <<- 'END'
		assert_equal "$(false)" ''
		assert_equal "$(goes_on)" ''
		assert_equal "$(< missing)" ''
		assert_equal "$(false | wc -l)" 0
		assert_equal "$(false | matches -c word)" 0
		assert_equal "$(matches word missing)" ''
		assert_differs "$(false)" word
		assert_differs word word
		assert_lacks "$(false)" word
		assert_lacks $'one\nword' '^word'
		assert_false grep word missing
		assert_false no-such-program
		assert_false true
		prints_nothing false
	END
}

test_the_lint_finds_lost_statuses() {
	local line
	while read -r line; do
		echo "	${line//\~/}" > bad.sh
		assert_exit 1 '^bad.sh:1:' "$SOURCE/scripts/check-assertions" bad.sh
	done <<- 'END'
		~! grep word file
		~! grep word file || fail there
		[~[ ! $(list) ]]
		[~[ -z "$(list)" ]]
		[~[ $(list) != *word* ]]
		list | gr~ep -c word || true
		assert_~equal "$(one)$(two)" ''
		cm~p <(one) <(two)
		wait $one &~& wait $two
	END
}

test_only_a_listed_skip_is_allowed() {
	printf '%s\n' '# why' 'a: .*: no mount' > allowed
	printf '%s\n' 'ok a: one' 'skip a: two: no mount' 'skip b: two: no mount' > results
	assert_exit 0 $'^ok a: one\nskip a: two: no mount\nnot ok b: two: no mount' \
		"$SOURCE/scripts/check-skips" allowed < results
}

run_tests "$@"
