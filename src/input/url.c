/* URLs as libiscsi and QEMU take them, and the portals and pasted lines that stand in for one. */
#include "input/url.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/list.h"
#include "base/log.h"
#include "base/text.h"
#include "input/lines.h"
#include "input/name.h"
#include "input/quantity.h"
#include "pasted.h"
#include "scsi/command.h"
#include "url_text.h"

#define EXAMPLE "iser://192.0.2.2/iqn.2026-01.com.example:db/1"

static int copy_credential(char field[CHAP_TEXT_SIZE], const char *value, const char *what,
			   struct fault *fault)
{
	if (!*value)
		return fault_set(fault, FAULT_USAGE, "the %s is empty; give it or leave it out",
				 what);
	if (!text_copy(field, CHAP_TEXT_SIZE, value))
		return fault_set(fault, FAULT_USAGE, "the %s is longer than %d bytes", what,
				 CHAP_TEXT_SIZE - 1);
	return 0;
}

static int parse_credentials(char *text, char *end, struct chap_credentials *chap,
			     struct fault *fault)
{
	char *secret = url_find_secret(text, end);

	*end = '\0';
	if (secret)
		secret[-1] = '\0';
	int error = copy_credential(chap->user, text, "user", fault);

	return error || !secret ? error : copy_credential(chap->secret, secret, "secret", fault);
}

static int parse_algorithm(const char *value, enum chap_algorithm *algorithm, struct fault *fault)
{
	static const char *const names[] = { "md5", "sha1", "sha-256", "sha3-256" };

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (strcasecmp(value, names[i]) == 0) {
			*algorithm = (enum chap_algorithm)(CHAP_MD5 + i);
			return 0;
		}
	}
	return fault_set(fault, FAULT_USAGE, "auth must be md5, sha1, sha-256 or sha3-256");
}

static int parse_digest(const char *key, const char *value, enum digest_choice *digest,
			struct fault *fault)
{
	if (strcasecmp(value, "crc32c") != 0 && strcasecmp(value, "none") != 0)
		return fault_set(fault, FAULT_USAGE, "%s must be crc32c or none", key);
	*digest = strcasecmp(value, "none") == 0 ? DIGEST_NONE : DIGEST_CRC32C;
	return 0;
}

static int parse_key(const char *key, const char *value, struct iscsi_settings *iscsi,
		     struct fault *fault)
{
	if (strcmp(key, "target_user") == 0)
		return copy_credential(iscsi->target_chap.user, value, key, fault);
	if (strcmp(key, TARGET_PASSWORD) == 0)
		return copy_credential(iscsi->target_chap.secret, value, key, fault);
	if (strcmp(key, "auth") == 0)
		return parse_algorithm(value, &iscsi->chap_algorithm, fault);
	if (strcmp(key, "header_digest") == 0)
		return parse_digest(key, value, &iscsi->header_digest, fault);
	if (strcmp(key, "data_digest") == 0)
		return parse_digest(key, value, &iscsi->data_digest, fault);
	if (strcmp(key, "iser") == 0 && *value)
		return fault_set(fault, FAULT_USAGE, "the key iser takes no value");
	if (strcmp(key, "iser") == 0)
		iscsi->transport = TRANSPORT_ISER;
	else if (iscsi->target_chap.secret[0])
		log_warning(
			NULL,
			"ignoring an unknown key after " TARGET_PASSWORD
			" in the URL; for a secret with '&' in it, use --target-chap-secret-file");
	else
		log_warning(NULL, "ignoring the unknown key '%.64s' in the URL", key);
	return 0;
}

static int parse_query(char *query, struct iscsi_settings *iscsi, struct fault *fault)
{
	int error = 0;

	while (query && !error) {
		char *value = strsep(&query, "&");
		const char *key = strsep(&value, "=");

		if (*key)
			error = parse_key(key, value ? value : "", iscsi, fault);
	}
	return error;
}

/* A '%' that starts no escape stands for itself, and so does "%00". */
static void percent_decode(char *text)
{
	char *to = text;

	while (*text) {
		char digits[3] = "";

		if (text[0] == '%' && isxdigit((unsigned char)text[1]) &&
		    isxdigit((unsigned char)text[2]))
			memcpy(digits, text + 1, 2);
		long byte = strtol(digits, NULL, 16);

		*to++ = byte ? (char)byte : *text;
		text += byte ? 3 : 1;
	}
	*to = '\0';
}

static int set_target_name(const char *name, struct url *url, struct fault *fault)
{
	if (iscsi_name_check(name, fault))
		return fault_prefix(fault, "target");
	text_copy(url->iscsi.target_name, sizeof(url->iscsi.target_name), name);
	return 0;
}

static int parse_path(char *path, struct url *url, struct fault *fault)
{
	char *name = strsep(&path, "/");
	const char *number = strsep(&path, "/");
	uint64_t lun;

	if (path && *path)
		return fault_set(fault, FAULT_USAGE,
				 "there is more after the LUN; write it as " EXAMPLE);
	if (number && *number) {
		if (number_parse(number, 0, UINT32_MAX, &lun, fault) || !scsi_is_lun_number(lun))
			return fault_set(fault, FAULT_USAGE,
					 "the LUN is not a decimal number from 0 to %d, or a "
					 "higher one that `iser-attach discover` lists",
					 SCSI_LUN_MAX);
		url->lun = (int64_t)lun;
	} else if (!*name) {
		return 0;
	}
	percent_decode(name);
	return set_target_name(name, url, fault);
}

static int parse_authority(char *text, bool has_scheme, struct portal *portal, struct fault *fault)
{
	char *zone = strstr(text, "%25");

	/* RFC 6874 encodes the '%' before a zone. */
	if (zone && text[0] == '[' && isalpha((unsigned char)zone[3]))
		memmove(zone + 1, zone + 3, strlen(zone + 3) + 1);
	if (!has_scheme && portal_parse(text, portal, fault) == 0)
		return 0;
	if (strncasecmp(text, "iqn.", 4) == 0 && strchr(text, ':') &&
	    portal_parse_tagged(text, portal, fault))
		return fault_set(
			fault, FAULT_USAGE,
			"the target's name is where its host belongs; write it as " EXAMPLE);
	return portal_parse_tagged(text, portal, fault);
}

static int parse_pasted(char *text, struct url *url, struct fault *fault)
{
	struct pasted_line line;

	if (!pasted_line_split(text, &line))
		return fault_set(fault, FAULT_USAGE, "it has a space in it; write it as " EXAMPLE);
	if (*line.transport && strcmp(line.transport, "iser") != 0)
		url->iscsi.transport = TRANSPORT_TCP;
	int error = portal_parse_tagged(line.portal, &url->portal, fault);

	return error ? error : set_target_name(line.target_name, url, fault);
}

static int parse(char *text, struct url *url, struct fault *fault)
{
	char *rest = url_after_scheme(text);
	bool has_scheme = rest != text;

	if (strncasecmp(text, "iscsi" SCHEME_END, 8) == 0)
		url->iscsi.transport = TRANSPORT_TCP;
	else if (has_scheme ? strncasecmp(text, "iser" SCHEME_END, 7) != 0 : url_has_scheme(text))
		return fault_set(fault, FAULT_USAGE,
				 "it must start with iser://, or with iscsi:// for TCP");
	char *end = url_find_credentials_end(rest);

	if (!has_scheme && !end && strpbrk(text, " \t"))
		return parse_pasted(text, url, fault);
	int error = end ? parse_credentials(rest, end, &url->iscsi.chap, fault) : 0;
	char *query = end ? end + 1 : rest;
	char *path = strsep(&query, "?");

	if (!error)
		error = parse_authority(strsep(&path, "/"), has_scheme, &url->portal, fault);
	if (!error && path)
		error = parse_path(path, url, fault);
	return error ? error : parse_query(query, &url->iscsi, fault);
}

int url_parse(const char *text, struct url *url, struct fault *fault)
{
	char copy[URL_INPUT_BYTES_MAX + 1];
	char shown[URL_SHOWN_SIZE];
	int error = 0;

	*url = (struct url){ .iscsi.transport = TRANSPORT_ISER, .lun = URL_NO_LUN };
	if (!text_copy(copy, sizeof(copy), text))
		error = fault_set(fault, FAULT_USAGE,
				  "bad URL: it is longer than %d bytes; check what was pasted",
				  URL_INPUT_BYTES_MAX);
	else if (parse(line_trim(copy), url, fault))
		error = fault_prefix(fault, "bad URL '%s'", url_show(text, shown));
	if (error)
		fault->detail = FAULT_BAD_URL;
	return error;
}

const char *url_format(enum transport transport, const struct portal *portal,
		       const char *target_name, int64_t lun, char text[URL_TEXT_SIZE])
{
	char address[PORTAL_TEXT_SIZE];
	char name[3 * ISCSI_NAME_SIZE] = "";
	char number[QUANTITY_TEXT_SIZE] = "";
	char *to = name;

	portal_format(portal, address);
	if (portal->port == PORTAL_DEFAULT_PORT)
		*strrchr(address, ':') = '\0';
	/* Encoded so that a URL survives both this parser and being pasted into a shell. */
	for (const char *at = target_name; *at && to + 4 <= name + sizeof(name); at++) {
		if (isalnum((unsigned char)*at) || strchr(".-:_", *at))
			*to++ = *at;
		else if (text_format(to, 4, "%%%02X", (unsigned char)*at))
			to += 3;
	}
	if (lun != URL_NO_LUN)
		text_format(number, sizeof(number), "/%u", (uint32_t)lun);
	text_format(text, URL_TEXT_SIZE, "%s" SCHEME_END "%s%s%s%s",
		    transport == TRANSPORT_ISER ? "iser" : "iscsi", address, *name ? "/" : "", name,
		    number);
	return text;
}

int url_parse_path(const char *text, struct portal *portal, struct fault *fault)
{
	struct url url;

	if (!url_has_scheme(text))
		return portal_parse(text, portal, fault);

	int error = url_parse(text, &url, fault);

	if (!error && (*url.iscsi.chap.user || *url.iscsi.target_chap.user))
		error = fault_set(fault, FAULT_USAGE,
				  "all paths log in with the same credentials; give them in the "
				  "volume's URL");
	if (!error)
		*portal = url.portal;
	if (!error && *url.iscsi.target_name) {
		text_copy(portal->alias.target_name, ISCSI_NAME_SIZE, url.iscsi.target_name);
		portal->alias.transport = url.iscsi.transport;
		portal->alias.has_lun = url.lun != URL_NO_LUN;
		portal->alias.lun = portal->alias.has_lun ? (uint32_t)url.lun : 0;
	}
	explicit_bzero(&url, sizeof(url));
	return error;
}

const char *url_format_path(const struct portal *portal, char text[URL_TEXT_SIZE])
{
	const struct portal_alias *alias = &portal->alias;

	if (!*alias->target_name)
		return portal_format(portal, text);
	return url_format(alias->transport, portal, alias->target_name,
			  alias->has_lun ? (int64_t)alias->lun : URL_NO_LUN, text);
}
