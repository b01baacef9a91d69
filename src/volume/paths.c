/* Adding, removing, disabling and rescanning an open volume's paths, and what is known of them. */
#include <string.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/url.h"
#include "volume_private.h"

/* For a reported portal, which may be on a network that we are not on. */
#define REPORTED_TIMEOUT_MS 2000

struct switching {
	struct volume *volume;
	const struct portal *portal;
	bool enable;
};

static void digest_portal(const struct portal *portal, char digest[DIGEST_TEXT_SIZE])
{
	char text[URL_TEXT_SIZE];

	digest_of(digest, (const char *[]){ url_format_path(portal, text) }, 1);
}

void paths_recall(struct volume *volume, const struct known_paths *known)
{
	struct volume_shared *shared = &volume->shared;
	char digest[DIGEST_TEXT_SIZE];
	struct session_set set;

	for (unsigned int i = 0; i < volume->use.slot_count; i++) {
		if (known->proved_portals & PATH_BIT(i))
			shared->once_proved_paths |= PATH_BIT(volume->use.slots[i]);
		if (known->disproved_portals & PATH_BIT(i))
			shared->disproved_paths |= PATH_BIT(volume->use.slots[i]);
	}
	if (!*known->disk)
		return;
	memcpy(shared->known_disk, known->disk, sizeof(shared->known_disk));
	engine_target_sessions(volume->target, 1, &set);
	for (unsigned int slot = 0; slot < set.path_count; slot++) {
		digest_portal(&set.portals[slot], digest);
		for (unsigned int i = 0; i < known->reported_count; i++)
			if (!strcmp(digest, known->proved_reported[i]))
				shared->once_proved_paths |= PATH_BIT(slot);
	}
}

/* The slots are other ones if their file was lost. Then only the named paths can be found again. */
static uint8_t in_present_slots(const struct volume *volume, const struct volume_takeover *takeover,
				uint8_t paths)
{
	uint8_t named = 0;
	bool have_moved = false;

	for (unsigned int i = 0; i < volume->use.slot_count; i++) {
		unsigned int slot = i < takeover->slot_count ? takeover->slots[i] : i;

		have_moved |= slot != volume->use.slots[i];
		if (paths & PATH_BIT(slot))
			named |= PATH_BIT(volume->use.slots[i]);
	}
	return have_moved ? named : paths;
}

void paths_resume(struct volume *volume, const struct volume_takeover *takeover)
{
	volume->shared.proved_paths = in_present_slots(volume, takeover, takeover->proved_paths);
	volume->shared.disproved_paths =
		in_present_slots(volume, takeover, takeover->disproved_paths);
}

void volume_get_known_paths(struct volume *volume, struct known_paths *known)
{
	const struct volume_shared *shared = &volume->shared;
	struct volume_status status;

	*known = (struct known_paths){ 0 };
	for (unsigned int i = 0; i < volume->use.slot_count; i++) {
		uint8_t path = PATH_BIT(volume->use.slots[i]);

		if (shared->proved_paths & path)
			known->proved_portals |= PATH_BIT(i);
		if ((shared->disproved_paths | shared->suspect_paths) & path)
			known->disproved_portals |= PATH_BIT(i);
	}
	volume_get_status(volume, &status);
	for (const struct path_status *path = status.paths; path < status.paths + status.path_count;
	     path++) {
		if (!path->discovered)
			continue;
		disk_key(&status.info, volume->options.target.iscsi.target_name,
			 volume->options.lun, known->disk);
		if (shared->proved_paths & PATH_BIT(path->slot))
			digest_portal(&path->portal,
				      known->proved_reported[known->reported_count++]);
	}
}

static uint8_t paths_in(const struct volume_status *status, enum path_state state)
{
	uint8_t paths = 0;

	for (unsigned int i = 0; i < status->path_count; i++)
		if (status->paths[i].state == state)
			paths |= PATH_BIT(status->paths[i].slot);
	return paths;
}

static uint8_t working_paths(const struct volume_status *status)
{
	return paths_in(status, PATH_UP) | paths_in(status, PATH_HELD);
}

/* Until each of @paths has logged in and been examined, or has failed to. */
static void await_paths(struct volume *volume, uint8_t paths, uint64_t timeout_ms,
			struct volume_status *status)
{
	uint64_t deadline_ns = monotonic_ns() + timeout_ms * NS_PER_MS;

	do
		volume_get_status(volume, status);
	while (paths & paths_in(status, PATH_CONNECTING) && volume_pause_before(deadline_ns));
}

static void learn_paths(struct volume *volume, enum path_inquiry inquiry)
{
	struct volume_info info;

	volume_get_info(volume, &info);
	engine_target_learn_paths(volume->target, &volume->use, &info, inquiry);
}

/* Lets the paths go that are no longer wanted, and brings the mark up to date. */
static void tidy_up(struct volume *volume)
{
	struct session_set own;
	struct volume_status status;

	engine_target_drain(volume->target);
	volume_get_status(volume, &status);
	engine_target_sessions(volume->target, volume->queue_count, &own);
	own.lun = volume->options.lun;
	claim_renew(&volume->claim, &own, !status.awaiting_fence);
}

static bool start_rescan(struct io_queue *queue, int unused)
{
	queue_rescan(queue);
	return true;
}

int volume_rescan(struct volume *volume, struct fault *fault)
{
	struct volume_status status;

	learn_paths(volume, PATHS_ASK_AGAIN);
	tidy_up(volume);
	volume_each_queue(volume, start_rescan, 0);
	await_paths(volume, (uint8_t)~volume->shared.named_paths, REPORTED_TIMEOUT_MS, &status);

	bool is_examined = volume_await_examinations(volume);

	volume_get_status(volume, &status);
	if (status.state <= VOLUME_DEGRADED && is_examined)
		return 0;
	return fault_set(fault, FAULT_IO, "cannot examine the LUN: %s",
			 status.last_error.kind ? status.last_error.text : "no path answers");
}

static int refuse_last_path(const struct portal *portal, struct fault *fault)
{
	char text[PORTAL_TEXT_SIZE];

	return fault_set(fault, FAULT_IN_USE,
			 "no other path is up, so I/O would stop without %s; add, enable or mend "
			 "another first",
			 portal_format(portal, text));
}

static int choose_paths(void *context, uint8_t *paths, struct fault *fault)
{
	const struct switching *switching = context;
	struct volume_status status;
	char text[PORTAL_TEXT_SIZE];

	volume_get_status(switching->volume, &status);
	for (unsigned int i = 0; i < status.path_count; i++)
		if (portal_equal(&status.paths[i].portal, switching->portal))
			*paths |= PATH_BIT(status.paths[i].slot);
	if (!*paths)
		return fault_set(fault, FAULT_NOT_FOUND,
				 "%s is not one of its paths; `iser-attach status` lists them",
				 portal_format(switching->portal, text));
	if (!switching->enable && !(working_paths(&status) & ~*paths))
		return refuse_last_path(switching->portal, fault);
	return 0;
}

int volume_enable_path(struct volume *volume, const struct portal *portal, bool enable,
		       struct fault *fault)
{
	return engine_target_enable_paths(volume->target, enable, choose_paths,
					  &(struct switching){ volume, portal, enable }, fault);
}

int volume_forget_path(struct volume *volume, const struct portal *portal, struct fault *fault)
{
	uint8_t paths = 0;
	int error = choose_paths(&(struct switching){ volume, portal, false }, &paths, fault);

	if (!error)
		error = engine_target_forget_path(volume->target, FIRST_LINK(paths), fault);
	if (!error)
		tidy_up(volume);
	return error;
}

/* A weak identity is claimed under each target name, and each may have had a writer of its own. */
static int check_names(const struct volume *volume, const struct target_options *options,
		       struct fault *fault)
{
	struct volume_options wanted = { .lun = volume->options.lun };
	struct disk_keys before, after;

	target_options_copy_shape(&wanted.target, options);
	text_copy(wanted.target.iscsi.target_name, ISCSI_NAME_SIZE, options->iscsi.target_name);
	disk_find_keys(&volume->info, &volume->options, &before);
	disk_find_keys(&volume->info, &wanted, &after);
	for (unsigned int i = 0; i < after.count; i++)
		if (!disk_keys_include(&before, after.keys[i]))
			return fault_set(
				fault, FAULT_IN_USE,
				"a disk with no unique identity can get a path under a new target "
				"name only as it is attached; detach it, and attach it again");
	return 0;
}

static int reshape(struct volume *volume, const struct target_options *options, struct fault *fault)
{
	int error = engine_target_reshape(volume->target, &volume->use, options, fault);

	if (!error)
		volume_share_options(volume);
	return error;
}

/* The old portals keep their places, and the new ones follow. */
static int join_portals(const struct target_options *old, const struct target_options *wanted,
			struct target_options *both, struct fault *fault)
{
	struct target_options one = { .portal_count = 1 };

	target_options_copy_shape(both, old);
	both->discover_paths |= wanted->discover_paths;
	for (unsigned int i = 0; i < wanted->portal_count; i++) {
		one.portals[0] = wanted->portals[i];
		if (portals_are_among(&one, old))
			continue;
		if (both->portal_count == PATHS_MAX)
			return fault_set(fault, FAULT_USAGE,
					 "a volume has at most %d portals, while they change too; "
					 "remove one first",
					 PATHS_MAX);
		both->portals[both->portal_count++] = wanted->portals[i];
	}
	return 0;
}

static bool is_kept(const struct path_status *path, const struct target_options *wanted)
{
	struct target_options one = { .portals = { path->portal }, .portal_count = 1 };

	return portals_are_among(&one, wanted) || (path->discovered && wanted->discover_paths);
}

static int judge_paths(const struct volume_status *status, uint8_t added,
		       const struct target_options *wanted, struct fault *fault)
{
	const struct path_status *leaving = NULL, *failed = NULL;
	char text[PORTAL_TEXT_SIZE];
	bool has_heir = false;

	for (const struct path_status *path = status->paths;
	     path < status->paths + status->path_count; path++) {
		bool works = working_paths(status) & PATH_BIT(path->slot);

		if (added & PATH_BIT(path->slot) && path->state == PATH_REFUSED) {
			return fault_set(fault, path->last_error.kind,
					 "%s: %.*s; name a portal that leads to this volume's disk",
					 portal_format(&path->portal, text),
					 (int)strcspn(path->last_error.text, ";"),
					 path->last_error.text);
		}
		if (added & PATH_BIT(path->slot) && path->last_error.kind && !works)
			failed = path;
		has_heir |= works && is_kept(path, wanted);
		leaving = works && !is_kept(path, wanted) ? path : leaving;
	}
	if (!leaving || has_heir)
		return 0;

	int error = refuse_last_path(&leaving->portal, fault);

	return failed ? fault_append(fault, " (%s: %s)", portal_format(&failed->portal, text),
				     failed->last_error.text)
		      : error;
}

int volume_set_paths(struct volume *volume, const struct target_options *options,
		     struct fault *fault)
{
	struct target_options *running = &volume->options.target;
	uint8_t named_before = volume->use.named_paths;
	struct target_options both = { 0 };
	struct volume_status status;
	struct fault ignored;
	int error = check_names(volume, options, fault);

	if (!error)
		error = join_portals(running, options, &both, fault);
	if (!error)
		error = reshape(volume, &both, fault);
	if (error)
		return error;

	uint8_t added = volume->use.named_paths & (uint8_t)~named_before;

	await_paths(volume, added, OPEN_TIMEOUT_MS, &status);
	error = judge_paths(&status, added, options, fault);
	if (!error)
		error = reshape(volume, options, fault);
	if (error)
		reshape(volume, running, &ignored);
	learn_paths(volume, !error && options->discover_paths && !running->discover_paths
				    ? PATHS_ASK_AGAIN
				    : PATHS_ASK_NOT);
	if (!error)
		target_options_copy_shape(running, options);
	tidy_up(volume);
	return error;
}
