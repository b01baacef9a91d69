/* Ending a hash in the same way with Nettle 3 and 4. */
#include "base/hash.h"

#include <assert.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <string.h>

void hash_finish(const struct nettle_hash *algorithm, void *context, void *digest, size_t length)
{
	uint8_t whole[SHA512_DIGEST_SIZE];

	assert(length <= algorithm->digest_size && algorithm->digest_size <= sizeof(whole));
#if NETTLE_VERSION_MAJOR >= 4
	algorithm->digest(context, whole);
#else
	algorithm->digest(context, algorithm->digest_size, whole);
#endif
	memcpy(digest, whole, length);
	explicit_bzero(whole, sizeof(whole));
}
