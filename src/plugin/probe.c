/* Telling a blank disk from one that holds something. */
#include <blkid.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/text.h"
#include "filesystem.h"

/* Formats keep their headers at the ends. Reading all of a large LUN would take hours. */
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

static int check_zeros(int fd, uint64_t offset, uint64_t end, uint8_t *chunk, struct fault *fault)
{
	while (offset < end) {
		ssize_t got = pread(fd, chunk, MIN(end - offset, CHUNK_BYTES), (off_t)offset);

		if (got <= 0)
			return unreadable(fault, got ? strerror(errno) : "it ends early");
		if (chunk[0] || memcmp(chunk, chunk + 1, (size_t)got - 1) != 0) {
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
static int check_blank(int fd, struct fault *fault)
{
	off_t end = lseek(fd, 0, SEEK_END);
	uint64_t size = (uint64_t)end;
	uint8_t *chunk;
	int error;

	if (end <= 0)
		return unreadable(fault, "it has no size");
	chunk = malloc(CHUNK_BYTES);
	if (!chunk)
		return fault_out_of_memory(fault);
	error = check_zeros(fd, 0, MIN(size, END_BYTES), chunk, fault);
	for (unsigned int i = 0; i < SAMPLES && !error; i++) {
		uint64_t offset = size / SAMPLES * i;

		error = check_zeros(fd, offset, MIN(size, offset + SAMPLE_BYTES), chunk, fault);
	}
	if (!error)
		error = check_zeros(fd, size - MIN(size, END_BYTES), size, chunk, fault);
	free(chunk);
	return error;
}

static const char *look_up(blkid_probe probe, const char *name)
{
	const char *value = "";

	blkid_probe_lookup_value(probe, name, &value, NULL);
	return value;
}

static int judge(blkid_probe probe, int fd, char type[FILESYSTEM_TYPE_SIZE], struct fault *fault)
{
	enum { AMBIVALENT = -2, FOUND = 0, NOTHING = 1 };
	int result;

	blkid_probe_set_superblocks_flags(probe, BLKID_SUBLKS_TYPE | BLKID_SUBLKS_USAGE);
	blkid_probe_enable_partitions(probe, true);
	result = blkid_do_safeprobe(probe);
	if (result == NOTHING)
		return check_blank(fd, fault);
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
	int error, fd = open(device, O_RDONLY | O_CLOEXEC);
	blkid_probe probe;

	*type = '\0';
	if (fd < 0)
		return unreadable(fault, strerror(errno));
	probe = blkid_new_probe();
	if (!probe || blkid_probe_set_device(probe, fd, 0, 0))
		error = unreadable(fault, strerror(errno));
	else
		error = judge(probe, fd, type, fault);
	blkid_free_probe(probe);
	close(fd);
	return error;
}
