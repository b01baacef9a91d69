/* The model disks: a volatile cache over a stable medium. */
#include "disk.h"

struct disk disks[WORLD_LUNS];

void grain_fill(const struct disk *disk, uint8_t *grain, uint32_t index, uint32_t number)
{
	uint64_t place = (uint64_t)(disk - disks) * DISK_GRAINS + index;
	uint64_t word = number ? place << 32 | number : 0;

	for (uint32_t at = 0; at < GRAIN_BYTES; at += sizeof(word))
		memcpy(grain + at, &word, sizeof(word));
}

uint32_t grain_number(const struct disk *disk, const uint8_t *grain, uint32_t index,
		      const char *where)
{
	uint8_t expected[GRAIN_BYTES];
	uint64_t word;

	memcpy(&word, grain, sizeof(word));
	grain_fill(disk, expected, index, (uint32_t)word);
	if (memcmp(grain, expected, GRAIN_BYTES) != 0)
		world_violation("misplaced: %s of LUN %td has foreign bytes in grain %u", where,
				disk - disks, index);
	return (uint32_t)word;
}

bool grain_is_current(const struct disk *disk, uint32_t index, uint32_t number, uint32_t floor)
{
	return (number ? number : disk->zeroed[index]) >= floor || disk->is_in_disorder;
}

void disk_check_grain(const struct disk *disk, uint32_t index)
{
	if (!grain_is_current(disk, index, disk->cached[index], disk->acknowledged[index]))
		world_violation(
			"overtaken: LUN %td has write %u in grain %u, though %u was acknowledged",
			disk - disks, disk->cached[index], index, disk->acknowledged[index]);
}

void disk_read(const struct disk *disk, struct block_range range, uint8_t *data)
{
	uint32_t first = (uint32_t)range.lba * GRAINS_PER_BLOCK;

	for (uint32_t i = 0; i < range.blocks * GRAINS_PER_BLOCK; i++)
		grain_fill(disk, data + i * GRAIN_BYTES, first + i, disk->cached[first + i]);
}

void disk_write(struct disk *disk, struct block_range range, const uint8_t *data)
{
	uint32_t first = (uint32_t)range.lba * GRAINS_PER_BLOCK;

	if (!disk->first_write_ns)
		disk->first_write_ns = world_now_ns();
	for (uint32_t i = 0; i < range.blocks * GRAINS_PER_BLOCK; i++) {
		disk->cached[first + i] =
			data ? grain_number(disk, data + i * GRAIN_BYTES, first + i, "a write") : 0;
		disk_check_grain(disk, first + i);
	}
}

void disk_make_stable(struct disk *disk, struct block_range range)
{
	uint64_t first = range.lba * GRAINS_PER_BLOCK;

	memcpy(disk->stable + first, disk->cached + first,
	       sizeof(*disk->stable) * range.blocks * GRAINS_PER_BLOCK);
}
