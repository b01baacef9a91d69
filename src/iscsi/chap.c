/* CHAP's arithmetic. */
#include "iscsi/chap.h"

#include <assert.h>
#include <nettle/md5.h>
#include <nettle/memops.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <nettle/sha3.h>
#include <string.h>

#include "base/hash.h"
#include "base/list.h"

static const struct nettle_hash *hash_of(enum chap_algorithm algorithm)
{
	static const struct nettle_hash *const hashes[] = { &nettle_md5, &nettle_sha1,
							    &nettle_sha256, &nettle_sha3_256 };

	assert(algorithm >= CHAP_MD5 && algorithm <= CHAP_SHA3_256);
	return hashes[algorithm - CHAP_MD5];
}

enum chap_algorithm chap_choose_algorithm(const char *list)
{
	static const char *const numbers[] = { "5", "6", "7", "8" };
	int index = key_list_choose(list, numbers, ARRAY_LENGTH(numbers));

	return index < 0 ? CHAP_ANY : (enum chap_algorithm)(CHAP_MD5 + index);
}

size_t chap_digest_bytes(enum chap_algorithm algorithm)
{
	return hash_of(algorithm)->digest_size;
}

bool chap_parse_challenge(const char *identifier, const char *bytes,
			  struct chap_challenge *challenge)
{
	uint32_t number;

	if (!identifier || !bytes || !key_parse_number(identifier, 0, UINT8_MAX, &number))
		return false;
	challenge->identifier = (uint8_t)number;
	challenge->length = key_parse_binary(bytes, challenge->bytes, sizeof(challenge->bytes));
	return challenge->length > 0;
}

bool chap_is_reflection(const struct chap_challenge *ours, const struct chap_challenge *theirs)
{
	return ours->length == theirs->length &&
	       memcmp(ours->bytes, theirs->bytes, ours->length) == 0;
}

void chap_write_challenge(struct key_writer *writer, const struct chap_challenge *challenge)
{
	key_write_number(writer, "CHAP_I", challenge->identifier);
	key_write_binary(writer, "CHAP_C", challenge->bytes, challenge->length);
}

static size_t compute_response(enum chap_algorithm algorithm, const char *secret,
			       const struct chap_challenge *challenge,
			       uint8_t digest[CHAP_DIGEST_BYTES_MAX])
{
	const struct nettle_hash *hash = hash_of(algorithm);
	union {
		struct md5_ctx md5;
		struct sha1_ctx sha1;
		struct sha256_ctx sha256;
		struct sha3_256_ctx sha3;
	} context;

	hash->init(&context);
	hash->update(&context, 1, &challenge->identifier);
	hash->update(&context, strlen(secret), (const uint8_t *)secret);
	hash->update(&context, challenge->length, challenge->bytes);
	hash_finish(hash, &context, digest, hash->digest_size);
	/* Its block buffer still holds the secret. */
	explicit_bzero(&context, sizeof(context));
	return hash->digest_size;
}

void chap_write_response(struct key_writer *writer, enum chap_algorithm algorithm,
			 const struct chap_credentials *credentials,
			 const struct chap_challenge *challenge)
{
	uint8_t digest[CHAP_DIGEST_BYTES_MAX];
	size_t length = compute_response(algorithm, credentials->secret, challenge, digest);

	key_write(writer, "CHAP_N", credentials->user);
	key_write_binary(writer, "CHAP_R", digest, length);
	explicit_bzero(digest, sizeof(digest));
}

bool chap_verify(enum chap_algorithm algorithm, const struct chap_credentials *credentials,
		 const struct chap_challenge *challenge, const char *name, const char *response)
{
	uint8_t expected[CHAP_DIGEST_BYTES_MAX];
	uint8_t given[CHAP_DIGEST_BYTES_MAX];

	if (!name || !response)
		return false;
	size_t length = compute_response(algorithm, credentials->secret, challenge, expected);
	bool is_right = key_parse_binary(response, given, sizeof(given)) == length &&
			memeql_sec(expected, given, length);

	explicit_bzero(expected, sizeof(expected));
	explicit_bzero(given, sizeof(given));
	return is_right && strcmp(name, credentials->user) == 0;
}
