/* What a queue takes from an examination: the disk's description. */
#include "base/text.h"
#include "queue_private.h"

#define REQUEST_MAX_BYTES (4 * MIB)
/* Past this a stated size is nonsense, which a front end would refuse. */
#define PHYSICAL_BLOCK_MAX_BYTES MIB
#define TRIM_GRANULARITY_MAX_BYTES GIB

void queue_set_info(struct io_queue *queue, const struct volume_info *info)
{
	queue->info = *info;
	queue->info.max_request_bytes = REQUEST_MAX_BYTES;
	while (queue->info.max_request_bytes > io_memory_bytes(queue) / 4)
		queue->info.max_request_bytes /= 2;
	queue->refuses_writes = info->read_only;
	queue->block_shift = (unsigned int)__builtin_ctz(info->block_size);
	if (queue->shared->size_bytes < info->size_bytes)
		queue->shared->size_bytes = info->size_bytes;
}

bool queue_has_identity(const struct io_queue *queue, const struct volume_identity *identity)
{
	const char *target_name = queue->options->target.iscsi.target_name;
	struct volume_info seen = queue->info;
	char ours[DIGEST_TEXT_SIZE], theirs[DIGEST_TEXT_SIZE];

	seen.identity = *identity;
	disk_key(&queue->info, target_name, queue->options->lun, ours);
	disk_key(&seen, target_name, queue->options->lun, theirs);
	return !strcmp(ours, theirs);
}

struct volume_info queue_info_from(const struct io_queue *queue,
				   const struct examination *examination)
{
	const struct scsi_disk *disk = &examination->disk;
	uint64_t trim_bytes = (uint64_t)disk->unmap_granularity_blocks * disk->block_size;
	struct volume_info info = {
		.size_bytes = disk->blocks * disk->block_size,
		.block_size = disk->block_size,
		.physical_block_size = disk->block_size << disk->physical_exponent,
		.trim_granularity =
			trim_bytes <= TRIM_GRANULARITY_MAX_BYTES ? (uint32_t)trim_bytes : 0,
		.read_only = queue_is_opening(queue) &&
			     (queue->options->read_only || disk->is_write_protected),
		.can_trim = disk->is_thin && (disk->has_unmap || disk->has_write_same_unmap),
		.can_map_holes = examination->has_lba_status,
		.can_zero_fast = disk->unmapped_reads_zero && disk->has_write_same_unmap,
		.rotational = disk->is_rotational,
		.protection = queue->options->protection && disk->protection_type == 1,
	};

	text_copy(info.identity.designator, sizeof(info.identity.designator), disk->designator);
	text_copy(info.identity.serial, sizeof(info.identity.serial), disk->serial);
	text_copy(info.vendor, sizeof(info.vendor), disk->vendor);
	text_copy(info.model, sizeof(info.model), disk->model);
	info.weak_identity = disk_identity_is_weak(&info);
	if (info.physical_block_size > PHYSICAL_BLOCK_MAX_BYTES)
		info.physical_block_size = info.block_size;
	return info;
}

void queue_describe(struct io_queue *queue, const struct examination *examination)
{
	if (queue->life == LIFE_OPENING && !queue->is_described) {
		struct volume_info info = queue_info_from(queue, examination);

		queue_set_info(queue, &info);
		if (queue->options->protection && !info.protection)
			queue_event(queue, VOLUME_EVENT_ALARM,
				    "the LUN has no type 1 protection information, so its data is "
				    "not checked; format it with protection on the target");
	}
	abilities_set(queue, examination);
	queue->is_write_protected = examination->disk.is_write_protected;
	queue->is_described = true;
}

void queue_adopt_size(struct io_queue *queue)
{
	queue->info.size_bytes = MAX(queue->info.size_bytes, queue->shared->size_bytes);
}

const struct volume_info *io_info(struct io_queue *queue)
{
	queue_adopt_size(queue);
	return &queue->info;
}
