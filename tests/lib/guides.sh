# shellcheck shell=bash
# Runs the commands that the manual prints. Source this after suite.sh.

# guide_means EXAMPLE VALUE   such as an address of the manual's, and the one that the test has
guide_means() {
	GUIDE_MEANINGS+=("$1" "$2")
}

# guide PAGE HEADING [NUMBER]   runs that block of code under the heading that starts so
guide() {
	local code i
	code=$(awk -v heading="$2" -v wanted="${3:-1}" '
		/^#+ / && fences % 2 == 0 { inside = !found && index($0, "# " heading) > 0; found += inside }
		/^```/ && inside { fences++; next }
		(fences == 2 * wanted - 1) && inside' "$SOURCE/docs/$1.md")
	[[ $code ]] || fail "$1 has no block ${3:-1} under $2"
	guide_means /etc/iser-attach "$ISER_ATTACH_CONFIG_DIR"
	for ((i = 0; i < ${#GUIDE_MEANINGS[@]}; i += 2)); do
		code=${code//"${GUIDE_MEANINGS[i]}"/"${GUIDE_MEANINGS[i + 1]}"}
	done
	unset 'GUIDE_MEANINGS[-1]' 'GUIDE_MEANINGS[-1]'
	timeout 300 bash -euo pipefail -c "$code"
}
