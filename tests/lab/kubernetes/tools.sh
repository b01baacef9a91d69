# shellcheck shell=bash
# Kubernetes, etcd and Helm, which Debian 12 lacks, from conda-forge.
export LAB_DIR=${LAB_DIR:-/var/tmp/iser-lab}
KUBERNETES=$LAB_DIR/kubernetes
PATH=$KUBERNETES/bin:$PATH

has_kubernetes() {
	local program
	for program in etcd helm kube-apiserver kubectl kubelet; do
		[[ -x $KUBERNETES/bin/$program ]] || return
	done
}

install_kubernetes() (
	mkdir -p "$LAB_DIR"
	exec 9> "$LAB_DIR/kubernetes.lock"
	flock 9
	has_kubernetes || micromamba create --yes --quiet --prefix "$KUBERNETES" --override-channels \
		--channel conda-forge etcd kubernetes-{server,node,client}=1.34 kubernetes-helm
)
