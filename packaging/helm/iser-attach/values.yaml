# Required. Build it with `podman build --target csi`, and push it where the nodes can pull it.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets in the release's namespace.
imagePullSecrets: []

# Volumes record the first of these and targets the second, so change neither once there are volumes.
driverName: csi.iser-attach.io
# Two clusters that share a target need different prefixes.
initiatorPrefix: iqn.2026-12.io.iser-attach:kubernetes

# Where volumes are, by name. iser-attach-csi(8) has the keys. `target.enabled` adds one.
#   array: {target: "iser://192.0.2.2/iqn.2026-01.com.example:db", portals: [198.51.100.2]}
#   lio: {program: [ssh, -T, -F, /etc/storage/config, storage1], tcp: true}
backends: {}

# By name. Every key may be left out.
#   fast:
#     default: false
#     backend: pool          # needed if several back ends make disks
#     chapSecret: iser-chap  # in the release's namespace; for the chart's own target, that target's
#     fsType: ext4           # or xfs
#     reclaimPolicy: Delete  # or Retain
#     mountOptions: [noatime]
#     parameters: {limit-iops: 5000}
storageClasses: {}

# By name. They need sidecars.snapshotter.enabled.
#   fast: {default: false, deletionPolicy: Delete}
snapshotClasses: {}

# The driver on each node. The daemon's pods go to the same nodes.
node:
  kubeletDirectory: /var/lib/kubelet
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  priorityClassName: system-node-critical
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# iser-attachd in a pod, for hosts that do not have the package. An upgrade leaves the pods alone:
# delete each in turn, which pauses that node's I/O until the new one runs.
daemon:
  enabled: false
  # The text of iser-attach.conf(5), for settings of the daemon's own such as metrics:
  #   version = 1; daemon = { metrics-listen = "0.0.0.0:9326"; };
  config: ""
  # It has no limits, since every volume on the node waits while it is throttled or killed.
  requests: {cpu: 100m, memory: 128Mi}

controller:
  # Lets it log in through the host's RDMA devices, which makes it privileged and puts it on the
  # host's network. Without this it has the built-in iWARP, and plain iSCSI for a back end with `tcp`.
  rdma: false
  # For a storage network that pods cannot reach.
  hostNetwork: false
  # The sidecars may read Secrets in the release's namespace and in these. "*" means all.
  secretNamespaces: []
  # For what a back end's program needs, such as an ssh key.
  extraVolumes: []
  extraVolumeMounts: []
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 10m, memory: 64Mi}

sidecars:
  # For each call to the driver.
  timeout: 5m
  resources:
    requests: {cpu: 10m, memory: 32Mi}
  provisioner:
    enabled: true
    image: registry.k8s.io/sig-storage/csi-provisioner:v5.3.0
    extraArgs: []
  # No volume reaches a node, and no node is fenced, without an attacher.
  attacher:
    enabled: true
    image: registry.k8s.io/sig-storage/csi-attacher:v4.9.0
    extraArgs: []
  resizer:
    enabled: true
    image: registry.k8s.io/sig-storage/csi-resizer:v1.14.0
    extraArgs: []
  # It needs the cluster's snapshot controller and definitions, and a back end that has snapshots.
  snapshotter:
    enabled: false
    image: registry.k8s.io/sig-storage/csi-snapshotter:v8.3.0
    extraArgs: []

# iser-target with a pool, as a back end. It is one machine, with no replication.
target:
  enabled: false
  # Required. The node that has the pool. The controller runs there too.
  node: ""
  # Required. A Secret in the release's namespace, with the keys chap-user and chap-secret.
  chapSecret: ""
  # The Secret also has target-chap-user and target-chap-secret.
  mutualChap: false
  # On that node. Snapshots and clones need XFS or Btrfs.
  directory: /var/lib/iser-target/pool
  # Each is ADDRESS[:PORT]. Default: the node's own address, on port 3260.
  portals: []
  # Serve on the node's RDMA devices, as a privileged pod, instead of on the built-in iWARP.
  rdma: false
  name: iqn.2026-12.io.iser-attach:target
  # Its name among the back ends.
  backend: pool
  requests: {cpu: 100m, memory: 128Mi}
