/* Lists of volumes and snapshots, in pages, and free space. */
#include <stdlib.h>
#include <string.h>

#include "backend.h"
#include "base/bytes.h"
#include "base/text.h"
#include "methods.h"

/* A token names the last entry that was given, so it stays good while entries come and go. */
#define TOKEN_PREFIX "after:"

struct entry {
	const char *id;
	struct backend backend;
	json_t *object;
};

struct page {
	const char *command;
	const char *only_id, *only_source; /* or empty */
	struct entry *entries;
	size_t count;
	char *next_token;
};

Csi__Volume *describe_volume(struct call *call, const struct backend *backend, const json_t *disk)
{
	Csi__Volume *volume = call_new(call, &csi__volume__descriptor);
	Csi__ContentSource *source = call_new(call, &csi__content_source__descriptor);

	volume->volume_id = backend_id_of(call, backend, field_text(disk, "name"));
	volume->capacity_bytes = number_at(disk, "size_bytes");
	if (*field_text(disk, "from_disk")) {
		source->volume = call_new(call, &csi__volume_source__descriptor);
		source->volume->volume_id =
			backend_id_of(call, backend, field_text(disk, "from_disk"));
	} else if (*field_text(disk, "from_snapshot")) {
		source->snapshot = call_new(call, &csi__snapshot_source__descriptor);
		source->snapshot->snapshot_id =
			backend_id_of(call, backend, field_text(disk, "from_snapshot"));
	}
	volume->content_source = source->volume || source->snapshot ? source : NULL;
	return volume;
}

Csi__Snapshot *describe_snapshot(struct call *call, const struct backend *backend,
				 const json_t *object)
{
	Csi__Snapshot *snapshot = call_new(call, &csi__snapshot__descriptor);

	snapshot->snapshot_id = backend_id_of(call, backend, field_text(object, "name"));
	snapshot->source_volume_id = backend_id_of(call, backend, field_text(object, "disk"));
	snapshot->size_bytes = number_at(object, "size_bytes");
	snapshot->creation_time = call_new(call, &csi__timestamp__descriptor);
	snapshot->creation_time->seconds = number_at(object, "time");
	snapshot->ready_to_use = true;
	return snapshot;
}

grpc_status_code find_snapshot(struct call *call, const struct stored_object *object,
			       json_t **snapshot)
{
	json_t *all = NULL;
	grpc_status_code code = backend_ask(call, &object->backend,
					    json_pack("{ss}", "command", "list-snapshots"), &all);

	*snapshot = NULL;
	for (size_t i = 0; i < json_array_size(all); i++)
		if (!strcmp(field_text(json_array_get(all, i), "name"), object->name))
			*snapshot = json_array_get(all, i);
	return code;
}

static bool is_wanted(const char *filter, const char *id)
{
	return !*filter || !strcmp(filter, id);
}

static bool may_have(struct call *call, const struct backend *backend, const char *id)
{
	const char *prefix = backend_id_of(call, backend, "");

	return !*id || text_starts_with(id, prefix);
}

static grpc_status_code collect(struct call *call, const struct backend *backend, const char *after,
				struct page *page)
{
	json_t *objects, *object;
	size_t index;

	if (backend_is_static(backend) || !may_have(call, backend, page->only_id) ||
	    !may_have(call, backend, page->only_source))
		return GRPC_STATUS_OK;

	grpc_status_code code =
		backend_ask(call, backend, json_pack("{ss}", "command", page->command), &objects);

	if (code)
		return code;

	struct entry *entries =
		call_allocate(call, (page->count + json_array_size(objects)) * sizeof(*entries));

	if (page->count)
		memcpy(entries, page->entries, page->count * sizeof(*entries));
	page->entries = entries;
	json_array_foreach(objects, index, object) {
		const char *id = backend_id_of(call, backend, field_text(object, "name"));

		if (strcmp(id, after) > 0 && is_wanted(page->only_id, id) &&
		    is_wanted(page->only_source,
			      backend_id_of(call, backend, field_text(object, "disk"))))
			entries[page->count++] = (struct entry){ id, *backend, object };
	}
	return GRPC_STATUS_OK;
}

static int compare_entries(const void *left, const void *right)
{
	return strcmp(((const struct entry *)left)->id, ((const struct entry *)right)->id);
}

static grpc_status_code read_page(struct call *call, const char *token, int32_t count_max,
				  struct page *page)
{
	struct backend backend;

	page->next_token = "";
	if (count_max < 0)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT, "max_entries is negative");
	if (*token && !text_starts_with(token, TOKEN_PREFIX))
		return call_fail(call, GRPC_STATUS_ABORTED,
				 "the starting token is not one of ours; start again with none");
	json_object_foreach(call->driver->backends, backend.name, backend.settings) {
		grpc_status_code code =
			collect(call, &backend, *token ? token + strlen(TOKEN_PREFIX) : "", page);

		if (code)
			return code;
	}
	if (page->count)
		qsort(page->entries, page->count, sizeof(*page->entries), compare_entries);
	if (count_max && page->count > (size_t)count_max) {
		page->count = (size_t)count_max;
		page->next_token =
			call_text(call, TOKEN_PREFIX "%s", page->entries[page->count - 1].id);
	}
	return GRPC_STATUS_OK;
}

grpc_status_code csi_list_volumes(struct call *call, const void *message, void *reply)
{
	const Csi__ListRequest *request = message;
	Csi__VolumeList *list = reply;
	struct page page = { .command = "list", .only_id = "", .only_source = "" };
	grpc_status_code code =
		read_page(call, request->starting_token, request->max_entries, &page);

	list->entries = call_allocate(call, page.count * sizeof(void *));
	list->n_entries = page.count;
	list->next_token = page.next_token;
	for (size_t i = 0; i < page.count; i++) {
		list->entries[i] = call_new(call, &csi__create_reply__descriptor);
		list->entries[i]->volume =
			describe_volume(call, &page.entries[i].backend, page.entries[i].object);
	}
	return code;
}

grpc_status_code csi_list_snapshots(struct call *call, const void *message, void *reply)
{
	const Csi__ListSnapshotsRequest *request = message;
	Csi__SnapshotList *list = reply;
	struct page page = { .command = "list-snapshots",
			     .only_id = request->snapshot_id,
			     .only_source = request->source_volume_id };
	grpc_status_code code =
		read_page(call, request->starting_token, request->max_entries, &page);

	list->entries = call_allocate(call, page.count * sizeof(void *));
	list->n_entries = page.count;
	list->next_token = page.next_token;
	for (size_t i = 0; i < page.count; i++) {
		list->entries[i] = call_new(call, &csi__snapshot_reply__descriptor);
		list->entries[i]->snapshot =
			describe_snapshot(call, &page.entries[i].backend, page.entries[i].object);
	}
	return code;
}

/* Where no one back end is meant, the most that any has. */
grpc_status_code csi_get_capacity(struct call *call, const void *message, void *reply)
{
	const Csi__CapacityRequest *request = message;
	const char *name = pairs_get(PAIRS(request, parameters), "backend");
	int64_t *available = &((Csi__CapacityReply *)reply)->available_capacity;
	struct backend backend;

	json_object_foreach(call->driver->backends, backend.name, backend.settings) {
		json_t *description;

		if (backend_is_static(&backend) || !is_wanted(name, backend.name))
			continue;

		grpc_status_code code = backend_describe(call, &backend, &description);

		if (code)
			return code;
		*available = MAX(*available, number_at(description, "free_bytes"));
	}
	return GRPC_STATUS_OK;
}
