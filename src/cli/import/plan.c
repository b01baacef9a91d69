/* What an import would attach: the targets of the node records, and the disks that they show. */
#include "plan.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "../output.h"
#include "../refusal.h"
#include "base/bytes.h"
#include "base/text.h"
#include "node_records.h"
#include "notes.h"
#include "volume/volume.h"

static const char *subject_of(const json_t *node)
{
	return field_text(node, json_object_get(node, "node.name") ? "node.name" : NODE_FILE);
}

/* From each target's name, in lower case, to an array of its node records. */
static int group_by_target(const json_t *nodes, json_t *groups, struct fault *fault)
{
	for (size_t i = 0; i < json_array_size(nodes); i++) {
		json_t *node = json_array_get(nodes, i);
		char name[PATH_MAX];

		text_copy(name, sizeof(name), subject_of(node));
		for (char *at = name; *at; at++)
			*at = (char)tolower((unsigned char)*at);
		if (!json_object_get(groups, name))
			json_object_set_new_nocheck(groups, name, json_array());
		if (json_array_append(json_object_get(groups, name), node))
			return fault_out_of_memory(fault);
	}
	return 0;
}

static int sort_nodes(const struct plan *plan, struct planned_target *target, const json_t *nodes,
		      struct fault *fault)
{
	text_copy(target->name, sizeof(target->name), subject_of(json_array_get(nodes, 0)));
	text_make_printable(target->name);
	target->nodes = json_array();
	target->bad_nodes = json_array();
	target->translation = *plan->given;
	target->translation.lost = json_array();
	target->translation.ignored = json_array();
	for (size_t i = 0; i < json_array_size(nodes); i++) {
		json_t *node = json_array_get(nodes, i);
		struct fault cause;

		if (translate_check_node(node, plan->given, &cause)
			    ? json_array_append_new(target->bad_nodes,
						    json_pack("{ss si}", NODE_ERROR, cause.text,
							      NODE_ERROR_KIND, cause.kind))
			    : json_array_append(target->nodes, node))
			return fault_out_of_memory(fault);
	}
	return 0;
}

static int choose_options(const struct plan *plan, struct planned_target *target)
{
	struct attach_options *options = &target->translation.options;
	int error = translate_nodes(target->nodes, &target->translation, &target->fault);

	if (!error)
		error = configuration_apply(plan->configuration, options, &target->fault);
	if (!error)
		error = attach_options_finish(options, plan->directories, &target->fault);
	target->has_options = !error;
	return error;
}

/* Attempt 0 is what the node record prefers. Returns false if there is no such attempt. */
static bool choose_login(const struct login_fallbacks *fallbacks, unsigned int attempt,
			 struct iscsi_settings *iscsi)
{
	if (fallbacks->data_digest) {
		iscsi->data_digest = attempt % 2 ? DIGEST_PREFER_NONE : DIGEST_CRC32C;
		attempt /= 2;
	}
	if (fallbacks->header_digest) {
		iscsi->header_digest = attempt % 2 ? DIGEST_PREFER_NONE : DIGEST_CRC32C;
		attempt /= 2;
	}
	if (attempt < fallbacks->algorithm_count)
		iscsi->chap_algorithm = fallbacks->algorithms[attempt];
	return attempt < MAX(fallbacks->algorithm_count, 1);
}

static int list_luns(struct engine *engine, struct planned_target *target, uint32_t **luns,
		     size_t *count)
{
	struct attach_options *options = &target->translation.options;
	struct target_options asked = options->volume.target;
	struct fault *fault = &target->fault;
	unsigned int attempt = 0;
	int error;

	do
		error = engine_list_disks(engine, &asked, luns, count, fault);
	while (error &&
	       (fault->detail == FAULT_AT_LOGIN || fault->detail == FAULT_PEER_CLOSED_AT_LOGIN) &&
	       choose_login(&target->translation.fallbacks, ++attempt, &asked.iscsi));
	if (!error) {
		options->volume.target = asked;
		*fault = (struct fault){ 0 };
	}
	explicit_bzero(&asked, sizeof(asked));
	if (!error)
		return 0;
	explain_refusal(engine, options, fault);
	return fault_prefix(fault, "cannot ask the target for its LUNs");
}

static void look_at_disks(struct engine *engine, struct planned_target *target)
{
	const struct volume_hooks hooks = { .name = target->name };
	struct volume_options options = target->translation.options.volume;
	struct volume *first = NULL; /* stays open, so that all share one login */

	options.read_only = true;
	options.exclusive = options.exclusive_if_supported = options.preempt = false;
	options.queues = options.target.connections = 1;
	for (size_t i = 0; i < target->disk_count; i++) {
		struct planned_disk *disk = &target->disks[i];
		struct volume *volume;
		struct fault cause;

		options.lun = disk->lun;
		if (volume_open(engine, &options, &hooks, &volume, &cause)) {
			disk->fault = cause;
			continue;
		}
		volume_get_info(volume, &disk->info);
		if (first)
			volume_close(volume, VOLUME_RELEASE);
		else
			first = volume;
	}
	if (first)
		volume_close(first, VOLUME_RELEASE);
	explicit_bzero(&options, sizeof(options));
}

static void survey(struct engine *engine, struct planned_target *target)
{
	uint32_t *luns;
	size_t count;

	if (list_luns(engine, target, &luns, &count))
		return;
	if (count == 0)
		fault_set(&target->fault, FAULT_NOT_FOUND,
			  "the target has no disk for us; map a LUN to us there");
	else if (!(target->disks = calloc(count, sizeof(*target->disks))))
		fault_out_of_memory(&target->fault);
	for (; target->disks && target->disk_count < count; target->disk_count++) {
		target->disks[target->disk_count].target = target;
		target->disks[target->disk_count].lun = luns[target->disk_count];
	}
	free(luns);
	if (target->disks)
		look_at_disks(engine, target);
}

/* An identity that could be a default proves nothing, however alike the disks are. */
static bool have_one_identity(const struct planned_disk *a, const struct planned_disk *b)
{
	return !a->fault.kind && !b->fault.kind && !a->info.weak_identity &&
	       !b->info.weak_identity && a->info.size_bytes == b->info.size_bytes &&
	       a->info.block_size == b->info.block_size &&
	       strcmp(a->info.identity.designator, b->info.identity.designator) == 0 &&
	       strcmp(a->info.identity.serial, b->info.identity.serial) == 0;
}

/* A clone may have kept the identity of its original. */
static bool differ_in_data(struct engine *engine, const struct planned_disk *a,
			   const struct planned_disk *b)
{
	struct volume_options options[] = { a->target->translation.options.volume,
					    b->target->translation.options.volume };

	options[0].lun = a->lun;
	options[1].lun = b->lun;

	bool differ = volume_disks_differ(engine, &options[0], &options[1]);

	explicit_bzero(options, sizeof(options));
	return differ;
}

static const struct target_options *login_of(const struct planned_disk *disk)
{
	return &disk->target->translation.options.volume.target;
}

static bool join(struct planned_disk *first, struct planned_disk *disk)
{
	const char *conflict =
		translate_find_conflict(&login_of(first)->iscsi, &login_of(disk)->iscsi);
	struct planned_disk *last = first;

	if (conflict) {
		note_add(
			disk->target->translation.lost,
			"LUN %u as a path to the same disk of %s, whose node record has another %s",
			disk->lun, first->target->name, conflict);
		return false;
	}
	while (last->next)
		last = last->next;
	last->next = disk;
	disk->first = first;
	return true;
}

static void join_earlier_name(const struct plan *plan, struct engine *engine,
			      struct planned_disk *disk)
{
	for (struct planned_target *target = plan->targets; target < disk->target; target++) {
		for (size_t i = 0; i < target->disk_count; i++) {
			struct planned_disk *other = &target->disks[i];

			if (!other->first && have_one_identity(other, disk) &&
			    !differ_in_data(engine, other, disk) && join(other, disk))
				return;
		}
	}
}

static void note_multipath(struct planned_target *target)
{
	const struct attach_options *options = &target->translation.options;
	bool has_several = options->volume.target.portal_count > 1;

	for (size_t i = 0; i < target->disk_count; i++)
		has_several |= target->disks[i].next != NULL;
	if (target->has_options && has_several &&
	    options->volume.no_path_timeout_ms != WAIT_FOREVER)
		note_add(target->translation.lost,
			 "any queueing by dm-multipath; if it queued with no path, give "
			 "--no-path-timeout forever");
}

static int plan_targets(struct plan *plan, json_t *groups, struct engine *engine,
			struct fault *fault)
{
	const char *name;
	json_t *nodes;

	plan->targets = calloc(json_object_size(groups) + 1, sizeof(*plan->targets));
	if (!plan->targets)
		return fault_out_of_memory(fault);
	json_object_foreach(groups, name, nodes) {
		struct planned_target *target = &plan->targets[plan->target_count++];
		int error = sort_nodes(plan, target, nodes, fault);

		if (error)
			return error;
		if (json_array_size(target->nodes) && choose_options(plan, target) == 0)
			survey(engine, target);
		for (size_t i = 0; i < target->disk_count; i++)
			join_earlier_name(plan, engine, &target->disks[i]);
	}
	for (size_t i = 0; i < plan->target_count; i++)
		note_multipath(&plan->targets[i]);
	return 0;
}

int plan_make(struct plan *plan, const json_t *nodes, struct fault *fault)
{
	json_t *groups = json_object();
	struct engine *engine;
	int error = group_by_target(nodes, groups, fault);

	if (!error)
		error = engine_new(NULL, &engine, fault);
	if (!error) {
		error = plan_targets(plan, groups, engine, fault);
		engine_free(engine);
	}
	json_decref(groups);
	return error;
}

void plan_release(struct plan *plan)
{
	for (size_t i = 0; i < plan->target_count; i++) {
		struct planned_target *target = &plan->targets[i];

		json_decref(target->nodes);
		json_decref(target->bad_nodes);
		json_decref(target->translation.lost);
		json_decref(target->translation.ignored);
		free(target->disks);
		explicit_bzero(target, sizeof(*target));
	}
	free(plan->targets);
}

int plan_disk_options(const struct planned_disk *disk, struct attach_options *options,
		      struct fault *fault)
{
	*options = disk->target->translation.options;
	return attach_options_select_lun(options, disk->lun, disk->target->disk_count > 1, fault);
}

static int add_paths(const struct planned_disk *disk, struct attach_options *options,
		     struct fault *fault)
{
	const struct target_options *other = login_of(disk);
	struct target_options *target = &options->volume.target;
	char url[URL_TEXT_SIZE];
	int error = 0;

	for (unsigned int i = 0; !error && i < other->portal_count; i++) {
		url_format(other->iscsi.transport, &other->portals[i], other->iscsi.target_name,
			   disk->lun, url);
		if (target->portal_count < PATHS_MAX)
			error = attach_options_set(options, "portal", url, fault);
		else
			note_add(disk->target->translation.lost,
				 "the path by %s, since a volume has at most %d", url, PATHS_MAX);
	}
	for (unsigned int i = 0;
	     !error && i < other->source_count && target->source_count < SOURCES_MAX; i++)
		error = attach_options_set(options, "source", other->sources[i], fault);
	return error;
}

/* Where the names differ in how they log in, each target is left to say what it needs. */
static void widen_login(struct iscsi_settings *iscsi, const struct iscsi_settings *other)
{
	if (iscsi->header_digest != other->header_digest)
		iscsi->header_digest = DIGEST_PREFER_NONE;
	if (iscsi->data_digest != other->data_digest)
		iscsi->data_digest = DIGEST_PREFER_NONE;
	if (iscsi->chap_algorithm != other->chap_algorithm)
		iscsi->chap_algorithm = CHAP_ANY;
}

static void note_other_options(const struct planned_disk *disk,
			       const struct attach_options *options)
{
	struct attach_options own = disk->target->translation.options;
	struct target_options *target = &own.volume.target;
	const struct target_options *taken = &options->volume.target;
	char difference[FAULT_TEXT_SIZE / 2];

	own.has_lun = true;
	own.volume.lun = options->volume.lun;
	memcpy(own.name, options->name, sizeof(own.name));
	memcpy(own.location, options->location, sizeof(own.location));
	memcpy(target->iscsi.target_name, taken->iscsi.target_name, ISCSI_NAME_SIZE);
	memcpy(target->portals, taken->portals, sizeof(target->portals));
	memcpy(target->sources, taken->sources, sizeof(target->sources));
	target->portal_count = taken->portal_count;
	target->source_count = taken->source_count;
	if (attach_options_differ(options, &own, difference, sizeof(difference)))
		note_add(disk->target->translation.lost,
			 "settings of its own, as all paths of a volume share them: %s",
			 difference);
	explicit_bzero(&own, sizeof(own));
}

int plan_add_other_names(const struct planned_disk *disk, struct attach_options *options,
			 struct fault *fault)
{
	for (const struct planned_disk *other = disk->next; other; other = other->next) {
		int error = add_paths(other, options, fault);

		if (error)
			return error;
		widen_login(&options->volume.target.iscsi, &login_of(other)->iscsi);
		if (other->target->translation.options.startup == STARTUP_AUTOMATIC)
			options->startup = STARTUP_AUTOMATIC;
	}
	for (const struct planned_disk *other = disk; disk->next && other; other = other->next)
		note_other_options(other, options);
	return 0;
}
