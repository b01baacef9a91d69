/* The tests' own FPDU encoder. */
#include "wire.h"

#include <criterion/criterion.h>
#include <string.h>

static uint32_t crc32c(const uint8_t *bytes, size_t length)
{
	uint32_t crc = ~0U;

	for (size_t i = 0; i < length; i++) {
		crc ^= bytes[i];
		for (int bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
	}
	return ~crc;
}

static uint8_t *put(uint8_t *at, uint64_t value, int bytes)
{
	while (bytes--)
		*at++ = (uint8_t)(value >> 8 * bytes);
	return at;
}

/* The DDP header has been written from the third byte of the FPDU up to @at. */
static void finish(struct wire *wire, uint8_t *at, const void *payload, size_t length)
{
	uint8_t *start = wire->bytes + wire->length;

	cr_assert_leq(at + length + 64, wire->bytes + sizeof(wire->bytes));
	if (length)
		memcpy(at, payload, length);
	at += length;
	put(start, at - start - 2, 2);
	while ((at - start) % 4)
		*at++ = 0;
	at = put(at, wire->crc ? __builtin_bswap32(crc32c(start, at - start)) : 0, 4);
	wire->length = at - wire->bytes;
}

void wire_tagged(struct wire *wire, uint16_t control, uint32_t key, uint64_t address,
		 const void *payload, size_t length)
{
	uint8_t *at = put(wire->bytes + wire->length + 2, control, 2);

	finish(wire, put(put(at, key, 4), address, 8), payload, length);
}

void wire_untagged(struct wire *wire, uint16_t control, uint32_t invalidate_key, uint32_t queue,
		   uint32_t msn, uint32_t offset, const void *payload, size_t length)
{
	uint8_t *at = put(wire->bytes + wire->length + 2, control, 2);

	at = put(put(at, invalidate_key, 4), queue, 4);
	finish(wire, put(put(at, msn, 4), offset, 4), payload, length);
}

void wire_send(struct wire *wire, uint32_t msn, const char *text)
{
	wire_untagged(wire, WIRE_SEND, 0, 0, msn, 0, text, strlen(text));
}

void wire_read_request(struct wire *wire, uint32_t msn, uint32_t sink_key, uint64_t sink_address,
		       uint32_t length, uint32_t source_key, uint64_t source_address)
{
	uint8_t body[28];
	uint8_t *at = put(put(put(body, sink_key, 4), sink_address, 8), length, 4);

	put(put(at, source_key, 4), source_address, 8);
	wire_untagged(wire, WIRE_READ_REQUEST, 0, 1, msn, 0, body, sizeof(body));
}
