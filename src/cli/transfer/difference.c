/* Finds where two buffers differ. */
#include "difference.h"

#include "base/bytes.h"
#include "medium.h"

enum block_change { BLOCK_SAME, BLOCK_TO_ZEROS, BLOCK_TO_DATA };

static bool are_equal(const uint8_t *one, const uint8_t *other, uint64_t at, uint64_t length)
{
	if (one && other)
		return memcmp(one + at, other + at, length) == 0;
	if (one)
		return is_all_zeros(one + at, length);
	return !other || is_all_zeros(other + at, length);
}

uint64_t difference_first_byte(const uint8_t *one, const uint8_t *other, uint64_t length)
{
	uint64_t at = 0;

	if (are_equal(one, other, 0, length))
		return length;
	while (are_equal(one, other, at, 1))
		at++;
	return at;
}

static uint64_t block_end(const struct compared *compared, uint64_t at)
{
	uint64_t left = compared->block_bytes - (compared->offset + at) % compared->block_bytes;

	return MIN(at + left, compared->length);
}

static enum block_change change_at(const struct compared *compared, uint64_t at)
{
	uint64_t length = block_end(compared, at) - at;

	if (are_equal(compared->wanted, compared->present, at, length))
		return BLOCK_SAME;
	return are_equal(compared->wanted, NULL, at, length) ? BLOCK_TO_ZEROS : BLOCK_TO_DATA;
}

struct difference difference_next(const struct compared *compared, uint64_t from)
{
	enum block_change change = BLOCK_SAME;
	uint64_t at = compared->wanted || compared->present ? from : compared->length;
	uint64_t end;

	while (at < compared->length && (change = change_at(compared, at)) == BLOCK_SAME)
		at = block_end(compared, at);
	end = at;
	while (end < compared->length && change_at(compared, end) == change)
		end = block_end(compared, end);
	return (struct difference){ at, end - at };
}
