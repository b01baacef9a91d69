#!/bin/bash
# The Helm chart and the CSI driver on real kubelets, all in one cluster. In a run of every suite it
# has one node and one claim. docs/internals/lab.md says what is real here and what is stood in for.
# lab: host
# shellcheck source-path=SCRIPTDIR
# shellcheck disable=SC2016 # pods' shells expand their own scripts
. "$(dirname "$0")/../lab.sh"
. "$(dirname "$0")/../../lib/target.sh"
. "$(dirname "$0")/../kubernetes/cluster.sh"
. "$(dirname "$0")/../kubernetes/workloads.sh"

IS_FULL=${LONG:-}${ALL:-}${LAB_BY_NAME:-}
# shellcheck disable=SC2034 # the frame reads it
DEFAULT_TIME_LIMIT=1200

short_form() {
	defer describe_cluster
}

full_form() {
	[[ $IS_FULL ]] || skip "left out for time; tests/lab/run kubernetes runs it"
	defer describe_cluster
}

test_the_chart_installs() {
	short_form
	define_snapshot_kind VolumeSnapshot volumesnapshots Namespaced
	define_snapshot_kind VolumeSnapshotContent volumesnapshotcontents Cluster
	define_snapshot_kind VolumeSnapshotClass volumesnapshotclasses Cluster
	[[ ! $IS_FULL ]] || on node-b make_pool_filesystem
	kubectl create namespace iser-attach
	# With the lines' ends that files have.
	kubectl -n iser-attach create secret generic iser-chap \
		--from-literal chap-user=$'lab\n' --from-literal "chap-secret=$CHAP_SECRET"$'\n'
	install_chart
	local node
	for node in $NODES; do
		kubectl wait --timeout $PATIENCE "csinode/$node" \
			--for "jsonpath={.spec.drivers[0].nodeID}=iqn.2026-12.io.iser-attach:kubernetes:node:$node"
	done
	assert_equal "$(kubectl -n iser-attach get pod -o json |
		jq '[.items[].status.containerStatuses[].restartCount] | add')" 0
	kubectl -n iser-attach create token --duration 24h iser-attach-controller > "$CLUSTER/token"
}

render() { # HELM_OPTION...
	helm template other "$CHART" --namespace default --values "$EXAMPLES/pool-values.yaml" \
		--set image=image,target.node=node "$@"
}

test_the_chart_refuses_bad_values() {
	assert_exit 1 'image is not set' render --set image=
	assert_exit 1 'nowhere to keep volumes' render --set target.enabled=false,storageClasses=null
	assert_exit 1 'target.node is not set' render --set target.node=
	assert_exit 1 'target.chapSecret is not set' render --set target.chapSecret=
	assert_exit 1 'set controller.rdma' render --set target.rdma=true
	assert_exit 1 "name of the chart's own" render --set backends.pool.socket=/a
	assert_exit 1 'exactly one of' render --set backends.a.tcp=true
	assert_exit 1 'put CHAP in a Secret' render --set backends.a.target=iser://user@host/iqn.a
	assert_exit 1 'one that makes disks \(a, pool\)' render --set backends.a.socket=/a
	assert_exit 1 'need the snapshotter' render --set snapshotClasses.a.default=true
	assert_exit 1 'too long for a socket' render --set "node.kubeletDirectory=/$(printf %080d 0)"
	assert_exit 1 'enabeld' render --set daemon.enabeld=true
	assert_exit 1 'initiatorPrefix' render --set initiatorPrefix=cluster
}

test_the_api_server_takes_every_option_and_any_text() {
	local text=$'a "b": $(C) #\n{{ d }}, \'e'
	jq -n --arg text "$text" '{
		driverName: "other.example", imagePullSecrets: ["1"], image: "image",
		daemon: {enabled: true, config: $text},
		node: {kubeletDirectory: "/var/snap/kube let/"},
		backends: {"1": {program: ["ssh", $text], tcp: true}},
		storageClasses: {"2": {backend: "1", default: true, chapSecret: "3",
			mountOptions: [$text], parameters: {portal: $text, "limit-iops": 1000000}}},
		snapshotClasses: {"4": {default: true}},
		controller: {rdma: true, secretNamespaces: ["kube-public", "default"],
			extraVolumes: [{name: "key", secret: {secretName: "key"}}],
			extraVolumeMounts: [{name: "key", mountPath: "/etc/key"}]},
		sidecars: {snapshotter: {enabled: true, extraArgs: [$text]}, resizer: {enabled: false}},
		target: {enabled: true, node: "5", chapSecret: "6", rdma: true, mutualChap: true,
			directory: "/\($text)", portals: ["[2001:db8::1]:3261", "192.0.2.2"]}}' > values.json
	helm template other "$CHART" --values values.json |
		kubectl create --dry-run=server --validate=strict -o json -f - > made.json
	assert_equal "$(jq -r '.data["backends.json"] // empty | fromjson.backends["1"].program[1]' made.json)" "$text"
	assert_equal "$(jq -r '.parameters // empty | .portal, .["limit-iops"]' made.json)" "$text"$'\n1000000'
	assert_equal "$(jq -r '.spec.template.spec.containers[]? | select(.name == "snapshotter").args[-1]' \
		made.json)" "${text/$/\$\$}"
	assert_false grep resizer made.json
}

controller_may() { # VERB RESOURCE NAMESPACE
	kubectl auth can-i --as system:serviceaccount:iser-attach:iser-attach-controller "$1" "$2" -n "$3"
}

test_the_chart_grants_little() {
	controller_may get secrets iser-attach
	assert_exit 1 '^no$' controller_may list secrets iser-attach
	assert_exit 1 '^no$' controller_may get secrets default
	assert_exit 1 '^no$' controller_may list pods default
	assert_exit 1 '^no$' controller_may create pods iser-attach
	kubectl -n iser-attach get pod -o json | jq '.items[].spec.containers[]' > containers.json
	assert_equal "$(jq -rs 'map(select(any(.volumeMounts[]; .mountPath | test("serviceaccount"))).name) |
		join(" ")' containers.json)" 'attacher provisioner resizer snapshotter'
	assert_equal "$(kubectl -n iser-attach get pod -o json | jq -r '[.items[] |
		select(any(.spec.containers[]; .securityContext.privileged)) |
		.metadata.labels["app.kubernetes.io/component"]] | unique | join(" ")')" 'daemon node'
}

test_the_examples_claim_is_written_through_a_new_driver_and_deleted() {
	short_form
	sed 's/^  containers:/  hostNetwork: true\n&/' "$EXAMPLES/claim.yaml" | kubectl create -f -
	wait_for_pods iser-example
	local node
	node=$(field pod/iser-example .spec.nodeName)
	assert_match "$(in_pod iser-example 'grep /data /proc/mounts')" '^/dev/nbd[0-9]+ /data ext4 rw'
	replace_pod node "$node"
	assert_match "$(in_pod iser-example 'echo more >> /data/starts; sync /data/starts
		dd if=/data/starts iflag=direct bs=4096 status=none')" $'UTC [0-9]+\nmore$'
	remove pod iser-example
	remove_claims iser-example
	assert_nothing_is_left
}

mebibytes_of() { # POD CLAIM
	in_pod "$1" "df -m /$2" | awk 'END { print $(NF - 4) }'
}

live_a_life() { # CLASS MEBIBYTES
	local name=$1 size=$2 first second
	make_claim "$name" "$1" "${size}Mi"
	start_pod "$name" node-a "$name"
	first=$(in_pod "$name" "head -c 1000000 /dev/urandom | tee /$name/file | md5sum; sync -f /$name")
	(($(mebibytes_of "$name" "$name") <= size))
	grow_claim "$name" $((2 * size))Mi "$name"
	(($(mebibytes_of "$name" "$name") > size * 3 / 2))

	take_snapshot "$name" "$name"
	second=$(in_pod "$name" "head -c 1000000 /dev/urandom | tee /$name/file | md5sum; sync -f /$name")
	make_claim "$name-restored" "$1" $((2 * size))Mi \
		"dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: $name}"
	make_claim "$name-clone" "$1" $((3 * size))Mi "dataSource: {kind: PersistentVolumeClaim, name: $name}"
	start_pod "$name-copies" node-a "$name"-{restored,clone}
	assert_equal "$(in_pod "$name-copies" "md5sum < /$name-restored/file; md5sum < /$name-clone/file")" \
		"$first"$'\n'"$second"
	(($(mebibytes_of "$name-copies" "$name-clone") > size * 2))

	remove pod "$name" "$name-copies"
	remove volumesnapshot,volumesnapshotcontent "$name"
	remove_claims "$name" "$name"-{restored,clone}
}

test_an_ext4_claim_is_made_written_grown_snapshotted_cloned_and_deleted() {
	full_form
	live_a_life iser 64
}

test_an_xfs_claim_is_made_written_grown_snapshotted_cloned_and_deleted() {
	full_form
	live_a_life xfs 320
}

test_a_raw_volume_is_shared_by_two_nodes_and_grown() {
	full_form
	local sum
	claim_text raw iser 8Mi 'volumeMode: Block' | sed s/ReadWriteOnce/ReadWriteMany/ | kubectl create -f -
	make_pod raw-a node-a 'exec idle' raw
	make_pod raw-b node-b 'exec idle' raw
	wait_for_pods raw-{a,b}
	sum=$(in_pod raw-a 'head -c 1048576 /dev/urandom > /tmp/data
		dd if=/tmp/data of=/dev/raw bs=1M oflag=direct status=none; md5sum < /tmp/data')
	assert_equal "$(in_pod raw-b 'dd if=/dev/raw bs=1M count=1 iflag=direct status=none | md5sum')" "$sum"
	remove pod raw-b
	grow_claim raw 16Mi raw-a
	assert_equal "$(in_pod raw-a 'blockdev --getsize64 /dev/raw')" $((16 << 20))
	remove pod raw-a
	remove_claims raw
}

test_pods_that_see_the_host_do_not_block_unstaging() {
	full_form
	local device
	make_claim seen iser 16Mi
	start_pod seen node-b seen
	device=$(in_pod seen 'grep /seen /proc/mounts' | cut -d ' ' -f 1)
	POD_CHANGE='.spec.containers[0].securityContext.privileged = true' make_pod privileged node-b 'exec idle'
	POD_CHANGE='.spec.volumes[0].hostPath.path = "/"' make_pod host-root node-b 'exec idle'
	wait_for_pods privileged host-root
	in_pod privileged "test -b $device"
	in_pod host-root "grep '^$device .*/globalmount ' /proc/mounts"
	remove pod seen
	remove_claims seen
	assert_lacks "$(in_pod host-root 'cat /proc/mounts')" "^$device "
	in_pod privileged "test -b $device"
	remove pod privileged host-root
}

test_the_driver_and_the_daemon_are_replaced_under_a_writer() {
	full_form
	local daemon
	make_claim busy limited 32Mi
	make_pod busy node-b 'exec steady-writer /busy/file' busy
	wait_for_pods busy
	wait_until 60 in_pod busy 'test -s /busy/file'
	daemon=$(on node-b cat /run/iser-attach/daemon.pid)
	replace_pod node node-b
	replace_pod controller node-b
	assert_equal "$(on node-b cat /run/iser-attach/daemon.pid)" "$daemon"
	replace_pod daemon node-b
	# This waits for the new daemon, and the writer then reads back all that it has written.
	in_pod busy 'sync /busy/file; kill 1' || true
	wait_for_success busy
	assert_differs "$(on node-b cat /run/iser-attach/daemon.pid)" "$daemon"
	assert_match "$(kubectl logs busy)" '^writes=[1-9]'
	report "$(kubectl logs busy)"
	remove pod busy
	remove_claims busy
	assert_nothing_is_left
}

# One freeze of node-a serves four volumes, which differ in how far they have moved when it thaws.
MOVED=(unclaimed unstaged restarted pooled)

# It appends numbered lines, and notes outside the volume each one that was acknowledged.
numbering_script() { # CLAIM
	echo 'n=1
		while echo "old $n" | dd of=/'"$1"'/log oflag=append conv=notrunc,fsync status=none; do
			echo $n >> /out/'"$1"'.acknowledged; n=$((n + 1)); sleep 2
		done
		: > /out/'"$1"'.refused'
}

set_frozen() { # 0|1 kubepods|system
	on guest sh -c "echo $1 > /sys/fs/cgroup/node-a/$2/cgroup.freeze"
}

write_as_new_owner() { # CLAIM [THEN]
	make_pod "$1-new" node-b "echo new >> /$1/log; sync /$1/log; ${2:-}" "$1"
}

save_outcome() { # CLAIM IMAGE
	if e2fsck -fn "$2" &> "$CLUSTER/$1.check"; then : > "$CLUSTER/$1.is-clean"; fi
	debugfs -R 'cat /log' "$2" > "$CLUSTER/$1.lines"
}

start_static_targets() {
	local common=(--size 32M --name "$STATIC_IQN" --chap-user lab --chap-secret-file secret)
	(umask 077 && echo "$CHAP_SECRET" > secret)
	target_start unclaimed.img unstaged.img --listen "127.0.0.1:$STEADY_PORT" "${common[@]}"
	target_start restarted.img --listen "127.0.0.1:$RESTARTED_PORT" "${common[@]}"
}

test_a_frozen_nodes_pods_move_and_it_cleans_up_when_it_thaws() {
	full_form
	local name started disk
	start_static_targets
	make_static_claim unclaimed steady/0
	make_static_claim unstaged steady/1
	make_static_claim restarted restarted/0
	make_claim pooled iser 32Mi
	for name in "${MOVED[@]}"; do make_pod "$name" node-a "$(numbering_script "$name")" "$name"; done
	for name in "${MOVED[@]}"; do wait_until 600 grep -qsx 2 "$CLUSTER/out/$name.acknowledged"; done

	defer set_frozen 0 system
	defer set_frozen 0 kubepods
	set_frozen 1 kubepods
	set_frozen 1 system
	kubectl wait --timeout $PATIENCE --for condition=Ready=Unknown node/node-a
	for name in "${MOVED[@]}"; do
		[[ ! -e $CLUSTER/out/$name.refused ]] || fail "the writer of $name failed too soon"
		cp "$CLUSTER/out/$name.acknowledged" "$CLUSTER"
	done
	started=$SECONDS
	kubectl taint node node-a node.kubernetes.io/out-of-service=nodeshutdown:NoExecute
	write_as_new_owner unstaged
	write_as_new_owner restarted
	write_as_new_owner pooled 'exec idle'
	wait_for_pods pooled-new
	report "a pod ran on the other node $((SECONDS - started)) s after the taint"
	for name in unstaged restarted; do
		wait_for_success $name-new
		wait_until_detached $name node-b
	done
	wait_until_detached unclaimed node-a
	target_crash
	target_start_again
	replace_pod target node-b

	# The worst order: its pods and daemon wake well before the kubelet that would stop them.
	md5sum {unclaimed,unstaged,restarted}.img > frozen.sums
	set_frozen 0 kubepods
	for name in "${MOVED[@]}"; do wait_until 300 test -e "$CLUSTER/out/$name.refused"; done
	set_frozen 0 system
	wait_until 300 has_no_traces node-a
	md5sum --check frozen.sums > "$CLUSTER/static.sums" || true
	kubectl taint node node-a node.kubernetes.io/out-of-service-

	write_as_new_owner unclaimed
	in_pod pooled-new 'echo still >> /pooled/log'
	remove pod pooled-new
	wait_for_success unclaimed-new
	wait_until_detached unclaimed node-b
	wait_until_detached pooled node-b
	disk=$(handle_of pooled)
	on node-b sh -c "cp /var/lib/iser-target/pool/disks/${disk#*/}/data /out/pooled.img"
	save_outcome pooled "$CLUSTER/out/pooled.img"
	for name in unclaimed unstaged restarted; do save_outcome $name $name.img; done

	remove pod {unclaimed,unstaged,restarted}-new
	remove pvc,pv unclaimed unstaged restarted
	remove_claims pooled
	assert_nothing_is_left
}

# The write that the freeze caught may have landed, and even been acknowledged, but none after it.
assert_fenced() { # CLAIM LINES_OF_THE_NEW_OWNER
	[[ $IS_FULL ]] || full_form
	[[ -e $CLUSTER/$1.lines ]] || fail "the frozen node's pods did not move"
	local before after landed
	before=$(tail -n 1 "$CLUSTER/$1.acknowledged") after=$(tail -n 1 "$CLUSTER/out/$1.acknowledged")
	landed=$(grep -c old "$CLUSTER/$1.lines")
	((after <= landed && landed <= before + 1)) ||
		fail "$before writes were acknowledged before the thaw and $after in all, and $landed landed"
	assert_equal "$(< "$CLUSTER/$1.lines")" "$(seq -f 'old %g' "$landed")"$'\n'"$2"
	[[ -e $CLUSTER/$1.is-clean ]] || fail "$(< "$CLUSTER/$1.check")"
	[[ $1 == pooled ]] || grep -x "$1.img: OK" "$CLUSTER/static.sums"
}

test_a_frozen_node_is_refused_before_the_new_owner_stages() {
	assert_fenced unclaimed new
}

test_a_frozen_node_is_refused_after_the_new_owner_unstages() {
	assert_fenced unstaged new
}

test_a_frozen_node_is_refused_after_the_target_restarts() {
	assert_fenced restarted new
}

test_a_frozen_node_is_refused_by_a_restarted_pool_that_the_new_owner_uses() {
	assert_fenced pooled $'new\nstill'
}

# In the guest. The socket is to the controller's program what ssh would be.
serve_lio() { # LAB CHAP_SECRET
	# shellcheck source=../fabric.sh
	. "$1/fabric.sh"
	# shellcheck source=../lio-thin.sh
	. "$1/lio-thin.sh"
	lio_thin_up 64 lab "$2"
	mkdir /var/tmp/lio
	printf '#!/bin/bash\nexec %s\n' "${LIO_THIN[*]@Q}" > /var/tmp/lio/program
	chmod +x /var/tmp/lio/program
	socat -t 300 UNIX-LISTEN:/var/tmp/lio/socket,fork EXEC:/var/tmp/lio/program &> /out/lio.log &
}

test_a_claim_on_lio_is_written_over_soft_roce() {
	full_form
	local sum
	on guest serve_lio "$LAB" "$CHAP_SECRET"
	cat > lio.yaml <<- EOF
		{backends: {lio: {program: [socat, -t, "300", "-", "UNIX-CONNECT:/lio/socket"]}},
		 storageClasses: {lio: {backend: lio, chapSecret: iser-chap, parameters: {rdma: verbs}}},
		 controller: {rdma: true, extraVolumes: [{name: lio, hostPath: {path: /var/tmp/lio}}],
		  extraVolumeMounts: [{name: lio, mountPath: /lio}]}}
	EOF
	install_chart --values "$WORK/lio.yaml"
	make_claim lio lio 16Mi
	start_pod lio node-a lio
	sum=$(in_pod lio 'head -c 1048576 /dev/urandom | tee /lio/file | md5sum; sync /lio/file')
	assert_equal "$(in_pod lio 'dd if=/lio/file bs=1M iflag=direct status=none | md5sum')" "$sum"
	assert_match "$(on node-a iser-attach status "$(volume_of lio)")" 'rxe_host_a.*rxe_host_b'
	remove pod lio
	remove_claims lio
	assert_equal "$(on guest find /sys/kernel/config/target/core -name 'iser_disk_*')" ''
	assert_nothing_is_left
}

test_fifty_volumes_on_one_node_leave_nothing_behind() {
	full_form
	local claims=(many-{1..50}) name started=$SECONDS
	for name in "${claims[@]}"; do claim_text "$name" iser 8Mi; done | kubectl create -f -
	make_pod many node-a 'exec idle' "${claims[@]}"
	wait_for_pods many
	report "the pod ran $((SECONDS - started)) s after its claims were made"
	assert_equal "$(on node-a iser-attach list | grep -c '^csi\.pool\.')" 50
	in_pod many 'for each in /many-*; do echo $each > $each/name; done; sync /many-*/name'
	assert_equal "$(in_pod many 'for each in /many-*; do
		dd if=$each/name bs=4096 iflag=direct status=none; done' | sort -V)" \
		"$(printf '/%s\n' "${claims[@]}")"
	remove pod many
	remove_claims "${claims[@]}"
	assert_nothing_is_left
}

# side_by_side PATTERN...   those of the tests that match which the command line has chosen
side_by_side() {
	local name job jobs=()
	for name in $(compgen -A function test_); do
		if ! is_chosen "$name" "$@" || ! is_chosen "$name" "${CHOSEN[@]}"; then continue; fi
		(output=$(run_tests "^$name$"); status=$?; echo "$output"; exit $status) &
		jobs+=($!)
	done
	for job in "${jobs[@]}"; do wait "$job" || STATUS=1; done
}

run_in_cluster() {
	CHOSEN=("$@") STATUS=0
	[[ -s $CLUSTER/token ]] || run_tests the_chart_installs || return
	PYTHONDONTWRITEBYTECODE=1 "$LAB/kubernetes/sidecars.py" "https://127.0.0.1:$API_PORT" \
		"$CLUSTER/out/cert.pem" "$CLUSTER/token" "127.0.0.1:$RELAY_PORT" &>> "$CLUSTER/sidecars.log" &
	# shellcheck disable=SC2064 # the ID is wanted now
	trap "kill $!" EXIT
	side_by_side the_chart_refuses the_api_server the_chart_grants the_examples
	side_by_side _claim_is_made a_raw_volume pods_that_see
	side_by_side under_a_writer
	side_by_side a_frozen_nodes_pods
	side_by_side a_frozen_node_is
	side_by_side fifty_volumes
	side_by_side on_lio
	return $STATUS
}

why_not() {
	[[ -x $BUILD/iser-attach-csi ]] || { echo "this build has no Kubernetes driver" && return; }
	unshare --mount true 2> /dev/null || { echo "no right to make a mount namespace" && return; }
	has_kubernetes || command -v micromamba > /dev/null ||
		echo "it needs micromamba, to install Kubernetes from conda-forge"
}

if [[ ${CLUSTER:-} ]]; then
	run_in_cluster "$@"
elif reason=$(why_not) && [[ $reason ]]; then
	echo "skip kubernetes: $reason"
elif ! install_kubernetes; then
	echo "not ok kubernetes: micromamba could not install Kubernetes"
	exit 1
else
	[[ ! $IS_FULL ]] || export NODES='node-a node-b' LAB_TIMEOUT=${LAB_TIMEOUT:-3600}
	BUILD=$BUILD "$LAB/kubernetes/cluster" "$0" "$@"
	status=$?
	((status <= 1)) || echo "not ok kubernetes: the cluster did not come up"
	exit $status
fi
