# shellcheck shell=bash disable=SC2034 source-path=SCRIPTDIR
# For what runs on the host beside a cluster, whose directory is $CLUSTER.
. "$(dirname "${BASH_SOURCE[0]}")/tools.sh"
. "$(dirname "${BASH_SOURCE[0]}")/../fabric.sh"
export KUBECONFIG=${CLUSTER:-}/kubeconfig KUBECACHEDIR=${CLUSTER:-}/cache
export HELM_{CACHE,CONFIG,DATA}_HOME="${CLUSTER:-}/helm"
export NO_PROXY=127.0.0.1

# On the host's loopback. The lab's lock keeps two clusters from wanting them at once.
ETCD_PORT=14400 ETCD_PEER_PORT=14401 API_PORT=14402
RELAY_PORT=14403                       # leads to the controller's socket
STEADY_PORT=14404 RESTARTED_PORT=14405 # targets for static volumes
FIRST_KUBELET_PORT=14410

# on NODE COMMAND...   on that node, or with "guest" outside every node. COMMAND may be a function.
# Jobs are files in the guest's /out, so the guest needs no sshd.
on() {
	local job deadline=$((SECONDS + 300))
	job=$(mktemp "$CLUSTER/out/jobs/XXXXXX")
	{
		echo "$1"
		declare -f "$2" || true
		printf '%q ' "${@:2}"
	} > "$job"
	mv "$job" "$job.todo"
	until [[ -s $job.status ]]; do
		((SECONDS < deadline)) || { echo "no answer from $1 to: ${*:2}" >&2 && return 1; }
		sleep 0.1
	done
	cat "$job.output"
	cat "$job.errors" >&2
	return "$(< "$job.status")"
}
