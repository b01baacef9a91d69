# From nothing to a pod with a claim, with the disks on one node of the cluster. At the top of the
# source tree, with your own IMAGE and NODE:
#
#   podman build --target csi --tag IMAGE . && podman push IMAGE
#   kubectl create namespace iser-attach
#   kubectl label namespace iser-attach pod-security.kubernetes.io/enforce=privileged
#   openssl rand -hex 16 | kubectl --namespace iser-attach create secret generic iser-chap \
#       --from-literal chap-user=kubernetes --from-file chap-secret=/dev/stdin
#   helm install iser-attach packaging/helm/iser-attach --namespace iser-attach \
#       --values packaging/helm/examples/pool-values.yaml --set image=IMAGE,target.node=NODE
#   kubectl apply --filename packaging/helm/examples/claim.yaml
#   kubectl logs iser-example
daemon:
  enabled: true
target:
  enabled: true
  chapSecret: iser-chap
storageClasses:
  iser: {}
