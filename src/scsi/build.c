/* The commands that the initiator sends to a disk. */
#include "scsi/build.h"

#include "base/bytes.h"

static uint8_t *begin(struct scsi_command *command, enum scsi_opcode opcode,
		      enum scsi_direction direction, void *buffer, uint32_t bytes)
{
	memset(command->cdb, 0, sizeof(command->cdb));
	command->cdb[0] = (uint8_t)opcode;
	command->direction = direction;
	command->buffer = buffer;
	command->length_bytes = bytes;
	return command->cdb;
}

/* Cleared, so that an answer which the target claims and does not write reads as an empty one. */
static uint8_t *ask(struct scsi_command *command, enum scsi_opcode opcode, uint8_t *buffer,
		    uint32_t bytes)
{
	memset(buffer, 0, bytes);
	return begin(command, opcode, SCSI_FROM_TARGET, buffer, bytes);
}

static uint8_t *tell(struct scsi_command *command, enum scsi_opcode opcode, uint8_t *buffer)
{
	memset(buffer, 0, SCSI_PARAMETER_BYTES);
	return begin(command, opcode, SCSI_TO_TARGET, buffer, SCSI_PARAMETER_BYTES);
}

void scsi_build_transfer(struct scsi_command *command, enum scsi_opcode opcode, uint8_t flags,
			 struct scsi_range range, void *buffer, uint32_t bytes)
{
	uint8_t *cdb =
		begin(command, opcode, opcode == SCSI_READ_16 ? SCSI_FROM_TARGET : SCSI_TO_TARGET,
		      buffer, bytes);

	cdb[1] = flags;
	put_be64(cdb + 2, range.lba);
	put_be32(cdb + 10, range.blocks);
}

void scsi_shorten_transfer(struct scsi_command *command)
{
	uint8_t *cdb = command->cdb;
	struct scsi_range range = { get_be64(cdb + 2), get_be32(cdb + 10) };

	if (range.lba + range.blocks - 1 > UINT32_MAX || range.blocks > UINT16_MAX)
		return;
	cdb[0] = cdb[0] == SCSI_READ_16	   ? SCSI_READ_10
		 : cdb[0] == SCSI_WRITE_16 ? SCSI_WRITE_10
					   : SCSI_WRITE_SAME_10;
	memset(cdb + 2, 0, SCSI_CDB_BYTES - 2);
	put_be32(cdb + 2, (uint32_t)range.lba);
	put_be16(cdb + 7, (uint16_t)range.blocks);
}

/* An address and a count of 0 mean the whole disk, whatever its size. */
void scsi_build_flush(struct scsi_command *command, enum scsi_opcode opcode)
{
	begin(command, opcode, SCSI_NO_DATA, NULL, 0);
}

void scsi_build_unmap(struct scsi_command *command, struct scsi_range range, uint8_t *buffer)
{
	put_be16(tell(command, SCSI_UNMAP, buffer) + 7, SCSI_PARAMETER_BYTES);
	put_be16(buffer, SCSI_PARAMETER_BYTES - 2);
	put_be16(buffer + 2, SCSI_PARAMETER_BYTES - 8);
	put_be64(buffer + 8, range.lba);
	put_be32(buffer + 16, range.blocks);
}

void scsi_build_lba_status(struct scsi_command *command, uint64_t lba, uint8_t *buffer)
{
	const uint32_t bytes = 8 + 16 * 64;
	uint8_t *cdb = ask(command, SCSI_SERVICE_ACTION_IN, buffer, bytes);

	cdb[1] = SCSI_ACTION_GET_LBA_STATUS;
	put_be64(cdb + 2, lba);
	put_be32(cdb + 10, bytes);
}

void scsi_build_test_unit_ready(struct scsi_command *command)
{
	begin(command, SCSI_TEST_UNIT_READY, SCSI_NO_DATA, NULL, 0);
}

/* Answered at once. The disk then says that it is becoming ready. */
void scsi_build_start_unit(struct scsi_command *command)
{
	uint8_t *cdb = begin(command, SCSI_START_STOP_UNIT, SCSI_NO_DATA, NULL, 0);

	cdb[1] = 1;
	cdb[4] = 1;
}

void scsi_build_inquiry(struct scsi_command *command, uint8_t *buffer)
{
	const uint16_t bytes = 96;

	put_be16(ask(command, SCSI_INQUIRY, buffer, bytes) + 3, bytes);
}

void scsi_build_vpd(struct scsi_command *command, enum scsi_vpd_page page, uint8_t *buffer)
{
	const uint16_t bytes = SCSI_SHORT_ANSWER_BYTES;
	uint8_t *cdb = ask(command, SCSI_INQUIRY, buffer, bytes);

	cdb[1] = 1;
	cdb[2] = (uint8_t)page;
	put_be16(cdb + 3, bytes);
}

void scsi_build_read_capacity_16(struct scsi_command *command, uint8_t *buffer)
{
	const uint32_t bytes = 32;
	uint8_t *cdb = ask(command, SCSI_SERVICE_ACTION_IN, buffer, bytes);

	cdb[1] = SCSI_ACTION_READ_CAPACITY_16;
	put_be32(cdb + 10, bytes);
}

void scsi_build_read_capacity_10(struct scsi_command *command, uint8_t *buffer)
{
	ask(command, SCSI_READ_CAPACITY_10, buffer, 8);
}

void scsi_build_caching_mode(struct scsi_command *command, uint8_t *buffer)
{
	const uint8_t bytes = 192;
	uint8_t *cdb = ask(command, SCSI_MODE_SENSE_6, buffer, bytes);

	cdb[2] = SCSI_MODE_PAGE_CACHING;
	cdb[4] = bytes;
}

void scsi_build_caching_mode_10(struct scsi_command *command, uint8_t *buffer)
{
	const uint16_t bytes = 192;
	uint8_t *cdb = ask(command, SCSI_MODE_SENSE_10, buffer, bytes);

	cdb[2] = SCSI_MODE_PAGE_CACHING;
	put_be16(cdb + 7, bytes);
}

void scsi_build_port_groups(struct scsi_command *command, uint8_t *buffer)
{
	uint8_t *cdb = ask(command, SCSI_MAINTENANCE_IN, buffer, SCSI_SHORT_ANSWER_BYTES);

	cdb[1] = SCSI_ACTION_REPORT_PORT_GROUPS;
	put_be32(cdb + 6, SCSI_SHORT_ANSWER_BYTES);
}

void scsi_build_report_luns(struct scsi_command *command, uint8_t *buffer, uint32_t bytes)
{
	put_be32(ask(command, SCSI_REPORT_LUNS, buffer, bytes) + 6, bytes);
}

void scsi_build_reserve_in(struct scsi_command *command, enum scsi_reserve_in_action action,
			   uint8_t *buffer)
{
	uint16_t bytes = action == SCSI_RESERVE_READ_RESERVATION ? SCSI_SHORT_ANSWER_BYTES
								 : SCSI_ANSWER_BYTES;
	uint8_t *cdb = ask(command, SCSI_PERSISTENT_RESERVE_IN, buffer, bytes);

	cdb[1] = (uint8_t)action;
	put_be16(cdb + 7, bytes);
}

void scsi_build_reserve_out(struct scsi_command *command, enum scsi_reserve_out_action action,
			    uint64_t key, uint64_t action_key, uint8_t *buffer)
{
	uint8_t *cdb = tell(command, SCSI_PERSISTENT_RESERVE_OUT, buffer);

	cdb[1] = (uint8_t)action;
	cdb[2] = SCSI_RESERVATION_WRITE_EXCLUSIVE_REGISTRANTS;
	put_be32(cdb + 5, SCSI_PARAMETER_BYTES);
	put_be64(buffer, key);
	put_be64(buffer + 8, action_key);
}

void scsi_build_persist_reservations(struct scsi_command *command)
{
	((uint8_t *)command->buffer)[20] |= 1;
}
