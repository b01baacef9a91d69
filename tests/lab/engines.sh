# shellcheck shell=bash
# What container engines need in a guest that has no init system.
PLUGIN_SOCKET=/run/docker/plugins/iser.sock

mount_cgroups() {
	mountpoint -q /sys/fs/cgroup || mount -t cgroup2 cgroup2 /sys/fs/cgroup
}

podman_prepare() {
	mount_cgroups
	export CONTAINERS_CONF=$WORK/containers.conf CONTAINERS_STORAGE_CONF=$WORK/storage.conf
	printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$WORK"/podman{,-run} \
		> storage.conf
	cat > containers.conf <<- EOF
		[engine]
		cgroup_manager = "cgroupfs"
		events_logger = "none"
		runtime = "crun"
		tmp_dir = "$WORK/podman-tmp"
		volume_plugin_timeout = 60
		[engine.volume_plugins]
		iser = "$PLUGIN_SOCKET"
	EOF
}
