iser-attach-plugin(8)

# NAME

iser-attach-plugin - Docker and Podman volumes on iSER disks

# SYNOPSIS

*iser-attach-plugin* [*--socket* _PATH_]

# EXAMPLES

```
systemctl enable --now iser-attach-plugin
docker volume create -d iser -o fs=ext4 \\
    -o url=iser://192.0.2.2/iqn.2026-01.com.example:db/1 pg
docker run -v pg:/var/lib/postgresql/data postgres
```

Podman must be told of it, in _/etc/containers/containers.conf_:

```
[engine]
volume_plugin_timeout = 60
[engine.volume_plugins]
iser = "/run/docker/plugins/iser.sock"
```

# DESCRIPTION

*iser-attach-plugin* is the volume driver *iser*. It attaches a volume's LUN
through *iser-attachd*(8) and mounts it when a container needs it. Run it as
root, before the container engine. Stopping it leaves volumes mounted.

A volume's options are *url*, *fs*, and keys of *iser-attach.conf*(5).

# OPTIONS

*--socket* _PATH_
	Default: _/run/docker/plugins/iser.sock_.

*-h*, *--help*, *--version*
	Print that, and exit.

# FILES

_/run/iser-attach/mounts/NAME_
	Where a volume is mounted.

_/var/lib/iser-attach/plugin_
	The volumes that have been created.

# SEE ALSO

*iser-attach*(8), *docker-volume-create*(1), *podman-volume-create*(1)
