/* Telling a blank disk from one that holds something. */
#include <blkid.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "filesystem/filesystem.h"

/* Formats keep their headers at the ends. */
#define END_BYTES (4 * MIB)
#define SAMPLES 128U
#define SAMPLE_BYTES (32 * KIB)
#define CHUNK_BYTES MIB

#define NEVER_FORMATTED \
	"; it is left as it is. To use it, make a filesystem on the whole LUN yourself"

static int unreadable(struct fault *fault, const char *cause)
{
	return fault_set(fault, FAULT_IO, "cannot read the LUN: %s; it is left as it is", cause);
}

struct reader {
	int fd;
	uint64_t size;
	uint8_t *chunk;
};

/* Close it even on an error. */
static int reader_open(struct reader *reader, const char *device, struct fault *fault)
{
	*reader = (struct reader){ .fd = open(device, O_RDONLY | O_CLOEXEC) };
	if (reader->fd < 0)
		return unreadable(fault, strerror(errno));

	off_t end = lseek(reader->fd, 0, SEEK_END);

	if (end <= 0)
		return unreadable(fault, "it has no size");
	reader->size = (uint64_t)end;
	reader->chunk = malloc(CHUNK_BYTES);
	return reader->chunk ? 0 : fault_out_of_memory(fault);
}

static void reader_close(struct reader *reader)
{
	free(reader->chunk);
	if (reader->fd >= 0)
		close(reader->fd);
}

static int check_zeros(const struct reader *reader, uint64_t offset, uint64_t length,
		       struct fault *fault)
{
	uint64_t end = MIN(offset + length, reader->size);
	uint8_t *chunk = reader->chunk;

	while (offset < end) {
		ssize_t got =
			pread(reader->fd, chunk, MIN(end - offset, CHUNK_BYTES), (off_t)offset);

		if (got <= 0)
			return unreadable(fault, got ? strerror(errno) : "it ends early");
		if (!is_all_zeros(chunk, (size_t)got)) {
			while (!*chunk++)
				offset++;
			return fault_set(
				fault, FAULT_IN_USE,
				"the LUN holds data of an unknown kind at byte %ju" NEVER_FORMATTED,
				(uintmax_t)offset);
		}
		offset += (uint64_t)got;
	}
	return 0;
}

/* libblkid finds nothing in what it does not know, and in some of what it cannot read. */
static int check_samples(const struct reader *reader, struct fault *fault)
{
	int error = check_zeros(reader, 0, END_BYTES, fault);

	for (unsigned int i = 0; i < SAMPLES && !error; i++)
		error = check_zeros(reader, reader->size / SAMPLES * i, SAMPLE_BYTES, fault);
	return error ? error
		     : check_zeros(reader, reader->size - MIN(reader->size, END_BYTES), END_BYTES,
				   fault);
}

/* A step is at least a chunk long and costs at least that, however finely the map is cut. */
int filesystem_check_blank(const char *device, struct blank_check *check, struct fault *fault)
{
	uint64_t offset = 0, budget_bytes = check->budget_bytes;
	struct reader reader;
	int error = reader_open(&reader, device, fault);

	while (!error && offset < reader.size && budget_bytes > 0) {
		bool is_hole = false;
		uint64_t length = check->find_extent(check->context, offset, &is_hole);

		is_hole &= length >= CHUNK_BYTES;
		length = MIN(MAX(length, CHUNK_BYTES), reader.size - offset);
		if (!is_hole) {
			length = MIN(length, budget_bytes);
			error = check_zeros(&reader, offset, length, fault);
		}
		budget_bytes -= MIN(is_hole ? CHUNK_BYTES : length, budget_bytes);
		offset += length;
	}
	check->unseen_bytes = reader.size - offset;
	reader_close(&reader);
	return error;
}

static const char *look_up(blkid_probe probe, const char *name)
{
	const char *value = "";

	blkid_probe_lookup_value(probe, name, &value, NULL);
	return value;
}

static int judge(blkid_probe probe, const struct reader *reader, char type[FILESYSTEM_TYPE_SIZE],
		 struct fault *fault)
{
	enum { AMBIVALENT = -2, FOUND = 0, NOTHING = 1 };
	int result;

	blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE);
	blkid_probe_enable_partitions(probe, true);
	result = blkid_do_safeprobe(probe);
	if (result == NOTHING) {
		int error = check_samples(reader, fault);

		return error && fault->kind == FAULT_IN_USE ? FILESYSTEM_UNKNOWN_DATA : error;
	}
	if (result == AMBIVALENT)
		return fault_set(
			fault, FAULT_IN_USE,
			"the LUN holds several signatures, which wipefs lists" NEVER_FORMATTED);
	if (result != FOUND)
		return unreadable(fault, strerror(errno));
	if (*look_up(probe, "PTTYPE"))
		return fault_set(fault, FAULT_IN_USE,
				 "the LUN holds a %s partition table" NEVER_FORMATTED,
				 look_up(probe, "PTTYPE"));
	if (strcmp(look_up(probe, "USAGE"), "filesystem") != 0)
		return fault_set(fault, FAULT_IN_USE,
				 "the LUN holds %s, which is no filesystem" NEVER_FORMATTED,
				 look_up(probe, "TYPE"));
	text_copy(type, FILESYSTEM_TYPE_SIZE, look_up(probe, "TYPE"));
	return 0;
}

int filesystem_probe(const char *device, char type[FILESYSTEM_TYPE_SIZE], struct fault *fault)
{
	struct reader reader;
	int error = reader_open(&reader, device, fault);
	blkid_probe probe = error ? NULL : blkid_new_probe();

	*type = '\0';
	if (!error && (!probe || blkid_probe_set_device(probe, reader.fd, 0, 0)))
		error = unreadable(fault, strerror(errno));
	else if (!error)
		error = judge(probe, &reader, type, fault);
	blkid_free_probe(probe);
	reader_close(&reader);
	return error;
}
