#!/bin/bash
# A build with every feature disabled: it does the main job, and says what it lacks.
# shellcheck source-path=SCRIPTDIR
BUILD=build/no-features
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/daemon.sh"
. "$(dirname "$0")/../lib/target.sh"

test_it_builds_without_the_libraries_of_its_features() {
	[[ -f $BUILD/build.ninja ]] || meson setup "$BUILD" "$SOURCE" -Dwerror=true \
		-Dauto_features=disabled -Doptimization=0 -Ddebug=false
	ninja -C "$BUILD"
	assert_equal "$(iser-attach help --json | jq -c '[.features[]] | unique')" '[false]'
	assert_lacks "$(ldd "$BUILD/iser-attachd")" 'libfuse|liburing|libmicrohttpd'
	DESTDIR=$WORK/root meson install -C "$BUILD" --no-rebuild --quiet
	assert_equal "$(find root -name '*plugin*' -o -name '*csi*' -o -name '*.8')" ''
}

test_it_says_which_feature_is_missing() {
	target_start disk.img --size 8M
	daemon_use
	attach_socket db "$TARGET_URL"
	socket_io db 'write -P 7 0 64k' 'read -P 7 0 64k'
	assert_exit 8 'this build has no fuse.*-Dfuse=enabled' iser-attach snapshot db --scratch . -- true
	mkdir -p etc luns
	echo 'daemon = { metrics-listen = "127.0.0.1:9326"; };' > etc/iser-attach.conf
	assert_exit 8 'this build has no metrics.*-Dmetrics=enabled' iser-attach reload
	rm etc/iser-attach.conf
	iser-attach restart
	socket_io db 'read -P 7 0 64k'
	iser-attach detach db

	assert_exit 8 'this build has no ublk.*--nbd.*-Dublk=enabled' iser-attach "$TARGET_URL" --ublk
	assert_exit 8 'this build has no ublk' iser-attach doctor "$TARGET_URL" --ublk
	assert_exit 8 'this build has no fuse.*--socket' iser-attach "$TARGET_URL" --fuse luns
	assert_exit 8 'this build has no fuse' iser-attach run "$TARGET_URL" -- true
	assert_equal "$(iser-attach list --json | jq length)" 0
}

run_tests "$@"
