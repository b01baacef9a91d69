# shellcheck shell=bash disable=SC2034 source-path=SCRIPTDIR
# iser-target with a pool. Source this after suite.sh.
. "$SOURCE/tests/lib/target.sh"

# pool_start DIRECTORY [ARGUMENT...]   as target_start. TARGET_BASE is the URL that it printed.
pool_start() {
	POOL_ARGUMENTS=("$@") POOL_SOCKET=$1/control.sock
	LD_PRELOAD='' iser-target --make-pool "$1"
	target_start --pool "$@"
	TARGET_BASE=$TARGET_URL
	TARGET_PORT=${TARGET_BASE%/*}
	TARGET_PORT=${TARGET_PORT##*:}
}

pool_start_again() {
	local port=(--listen "127.0.0.1:$TARGET_PORT")
	[[ " ${POOL_ARGUMENTS[*]} " != *' --listen '* ]] || port=()
	pool_start "${POOL_ARGUMENTS[@]}" "${port[@]}"
}

# Sends standard input as it is, and prints the reply.
pool_send() {
	socat -t 60 - "UNIX-CONNECT:$POOL_SOCKET"
}

# pool_ask COMMAND [KEY=VALUE...]   prints the reply. size_bytes takes suffixes such as M.
pool_ask() {
	local field value request="{\"version\":1,\"command\":\"$1\""
	for field in "${@:2}"; do
		value=\"${field#*=}\"
		[[ $field != size_bytes=* ]] || value=$(numfmt --from iec -- "${field#*=}")
		request+=",\"${field%%=*}\":$value"
	done
	pool_send <<< "$request}"
}

# pool_do COMMAND [KEY=VALUE...]   fails unless it has a result
pool_do() {
	local reply
	reply=$(pool_ask "$@")
	[[ $reply == '{"version":1,"result":'* ]] || fail "$*: $reply"
}

# pool_get JQ_FILTER COMMAND [KEY=VALUE...]   prints a part of the result
pool_get() {
	pool_ask "${@:2}" | jq -cr "if .error then error(.error.message) else .result | $1 end"
}

# pool_refuses REASON REGEX COMMAND [KEY=VALUE...]
pool_refuses() {
	assert_match "$(pool_ask "${@:3}")" "\"reason\":\"$1\",\"message\":\".*$2"
}

# pool_disk NAME SIZE INITIATOR [KEY=VALUE...]   makes it, allows it and prints its URL
pool_disk() {
	pool_do create "name=$1" "size_bytes=$2" "${@:4}"
	pool_get .url allow "name=$1" "initiator=$3"
}
