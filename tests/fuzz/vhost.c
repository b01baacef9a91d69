/* A vhost-user client's memory: rings, descriptors and requests, rewritten while we use them. */

#include "fuzz.h"
#include "vhost/block.h"

#define SIZE 8U
#define REGION_BYTES 1024U
#define SLOTS 4U
#define LOG_BYTES 1U

/* In the first region. The second follows it in guest addresses, but not in ours. */
enum { AVAILABLE_AT = 128, USED_AT = 160, HEADER_AT = 256, TABLE_AT = 320, DATA_AT = 768 };
enum step { STEP_TAKE, STEP_ANSWER, STEP_CHANGE, STEP_RESTART, STEP_SLEEP, STEPS };

static struct client_memory memory;
static struct ring ring;
static struct ring_record *record;
static struct block_request requests[SLOTS];
static bool is_taken[SLOTS];

static void start(bool has_record, bool has_event_index, uint16_t base)
{
	static struct ring_leftover leftovers[SIZE];
	const struct vhost_vring_addr addresses = { .flags = FEATURE(VHOST_VRING_F_LOG),
						    .avail_user_addr = AVAILABLE_AT,
						    .used_user_addr = USED_AT,
						    .log_guest_addr = USED_AT };

	ring = (struct ring){ .memory = &memory,
			      .size = SIZE,
			      .has_event_index = has_event_index,
			      .record = has_record ? record : NULL,
			      .leftovers = leftovers };
	assert(ring_locate(&ring, &addresses));
	ring_start(&ring, base);
	memset(is_taken, 0, sizeof(is_taken));
}

static void take(unsigned int slot)
{
	struct block_request *request = &requests[slot];

	if (is_taken[slot] || !ring_take(&ring, &request->chain))
		return;
	is_taken[slot] = true;
	if (!block_prepare(request, 0, "a serial of 20 bytes") || !request->io.segments)
		return;

	const struct iovec *segment = request->io.segments;

	for (uint64_t left = request->io.length; left; segment++) {
		assert(segment < request->chain.places + request->chain.count && segment->iov_len);
		fuzz_touch(segment->iov_base, segment->iov_len);
		fuzz_reached_depth();
		left -= MIN(left, segment->iov_len);
	}
}

static void change(struct input *input, uint8_t *bytes, size_t size)
{
	size_t offset = (size_t)input_byte(input) * 4 % size;
	struct input part = input_record(input);

	if (part.length)
		memcpy(bytes + offset, part.bytes, MIN(part.length, size - offset));
}

static void run(struct input input)
{
	size_t record_bytes = sizeof(*record) + SIZE * sizeof(record->heads[0]);

	memory = (struct client_memory){ .region_count = 2,
					 .log = calloc(1, LOG_BYTES),
					 .log_bytes = LOG_BYTES };
	for (uint64_t i = 0; i < memory.region_count; i++) {
		memory.regions[i].names = (struct vhost_region){ i * REGION_BYTES, REGION_BYTES,
								 i * REGION_BYTES, 0 };
		memory.regions[i].memory = calloc(1, REGION_BYTES);
	}
	record = calloc(1, record_bytes);
	start(true, true, 0);
	while (input.length) {
		uint8_t step = input_byte(&input), choice = step / STEPS, slot = choice % SLOTS;

		if (step % STEPS == STEP_TAKE) {
			take(slot);
		} else if (step % STEPS == STEP_ANSWER && is_taken[slot]) {
			block_answer(&requests[slot], &ring);
			is_taken[slot] = false;
		} else if (step % STEPS == STEP_CHANGE) {
			change(&input, slot < 2 ? memory.regions[slot].memory : (uint8_t *)record,
			       slot < 2 ? REGION_BYTES : record_bytes);
		} else if (step % STEPS == STEP_RESTART) {
			start(!(choice & 1), choice & 2, choice);
		} else {
			ring_needs_signal(&ring);
			ring_ask_for_kick(&ring);
		}
	}
	free(record);
	free((void *)memory.log);
	free(memory.regions[0].memory);
	free(memory.regions[1].memory);
}

static void seed_change(unsigned int offset, const void *bytes, size_t length)
{
	seed_byte(STEP_CHANGE);
	seed_byte(offset / 4);
	seed_record(bytes, length);
}

static void make_seeds(void)
{
	for (uint32_t type = VIRTIO_BLK_T_IN; type <= VIRTIO_BLK_T_OUT; type++) {
		uint16_t direction = type == VIRTIO_BLK_T_IN ? VRING_DESC_F_WRITE : 0;
		const struct vring_desc chain[] = {
			{ HEADER_AT, sizeof(struct virtio_blk_outhdr), VRING_DESC_F_NEXT, 1 },
			{ DATA_AT, VIRTIO_SECTOR_BYTES, direction | VRING_DESC_F_NEXT, 2 },
			{ DATA_AT - 1, 1, VRING_DESC_F_WRITE, 0 },
			{ TABLE_AT, 3 * sizeof(chain[0]), VRING_DESC_F_INDIRECT, 0 },
		};
		const uint16_t available[] = { 0, 2, 0, 3 };
		const uint8_t steps[] = { STEP_TAKE, STEP_TAKE + STEPS, STEP_ANSWER, STEP_RESTART,
					  STEP_TAKE, STEP_ANSWER,	STEP_SLEEP };

		seed_change(0, chain, sizeof(chain));
		seed_change(TABLE_AT, chain, sizeof(chain));
		seed_change(HEADER_AT, &type, sizeof(type));
		seed_change(AVAILABLE_AT, available, sizeof(available));
		seed_bytes(steps, sizeof(steps));
		seed_finish();
	}
}

const struct harness harness_vhost = { "vhost", run, make_seeds };
