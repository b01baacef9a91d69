/* Keeping each block's protection information in a file beside the image. */
#include "tuples.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/text.h"

#define HEADER_BYTES 4096U
#define MAGIC "ISERT10P"
#define MAGIC_BYTES 8U
#define VERSION 1U
#define VERSION_AT 8
#define BLOCK_SIZE_AT 12
#define REFERENCE_TAG_AT 4
#define BATCH_BYTES (128 * KIB)
#define BATCH_BLOCKS_MAX 256U

static uint64_t position(uint64_t lba)
{
	return HEADER_BYTES + lba * PROTECTION_BYTES;
}

static int write_header(const struct unit *unit, const char *path, struct fault *fault)
{
	uint8_t header[HEADER_BYTES] = MAGIC;

	if (unit->data.is_device || unit->read_only)
		return fault_set(fault, FAULT_USAGE,
				 "%s: --protection keeps a file beside the image, so it must first "
				 "be given for a writable file",
				 unit->path);
	put_be32(header + VERSION_AT, VERSION);
	put_be32(header + BLOCK_SIZE_AT, unit->block_size);
	return file_replace(path, 0600, header, sizeof(header), fault);
}

static int check_header(struct unit *unit, const char *path, struct fault *fault)
{
	uint8_t header[HEADER_BYTES];

	if (store_read(&unit->tuples, header, sizeof(header), 0) ||
	    memcmp(header, MAGIC, MAGIC_BYTES) != 0)
		return fault_set(fault, FAULT_USAGE,
				 "%s is not a protection file of iser-target; move it away", path);
	if (get_be32(header + VERSION_AT) != VERSION)
		return fault_set(fault, FAULT_USAGE,
				 "%s has format version %u, and this iser-target reads only %u; "
				 "upgrade it",
				 path, get_be32(header + VERSION_AT), VERSION);
	if (get_be32(header + BLOCK_SIZE_AT) != unit->block_size)
		return fault_set(fault, FAULT_USAGE,
				 "%s was made for another block size; give --block-size %u", path,
				 get_be32(header + BLOCK_SIZE_AT));
	return 0;
}

int tuples_open(struct unit *unit, bool create, struct fault *fault)
{
	char path[PATH_MAX + sizeof(TUPLES_SUFFIX)];
	struct store_options options = { .path = path, .read_only = unit->read_only };
	int error = 0;

	text_format(path, sizeof(path), "%s" TUPLES_SUFFIX, unit->path);
	if (access(path, F_OK)) {
		if (!create)
			return 0;
		error = write_header(unit, path, fault);
	}
	if (!error)
		error = store_open(&unit->tuples, &options, fault);
	if (!error)
		error = check_header(unit, path, fault);
	/* It outlived an earlier image of this name. */
	if (!error && unit->data.created && ftruncate(unit->tuples.fd, HEADER_BYTES))
		error = fault_set(fault, FAULT_IO, "cannot empty %s: %s", path, strerror(errno));
	unit->is_protected = !error;
	return error;
}

/* In rising order, so that the file's length says how far an interrupted run got. */
static int generate_from_image(struct unit *unit, uint64_t lba, uint64_t end)
{
	uint8_t data[BATCH_BYTES], tuples[BATCH_BLOCKS_MAX * PROTECTION_BYTES];
	uint32_t size = unit->block_size;
	int error = 0;

	while (!error && (lba = store_next_data(&unit->data, lba * size) / size) < end) {
		uint32_t count = (uint32_t)MIN(end - lba, sizeof(data) / size);

		error = store_read(&unit->data, data, (size_t)count * size, lba * size);
		for (uint32_t i = 0; i < count && !error; i++)
			protection_generate(data + i * size, size, lba + i,
					    tuples + i * PROTECTION_BYTES);
		if (!error)
			error = tuples_write(unit, lba, count, tuples);
		lba += count;
	}
	return error;
}

int tuples_cover(struct unit *unit, uint64_t blocks, struct fault *fault)
{
	uint64_t size_bytes = 0;
	int error = store_size(&unit->tuples, &size_bytes);

	if (!error &&
	    (size_bytes == position(blocks) || (unit->read_only && size_bytes > position(blocks))))
		return 0;
	if (!error && unit->read_only)
		return fault_set(fault, FAULT_USAGE,
				 "%s has outgrown its " TUPLES_SUFFIX
				 " file; serve it writable once to extend that",
				 unit->path);
	if (!error)
		error = generate_from_image(
			unit, (MAX(size_bytes, HEADER_BYTES) - HEADER_BYTES) / PROTECTION_BYTES,
			blocks);
	if (!error && ftruncate(unit->tuples.fd, (off_t)position(blocks)))
		error = -errno;
	if (!error)
		error = store_flush(&unit->tuples);
	if (error)
		return fault_set(fault, FAULT_IO, "cannot bring %s" TUPLES_SUFFIX " up to date: %s",
				 unit->path, strerror(-error));
	return 0;
}

int tuples_read(struct unit *unit, uint64_t lba, uint32_t blocks, uint8_t *tuples)
{
	int error =
		store_read(&unit->tuples, tuples, (size_t)blocks * PROTECTION_BYTES, position(lba));

	/* The guard of a block of zeros is 0, so only its reference tag is missing. */
	for (uint32_t i = 0; i < blocks && !error; i++, tuples += PROTECTION_BYTES) {
		if (!get_be64(tuples))
			put_be32(tuples + REFERENCE_TAG_AT, (uint32_t)(lba + i));
	}
	return error;
}

int tuples_write(struct unit *unit, uint64_t lba, uint32_t blocks, const uint8_t *tuples)
{
	return store_write(&unit->tuples, tuples, (size_t)blocks * PROTECTION_BYTES, position(lba));
}

int tuples_repeat(struct unit *unit, uint64_t lba, uint32_t blocks, const uint8_t *block)
{
	uint8_t first[PROTECTION_BYTES], tuples[BATCH_BLOCKS_MAX][PROTECTION_BYTES];
	int error = 0;

	protection_generate(block, unit->block_size, lba, first);
	for (uint32_t done = 0; done < blocks && !error; done += BATCH_BLOCKS_MAX) {
		uint32_t count = MIN(blocks - done, BATCH_BLOCKS_MAX);

		for (uint32_t i = 0; i < count; i++) {
			memcpy(tuples[i], first, sizeof(first));
			put_be32(tuples[i] + REFERENCE_TAG_AT, (uint32_t)(lba + done + i));
		}
		error = tuples_write(unit, lba + done, count, (const uint8_t *)tuples);
	}
	return error;
}

int tuples_zero(struct unit *unit, uint64_t lba, uint32_t blocks)
{
	return store_zero(&unit->tuples, position(lba), (uint64_t)blocks * PROTECTION_BYTES, true);
}
