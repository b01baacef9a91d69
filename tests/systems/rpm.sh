#!/bin/bash
# The RPM, built and installed in a root that tests/systems/run has entered. No systemd runs there.
# shellcheck source-path=SCRIPTDIR
: "${SYSTEM:?it changes the system, so it runs only under tests/systems/run}"
BUILD=/usr/bin
export TMPDIR=/var/tmp # rpm gives scriptlets a /tmp of their own
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/target.sh"

test_the_rpm_installs_upgrades_and_is_removed() {
	local package old
	package=$("$SOURCE/packaging/build-rpm" "$WORK" --define 'optflags -O0 -g')
	assert_match "$(rpm -qp --requires ./*.src.rpm)" 'pkgconfig\(libibverbs\)'
	# Here the libraries came from dpkg, so rpm does not know of them.
	rpm --install --nodeps "$package"
	defer rpm --erase --noscripts iser-attach
	assert_equal "$(systemctl is-enabled iser-attachd)" enabled

	target_start disk.img --size 8M
	mkdir luns
	defer iser-attach shutdown
	iser-attach "$TARGET_URL" --name db --fuse luns 3>&-
	head -c 8M /dev/urandom | tee data | dd of=luns/db bs=1M conv=notrunc,fsync status=none
	old=$(< run/daemon.pid)
	rpm --upgrade --replacepkgs --nodeps "$package" 3>&-
	assert_differs "$(< run/daemon.pid)" "$old"
	cmp data luns/db

	exec 4< luns/db
	assert_exit 1 'not removed' rpm --erase iser-attach
	exec 4<&-
	cmp data luns/db
	rpm --erase iser-attach
	[[ ! -e luns/db && ! -e /usr/sbin/iser-attachd ]] || fail "something was left behind"
}

run_tests "$@"
