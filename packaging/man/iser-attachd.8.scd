iser-attachd(8)

# NAME

iser-attachd - serve the volumes of iser-attach

# SYNOPSIS

*iser-attachd* [_OPTION_...]

# EXAMPLES

Attach the configured volumes now and at every boot, and follow the log:

```
systemctl enable --now iser-attachd
journalctl -fu iser-attachd
```

Replace the daemon while filesystems stay mounted:

```
iser-attach restart
```

# DESCRIPTION

*iser-attachd* holds the connections to targets and serves the I/O of every
attached volume. *iser-attach*(8) starts it when it is not running, through
systemd where that has its unit. It attaches the volumes of
*iser-attach.conf*(5) side by side, and keeps trying those that it cannot reach,
without holding up the boot.

Kernel devices outlive it: if it stops or crashes, their I/O waits for the next
daemon. FUSE files and NBD sockets are made afresh, and must be opened again.

# OPTIONS

*--background*
	Return once the daemon is ready, and leave it running.

*--log-level* _error|warning|info|debug_
	Default: info. *iser-attach log-level* changes it later.

*--log-format* _auto|text|json|journal_
	Default: auto, which is journal under systemd and otherwise text.

*--help*, *--version*
	Print that, and exit.

# SIGNALS

*SIGHUP*
	Read the configuration again, as *iser-attach reload* does.

*SIGINT*, *SIGTERM*
	Stop. Kernel devices in use are left for the next daemon.

*SIGPWR*
	The host is going down: from now on I/O waits at most 15 seconds for a dead
	target. _iser-attach-shutdown.service_ sends it as a shutdown begins.

# FILES

_/run/iser-attach/control.sock_
	Takes requests in JSON, from root and the daemon's own user only.

_/run/iser-attach/daemon.pid_
	The process that serves I/O.

_/var/lib/iser-attach_
	What the next daemon needs to take over, and what any writer needs to fence
	the one before it.

# SEE ALSO

*iser-attach*(8), *iser-attach.conf*(5)
