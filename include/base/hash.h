/* Ending a hash in the same way with Nettle 3 and 4. */
#pragma once

#include <nettle/nettle-meta.h>

/* Writes the first @length bytes of the digest, which has at least that many. */
void hash_finish(const struct nettle_hash *algorithm, void *context, void *digest, size_t length);
