#!/bin/bash
# The Containerfile, built outside the guest, and run inside it with the flags of docs/containers.md.
# Its base comes from debootstrap, since a test cannot count on a registry.
# lab: host
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"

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

test_the_image_works_with_the_documented_flags() {
	[[ ${LONG:-} ]] || skip "building it takes minutes; set LONG=1"
	debootstrap --variant minbase bookworm debian
	tar -C debian -c . | host_podman import --quiet - localhost/debian
	host_podman build --isolation chroot --layers=false --pull-never \
		--build-arg BASE=localhost/debian --tag iser-attach "$SOURCE"
	assert_equal "$(host_podman image inspect -f '{{.Config.Entrypoint}}' iser-attach)" '[iser-attach]'
	# Loading the image in the guest would take far longer than using its files where they are.
	in_guest use_each_set_of_flags "$(host_podman image mount iser-attach)"
}

run_tests "$@"
