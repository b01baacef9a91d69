# A pod with a claim, of the class in pool-values.yaml. It adds a line to its volume at each start.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: iser-example
spec:
  storageClassName: iser
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Pod
metadata:
  name: iser-example
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: docker.io/library/busybox:1
      command: [sh, -c, "date >> /data/starts && cat /data/starts && exec sleep 86400"]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: iser-example}
