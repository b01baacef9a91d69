/* libFuzzer's entry points. $FUZZ_HARNESS chooses the harness, and $FUZZ_SEEDS gets its seeds. */
#include "fuzz.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "iscsi/pdu.h"
#include "iser/header.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

static const struct harness *const harnesses[] = {
	&harness_initiator, &harness_tcp, &harness_iwarp, &harness_target,
	&harness_scsi,	    &harness_nbd, &harness_text,  &harness_vhost,
};

static const struct harness *chosen;
static uint8_t seed[64 * KIB];
static size_t seed_length;
static bool reached_depth;
static char directory[] = "/dev/shm/iser-fuzz.XXXXXX";

struct input input_take(struct input *input, size_t length)
{
	struct input part = { input->bytes, MIN(length, input->length) };

	input->bytes += part.length;
	input->length -= part.length;
	return part;
}

uint8_t input_byte(struct input *input)
{
	return input->length > 0 ? *input_take(input, 1).bytes : 0;
}

struct input input_record(struct input *input)
{
	size_t length = (size_t)input_byte(input) << 8;

	length |= input_byte(input);
	return input_take(input, length);
}

void seed_bytes(const void *bytes, size_t length)
{
	assert(length <= sizeof(seed) - seed_length);
	if (length > 0)
		memcpy(seed + seed_length, bytes, length);
	seed_length += length;
}

void seed_byte(unsigned int byte)
{
	seed_bytes(&(uint8_t){ byte }, 1);
}

static void seed_record_length(size_t length)
{
	seed_byte(length >> 8);
	seed_byte(length);
}

void seed_record(const void *bytes, size_t length)
{
	seed_record_length(length);
	seed_bytes(bytes, length);
}

void seed_iser_pdu(const uint8_t *bhs, const void *data, uint32_t data_bytes)
{
	struct iser_header keys = { .read_valid = bhs_opcode(bhs) == ISCSI_OP_SCSI_COMMAND,
				    .write_valid = bhs_opcode(bhs) == ISCSI_OP_SCSI_COMMAND };
	uint8_t headers[ISER_PDU_HEADERS_BYTES];

	iser_header_encode(headers, &keys);
	memcpy(headers + ISER_HEADER_BYTES, bhs, ISCSI_BHS_BYTES);
	bhs_set_data_bytes(headers + ISER_HEADER_BYTES, data_bytes);
	seed_record_length(sizeof(headers) + data_bytes);
	seed_bytes(headers, sizeof(headers));
	seed_bytes(data, data_bytes);
}

void fuzz_reached_depth(void)
{
	reached_depth = true;
}

/* A seed that the code has outgrown would leave all behind it unfuzzed, and nobody would know. */
void seed_finish(void)
{
	static unsigned int count;
	char path[PATH_MAX];

	text_format(path, sizeof(path), "%s/seed-%u", getenv("FUZZ_SEEDS"), count++);
	FILE *file = fopen(path, "we");
	assert(file);
	fwrite(seed, 1, seed_length, file);
	fclose(file);

	reached_depth = false;
	LLVMFuzzerTestOneInput(seed, seed_length);
	if (!reached_depth) {
		printf("%s is no longer accepted\n", path);
		exit(EXIT_FAILURE);
	}
	seed_length = 0;
}

void fuzz_touch(const void *bytes, size_t length)
{
	static uint8_t sink[4096];

	for (size_t done = 0; done < length; done += sizeof(sink))
		memcpy(sink, (const uint8_t *)bytes + done, MIN(sizeof(sink), length - done));
	__asm__ volatile("" : : "r"(sink) : "memory");
}

void fuzz_check_printable(const char *text)
{
	for (; *text; text++)
		assert((uint8_t)*text >= ' ' && *text != '\177');
}

void fuzz_check_fault(const struct fault *fault)
{
	assert(fault->kind != FAULT_NONE && fault->text[0]);
	fuzz_check_printable(fault->text);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

static void remove_directory(void)
{
	nftw(directory, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

const char *fuzz_directory(void)
{
	static bool exists;

	if (!exists) {
		exists = mkdtemp(directory);
		assert(exists);
		atexit(remove_directory);
	}
	return directory;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_HARNESS");

	for (size_t i = 0; i < ARRAY_LENGTH(harnesses); i++)
		if (!name)
			puts(harnesses[i]->name);
		else if (strcmp(name, harnesses[i]->name) == 0)
			chosen = harnesses[i];
	if (!chosen)
		exit(name ? EXIT_FAILURE : EXIT_SUCCESS);
	if (getenv("FUZZ_SEEDS"))
		chosen->make_seeds();
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length)
{
	chosen->run((struct input){ bytes, length });
	return 0;
}
