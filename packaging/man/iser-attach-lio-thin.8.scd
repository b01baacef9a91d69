iser-attach-lio-thin(8)

# NAME

iser-attach-lio-thin - make disks on LIO and LVM thin for Kubernetes

# SYNOPSIS

*iser-attach-lio-thin* *--pool* _VG/THINPOOL_ *--target* _IQN_ [*--portal* _ADDRESS_]...

# EXAMPLES

Ask what it can do, and how much room there is:

```
echo '{"version":1,"command":"describe"}' |
    iser-attach-lio-thin --pool storage/thin --target iqn.2026-01.com.example:k8s
```

# DESCRIPTION

This is a back end for *iser-attach-csi*(8), which usually starts it over ssh.
It runs as root on the storage host, reads one request in JSON from its standard
input, and writes one reply. Each disk is a thin volume and a LUN of one LIO
target. You make the pool and the target once.

# OPTIONS

*--pool* _VG/THINPOOL_
	The thin pool.

*--target* _IQN_
	LIO's target, which has one portal group.

*--portal* _ADDRESS_[:_PORT_]
	An address at which nodes reach the target; repeat it for each. Default: the
	target's iSER portals.

# FILES

_/etc/rtslib-fb-target_
	LIO's configuration, saved after each change, and its reservations.

_/var/lib/iser-attach-lio-thin_
	The order in which LUN numbers were given up.

# SEE ALSO

*iser-attach-csi*(8), *lvmthin*(7), *targetcli*(8)
