/* The key that a volume's disk goes by on this host, and opening the volume under it. */
#include "base/bytes.h"
#include "base/text.h"
#include "values/known_targets.h"
#include "volume_private.h"

/* Version 1 of the mark took a target's name as it was typed, and only for an anonymous disk. */
static void find_former_key(struct volume *volume)
{
	const struct volume_identity *identity = &volume->info.identity;
	struct claim *claim = &volume->claim;
	char *former_key = claim->former_key;
	char lun[16];
	const char *parts[] = { identity->designator, identity->serial,
				volume->options.target.iscsi.target_name, lun };

	text_format(lun, sizeof(lun), "%u", volume->options.lun);
	digest_of(former_key, parts, disk_is_anonymous(&volume->info) ? ARRAY_LENGTH(parts) : 2);
	for (unsigned int i = 0; i < claim->key_count; i++)
		if (!strcmp(former_key, claim->keys[i]))
			*former_key = '\0';
}

static int take_place(struct volume *volume, const char *shared_key, unsigned int place,
		      struct fault *fault)
{
	char key[DIGEST_TEXT_SIZE];
	int error = 0;

	twins_key(shared_key, place, key);
	/* A reader that reserves would take the reservation from this host's writer. */
	if (!volume->wanted_access.read_only || volume->wanted_access.exclusive)
		error = claim_lock(&volume->claim, key, fault);
	if (error == -EBUSY && !volume->hooks.resume &&
	    (place = twins_tell_apart(volume, shared_key, key, fault))) {
		twins_key(shared_key, place, key);
		error = claim_lock(&volume->claim, key, fault);
	}
	volume->is_twin |= place > 0;
	if (!*volume->key)
		memcpy(volume->key, key, sizeof(key));
	return error;
}

/* A writer claims the disk under every name that it uses, and as every twin that it may be. */
static int take_key(struct volume *volume, struct fault *fault)
{
	struct disk_keys shared;
	int error = 0;

	disk_find_keys(&volume->info, &volume->options, &shared);
	for (unsigned int i = 0; !error && i < shared.count; i++) {
		uint32_t places = twins_look_up(volume, shared.keys[i]);

		for (unsigned int place = 0; !error && place < TWINS_MAX; place++)
			if (places & 1U << place)
				error = take_place(volume, shared.keys[i], place, fault);
	}
	if (!volume->is_twin)
		find_former_key(volume);
	return error;
}

int volume_open(struct engine *engine, const struct volume_options *options,
		const struct volume_hooks *hooks, struct volume **result, struct fault *fault)
{
	return volume_open_with(take_key, engine, options, hooks, result, fault);
}
