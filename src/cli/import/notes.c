/* Telling what of the node records does not carry over. */
#include "notes.h"

#include <stdarg.h>
#include <string.h>

#include "../output.h"
#include "base/list.h"
#include "base/text.h"
#include "node_records.h"

#define NOTES_MAX 256

#define SESSION "node.session."
#define NEGOTIATED "we negotiate our own"
#define RECOVERY "a command that hangs costs its connection after --command-timeout"
#define RETRIES "a lost path is tried again for ever; --no-path-timeout bounds the wait of I/O"
#define ON_THE_HOST "set the network up on the host"

/* Where there are two defaults, iscsid.conf or an older release differs from the program. */
static const struct unmatched_key {
	const char *key;
	const char *defaults[2];
	const char *instead;
} unmatched_keys[] = {
	{ "node.leading_login", { "No" }, "every path is used at once" },
	{ SESSION "initial_login_retry_max", { "8", "4" }, RETRIES },
	{ SESSION "reopen_max", { "0", "32" }, RETRIES },
	{ SESSION "xmit_thread_priority", { "-20", "0" }, "set Nice= in iser-attachd's unit" },
	{ SESSION "err_timeo.abort_timeout", { "15" }, RECOVERY },
	{ SESSION "err_timeo.lu_reset_timeout", { "30", "20" }, RECOVERY },
	{ SESSION "err_timeo.tgt_reset_timeout", { "30" }, RECOVERY },
	{ SESSION "err_timeo.host_reset_timeout", { "60" }, RECOVERY },
	{ SESSION "iscsi.FastAbort", { "Yes" }, RECOVERY },
	{ SESSION "iscsi.InitialR2T", { "No" }, NEGOTIATED },
	{ SESSION "iscsi.ImmediateData", { "Yes" }, NEGOTIATED },
	{ SESSION "iscsi.FirstBurstLength", { "262144" }, NEGOTIATED },
	{ SESSION "iscsi.MaxBurstLength", { "16776192" }, NEGOTIATED },
	{ SESSION "iscsi.MaxOutstandingR2T", { "1" }, NEGOTIATED },
	{ SESSION "iscsi.DefaultTime2Wait", { "2" }, NEGOTIATED },
	{ SESSION "iscsi.DefaultTime2Retain", { "0" }, NEGOTIATED },
	{ SESSION "iscsi.MaxConnections", { "1" }, "see --connections" },
	{ SESSION "iscsi.ERL", { "0" }, "recovery is by a new login" },
	{ NODE_CONNECTION "iscsi.MaxRecvDataSegmentLength", { "262144", "131072" }, NEGOTIATED },
	{ NODE_CONNECTION "iscsi.MaxXmitDataSegmentLength", { "0" }, NEGOTIATED },
	{ NODE_CONNECTION "iscsi.IFMarker", { "No" }, "markers are never used" },
	{ NODE_CONNECTION "iscsi.OFMarker", { "No" }, "markers are never used" },
	{ NODE_CONNECTION "timeo.login_timeout", { "15", "30" }, "our limit on a login is fixed" },
	{ NODE_CONNECTION "timeo.auth_timeout", { "45" }, "our limit on a login is fixed" },
	{ NODE_CONNECTION "timeo.logout_timeout", { "15" }, "our limit on a logout is fixed" },
	{ NODE_CONNECTION "tcp.window_size", { "524288", "0" }, "the kernel sizes the window" },
	{ NODE_CONNECTION "tcp.type_of_service",
	  { "0" },
	  "open-iscsi never applies it; see --tos" },
	/* These configure an offload adapter's own network stack. */
	{ "iface.bootproto", { "static" }, ON_THE_HOST },
	{ "iface.gateway", { "0.0.0.0" }, ON_THE_HOST },
	{ "iface.ipv6_router", { "::" }, ON_THE_HOST },
	{ "iface.vlan_id", { "0" }, "set the VLAN up on the host" },
	{ "iface.vlan_priority", { "0" }, "set the VLAN up on the host" },
	{ "iface.mtu", { "0" }, "set the MTU on the host" },
	{ "iface.tos", { "0" }, "it is for offload adapters; see --tos" },
	{ "iface.traffic_class", { "0" }, "it is for offload adapters; see --tos" },
	{ "iface.state", { "enable" }, "the path is used all the same" },
};

void note_add(json_t *notes, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	text_vformat_printable(text, sizeof(text), format, list);
	va_end(list);
	if (json_array_size(notes) >= NOTES_MAX)
		text_copy(text, sizeof(text), "more than can be listed; import fewer at a time");
	for (size_t i = 0; i < json_array_size(notes); i++) {
		if (strcmp(json_string_value(json_array_get(notes, i)), text) == 0)
			return;
	}
	json_array_append_new(notes, json_string(text));
}

static bool departs(const json_t *node, const struct unmatched_key *row)
{
	const char *value = field_text(node, row->key);

	for (size_t i = 0; i < ARRAY_LENGTH(row->defaults); i++) {
		if (row->defaults[i] && strcmp(value, row->defaults[i]) == 0)
			return false;
	}
	return *value;
}

void note_unmatched_keys(json_t *notes, const json_t *node)
{
	for (size_t i = 0; i < ARRAY_LENGTH(unmatched_keys); i++) {
		const struct unmatched_key *row = &unmatched_keys[i];

		if (departs(node, row))
			note_add(notes, "%s = %s; %s", row->key, field_text(node, row->key),
				 row->instead);
	}
}

bool note_is_due(const json_t *node, const char *key)
{
	for (size_t i = 0; i < ARRAY_LENGTH(unmatched_keys); i++) {
		if (strcmp(unmatched_keys[i].key, key) == 0)
			return departs(node, &unmatched_keys[i]);
	}
	return false;
}
