/* A writer's mark as a file. */
#include "mark.h"

#include <string.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/text.h"

#define FORMAT_VERSION 2
#define FILE_LIMIT_BYTES MIB
#define WRITER_FORMAT "ss ss ss sI ss sI si si so"
#define ISID_LIMIT (INT64_C(1) << 8 * ISCSI_ISID_BYTES)

static const char *const transports[] = { [TRANSPORT_ISER] = "iser", [TRANSPORT_TCP] = "iscsi" };

static const char *path_of(struct engine *engine, enum mark_place place, const char *key,
			   char path[PATH_MAX])
{
	const struct engine_config *config = engine_config(engine);

	text_format(path, PATH_MAX, "%s/writers%s%s%s",
		    place == MARK_LASTING ? config->state_directory : config->runtime_directory,
		    key ? "/" : "", key ? key : "", key ? ".json" : "");
	return path;
}

void mark_add(struct mark *mark, const struct session_set *writer, unsigned int limit)
{
	for (const struct session_set *known = mark->writers; known < mark->writers + mark->count;
	     known++)
		if (known->first_isid == writer->first_isid && known->pools >= writer->pools &&
		    known->connections >= writer->connections &&
		    !(known->retired_paths & ~writer->retired_paths) &&
		    known->path_count >= writer->path_count && !strcmp(known->key, writer->key))
			return;
	if (mark->count == limit) {
		memmove(mark->writers, mark->writers + 1, --mark->count * sizeof(*writer));
		mark->some_are_unknown = true;
	}
	mark->writers[mark->count++] = *writer;
}

static bool take_numbers(struct session_set *writer, json_int_t isid, int queues, int connections)
{
	writer->first_isid = (uint64_t)isid;
	writer->pools = (uint32_t)queues;
	writer->connections = (uint32_t)connections;
	return isid > 0 && isid < ISID_LIMIT && queues >= 1 && queues <= QUEUES_MAX &&
	       connections >= 1 && connections <= CONNECTIONS_MAX;
}

static bool read_writer(json_t *entry, struct session_set *writer)
{
	const char *transport, *initiator, *target, *key;
	int queues, connections;
	json_int_t lun, isid;
	json_t *paths;

	if (json_unpack(entry, "{" WRITER_FORMAT "}", "transport", &transport, "initiator",
			&initiator, "target", &target, "lun", &lun, "key", &key, "isid", &isid,
			"queues", &queues, "connections", &connections, "paths", &paths) ||
	    !text_copy(writer->initiator_name, ISCSI_NAME_SIZE, initiator) ||
	    !text_copy(writer->target_name, ISCSI_NAME_SIZE, target) || !*target ||
	    !text_copy(writer->key, sizeof(writer->key), key) ||
	    !scsi_is_lun_number((uint64_t)lun) ||
	    !take_numbers(writer, isid, queues, connections) ||
	    !session_paths_from_json(paths, writer))
		return false;
	writer->lun = (uint32_t)lun;
	writer->retired_paths =
		(uint8_t)json_integer_value(json_object_get(entry, "retired_paths"));
	writer->transport =
		strcmp(transport, transports[TRANSPORT_TCP]) ? TRANSPORT_ISER : TRANSPORT_TCP;
	return true;
}

/*
 * A daemon may have added paths since, for the sake of another volume. Returns false if a slot has
 * gone to a portal of another group, where a login would not end its session.
 */
static bool bring_up_to_date(struct engine *engine, struct session_set *writer)
{
	struct session_set marked = *writer;

	if (engine_find_saved_sessions(engine, writer) < 0)
		writer->retired_paths = 0;
	writer->retired_paths &= marked.retired_paths;
	for (unsigned int i = 0; i < MIN(marked.path_count, writer->path_count); i++) {
		const struct portal *then = &marked.portals[i], *now = &writer->portals[i];

		if (!(marked.retired_paths & PATH_BIT(i)) && !portal_is_same_path(then, now) &&
		    (then->group_tag != now->group_tag || now->group_tag == PORTAL_GROUP_UNKNOWN ||
		     strcmp(then->alias.target_name, now->alias.target_name) != 0))
			return false;
	}
	return true;
}

static bool read_version_2(struct engine *engine, json_t *document, struct mark *mark)
{
	struct session_set writer;
	const char *name;
	json_t *writers;
	int unknown;

	if (json_unpack(document, "{ss sb so}", "name", &name, "unknown_writers", &unknown,
			"writers", &writers) ||
	    json_array_size(writers) > ARRAY_LENGTH(mark->writers))
		return false;
	text_copy(mark->name, sizeof(mark->name), name);
	for (size_t i = 0; i < json_array_size(writers); i++) {
		if (!read_writer(json_array_get(writers, i), &writer)) {
			unknown = true;
			continue;
		}
		unknown |= !bring_up_to_date(engine, &writer);
		mark_add(mark, &writer, EARLIER_WRITERS_MAX);
	}
	return !unknown && json_array_size(writers);
}

/*
 * It points into the saved sessions. It also went on naming the first of several writers in a row,
 * so it tells all only if no other set of options has been used for the target.
 */
static bool read_version_1(struct engine *engine, json_t *document,
			   const struct session_set *reader, bool is_new, struct mark *mark)
{
	struct session_set writer = *reader;
	json_int_t prefix;
	const char *key;
	int slot, queues;

	if (json_unpack(document, "{ss sI si si}", "key", &key, "isid_prefix", &prefix, "slot",
			&slot, "queues", &queues) ||
	    prefix < 0 || prefix > UINT32_MAX || slot < 0 || slot > UINT8_MAX ||
	    !text_copy(writer.key, sizeof(writer.key), key) ||
	    !take_numbers(&writer, (prefix << 16) + (json_int_t)slot * QUEUES_MAX * LINKS_MAX,
			  queues,
			  strcmp(key, reader->key) ? CONNECTIONS_MAX : (int)reader->connections))
		return false;

	int others = engine_find_saved_sessions(engine, &writer);

	writer.retired_paths = 0;
	if (others >= 0)
		mark_add(mark, &writer, EARLIER_WRITERS_MAX);
	return others == (is_new && engine_is_daemon(engine));
}

static int read_from(struct engine *engine, enum mark_place place, const char *key,
		     const struct session_set *reader, bool is_new, struct mark *mark,
		     struct fault *fault)
{
	char path[PATH_MAX];
	json_t *document;
	int error = json_file_load(path_of(engine, place, key, path), FILE_LIMIT_BYTES,
				   FORMAT_VERSION, &document, fault);

	if (error == -ENOENT || error == -ENOTDIR || (error == -EACCES && place == MARK_STOPGAP))
		return 0;
	if (json_integer_value(json_object_get(document, "version")) == 1)
		mark->some_are_unknown |= !read_version_1(engine, document, reader, is_new, mark);
	else
		mark->some_are_unknown |= !read_version_2(engine, document, mark);
	json_decref(document);
	return error == JSON_FILE_DAMAGED ? 0 : error;
}

int mark_read(struct engine *engine, const char *key, const struct session_set *reader, bool is_new,
	      struct mark *mark, struct fault *fault)
{
	int error = read_from(engine, MARK_LASTING, key, reader, is_new, mark, fault);

	return error ? error : read_from(engine, MARK_STOPGAP, key, reader, is_new, mark, fault);
}

static json_t *writer_to_json(const struct session_set *writer)
{
	return json_pack("{" WRITER_FORMAT " si}", "transport", transports[writer->transport],
			 "initiator", writer->initiator_name, "target", writer->target_name, "lun",
			 (json_int_t)writer->lun, "key", writer->key, "isid",
			 (json_int_t)writer->first_isid, "queues", (int)writer->pools,
			 "connections", (int)writer->connections, "paths",
			 session_paths_to_json(writer), "retired_paths", writer->retired_paths);
}

/* Synced, since the target may be slower to finish our writes than this host is to boot. */
int mark_write(struct engine *engine, enum mark_place place, const char *key,
	       const struct mark *mark, struct fault *fault)
{
	json_t *writers = json_array();
	char path[PATH_MAX];
	int error = 0;

	for (unsigned int i = 0; i < mark->count && !error; i++)
		if (json_array_append_new(writers, writer_to_json(&mark->writers[i])))
			error = fault_out_of_memory(fault);
	if (!error)
		error = file_make_directory(path_of(engine, place, NULL, path), 0700, fault);
	if (!error)
		error = json_file_write(path_of(engine, place, key, path), 0600,
					json_pack("{si ss sb sO}", "version", FORMAT_VERSION,
						  "name", mark->name, "unknown_writers",
						  mark->some_are_unknown, "writers", writers),
					JSON_FILE_SYNCED, fault);
	json_decref(writers);
	return error;
}

/* One that stays only costs the next writer a fence. */
int mark_remove(struct engine *engine, const char *key)
{
	char path[PATH_MAX];
	struct fault ignored;

	file_remove(path_of(engine, MARK_STOPGAP, key, path), &ignored);
	return file_remove(path_of(engine, MARK_LASTING, key, path), &ignored);
}
