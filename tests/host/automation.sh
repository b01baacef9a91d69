#!/bin/bash
# What scripts and configuration managers rely on: converging, waiting, JSON and alerts.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$SOURCE/tests/lib/in-use.sh"

converge() { # JQ_FILTER OPTION...
	json_of ".[0] | $1" attach "$URL" --name db --socket "$WORK/db.sock" --rdma soft --update "${@:2}"
}

test_update_converges_and_says_whether_it_changed_anything() {
	serve_on_portals 2
	assert_equal "$(converge .changed --dry-run)" true
	assert_equal "$(volume_names)" ''
	assert_equal "$(converge .changed) $(converge .changed)" 'true false'
	load_start db
	assert_equal "$(converge '.changes | keys' --connections 2 --exclusive --dry-run)" \
		'["connections","exclusive"]'
	volume_shows db '.reservation == "none"'
	assert_equal "$(converge .reservation --connections 2 --exclusive)" held
	assert_equal "$(converge .changed --connections 2 --exclusive)" false
	assert_equal "$(converge .changed --connections 2 --exclusive --persist)" true
	assert_equal "$(converge .changed --connections 2 --exclusive --persist)" false
	assert_equal "$(converge '[.reservation, .options.connections]' --persist)" '["none",1]'
	assert_exit 7 'queues.*is pending' attach_socket db "$URL" --update --queues 2 --persist
	volume_shows db '.pending.queues.asked == 2'
	load_stop
	assert_equal "$(converge '[.reattached, .options.queues]' --queues 2 --persist)" '[true,2]'
	assert_equal "$(json_of .changed reload)" '[]'
}

test_update_never_moves_a_name_to_another_lun() {
	serve_on_portals 1 disk2.img
	attach_socket db "$URL"
	assert_exit 2 'another LUN' attach_socket db "${URL%0}1" --update
	assert_equal "$(volume_field db .url)" "$URL"
}

test_neighbours_with_other_timeouts_both_converge() {
	serve_on_portals 1 disk2.img
	attach_socket db "$URL"
	attach_socket logs "${URL%0}1"
	assert_equal "$(converge .changed --command-timeout 7s)" true
	attach_socket logs "${URL%0}1"
	attach_socket logs "${URL%0}1" --update
	assert_equal "$(converge .changed --command-timeout 7s)" false
	volume_shows logs '.options["command-timeout"] == "7s"'
}

test_adding_persist_is_a_change() {
	serve_on_portals 1
	attach_socket db "$URL"
	local again=(attach "$URL" --name db --socket "$WORK/db.sock" --rdma soft --persist)
	assert_equal "$(json_of '.[0].changed' "${again[@]}")" true
	assert_equal "$(json_of '.[0].changed' "${again[@]}")" false
}

test_wait_returns_when_the_volume_can_be_used() {
	serve_on_portals 1
	attach_socket db "$URL" --persist
	assert_exit 6 other iser-attach wait other --timeout 200ms
	iser-attach shutdown
	target_stop
	daemon_return
	assert_exit 1 'db.*refused' iser-attach wait db --timeout 500ms
	in_background iser-attach wait db --timeout 30s
	target_start_again
	job_finish "$JOB"
	ask db 'write 0 1 N'
}

test_detach_all_and_if_attached() {
	serve_on_portals 1 disk2.img disk3.img
	assert_equal "$(json_of . detach --all)" '[]'
	attach_socket a "$URL"
	attach_socket b "${URL%0}1"
	attach_socket c "${URL%0}2"
	assert_equal "$(json_of . detach c --if-attached) $(json_of . detach c --if-attached)" '["c"] []'
	assert_exit 6 '^iser-attach: c is not attached; see' iser-attach detach c
	hold_open a
	assert_exit 7 '"detached": \[[^]]*"b"' iser-attach detach --all --json
	assert_equal "$(volume_names)" a
	job_kill "$HOLDER"
	assert_equal "$(json_of . detach --all)" '["a"]'
}

assert_json_error() { # CODE ARGUMENT...
	local status=0
	iser-attach --json "${@:2}" > out.json 2> error.txt || status=$?
	assert_equal "$status $(jq -s -c 'map(.error.code)' out.json)" "$1 [$1]"
	grep -qF -- "$(jq -r .error.message out.json)" error.txt
}

test_an_error_is_json_too() {
	serve_on_portals 1
	assert_json_error 2 attach "$URL" --no-such-flag
	assert_json_error 2 'no "such" command'
	assert_json_error 3 attach iser://127.0.0.1:1/iqn.2026-01.com.example:x/0 --socket s --rdma soft
	assert_json_error 2 detach $'odd\tname'
	assert_json_error 6 status db
	assert_json_error 6 reservation show "${URL%0}9"
	mkdir -p etc
	echo 'volumes = (' > etc/iser-attach.conf
	assert_json_error 2 reload
	assert_json_error 2 config check
}

test_status_has_every_option_in_force() {
	local missing
	serve_on_portals 1
	attach_socket db "$URL"
	iser-attach status db --json > status.json
	missing=$(iser-attach help --json | jq -c --slurpfile status status.json \
		'[.keys[].name] - ($status[0].options | keys) | map(select(test("secret$") | not))')
	assert_equal "$missing" '[]'
	volume_shows db '.options | .buffers == 33554432 and .["strict-fencing"] == false'
}

assert_absent() {
	assert_equal "$(json_of 'map([.name, .state])' list --all)" '[["db","absent"],["spare","manual"]]'
	assert_exit 0 'spare +- +- +rw +manual +- +iser' iser-attach list --all
	assert_exit 2 'db is absent' iser-attach status --check
	assert_equal "$(iser-attach stats --prometheus | grep '^iser_attach_volume_absent')" \
		'iser_attach_volume_absent{volume="db"} 1'
}

test_a_volume_that_should_be_attached_is_missed() {
	serve_on_portals 1 disk2.img
	attach_socket db "$URL" --persist
	attach_socket spare "${URL%0}1" --persist --startup manual
	iser-attach detach spare
	iser-attach status --check
	assert_exit 0 'volume_absent\{volume="db"\} 0' iser-attach stats --prometheus
	iser-attach detach db
	assert_equal "$(volume_names)" ''
	assert_absent
	iser-attach shutdown
	assert_absent
}

test_the_alert_rules_pass_their_tests_and_name_real_metrics() {
	local metric
	command -v promtool > /dev/null || skip 'promtool is not installed'
	promtool test rules "$SOURCE/tests/host/alerts.test.yml"
	serve_on_portals 1
	attach_socket db "$URL" --persist
	iser-attach stats --prometheus | tee metrics.txt | promtool check metrics
	while read -r metric; do
		grep -q "^${metric}[{ ]" metrics.txt || fail "there is no metric $metric"
	done < <(grep -o 'iser_attach_[a-z_]*' "$SOURCE/etc/alerts.yml")
}

test_doctor_examines_the_volume_as_the_daemon_has_it() {
	serve_on_portals 2
	attach_socket db "$URL" --no-discover-paths --exclusive
	iser-attach doctor db
	iser-attach path add db 127.0.0.1:1
	assert_exit 0 'path to 127.0.0.1:1 is down' iser-attach doctor db
	iser-attach path remove db 127.0.0.1:1
	iser-attach doctor db
	volume_shows db '.reservation == "held"'
}

test_a_second_lun_does_not_break_an_attach_of_the_whole_target() {
	tgtd_serve_on_portals 1
	iser-attach "$TGT_URL" --name t --socket "$WORK/t.sock"
	tgtd_add_disk disk2.img 16M 2
	tgtd_set_disk 2 scsi_id=id2,scsi_sn=serial2
	assert_equal "$(json_of 'map([.name, .changed])' "$TGT_URL" --name t --socket "$WORK/t.sock")" \
		'[["t",false],["t-2",true]]'
}

test_attaching_again_does_not_vouch_for_a_socket_that_is_gone() {
	serve_on_portals 1
	attach_socket db "$URL"
	rm db.sock
	assert_exit 1 'has been removed.*restart' attach_socket db "$URL"
	assert_exit 2 'has been removed' iser-attach status db --check
	iser-attach restart
	ask db 'write 0 1 N'
}

test_an_address_is_not_taken_for_a_sockets_name() {
	assert_exit 2 'unix socket' iser-attach iser://127.0.0.1:1/iqn.2026-01.com.example:x/0 \
		--socket 127.0.0.1:14021
}

run_tests "$@"
