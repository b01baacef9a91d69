/* PERSISTENT RESERVE IN: the keys, the reservation, and who is behind them. */
#include "base/text.h"
#include "operation.h"
#include "scsi/codes.h"

#define HEADER_BYTES 8U
#define STATUS_BYTES 24U
/* Persist through power loss: capable, and activated. */
#define PTPL_C 0x01
#define PTPL_A 0x01
/* Four bytes, then the name, ",i,0x", the ISID in hexadecimal and a NUL, padded to 4. */
#define TRANSPORT_ID_BYTES_MAX (4U + ISCSI_NAME_SIZE + 20U)

bool reserve_in_decode(struct request *request)
{
	uint32_t each = request->cdb[1] == SCSI_RESERVE_READ_FULL_STATUS
				? STATUS_BYTES + TRANSPORT_ID_BYTES_MAX
				: 8;

	return request_expect_answer(request, get_be16(request->cdb + 7),
				     HEADER_BYTES + REGISTRATIONS_MAX * each);
}

static size_t put_keys(const struct reservations *reservations, uint8_t *at)
{
	size_t length = 0;

	for (unsigned int i = 0; i < reservations->count; i++) {
		put_be64(at + length, reservations->registrations[i].key);
		length += 8;
	}
	return length;
}

static size_t put_reservation(const struct reservations *reservations, uint8_t *at)
{
	const struct registration *holder = reservations_sole_holder(reservations);

	if (!reservations->type)
		return 0;
	put_be64(at, holder ? holder->key : 0);
	at[13] = reservations->type;
	return 16;
}

static uint32_t put_transport_id(const struct initiator_port *port, uint8_t *at)
{
	enum { ISCSI_PORT_WITH_ISID = 0x45 };
	char isid[2 * ISCSI_ISID_BYTES + 1], *text = (char *)at + 4;
	uint16_t length;

	text_from_hex_bytes(isid, port->isid, ISCSI_ISID_BYTES);
	text_format(text, TRANSPORT_ID_BYTES_MAX - 4, "%s,i,0x%s", port->name, isid);
	length = (uint16_t)roundup(strlen(text) + 1, 4UL);
	at[0] = ISCSI_PORT_WITH_ISID;
	put_be16(at + 2, length);
	return 4U + length;
}

static size_t put_full_status(const struct reservations *reservations, uint8_t *start)
{
	uint8_t *at = start;

	for (unsigned int i = 0; i < reservations->count; i++) {
		const struct registration *each = &reservations->registrations[i];
		uint32_t id_bytes = put_transport_id(&each->port, at + STATUS_BYTES);

		put_be64(at, each->key);
		at[12] = each->is_holder;
		at[13] = each->is_holder ? reservations->type : 0;
		put_be16(at + 18, TARGET_GROUP_TAG);
		put_be32(at + 20, id_bytes);
		at += STATUS_BYTES + id_bytes;
	}
	return (size_t)(at - start);
}

enum request_step reserve_in_start(struct request *request)
{
	/* ALL_TG_PT is taken, there being one target port; all six types are supported. */
	static const uint8_t capabilities[] = { 0, 8, 0x04, 0x80, 0xea, 0x01, 0, 0 };
	const struct reservations *reservations = &request->unit->reservations;
	uint8_t *data = request->buffer;
	size_t length;

	switch (request->cdb[1]) {
	case SCSI_RESERVE_REPORT_CAPABILITIES:
		memcpy(data, capabilities, sizeof(capabilities));
		if (request->unit->reservation_path)
			data[2] |= PTPL_C;
		if (reservations->aptpl)
			data[3] |= PTPL_A;
		return request_answer(request, sizeof(capabilities));
	case SCSI_RESERVE_READ_KEYS:
		length = put_keys(reservations, data + HEADER_BYTES);
		break;
	case SCSI_RESERVE_READ_RESERVATION:
		length = put_reservation(reservations, data + HEADER_BYTES);
		break;
	default:
		length = put_full_status(reservations, data + HEADER_BYTES);
	}
	put_be32(data, reservations->generation);
	put_be32(data + 4, (uint32_t)length);
	return request_answer(request, HEADER_BYTES + length);
}
