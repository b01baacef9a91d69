iser-target(8)

# NAME

iser-target - serve files and block devices as LUNs over iSER

# SYNOPSIS

*iser-target* [_OPTION_...] _FILE_...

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

## Portals

*--listen* _ADDRESS_[:_PORT_]
	Repeatable. Port 0 picks a free one. Default: 127.0.0.1:3260.

*--name* _IQN_
	Default: iqn.2026-12.io.iser-attach:target.

*--rdma* _auto|verbs|soft_
	An RDMA device, or the built-in iWARP. Default: auto.

## Access

*--allow* _IQN_
	Repeatable: admit only these initiators.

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

# SIGNALS

*SIGHUP* looks for files that have grown. *SIGINT* and *SIGTERM* flush and stop.

# SEE ALSO

*iser-attach*(8)
