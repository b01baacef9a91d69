#!/bin/bash
# The programs in a container, with the flags of docs/guides/containers.md. The long form builds the
# Containerfile, on a base from debootstrap, since a test cannot count on a registry.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"
. "$(dirname "$0")/../program-root.sh"

host_podman() {
	podman --root "$WORK/storage" --runroot "$WORK/podman-run" --tmpdir "$WORK/podman-tmp" \
		--storage-driver vfs --cgroup-manager cgroupfs --events-backend none "$@"
}

# in_container SCRIPT OPTION...
in_container() {
	timeout 120 podman run --rm --log-driver none --network host --env "U=$TARGET_URL" "${@:2}" \
		--rootfs "$IMAGE_ROOT" sh -ec "$1" 3>&-
}

# shellcheck disable=SC2016 # the container's shell expands $U
use_each_set_of_flags() { # IMAGE_ROOT
	IMAGE_ROOT=$1
	# shellcheck source=../engines.sh
	. "$LAB/engines.sh"
	podman_prepare
	echo 'from the LUN' > disk.img
	modprobe -a nbd fuse
	target_start disk.img --size 4M
	assert_equal "$(in_container 'iser-attach cat --length 12 "$U"')" 'from the LUN'
	assert_equal "$(in_container 'iser-attach run "$U" -- head -c 12 {}' \
		--device /dev/fuse --cap-add SYS_ADMIN)" 'from the LUN'
	assert_equal "$(in_container 'head -c 12 "$(iser-attach "$U" --name v)"; iser-attach detach v >&2' \
		--privileged -v /dev:/dev --pid host)" 'from the LUN'
	assert_match "$(in_container 'iser-target --version')" '^iser-target '

	target_stop
	fabric_up
	target_start disk.img --listen "$ROCE_A:3270" --rdma verbs
	in_container 'printf over | iser-attach copy --rdma verbs - "$U"' \
		--device /dev/infiniband --ulimit memlock=-1:-1
	assert_equal "$(head -c 12 disk.img)" 'over the LUN'
}

test_the_documented_flags_are_enough() {
	make_program_root "$WORK/root" "$BUILD"/iser-{attach,attachd,target} /usr/bin/fusermount3
	in_guest use_each_set_of_flags "$WORK/root"
}

# Its layers are kept, so that the second image does not compile everything again.
build_image() { # OPTION...
	host_podman build --isolation chroot --layers --pull-never --build-arg BASE=localhost/debian "$@" \
		"$SOURCE"
}

# shellcheck disable=SC2016 # the image's shell expands it
test_the_image_builds_and_works_with_those_flags() {
	local root
	[[ ${LONG:-} ]] || skip "left out for time; LONG=1 runs it"
	debootstrap --variant minbase bookworm debian
	tar -C debian -c . | host_podman import --quiet - localhost/debian
	build_image --tag iser-attach
	build_image --tag csi --target csi
	root=$(host_podman image mount iser-attach)
	assert_equal "$(find "$root/usr" -name 'libgrpc*' -o -name iser-attach-csi)" ''
	assert_exit 0 '^iser-attach-csi ' chroot "$(host_podman image mount csi)" sh -ec 'iser-attach-csi --version
		for each in iser-attachd iser-target mkfs.ext4 mkfs.xfs modprobe ssh; do command -v $each; done'
	assert_equal "$(host_podman image inspect -f '{{.Config.Entrypoint}}' iser-attach)" '[iser-attach]'
	# Loading the image in the guest would take far longer than using its files where they are.
	in_guest use_each_set_of_flags "$root"
}

run_tests "$@"
