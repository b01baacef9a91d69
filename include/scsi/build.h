/*
 * The commands that the initiator sends to a disk. Each sets all of @command but its LUN. Those
 * that carry parameters write them into @buffer.
 */
#pragma once

#include "scsi/codes.h"
#include "scsi/command.h"

/* The length that every question but REPORT LUNS asks for at the most. */
#define SCSI_ANSWER_BYTES 4096U
/*
 * LIO sends all the bytes that were asked for. This many fit any MTU, so that a disk opens even
 * where large packets are lost, and `doctor` gets as far as the read that shows it.
 */
#define SCSI_SHORT_ANSWER_BYTES 1024U
#define SCSI_PARAMETER_BYTES 24U

struct scsi_range {
	uint64_t lba;
	uint32_t blocks;
};

/* @opcode is READ 16, WRITE 16 or WRITE SAME 16, and @flags is byte 1 of the CDB. */
void scsi_build_transfer(struct scsi_command *command, enum scsi_opcode opcode, uint8_t flags,
			 struct scsi_range range, void *buffer, uint32_t bytes);
/* Turns such a command into its 10-byte form, if its range fits that. */
void scsi_shorten_transfer(struct scsi_command *command);
/* @opcode is either SYNCHRONIZE CACHE. */
void scsi_build_flush(struct scsi_command *command, enum scsi_opcode opcode);
void scsi_build_unmap(struct scsi_command *command, struct scsi_range range, uint8_t *buffer);
void scsi_build_lba_status(struct scsi_command *command, uint64_t lba, uint8_t *buffer);

void scsi_build_test_unit_ready(struct scsi_command *command);
void scsi_build_start_unit(struct scsi_command *command);
void scsi_build_inquiry(struct scsi_command *command, uint8_t *buffer);
void scsi_build_vpd(struct scsi_command *command, enum scsi_vpd_page page, uint8_t *buffer);
void scsi_build_read_capacity_16(struct scsi_command *command, uint8_t *buffer);
void scsi_build_read_capacity_10(struct scsi_command *command, uint8_t *buffer);
void scsi_build_caching_mode(struct scsi_command *command, uint8_t *buffer);
void scsi_build_caching_mode_10(struct scsi_command *command, uint8_t *buffer);
void scsi_build_port_groups(struct scsi_command *command, uint8_t *buffer);
void scsi_build_report_luns(struct scsi_command *command, uint8_t *buffer, uint32_t bytes);

void scsi_build_reserve_in(struct scsi_command *command, enum scsi_reserve_in_action action,
			   uint8_t *buffer);
/* Of type Write Exclusive, Registrants Only. */
void scsi_build_reserve_out(struct scsi_command *command, enum scsi_reserve_out_action action,
			    uint64_t key, uint64_t action_key, uint8_t *buffer);
/* Has a registration ask the target to keep all through a loss of power (APTPL). */
void scsi_build_persist_reservations(struct scsi_command *command);
