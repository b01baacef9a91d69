/* Each type of option value: from text into struct attach_options, and from there into JSON. */
#include <arpa/inet.h>
#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json_field.h"
#include "base/text.h"
#include "input/quantity.h"
#include "option_table.h"

#define ACCOUNT_STRINGS_BYTES 65536 /* a group's entry lists all of its members */
#define MODE_MAX 0777

static void *field(const struct option_row *row, struct attach_options *options)
{
	return (char *)options + row->offset;
}

static const void *const_field(const struct option_row *row, const struct attach_options *options)
{
	return (const char *)options + row->offset;
}

/* Numbers, enums, ids and modes are all 32 bits wide. */
static uint32_t load(const struct option_row *row, const struct attach_options *options)
{
	return *(const uint32_t *)const_field(row, options);
}

static int store(const struct option_row *row, struct attach_options *options, uint64_t value)
{
	*(uint32_t *)field(row, options) = (uint32_t)value;
	return 0;
}

static bool is_unset(const struct option_row *row, const struct attach_options *options)
{
	return (row->info.traits & OPTION_ONLY_IF_ON) && !load(row, options);
}

static int parse_switch(const struct option_row *row, struct attach_options *options,
			const char *value, struct fault *fault)
{
	return switch_parse(value, field(row, options), fault);
}

static json_t *get_switch(const struct option_row *row, const struct attach_options *options)
{
	return json_boolean(*(const bool *)const_field(row, options));
}

static int parse_number(const struct option_row *row, struct attach_options *options,
			const char *value, struct fault *fault)
{
	uint64_t number;
	int error = number_parse(value, row->minimum, row->maximum, &number, fault);

	return error ? error : store(row, options, number);
}

static json_t *get_number(const struct option_row *row, const struct attach_options *options)
{
	return is_unset(row, options) ? json_null() : json_integer(load(row, options));
}

static int parse_queues(const struct option_row *row, struct attach_options *options,
			const char *value, struct fault *fault)
{
	if (strcasecmp(value, "auto") == 0)
		return store(row, options, QUEUES_AUTO);
	return parse_number(row, options, value, fault) ? fault_append(fault, ", or 'auto'") : 0;
}

static json_t *get_queues(const struct option_row *row, const struct attach_options *options)
{
	return load(row, options) == QUEUES_AUTO ? json_string("auto") : get_number(row, options);
}

static int parse_size(const struct option_row *row, struct attach_options *options,
		      const char *value, struct fault *fault)
{
	char least[QUANTITY_TEXT_SIZE], most[QUANTITY_TEXT_SIZE];
	uint64_t bytes;
	int error = size_parse(value, &bytes, fault);

	if (error)
		return error;
	if (bytes < row->minimum || bytes > row->maximum)
		return fault_set(fault, FAULT_USAGE, "'%s' is not from %s to %s", value,
				 size_format(row->minimum, least), size_format(row->maximum, most));
	return store(row, options, bytes);
}

static int parse_limit(const struct option_row *row, struct attach_options *options,
		       const char *value, struct fault *fault)
{
	char least[QUANTITY_TEXT_SIZE], most[QUANTITY_TEXT_SIZE], text[QUANTITY_TEXT_SIZE];
	size_t length = strlen(value);
	uint64_t limit = 0;

	if (length > 2 && length < sizeof(text) && strcmp(value + length - 2, "/s") == 0) {
		text_format(text, sizeof(text), "%.*s", (int)length - 2, value);
		value = text;
	}
	if (strcasecmp(value, "none") != 0 &&
	    (strcmp(row->info.value_name, "SIZE") == 0
		     ? size_parse(value, &limit, fault)
		     : number_parse(value, 0, row->maximum, &limit, fault)))
		return fault_append(fault, "; 'none' lifts the limit");
	if (limit && (limit < row->minimum || limit > row->maximum))
		return fault_set(fault, FAULT_USAGE, "'%s' is not from %s to %s, or 'none'", value,
				 size_format(row->minimum, least), size_format(row->maximum, most));
	*(uint64_t *)field(row, options) = limit;
	return 0;
}

static json_t *get_limit(const struct option_row *row, const struct attach_options *options)
{
	uint64_t limit = *(const uint64_t *)const_field(row, options);

	return limit ? json_integer((json_int_t)limit) : json_null();
}

/* Switch manuals and ip(8) write it in hexadecimal. */
static int parse_tos(const struct option_row *row, struct attach_options *options,
		     const char *value, struct fault *fault)
{
	bool is_hexadecimal = strncasecmp(value, "0x", 2) == 0;
	const char *digits = is_hexadecimal ? value + 2 : value;
	unsigned long tos = strtoul(digits, NULL, is_hexadecimal ? 16 : 10);

	if (!*digits || tos > UINT8_MAX ||
	    digits[strspn(digits, is_hexadecimal ? "0123456789abcdefABCDEF" : "0123456789")])
		return fault_set(fault, FAULT_USAGE,
				 "'%.64s' is not from 0 to 255; for DSCP 26, give 104 or 0x68",
				 value);
	return store(row, options, TOS_CHOSEN | tos);
}

static json_t *get_tos(const struct option_row *row, const struct attach_options *options)
{
	return is_unset(row, options) ? json_null() : json_integer((uint8_t)load(row, options));
}

static int parse_duration(const struct option_row *row, struct attach_options *options,
			  const char *value, struct fault *fault)
{
	char least[QUANTITY_TEXT_SIZE], most[QUANTITY_TEXT_SIZE];
	uint64_t ms;
	int error = duration_parse(value, &ms, fault);

	if (error)
		return error;
	if (ms < row->minimum || ms > row->maximum)
		return fault_set(fault, FAULT_USAGE, "'%s' is not from %s to %s", value,
				 duration_format(row->minimum, least),
				 duration_format(row->maximum, most));
	return store(row, options, ms);
}

static json_t *get_duration(const struct option_row *row, const struct attach_options *options)
{
	char text[QUANTITY_TEXT_SIZE];

	if (is_unset(row, options))
		return json_null();
	return json_string(duration_format(load(row, options), text));
}

static int parse_timeout(const struct option_row *row, struct attach_options *options,
			 const char *value, struct fault *fault)
{
	const uint64_t year_ms = UINT64_C(365) * 24 * 3600 * 1000;
	uint64_t ms = WAIT_FOREVER;

	if (strcasecmp(value, "forever") != 0) {
		if (duration_parse(value, &ms, fault))
			return fault_append(fault, ", or 'forever'");
		if (ms > year_ms)
			return fault_set(fault, FAULT_USAGE, "'%s' is over a year; write 'forever'",
					 value);
	}
	*(uint64_t *)field(row, options) = ms;
	return 0;
}

static json_t *get_timeout(const struct option_row *row, const struct attach_options *options)
{
	char text[QUANTITY_TEXT_SIZE];
	uint64_t ms = *(const uint64_t *)const_field(row, options);

	return json_string(ms == WAIT_FOREVER ? "forever" : duration_format(ms, text));
}

static int parse_choice(const struct option_row *row, struct attach_options *options,
			const char *value, struct fault *fault)
{
	const char *word = row->info.value_name;

	for (unsigned int i = 0; *word; i++) {
		size_t length = strcspn(word, "|");

		if (strlen(value) == length && strncasecmp(value, word, length) == 0)
			return store(row, options, row->choices ? row->choices[i] : i);
		word += length + (word[length] == '|');
	}
	return fault_set(fault, FAULT_USAGE, "'%.64s' is not one of %s", value,
			 row->info.value_name);
}

static json_t *get_choice(const struct option_row *row, const struct attach_options *options)
{
	const char *word = row->info.value_name;

	for (unsigned int i = 0; (row->choices ? row->choices[i] : i) != load(row, options); i++)
		word += strcspn(word, "|") + 1;
	return json_stringn(word, strcspn(word, "|"));
}

static int parse_text(const struct option_row *row, struct attach_options *options,
		      const char *value, struct fault *fault)
{
	int error = row->check ? row->check(value, fault) : 0;

	if (error)
		return error;
	if (strlen(value) >= row->size)
		return fault_set(fault, FAULT_USAGE, "it is longer than %zu bytes", row->size - 1);
	if (strpbrk(value, "\r\n"))
		return fault_set(fault, FAULT_USAGE, "it has a line end in it; take that out");
	/* Padded with zeros, so that equal options are equal bytes. */
	strncpy(field(row, options), value, row->size);
	return 0;
}

static json_t *get_text(const struct option_row *row, const struct attach_options *options)
{
	return field_of_text(const_field(row, options));
}

static int take_path(const char *value, char path[PATH_MAX], struct fault *fault)
{
	char printable[PATH_MAX];
	int error = path_make_absolute(value, path, fault);

	if (error)
		return error;
	text_copy(printable, sizeof(printable), path);
	text_make_printable(printable);
	if (strcmp(printable, path) != 0)
		return fault_set(fault, FAULT_USAGE,
				 "%s has a control character, or is not UTF-8; choose another path",
				 printable);
	return 0;
}

static int parse_path(const struct option_row *row, struct attach_options *options,
		      const char *value, struct fault *fault)
{
	return take_path(value, field(row, options), fault);
}

static int choose_frontend(const struct option_row *row, struct attach_options *options,
			   struct fault *fault)
{
	if (options->frontend != row->minimum && (options->given & option_family_bits(row)))
		return fault_set(fault, FAULT_USAGE, "%s is given too; choose one of them",
				 frontend_traits(options->frontend)->name);
	options->frontend = (enum frontend_kind)row->minimum;
	return 0;
}

static int parse_frontend(const struct option_row *row, struct attach_options *options,
			  const char *value, struct fault *fault)
{
	bool chosen;
	int error = switch_parse(value, &chosen, fault);

	if (error)
		return error;
	if (!chosen)
		return fault_set(fault, FAULT_USAGE,
				 "it cannot be turned off; choose one of nbd, ublk, fuse, socket "
				 "and vhost-user");
	return choose_frontend(row, options, fault);
}

static json_t *get_frontend(const struct option_row *row, const struct attach_options *options)
{
	return options->frontend == row->minimum ? json_true() : json_null();
}

static bool is_network_address(const char *text)
{
	const char *port = strrchr(text, ':');

	return port && port[1] && !port[1 + strspn(port + 1, "0123456789")] && !strchr(text, '/');
}

static int parse_location(const struct option_row *row, struct attach_options *options,
			  const char *value, struct fault *fault)
{
	int error = choose_frontend(row, options, fault);

	if (!error && frontend_traits(options->frontend)->location == LOCATION_SOCKET &&
	    is_network_address(value))
		return fault_set(fault, FAULT_USAGE,
				 "it takes the path of a unix socket, not a network address; write "
				 "./%.64s if you mean a file of that name",
				 value);
	return error ? error : take_path(value, options->location, fault);
}

static json_t *get_location(const struct option_row *row, const struct attach_options *options)
{
	return options->frontend == row->minimum ? json_string(options->location) : json_null();
}

static int parse_account(const struct option_row *row, struct attach_options *options,
			 const char *value, struct fault *fault)
{
	struct passwd user, *found_user = NULL;
	struct group group, *found_group = NULL;
	uint64_t id;

	if (number_parse(value, 0, UINT32_MAX - 1, &id, fault) == 0)
		return store(row, options, id);
	char *strings = malloc(ACCOUNT_STRINGS_BYTES);

	if (!strings)
		return fault_out_of_memory(fault);
	if (row->type == &type_owner)
		getpwnam_r(value, &user, strings, ACCOUNT_STRINGS_BYTES, &found_user);
	else
		getgrnam_r(value, &group, strings, ACCOUNT_STRINGS_BYTES, &found_group);
	free(strings);
	if (!found_user && !found_group)
		return fault_set(fault, FAULT_USAGE,
				 "there is no %s '%.64s'; give a name or a number",
				 row->type == &type_owner ? "user" : "group", value);
	return store(row, options, found_user ? user.pw_uid : group.gr_gid);
}

static json_t *get_account(const struct option_row *row, const struct attach_options *options)
{
	return load(row, options) == UINT32_MAX ? json_null() : get_number(row, options);
}

static int parse_mode(const struct option_row *row, struct attach_options *options,
		      const char *value, struct fault *fault)
{
	unsigned long mode = strtoul(value, NULL, 8);

	if (value[strspn(value, "01234567")] || mode > MODE_MAX)
		return fault_set(fault, FAULT_USAGE,
				 "'%.64s' is not a mode; write it in octal, from 0000 to 0777",
				 value);
	return store(row, options, mode);
}

static json_t *get_mode(const struct option_row *row, const struct attach_options *options)
{
	return options->mode == FRONTEND_DEFAULT_MODE ? json_null()
						      : json_sprintf("%04o", options->mode);
}

static int add_portal(struct target_options *target, const struct portal *portal,
		      struct fault *fault)
{
	for (unsigned int i = 0; i < target->portal_count; i++) {
		if (portal_is_same_path(&target->portals[i], portal))
			return 0;
	}
	if (target->portal_count == PATHS_MAX)
		return fault_set(fault, FAULT_USAGE,
				 "a volume has at most %d portals; leave some out", PATHS_MAX);
	target->portals[target->portal_count++] = *portal;
	return 0;
}

static int parse_one_portal(struct target_options *target, const char *text, struct fault *fault)
{
	struct portal portal;
	int error = url_parse_path(text, &portal, fault);

	return error ? error : add_portal(target, &portal, fault);
}

static int parse_one_source(struct target_options *target, const char *text, struct fault *fault)
{
	struct portal source;
	struct in_addr ipv4;

	if (portal_parse(text, &source, fault) || source.port != PORTAL_DEFAULT_PORT ||
	    (!strchr(source.host, ':') && inet_pton(AF_INET, source.host, &ipv4) != 1))
		return fault_set(
			fault, FAULT_USAGE,
			"'%.64s' is not an address; give one that 'ip address' lists, with no port",
			text);
	for (unsigned int i = 0; i < target->source_count; i++) {
		if (strcmp(target->sources[i], source.host) == 0)
			return 0;
	}
	if (target->source_count == SOURCES_MAX)
		return fault_set(fault, FAULT_USAGE,
				 "a volume has at most %d sources; leave some out", SOURCES_MAX);
	text_copy(target->sources[target->source_count++], PORTAL_HOST_SIZE, source.host);
	return 0;
}

static int parse_list(const struct option_row *row, struct attach_options *options,
		      const char *value, struct fault *fault)
{
	__auto_type parse_one = row->type == &type_portals ? parse_one_portal : parse_one_source;
	struct target_options *target = &options->volume.target;
	char copy[URL_INPUT_BYTES_MAX];
	char *rest = copy;
	int error = 0;

	/* A line from iscsiadm has spaces too, and is one portal. */
	bool is_pasted = strstr(value, " iqn.") || strstr(value, " eui.") || strstr(value, " naa.");

	if (!text_copy(copy, sizeof(copy), value))
		return fault_set(fault, FAULT_USAGE, "it is longer than %zu bytes",
				 sizeof(copy) - 1);
	for (char *word; !error && (word = strtok_r(rest, is_pasted ? "\n" : " \t", &rest));)
		error = parse_one(target, word, fault);
	return error;
}

static json_t *get_list(const struct option_row *row, const struct attach_options *options)
{
	const struct target_options *target = &options->volume.target;
	bool portals = row->type == &type_portals;
	unsigned int first = portals ? 1 : 0;
	unsigned int end = portals ? target->portal_count : target->source_count;
	json_t *list = first < end ? json_array() : json_null();

	for (unsigned int i = first; list && i < end; i++) {
		char text[URL_TEXT_SIZE];
		const char *item =
			portals ? url_format_path(&target->portals[i], text) : target->sources[i];

		if (json_array_append_new(list, json_string(item))) {
			json_decref(list);
			return NULL;
		}
	}
	return list;
}

/* What a URL says beyond its address goes through the options that say the same. */
static int set_url_extras(const struct iscsi_settings *iscsi, struct attach_options *options,
			  struct fault *fault)
{
	static const char *const algorithms[] = { "md5", "sha1", "sha-256", "sha3-256" };
	static const char *const digests[] = { "", "none", "crc32c" };
	const char *const extras[][2] = {
		{ "chap-user", iscsi->chap.user },
		{ "chap-secret", iscsi->chap.secret },
		{ "target-chap-user", iscsi->target_chap.user },
		{ "target-chap-secret", iscsi->target_chap.secret },
		{ "chap-algorithm",
		  iscsi->chap_algorithm ? algorithms[iscsi->chap_algorithm - CHAP_MD5] : "" },
		{ "header-digest", digests[iscsi->header_digest] },
		{ "data-digest", digests[iscsi->data_digest] },
	};
	int error = 0;

	for (size_t i = 0; !error && i < ARRAY_LENGTH(extras); i++) {
		if (*extras[i][1])
			error = attach_options_set(options, extras[i][0], extras[i][1], fault);
	}
	return error;
}

static int parse_url(const struct option_row *row, struct attach_options *options,
		     const char *value, struct fault *fault)
{
	struct target_options *target = &options->volume.target;
	unsigned int earlier_count = target->portal_count;
	struct url url;
	int error = url_parse(value, &url, fault);

	if (error)
		return error;
	target->iscsi.transport = url.iscsi.transport;
	memcpy(target->iscsi.target_name, url.iscsi.target_name, ISCSI_NAME_SIZE);
	options->has_lun = url.lun != URL_NO_LUN;
	options->volume.lun = options->has_lun ? (uint32_t)url.lun : 0;
	/* A portal that was given before the URL may be the URL's own. */
	target->portals[0] = url.portal;
	target->portal_count = 1;
	for (unsigned int i = 1; i < earlier_count; i++)
		add_portal(target, &target->portals[i], fault);
	return set_url_extras(&url.iscsi, options, fault);
}

static json_t *get_url(const struct option_row *row, const struct attach_options *options)
{
	char text[URL_TEXT_SIZE];

	return field_of_text(
		options->volume.target.portals[0].host[0] ? attach_options_url(options, text) : "");
}

const struct option_type type_choice = { parse_choice, get_choice, false };
const struct option_type type_duration = { parse_duration, get_duration, false };
const struct option_type type_frontend = { parse_frontend, get_frontend, false };
const struct option_type type_group = { parse_account, get_account, false };
const struct option_type type_limit = { parse_limit, get_limit, false };
const struct option_type type_location = { parse_location, get_location, true };
const struct option_type type_mode = { parse_mode, get_mode, false };
const struct option_type type_number = { parse_number, get_number, false };
const struct option_type type_owner = { parse_account, get_account, false };
const struct option_type type_path = { parse_path, get_text, true };
const struct option_type type_portals = { parse_list, get_list, false };
const struct option_type type_queues = { parse_queues, get_queues, false };
const struct option_type type_size = { parse_size, get_number, false };
const struct option_type type_sources = { parse_list, get_list, false };
const struct option_type type_switch = { parse_switch, get_switch, false };
const struct option_type type_text = { parse_text, get_text, false };
const struct option_type type_timeout = { parse_timeout, get_timeout, false };
const struct option_type type_tos = { parse_tos, get_tos, false };
const struct option_type type_url = { parse_url, get_url, false };
