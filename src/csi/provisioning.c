/* Making, growing, copying and deleting volumes. */
#include <string.h>
#include <strings.h>

#include "backend.h"
#include "base/bytes.h"
#include "base/list.h"
#include "capability.h"
#include "fencing.h"
#include "methods.h"
#include "parameters.h"

#define DEFAULT_BYTES ((int64_t)(1024 * MIB))
/* mkfs.xfs refuses less. */
#define XFS_BYTES_MIN ((int64_t)(300 * MIB))

struct sizes {
	int64_t least, most;
};

/* Kubernetes' own names pass as they are, so that an administrator knows them on the target. */
static const char *stored_name(struct call *call, const char *name)
{
	char digest[DIGEST_TEXT_SIZE];

	if (backend_name_is_valid(name, DISK_NAME_MAX) && strncmp(name, "x-", 2) != 0)
		return name;
	digest_of(digest, &name, 1);
	return call_text(call, "x-%s", digest);
}

static grpc_status_code read_sizes(struct call *call, const Csi__CapacityRange *range,
				   struct sizes *sizes)
{
	*sizes = (struct sizes){ range ? range->required_bytes : 0,
				 range && range->limit_bytes ? range->limit_bytes : INT64_MAX };
	if (sizes->least < 0 || sizes->most < sizes->least)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "the capacity is negative, or above its limit");
	return GRPC_STATUS_OK;
}

static grpc_status_code round_size(struct call *call, struct sizes sizes, int64_t *bytes)
{
	uint64_t rounded = roundup((uint64_t)*bytes, MIB);

	if (!rounded || rounded > (uint64_t)sizes.most)
		return call_fail(call, GRPC_STATUS_OUT_OF_RANGE,
				 "the volume needs %ju bytes, in whole MiB, and its limit is %jd",
				 (uintmax_t)MAX(rounded, MIB), (intmax_t)sizes.most);
	*bytes = (int64_t)rounded;
	return GRPC_STATUS_OK;
}

static const char *source_id(const Csi__ContentSource *source)
{
	if (source && source->snapshot)
		return source->snapshot->snapshot_id;
	return source && source->volume ? source->volume->volume_id : "";
}

static bool is_same_source(const Csi__ContentSource *a, const Csi__ContentSource *b)
{
	return !strcmp(source_id(a), source_id(b)) && (!a || !b || !a->snapshot == !b->snapshot);
}

/* Adds it to @order, and raises *@bytes to its size. */
static grpc_status_code find_source(struct call *call, const struct backend *backend,
				    const Csi__ContentSource *source, json_t *order, int64_t *bytes)
{
	struct stored_object object;
	json_t *found = NULL;
	grpc_status_code code = backends_resolve(call, source_id(source), &object);

	if (code)
		return code;
	if (object.backend.settings != backend->settings)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "the source is on back end %s, and a copy must be too; use a "
				 "class with that back end",
				 object.backend.name);
	code = source->snapshot ? find_snapshot(call, &object, &found)
				: backend_find_disk(call, source_id(source), &object, &found);
	if (!code && !found)
		return call_fail(call, GRPC_STATUS_NOT_FOUND, "there is no snapshot %s",
				 source_id(source));
	json_object_set_new(order, source->snapshot ? "from_snapshot" : "from_disk",
			    json_string(object.name));
	*bytes = MAX(*bytes, number_at(found, "size_bytes"));
	return code;
}

static grpc_status_code make_disk(struct call *call, const Csi__CreateRequest *request,
				  const struct stored_object *object, struct sizes sizes,
				  json_t **disk)
{
	json_t *order =
		call_keep(call, json_pack("{ss ss}", "command", "create", "name", object->name));
	const Csi__ContentSource *source = request->volume_content_source;
	int64_t bytes = sizes.least;
	grpc_status_code code = source ? find_source(call, &object->backend, source, order, &bytes)
				       : GRPC_STATUS_OK;

	if (!bytes)
		bytes = MIN(DEFAULT_BYTES, sizes.most / (int64_t)MIB * (int64_t)MIB);
	for (size_t i = 0; !source && i < request->n_volume_capabilities; i++) {
		const Csi__MountVolume *mount = request->volume_capabilities[i]->mount;

		if (mount && !strcmp(mount->fs_type, "xfs"))
			bytes = MAX(bytes, XFS_BYTES_MIN);
	}
	if (code || (code = round_size(call, sizes, &bytes)))
		return code;
	json_object_set_new(order, "size_bytes", json_integer(bytes));
	code = backend_ask(call, &object->backend, json_incref(order), disk);
	if (code || number_at(*disk, "size_bytes") <= sizes.most)
		return code;
	code = backend_ask(call, &object->backend,
			   json_pack("{ss ss}", "command", "delete", "name", object->name), NULL);
	return code ? code
		    : call_fail(call, GRPC_STATUS_OUT_OF_RANGE,
				"the back end rounds the size up past its limit; raise the limit");
}

static grpc_status_code check_capabilities(struct call *call,
					   Csi__VolumeCapability *const *capabilities, size_t count)
{
	grpc_status_code code = GRPC_STATUS_OK;
	struct usage usage;

	for (size_t i = 0; !code && i < count; i++)
		code = capability_read(call, capabilities[i], &usage);
	return code;
}

grpc_status_code csi_create_volume(struct call *call, const void *message, void *reply)
{
	const Csi__CreateRequest *request = message;
	struct pairs pairs = PAIRS(request, parameters);
	struct stored_object object = { .name = stored_name(call, request->name) };
	struct parameters *parameters;
	struct sizes sizes;
	grpc_status_code code;
	json_t *disk;

	if ((code = check_capabilities(call, request->volume_capabilities,
				       request->n_volume_capabilities)) ||
	    (code = parameters_read(call, pairs, &parameters)) ||
	    (code = read_sizes(call, request->capacity_range, &sizes)) ||
	    (code = backends_choose(call, pairs_get(pairs, "backend"), &object.backend)))
		return code;
	if (*parameters->attach.identity)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "identity is for a static volume; take it out of the class");
	/* The source of a copy that was made before may have gone since. */
	code = backend_find_disk(call, backend_id_of(call, &object.backend, object.name), &object,
				 &disk);
	if (code == GRPC_STATUS_NOT_FOUND)
		code = make_disk(call, request, &object, sizes, &disk);
	if (code)
		return code;

	Csi__Volume *volume = describe_volume(call, &object.backend, disk);

	if (volume->capacity_bytes < sizes.least || volume->capacity_bytes > sizes.most ||
	    !is_same_source(volume->content_source, request->volume_content_source))
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS,
				 "%s exists, with %jd bytes and %s%s", volume->volume_id,
				 (intmax_t)volume->capacity_bytes,
				 volume->content_source ? "the source " : "no source",
				 source_id(volume->content_source));
	volume->volume_context =
		pairs_from_json(call, parameters_to_keep(call, pairs, volume->content_source),
				&volume->n_volume_context);
	((Csi__CreateReply *)reply)->volume = volume;
	return GRPC_STATUS_OK;
}

static grpc_status_code unless_gone(grpc_status_code code)
{
	return code == GRPC_STATUS_NOT_FOUND ? GRPC_STATUS_OK : code;
}

grpc_status_code csi_delete_volume(struct call *call, const void *message, void *reply)
{
	const Csi__DeleteRequest *request = message;
	struct stored_object object = { 0 };
	json_t *disk = NULL;
	grpc_status_code code = backend_find_disk(call, request->volume_id, &object, &disk);
	const char *node = fencing_find_node(call, disk, "");

	/* A half-made or half-deleted object is not listed, so tell the back end anyway. */
	if (unless_gone(code) || !object.backend.settings)
		return unless_gone(code);
	if (node)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "it is still published to %s", node);
	return backend_ask(call, &object.backend,
			   json_pack("{ss ss}", "command", "delete", "name", object.name), NULL);
}

grpc_status_code csi_grow_volume(struct call *call, const void *message, void *reply)
{
	const Csi__GrowRequest *request = message;
	Csi__GrowReply *result = reply;
	struct stored_object object;
	struct sizes sizes;
	json_t *disk;
	grpc_status_code code = read_sizes(call, request->capacity_range, &sizes);

	if (code || (code = backend_find_disk(call, request->volume_id, &object, &disk)))
		return code;

	int64_t bytes = number_at(disk, "size_bytes");

	if (backend_is_static(&object.backend)) {
		code = fencing_measure(call, &object.backend, disk, PAIRS(request, secrets),
				       &bytes);
	} else if (bytes < sizes.least) {
		bytes = sizes.least;
		if (!(code = round_size(call, sizes, &bytes)))
			code = backend_ask(call, &object.backend,
					   json_pack("{ss ss sI}", "command", "grow", "name",
						     object.name, "size_bytes", (json_int_t)bytes),
					   &disk);
		bytes = number_at(disk, "size_bytes");
	}
	if (!code && bytes < sizes.least)
		return call_fail(call, GRPC_STATUS_OUT_OF_RANGE,
				 "the LUN has %jd bytes; grow it on the target to at least %jd",
				 (intmax_t)bytes, (intmax_t)sizes.least);
	result->capacity_bytes = bytes;
	/* A raw device too has to be told. */
	result->node_expansion_required = true;
	return code;
}

grpc_status_code csi_validate_volume(struct call *call, const void *message, void *reply)
{
	const Csi__ValidateRequest *request = message;
	Csi__ValidateReply *result = reply;
	struct parameters *parameters;
	struct stored_object object;
	json_t *disk;
	grpc_status_code code = backend_find_disk(call, request->volume_id, &object, &disk);

	if (code)
		return code;
	if (check_capabilities(call, request->volume_capabilities,
			       request->n_volume_capabilities) ||
	    parameters_read(call, PAIRS(request, volume_context), &parameters) ||
	    parameters_read(call, PAIRS(request, parameters), &parameters)) {
		result->message = call->fault.text;
		return GRPC_STATUS_OK;
	}

	Csi__Confirmed *confirmed = result->confirmed = call_new(call, &csi__confirmed__descriptor);

	confirmed->volume_context = request->volume_context;
	confirmed->n_volume_context = request->n_volume_context;
	confirmed->volume_capabilities = request->volume_capabilities;
	confirmed->n_volume_capabilities = request->n_volume_capabilities;
	confirmed->parameters = request->parameters;
	confirmed->n_parameters = request->n_parameters;
	return GRPC_STATUS_OK;
}

grpc_status_code csi_create_snapshot(struct call *call, const void *message, void *reply)
{
	const Csi__SnapshotRequest *request = message;
	struct stored_object source;
	json_t *snapshot;
	grpc_status_code code = backends_resolve(call, request->source_volume_id, &source);

	if (code ||
	    (code = backend_ask(call, &source.backend,
				json_pack("{ss ss ss}", "command", "snapshot", "name",
					  stored_name(call, request->name), "disk", source.name),
				&snapshot)))
		return code;
	if (strcmp(field_text(snapshot, "disk"), source.name) != 0)
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS,
				 "a snapshot of that name exists, and is of %s",
				 field_text(snapshot, "disk"));
	((Csi__SnapshotReply *)reply)->snapshot =
		describe_snapshot(call, &source.backend, snapshot);
	return GRPC_STATUS_OK;
}

grpc_status_code csi_delete_snapshot(struct call *call, const void *message, void *reply)
{
	const Csi__DeleteSnapshotRequest *request = message;
	struct stored_object object;
	grpc_status_code code = backends_resolve(call, request->snapshot_id, &object);

	if (!code)
		code = backend_ask(
			call, &object.backend,
			json_pack("{ss ss}", "command", "delete-snapshot", "name", object.name),
			NULL);
	return unless_gone(code);
}
