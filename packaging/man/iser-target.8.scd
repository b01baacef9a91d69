iser-target(8)

# NAME

iser-target - serve files and block devices as LUNs over iSER

# SYNOPSIS

*iser-target* [_OPTION_...] _FILE_...

*iser-target* [_OPTION_...] *--pool* _DIR_

# EXAMPLES

Make a thin 1 GiB image and serve it on loopback, on any machine:

```
iser-target disk.img --size 1G
```

Serve two images, one of them read-only, to a single initiator on the network:

```
iser-target db.img --lun old.img,read-only --listen 192.0.2.2 \\
    --allow iqn.2026-01.com.example:host \\
    --chap-user db --chap-secret-file db.secret
```

Serve a pool, and make a disk in it:

```
iser-target --make-pool /srv/pool
iser-target --pool /srv/pool &
echo '{"version":1,"command":"create","name":"db","size_bytes":1073741824}' |
    socat -t 60 - UNIX-CONNECT:/srv/pool/control.sock
```

# DESCRIPTION

*iser-target* serves each _FILE_ as a LUN, counting from 0, and prints their
URLs once it is ready. It uses an RDMA device where the address has one, and
otherwise iWARP on a TCP socket. It is a small target for trying things out and
for tests, not a storage array.

# OPTIONS

## LUNs

*--size* _SIZE_
	Create each file, or grow it, to this size.

*--block-size* _512|4096_
	In bytes. Default: 512.

*--read-only*
	Refuse writes.

*--protection*
	Keep and check T10 protection information.

*--serial* _TEXT_
	The identity of a single LUN. Default: derived from the file.

*--lun* _FILE_,_KEY_[=_VALUE_]...
	A file with its own values for the five options above.

*--state-dir* _DIR_
	Where to store the reservations that initiators ask to keep through a
	restart (APTPL). Block devices need it. Default: _FILE_.reservations.

## Pool

*--make-pool* _DIR_
	Make an empty pool, unless _DIR_ has one, and exit.

*--pool* _DIR_
	Serve the disks of the pool in _DIR_ instead of files. It
	prints the target's URL once it is ready.

*--pool-socket* _PATH_
	Where it takes requests, from root and its own user. Default:
	_DIR_/control.sock.

*--advertise* _ADDRESS_[:_PORT_]
	Repeatable: the portals in its replies. The default port is 3260. Default:
	those of *--listen*, which then cannot be 0.0.0.0 or ::.

## Portals

*--listen* _ADDRESS_[:_PORT_]
	Repeatable. Port 0 picks a free one. Default: 127.0.0.1:3260.

*--name* _IQN_
	Default: iqn.2026-12.io.iser-attach:target.

*--rdma* _auto|verbs|soft_
	An RDMA device, or the built-in iWARP. Default: auto.

## Access

*--allow* _IQN_
	Repeatable: allow only these initiators.

*--chap-user* _NAME_, *--chap-secret-file* _FILE_
	What initiators must know.

*--target-chap-user* _NAME_, *--target-chap-secret-file* _FILE_
	How the target proves itself to them.

## Protocol

*--connection-memory* _SIZE_
	Data buffers for each connection. Default: 4M.

*--crc*
	Ask for CRC32C on the built-in iWARP.

*--hello*
	Ask initiators for an iSER Hello.

*--no-immediate-data*
	Fetch even small writes by RDMA.

*--no-invalidation*
	Never invalidate an initiator's keys.

## Other

*-v*, *--verbose*
	Also log logins, logouts and task management.

*-h*, *--help*, *--version*
	Print that, and exit.

# POOL REQUESTS

A connection takes one JSON object on one line, with *version* 1, a *command*
and its fields. The reply has *result* or *error*. Any request may be repeated.

*describe*, *list*, *list-snapshots*
	The pool's abilities and free space, its disks, and its snapshots.

*create* (name, size_bytes, and perhaps from_disk or from_snapshot)
	Make a disk that nobody may use yet. A copy needs XFS or Btrfs.

*show* (name), *grow* (name, size_bytes), *delete* (name)
	Describe, enlarge or delete a disk.

*allow*, *deny* (name, initiator)
	Change who can see a disk.

*snapshot* (name, disk), *delete-snapshot* (name)
	Keep a disk as it is at one instant. This needs XFS or Btrfs.

# SIGNALS

*SIGHUP* looks for files that have grown. *SIGINT* and *SIGTERM* flush and stop.

# SEE ALSO

*iser-attach*(8)
