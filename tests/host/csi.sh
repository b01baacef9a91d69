#!/bin/bash
# The Kubernetes driver's controller. The cases are in tests/csi/controller.py; the node's are in
# the lab.
# shellcheck source-path=SCRIPTDIR/../lib
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/tgtd.sh"

controller_case() { # NAME [ARG...]
	needs_feature csi
	PYTHONDONTWRITEBYTECODE=1 timeout 300 "$SOURCE/tests/csi/controller.py" "$@"
}

test_its_messages_are_the_specifications() {
	local kubelet=${LAB_DIR:-/var/tmp/iser-lab}/kubernetes/bin/kubelet
	[[ -x $kubelet ]] || skip "there is no kubelet yet; tests/lab/run kubernetes installs one"
	assert_exit 0 '^[1-9][0-9]+ fields' env PYTHONDONTWRITEBYTECODE=1 "$SOURCE/tests/csi/schema.py" "$kubelet"
}

test_it_describes_itself() {
	controller_case describes_itself
}

test_it_registers_as_a_node() {
	controller_case registers_as_a_node
}

test_required_fields_are_checked() {
	controller_case requires_fields
}

test_bad_back_ends_are_refused() {
	controller_case refuses_bad_backends
}

test_volumes_are_created_and_deleted() {
	controller_case creates_and_deletes
}

test_a_pool_volume_moves_off_a_frozen_node() {
	controller_case moves_a_pool_volume
}

test_a_frozen_node_stays_fenced_from_a_static_volume() {
	local moment
	needs_feature csi
	for moment in before-the-next-stage after-the-next-unstage after-a-restart; do
		mkdir $moment
		(cd $moment && controller_case fences_a_static_volume $moment)
	done
}

test_a_stage_after_its_unpublish_is_refused() {
	controller_case refuses_a_late_stage
}

test_a_shared_volume_takes_no_write_from_an_earlier_publication() {
	controller_case keeps_old_shared_writes_out
}

test_static_volumes_are_checked() {
	controller_case checks_static_volumes
}

test_tgt_needs_an_opt_out() {
	tgtd_start
	tgtd_add_disk disk.img 8M
	controller_case needs_an_opt_out "$TGT_URL"
}

test_a_sites_program_is_a_back_end() {
	controller_case runs_a_program
}

test_calls_survive_a_kill() {
	controller_case survives_kills "$(scaled 4 100)"
}

run_tests "$@"
