/* Ways to write PDUs and key text down in tests, without the product's encoders. */
#pragma once

#include "base/bytes.h"

/* Each pair in the literal ends in "\0"; the literal's own NUL is left out. */
#define TEXT(literal) (const uint8_t *)(literal), (uint32_t)(sizeof(literal) - 1)

/* A header as the RFC draws it: twelve words of 32 bits, of which the last may be left out. */
#define HEADER(...) header_from_words((uint8_t[48]){ 0 }, (const uint32_t[12]){ __VA_ARGS__ })

static inline uint8_t *header_from_words(uint8_t *bhs, const uint32_t *words)
{
	for (size_t word = 0; word < 12; word++)
		put_be32(bhs + 4 * word, words[word]);
	return bhs;
}
