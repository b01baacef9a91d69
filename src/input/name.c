/* The names of volumes, initiators, targets and disks. */
#include "input/name.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/url.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define ALPHANUMERICS DIGITS LOWER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define VOLUME_NAME_CHARACTERS ALPHANUMERICS "._-"
#define SUGGESTION_BYTES_MAX 64

int volume_name_check(const char *name, struct fault *fault)
{
	char shown[URL_SHOWN_SIZE];

	if (strlen(name) >= VOLUME_NAME_SIZE)
		return fault_set(fault, FAULT_USAGE,
				 "a volume's name is at most %d characters; shorten it",
				 VOLUME_NAME_SIZE - 1);
	if (strspn(name, ALPHANUMERICS) == 0 || name[strspn(name, VOLUME_NAME_CHARACTERS)])
		return fault_set(
			fault, FAULT_USAGE,
			"'%s' cannot name a volume; use letters, digits, '.', '_' and '-', "
			"starting with a letter or a digit",
			url_show(name, shown));
	return 0;
}

void volume_name_default(const char *target_name, uint32_t lun, char name[VOLUME_NAME_SIZE])
{
	const size_t room =
		VOLUME_NAME_SIZE - (lun > UINT16_MAX ? sizeof("-4294967295") : sizeof("-65535"));
	const char *colon = strchr(target_name, ':');
	const char *stem = colon && strpbrk(colon, ALPHANUMERICS) ? colon : target_name;

	/* Arrays put what tells their targets apart at the end. */
	if (strlen(stem) > room)
		stem += strlen(stem) - room;
	stem = strpbrk(stem, ALPHANUMERICS);
	text_format(name, VOLUME_NAME_SIZE, "%s-%u", stem ? stem : "lun", lun);
	for (char *at = name; *(at += strspn(at, VOLUME_NAME_CHARACTERS));)
		*at = '-';
}

int iscsi_name_check(const char *name, struct fault *fault)
{
	char printable[ISCSI_NAME_SIZE];

	if (!*name)
		return fault_set(fault, FAULT_USAGE,
				 "the name is empty; give one such as iqn.2026-01.com.example:db");
	if (!text_copy(printable, sizeof(printable), name))
		return fault_set(
			fault, FAULT_USAGE,
			"the name has %zu bytes, and iSCSI allows %d; check what was pasted",
			strlen(name), ISCSI_NAME_SIZE - 1);
	text_make_printable(printable);
	if (strcmp(printable, name) != 0)
		return fault_set(
			fault, FAULT_USAGE,
			"the name '%s' has a control character, or is not UTF-8; type it again",
			printable);
	return 0;
}

static bool is_hex_name(const char *name, const char *type, size_t digits)
{
	return strncmp(name, type, 4) == 0 && strlen(name + 4) == digits &&
	       strspn(name + 4, HEX_DIGITS) == digits;
}

const char *iscsi_name_oddity(const char *name)
{
	if (is_hex_name(name, "eui.", 16) || is_hex_name(name, "naa.", 16) ||
	    is_hex_name(name, "naa.", 32))
		return NULL;
	if (strncmp(name, "iqn.", 4) != 0)
		return "is not of the form iqn.DATE.DOMAIN, eui.HEX or naa.HEX";
	if (strspn(name + 4, DIGITS) != 4 || name[8] != '-' || strspn(name + 9, DIGITS) != 2 ||
	    name[11] != '.')
		return "has no date such as 2026-01 after 'iqn.'";
	if (name[strspn(name, ALPHANUMERICS ".-:")])
		return "has a character other than letters, digits, '.', '-' and ':'";
	if (name[strspn(name, DIGITS LOWER_CASE ".-:")])
		return "has capitals, which some targets compare exactly";
	return NULL;
}

/* udev and multipath put the designator's type first: 3 for NAA and 2 for EUI-64. */
static const char *identity_digits(const char *identity)
{
	static const char *const prefixes[] = {
		"/dev/disk/by-id/", "scsi-", "wwn-", "0x", "naa.", "eui."
	};

	for (size_t i = 0; i < sizeof(prefixes) / sizeof(*prefixes); i++) {
		if (strncasecmp(identity, prefixes[i], strlen(prefixes[i])) == 0)
			identity += strlen(prefixes[i]);
	}
	size_t length = strlen(identity);

	if (length % 2 == 1 && strspn(identity, HEX_DIGITS) == length && strchr("23", identity[0]))
		identity++;
	return identity;
}

bool disk_identity_equal(const char *a, const char *b)
{
	return *a && strcasecmp(identity_digits(a), identity_digits(b)) == 0;
}

static bool same_letter(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, changes and swaps of neighbours count one each. */
static size_t edit_distance(const char *a, const char *b)
{
	size_t cost[SUGGESTION_BYTES_MAX + 1][SUGGESTION_BYTES_MAX + 1];

	/* The names of one array's targets share a long beginning. */
	for (; *a && same_letter(*a, *b); a++)
		b++;
	size_t rows = strnlen(a, SUGGESTION_BYTES_MAX);
	size_t columns = strnlen(b, SUGGESTION_BYTES_MAX);

	for (size_t i = 0; i <= rows; i++) {
		for (size_t j = 0; j <= columns; j++) {
			if (i == 0 || j == 0) {
				cost[i][j] = i + j;
				continue;
			}
			size_t best = cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]);

			best = MIN(best, MIN(cost[i - 1][j], cost[i][j - 1]) + 1);
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = MIN(best, cost[i - 2][j - 2] + 1);
			cost[i][j] = best;
		}
	}
	return cost[rows][columns];
}

void suggestion_consider(struct suggestion *suggestion, const char *candidate)
{
	size_t distance = edit_distance(suggestion->typed, candidate);

	/* An abbreviation, or one word of several, is as good as a slip or two. */
	if (strlen(suggestion->typed) >= 4 && strstr(candidate, suggestion->typed))
		distance = MIN(distance, 2);
	if (!suggestion->nearest || distance < suggestion->distance) {
		suggestion->nearest = candidate;
		suggestion->distance = distance;
	}
}

bool suggestion_is_likely(const struct suggestion *suggestion)
{
	return suggestion->nearest &&
	       suggestion->distance <= MIN(3, (strlen(suggestion->typed) + 2) / 3);
}
