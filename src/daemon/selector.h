/* Which volumes a user means by a name, a device, a link, a file, a socket or a URL. */
#pragma once

#include "daemon.h"

/* *@result has one element, or with @whole_target one for each LUN if a URL names none. */
int selector_resolve(struct daemon *daemon, const char *text, bool whole_target, json_t **result,
		     struct fault *fault);

int selector_resolve_one(struct daemon *daemon, const char *text, char name[VOLUME_NAME_SIZE],
			 struct fault *fault);
