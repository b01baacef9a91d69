# shellcheck shell=bash
# The volume plugin for a suite, and requests to it. Source this after suite.sh.

# Listens on $PLUGIN_SOCKET, by default in $WORK, and is stopped when the test ends.
plugin_start() {
	needs_feature plugin
	: "${PLUGIN_SOCKET:=$WORK/plugin.sock}"
	: > "$WORK/plugin.log"
	iser-attach-plugin --socket "$PLUGIN_SOCKET" 2>> "$WORK/plugin.log" 3>&- &
	[[ ${PLUGIN_PID:-} ]] || defer plugin_end
	PLUGIN_PID=$!
	wait_until 20 grep -q ready "$WORK/plugin.log"
}

plugin_crash() {
	kill -KILL "$PLUGIN_PID"
	wait "$PLUGIN_PID" 2> /dev/null || true
}

plugin_end() {
	local directory
	plugin_crash
	for directory in "$ISER_ATTACH_RUNTIME_DIR"/mounts/*; do
		[[ ! -d $directory ]] || timeout 10 umount --lazy "$directory"
	done
	tail -n 15 "$WORK/plugin.log"
}

# plugin_call REQUEST BODY [CURL_OPTION...]   prints the reply and then the HTTP status
plugin_call() {
	curl --silent --show-error --max-time 60 --noproxy '*' --unix-socket "$PLUGIN_SOCKET" \
		--write-out ' %{http_code}' --data-binary "$2" "${@:3}" "http://localhost/VolumeDriver.$1"
}

plugin_accepts() { # REQUEST BODY
	assert_match "$(plugin_call "$@")" ' 200$'
}

plugin_refuses() { # REGEX REQUEST BODY
	assert_match "$(plugin_call "${@:2}")" "^\\{\"Err\":\".*($1).*\"\\} 500\$"
}

# volume_request NAME [KEY=VALUE...]   the body of a Create; a value has no quotes
volume_request() {
	local pair options=
	for pair in "${@:2}"; do options+=${options:+,}\"${pair%%=*}\":\"${pair#*=}\"; done
	echo "{\"Name\":\"$1\",\"Opts\":{$options}}"
}
