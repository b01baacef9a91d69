/* The text of a SendTargets reply (RFC 7143, appendix C). */
#pragma once

#include "pool/discovery.h"

#define DISCOVERY_TEXT_BYTES_MAX (1U << 20)
#define DISCOVERY_TARGETS_MAX 4096U

/* Entries that cannot be used are skipped with a note in the log. On an error @result is empty. */
int discovery_reply_parse(const void *text, size_t bytes, const struct portal *asked,
			  struct discovery_result *result, struct fault *fault);
