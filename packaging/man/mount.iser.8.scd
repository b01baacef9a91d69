mount.iser(8)

# NAME

mount.iser, umount.iser - attach an iSER disk and mount its filesystem

# SYNOPSIS

*mount -t iser* _URL_ _DIR_ [*-o* _OPTION_,...]++
*umount* _DIR_

# EXAMPLES

```
mount -t iser iser://192.0.2.2/iqn.2026-01.com.example:db/1 /srv/db \\
    -o name=db,partition=1,noatime
```

The same in _/etc/fstab_, as one line:

```
iser://192.0.2.2/iqn.2026-01.com.example:db/1 /srv/db iser
    name=db,partition=1,noatime,_netdev,nofail 0 0
```

# DESCRIPTION

*mount.iser* attaches the LUN as a block device and mounts it. If it had to
attach the volume, unmounting detaches it again, and so does a failure to mount.

In _/etc/fstab_, *\_netdev* is required, and *nofail* keeps a dead portal from
delaying the boot. Such a line is tried once, and its filesystem is not checked.
For retries and *fsck*(8), attach with *iser-attach --persist* and name
_/dev/iser/NAME_ there instead.

# OPTIONS

*fs=*_TYPE_
	The filesystem's type. Default: whatever is found on the disk.

*partition=*_N_
	Mount this partition instead of the whole disk. It is given 10 seconds to
	appear.

_KEY_[*=*_VALUE_]
	Any key of *iser-attach.conf*(5), such as *name*, *portal*, *read-only* or
	*chap-secret-file*, except *fuse*, *socket*, *owner*, *group* and *mode*.
	Other users can see mount options, so secrets are taken only from files.

All other options go to the filesystem. *ro* applies to this mount, and
*read-only* to the whole volume.

# EXIT STATUS

That of *mount*(8): 1 for bad usage, and 32 if the LUN cannot be attached or
mounted.

# SEE ALSO

*iser-attach*(8), *fstab*(5), *systemd.mount*(5)
