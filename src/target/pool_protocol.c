/* Checking a back-end request, having it carried out, and describing the result. */
#include "pool_protocol.h"

#include <sys/statvfs.h>

#include "base/bytes.h"
#include "base/log.h"
#include "input/name.h"
#include "input/url.h"

#define VERSION 1

enum field { NAME = 1, SIZE = 2, INITIATOR = 4, DISK = 8, ANY_SOURCE = 16 };
enum result { THE_POOL, THE_ENTRY, ALL_ENTRIES, NOTHING };

static const struct pool_command {
	const char *name;
	enum pool_kind kind;
	unsigned int fields;
	enum pool_reason (*change)(struct pool_request *request);
	enum result result;
} commands[] = {
	{ "describe", POOL_DISK, 0, NULL, THE_POOL },
	{ "create", POOL_DISK, NAME | SIZE | ANY_SOURCE, pool_request_create, THE_ENTRY },
	{ "show", POOL_DISK, NAME, NULL, THE_ENTRY },
	{ "list", POOL_DISK, 0, NULL, ALL_ENTRIES },
	{ "grow", POOL_DISK, NAME | SIZE, pool_request_grow, THE_ENTRY },
	{ "allow", POOL_DISK, NAME | INITIATOR, pool_request_allow, THE_ENTRY },
	{ "deny", POOL_DISK, NAME | INITIATOR, pool_request_deny, THE_ENTRY },
	{ "delete", POOL_DISK, NAME, pool_request_delete, NOTHING },
	{ "snapshot", POOL_SNAPSHOT, NAME | DISK, pool_request_create, THE_ENTRY },
	{ "list-snapshots", POOL_SNAPSHOT, 0, NULL, ALL_ENTRIES },
	{ "delete-snapshot", POOL_SNAPSHOT, NAME, pool_request_delete, NOTHING },
};

static enum pool_reason read_command(struct pool_request *request, json_t *message,
				     const struct pool_command **command)
{
	json_int_t version = json_integer_value(json_object_get(message, "version"));
	const char *name = json_string_value(json_object_get(message, "command"));

	if (version < 1 || !name)
		return POOL_REFUSE(request, POOL_INVALID,
				   "a request needs a version and a command, such as "
				   "{\"version\":1,\"command\":\"list\"}");
	if (version > VERSION)
		return POOL_REFUSE(request, POOL_UNSUPPORTED,
				   "this iser-target speaks version %d, not %lld; upgrade it",
				   VERSION, version);
	for (*command = commands; *command < commands + ARRAY_LENGTH(commands); ++*command) {
		if (!strcmp((*command)->name, name))
			return POOL_OK;
	}
	return POOL_REFUSE(request, POOL_UNSUPPORTED,
			   "there is no command '%.64s'; iser-target(8) lists them", name);
}

static enum pool_reason read_name(struct pool_request *request, json_t *message, const char *key,
				  const char **name)
{
	*name = json_string_value(json_object_get(message, key));
	if (*name && pool_name_is_valid(*name))
		return POOL_OK;
	return POOL_REFUSE(
		request, POOL_INVALID,
		"%s must be 1 to %d lower-case letters, digits and hyphens, and begin with "
		"a letter or digit",
		key, POOL_NAME_SIZE - 1);
}

static enum pool_reason read_size(struct pool_request *request, json_t *message)
{
	json_int_t size_bytes = json_integer_value(json_object_get(message, "size_bytes"));

	if (size_bytes < 1)
		return POOL_REFUSE(request, POOL_INVALID,
				   "size_bytes must be a whole number above 0");
	/* A reflink shares whole blocks of the filesystem. */
	request->size_bytes = roundup((uint64_t)size_bytes, (uint64_t)UNIT_BLOCK_BYTES_MAX);
	return POOL_OK;
}

static enum pool_reason read_initiator(struct pool_request *request, json_t *message)
{
	request->initiator = json_string_value(json_object_get(message, "initiator"));
	if (!iscsi_name_check(request->initiator ? request->initiator : "", &request->fault))
		return POOL_OK;
	fault_prefix(&request->fault, "initiator");
	return POOL_INVALID;
}

static enum pool_reason read_any_source(struct pool_request *request, json_t *message)
{
	static const char *const keys[POOL_KINDS] = { "from_disk", "from_snapshot" };
	enum pool_reason reason = POOL_OK;

	for (enum pool_kind kind = 0; kind < POOL_KINDS && !reason; kind++) {
		json_t *value = json_object_get(message, keys[kind]);

		if (!value || json_is_null(value))
			continue;
		if (request->source_name)
			return POOL_REFUSE(request, POOL_INVALID,
					   "give from_disk or from_snapshot, not both");
		request->source_kind = kind;
		reason = read_name(request, message, keys[kind], &request->source_name);
	}
	return reason;
}

static enum pool_reason read_fields(struct pool_request *request, json_t *message,
				    unsigned int fields)
{
	enum pool_reason reason = POOL_OK;

	if (fields & NAME)
		reason = read_name(request, message, "name", &request->name);
	if (!reason && fields & SIZE)
		reason = read_size(request, message);
	if (!reason && fields & INITIATOR)
		reason = read_initiator(request, message);
	if (!reason && fields & DISK)
		reason = read_name(request, message, "disk", &request->source_name);
	if (!reason && fields & ANY_SOURCE)
		reason = read_any_source(request, message);
	return reason;
}

/* Takes the reference to @item. Returns @array, or frees it and returns NULL. */
static json_t *append(json_t *array, json_t *item)
{
	if (!json_array_append_new(array, item))
		return array;
	json_decref(array);
	return NULL;
}

static json_t *describe_address(const struct pool_address *address, uint16_t lun)
{
	json_t *others = json_array();
	char text[URL_TEXT_SIZE];

	for (unsigned int i = 1; i < address->portal_count; i++)
		others = append(others, json_string(portal_format(&address->portals[i], text)));
	return json_pack(
		"{s:s, s:o}", "url",
		url_format(TRANSPORT_ISER, address->portals, address->target_name, lun, text),
		"portals", others);
}

static json_t *describe_entry(const struct pool_entry *entry, const struct pool_address *address)
{
	const struct pool_record *record = &entry->record;
	json_t *object = json_pack("{s:s, s:I}", "name", record->name, "size_bytes",
				   (json_int_t)entry->size_bytes);

	if ((record->kind == POOL_DISK &&
	     json_object_update_new(object, describe_address(address, record->lun))) ||
	    json_object_update_new(object, pool_record_describe(record))) {
		json_decref(object);
		return NULL;
	}
	return object;
}

static enum pool_reason describe_pool(struct pool_request *request, json_t **result)
{
	const struct pool_files *files = &request->pool->files;
	struct statvfs space;

	if (statvfs(files->directory, &space))
		return POOL_REFUSE(request, POOL_FAILED, "cannot tell the free space in %s: %s",
				   files->directory, strerror(errno));
	*result = json_pack("{s:[s, s*, s*], s:I}", "abilities", "grow",
			    files->can_reflink ? "snapshot" : NULL,
			    files->can_reflink ? "clone" : NULL, "free_bytes",
			    (json_int_t)space.f_bavail * (json_int_t)space.f_frsize);
	return POOL_OK;
}

static enum pool_reason describe(struct pool_request *request, enum result wanted,
				 const struct pool_address *address, json_t **result)
{
	struct disk_pool *pool = request->pool;
	enum pool_reason reason = POOL_OK;

	if (wanted == THE_POOL)
		return describe_pool(request, result);
	pthread_mutex_lock(&pool->lock);
	if (wanted == NOTHING) {
		*result = json_object();
	} else if (wanted == ALL_ENTRIES) {
		*result = json_array();
		list_for_each(node, &pool->entries[request->kind])
			*result = append(*result,
					 describe_entry(container_of(node, struct pool_entry, node),
							address));
	} else {
		const struct pool_entry *entry = disk_pool_find(pool, request->kind, request->name);

		if (entry)
			*result = describe_entry(entry, address);
		else
			reason = pool_request_not_found(request, request->kind, request->name);
	}
	pthread_mutex_unlock(&pool->lock);
	return reason;
}

static enum pool_reason change(struct pool_request *request, const struct pool_command *command,
			       const struct pool_address *address, json_t **result)
{
	struct disk_pool *pool = request->pool;
	struct pool_claim claim = { 0 };
	enum pool_reason reason;

	claim.names[request->kind][0] = request->name;
	claim.names[request->source_kind][1] = request->source_name;
	if (!disk_pool_claim(pool, &claim))
		return POOL_REFUSE(
			request, POOL_BUSY,
			"it has waited %u s for other requests about %s or its source; try again",
			POOL_CLAIM_PATIENCE_MS / 1000, request->name);
	pthread_mutex_lock(&pool->lock);
	request->entry = disk_pool_find(pool, request->kind, request->name);
	if (request->source_name)
		request->source = disk_pool_find(pool, request->source_kind, request->source_name);
	pthread_mutex_unlock(&pool->lock);
	reason = command->change(request);
	if (!reason)
		reason = describe(request, command->result, address, result);
	disk_pool_release(pool, &claim);
	log_line(reason >= POOL_NO_SPACE ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, request->name,
		 "%s%s%s: %s", command->name, request->initiator ? " " : "",
		 request->initiator ? request->initiator : "",
		 reason ? request->fault.text : "done");
	return reason;
}

json_t *pool_protocol_error(enum pool_reason reason, const struct fault *fault)
{
	static const char *const names[] = {
		[POOL_NOT_FOUND] = "not-found",	    [POOL_INVALID] = "invalid",
		[POOL_UNSUPPORTED] = "unsupported", [POOL_OUT_OF_RANGE] = "out-of-range",
		[POOL_NO_SPACE] = "no-space",	    [POOL_BUSY] = "busy",
		[POOL_FAILED] = "failed",
	};

	return json_pack("{s:{s:s, s:s}}", "error", "reason", names[reason], "message",
			 fault->text);
}

json_t *pool_protocol_answer(struct disk_pool *pool, const struct pool_address *address,
			     json_t *message)
{
	struct pool_request request = { .pool = pool };
	const struct pool_command *command = NULL;
	enum pool_reason reason = read_command(&request, message, &command);
	json_t *result = NULL;

	if (!reason) {
		request.kind = command->kind;
		reason = read_fields(&request, message, command->fields);
	}
	if (!reason)
		reason = command->change ? change(&request, command, address, &result)
					 : describe(&request, command->result, address, &result);
	return reason ? pool_protocol_error(reason, &request.fault)
		      : json_pack("{s:o}", "result", result);
}
