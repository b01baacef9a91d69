/* Finding the scheme and the secrets in text that may be a URL, valid or not. */
#include "url_text.h"

#include <string.h>
#include <strings.h>

#include "base/list.h"
#include "base/text.h"
#include "input/url.h"

static const char *const query_keys[] = {
	"target_user", TARGET_PASSWORD, "auth", "header_digest", "data_digest", "iser",
};

char *url_after_scheme(char *text)
{
	char *end = text + strcspn(text, ":/%@");

	return text_starts_with(end, SCHEME_END) ? end + strlen(SCHEME_END) : text;
}

bool url_has_scheme(const char *text)
{
	text += strspn(text, " \t");
	return strncasecmp(text, "iser:/", 6) == 0 || strncasecmp(text, "iscsi:/", 7) == 0;
}

static bool starts_with_query_key(const char *text)
{
	size_t length = strcspn(text, "=&");

	for (size_t i = 0; i < ARRAY_LENGTH(query_keys); i++) {
		if (strlen(query_keys[i]) == length && strncmp(text, query_keys[i], length) == 0)
			return true;
	}
	return false;
}

/*
 * Credentials are not encoded, so a secret may hold '@', '/' and '?'. They end at the last '@'
 * before the known keys, whose values may hold one too.
 */
static char *find_last_at(char *text)
{
	char *end = NULL;

	for (char *at = text; *at; at++) {
		if ((*at == '?' || *at == '&') && starts_with_query_key(at + 1))
			break;
		if (*at == '@')
			end = at;
	}
	return end;
}

/* A user's name has no '/', so after one an '@' is part of the target's name. */
char *url_find_credentials_end(char *text)
{
	return text[strcspn(text, "/%:@")] == '/' ? NULL : find_last_at(text);
}

/* A user may be an iSCSI name, with colons, so '%' goes first. */
char *url_find_secret(char *text, const char *end)
{
	char *separator = memchr(text, '%', (size_t)(end - text));

	if (!separator)
		separator = memchr(text, ':', (size_t)(end - text));
	return separator ? separator + 1 : NULL;
}

void url_hide_secrets(char *text)
{
	char *start = url_after_scheme(text);
	char *end = find_last_at(start); /* any, since the scheme may be mistyped */
	char *secret = end ? url_find_secret(start, end) : NULL;

	/* The '@' may have been left out. In an IPv6 address a '%' follows two colons. */
	if (!end && start != text && start[strcspn(start, "%/:")] == '%') {
		secret = strchr(start, '%') + 1;
		end = strchrnul(secret, '/');
	}
	if (secret)
		memset(secret, '*', (size_t)(end - secret));
	for (char *at = text; (at = strcasestr(at, "password="));) {
		at += strlen("password=");
		while (*at && !(*at == '&' && starts_with_query_key(at + 1)))
			*at++ = '*';
	}
}

const char *url_show(const char *text, char shown[URL_SHOWN_SIZE])
{
	char copy[URL_INPUT_BYTES_MAX + 1];
	size_t length = 0;
	const char *at = copy;

	/* Cut short, it may have lost the '@' that shows where a secret is. */
	if (!text_copy(copy, sizeof(copy), text))
		copy[0] = '\0';
	url_hide_secrets(copy);
	while (*at && length < URL_SHOWN_SIZE - sizeof("***...")) {
		if (*at == '*') {
			length += (size_t)(stpcpy(shown + length, "***") - (shown + length));
			at += strspn(at, "*");
		} else {
			shown[length++] = *at++;
		}
	}
	text_copy(shown + length, URL_SHOWN_SIZE - length, *at || (*text && !length) ? "..." : "");
	text_make_printable(shown);
	return shown;
}
