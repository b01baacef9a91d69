/* Telling one disk from another. */
#include "values/disk.h"

#include <ctype.h>
#include <nettle/sha2.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/list.h"
#include "base/text.h"
#include "iscsi/settings.h"
#include "values/known_targets.h"

/* A UUID has more of both. A checksum, a counter or a short name has not. */
#define UNIQUE_SERIAL_LENGTH 16
#define UNIQUE_SERIAL_DIGITS 6

void digest_of(char text[DIGEST_TEXT_SIZE], const char *const *parts, size_t count)
{
	uint8_t digest[DIGEST_TEXT_SIZE / 2];
	struct sha256_ctx hash;

	sha256_init(&hash);
	for (size_t i = 0; i < count; i++)
		sha256_update(&hash, strlen(parts[i]) + 1, (const uint8_t *)parts[i]);
	hash_finish(&nettle_sha256, &hash, digest, sizeof(digest));
	text_from_hex_bytes(text, digest, sizeof(digest));
}

uint64_t digest_number(const char text[DIGEST_TEXT_SIZE])
{
	char start[2 * sizeof(uint64_t) + 1] = "";

	return strtoull(memcpy(start, text, sizeof(start) - 1), NULL, 16);
}

void disk_key(const struct volume_info *info, const char *target_name, uint32_t lun,
	      char key[DIGEST_TEXT_SIZE])
{
	char folded[ISCSI_NAME_SIZE];
	char number[16];
	const char *parts[] = { info->identity.designator, info->identity.serial, folded, number };

	text_copy(folded, sizeof(folded), target_name);
	for (char *letter = folded; *letter; letter++)
		*letter = isascii(*letter) ? (char)tolower(*letter) : *letter;
	text_format(number, sizeof(number), "%u", lun);
	digest_of(key, parts, info->weak_identity ? ARRAY_LENGTH(parts) : 2);
}

bool disk_keys_include(const struct disk_keys *keys, const char *key)
{
	for (unsigned int i = 0; i < keys->count; i++)
		if (!strcmp(keys->keys[i], key))
			return true;
	return false;
}

static int compare_keys(const void *a, const void *b)
{
	return strcmp(a, b);
}

void disk_find_keys(const struct volume_info *info, const struct volume_options *options,
		    struct disk_keys *keys)
{
	const struct target_options *target = &options->target;

	keys->count = 0;
	for (unsigned int i = 0; i < target->portal_count; i++) {
		char *key = keys->keys[keys->count];

		disk_key(info, portal_target_name(&target->portals[i], target->iscsi.target_name),
			 portal_lun(&target->portals[i], options->lun), key);
		keys->count += !disk_keys_include(keys, key);
	}
	qsort(keys->keys, keys->count, sizeof(*keys->keys), compare_keys);
}

/* NAA 3 is assigned locally, and some targets pass off a serial's text as an EUI-64. */
static bool is_registered_name(const char *designator)
{
	if (!strncmp(designator, "naa.", 4))
		return designator[4] && strchr("256", designator[4]);
	if (strncmp(designator, "eui.", 4) != 0)
		return false;
	for (const char *byte = designator + 4; byte[0] && byte[1]; byte += 2)
		if (!strchr("234567", byte[0]) && strncmp(byte, "00", 2) != 0)
			return true;
	return false;
}

static bool looks_random(const char *serial)
{
	unsigned int length = 0, kinds = 0;

	for (const char *digit = serial; *digit; digit++) {
		length += isxdigit((unsigned char)*digit) != 0;
		kinds += isxdigit((unsigned char)*digit) && strchr(serial, *digit) == digit;
	}
	return length >= UNIQUE_SERIAL_LENGTH && kinds >= UNIQUE_SERIAL_DIGITS;
}

bool disk_identity_is_weak(const struct volume_info *info)
{
	return disk_is_anonymous(info) ||
	       !(is_registered_name(info->identity.designator) ||
		 looks_random(info->identity.serial) || disk_has_no_default_identity(info));
}
