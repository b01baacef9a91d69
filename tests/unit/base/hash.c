/* Digests, by which stored marks and devices are found, and random numbers. */
#include "base/hash.h"

#include <criterion/criterion.h>
#include <nettle/sha2.h>

#include "base/random.h"

/* The digest of "abc" is from FIPS 180. */
Test(hash, a_short_digest_is_the_start_of_the_whole_one)
{
	uint8_t digest[9] = { [8] = 0x55 };
	struct sha256_ctx context;

	sha256_init(&context);
	sha256_update(&context, 3, (const uint8_t *)"abc");
	hash_finish(&nettle_sha256, &context, digest, 8);
	cr_assert_arr_eq(digest, "\xba\x78\x16\xbf\x8f\x01\xcf\xea\x55", sizeof(digest));
}

Test(random, every_number_below_the_limit_comes_up_and_no_other)
{
	unsigned int seen = 0;

	for (int i = 0; i < 1000; i++)
		seen |= 1U << random_below(5);
	cr_assert_eq(seen, 0x1f);
}
