# shellcheck shell=bash disable=SC2034
# The chart, claims and pods, for the kubernetes suite. Source it after lab.sh and cluster.sh.
CHART=$SOURCE/packaging/helm/iser-attach EXAMPLES=$SOURCE/packaging/helm/examples
CHAP_SECRET=a-secret-for-the-lab STATIC_IQN=iqn.2026-12.example.lab:static
PATIENCE=600s

# Only what the chart and the stand-in use of the snapshot project's definitions.
define_snapshot_kind() { # KIND PLURAL SCOPE
	kubectl apply -f - <<- EOF
		{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		 metadata: {name: $2.snapshot.storage.k8s.io,
		  annotations: {api-approved.kubernetes.io: "unapproved, for a test"}},
		 spec: {group: snapshot.storage.k8s.io, scope: $3, names: {kind: $1, plural: $2},
		  versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
		   schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}
	EOF
	kubectl wait --for condition=Established "crd/$2.snapshot.storage.k8s.io"
}

# install_chart [HELM_OPTION...]   or upgrades it. The lab has no pod network.
install_chart() {
	helm upgrade --install iser-attach "$CHART" --namespace iser-attach \
		--values "$EXAMPLES/pool-values.yaml" --values - "$@" <<- EOF
			{image: "localhost/iser-attach-csi:1", imagePullPolicy: Never,
			 target: {node: node-b}, controller: {hostNetwork: true},
			 backends: {
			  steady: {target: "iser://$LAB_HOST:$STEADY_PORT/$STATIC_IQN", login: {rdma: soft}},
			  restarted: {target: "iser://$LAB_HOST:$RESTARTED_PORT/$STATIC_IQN", login: {rdma: soft}}},
			 storageClasses: {iser: {backend: pool}, xfs: {backend: pool, fsType: xfs},
			  limited: {backend: pool, parameters: {limit-iops: 50}}},
			 snapshotClasses: {iser: {}},
			 sidecars: {
			  attacher: {image: "localhost/relay:1", extraArgs: [--relay-port=$RELAY_PORT]},
			  provisioner: {image: "localhost/idle:1"}, resizer: {image: "localhost/idle:1"},
			  snapshotter: {image: "localhost/idle:1", enabled: true}}}
		EOF
	wait_for_chart
}

wait_for_chart() {
	local part
	for part in deployment/iser-attach-{target,controller} daemonset/iser-attach-node; do
		kubectl -n iser-attach rollout status --timeout $PATIENCE "$part"
	done
	kubectl -n iser-attach wait --timeout $PATIENCE --for condition=Ready pod --all
}

pod_of() { # COMPONENT NODE
	kubectl -n iser-attach get pod -o name --selector "app.kubernetes.io/component=$1" \
		--field-selector "spec.nodeName=$2"
}

has_other_pod() { # COMPONENT NODE POD
	local pod
	pod=$(pod_of "$1" "$2") && [[ $pod != @(|*"$3"*) ]]
}

replace_pod() { # COMPONENT NODE
	local old
	old=$(pod_of "$1" "$2")
	kubectl -n iser-attach delete --timeout $PATIENCE "$old"
	wait_until 60 has_other_pod "$1" "$2" "$old"
	kubectl -n iser-attach wait --timeout $PATIENCE --for condition=Ready "$(pod_of "$1" "$2")"
}

claim_text() { # NAME CLASS SIZE [MORE_FIELDS]
	cat <<- EOF
		---
		{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: $1},
		 spec: {storageClassName: $2, accessModes: [ReadWriteOnce],
		  resources: {requests: {storage: $3}}, ${4:-}}}
	EOF
}

make_claim() {
	claim_text "$@" | kubectl create -f -
}

make_static_claim() { # NAME HANDLE   from the example
	sed -e "s|array-1|$1|; s|array/1|$2|" \
		-e 's|# volumeAttributes: .*|volumeAttributes: {rdma: soft, discover-paths: "no"}|' \
		"$EXAMPLES/static-volume.yaml" | kubectl create -f -
}

# make_pod NAME NODE SCRIPT [CLAIM...]   Each claim is at /CLAIM, or at /dev/CLAIM if its name begins
# with "raw". The guest's /out is there too. $POD_CHANGE is a filter for jq.
make_pod() {
	jq -n --arg name "$1" --arg node "$2" --arg script "$3" '$ARGS.positional as $claims | {
		apiVersion: "v1", kind: "Pod", metadata: {name: $name},
		spec: {
			nodeName: $node, hostNetwork: true, restartPolicy: "Never",
			automountServiceAccountToken: false,
			containers: [{
				name: "main", image: "localhost/idle:1", command: ["sh", "-ec", $script],
				volumeMounts: [$claims[], "out" | select(startswith("raw") | not) |
					{name: ., mountPath: "/\(.)"}],
				volumeDevices: [$claims[] | select(startswith("raw")) |
					{name: ., devicePath: "/dev/\(.)"}]}],
			volumes: [($claims[] | {name: ., persistentVolumeClaim: {claimName: .}}),
				{name: "out", hostPath: {path: "/out"}}]}} | '"${POD_CHANGE:-.}" \
		--args "${@:4}" | kubectl create -f -
}

wait_for_pods() { # NAME...
	kubectl wait --timeout $PATIENCE --for condition=Ready pod "$@"
}

start_pod() { # NAME NODE [CLAIM...]
	make_pod "$1" "$2" 'exec idle' "${@:3}"
	wait_for_pods "$1"
}

wait_for_success() { # POD
	kubectl wait --timeout $PATIENCE --for jsonpath='{.status.containerStatuses[0].state.terminated}' "pod/$1"
	[[ $(field "pod/$1" '.status.containerStatuses[0].state.terminated.exitCode') == 0 ]] ||
		fail "$1 failed: $(kubectl logs "$1")"
}

in_pod() { # POD SCRIPT
	kubectl exec "$1" -- sh -ec "$2"
}

field() { # OBJECT PATH
	kubectl get "$1" -o jsonpath="{$2}"
}

handle_of() { # CLAIM
	field "pv/$(field "pvc/$1" .spec.volumeName)" .spec.csi.volumeHandle
}

# The driver's name for it on a node.
volume_of() { # CLAIM
	echo "csi.$(handle_of "$1" | tr / .)"
}

remove() { # KIND NAME...
	kubectl delete --timeout $PATIENCE "$@"
}

# Returns once the back end has deleted their disks.
remove_claims() { # NAME...
	local volumes
	mapfile -t volumes < <(kubectl get pvc "$@" --no-headers -o custom-columns=:.spec.volumeName)
	remove pvc "$@"
	kubectl wait --timeout $PATIENCE --for delete pv "${volumes[@]}"
}

wait_until_detached() { # CLAIM NODE
	local digest
	digest=$(printf %s "$(handle_of "$1")csi.iser-attach.io$2" | sha256sum)
	kubectl wait --timeout $PATIENCE --for delete "volumeattachment/csi-${digest%% *}"
}

grow_claim() { # CLAIM SIZE POD
	kubectl patch "pvc/$1" -p "{\"spec\":{\"resources\":{\"requests\":{\"storage\":\"$2\"}}}}"
	kubectl wait --timeout $PATIENCE --for "jsonpath={.spec.capacity.storage}=$2" \
		"pv/$(field "pvc/$1" .spec.volumeName)"
	# The kubelet would look at the pod's volumes within a minute anyway.
	kubectl annotate --overwrite "pod/$3" "grown=$1"
	kubectl wait --timeout $PATIENCE --for "jsonpath={.status.capacity.storage}=$2" "pvc/$1"
}

# What the cluster's snapshot controller would do: a VolumeSnapshot, bound to its content.
take_snapshot() { # NAME CLAIM
	kubectl create -f - <<- EOF
		---
		{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: $1}}
		---
		{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: $1},
		 spec: {volumeSnapshotClassName: iser, source: {volumeHandle: $(handle_of "$2")}}}
	EOF
	kubectl wait --timeout $PATIENCE --for 'jsonpath={.status.readyToUse}=true' "volumesnapshotcontent/$1"
	kubectl patch "volumesnapshot/$1" --subresource status --type merge \
		-p "{\"status\":{\"boundVolumeSnapshotContentName\":\"$1\"}}"
}

# On node-b. Reflinks need XFS.
make_pool_filesystem() {
	truncate -s 8G /run/pool.img
	mkfs.xfs -q /run/pool.img
	modprobe -a loop xfs
	mount --mkdir -o loop,discard /run/pool.img /var/lib/iser-target
}

# On node-b.
ask_pool() { # COMMAND
	echo "{\"version\":1,\"command\":\"$1\"}" |
		socat -t 60 - UNIX-CONNECT:/run/iser-target/csi.iser-attach.io/pool.sock
}

# On a node: prints all that it has of any volume.
list_traces() {
	shopt -s nullglob
	iser-attach list | sed 1d
	sed -nE '/nbd|kubernetes.io[~/]csi/p' /proc/mounts
	printf '%s\n' /dev/iser/* /var/lib/kubelet/plugins/kubernetes.io/csi/{*.io,volumeDevices/publish}/* \
		/var/lib/kubelet/pods/*/volume{,Device}s/kubernetes.io~csi/*
}

has_no_traces() { # NODE
	local traces
	traces=$(on "$1" list_traces) && [[ ! $traces ]] && return
	echo "$1 still has: $traces"
	sleep 2
	return 1
}

# In the guest, whose kernel the nodes share.
list_devices_in_use() {
	find /sys/block/nbd*/ -maxdepth 1 -name pid
	losetup --list --noheadings --output BACK-FILE | sed -E '/(pool|lio-thin).img/d'
}

assert_nothing_is_left() {
	local node
	assert_equal "$(kubectl get pv,volumeattachment -o name)" ''
	for node in $NODES; do wait_until 120 has_no_traces "$node"; done
	assert_equal "$(on guest list_devices_in_use)" ''
	assert_equal "$(on node-b ask_pool list | jq -c .result)" '[]'
	assert_equal "$(on node-b ask_pool list-snapshots | jq -c .result)" '[]'
}

# For a test that fails, since only then is its output shown.
describe_cluster() {
	kubectl get pod --all-namespaces -o wide | cut -c 1-130
	kubectl get events --all-namespaces --field-selector type=Warning --sort-by .lastTimestamp \
		-o custom-columns=:.involvedObject.name,:.message | tail -n 12
	grep -sv 'done$' "$CLUSTER/sidecars.log" | tail -n 6
}
