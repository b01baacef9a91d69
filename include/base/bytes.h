/* Big-endian wire fields at any alignment, and the units that sizes are written in. */
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h> /* MIN, MAX, roundup and howmany */

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

static inline uint16_t get_be16(const uint8_t *field)
{
	return (uint16_t)(field[0] << 8 | field[1]);
}

static inline uint32_t get_be24(const uint8_t *field)
{
	return (uint32_t)field[0] << 16 | get_be16(field + 1);
}

static inline uint32_t get_be32(const uint8_t *field)
{
	uint32_t value;

	memcpy(&value, field, sizeof(value));
	return be32toh(value);
}

static inline uint64_t get_be64(const uint8_t *field)
{
	uint64_t value;

	memcpy(&value, field, sizeof(value));
	return be64toh(value);
}

static inline void put_be16(uint8_t *field, uint16_t value)
{
	field[0] = (uint8_t)(value >> 8);
	field[1] = (uint8_t)value;
}

static inline void put_be24(uint8_t *field, uint32_t value)
{
	field[0] = (uint8_t)(value >> 16);
	put_be16(field + 1, (uint16_t)value);
}

static inline void put_be32(uint8_t *field, uint32_t value)
{
	value = htobe32(value);
	memcpy(field, &value, sizeof(value));
}

static inline void put_be64(uint8_t *field, uint64_t value)
{
	value = htobe64(value);
	memcpy(field, &value, sizeof(value));
}

static inline bool is_all_zeros(const uint8_t *data, size_t length)
{
	return length == 0 || (data[0] == 0 && memcmp(data, data + 1, length - 1) == 0);
}
