/* Decides, from its header alone, whether an FPDU is allowed and where its payload goes. No I/O. */
#pragma once

#include "fpdu.h"
#include "keys.h"
#include "mpa.h"

struct placement_buffer {
	uint8_t *bytes;
	uint32_t length;
};

struct placement {
	struct key_table keys;

	/* Posted receives. The ring's size is a power of two, and its counters run freely. */
	struct placement_buffer *receives;
	uint32_t receive_mask;
	uint32_t receives_posted;
	uint32_t receives_taken;
	uint32_t send_msn;
	uint32_t send_offset;
	bool first_send_is_ready_signal;

	/* Our own RDMA Reads, which are answered in order. */
	struct placement_buffer reads[MPA_READS_MAX];
	uint32_t reads_expected;
	uint32_t reads_taken;
	uint32_t read_offset;

	uint32_t read_request_msn;
	uint8_t terminate_payload[FPDU_TERMINATE_BYTES_MAX];
};

/* An FPDU that was let in. */
struct arrival {
	struct fpdu fpdu;
	uint8_t *place;
	uint8_t *message; /* the receive buffer of a Send; NULL for a ready signal */
};

int placement_init(struct placement *placement, uint32_t receive_depth, uint32_t key_slots);
void placement_fini(struct placement *placement);

void placement_post_receive(struct placement *placement, void *buffer, uint32_t bytes);
/* Returns the sink to name in the Read Request. */
struct remote_buffer placement_expect_read(struct placement *placement, void *buffer,
					   uint32_t bytes);

/*
 * Whether @fpdu writes again to a buffer after a Send, which may have been the answer that ends
 * the buffer's exposure. That cannot be known until the Send has been delivered.
 */
bool placement_may_be_late(const struct placement *placement, const struct fpdu *fpdu);

/* Completes @arrival from its header. A refusal changes nothing, so it may be asked again. */
enum terminate_code placement_admit(struct placement *placement, struct arrival *arrival);
