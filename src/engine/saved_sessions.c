/*
 * The daemon's ISIDs and paths for each target, under sessions/ in the state directory, so that the
 * next daemon's logins end this one's sessions. docs/reference/formats.md describes the file.
 */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "engine_private.h"
#include "input/url.h"

#define FORMAT_VERSION 1
#define FILE_LIMIT_BYTES MIB

struct sessions_file {
	char path[PATH_MAX];
	json_t *document;
	json_t *ranges; /* NULL unless @prefix is valid */
	uint64_t prefix;
};

/* With the engine's lock. */
static bool key_is_in_use(const struct engine *engine, const char *key)
{
	list_for_each(node, &engine->targets)
		if (!strcmp(container_of(node, struct engine_target, node)->key, key))
			return true;
	return false;
}

void saved_sessions_choose_key(struct engine_target *target, const char *wanted)
{
	const struct target_options *options = &target->options;
	char portals[PATHS_MAX][URL_TEXT_SIZE];
	char numbers[32];
	const char *parts[PATHS_MAX + 3] = { options->iscsi.initiator_name,
					     options->iscsi.target_name, numbers };

	for (unsigned int i = 0; i < options->portal_count; i++)
		parts[3 + i] = url_format_path(&options->portals[i], portals[i]);
	text_copy(target->key, sizeof(target->key), wanted ? wanted : "");
	/* Sets of options that differ only in what is left out here must not share ISIDs. */
	for (unsigned int variant = 0; !*target->key || key_is_in_use(target->engine, target->key);
	     variant++) {
		text_format(numbers, sizeof(numbers), "%u %u", options->connections, variant);
		digest_of(target->key, parts, 3 + options->portal_count);
	}
}

json_t *session_paths_to_json(const struct session_set *set)
{
	json_t *paths = json_array();

	for (const struct portal *portal = set->portals; portal < set->portals + set->path_count;
	     portal++) {
		char text[URL_TEXT_SIZE];

		if (json_array_append_new(paths, json_pack("{ss si}", "portal",
							   url_format_path(portal, text),
							   "group_tag", portal->group_tag))) {
			json_decref(paths);
			return NULL;
		}
	}
	return paths;
}

bool session_paths_from_json(json_t *paths, struct session_set *set)
{
	for (set->path_count = 0; set->path_count < json_array_size(paths); set->path_count++) {
		struct portal portal;
		struct fault ignored;
		const char *text;
		int tag;

		if (set->path_count == PATHS_MAX ||
		    json_unpack(json_array_get(paths, set->path_count), "{ss si}", "portal", &text,
				"group_tag", &tag) ||
		    url_parse_path(text, &portal, &ignored) || tag < PORTAL_GROUP_UNKNOWN ||
		    tag > UINT16_MAX)
			return false;
		portal.group_tag = tag;
		set->portals[set->path_count] = portal;
	}
	return set->path_count > 0;
}

/* Takes the lock that close_file() gives back. A damaged file reads as an empty one. */
static int open_file(struct engine *engine, const struct session_set *set,
		     struct sessions_file *file, struct fault *fault)
{
	const char *parts[] = { set->initiator_name, set->target_name };
	char name[DIGEST_TEXT_SIZE];

	digest_of(name, parts, ARRAY_LENGTH(parts));
	text_format(file->path, PATH_MAX, "%s/sessions/%s.json", engine->config.state_directory,
		    name);
	pthread_mutex_lock(&engine->sessions_lock);

	int error = json_file_load(file->path, FILE_LIMIT_BYTES, FORMAT_VERSION, &file->document,
				   fault);

	file->prefix = (uint64_t)json_integer_value(json_object_get(file->document, "isid_prefix"));
	file->ranges = json_object_get(file->document, "slots");
	if (file->prefix >> 24 != ISID_RANDOM_FORMAT || !json_is_array(file->ranges))
		file->ranges = NULL;
	if (error == JSON_FILE_DAMAGED)
		log_warning(file->path, "is damaged, so the sessions that it told of are unknown");
	return error == -ENOENT || error == JSON_FILE_DAMAGED ? 0 : error;
}

static void close_file(struct engine *engine, struct sessions_file *file)
{
	pthread_mutex_unlock(&engine->sessions_lock);
	json_decref(file->document);
}

static size_t range_of(const struct session_set *set)
{
	return set->first_isid / ISIDS_IN_RANGE % ISID_RANGES;
}

static const char *key_at(const struct sessions_file *file, size_t range)
{
	const char *key =
		json_string_value(json_object_get(json_array_get(file->ranges, range), "key"));

	return key ? key : "";
}

static json_t *paths_at(const struct sessions_file *file, size_t range)
{
	return json_object_get(json_array_get(file->ranges, range), "paths");
}

/* Where a range has only its paths, any that is not named was reported. */
static bool read_slots(const struct engine *engine, const struct sessions_file *file, size_t range,
		       struct path_slots *slots)
{
	const char *boot_id = "";
	int connections = 0, reported = UINT8_MAX, disabled = 0, retired = 0;

	json_unpack(json_array_get(file->ranges, range), "{s?i s?i s?i s?i s?s}", "connections",
		    &connections, "reported_paths", &reported, "disabled_paths", &disabled,
		    "retired_paths", &retired, "boot_id", &boot_id);
	if (!session_paths_from_json(paths_at(file, range), &slots->sessions))
		return false;

	uint8_t paths = (uint8_t)((1U << slots->sessions.path_count) - 1);
	bool is_this_boot = engine->config.boot_id && !strcmp(boot_id, engine->config.boot_id);

	slots->sessions.connections = MAX(slots->sessions.connections,
					  (uint32_t)MIN(MAX(connections, 0), CONNECTIONS_MAX));
	slots->reported_paths = (uint8_t)reported & paths;
	slots->sessions.retired_paths = (uint8_t)retired & paths & (uint8_t)~reported;
	slots->disabled_paths = is_this_boot ? (uint8_t)disabled & paths : 0;
	return true;
}

/* Its own, else a new one, else one that no open target has. ISID_RANGES if all are open. */
static size_t find_range(struct engine_target *target, const struct sessions_file *file)
{
	size_t count = MIN(json_array_size(file->ranges), ISID_RANGES);
	size_t range = 0;

	while (range < count && strcmp(key_at(file, range), target->key) != 0)
		range++;
	if (range < ISID_RANGES)
		return range;
	pthread_mutex_lock(&target->engine->lock);
	for (range = 0; range < ISID_RANGES && key_is_in_use(target->engine, key_at(file, range));)
		range++;
	pthread_mutex_unlock(&target->engine->lock);
	return range;
}

static int write_file(const struct engine_target *target, const char *path, json_t *ranges,
		      struct fault *fault)
{
	uint64_t prefix = target->slots.sessions.first_isid >> ISID_PREFIX_SHIFT;
	char directory[PATH_MAX];

	text_format(directory, sizeof(directory), "%s/sessions",
		    target->engine->config.state_directory);

	int error = file_make_directory(directory, 0700, fault);

	return error ? error
		     : json_file_write(path, 0600,
				       json_pack("{si sI sO}", "version", FORMAT_VERSION,
						 "isid_prefix", (json_int_t)prefix, "slots",
						 ranges),
				       JSON_FILE_SYNCED, fault);
}

static int write_range(const struct engine_target *target, const struct sessions_file *file,
		       struct fault *fault)
{
	const struct path_slots *slots = &target->slots;
	const struct session_set *set = &slots->sessions;
	json_t *ranges = file->ranges ? json_incref(file->ranges) : json_array();
	int failed = 0;

	while (!failed && json_array_size(ranges) <= range_of(set))
		failed = json_array_append_new(ranges, json_object());
	failed |= json_array_set_new(
		ranges, range_of(set),
		json_pack("{ss so si si si si ss*}", "key", target->key, "paths",
			  session_paths_to_json(set), "connections", (int)set->connections,
			  "reported_paths", slots->reported_paths, "retired_paths",
			  set->retired_paths, "disabled_paths", slots->disabled_paths, "boot_id",
			  slots->disabled_paths ? target->engine->config.boot_id : NULL));

	int error =
		failed ? fault_out_of_memory(fault) : write_file(target, file->path, ranges, fault);

	json_decref(ranges);
	return error;
}

/* New options make a new identity, which need not forget what the same portal once reported. */
static void inherit_reports(struct engine_target *target, const struct sessions_file *file)
{
	struct path_slots *slots = &target->slots;
	struct path_slots older = *slots;
	size_t range = MIN(json_array_size(file->ranges), ISID_RANGES);

	do {
		if (range-- == 0)
			return;
	} while (!read_slots(target->engine, file, range, &older) ||
		 !json_object_get(json_array_get(file->ranges, range), "reported_paths") ||
		 session_set_find_path(&older.sessions, &slots->sessions.portals[0]) < 0);
	for_each_link(path, older.reported_paths) {
		if (slots->sessions.path_count == PATHS_MAX ||
		    session_set_find_path(&slots->sessions, &older.sessions.portals[path]) >= 0)
			continue;
		slots->reported_paths |= PATH_BIT(slots->sessions.path_count);
		slots->sessions.portals[slots->sessions.path_count++] =
			older.sessions.portals[path];
	}
}

static int adopt_or_add(struct engine_target *target, const struct sessions_file *file,
			struct fault *fault)
{
	struct session_set *set = &target->slots.sessions;
	size_t range = find_range(target, file);

	if (range == ISID_RANGES)
		return fault_set(fault, FAULT_USAGE,
				 "this target is attached with %d different sets of options "
				 "already; use one of those",
				 ISID_RANGES);
	if (file->ranges)
		set->first_isid = file->prefix << ISID_PREFIX_SHIFT;
	set->first_isid += range * ISIDS_IN_RANGE;
	target->had_sessions = !strcmp(key_at(file, range), target->key);
	if (!target->had_sessions) {
		if (target->options.discover_paths)
			inherit_reports(target, file);
		return write_range(target, file, fault);
	}

	struct path_slots saved = target->slots;

	if (read_slots(target->engine, file, range, &saved))
		target->slots = saved;
	return 0;
}

static void draw_sessions(struct engine_target *target)
{
	const struct target_options *options = &target->options;
	struct session_set *set = &target->slots.sessions;
	uint8_t prefix[sizeof(uint32_t)];

	random_fill(prefix, sizeof(prefix));
	prefix[0] = ISID_RANDOM_FORMAT;
	*set = (struct session_set){
		.transport = options->iscsi.transport,
		.first_isid = (uint64_t)get_be32(prefix) << ISID_PREFIX_SHIFT,
		.connections = options->connections,
		.path_count = options->portal_count,
	};
	text_copy(set->initiator_name, ISCSI_NAME_SIZE, options->iscsi.initiator_name);
	text_copy(set->target_name, ISCSI_NAME_SIZE, options->iscsi.target_name);
	text_copy(set->key, sizeof(set->key), target->key);
	for (unsigned int i = 0; i < set->path_count; i++) {
		set->portals[i] = options->portals[i];
		/* Fencing relies on tags, so only the target's word for one counts. */
		set->portals[i].group_tag = PORTAL_GROUP_UNKNOWN;
	}
	target->slots.reported_paths = target->slots.disabled_paths = 0;
}

static int with_file(struct engine_target *target, bool is_opening, struct fault *fault)
{
	struct sessions_file file;

	if (!engine_is_daemon(target->engine))
		return 0;

	int error = open_file(target->engine, &target->slots.sessions, &file, fault);

	if (!error)
		error = is_opening ? adopt_or_add(target, &file, fault)
				   : write_range(target, &file, fault);
	close_file(target->engine, &file);
	return error;
}

/*
 * LIO does not let a session preempt one of the same initiator with another ISID prefix. So we take
 * the daemon's, in its last range, and if it has none yet we leave it ours.
 */
static void borrow_isids(struct engine_target *target)
{
	struct session_set *set = &target->slots.sessions;
	struct sessions_file file;
	char draft[PATH_MAX];
	struct fault fault;
	int error = open_file(target->engine, set, &file, &fault);

	if (file.ranges && json_array_size(file.ranges) < ISID_RANGES) {
		set->first_isid = file.prefix << ISID_PREFIX_SHIFT;
	} else if (!error && !file.ranges) {
		json_t *none = json_array();

		/* By a link, which never replaces what the daemon may have written meanwhile. */
		text_format(draft, sizeof(draft), "%s.%d", file.path, getpid());
		if (write_file(target, draft, none, &fault) || link(draft, file.path))
			log_info(NULL,
				 "the daemon's sessions will not share this one's ISID prefix");
		unlink(draft);
		json_decref(none);
	}
	set->first_isid += (ISID_RANGES - 1) * ISIDS_IN_RANGE;
	close_file(target->engine, &file);
}

/* The ranges are taken in turn, since several such engines may be at work in one process. */
static void derive_isids(struct session_set *set)
{
	static atomic_uint turns;
	const char *parts[] = { "ISID prefix", set->initiator_name };
	char digest[DIGEST_TEXT_SIZE];

	digest_of(digest, parts, ARRAY_LENGTH(parts));

	uint64_t prefix = (uint64_t)ISID_RANDOM_FORMAT << 24 | (digest_number(digest) & 0xffffff);

	set->first_isid =
		(prefix << ISID_PREFIX_SHIFT) + (uint64_t)(turns++ % ISID_RANGES) * ISIDS_IN_RANGE;
}

int saved_sessions_open(struct engine_target *target, struct fault *fault)
{
	draw_sessions(target);
	if (target->engine->config.derives_isids)
		derive_isids(&target->slots.sessions);
	if (target->engine->config.borrows_isids)
		borrow_isids(target);
	return with_file(target, true, fault);
}

int saved_sessions_write(struct engine_target *target, struct fault *fault)
{
	return with_file(target, false, fault);
}

int engine_find_saved_sessions(struct engine *engine, struct session_set *set)
{
	struct path_slots saved = { .sessions = *set };
	struct sessions_file file;
	struct fault ignored;
	int others = -1;

	if (!open_file(engine, set, &file, &ignored) &&
	    file.prefix == set->first_isid >> ISID_PREFIX_SHIFT &&
	    !strcmp(key_at(&file, range_of(set)), set->key) &&
	    read_slots(engine, &file, range_of(set), &saved)) {
		*set = saved.sessions;
		for (size_t range = 0; range < json_array_size(file.ranges); range++)
			others += json_array_size(paths_at(&file, range)) > 0;
	}
	close_file(engine, &file);
	return others;
}
