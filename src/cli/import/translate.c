/* From the node records of one target to attach options, by open-iscsi 2.1.11's reading of them. */
#include "translate.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "../output.h"
#include "base/bytes.h"
#include "base/text.h"
#include "iface.h"
#include "input/quantity.h"
#include "node_records.h"
#include "notes.h"

#define MASKED_SECRET "********"
#define PING_DEFAULT_SECONDS 5
#define HOUR_SECONDS UINT64_C(3600)

/* Each path has its own. */
static const char *const path_keys[] = {
	NODE_FILE,
	"node.name",
	"node.tpgt",
	"node.startup",
	NODE_CONNECTION "startup",
	NODE_CONNECTION "address",
	NODE_CONNECTION "port",
	NODE_TRANSPORT,
	"iface.hwaddress",
	"iface.ipaddress",
	"iface.net_ifacename",
	"iface.iscsi_ifacename",
};

/* The paths of a volume agree on these, as far as they count. */
static const char *const login_keys[] = {
	"iface.initiatorname", NODE_AUTH "authmethod",	NODE_AUTH "username",
	NODE_AUTH "password",  NODE_AUTH "username_in", NODE_AUTH "password_in",
};

struct translator {
	struct translation *translation;
	const struct translation *given; /* as it was at the start */
	const json_t *lead;		 /* the node record whose settings the volume takes */
	json_t *settings;		 /* the keys that were taken from it, or NULL */
	struct fault *fault;
	int error; /* the first; nothing is set after it */
};

#define lose(translator, ...) note_add((translator)->translation->lost, __VA_ARGS__)

static int find_word(const char *word, const char *const *words, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (strcmp(word, words[i]) == 0)
			return (int)i;
	}
	return -1;
}

static const char *take(struct translator *translator, const char *key)
{
	json_object_set(translator->settings, key, json_true());
	return field_text(translator->lead, key);
}

/* The index of its value. open-iscsi passes over any other, and so keeps the first of @words. */
static int read_choice(struct translator *translator, const json_t *node, const char *key,
		       const char *const *words, size_t count)
{
	const char *value = field_text(node, key);
	int index = find_word(value, words, count);

	if (*value && index < 0)
		lose(translator, "%s = %s, which open-iscsi does not know and takes for %s", key,
		     value, words[0]);
	return MAX(index, 0);
}

static bool is_given(const struct translator *translator, const char *option)
{
	return attach_options_given(&translator->translation->options, option);
}

static void set(struct translator *translator, const char *option, const char *value)
{
	bool is_kept =
		is_given(translator, option) && !(option_find(option)->traits & OPTION_REPEATS);

	if (!translator->error && *value && !is_kept)
		translator->error = attach_options_set(&translator->translation->options, option,
						       value, translator->fault);
}

/* open-iscsi keeps its numbers as an int. */
static bool take_signed(struct translator *translator, const char *key, int32_t *number)
{
	const char *text = take(translator, key);
	uint64_t size;

	if (translator->error || !*text)
		return false;
	if (number_parse(text + (*text == '-' || *text == '+'), 0, UINT32_MAX, &size,
			 translator->fault)) {
		translator->error = fault_prefix(translator->fault, "%s", key);
		return false;
	}
	*number = (int32_t)(uint32_t)(*text == '-' ? -size : size);
	return true;
}

static bool take_number(struct translator *translator, const char *key, uint64_t *number)
{
	int32_t value;

	if (!take_signed(translator, key, &value))
		return false;
	if (value < 0)
		translator->error = fault_set(translator->fault, FAULT_USAGE,
					      "%s: '%s' is out of range; make it 0 or more", key,
					      field_text(translator->lead, key));
	else
		*number = (uint64_t)value;
	return value >= 0;
}

static void set_number(struct translator *translator, const char *option, uint64_t number,
		       uint64_t maximum)
{
	char text[QUANTITY_TEXT_SIZE];

	if (number > maximum && !is_given(translator, option))
		lose(translator, "%s is %" PRIu64 ", our limit, and not %" PRIu64, option, maximum,
		     number);
	text_format(text, sizeof(text), "%" PRIu64, MIN(number, maximum));
	set(translator, option, text);
}

static bool is_iser(const json_t *node)
{
	return strcmp(field_text(node, NODE_TRANSPORT), "iser") == 0;
}

static bool read_portal(struct translator *translator, const json_t *node, struct portal *portal)
{
	const char *address = field_text(node, NODE_CONNECTION "address");
	const char *port = field_text(node, NODE_CONNECTION "port");
	char text[2 * PORTAL_TEXT_SIZE];

	if (translator->error)
		return false;
	text_format(text, sizeof(text),
		    strchr(address, ':') && *address != '[' ? "[%s]:%s" : "%s:%s", address,
		    *port ? port : "3260");
	translator->error = *address ? portal_parse(text, portal, translator->fault)
				     : fault_set(translator->fault, FAULT_USAGE,
						 "there is no " NODE_CONNECTION "address; add it");
	return !translator->error;
}

static void translate_url(struct translator *translator)
{
	const char *name = field_text(translator->lead, "node.name");
	char url[URL_TEXT_SIZE];
	struct portal portal;

	translator->error =
		*name ? iscsi_name_check(name, translator->fault)
		      : fault_set(translator->fault, FAULT_USAGE,
				  "there is no node.name; add it, or move the file away");
	if (read_portal(translator, translator->lead, &portal))
		set(translator, "url",
		    url_format(is_iser(translator->lead) ? TRANSPORT_ISER : TRANSPORT_TCP, &portal,
			       name, URL_NO_LUN, url));
}

struct credential_keys {
	const char *user_key, *secret_key;
	const char *user, *secret, *secret_file;
};

/* As in open-iscsi, it is the secret that turns CHAP on, whatever authmethod says. */
static void translate_credentials(struct translator *translator, const struct credential_keys *keys,
				  bool is_required)
{
	const char *user = field_text(translator->lead, keys->user_key);
	const char *secret = field_text(translator->lead, keys->secret_key);
	bool is_secret_given = is_given(translator, keys->secret_file);
	bool has_user = *user || is_given(translator, keys->user);
	bool has_secret = *secret || is_secret_given;

	if (translator->error)
		return;
	if (has_user && has_secret && !is_secret_given && strcmp(secret, MASKED_SECRET) == 0) {
		translator->error =
			fault_set(translator->fault, FAULT_USAGE,
				  "%s is masked, as iscsiadm prints it; import the node "
				  "records themselves, or give --%s",
				  keys->secret_key, keys->secret_file);
	} else if (has_user && has_secret) {
		set(translator, keys->user, user);
		set(translator, keys->secret, is_secret_given ? "" : secret);
	} else if ((*user || *secret) && is_required) {
		translator->error = fault_set(
			translator->fault, FAULT_USAGE,
			"the target is to prove itself, but there is no %s; add it, or remove %s",
			*user ? keys->secret_key : keys->user_key,
			*user ? keys->user_key : keys->secret_key);
	} else if (*user || *secret) {
		lose(translator, "%s, since there is no %s: the login is without CHAP",
		     *user ? keys->user_key : keys->secret_key,
		     *user ? keys->secret_key : keys->user_key);
	}
}

static void translate_login(struct translator *translator)
{
	static const struct credential_keys ours = { NODE_AUTH "username", NODE_AUTH "password",
						     "chap-user", "chap-secret",
						     "chap-secret-file" };
	static const struct credential_keys targets = { NODE_AUTH "username_in",
							NODE_AUTH "password_in", "target-chap-user",
							"target-chap-secret",
							"target-chap-secret-file" };

	translate_url(translator);
	set(translator, "initiator-name", field_text(translator->lead, "iface.initiatorname"));
	set(translator, "initiator-name", translator->translation->initiator_name);
	translate_credentials(translator, &ours, false);
	translate_credentials(translator, &targets, true);
}

const char *translate_find_conflict(const struct iscsi_settings *a, const struct iscsi_settings *b)
{
	if (a->transport != b->transport)
		return "transport";
	if (strcasecmp(a->initiator_name, b->initiator_name) != 0)
		return "initiator name";
	if (strcmp(a->chap.user, b->chap.user) != 0 ||
	    strcmp(a->target_chap.user, b->target_chap.user) != 0)
		return "CHAP user";
	if (strcmp(a->chap.secret, b->chap.secret) != 0 ||
	    strcmp(a->target_chap.secret, b->target_chap.secret) != 0)
		return "CHAP secret";
	return NULL;
}

static const char *find_conflict_with_lead(const struct translator *translator, const json_t *node)
{
	struct translation other = *translator->given;
	struct fault ignored;

	other.lost = NULL;
	translate_login(
		&(struct translator){ .translation = &other, .lead = node, .fault = &ignored });

	const char *conflict =
		translate_find_conflict(&translator->translation->options.volume.target.iscsi,
					&other.options.volume.target.iscsi);

	explicit_bzero(&other, sizeof(other));
	return conflict;
}

static void translate_algorithms(struct translator *translator)
{
	static const char *const theirs[] = { "MD5", "SHA1", "SHA256", "SHA3-256" };
	static const char *const ours[] = { "md5", "sha1", "sha-256", "sha3-256" };
	struct login_fallbacks *fallbacks = &translator->translation->fallbacks;
	unsigned int seen = 0, count = 0;
	char list[256];

	text_copy(list, sizeof(list), take(translator, NODE_AUTH "chap_algs"));
	if (!translator->translation->options.volume.target.iscsi.chap.user[0] ||
	    is_given(translator, "chap-algorithm"))
		return;
	for (char *rest = list; rest;) {
		const char *word = strsep(&rest, ", ");
		int index = find_word(word, theirs, ARRAY_LENGTH(theirs));

		if (index < 0 && *word)
			lose(translator, "%s in chap_algs, which open-iscsi does not know", word);
		if (index < 0 || (seen & 1U << index))
			continue;
		seen |= 1U << index;
		fallbacks->algorithms[count++] = (enum chap_algorithm)(CHAP_MD5 + index);
	}
	if (count == 0 || count == CHAP_ALGORITHM_COUNT)
		return;
	fallbacks->algorithm_count = count;
	set(translator, "chap-algorithm", ours[fallbacks->algorithms[0] - CHAP_MD5]);
}

/* Returns whether the digest is only preferred. */
static bool translate_digest(struct translator *translator, const char *key, const char *option)
{
	enum { NEVER, ALWAYS, PREFERRED, ACCEPTED };
	static const char *const theirs[] = { "None", "CRC32C", "CRC32C,None", "None,CRC32C" };
	static const char *const ours[] = { "none", "crc32c", "crc32c", "auto" };

	/* open-iscsi turns digests off over iSER. */
	if (!*take(translator, key) || is_iser(translator->lead) || is_given(translator, option))
		return false;
	int choice = read_choice(translator, translator->lead, key, theirs, ARRAY_LENGTH(theirs));

	set(translator, option, ours[choice]);
	return choice == PREFERRED;
}

static void translate_timeouts(struct translator *translator)
{
	uint64_t interval = PING_DEFAULT_SECONDS, timeout = PING_DEFAULT_SECONDS;
	bool has_interval =
		take_number(translator, NODE_CONNECTION "timeo.noop_out_interval", &interval);
	bool has_timeout =
		take_number(translator, NODE_CONNECTION "timeo.noop_out_timeout", &timeout);
	int32_t replacement;

	/* Only both at 0 turn pings off. One alone is taken for a mistake, and gets its default. */
	if (has_interval)
		set_number(translator, "ping-interval",
			   interval || !timeout ? interval : PING_DEFAULT_SECONDS, HOUR_SECONDS);
	if (has_timeout && (timeout || interval))
		set_number(translator, "ping-timeout", timeout ? timeout : PING_DEFAULT_SECONDS,
			   HOUR_SECONDS);
	if (!take_signed(translator, "node.session.timeo.replacement_timeout", &replacement))
		return;
	if (replacement < 0)
		set(translator, "no-path-timeout", "forever");
	else
		set_number(translator, "no-path-timeout", (uint64_t)replacement,
			   HOUR_SECONDS * 24 * 365);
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
	if (!take_number(translator, "node.session.nr_sessions", &number))
		return;
	if (number)
		set_number(translator, "connections", number, CONNECTIONS_MAX);
	else
		lose(translator,
		     "node.session.nr_sessions = 0, with which open-iscsi never logs in");
}

static bool asks_for_boot(const json_t *node, const char *mode)
{
	return strcmp(field_text(node, "node.startup"), mode) == 0 ||
	       strcmp(field_text(node, NODE_CONNECTION "startup"), mode) == 0;
}

static bool starts_at_boot(const json_t *node)
{
	return asks_for_boot(node, "automatic") || asks_for_boot(node, "onboot");
}

static void translate_startup(struct translator *translator)
{
	static const char *const scans[] = { "auto", "manual" };
	const char *key = "node.session.scan";
	bool is_scanned = !*take(translator, key) || !read_choice(translator, translator->lead, key,
								  scans, ARRAY_LENGTH(scans));

	/* open-iscsi then logs in, and shows no disk until a program asks for that one. */
	if (!is_scanned)
		lose(translator,
		     "%s = manual; every disk is imported, and waits to be asked for after a boot",
		     key);
	set(translator, "startup",
	    is_scanned && starts_at_boot(translator->lead) ? "automatic" : "manual");
}

static void note_startup(struct translator *translator, const json_t *node, const char *portal)
{
	static const char *const modes[] = { "manual", "automatic", "onboot" };

	read_choice(translator, node, "node.startup", modes, ARRAY_LENGTH(modes));
	read_choice(translator, node, NODE_CONNECTION "startup", modes, ARRAY_LENGTH(modes));
	if (asks_for_boot(node, "onboot") || !strcmp(field_text(node, "node.discovery_type"), "fw"))
		lose(translator, "the login from the firmware or initramfs; a volume comes too "
				 "late to hold the root filesystem");
	if (starts_at_boot(translator->lead) && !starts_at_boot(node))
		lose(translator, "the manual start of the path by %s; all paths start together",
		     portal);
}

static void note_other_settings(struct translator *translator, const json_t *node,
				const char *portal)
{
	const char *key;
	json_t *unused;

	json_object_foreach(translator->settings, key, unused) {
		const char *value = field_text(node, key);

		if (*value && strcmp(value, field_text(translator->lead, key)) != 0)
			lose(translator, "%s = %s on the path by %s; all paths share one value",
			     key, value, portal);
	}
}

static bool has_portal(const struct target_options *target, const struct portal *portal)
{
	for (unsigned int i = 0; i < target->portal_count; i++) {
		if (portal_equal(&target->portals[i], portal))
			return true;
	}
	return false;
}

/* Returns whether @node is used. */
static bool add_path(struct translator *translator, const json_t *node)
{
	const struct target_options *target = &translator->translation->options.volume.target;
	const char *conflict = find_conflict_with_lead(translator, node);
	const char *transport = field_text(node, NODE_TRANSPORT);
	char text[PORTAL_TEXT_SIZE], source[PORTAL_HOST_SIZE];
	struct portal portal;

	if (!read_portal(translator, node, &portal))
		return false;
	portal_format(&portal, text);
	if (conflict) {
		lose(translator, "the path by %s, whose node record has another %s", text,
		     conflict);
		return false;
	}
	if (node != translator->lead && has_portal(target, &portal) &&
	    strcmp(field_text(node, "iface.iscsi_ifacename"),
		   field_text(translator->lead, "iface.iscsi_ifacename")) != 0)
		lose(translator,
		     "a session to %s from each iface; a portal is one path, from the nearest "
		     "source",
		     text);
	if (!has_portal(target, &portal) && target->portal_count == PATHS_MAX) {
		lose(translator, "the path by %s, since a volume has at most %d", text, PATHS_MAX);
		return false;
	}
	set(translator, "portal", text);
	if (!attach_options_given(&translator->given->options, "source") &&
	    target->source_count < SOURCES_MAX) {
		iface_find_source(node, &portal, source, translator->translation->lost);
		set(translator, "source", source);
	}
	if (*transport && !is_iser(node) && strcmp(transport, "tcp") != 0)
		lose(translator, "the offload transport %s, which becomes plain TCP", transport);
	return true;
}

static void note_path(struct translator *translator, const json_t *node)
{
	char text[PORTAL_TEXT_SIZE];
	struct portal portal;

	if (!read_portal(translator, node, &portal))
		return;
	portal_format(&portal, text);
	note_startup(translator, node, text);
	note_other_settings(translator, node, text);
	note_unmatched_keys(translator->translation->lost, node);
}

static void list_ignored(struct translator *translator)
{
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)translator->lead, key, value) {
		if (!json_object_get(translator->settings, key) &&
		    find_word(key, path_keys, ARRAY_LENGTH(path_keys)) < 0 &&
		    find_word(key, login_keys, ARRAY_LENGTH(login_keys)) < 0 &&
		    !note_is_due(translator->lead, key))
			json_array_append_new(translator->translation->ignored, json_string(key));
	}
}

/* Discovery leaves a node record for TCP beside the iSER one that is used. */
static const json_t *choose_lead(const json_t *nodes)
{
	const json_t *lead = NULL;
	int best = -1;

	for (size_t i = 0; i < json_array_size(nodes); i++) {
		const json_t *node = json_array_get(nodes, i);
		int rank = 2 * starts_at_boot(node) + is_iser(node);

		if (rank > best) {
			best = rank;
			lead = node;
		}
	}
	return lead;
}

static void translate_settings(struct translator *translator)
{
	struct login_fallbacks *fallbacks = &translator->translation->fallbacks;

	translate_algorithms(translator);
	fallbacks->header_digest =
		translate_digest(translator, NODE_CONNECTION "iscsi.HeaderDigest", "header-digest");
	fallbacks->data_digest =
		translate_digest(translator, NODE_CONNECTION "iscsi.DataDigest", "data-digest");
	translate_timeouts(translator);
	translate_depths(translator);
	translate_startup(translator);
	/* The node records say which portals are wanted. */
	set(translator, "discover-paths", "false");
}

static int name_file(const struct translator *translator)
{
	return translator->error ? fault_prefix(translator->fault, "%s",
						field_text(translator->lead, NODE_FILE))
				 : 0;
}

int translate_check_node(const json_t *node, const struct translation *given, struct fault *fault)
{
	struct translation scratch = *given;
	struct translator translator = { .translation = &scratch, .lead = node, .fault = fault };

	if (json_object_get(node, NODE_ERROR))
		return fault_set(fault, (enum fault_kind)field_number(node, NODE_ERROR_KIND), "%s",
				 field_text(node, NODE_ERROR));
	translate_login(&translator);
	translate_settings(&translator);
	explicit_bzero(&scratch, sizeof(scratch));
	return name_file(&translator);
}

int translate_nodes(const json_t *nodes, struct translation *translation, struct fault *fault)
{
	const struct translation given = *translation;
	struct translator translator = {
		.translation = translation,
		.given = &given,
		.lead = choose_lead(nodes),
		.settings = json_object(),
		.fault = fault,
	};
	json_t *used = json_array();

	translate_login(&translator);
	for (size_t i = 0; !translator.error && i < json_array_size(nodes); i++) {
		if (add_path(&translator, json_array_get(nodes, i)))
			json_array_append(used, json_array_get(nodes, i));
	}
	translate_settings(&translator);
	for (size_t i = 0; i < json_array_size(used); i++)
		note_path(&translator, json_array_get(used, i));
	list_ignored(&translator);
	json_decref(used);
	json_decref(translator.settings);
	return name_file(&translator);
}
