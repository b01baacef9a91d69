/* A disk's answers and sense data, into every parser of them. */
#include "fuzz.h"
#include "scsi/answers.h"
#include "scsi/sense.h"
#include "tests/support/wire.h"

#define KEY 7

/* Any other value is the number of a VPD page. */
enum answer_kind { INQUIRY = 1, CAPACITY_16, CAPACITY_10, CACHING, LISTS, SENSE };

static void parse_lists(struct scsi_answer answer)
{
	struct scsi_reservation reservation;
	struct scsi_extent extent;
	uint8_t lun[SCSI_LUN_BYTES];
	uint32_t number;
	char name[16];

	scsi_parse_port_groups(answer, KEY);
	for (size_t index = 0; scsi_parse_lba_status(answer, index, &extent); index++)
		assert(index < answer.length);
	assert(scsi_count_luns(answer) <= answer.length);
	for (size_t index = 0; index < scsi_count_luns(answer); index++)
		if (scsi_parse_lun(answer, index, &number))
			assert(scsi_is_lun_number(number));
	scsi_lists_all_luns(answer);
	scsi_address_like_listed(answer, 300, lun);
	scsi_parse_reservation(answer, &reservation);
	scsi_keys_include(answer, KEY);
	scsi_keys_are_untouched(answer);
	scsi_parse_holder_name(answer, KEY, name, sizeof(name));
	fuzz_check_printable(name);
	if (name[0])
		fuzz_reached_depth();
}

static void parse_sense(struct scsi_answer answer, uint8_t status)
{
	struct scsi_result result = { .status = status,
				      .sense = answer.data,
				      .sense_bytes = answer.length };
	char text[SCSI_RESULT_TEXT_SIZE];
	struct scsi_sense sense;

	if (scsi_result_judge(&result, &sense) == SCSI_ATTENTION)
		fuzz_reached_depth();
	fuzz_check_printable(scsi_result_describe(&result, text));
}

static void parse(struct scsi_disk *disk, uint8_t kind, struct scsi_answer answer,
		  struct input *input)
{
	if (kind == INQUIRY)
		scsi_parse_inquiry(disk, answer);
	else if (kind == CAPACITY_16)
		scsi_parse_capacity_16(disk, answer);
	else if (kind == CAPACITY_10)
		scsi_parse_capacity_10(disk, answer);
	else if (kind == CACHING)
		scsi_parse_caching_mode(disk, answer), scsi_parse_caching_mode_10(disk, answer);
	else if (kind == LISTS)
		parse_lists(answer);
	else if (kind == SENSE)
		parse_sense(answer, input_byte(input));
	else
		scsi_parse_vpd(disk, kind, answer);
}

static void run(struct input input)
{
	struct scsi_disk disk = { 0 };

	while (input.length > 0) {
		uint8_t kind = input_byte(&input);
		struct input record = input_record(&input);
		/* On its own, so that the sanitizer sees a byte beyond it. */
		uint8_t *copy = malloc(MAX(record.length, 1));

		memcpy(copy, record.bytes, record.length);
		parse(&disk, kind, (struct scsi_answer){ copy, record.length }, &input);
		free(copy);
	}
	fuzz_check_printable(disk.vendor);
	fuzz_check_printable(disk.model);
	fuzz_check_printable(disk.serial);
	fuzz_check_printable(disk.designator);

	if (disk.is_disk && disk.blocks > 0 && disk.serial[0] && disk.designator[0])
		fuzz_reached_depth();
}

static void seed_answer(uint8_t kind, const uint8_t *bytes, uint32_t length)
{
	seed_byte(kind);
	seed_record(bytes, length);
}

static void make_seeds(void)
{
	uint8_t sense[SCSI_FIXED_SENSE_BYTES];

	seed_answer(INQUIRY, TEXT("\0\0\6\2\37\20\0\0Vendor  Model           0001"));
	seed_answer(SCSI_VPD_SUPPORTED, TEXT("\0\0\0\3\x80\x83\xb0"));
	seed_answer(SCSI_VPD_SERIAL, TEXT("\0\x80\0\4  s1"));
	seed_answer(SCSI_VPD_DESIGNATORS,
		    HEADER(0x00830020, 0x01030008, 0x50014051, 2, 0x01150004, KEY, 0x02010008,
			   0x41424344, 0x45464748),
		    36);
	seed_answer(SCSI_VPD_BLOCK_LIMITS, HEADER(0x00b0002c, 0, 2048, 0, 0, 8192, 1), 48);
	seed_answer(SCSI_VPD_CHARACTERISTICS, HEADER(0x00b10004, 0x00010000), 8);
	seed_answer(SCSI_VPD_PROVISIONING, HEADER(0x00b20004, 0x00c40000), 8);
	seed_answer(CAPACITY_10, HEADER(1000, 512), 8);
	seed_answer(CAPACITY_16, HEADER(0, 1000, 512, 0x0103c000), 32);
	seed_answer(CACHING, HEADER(0x17001000, 0x08120400), 24);
	seed_finish();

	seed_answer(LISTS, HEADER(16, 0, 0x00010000, 0, 0x412c0000), 24);
	seed_answer(LISTS, HEADER(20, 0, 0, 8, 16, 0x01000000), 24);
	seed_answer(LISTS, HEADER(12, 0x01000000 | KEY, 1, 1), 16);
	seed_answer(LISTS, HEADER(1, 36, 0, KEY, 0, 0x01050000, 1, 12, 0x05000008, 0x69716e2e), 44);
	seed_finish();

	scsi_sense_encode((struct scsi_sense){ .key = SENSE_UNIT_ATTENTION, .code = ASC_LUN_RESET },
			  sense);
	seed_answer(SENSE, sense, sizeof(sense));
	seed_byte(SCSI_CHECK_CONDITION);
	seed_answer(SENSE, HEADER(0x72031100), 8);
	seed_byte(SCSI_CHECK_CONDITION);
	seed_finish();
}

const struct harness harness_scsi = { "scsi", run, make_seeds };
