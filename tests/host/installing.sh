#!/bin/bash
# scripts/lib/install.sh on a system with dnf, for which a stand-in records what is asked of it.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"

# Makes $WORK/bin a PATH with dnf and rpm, and no apt. The file `installed` is rpm's database.
imitate_rhel() {
	mkdir bin
	ln -s -t bin "$(command -v readlink)" "$(command -v dirname)" "$(command -v sed)" \
		"$(command -v sort)" "$(command -v grep)"
	cat > bin/rpm <<- EOF
		#!/bin/bash
		[[ "\$1 \$2" == '--query --whatprovides' ]] && grep -qxF "\$3" "$WORK/installed"
	EOF
	cat > bin/dnf <<- EOF
		#!/bin/bash
		echo "\$*" >> "$WORK/asked"
		[[ ! -e "$WORK/no-epel" ]]
	EOF
	printf '#!/bin/bash\nexec "$@"\n' > bin/sudo
	chmod +x bin/{rpm,dnf,sudo}
	cat "$SOURCE"/scripts/packages/dnf/{build,run} > installed
}

run_on_rhel() { # ARGUMENT...
	PATH=$WORK/bin BUILD=$WORK/bin "$SOURCE/scripts/run" "$@"
}

# With a stand-in for iser-attach too, scripts/run ends once it has installed what it needs.
prepare() {
	imitate_rhel
	printf '#!/bin/bash\necho attached\n' > bin/iser-attach
	chmod +x bin/iser-attach
	ATTACH=(iser://127.0.0.1:1/iqn.2026-12.example:a/1 --socket a.sock)
}

test_dnf_is_asked_for_what_is_missing_and_no_more() {
	prepare
	assert_exit 0 attached run_on_rhel "${ATTACH[@]}"
	[[ ! -e asked ]] || fail "dnf was run with nothing missing: $(< asked)"
	sed -i '/libisal/d; /^libnbd$/d' installed
	assert_exit 0 attached run_on_rhel "${ATTACH[@]}"
	assert_equal "$(< asked)" \
		'install -y -q --setopt=install_weak_deps=False libnbd pkgconfig(libisal)'
}

test_a_failure_of_dnf_names_the_repositories_and_stops() {
	prepare
	sed -i /libisal/d installed
	: > no-epel
	assert_exit 1 'enable the CRB and EPEL.*install.md.$' run_on_rhel "${ATTACH[@]}"
}

test_a_system_with_another_package_manager_is_told_what_it_needs() {
	prepare
	rm bin/dnf
	assert_exit 0 'neither apt nor dnf.*libisal-dev.*attached' run_on_rhel "${ATTACH[@]}"
}

test_dnf_has_every_library_that_meson_asks_for() {
	local names name
	names=$(grep -oE "'[a-z0-9.-]+': '[0-9.]+'" "$SOURCE/meson.build" | cut -d"'" -f2)
	assert_match "$names" libibverbs
	for name in $names; do
		# The Kubernetes driver is installed as an image.
		[[ $name != grpc && $name != libprotobuf-c ]] || continue
		grep -qxF "pkgconfig($name)" "$SOURCE/scripts/packages/dnf/build" || fail "no $name"
	done
}

run_tests "$@"
