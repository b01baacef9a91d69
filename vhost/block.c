/* virtio-blk. A request is a header, any data, and a status byte, cut into buffers anywhere. */
#include "block.h"

#include <endian.h>
#include <linux/virtio_config.h>

#include "base/bytes.h"

/* With its header and status a request then fits QEMU's ring of 128, which old guests need. */
#define SEGMENTS_MAX 126U
#define RANGE_SECTORS_MAX (GIB / VIRTIO_SECTOR_BYTES)
#define TRANSFER_BYTES_MAX (UINT32_MAX - 1)

uint64_t block_features(const struct volume_info *info)
{
	uint64_t writing = FEATURE(VIRTIO_BLK_F_WRITE_ZEROES) |
			   (info->can_trim ? FEATURE(VIRTIO_BLK_F_DISCARD) : 0);

	return FEATURE(VIRTIO_F_VERSION_1) | FEATURE(VIRTIO_F_ANY_LAYOUT) |
	       FEATURE(VIRTIO_RING_F_INDIRECT_DESC) | FEATURE(VIRTIO_RING_F_EVENT_IDX) |
	       FEATURE(VIRTIO_BLK_F_SEG_MAX) | FEATURE(VIRTIO_BLK_F_BLK_SIZE) |
	       FEATURE(VIRTIO_BLK_F_TOPOLOGY) | FEATURE(VIRTIO_BLK_F_FLUSH) |
	       FEATURE(VIRTIO_BLK_F_MQ) | (info->read_only ? FEATURE(VIRTIO_BLK_F_RO) : writing);
}

void block_configuration(const struct volume_info *info, struct virtio_blk_config *configuration)
{
	uint32_t physical_blocks = info->physical_block_size / info->block_size;

	*configuration = (struct virtio_blk_config){
		.capacity = htole64(info->size_bytes / VIRTIO_SECTOR_BYTES),
		.seg_max = htole32(SEGMENTS_MAX),
		.blk_size = htole32(info->block_size),
		.physical_block_exp = (uint8_t)__builtin_ctz(physical_blocks),
		.min_io_size = htole16((uint16_t)physical_blocks),
		.wce = true,
		.num_queues = htole16(RINGS_MAX),
		.max_discard_sectors = htole32(RANGE_SECTORS_MAX),
		.max_discard_seg = htole32(1),
		.discard_sector_alignment = htole32(MAX(info->trim_granularity, info->block_size) /
						    VIRTIO_SECTOR_BYTES),
		.max_write_zeroes_sectors = htole32(RANGE_SECTORS_MAX),
		.max_write_zeroes_seg = htole32(1),
		.write_zeroes_may_unmap = info->can_zero_fast,
	};
}

void block_serial(const struct volume_info *info, const char *name,
		  char serial[VIRTIO_BLK_ID_BYTES])
{
	const struct volume_identity *identity = &info->identity;
	const char *text = *identity->serial	   ? identity->serial
			   : *identity->designator ? identity->designator
						   : name;
	char digest[DIGEST_TEXT_SIZE];

	/* Cut short, it might be that of every disk of the target. */
	if (strlen(text) > VIRTIO_BLK_ID_BYTES) {
		digest_of(digest, &text, 1);
		text = digest;
	}
	memset(serial, 0, VIRTIO_BLK_ID_BYTES);
	memcpy(serial, text, strnlen(text, VIRTIO_BLK_ID_BYTES));
}

/* There are that many. Returns the place where the rest begins. */
static struct iovec *consume(struct iovec *place, void *into, size_t bytes)
{
	for (size_t done = 0; done < bytes;) {
		size_t part = MIN(bytes - done, place->iov_len);

		memcpy((uint8_t *)into + done, place->iov_base, part);
		done += part;
		*place = (struct iovec){ (uint8_t *)place->iov_base + part, place->iov_len - part };
		place += !place->iov_len;
	}
	atomic_signal_fence(memory_order_seq_cst);
	return place;
}

static bool finish(struct block_request *request, uint8_t status)
{
	request->status = status;
	return false;
}

static bool set_range(struct block_request *request, enum io_op op, uint64_t sector, uint64_t bytes)
{
	request->io.op = op;
	request->io.length = bytes;
	return !__builtin_mul_overflow(sector, VIRTIO_SECTOR_BYTES, &request->io.offset) ||
	       finish(request, VIRTIO_BLK_S_IOERR);
}

static bool prepare_transfer(struct block_request *request, enum io_op op, uint64_t sector,
			     const struct iovec *data, uint64_t bytes)
{
	if (bytes > TRANSFER_BYTES_MAX)
		return finish(request, VIRTIO_BLK_S_IOERR);
	request->io.segments = data;
	request->returned_bytes = op == IO_READ ? (uint32_t)bytes : 0;
	return set_range(request, op, sector, bytes);
}

static bool prepare_range(struct block_request *request, enum io_op op, struct iovec *data,
			  uint64_t bytes)
{
	struct virtio_blk_discard_write_zeroes range;
	uint32_t known_flags = op == IO_ZERO ? VIRTIO_BLK_WRITE_ZEROES_FLAG_UNMAP : 0;

	if (bytes != sizeof(range))
		return finish(request,
			      bytes < sizeof(range) ? VIRTIO_BLK_S_IOERR : VIRTIO_BLK_S_UNSUPP);
	consume(data, &range, sizeof(range));
	if (le32toh(range.flags) & ~known_flags)
		return finish(request, VIRTIO_BLK_S_UNSUPP);
	if (op == IO_ZERO && !range.flags)
		request->io.flags |= IO_KEEP_SPACE;
	return set_range(request, op, le64toh(range.sector),
			 (uint64_t)le32toh(range.num_sectors) * VIRTIO_SECTOR_BYTES);
}

static bool tell_serial(struct block_request *request, const char *serial)
{
	const struct chain *chain = &request->chain;
	size_t bytes = MIN(VIRTIO_BLK_ID_BYTES, chain->writable_bytes - 1);
	const struct iovec *place = &chain->places[chain->readable_count];

	for (size_t done = 0; done < bytes; done += place++->iov_len)
		memcpy(place->iov_base, serial + done, MIN(bytes - done, place->iov_len));
	request->returned_bytes = (uint32_t)bytes;
	return finish(request, VIRTIO_BLK_S_OK);
}

bool block_prepare(struct block_request *request, uint64_t features,
		   const char serial[VIRTIO_BLK_ID_BYTES])
{
	struct chain *chain = &request->chain;
	struct virtio_blk_outhdr header;

	request->returned_bytes = 0;
	request->io.error = 0;
	request->io.segments = NULL;
	/* A driver that cannot flush takes every write to be stable. */
	request->io.flags = features & FEATURE(VIRTIO_BLK_F_FLUSH) ? 0 : IO_FUA;
	request->status = VIRTIO_BLK_S_OK;
	if (!chain->is_whole || chain->readable_bytes < sizeof(header))
		return finish(request, VIRTIO_BLK_S_IOERR);

	struct iovec *data = consume(chain->places, &header, sizeof(header));
	uint64_t data_bytes = chain->readable_bytes - sizeof(header);

	/* Data in the wrong direction would be acknowledged, and go nowhere. */
	switch (le32toh(header.type) & ~(uint32_t)VIRTIO_BLK_T_BARRIER) {
	case VIRTIO_BLK_T_IN:
		return data_bytes ? finish(request, VIRTIO_BLK_S_IOERR)
				  : prepare_transfer(request, IO_READ, le64toh(header.sector), data,
						     chain->writable_bytes - 1);
	case VIRTIO_BLK_T_OUT:
		return chain->writable_bytes > 1
			       ? finish(request, VIRTIO_BLK_S_IOERR)
			       : prepare_transfer(request, IO_WRITE, le64toh(header.sector), data,
						  data_bytes);
	case VIRTIO_BLK_T_FLUSH:
		return set_range(request, IO_FLUSH, 0, 0);
	case VIRTIO_BLK_T_DISCARD:
		return prepare_range(request, IO_TRIM, data, data_bytes);
	case VIRTIO_BLK_T_WRITE_ZEROES:
		return prepare_range(request, IO_ZERO, data, data_bytes);
	case VIRTIO_BLK_T_GET_ID:
		return tell_serial(request, serial);
	default:
		return finish(request, VIRTIO_BLK_S_UNSUPP);
	}
}

void block_answer(struct block_request *request, struct ring *ring)
{
	uint8_t status = request->io.error ? VIRTIO_BLK_S_IOERR : request->status;

	*request->chain.last_byte = status;
	ring_answer(ring, &request->chain,
		    1 + (status == VIRTIO_BLK_S_OK ? request->returned_bytes : 0));
}
