# shellcheck shell=bash
# Running test programs so that each result is a line: "ok", "not ok" or "skip", and a name.

# A suite that dies before it can say "not ok" must still count as a failure.
run_suite() { # COMMAND...
	local output status
	output=$(mktemp)
	"$@" 2>&1 | tee "$output"
	status=${PIPESTATUS[0]}
	if ((status != 0)) && ! grep -q '^not ok ' "$output"; then
		echo "not ok ${*: -1}: it ended with status $status"
	fi
	rm -f "$output"
}

run_criterion() { # PROGRAM
	local report output status=0
	report=$(mktemp)
	output=$(timeout 900 "$1" --tap="$report" 2>&1) || status=$?
	# Criterion passes a test that fails in its teardown, or whose leaks show as it exits.
	if grep -qE '\[----\]|setup or teardown|Sanitizer|runtime error' <<< "$output"; then
		status=1
	fi
	[[ $output =~ Tested:\ [1-9] ]] || status=1
	((status == 0)) || tail -n 60 <<< "$output" | sed 's/^/#   /'
	sed -nE -e "s/^ok - (.*) # SKIP ?(.*)/skip ${1##*/test-}: \1: \2/p;t" \
		-e "s/^(ok|not ok) - ([^ ]+).*/\1 ${1##*/test-}: \2/p;t"  "$report"
	rm -f "$report"
	return "$status"
}

# Says what failed, ends with the counts, and fails if anything did.
sum_up() { # LOG
	local failed skipped
	failed=$(grep -ac '^not ok ' "$1")
	skipped=$(grep -ac '^skip ' "$1")
	if ((failed)); then
		echo "# what failed:"
		sed -n 's/^not ok/#  /p; s/^#   \(FAILED.\{,300\}\).*/#     \1/p' "$1"
	fi
	echo "$(grep -ac '^ok ' "$1") passed, $failed failed$( ((skipped)) && echo ", $skipped skipped")"
	((failed == 0))
}
