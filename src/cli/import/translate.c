/* From the node records of one target to attach options. */
#include "translate.h"

#include <ifaddrs.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../output.h"
#include "base/bytes.h"
#include "base/text.h"
#include "input/quantity.h"
#include "records.h"

#define AUTH "node.session.auth."
#define CONNECTION "node.conn[0]."
#define TRANSPORT "iface.transport_name"
#define MASKED_SECRET "********"

/* Records become paths of one volume only if they agree on these. */
static const char *const login_keys[] = {
	"iface.initiatorname", AUTH "username",	   AUTH "password",
	AUTH "username_in",    AUTH "password_in",
};

/* With no counterpart, and worth a word unless they have the value that asks for nothing. */
static const char *const notable_keys[][3] = {
	{ "iface.hwaddress", "default", "give --source that interface's address" },
	{ "iface.vlan_id", "0", "set the VLAN up on the host" },
	{ "iface.mtu", "0", "set the MTU on the host" },
	{ "iface.gateway", "", "set the route up on the host" },
	{ "node.leading_login", "No", "every path is used" },
	{ "node.session.scan", "auto", "every disk is attached" },
	{ "node.session.iscsi.ERL", "0", "recovery is by a new login" },
	{ "node.session.iscsi.MaxConnections", "1", "see --connections" },
};

struct translator {
	struct translation *translation;
	const json_t *lead; /* the record whose settings the volume takes */
	json_t *used;	    /* its keys that were looked at */
	struct fault *fault;
	int error; /* the first; nothing is set after it */
};

__attribute__((format(printf, 2, 3))) static void lose(struct translator *translator,
						       const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	text_vformat_printable(text, sizeof(text), format, list);
	va_end(list);
	json_array_append_new(translator->translation->lost, json_string(text));
}

static const char *take(struct translator *translator, const char *key)
{
	json_object_set(translator->used, key, json_true());
	return field_text(translator->lead, key);
}

static void set(struct translator *translator, const char *option, const char *value)
{
	struct attach_options *options = &translator->translation->options;
	bool is_kept = attach_options_given(options, option) &&
		       !(option_find(option)->traits & OPTION_REPEATS);

	if (!translator->error && *value && !is_kept)
		translator->error = attach_options_set(options, option, value, translator->fault);
}

static bool take_number(struct translator *translator, const char *key, uint64_t *number)
{
	const char *text = take(translator, key);

	if (translator->error || !*text)
		return false;
	if (number_parse(text, 0, UINT32_MAX, number, translator->fault))
		translator->error = fault_prefix(translator->fault, "%s", key);
	return !translator->error;
}

static void set_number(struct translator *translator, const char *option, uint64_t number,
		       uint64_t maximum)
{
	char text[QUANTITY_TEXT_SIZE];

	if (number > maximum)
		lose(translator, "%s is %" PRIu64 ", our limit, and not %" PRIu64, option, maximum,
		     number);
	text_format(text, sizeof(text), "%" PRIu64, MIN(number, maximum));
	set(translator, option, text);
}

static bool is_iser(const json_t *record)
{
	return strcmp(field_text(record, TRANSPORT), "iser") == 0;
}

static int read_portal(const json_t *record, struct portal *portal, struct fault *fault)
{
	const char *address = field_text(record, CONNECTION "address");
	const char *port = field_text(record, CONNECTION "port");
	char text[2 * PORTAL_TEXT_SIZE];

	if (!*address)
		return fault_set(fault, FAULT_USAGE, "there is no " CONNECTION "address; add it");
	text_format(text, sizeof(text),
		    strchr(address, ':') && *address != '[' ? "[%s]:%s" : "%s:%s", address,
		    *port ? port : "3260");
	return portal_parse(text, portal, fault);
}

static void add_interface_address(struct translator *translator, const char *interface,
				  const struct portal *portal)
{
	int family = strchr(portal->host, ':') ? AF_INET6 : AF_INET;
	char address[NI_MAXHOST] = "";
	struct ifaddrs *all = NULL;

	getifaddrs(&all);
	for (const struct ifaddrs *entry = all; entry && !*address; entry = entry->ifa_next) {
		if (entry->ifa_addr && entry->ifa_addr->sa_family == family &&
		    strcmp(entry->ifa_name, interface) == 0)
			getnameinfo(entry->ifa_addr, sizeof(struct sockaddr_in6), address,
				    sizeof(address), NULL, 0, NI_NUMERICHOST);
	}
	freeifaddrs(all);
	set(translator, "source", address);
	if (*address)
		lose(translator, "the tie to %s, which becomes one to its present address, %s",
		     interface, address);
	else
		lose(translator, "the tie to %s, which has no address here", interface);
}

static bool is_chosen(const char *value)
{
	return *value && strcmp(value, "default") != 0;
}

static const char *find_disagreement(const json_t *a, const json_t *b)
{
	for (size_t i = 0; i < ARRAY_LENGTH(login_keys); i++) {
		if (strcmp(field_text(a, login_keys[i]), field_text(b, login_keys[i])) != 0)
			return login_keys[i];
	}
	return is_iser(a) == is_iser(b) ? NULL : TRANSPORT;
}

static void add_path(struct translator *translator, const json_t *record)
{
	const struct target_options *target = &translator->translation->options.disk.target;
	const char *disagreement = find_disagreement(translator->lead, record);
	const char *address = field_text(record, "iface.ipaddress");
	const char *interface = field_text(record, "iface.net_ifacename");
	const char *startup = field_text(record, "node.startup");
	char text[PORTAL_TEXT_SIZE];
	struct portal portal;
	struct fault cause;

	if (read_portal(record, &portal, &cause)) {
		lose(translator, "the record %s: %s", field_text(record, RECORD_FILE), cause.text);
		return;
	}
	portal_format(&portal, text);
	if (disagreement) {
		lose(translator, "the path by %s, whose record has another %s", text, disagreement);
		return;
	}
	if (target->portal_count == PATHS_MAX) {
		lose(translator, "the path by %s, since a volume has at most %d", text, PATHS_MAX);
		return;
	}
	set(translator, "portal", text);
	if (is_chosen(address))
		set(translator, "source", address);
	else if (is_chosen(interface))
		add_interface_address(translator, interface, &portal);
	if (strcmp(startup, "automatic") == 0 || strcmp(startup, "onboot") == 0)
		set(translator, "startup", "automatic");
}

static void translate_paths(struct translator *translator, const json_t *records)
{
	static const char *const path_keys[] = {
		RECORD_FILE,	       "node.tpgt",
		"node.startup",	       CONNECTION "address",
		CONNECTION "port",     "iface.ipaddress",
		"iface.net_ifacename", "iface.iscsi_ifacename",
	};
	const char *name = take(translator, "node.name");
	const char *transport = take(translator, TRANSPORT);
	char url[URL_TEXT_SIZE];
	struct portal portal;

	translator->error = iscsi_name_check(name, translator->fault);
	if (!translator->error)
		translator->error = read_portal(translator->lead, &portal, translator->fault);
	if (translator->error)
		return;
	if (*transport && !is_iser(translator->lead) && strcmp(transport, "tcp") != 0)
		lose(translator, "the offload transport %s, which becomes plain TCP", transport);
	set(translator, "url",
	    url_format(is_iser(translator->lead) ? TRANSPORT_ISER : TRANSPORT_TCP, &portal, name,
		       URL_NO_LUN, url));
	for (size_t i = 0; i < json_array_size(records); i++)
		add_path(translator, json_array_get(records, i));
	set(translator, "startup", "manual");
	/* The records say which portals are wanted. */
	set(translator, "discover-paths", "false");
	for (size_t i = 0; i < ARRAY_LENGTH(path_keys); i++)
		take(translator, path_keys[i]);
}

static void translate_secret(struct translator *translator, const char *key, const char *option,
			     const char *present)
{
	const char *secret = take(translator, key);

	if (*present || translator->error)
		return;
	if (strcmp(secret, MASKED_SECRET) == 0)
		translator->error = fault_set(translator->fault, FAULT_USAGE,
					      "%s is masked, as iscsiadm prints it; import the "
					      "records themselves, or give --%s-file",
					      key, option);
	set(translator, option, secret);
}

/* open-iscsi offers the credentials that a record has, whatever its authmethod says. */
static void translate_login(struct translator *translator)
{
	static const char *const algorithms[][2] = {
		{ "MD5", "md5" },
		{ "SHA1", "sha1" },
		{ "SHA256", "sha-256" },
		{ "SHA3-256", "sha3-256" },
	};
	const struct iscsi_settings *iscsi = &translator->translation->options.disk.target.iscsi;
	const char *offered = take(translator, AUTH "chap_algs");

	take(translator, AUTH "authmethod");
	set(translator, "initiator-name", take(translator, "iface.initiatorname"));
	set(translator, "chap-user", take(translator, AUTH "username"));
	set(translator, "target-chap-user", take(translator, AUTH "username_in"));
	if (iscsi->chap.user[0])
		translate_secret(translator, AUTH "password", "chap-secret", iscsi->chap.secret);
	if (iscsi->target_chap.user[0])
		translate_secret(translator, AUTH "password_in", "target-chap-secret",
				 iscsi->target_chap.secret);
	if (!iscsi->chap.user[0] || !*offered)
		return;
	for (size_t i = 0; i < ARRAY_LENGTH(algorithms); i++) {
		if (strcmp(offered, algorithms[i][0]) == 0) {
			set(translator, "chap-algorithm", algorithms[i][1]);
			return;
		}
	}
	lose(translator,
	     "chap_algs = %s: we offer our own list, which has MD5; see --chap-algorithm", offered);
}

static void translate_digest(struct translator *translator, const char *key, const char *option)
{
	/* "CRC32C,None" prefers it, and every target has it. */
	if (strncmp(take(translator, key), "CRC32C", 6) == 0 && !is_iser(translator->lead))
		set(translator, option, "crc32c");
}

static void translate_timeouts(struct translator *translator)
{
	const char *replacement = "node.session.timeo.replacement_timeout";
	const uint64_t hour = 3600;
	uint64_t seconds;

	if (*take(translator, replacement) == '-')
		set(translator, "no-path-timeout", "forever");
	else if (take_number(translator, replacement, &seconds))
		set_number(translator, "no-path-timeout", seconds, 365 * 24 * hour);
	if (take_number(translator, CONNECTION "timeo.noop_out_timeout", &seconds))
		set_number(translator, seconds ? "ping-timeout" : "ping-interval", seconds, hour);
	if (take_number(translator, CONNECTION "timeo.noop_out_interval", &seconds))
		set_number(translator, "ping-interval", seconds, hour);
	if (translator->translation->options.disk.target.portal_count > 1)
		lose(translator, "any queueing by dm-multipath; if it queued with no path, give "
				 "--no-path-timeout forever");
}

static void translate_depths(struct translator *translator)
{
	uint64_t depth = UINT64_MAX, number;

	if (take_number(translator, "node.session.cmds_max", &number) && number)
		depth = number;
	if (take_number(translator, "node.session.queue_depth", &number) && number)
		depth = MIN(depth, number);
	if (depth != UINT64_MAX)
		set_number(translator, "queue-depth", depth, DEFAULT_QUEUE_DEPTH);
	if (take_number(translator, "node.session.nr_sessions", &number) && number)
		set_number(translator, "connections", number, CONNECTIONS_MAX);
}

static void list_the_rest(struct translator *translator)
{
	const char *key;
	json_t *value;

	for (size_t i = 0; i < ARRAY_LENGTH(notable_keys); i++) {
		const char *text = take(translator, notable_keys[i][0]);

		if (*text && strcmp(text, notable_keys[i][1]) != 0)
			lose(translator, "%s = %s; %s", notable_keys[i][0], text,
			     notable_keys[i][2]);
	}
	json_object_foreach((json_t *)translator->lead, key, value) {
		if (!json_object_get(translator->used, key))
			json_array_append_new(translator->translation->ignored, json_string(key));
	}
}

/* Discovery leaves a TCP record beside the iSER one that is used. */
static const json_t *choose_lead(const json_t *records)
{
	const json_t *lead = NULL;
	int best = -1;

	for (size_t i = 0; i < json_array_size(records); i++) {
		const json_t *record = json_array_get(records, i);
		const char *startup = field_text(record, "node.startup");
		int rank = 2 * (*startup && strcmp(startup, "manual") != 0) + is_iser(record);

		if (rank > best) {
			best = rank;
			lead = record;
		}
	}
	return lead;
}

int translate_records(const json_t *records, struct translation *translation, struct fault *fault)
{
	struct translator translator = {
		.translation = translation,
		.lead = choose_lead(records),
		.used = json_object(),
		.fault = fault,
	};

	translate_paths(&translator, records);
	translate_login(&translator);
	translate_digest(&translator, CONNECTION "iscsi.HeaderDigest", "header-digest");
	translate_digest(&translator, CONNECTION "iscsi.DataDigest", "data-digest");
	translate_timeouts(&translator);
	translate_depths(&translator);
	list_the_rest(&translator);
	json_decref(translator.used);
	return translator.error
		       ? fault_prefix(fault, "%s", field_text(translator.lead, RECORD_FILE))
		       : 0;
}
