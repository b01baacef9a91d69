/* A target's network address, as users type it and as targets report it. */
#include "input/portal.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "input/lines.h"
#include "input/quantity.h"
#include "input/url.h"
#include "pasted.h"

#define DIGITS "0123456789"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"
#define PORTAL_INPUT_SIZE 1024
#define ISCSI_SYSTEM_PORT 860
#define FIRST_USER_PORT 1024

/* The parts of a portal's text, each NULL when absent. */
struct parts {
	char *host;
	char *port;
	char *tag;
};

static bool read_ipv6(const char *host, size_t length, struct in6_addr *address)
{
	char bare[INET6_ADDRSTRLEN];

	return text_format(bare, sizeof(bare), "%.*s", (int)length, host) &&
	       inet_pton(AF_INET6, bare, address) == 1;
}

static int check_ipv6(const char *host, struct fault *fault)
{
	struct in6_addr address;
	const char *zone = strchr(host, '%');

	if (!read_ipv6(host, strcspn(host, "%"), &address))
		return fault_set(fault, FAULT_USAGE,
				 "the IPv6 address is not valid; write it as [2001:db8::1]:3260");
	if (zone && (!zone[1] || zone[1 + strspn(zone + 1, HOST_CHARACTERS)]))
		return fault_set(fault, FAULT_USAGE,
				 "the zone is not an interface; write it as [fe80::1%%eth0]:3260");
	return 0;
}

static int check_host(const char *host, struct fault *fault)
{
	struct in_addr address;

	if (!*host)
		return fault_set(fault, FAULT_USAGE, "there is no host; give a name or an address");
	if (strlen(host) >= PORTAL_HOST_SIZE)
		return fault_set(fault, FAULT_USAGE, "the host's name is longer than %d bytes",
				 PORTAL_HOST_SIZE - 1);
	if (strchr(host, ':'))
		return check_ipv6(host, fault);
	if (host[strspn(host, HOST_CHARACTERS)] || host[0] == '-')
		return fault_set(fault, FAULT_USAGE,
				 "the host is neither a name nor an address; write it as "
				 "storage.example.com, 192.0.2.2:3260 or [2001:db8::1]:3260");
	/* The resolver would read 192.0.2.010 as octal, and 192.0.2 as 192.0.0.2. */
	if (!host[strspn(host, DIGITS ".")] && inet_pton(AF_INET, host, &address) != 1)
		return fault_set(fault, FAULT_USAGE,
				 "the IPv4 address is not valid; write four numbers from 0 to 255, "
				 "with no leading zeros");
	return 0;
}

/* Whether the last group of an IPv6 address with no brackets may be meant as a port. */
static bool may_end_in_port(const char *host, bool has_one_comma)
{
	struct in6_addr address;
	const char *last = strrchr(host, ':') + 1;
	size_t before = (size_t)(last - 1 - host);
	size_t zone = strcspn(host, "%");

	if (!*last || last[strspn(last, DIGITS)] ||
	    !read_ipv6(host, zone < before ? zone : before, &address))
		return false;
	return has_one_comma || zone < before || strcmp(last, "3260") == 0;
}

static int split_address(char *text, struct parts *parts, struct fault *fault)
{
	const char *colon = strchr(text, ':');

	if (text[0] == '[') {
		char *end = strchr(text, ']');

		if (!end || (end[1] && end[1] != ':'))
			return fault_set(fault, FAULT_USAGE,
					 "the brackets do not enclose the address; write it as "
					 "[2001:db8::1]:3260");
		parts->host = text + 1;
		parts->port = end[1] ? end + 2 : NULL;
		*end = '\0';
	} else if (colon && strchr(colon + 1, ':')) {
		parts->host = text;
		if (!(parts->tag && strchr(parts->tag, ',')) && may_end_in_port(text, parts->tag))
			return fault_set(
				fault, FAULT_USAGE,
				"the last number may be a port or part of the address; put "
				"the address in brackets, as in [2001:db8::1]:3260");
	} else {
		parts->port = text;
		parts->host = strsep(&parts->port, ":");
	}
	return 0;
}

/* iscsiadm prints "host,3260", where a target means "host,1" as a tag. */
static bool looks_like_port(const char *text)
{
	struct fault ignored;
	uint64_t number;

	return number_parse(text, 0, UINT16_MAX, &number, &ignored) == 0 &&
	       (number >= FIRST_USER_PORT || number == ISCSI_SYSTEM_PORT);
}

static int parse_word(char *text, bool comma_may_give_port, struct portal *portal,
		      struct fault *fault)
{
	struct parts parts = { .host = text, .tag = text };
	uint64_t port = PORTAL_DEFAULT_PORT;
	uint64_t tag = 0;
	int error = split_address(strsep(&parts.tag, ","), &parts, fault);

	if (!error)
		error = check_host(parts.host, fault);
	if (error)
		return error;
	if (parts.tag && !parts.port &&
	    (strchr(parts.tag, ',') || (comma_may_give_port && looks_like_port(parts.tag))))
		parts.port = strsep(&parts.tag, ",");
	/* open-iscsi writes an unknown tag as -1. */
	if (parts.tag && strcmp(parts.tag, "-1") == 0)
		parts.tag = NULL;
	if (parts.port && number_parse(parts.port, 1, UINT16_MAX, &port, fault))
		return fault_set(fault, FAULT_USAGE, "the port is not a number from 1 to 65535");
	if (parts.tag && number_parse(parts.tag, 0, UINT16_MAX, &tag, fault))
		return fault_set(fault, FAULT_USAGE,
				 "the portal group tag is not a number from 0 to 65535");
	*portal = (struct portal){
		.port = (uint16_t)port,
		.group_tag = parts.tag ? (int32_t)tag : PORTAL_GROUP_UNKNOWN,
	};
	text_copy(portal->host, sizeof(portal->host), parts.host);
	return 0;
}

static int parse_line(const char *text, bool typed, struct portal *portal, struct fault *fault)
{
	char copy[PORTAL_INPUT_SIZE];
	struct pasted_line line;

	if (!text_copy(copy, sizeof(copy), text))
		return fault_set(fault, FAULT_USAGE, "it is longer than %zu bytes",
				 sizeof(copy) - 1);
	char *word = line_trim(copy);

	if (!typed || !strpbrk(word, " \t"))
		return parse_word(word, typed, portal, fault);
	if (!pasted_line_split(word, &line))
		return fault_set(fault, FAULT_USAGE, "it has a space in it; give one address");
	return portal_parse_tagged(line.portal, portal, fault);
}

int portal_parse_tagged(const char *text, struct portal *portal, struct fault *fault)
{
	return parse_line(text, false, portal, fault);
}

int portal_parse(const char *text, struct portal *portal, struct fault *fault)
{
	char shown[URL_SHOWN_SIZE];

	if (url_has_scheme(text))
		fault_set(fault, FAULT_USAGE, "it is a URL; give only its host and port");
	else if (parse_line(text, true, portal, fault) == 0)
		return 0;
	return fault_prefix(fault, "bad portal '%s'", url_show(text, shown));
}

const char *portal_format(const struct portal *portal, char text[PORTAL_TEXT_SIZE])
{
	text_format(text, PORTAL_TEXT_SIZE, strchr(portal->host, ':') ? "[%s]:%u" : "%s:%u",
		    portal->host, portal->port);
	return text;
}

static size_t length_without_root_dot(const char *host)
{
	size_t length = strlen(host);

	return length > 0 && host[length - 1] == '.' ? length - 1 : length;
}

static bool read_address(const char *host, struct in6_addr *address)
{
	*address = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	return inet_pton(AF_INET, host, &address->s6_addr[12]) == 1 ||
	       read_ipv6(host, strcspn(host, "%"), address);
}

bool portal_equal(const struct portal *a, const struct portal *b)
{
	struct in6_addr first, second;
	size_t length = length_without_root_dot(a->host);

	if (a->port != b->port)
		return false;
	if (read_address(a->host, &first) && read_address(b->host, &second))
		return IN6_ARE_ADDR_EQUAL(&first, &second) &&
		       strcmp(strchrnul(a->host, '%'), strchrnul(b->host, '%')) == 0;
	return length == length_without_root_dot(b->host) &&
	       strncasecmp(a->host, b->host, length) == 0;
}

bool portal_is_same_path(const struct portal *a, const struct portal *b)
{
	return portal_equal(a, b) && !strcasecmp(a->alias.target_name, b->alias.target_name) &&
	       a->alias.has_lun == b->alias.has_lun && a->alias.lun == b->alias.lun;
}
