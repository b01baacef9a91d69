#!/bin/bash
# The volume plugin's protocol, options and saved volumes. Mounting is tested in the lab.
# shellcheck source-path=SCRIPTDIR
. "$(dirname "$0")/../lib/suite.sh"
. "$(dirname "$0")/../lib/daemon.sh"
. "$(dirname "$0")/../lib/plugin.sh"
. "$(dirname "$0")/../lib/target.sh"

# Nothing here mounts, so nothing connects to it.
URL=iser://127.0.0.1:1/iqn.2026-12.example.test:store/1

assert_volumes() { # NAME...
	assert_equal "$(plugin_call List '' | jq -rs '.[0].Volumes | map(.Name) | join(" ")')" "$*"
}

test_volumes_outlast_the_plugin_and_show_no_secret() {
	local request
	request=$(volume_request pg "url=${URL/\/\//\/\/db%hush-hush-hush@}" fs=xfs owner=70:70 o=noatime)
	plugin_start
	plugin_accepts Create "$request"
	plugin_accepts Create "$request"
	plugin_accepts Create '{"Name":"pg","Opts":null}'
	plugin_accepts Create "$(volume_request logs url=$URL read-only= no-path-timeout=10s)"
	plugin_refuses 'exists with other options' Create "$(volume_request pg url=$URL)"
	assert_equal "$(stat -c %a "$PLUGIN_SOCKET" state/plugin/pg.json | xargs)" '600 600'
	assert_exit 7 'another iser-attach-plugin' iser-attach-plugin --socket other.sock
	assert_equal "$(matches -c hush plugin.log)" 0

	plugin_crash
	plugin_start
	assert_volumes logs pg
	assert_equal "$(plugin_call Get '{"Name":"pg"}')" \
		"{\"Volume\":{\"Name\":\"pg\",\"Mountpoint\":\"\",\"Status\":{\"url\":\"$URL\",\"users\":0}}} 200"
	plugin_accepts Remove '{"Name":"pg"}'
	plugin_accepts Remove '{"Name":"pg"}'
	plugin_refuses 'no such volume' Get '{"Name":"pg"}'
	assert_volumes logs
}

test_bad_options_and_names_change_nothing() {
	plugin_start
	plugin_refuses 'read-only' Create "$(volume_request v url=$URL readonly=true)"
	plugin_refuses 'colour.*fs and mount-options' Create "$(volume_request v url=$URL colour=red)"
	plugin_refuses 'URL of one LUN' Create "$(volume_request v fs=ext4)"
	plugin_refuses 'URL of one LUN' Create "$(volume_request v "url=${URL%/*}")"
	plugin_refuses "not a filesystem's name" Create "$(volume_request v url=$URL fs=../../bin/sh)"
	plugin_refuses 'not auto, strict or never' Create "$(volume_request v url=$URL format=ext4)"
	plugin_refuses 'needs a block device' Create "$(volume_request v url=$URL fuse=/tmp)"
	plugin_refuses 'no-such-user' Create "$(volume_request v url=$URL owner=no-such-user:0)"
	plugin_refuses '/no/secret' Create "$(volume_request v url=$URL chap-user=a chap-secret-file=/no/secret)"
	for name in ../v a/b /v .. '' 'a\nb' "$(printf 'v%.0s' {1..65})"; do
		plugin_refuses name Create "$(volume_request "$name" url=$URL)"
		plugin_refuses name Remove "$(volume_request "$name")"
	done
	assert_volumes
	assert_equal "$(find . -name '*.json')" ''
}

test_malformed_and_oversized_requests_are_refused() {
	plugin_start
	plugin_refuses 'not valid JSON' Create '{"Name":'
	plugin_refuses 'not valid JSON' Create '{"Name":"a\u0000b"}'
	plugin_refuses 'no Name' Mount '[]'
	plugin_refuses 'Opts is not an object' Create '{"Name":"v","Opts":[]}'
	plugin_refuses 'not a string' Create '{"Name":"v","Opts":{"url":7}}'
	plugin_refuses 'ID is not a string' Mount '{"Name":"v","ID":7}'
	plugin_refuses 'no request of a volume plugin' Format '{}'
	assert_match "$(plugin_call List '' --request GET)" 'only POST.* 405$'
	volume_request v url=$URL "o=$(head -c 70000 /dev/zero | tr '\0' x)" > large.json
	assert_match "$(plugin_call Create @large.json)" 'over 65536 bytes.* 413$'
	assert_match "$(plugin_call Create @large.json -H 'Transfer-Encoding: chunked')" ' 413$'
	assert_volumes
}

test_a_file_of_version_1_opens_and_others_are_explained() {
	mkdir -p state/plugin
	cat > state/plugin/old.json <<- EOF
		{"version": 1, "options": {"url": "$URL", "fs": "ext4"}, "users": {"a1": true},
		 "disk": "S1", "attached": false}
	EOF
	echo '{"version": 2}' > state/plugin/new.json
	echo '{"vers' > state/plugin/torn.json
	plugin_start
	assert_volumes new old torn
	assert_match "$(plugin_call Get '{"Name":"old"}')" "\"url\":\"$URL\".* 200$"
	plugin_refuses 'later release' Get '{"Name":"new"}'
	plugin_refuses 'torn.json is damaged' Create "$(volume_request torn url=$URL)"
}

test_an_attachment_that_shares_a_volumes_name_is_left_alone() {
	target_start disk.img other.img --size 1M
	daemon_use
	plugin_start
	iser-attach "$TARGET_URL" --name pg --socket pg.sock 3>&-
	plugin_accepts Create "$(volume_request pg "url=${TARGET_URLS[1]}")"
	plugin_refuses 'pg' Mount '{"Name":"pg","ID":"a"}'
	plugin_accepts Unmount '{"Name":"pg","ID":"a"}'
	plugin_accepts Remove '{"Name":"pg"}'
	volume_is pg up
}

# A tmpfs stands for the filesystem, so that this needs no block device.
test_a_mount_id_is_counted() {
	local point=$WORK/run/mounts/pg
	target_start disk.img --size 1M
	daemon_use
	attach_socket pg "$TARGET_URL" 3>&-
	mkdir -p state/plugin "$point"
	mount -t tmpfs none "$point" || skip "a tmpfs cannot be mounted"
	echo "{\"version\": 1, \"options\": {\"url\": \"$TARGET_URL\"}, \"users\": {\"a\": true}}" > state/plugin/pg.json
	plugin_start
	plugin_accepts Mount '{"Name":"pg","ID":"a"}'
	plugin_accepts Mount '{"Name":"pg","ID":"a"}'
	plugin_crash
	plugin_start
	for id in a stranger a; do
		plugin_accepts Unmount "{\"Name\":\"pg\",\"ID\":\"$id\"}"
		assert_match "$(plugin_call Get '{"Name":"pg"}')" "\"Mountpoint\":\"$point\".*\"users\":1"
	done
	plugin_accepts Unmount '{"Name":"pg","ID":"a"}'
	assert_exit 1 '' grep -F "$point" /proc/mounts
}

run_tests "$@"
