/* iser|iscsi://[user[%secret]@]host[:port][,tag][/target[/lun]][?key=value&...] */
#pragma once

#include <stddef.h>

#include "input/portal.h"
#include "iscsi/settings.h"

#define URL_INPUT_BYTES_MAX 4096
#define URL_TEXT_SIZE (24 + PORTAL_TEXT_SIZE + 3 * ISCSI_NAME_SIZE)
#define URL_SHOWN_SIZE 320
#define URL_NO_LUN (-1)

struct url {
	struct iscsi_settings iscsi; /* no initiator name; no target name for a bare portal */
	struct portal portal;
	int64_t lun; /* or URL_NO_LUN */
};

/*
 * Also takes a bare portal, and a line pasted from iscsiadm; both mean iSER unless the line says
 * "tcp:". Looks up no name, logs a warning for an unknown key, and quotes no secret in a fault.
 */
int url_parse(const char *text, struct url *url, struct fault *fault);

/* Whether @text starts as a URL does, which tells it from a file's name. */
bool url_has_scheme(const char *text);

/* Never has credentials. @target_name may be empty, and @lun URL_NO_LUN. Returns @text. */
const char *url_format(enum transport transport, const struct portal *portal,
		       const char *target_name, int64_t lun, char text[URL_TEXT_SIZE]);

/* A path is a portal, or a URL for one with an alias. That URL may have no credentials. */
int url_parse_path(const char *text, struct portal *portal, struct fault *fault);
const char *url_format_path(const struct portal *portal, char text[URL_TEXT_SIZE]);

/* Overwrites with '*', in place, whatever in @text could be a URL's secret, valid URL or not. */
void url_hide_secrets(char *text);

/* Any argument as a message may quote it: with no secret, nor its length. Returns @shown. */
const char *url_show(const char *text, char shown[URL_SHOWN_SIZE]);
