/* Framing what the initiator sends: payload is pointed at, never copied. */
#include <assert.h>
#include <isa-l/crc.h>

#include "stream.h"

void tcp_stream_init(struct stream *stream, struct stream_task *tasks, uint32_t depth)
{
	stream->depth = depth;
	stream->tasks = tasks;
	list_init(&stream->jobs);
	for (uint32_t slot = 0; slot < depth; slot++)
		tasks[slot] = (struct stream_task){ .itt = ISCSI_RESERVED_TAG };
}

void tcp_stream_digest(const uint8_t *data, uint32_t data_bytes, const uint8_t *padding,
		       uint32_t padding_bytes, uint8_t digest[ISCSI_DIGEST_BYTES])
{
	uint32_t crc = crc32_iscsi((uint8_t *)data, (int)data_bytes, UINT32_MAX);

	if (padding_bytes > 0)
		crc = crc32_iscsi((uint8_t *)padding, (int)padding_bytes, crc);
	crc = htole32(~crc);
	memcpy(digest, &crc, sizeof(crc));
}

/* Returns DATAMOVER_CONTROL_SLOTS if there is none. */
static size_t find_free_control(const struct stream *stream)
{
	size_t slot = 0;

	while (slot < DATAMOVER_CONTROL_SLOTS && stream_job_is_busy(&stream->controls[slot]))
		slot++;
	return slot;
}

bool tcp_stream_has_control_room(const struct stream *stream)
{
	return !stream->text_job && find_free_control(stream) < DATAMOVER_CONTROL_SLOTS;
}

static void queue(struct stream *stream, struct stream_job *job, const uint8_t *bhs,
		  const uint8_t *data, uint32_t data_bytes)
{
	assert(!stream_job_is_busy(job));
	memcpy(job->bhs, bhs, ISCSI_BHS_BYTES);
	job->data = data;
	job->data_bytes = data_bytes;
	list_append(&stream->jobs, &job->node);
	stream->exp_stat_sn = get_be32(bhs + BHS_EXP_STAT_SN);
}

void tcp_stream_queue_control(struct stream *stream, const uint8_t *bhs, const void *data,
			      uint32_t data_bytes)
{
	assert(tcp_stream_has_control_room(stream) && data_bytes <= sizeof(stream->text));
	struct stream_job *job = &stream->controls[find_free_control(stream)];

	if (data_bytes > 0) {
		memcpy(stream->text, data, data_bytes);
		stream->text_job = job;
	}
	queue(stream, job, bhs, stream->text, data_bytes);
}

void tcp_stream_queue_command(struct stream *stream, const uint8_t *bhs,
			      const struct scsi_command *command)
{
	const struct iscsi_parameters *parameters = &stream->parameters;
	struct stream_task *task = &stream->tasks[DATAMOVER_TAG_SLOT(bhs_itt(bhs))];
	uint32_t immediate_most =
		MIN(parameters->first_burst_bytes, parameters->send_segment_bytes);

	assert(task < stream->tasks + stream->depth && task->itt == ISCSI_RESERVED_TAG);
	task->itt = bhs_itt(bhs);
	task->direction = command->direction;
	task->buffer = command->buffer;
	task->length_bytes = command->length_bytes;
	task->data_sn = 0;
	task->moved_bytes = command->direction == SCSI_TO_TARGET && parameters->immediate_data
				    ? MIN(command->length_bytes, immediate_most)
				    : 0;
	stream->in_flight++;
	stream->reads_in_flight += command->direction == SCSI_FROM_TARGET;
	queue(stream, &task->job, bhs, task->buffer, task->moved_bytes);
}

void tcp_stream_queue_burst(struct stream *stream, struct stream_task *task, const uint8_t *r2t)
{
	uint32_t burst_bytes = get_be32(r2t + BHS_DESIRED_LENGTH);
	uint8_t bhs[ISCSI_BHS_BYTES];

	bhs_init(bhs, ISCSI_OP_DATA_OUT, 0, task->itt);
	memcpy(bhs + BHS_LUN, task->job.bhs + BHS_LUN, SCSI_LUN_BYTES);
	put_be32(bhs + BHS_TTT, bhs_ttt(r2t));
	put_be32(bhs + BHS_EXP_STAT_SN, stream->exp_stat_sn);
	put_be32(bhs + BHS_BUFFER_OFFSET, task->moved_bytes);
	queue(stream, &task->job, bhs, task->buffer + task->moved_bytes, burst_bytes);
	task->moved_bytes += burst_bytes;
}

static void add_to_field(uint8_t *field, uint32_t amount)
{
	put_be32(field, get_be32(field) + amount);
}

/* Writes the header of the job's next PDU and moves the job on. Returns the data's length. */
static uint32_t take_pdu(struct stream *stream, struct stream_job *job, uint8_t *header)
{
	uint32_t bytes = job->data_bytes;

	memcpy(header, job->bhs, ISCSI_BHS_BYTES);
	if (bhs_opcode(header) == ISCSI_OP_DATA_OUT) {
		bytes = MIN(bytes, stream->parameters.send_segment_bytes);
		header[BHS_FLAGS] = bytes == job->data_bytes ? ISCSI_FINAL : 0;
		put_be32(header + BHS_EXP_STAT_SN, stream->exp_stat_sn);
		add_to_field(job->bhs + BHS_DATA_SN, 1);
		add_to_field(job->bhs + BHS_BUFFER_OFFSET, bytes);
	}
	bhs_set_data_bytes(header, bytes);
	job->data_bytes -= bytes;
	if (job->data_bytes == 0)
		list_remove(&job->node);
	else
		job->data += bytes;
	return bytes;
}

static void make_frame(struct stream *stream, struct stream_job *job, struct stream_frame *frame)
{
	const uint8_t *data = job->data;
	uint32_t data_bytes = take_pdu(stream, job, frame->header);
	uint32_t header_bytes = ISCSI_BHS_BYTES;
	uint32_t trailer_bytes = iscsi_padding_bytes(data_bytes);

	if (stream->parameters.header_digest) {
		tcp_stream_digest(frame->header, header_bytes, NULL, 0,
				  frame->header + header_bytes);
		header_bytes += ISCSI_DIGEST_BYTES;
	}
	memset(frame->trailer, 0, sizeof(frame->trailer));
	if (stream->parameters.data_digest && data_bytes > 0) {
		tcp_stream_digest(data, data_bytes, frame->trailer, trailer_bytes,
				  frame->trailer + trailer_bytes);
		trailer_bytes += ISCSI_DIGEST_BYTES;
	}
	frame->parts[0] = (struct iovec){ frame->header, header_bytes };
	frame->parts[1] = (struct iovec){ (void *)data, data_bytes };
	frame->parts[2] = (struct iovec){ frame->trailer, trailer_bytes };
	frame->job = job;
	job->frames++;
}

size_t tcp_stream_send_vectors(struct stream *stream, struct iovec vectors[STREAM_SEND_VECTORS])
{
	size_t count = 0;

	while (!list_is_empty(&stream->jobs) &&
	       stream->next_frame - stream->first_frame < STREAM_FRAMES)
		make_frame(stream, container_of(stream->jobs.next, struct stream_job, node),
			   &stream->frames[stream->next_frame++ % STREAM_FRAMES]);
	for (uint32_t number = stream->first_frame; number != stream->next_frame; number++) {
		const struct stream_frame *frame = &stream->frames[number % STREAM_FRAMES];

		for (size_t part = 0; part < ARRAY_LENGTH(frame->parts); part++)
			if (frame->parts[part].iov_len > 0)
				vectors[count++] = frame->parts[part];
	}
	return count;
}

/* Returns true if all of the frame has now gone. */
static bool consume(struct stream_frame *frame, size_t *bytes)
{
	for (size_t index = 0; index < ARRAY_LENGTH(frame->parts); index++) {
		struct iovec *part = &frame->parts[index];

		if (*bytes < part->iov_len) {
			part->iov_base = (uint8_t *)part->iov_base + *bytes;
			part->iov_len -= *bytes;
			return false;
		}
		*bytes -= part->iov_len;
		part->iov_len = 0;
	}
	return true;
}

void tcp_stream_sent(struct stream *stream, size_t bytes)
{
	for (; stream->first_frame != stream->next_frame; stream->first_frame++) {
		struct stream_frame *frame = &stream->frames[stream->first_frame % STREAM_FRAMES];

		if (!consume(frame, &bytes))
			return;
		frame->job->frames--;
		if (frame->job == stream->text_job) {
			/* It may be a CHAP response. */
			explicit_bzero(stream->text, sizeof(stream->text));
			stream->text_job = NULL;
		}
	}
}
