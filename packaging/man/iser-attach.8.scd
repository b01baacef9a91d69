iser-attach(8)

# NAME

iser-attach - attach an iSER or iSCSI disk as a block device, a file or a socket

# SYNOPSIS

*iser-attach* _URL_ [_OPTION_...]++
*iser-attach* _COMMAND_ [_OPTION_...] [_ARGUMENT_...]

# EXAMPLES

See what a portal offers, attach a LUN now and at every boot, and mount it:

```
iser-attach discover 192.0.2.2
iser-attach iser://192.0.2.2/iqn.2026-01.com.example:db/1 \\
    --name db --persist
mount /dev/iser/db /srv/db
```

Back a LUN up, with no daemon and no root:

```
iser-attach cat iser://192.0.2.2/iqn.2026-01.com.example:db/1 |
    restic backup --stdin
```

Back it up to a file, going on from where an interrupted copy stopped:

```
iser-attach copy --resume --verify \\
    iser://192.0.2.2/iqn.2026-01.com.example:db/1 db.img
```

Find out why a portal does not work:

```
iser-attach doctor 192.0.2.2
```

# DESCRIPTION

*iser-attach* logs into a storage target over RDMA and makes a LUN visible on
this host. It uses an RDMA device where the route to the target has one, and
otherwise its own iWARP on a TCP socket. Attached volumes are served by
*iser-attachd*(8), which is started when needed.

A _URL_ is *iser://*_HOST_[*:*_PORT_]*/*_TARGET_[*/*_LUN_], or *iscsi://* for
iSCSI over TCP. With no LUN it means every disk of the target. A _VOLUME_ is a
volume's name, device, file or URL.

A write is acknowledged only once the target has acknowledged it, and a flush
reaches the target. While no path works, I/O waits: see *--no-path-timeout*.

Results go to standard output, and messages to standard error.

# COMMANDS

@COMMANDS@
# OPTIONS

Options of the last three groups can also be set in *iser-attach.conf*(5).

@OPTIONS@
# EXIT STATUS

*0*
	Done. A second *detach* exits with 6, unless it has *--if-attached*.

*1*
	An I/O error, or another failure.

*2*
	Bad usage or configuration.

*3*
	The portal is unreachable, or does not speak iSER.

*4*
	Authentication failed.

*5*
	The target's access list refuses this host.

*6*
	No such target, LUN or volume.

*7*
	In use: mounted, or reserved by another host.

*8*
	This host lacks a device, a module, a privilege or locked memory.

*status --check* exits as a monitoring plugin does: 0 up, 1 degraded, 2 down and
3 unknown.

# ENVIRONMENT

*ISER_ATTACH_CONFIG_DIR*, *ISER_ATTACH_STATE_DIR*, *ISER_ATTACH_RUNTIME_DIR*
	Replace _/etc/iser-attach_, _/var/lib/iser-attach_ and _/run/iser-attach_.
	Users other than root have the XDG directories by default.

*ISER_ATTACH_IWARP*
	What the built-in iWARP asks of its peer: any of *crc*, *peer-to-peer*,
	*client-server*, *revision-1*, *read-first* and *no-port-mapper*, with commas
	between. For attached volumes it is the daemon's environment that counts.

*LIBISCSI_CHAP_USERNAME*, *LIBISCSI_CHAP_PASSWORD*
	CHAP credentials, where the URL and the options give none.

*LIBISCSI_CHAP_TARGET_USERNAME*, *LIBISCSI_CHAP_TARGET_PASSWORD*
	The same for the target, in mutual CHAP.

*NO_COLOR*
	Turns colour off.

# FILES

_/dev/iser/NAME_, _/dev/iser/NAME-partN_
	A volume's block device and its partitions. The latter need udev, as do the
	links in _/dev/disk/by-id_.

_FILE.iser-partial_, _FILE.iser-resume_
	What an unfinished *copy* to _FILE_ keeps for *--resume*. The next copy to
	_FILE_ that succeeds removes them.

# SEE ALSO

*iser-attach.conf*(5), *iser-attachd*(8), *iser-target*(8), *mount.iser*(8)
