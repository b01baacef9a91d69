/*
 * The relay's orders about SCSI:
 *   defer OPCODE    answer the next such command, or `any`, with a deferred error
 *   lack OPCODE     know no such command
 *   refuse OPCODE   find an invalid field in every such command
 *   balk OPCODE     refuse every such command, with no sense code
 *   abort OPCODE    abort every such command
 *   address BYTES   list LUN 1 by these 16 hex digits, and know it by no other address
 *   unlisted        give an empty list of LUNs
 *   narrow          look only at the second byte of a LUN
 *   only LUN        once for each: have no others, not even 0, and list them only to one of these
 *   flat            list the LUNs in flat form, and know them by no other address
 *   stop            need START UNIT, and then take a few commands to become ready
 */
#include "disguise.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "iscsi/pdu.h"
#include "scsi/codes.h"

#define NO_COMMAND (-1)
#define ANY_COMMAND 256
#define UNKNOWN_OPCODE 0xff
#define LUNS 0x4000
#define FLAT 0x40
#define LUN_1 (UINT64_C(1) << 48)
#define COMMANDS_TO_START 2
#define LIST_ENTRY_BYTES 8

enum change { KEEP, EDIT_LIST, DEFERRED, NO_LUN, STOPPED, STARTING, REFUSED, BALKED, ABORTED };

/* In fixed format. */
static const uint8_t senses[][14] = {
	[DEFERRED] = { 0x71, 0, 0x03, [7] = 10, [12] = 0x0c, 0x00 },
	[NO_LUN] = { 0x70, 0, 0x05, [7] = 10, [12] = 0x25, 0x00 },
	[STOPPED] = { 0x70, 0, 0x02, [7] = 10, [12] = 0x04, 0x02 },
	[STARTING] = { 0x70, 0, 0x02, [7] = 10, [12] = 0x04, 0x01 },
	[REFUSED] = { 0x70, 0, 0x05, [7] = 10, [12] = 0x24, 0x00 },
	[BALKED] = { 0x70, 0, 0x05, [7] = 10 },
	[ABORTED] = { 0x70, 0, 0x0b, [7] = 10 },
};

static atomic_int command_to_defer = NO_COMMAND, commands_until_ready;
static atomic_bool lacked[UINT8_MAX + 1], shown[LUNS], hides_luns, is_flat, is_stopped, is_unlisted,
	is_narrow;
static _Atomic enum change failures[UINT8_MAX + 1];
static _Atomic uint64_t odd_address;

bool disguise_obey(const char *order, const char *argument)
{
	uint8_t opcode = (uint8_t)strtol(argument, NULL, 16);

	if (!strcmp(order, "defer"))
		command_to_defer = !strcmp(argument, "any") ? ANY_COMMAND : opcode;
	else if (!strcmp(order, "lack"))
		lacked[opcode] = true;
	else if (!strcmp(order, "refuse"))
		failures[opcode] = REFUSED;
	else if (!strcmp(order, "balk"))
		failures[opcode] = BALKED;
	else if (!strcmp(order, "abort"))
		failures[opcode] = ABORTED;
	else if (!strcmp(order, "address"))
		odd_address = strtoull(argument, NULL, 16);
	else if (!strcmp(order, "unlisted"))
		is_unlisted = true;
	else if (!strcmp(order, "narrow"))
		is_narrow = true;
	else if (!strcmp(order, "only"))
		hides_luns = shown[strtoul(argument, NULL, 10) % LUNS] = true;
	else if (!strcmp(order, "flat"))
		is_flat = true;
	else if (!strcmp(order, "stop"))
		is_stopped = true;
	else
		return false;
	return true;
}

static bool is_to_be_deferred(uint8_t opcode)
{
	int wanted = command_to_defer;

	return (wanted == ANY_COMMAND || wanted == opcode) &&
	       atomic_compare_exchange_strong(&command_to_defer, &wanted, NO_COMMAND);
}

static bool is_hidden(uint16_t address)
{
	return hides_luns && !shown[address % LUNS];
}

static bool is_known(const uint8_t *lun)
{
	if (odd_address && get_be64(lun) == LUN_1)
		return false;
	if (is_flat && get_be16(lun) && (lun[0] & 0xc0) != FLAT)
		return false;
	return !is_hidden(get_be16(lun));
}

static enum change choose_change(const uint8_t *pdu)
{
	uint8_t opcode = pdu[BHS_CDB];

	if (is_to_be_deferred(opcode))
		return DEFERRED;
	if (!is_known(pdu + BHS_LUN))
		return NO_LUN;
	if (failures[opcode])
		return failures[opcode];
	if (opcode == SCSI_REPORT_LUNS)
		return EDIT_LIST;
	if (opcode == SCSI_START_STOP_UNIT && pdu[BHS_CDB + 4] & 1 &&
	    atomic_exchange(&is_stopped, false))
		commands_until_ready = COMMANDS_TO_START;
	if (opcode == SCSI_INQUIRY || opcode == SCSI_START_STOP_UNIT)
		return KEEP;
	if (is_stopped)
		return STOPPED;
	return commands_until_ready > 0 && commands_until_ready-- > 0 ? STARTING : KEEP;
}

/* The target refuses an unknown command, which keeps both sides' sequence numbers right. */
void disguise_command(struct disguise *disguise, uint8_t *pdu)
{
	enum change change = choose_change(pdu);

	disguise->changes[bhs_itt(pdu) % DISGUISE_SLOTS] = (uint8_t)change;
	if (odd_address && get_be64(pdu + BHS_LUN) == odd_address)
		put_be64(pdu + BHS_LUN, LUN_1);
	if (is_narrow)
		pdu[BHS_LUN] = 0;
	if (change >= DEFERRED || lacked[pdu[BHS_CDB]])
		pdu[BHS_CDB] = UNKNOWN_OPCODE;
}

static void edit_list(uint8_t *list, size_t bytes)
{
	size_t end = MIN(bytes, LIST_ENTRY_BYTES + (size_t)get_be32(list));
	size_t kept = LIST_ENTRY_BYTES;

	for (size_t at = kept; at + LIST_ENTRY_BYTES <= end; at += LIST_ENTRY_BYTES) {
		uint16_t address = get_be16(list + at);

		if (is_unlisted || is_hidden(address))
			continue;
		put_be16(list + kept, address);
		list[kept] |= address && is_flat ? FLAT : 0;
		if (odd_address && address == 1)
			put_be64(list + kept, odd_address);
		kept += LIST_ENTRY_BYTES;
	}
	put_be32(list, (uint32_t)(get_be32(list) - (end - kept)));
}

bool disguise_answer(struct disguise *disguise, uint8_t *pdu)
{
	enum change change = disguise->changes[bhs_itt(pdu) % DISGUISE_SLOTS];
	uint8_t *data = pdu + ISCSI_BHS_BYTES;

	if (bhs_opcode(pdu) == ISCSI_OP_DATA_IN && change == EDIT_LIST &&
	    bhs_data_bytes(pdu) >= LIST_ENTRY_BYTES)
		edit_list(data, bhs_data_bytes(pdu));
	if (bhs_opcode(pdu) != ISCSI_OP_SCSI_RESPONSE || change < DEFERRED)
		return false;
	memcpy(data + sizeof(uint16_t), senses[change], sizeof(senses[change]));
	return change == DEFERRED;
}
