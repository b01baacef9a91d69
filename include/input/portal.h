/* A target's network address, as users type it and as targets report it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"
#include "iscsi/settings.h"

#define PORTAL_DEFAULT_PORT 3260
#define PORTAL_HOST_SIZE 256
#define PORTAL_TEXT_SIZE (PORTAL_HOST_SIZE + 16)
#define PORTAL_GROUP_UNKNOWN (-1)

struct portal {
	char host[PORTAL_HOST_SIZE]; /* a name or an address, with any %zone, without brackets */
	uint16_t port;
	int32_t group_tag; /* 0 to 65535, or PORTAL_GROUP_UNKNOWN */
	/* All zero, unless the disk's target name or LUN differs from the first portal's. */
	struct portal_alias {
		char target_name[ISCSI_NAME_SIZE];
		enum transport transport;
		bool has_lun;
		uint32_t lun;
	} alias;
};

static inline const char *portal_target_name(const struct portal *portal, const char *usual)
{
	return *portal->alias.target_name ? portal->alias.target_name : usual;
}

static inline uint32_t portal_lun(const struct portal *portal, uint32_t usual)
{
	return portal->alias.has_lun ? portal->alias.lun : usual;
}

/* Takes every form in docs/reference/cli.md, where "host,3262" gives a port. Resolves no name. */
int portal_parse(const char *text, struct portal *portal, struct fault *fault);

/* For a TargetAddress value or a URL, where one comma always precedes the tag. Quotes nothing. */
int portal_parse_tagged(const char *text, struct portal *portal, struct fault *fault);

/* "host:port" or "[host]:port". Returns @text. */
const char *portal_format(const struct portal *portal, char text[PORTAL_TEXT_SIZE]);

/* The same address and port, however they are spelt. One address under two tags is one portal. */
bool portal_equal(const struct portal *a, const struct portal *b);
/* That, and the same alias. */
bool portal_is_same_path(const struct portal *a, const struct portal *b);
