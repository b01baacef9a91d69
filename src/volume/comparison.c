/* Telling apart two disks that have one identity, by reading them. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/random.h"
#include "volume_private.h"

#define SAMPLE_BYTES (64 * KIB)
#define SAMPLES 5
#define READ_TIMEOUT_MS 2000
/*
 * One disk that is being written differs from itself too. It will not show one thing through the
 * first LUN and another through the second this often, in an order that its writer cannot know.
 */
#define READINGS 48

struct comparison {
	struct volume *volumes[2];
	uint8_t seen[2][SAMPLE_BYTES];
	uint8_t again[SAMPLE_BYTES];
};

bool volume_share_a_path(const struct volume_options *a, const struct volume_options *b)
{
	for (const struct portal *at_a = a->target.portals;
	     at_a < a->target.portals + a->target.portal_count; at_a++)
		for (const struct portal *at_b = b->target.portals;
		     at_b < b->target.portals + b->target.portal_count; at_b++)
			if (portal_equal(at_a, at_b) &&
			    portal_lun(at_a, a->lun) == portal_lun(at_b, b->lun) &&
			    !strcasecmp(portal_target_name(at_a, a->target.iscsi.target_name),
					portal_target_name(at_b, b->target.iscsi.target_name)))
				return true;
	return false;
}

const char *volume_twin_advice(const struct volume_info *info, const struct volume_options *first,
			       const struct volume_options *second)
{
	return info->weak_identity && !first->is_distinct && !volume_share_a_path(first, second)
		       ? "; if you are sure that this is another disk with the same identity, add "
			 "--distinct-disk, or give it a serial of its own"
		       : "";
}

static bool differ_at(struct comparison *comparison, uint64_t offset, uint64_t bytes)
{
	struct fault ignored;

	for (unsigned int side = 0; side < 2; side++)
		if (volume_read_sample(comparison->volumes[side], offset, bytes,
				       comparison->seen[side], READ_TIMEOUT_MS, &ignored))
			return false;
	if (!memcmp(comparison->seen[0], comparison->seen[1], bytes))
		return false;
	for (unsigned int i = 0; i < READINGS; i++) {
		uint32_t side = random_below(2);

		if (volume_read_sample(comparison->volumes[side], offset, bytes, comparison->again,
				       READ_TIMEOUT_MS, &ignored) ||
		    memcmp(comparison->seen[side], comparison->again, bytes) != 0)
			return false;
	}
	return true;
}

static bool differ(struct comparison *comparison)
{
	const struct volume_info *first = &comparison->volumes[0]->info;
	const struct volume_info *second = &comparison->volumes[1]->info;
	uint64_t bytes = MIN(MIN(SAMPLE_BYTES, first->size_bytes),
			     MIN(first->max_request_bytes, second->max_request_bytes));
	struct fault ignored;

	/* Else the address has come to lead elsewhere, and says nothing of who has the key. */
	if (memcmp(&first->identity, &second->identity, sizeof(first->identity)) != 0)
		return false;
	/* It may have grown between the two looks. */
	if (first->size_bytes != second->size_bytes)
		return !volume_rescan(comparison->volumes[0], &ignored) &&
		       comparison->volumes[0]->shared.size_bytes != second->size_bytes;
	for (uint64_t sample = 0; sample < SAMPLES; sample++)
		if (differ_at(comparison,
			      (first->size_bytes - bytes) / (SAMPLES - 1) * sample / SAMPLE_BYTES *
				      SAMPLE_BYTES,
			      bytes))
			return true;
	return false;
}

/* Which key is its own is just what is being found out. */
static int take_no_key(struct volume *volume, struct fault *fault)
{
	return 0;
}

static int open_to_read(struct engine *engine, const struct volume_options *options,
			struct volume **volume)
{
	struct volume_options reader = { .target = options->target,
					 .lun = options->lun,
					 .queues = 1,
					 .read_only = true,
					 .no_path_timeout_ms = READ_TIMEOUT_MS };
	struct fault ignored;
	int error = volume_open_with(take_no_key, engine, &reader, &(struct volume_hooks){ 0 },
				     volume, &ignored);

	explicit_bzero(&reader, sizeof(reader));
	return error;
}

bool volume_disks_differ(struct engine *engine, const struct volume_options *first,
			 const struct volume_options *second)
{
	if (volume_share_a_path(first, second))
		return false;
	/*
	 * Where the contents are equal only the user can know. Two servers in front of one disk
	 * share no session, reservation or unit attention either.
	 */
	if (first->is_distinct)
		return true;

	struct comparison *comparison = calloc(1, sizeof(*comparison));

	if (!comparison)
		return false;

	bool are_different = !open_to_read(engine, first, &comparison->volumes[0]) &&
			     !open_to_read(engine, second, &comparison->volumes[1]) &&
			     differ(comparison);

	volume_close(comparison->volumes[1], VOLUME_RELEASE);
	volume_close(comparison->volumes[0], VOLUME_RELEASE);
	free(comparison);
	return are_different;
}
