/* DDP's rules for tagged and untagged buffers, and RDMAP's for reads and invalidation. */
#include "placement.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "ring.h"

/* Sinks are checked against the oldest read alone, so they need no place in the key table. */
#define READ_SINK_KEY_BIT 0x80000000U

int placement_init(struct placement *placement, uint32_t receive_depth, uint32_t key_slots)
{
	*placement = (struct placement){
		.receive_mask = ring_mask(receive_depth),
		.send_msn = 1,
		.read_request_msn = 1,
	};
	placement->receives = calloc(placement->receive_mask + 1, sizeof(*placement->receives));
	if (!placement->receives)
		return -ENOMEM;
	return key_table_init(&placement->keys, key_slots);
}

void placement_fini(struct placement *placement)
{
	key_table_fini(&placement->keys);
	free(placement->receives);
}

void placement_post_receive(struct placement *placement, void *buffer, uint32_t bytes)
{
	assert(placement->receives_posted - placement->receives_taken <= placement->receive_mask);
	placement->receives[placement->receives_posted++ & placement->receive_mask] =
		(struct placement_buffer){ buffer, bytes };
}

struct remote_buffer placement_expect_read(struct placement *placement, void *buffer,
					   uint32_t bytes)
{
	uint32_t number = placement->reads_expected++;

	assert(number - placement->reads_taken < MPA_READS_MAX);
	placement->reads[number % MPA_READS_MAX] = (struct placement_buffer){ buffer, bytes };
	return (struct remote_buffer){ .key = number | READ_SINK_KEY_BIT };
}

bool placement_may_be_late(const struct placement *placement, const struct fpdu *fpdu)
{
	if (fpdu->opcode != RDMAP_WRITE)
		return false;

	const struct key_slot *slot = key_find(&placement->keys, fpdu->sink.key);

	return slot && slot->written_before_msn && slot->written_before_msn != placement->send_msn;
}

static enum terminate_code admit_write(struct placement *placement, struct arrival *arrival)
{
	static const enum terminate_code codes[] = {
		[KEY_GRANTED] = TERMINATE_NONE,
		[KEY_UNKNOWN] = TERMINATE_DDP_BAD_KEY,
		[KEY_NO_RIGHT] = TERMINATE_RDMAP_RIGHTS,
		[KEY_OUT_OF_BOUNDS] = TERMINATE_DDP_BOUNDS,
	};
	const struct fpdu *fpdu = &arrival->fpdu;
	struct key_slot *slot;

	/* RFC 5041 forbids checking the key of an empty one. */
	if (!fpdu->payload_bytes)
		return TERMINATE_NONE;

	enum key_verdict verdict = key_check(&placement->keys, fpdu->sink, fpdu->payload_bytes,
					     REMOTE_ACCESS_WRITE, &slot, &arrival->place);

	if (verdict == KEY_GRANTED)
		slot->written_before_msn = placement->send_msn;
	return codes[verdict];
}

/* A response must fill its buffer exactly and in order, or stale bytes would pass for data. */
static enum terminate_code admit_read_response(struct placement *placement, struct arrival *arrival)
{
	const struct fpdu *fpdu = &arrival->fpdu;

	if (placement->reads_taken == placement->reads_expected)
		return TERMINATE_RDMAP_OPCODE;

	const struct placement_buffer *read =
		&placement->reads[placement->reads_taken % MPA_READS_MAX];
	uint32_t missing = read->length - placement->read_offset;

	if (fpdu->payload_bytes > missing || (fpdu->last && fpdu->payload_bytes != missing))
		return TERMINATE_DDP_BOUNDS;
	if (fpdu->payload_bytes) {
		if (fpdu->sink.key != (placement->reads_taken | READ_SINK_KEY_BIT))
			return TERMINATE_DDP_BAD_KEY;
		if (fpdu->sink.address != placement->read_offset)
			return TERMINATE_DDP_BOUNDS;
		arrival->place = read->bytes + placement->read_offset;
	}
	placement->read_offset = fpdu->last ? 0 : placement->read_offset + fpdu->payload_bytes;
	placement->reads_taken += fpdu->last;
	return TERMINATE_NONE;
}

/* Its key is checked when it is served, after the Sends ahead of it have had their effect. */
static enum terminate_code admit_read_request(struct placement *placement, const struct fpdu *fpdu)
{
	if (fpdu->msn != placement->read_request_msn)
		return TERMINATE_DDP_SEQUENCE;
	if (fpdu->offset)
		return TERMINATE_DDP_OFFSET;
	placement->read_request_msn++;
	return TERMINATE_NONE;
}

static enum terminate_code admit_ready_signal(struct placement *placement, const struct fpdu *fpdu)
{
	if (fpdu->opcode != RDMAP_SEND || fpdu->payload_bytes || !fpdu->last)
		return TERMINATE_MPA_NO_READY_SIGNAL;
	placement->first_send_is_ready_signal = false;
	placement->send_msn++;
	return TERMINATE_NONE;
}

static enum terminate_code admit_send(struct placement *placement, struct arrival *arrival)
{
	const struct fpdu *fpdu = &arrival->fpdu;

	if (fpdu->msn != placement->send_msn)
		return TERMINATE_DDP_SEQUENCE;
	if (fpdu->offset != placement->send_offset)
		return TERMINATE_DDP_OFFSET;
	if (placement->first_send_is_ready_signal)
		return admit_ready_signal(placement, fpdu);
	if (placement->receives_taken == placement->receives_posted)
		return TERMINATE_DDP_NO_BUFFER;

	const struct placement_buffer *receive =
		&placement->receives[placement->receives_taken & placement->receive_mask];

	if (fpdu->payload_bytes > receive->length - fpdu->offset)
		return TERMINATE_DDP_TOO_LONG;
	if (fpdu->last && fpdu->opcode == RDMAP_SEND_INVALIDATE) {
		struct key_slot *slot = key_find(&placement->keys, fpdu->invalidate_key);

		if (!slot)
			return TERMINATE_RDMAP_CANNOT_INVALIDATE;
		slot->valid = false;
	}
	arrival->message = receive->bytes;
	arrival->place = receive->bytes + fpdu->offset;
	placement->send_offset = fpdu->last ? 0 : fpdu->offset + fpdu->payload_bytes;
	placement->send_msn += fpdu->last;
	placement->receives_taken += fpdu->last;
	return TERMINATE_NONE;
}

enum terminate_code placement_admit(struct placement *placement, struct arrival *arrival)
{
	arrival->place = NULL;
	arrival->message = NULL;
	switch (arrival->fpdu.opcode) {
	case RDMAP_WRITE:
		return admit_write(placement, arrival);
	case RDMAP_READ_REQUEST:
		return admit_read_request(placement, &arrival->fpdu);
	case RDMAP_READ_RESPONSE:
		return admit_read_response(placement, arrival);
	case RDMAP_SEND:
	case RDMAP_SEND_INVALIDATE:
	case RDMAP_SEND_SOLICITED:
	case RDMAP_SEND_SOLICITED_INVALIDATE:
		return admit_send(placement, arrival);
	case RDMAP_TERMINATE:
		break;
	}
	if (arrival->fpdu.payload_bytes > sizeof(placement->terminate_payload))
		return TERMINATE_DDP_TOO_LONG;
	arrival->place = placement->terminate_payload;
	return TERMINATE_NONE;
}
