/*
 * What the next process needs to fence this one's writes, in the state directory: under sessions/,
 * each target's ISIDs and paths; under writers/, a mark for each LUN that is open for writing, or
 * was closed with a write in doubt. docs/formats.md describes both.
 */
#include <errno.h>
#include <jansson.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"
#include "engine_private.h"

#define FORMAT_VERSION 1
#define FILE_LIMIT_BYTES MIB
#define SLOTS (65536 / QUEUES_MAX / LINKS_MAX)

void record_digest(char text[DIGEST_TEXT_SIZE], const char *const *parts, size_t count)
{
	uint8_t digest[DIGEST_TEXT_SIZE / 2];
	struct sha256_ctx hash;

	sha256_init(&hash);
	for (size_t i = 0; i < count; i++)
		sha256_update(&hash, strlen(parts[i]) + 1, (const uint8_t *)parts[i]);
	sha256_digest(&hash, sizeof(digest), digest);
	text_from_hex_bytes(text, digest, sizeof(digest));
}

/* With the engine's lock. */
static bool key_is_in_use(const struct engine_target *target, const char *key)
{
	list_for_each(node, &target->engine->targets) {
		const struct engine_target *other = container_of(node, struct engine_target, node);

		if (!strcmp(other->key, key))
			return true;
	}
	return false;
}

void session_record_choose_key(struct engine_target *target)
{
	const struct target_options *options = &target->options;
	char portals[PATHS_MAX][PORTAL_TEXT_SIZE];
	char numbers[32];
	const char *parts[PATHS_MAX + 3] = { options->iscsi.initiator_name,
					     options->iscsi.target_name, numbers };
	unsigned int twin = 0;

	for (unsigned int i = 0; i < options->portal_count; i++)
		parts[3 + i] = portal_format(&options->portals[i], portals[i]);
	/* Sets of options that differ only in what is left out here must not share ISIDs. */
	do {
		text_format(numbers, sizeof(numbers), "%u %u", options->connections, twin++);
		record_digest(target->key, parts, 3 + options->portal_count);
	} while (key_is_in_use(target, target->key));
}

static void file_path(const struct engine *engine, const char *kind, const char *name,
		      char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/%s/%s.json", engine->state_directory, kind, name);
}

/* Returns 0 with *@document NULL if there is no such file, or if it is not JSON. */
static int load(const char *path, json_t **document, bool *exists, struct fault *fault)
{
	int error = json_file_read(path, FILE_LIMIT_BYTES, document, fault);

	*exists = error != -ENOENT;
	if (error)
		return *exists && error != -EBADMSG ? error : 0;
	if (json_integer_value(json_object_get(*document, "version")) <= FORMAT_VERSION)
		return 0;
	json_decref(*document);
	*document = NULL;
	return fault_set(fault, FAULT_USAGE,
			 "%s was written by a later release; install that again", path);
}

static int store(const struct engine *engine, const char *kind, const char *path, json_t *document,
		 enum json_file_keeping keeping, struct fault *fault)
{
	char directory[PATH_MAX];

	text_format(directory, sizeof(directory), "%s/%s", engine->state_directory, kind);

	int error = file_make_directory(directory, 0700, fault);

	return error ? error : json_file_write(path, 0600, json_incref(document), keeping, fault);
}

static void sessions_path(const struct engine_target *target, char path[PATH_MAX])
{
	const struct iscsi_settings *iscsi = &target->options.iscsi;
	const char *parts[] = { iscsi->initiator_name, iscsi->target_name };
	char name[DIGEST_TEXT_SIZE];

	record_digest(name, parts, ARRAY_LENGTH(parts));
	file_path(target->engine, "sessions", name, path);
}

static bool read_path(json_t *entry, struct saved_path *path)
{
	const char *text;
	struct fault ignored;
	int tag;

	if (json_unpack(entry, "{s:s, s:i}", "portal", &text, "group_tag", &tag) ||
	    portal_parse(text, &path->portal, &ignored) || tag < PORTAL_GROUP_UNKNOWN ||
	    tag > UINT16_MAX)
		return false;
	path->portal.group_tag = tag;
	path->origin = PATH_DORMANT;
	return true;
}

static void read_paths(struct session_record *record, json_t *paths)
{
	unsigned int named = record->path_count;
	json_t *entry;
	size_t index;

	json_array_foreach(paths, index, entry) {
		struct saved_path path;

		if (index >= PATHS_MAX || !read_path(entry, &path))
			return;
		if (index < named)
			record->paths[index].portal.group_tag = path.portal.group_tag;
		else
			record->paths[record->path_count++] = path;
	}
}

static const char *slot_key(json_t *slots, size_t slot)
{
	const char *key = json_string_value(json_object_get(json_array_get(slots, slot), "key"));

	return key ? key : "";
}

/* Its own, else a new one, else one that no open target has. Returns SLOTS if all are open. */
static size_t find_slot(struct engine_target *target, json_t *slots)
{
	size_t count = MIN(json_array_size(slots), SLOTS);
	size_t slot = 0;

	while (slot < count && strcmp(slot_key(slots, slot), target->key) != 0)
		slot++;
	if (slot < SLOTS)
		return slot;
	pthread_mutex_lock(&target->engine->lock);
	for (slot = 0; slot < SLOTS && key_is_in_use(target, slot_key(slots, slot));)
		slot++;
	pthread_mutex_unlock(&target->engine->lock);
	return slot;
}

static int write_slot(struct engine_target *target, const char *path, json_t *old_slots,
		      struct fault *fault)
{
	const struct session_record *record = &target->record;
	json_t *slots = json_is_array(old_slots) ? json_incref(old_slots) : json_array();
	json_t *paths = json_array();
	int failed = 0;

	for (unsigned int i = 0; i < record->path_count; i++) {
		char text[PORTAL_TEXT_SIZE];

		failed |= json_array_append_new(
			paths, json_pack("{s:s, s:i}", "portal",
					 portal_format(&record->paths[i].portal, text), "group_tag",
					 record->paths[i].portal.group_tag));
	}

	json_t *entry = json_pack("{s:s, s:o}", "key", target->key, "paths", paths);

	failed |= record->slot < json_array_size(slots)
			  ? json_array_set_new(slots, record->slot, entry)
			  : json_array_append_new(slots, entry);

	json_t *document = json_pack("{s:i, s:I, s:o}", "version", FORMAT_VERSION, "isid_prefix",
				     (json_int_t)get_be32(record->isid_prefix), "slots", slots);
	int error =
		failed ? fault_out_of_memory(fault)
		       : store(target->engine, "sessions", path, document, JSON_FILE_SYNCED, fault);

	json_decref(document);
	return error;
}

static int adopt_or_add(struct engine_target *target, const char *path, json_t *document,
			struct fault *fault)
{
	struct session_record *record = &target->record;
	json_int_t prefix = json_integer_value(json_object_get(document, "isid_prefix"));
	json_t *slots = NULL;

	if (prefix >> 24 == ISID_RANDOM_FORMAT) {
		put_be32(record->isid_prefix, (uint32_t)prefix);
		slots = json_object_get(document, "slots");
	}
	record->slot = (unsigned int)find_slot(target, slots);
	if (record->slot == SLOTS)
		return fault_set(fault, FAULT_USAGE,
				 "this target is attached with %d different sets of options "
				 "already; use one of those",
				 SLOTS);
	if (strcmp(slot_key(slots, record->slot), target->key) != 0)
		return write_slot(target, path, slots, fault);
	read_paths(record, json_object_get(json_array_get(slots, record->slot), "paths"));
	return 0;
}

static int rewrite(struct engine_target *target, const char *path, json_t *document,
		   struct fault *fault)
{
	return write_slot(target, path, json_object_get(document, "slots"), fault);
}

/* A damaged file is replaced. Its ISIDs are then unknown, and the marks ask for a LUN reset. */
static int with_sessions(struct engine_target *target,
			 int (*action)(struct engine_target *target, const char *path,
				       json_t *document, struct fault *fault),
			 struct fault *fault)
{
	char path[PATH_MAX];
	json_t *document;
	bool exists;

	if (!target->engine->state_directory)
		return 0;
	sessions_path(target, path);
	pthread_mutex_lock(&target->engine->records_lock);

	int error = load(path, &document, &exists, fault);

	if (!error && exists && !document)
		log_warning(path, "is damaged, and is being written afresh");
	if (!error)
		error = action(target, path, document, fault);
	pthread_mutex_unlock(&target->engine->records_lock);
	json_decref(document);
	return error;
}

int session_record_open(struct engine_target *target, struct fault *fault)
{
	struct session_record *record = &target->record;

	*record = (struct session_record){ .path_count = target->options.portal_count };
	arc4random_buf(record->isid_prefix, sizeof(record->isid_prefix));
	record->isid_prefix[0] = ISID_RANDOM_FORMAT;
	for (unsigned int i = 0; i < record->path_count; i++) {
		record->paths[i] = (struct saved_path){ target->options.portals[i], PATH_NAMED };
		/* Fencing relies on tags, so only the target's word for one counts. */
		record->paths[i].portal.group_tag = PORTAL_GROUP_UNKNOWN;
	}
	return with_sessions(target, adopt_or_add, fault);
}

int session_record_save(struct engine_target *target, struct fault *fault)
{
	return with_sessions(target, rewrite, fault);
}

/* After the disk itself where it has a name of its own, so that any way to it finds the mark. */
static void name_mark(const struct disk *disk, char name[DIGEST_TEXT_SIZE])
{
	const struct target_options *options = &disk->options.target;
	char lun[8];
	const char *parts[] = { disk->info.identity.designator, disk->info.identity.serial,
				options->iscsi.target_name, lun };

	text_format(lun, sizeof(lun), "%u", disk->options.lun);
	record_digest(name, parts, disk->info.weak_identity ? ARRAY_LENGTH(parts) : 2);
}

int mark_read(struct disk *disk, enum predecessor *predecessor, struct fault *fault)
{
	const struct engine_target *target = disk->target;
	char name[DIGEST_TEXT_SIZE];
	char path[PATH_MAX];
	const char *key;
	json_int_t prefix;
	json_t *document;
	bool exists;
	int queues, slot;

	*predecessor = PREDECESSOR_NONE;
	if (!target->engine->state_directory)
		return 0;
	name_mark(disk, name);
	file_path(target->engine, "writers", name, path);

	int error = load(path, &document, &exists, fault);

	if (exists)
		*predecessor = PREDECESSOR_OTHER_ISIDS;
	if (document &&
	    !json_unpack(document, "{s:s, s:I, s:i, s:i}", "key", &key, "isid_prefix", &prefix,
			 "slot", &slot, "queues", &queues) &&
	    !strcmp(key, target->key) && prefix == get_be32(target->record.isid_prefix) &&
	    slot == (int)target->record.slot && queues == (int)disk->options.queues)
		*predecessor = PREDECESSOR_SAME_ISIDS;
	json_decref(document);
	return error;
}

int mark_place(struct disk *disk, enum predecessor predecessor, struct fault *fault)
{
	const struct engine_target *target = disk->target;
	char name[DIGEST_TEXT_SIZE];
	char path[PATH_MAX];
	int error = 0;

	if (!target->engine->state_directory)
		return 0;
	name_mark(disk, name);
	/* Another's mark stays as it is: it asks for a LUN reset, which would fence us too. */
	if (predecessor == PREDECESSOR_NONE) {
		json_t *document = json_pack(
			"{s:i, s:s, s:I, s:i, s:i}", "version", FORMAT_VERSION, "key", target->key,
			"isid_prefix", (json_int_t)get_be32(target->record.isid_prefix), "slot",
			(int)target->record.slot, "queues", (int)disk->options.queues);

		file_path(target->engine, "writers", name, path);
		error = store(target->engine, "writers", path, document, JSON_FILE_UNSYNCED, fault);
		json_decref(document);
	}
	if (!error)
		text_copy(disk->mark, sizeof(disk->mark), name);
	return error;
}

void mark_remove(struct disk *disk)
{
	char path[PATH_MAX];

	if (!*disk->mark)
		return;
	file_path(disk->target->engine, "writers", disk->mark, path);
	unlink(path);
}
