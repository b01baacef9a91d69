/*
 * Taking apart what the target sends. Headers and control data go through a small stage; Data-In
 * goes straight to its command's buffer, after its header has been checked.
 */
#include <errno.h>

#include "stream.h"

#define TARGET_FAILURE 0x01 /* a SCSI Response's response code */

enum step { NEEDS_BYTES, HAS_PDU, GOES_ON };

static uint32_t header_bytes(const struct stream *stream)
{
	return ISCSI_BHS_BYTES + (stream->parameters.header_digest ? ISCSI_DIGEST_BYTES : 0);
}

static uint32_t trailer_bytes(const struct stream *stream, uint32_t data_bytes)
{
	bool has_digest = stream->parameters.data_digest && data_bytes > 0;

	return iscsi_padding_bytes(data_bytes) + (has_digest ? ISCSI_DIGEST_BYTES : 0);
}

static uint32_t staged_bytes(const struct stream *stream)
{
	return stream->staged_to - stream->staged_from;
}

static uint32_t whole_pdu_bytes(const struct stream *stream, const uint8_t *bhs)
{
	return header_bytes(stream) + bhs_data_bytes(bhs) +
	       trailer_bytes(stream, bhs_data_bytes(bhs));
}

/* How far the stage may fill with no risk of taking in a byte of Data-In. */
static uint32_t stage_limit(const struct stream *stream)
{
	if (stream->placing)
		return trailer_bytes(stream, bhs_data_bytes(stream->held_bhs)) +
		       header_bytes(stream);
	if (stream->reads_in_flight == 0)
		return sizeof(stream->stage);
	if (staged_bytes(stream) < header_bytes(stream))
		return header_bytes(stream);
	return whole_pdu_bytes(stream, stream->stage) + header_bytes(stream);
}

static uint8_t *next_place(const struct stream *stream)
{
	return stream->placing->buffer + stream->placing->moved_bytes;
}

void tcp_stream_receive_vectors(struct stream *stream, struct iovec vectors[STREAM_RECEIVE_VECTORS])
{
	uint32_t staged = staged_bytes(stream);

	memmove(stream->stage, stream->stage + stream->staged_from, staged);
	stream->staged_from = 0;
	stream->staged_to = staged;
	vectors[0] = (struct iovec){ stream->placing ? next_place(stream) : NULL,
				     stream->unplaced_bytes };
	vectors[1] = (struct iovec){ stream->stage + staged, stage_limit(stream) - staged };
}

void tcp_stream_received(struct stream *stream, size_t bytes)
{
	uint32_t placed = (uint32_t)MIN(bytes, stream->unplaced_bytes);

	if (placed > 0) {
		stream->placing->moved_bytes += placed;
		stream->unplaced_bytes -= placed;
	}
	stream->staged_to += (uint32_t)bytes - placed;
}

static int check_digest(const uint8_t *data, uint32_t data_bytes, const uint8_t *trailer,
			const char *part, struct fault *fault)
{
	uint32_t padding_bytes = iscsi_padding_bytes(data_bytes);
	uint8_t digest[ISCSI_DIGEST_BYTES];

	tcp_stream_digest(data, data_bytes, trailer, padding_bytes, digest);
	if (memcmp(digest, trailer + padding_bytes, sizeof(digest)) == 0)
		return 0;
	return fault_set(
		fault, FAULT_IO,
		"a PDU from the target has a wrong %s digest: it was corrupted on the way; "
		"check the cables and network cards",
		part);
}

static int check_data(const struct stream *stream, const uint8_t *data, uint32_t data_bytes,
		      const uint8_t *trailer, struct fault *fault)
{
	if (!stream->parameters.data_digest || data_bytes == 0)
		return 0;
	return check_digest(data, data_bytes, trailer, "data", fault);
}

static int check_header(struct stream *stream, const uint8_t *bhs, struct fault *fault)
{
	uint32_t most_bytes = bhs_opcode(bhs) == ISCSI_OP_DATA_IN
				      ? stream->parameters.receive_segment_bytes
				      : ISCSI_SEGMENT_BYTES;

	if (!stream->has_heard_iscsi && bhs_opcode(bhs) != ISCSI_OP_LOGIN_RESPONSE)
		return fault_set(
			fault, FAULT_UNREACHABLE,
			"what answers there is not iSCSI over TCP; check the port, and use "
			"iser:// for an iSER portal");
	stream->has_heard_iscsi = true;
	if (stream->parameters.header_digest) {
		int error =
			check_digest(bhs, ISCSI_BHS_BYTES, bhs + ISCSI_BHS_BYTES, "header", fault);
		if (error)
			return error;
	}
	if (bhs_ahs_bytes(bhs) > 0)
		return iscsi_protocol_fault(fault, "it sent an additional header segment");
	if (bhs_data_bytes(bhs) > most_bytes)
		return iscsi_protocol_fault(fault,
					    "it sent %u bytes in one PDU, and the limit is %u",
					    bhs_data_bytes(bhs), most_bytes);
	return 0;
}

/* Returns NULL with a fault. A task that is still being sent cannot be due an answer. */
static struct stream_task *find_task(struct stream *stream, const uint8_t *bhs, struct fault *fault)
{
	uint32_t slot = DATAMOVER_TAG_SLOT(bhs_itt(bhs));

	if (slot >= stream->depth || stream->tasks[slot].itt != bhs_itt(bhs))
		iscsi_protocol_fault(fault, "it answered the tag 0x%08x, which is not in flight",
				     bhs_itt(bhs));
	else if (stream_job_is_busy(&stream->tasks[slot].job))
		iscsi_protocol_fault(fault, "it answered a command before it had all of it");
	else
		return &stream->tasks[slot];
	return NULL;
}

/* We negotiate DataPDUInOrder and DataSequenceInOrder, so counting bytes proves there is no gap. */
static struct stream_task *find_transfer(struct stream *stream, const uint8_t *bhs,
					 enum scsi_direction direction, uint32_t bytes,
					 struct fault *fault)
{
	struct stream_task *task = find_task(stream, bhs, fault);

	if (!task)
		return NULL;
	if (task->direction != direction)
		iscsi_protocol_fault(fault, "it moves data the wrong way for the command");
	else if (get_be32(bhs + BHS_DATA_SN) != task->data_sn++ ||
		 get_be32(bhs + BHS_BUFFER_OFFSET) != task->moved_bytes)
		iscsi_protocol_fault(fault, "it moves data out of order");
	else if (bytes > task->length_bytes - task->moved_bytes)
		iscsi_protocol_fault(fault, "it moves more data than the command has room for");
	else
		return task;
	return NULL;
}

/*
 * Gives out @held_bhs, a SCSI Response. GOOD that claims more data than moved is a failure. Any
 * other status keeps its sense and gets the true residual, since "recovered error" is a success.
 */
static int end_task(struct stream *stream, struct stream_task *task, struct stream_pdu *pdu)
{
	uint8_t *bhs = stream->held_bhs;
	bool underflow = bhs[BHS_FLAGS] & ISCSI_RESIDUAL_UNDERFLOW;
	uint32_t admitted_bytes = underflow ? get_be32(bhs + BHS_RESIDUAL) : 0;
	uint32_t missing_bytes = task->length_bytes - task->moved_bytes;

	if (missing_bytes > admitted_bytes && bhs[BHS_STATUS] == SCSI_GOOD) {
		bhs[BHS_RESPONSE] = TARGET_FAILURE;
	} else if (missing_bytes > admitted_bytes) {
		bhs[BHS_FLAGS] |= ISCSI_RESIDUAL_UNDERFLOW;
		put_be32(bhs + BHS_RESIDUAL, missing_bytes);
	}
	pdu->bhs = bhs;
	task->itt = ISCSI_RESERVED_TAG;
	stream->in_flight--;
	stream->reads_in_flight -= task->direction == SCSI_FROM_TARGET;
	return HAS_PDU;
}

static int start_data_in(struct stream *stream, const uint8_t *bhs, struct fault *fault)
{
	uint32_t bytes = bhs_data_bytes(bhs);
	struct stream_task *task = find_transfer(stream, bhs, SCSI_FROM_TARGET, bytes, fault);

	if (!task)
		return -EIO;
	stream->staged_from += header_bytes(stream);
	/* We read ahead only while no read is in flight, so it cannot have been asked for. */
	if (bytes > 0 && staged_bytes(stream) > 0)
		return iscsi_protocol_fault(fault, "it sent data before it had the command");
	memcpy(stream->held_bhs, bhs, ISCSI_BHS_BYTES);
	stream->placing = task;
	stream->unplaced_bytes = bytes;
	return GOES_ON;
}

static int finish_data_in(struct stream *stream, struct stream_pdu *pdu, struct fault *fault)
{
	struct stream_task *task = stream->placing;
	uint8_t *bhs = stream->held_bhs;
	uint32_t bytes = bhs_data_bytes(bhs);

	if (stream->unplaced_bytes > 0 || staged_bytes(stream) < trailer_bytes(stream, bytes))
		return NEEDS_BYTES;
	int error = check_data(stream, next_place(stream) - bytes, bytes,
			       stream->stage + stream->staged_from, fault);
	if (error)
		return error;
	stream->staged_from += trailer_bytes(stream, bytes);
	stream->placing = NULL;
	if (!(bhs[BHS_FLAGS] & ISCSI_DATA_HAS_STATUS))
		return GOES_ON;

	bhs[BHS_OPCODE] = ISCSI_OP_SCSI_RESPONSE;
	bhs[BHS_FLAGS] &= ISCSI_FINAL | ISCSI_RESIDUAL_OVERFLOW | ISCSI_RESIDUAL_UNDERFLOW;
	bhs[BHS_RESPONSE] = 0;
	bhs_set_data_bytes(bhs, 0);
	*pdu = (struct stream_pdu){ 0 };
	return end_task(stream, task, pdu);
}

static int receive_r2t(struct stream *stream, const uint8_t *bhs, struct fault *fault)
{
	uint32_t bytes = get_be32(bhs + BHS_DESIRED_LENGTH);
	struct stream_task *task = find_transfer(stream, bhs, SCSI_TO_TARGET, bytes, fault);

	if (!task)
		return -EIO;
	if (bytes == 0)
		return iscsi_protocol_fault(fault, "it sent an R2T for no data");
	tcp_stream_queue_burst(stream, task, bhs);
	return GOES_ON;
}

static int receive_staged_pdu(struct stream *stream, struct stream_pdu *pdu, struct fault *fault)
{
	const uint8_t *bhs = stream->stage + stream->staged_from;

	if (staged_bytes(stream) < header_bytes(stream))
		return NEEDS_BYTES;
	int error = check_header(stream, bhs, fault);
	if (error)
		return error;
	if (bhs_opcode(bhs) == ISCSI_OP_DATA_IN)
		return start_data_in(stream, bhs, fault);
	if (staged_bytes(stream) < whole_pdu_bytes(stream, bhs))
		return NEEDS_BYTES;

	*pdu = (struct stream_pdu){ bhs, bhs + header_bytes(stream), bhs_data_bytes(bhs) };
	error = check_data(stream, pdu->data, pdu->data_bytes, pdu->data + pdu->data_bytes, fault);
	if (error)
		return error;
	stream->staged_from += whole_pdu_bytes(stream, bhs);
	if (bhs_opcode(bhs) == ISCSI_OP_R2T)
		return receive_r2t(stream, bhs, fault);
	if (bhs_opcode(bhs) != ISCSI_OP_SCSI_RESPONSE)
		return HAS_PDU;

	struct stream_task *task = find_task(stream, bhs, fault);
	if (!task)
		return -EIO;
	memcpy(stream->held_bhs, bhs, ISCSI_BHS_BYTES);
	return end_task(stream, task, pdu);
}

int tcp_stream_next(struct stream *stream, struct stream_pdu *pdu, struct fault *fault)
{
	int step;

	do
		step = stream->placing ? finish_data_in(stream, pdu, fault)
				       : receive_staged_pdu(stream, pdu, fault);
	while (step == GOES_ON);
	return step;
}
