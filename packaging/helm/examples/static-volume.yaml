# A LUN that you made by hand, and a claim on it. List its target in the chart's values:
#
#   backends:
#     array:
#       target: iser://192.0.2.2/iqn.2026-01.com.example:db
#       tcp: true  # or set controller.rdma, if the target takes no plain iSCSI
#
# The target must admit PREFIX:controller, and PREFIX:node:NAME for each node, where PREFIX is the
# chart's initiatorPrefix.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: array-1
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  persistentVolumeReclaimPolicy: Retain
  claimRef: {namespace: default, name: array-1}
  csi:
    driver: csi.iser-attach.io
    volumeHandle: array/1 # BACKEND/LUN
    fsType: ext4
    # For a target that cannot fence for certain, such as tgt:
    # volumeAttributes: {fencing: best-effort}
    # Leave these out if the target has no CHAP.
    controllerPublishSecretRef: {namespace: iser-attach, name: iser-chap}
    controllerExpandSecretRef: {namespace: iser-attach, name: iser-chap}
    nodeStageSecretRef: {namespace: iser-attach, name: iser-chap}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: array-1
  namespace: default
spec:
  storageClassName: ""
  volumeName: array-1
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
