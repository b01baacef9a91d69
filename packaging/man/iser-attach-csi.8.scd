iser-attach-csi(8)

# NAME

iser-attach-csi - Kubernetes volumes on iSER disks

# SYNOPSIS

*iser-attach-csi* *--endpoint* _PATH_ [*--node* _NAME_] [*--controller* _FILE_] [_OPTION_]...

# DESCRIPTION

*iser-attach-csi* is a CSI driver, which its Helm chart runs. On a node it
attaches and mounts volumes through *iser-attachd*(8), which it never starts.
As the controller it makes disks, and evicts a node from a volume that
Kubernetes takes away from it. It holds no I/O and stores nothing, so it may be
killed at any moment.

# OPTIONS

*--endpoint* _PATH_
	The socket to serve CSI on. It may begin with *unix://*.

*--node* _NAME_
	Serve the node of this name.

*--controller* _FILE_
	Be the controller, with the back ends that _FILE_ lists.

*--register* _PATH_
	Register the node with the kubelet, on this socket in its
	_plugins_registry_. The kubelet must see the endpoint at the same path.

*--initiator-prefix* _IQN_
	Nodes log in as _IQN_*:node:*_NAME_, and the controller as
	_IQN_*:controller*. Give each cluster its own. Default:
	*iqn.2026-12.io.iser-attach:kubernetes*.

*--driver-name* _NAME_
	Default: *csi.iser-attach.io*.

*-h*, *--help*, *--version*
	Print that, and exit.

# PARAMETERS

These go in a StorageClass's *parameters*, or in a PersistentVolume's
*volumeAttributes*.

*backend*
	Which back end makes the disk, where there are several.

*fencing*
	*strict*, the default, or *best-effort* for a target that cannot fence for
	certain.

*format*
	*auto*, *strict* or *never*: how sure it must be that a LUN is blank.

*frontend*
	*nbd*, the default, or *ublk*.

These are as in *iser-attach*(8): *ack-timeout*, *buffers*, *chap-algorithm*,
*command-timeout*, *connections*, *data-digest*, *discover-paths*,
*distinct-disk*, *fence-delay*, *header-digest*, *identity*, *keys*,
*limit-bandwidth*, *limit-iops*, *no-path-timeout*, *ping-interval*,
*ping-timeout*, *poll-depth*, *portal*, *protection*, *queue-depth*, *queues*,
*rdma* and *tos*.

A Secret has the keys *chap-user* and *chap-secret*, and for mutual CHAP
*target-chap-user* and *target-chap-secret*.

# SEE ALSO

*iser-attach*(8), *iser-attachd*(8), *iser-target*(8)
