# shellcheck shell=bash
# Debian's istgt on loopback, for suites that have sourced suite.sh and tgtd.sh. Each one is stopped
# when the test ends. The variables describe the last one started.
#   truncate -s 64M disk.img; istgt_start disk.img; iser-attach cat "$ISTGT_URL"
ISTGT_IQN=iqn.2026-01.com.example:istgt

istgt_configuration() { # FILE UNIT-SETTING...
	cat <<- END
		[Global]
		NodeBase ${ISTGT_IQN%:*}
		PidFile $WORK/istgt-$ISTGT_PORT.pid
		AuthFile $WORK/istgt-accounts
		MediaDirectory $WORK
		DiscoveryAuthMethod ${ISTGT_DISCOVERY_AUTH:-Auto}
		${ISTGT_DISCOVERY_AUTH:+DiscoveryAuthGroup AuthGroup1}
		[UnitControl]
		AuthMethod None
		[PortalGroup1]
		Portal first 127.0.0.1:$ISTGT_PORT
		[PortalGroup2]
		Portal second 127.0.0.2:$ISTGT_PORT
		[InitiatorGroup1]
		InitiatorName ALL
		Netmask 127.0.0.0/8
		[LogicalUnit1]
		TargetName $ISTGT_IQN
		Mapping PortalGroup1 InitiatorGroup1
		AuthGroup AuthGroup1
		UnitType Disk
		LUN0 Storage $(readlink -f "$1") Auto
	END
	printf '%s\n' "${@:2}"
}

# shellcheck disable=SC2120 # the argument is optional
istgt_stop() { # [PID]
	tgtd_stop "${1:-$ISTGT_PID}"
}

# istgt_restart FILE [UNIT-SETTING...]   after istgt_stop, on the same port
istgt_restart() {
	local name=$WORK/istgt-$ISTGT_PORT
	cat > "$WORK/istgt-accounts" <<- END
		[AuthGroup1]
		Auth host initiator-secret array target-secret-16
	END
	istgt_configuration "$@" > "$name.conf"
	istgt -D -c "$name.conf" &>> "$name.log" 3>&- &
	ISTGT_PID=$!
	defer istgt_stop $ISTGT_PID
	wait_until 10 is_listening "$ISTGT_PORT"
}

# istgt_start FILE [UNIT-SETTING...]   serves it as LUN 0. Sets ISTGT_PORT, ISTGT_PID and ISTGT_URL.
# ISTGT_DISCOVERY_AUTH=CHAP guards discovery, which otherwise has no accounts, as in istgt's sample.
# The setting 'Mapping PortalGroup2 InitiatorGroup1' adds a portal on 127.0.0.2.
istgt_start() {
	command -v istgt > /dev/null || skip "istgt is not installed"
	ISTGT_PORT=$(free_port)
	# shellcheck disable=SC2034 # for the suite
	ISTGT_URL=iscsi://127.0.0.1:$ISTGT_PORT/$ISTGT_IQN/0
	istgt_restart "$@"
}
