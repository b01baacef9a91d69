/* Finding a call's method, and what all methods share: required fields, and one call a volume. */
#include "methods.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "base/list.h"
#include "base/log.h"
#include "input/url.h"

#define REQUIRED_MAX 3

struct method {
	const ProtobufCServiceDescriptor *service;
	const char *name;
	method_handler *handle;
	const char *required[REQUIRED_MAX];
	bool changes; /* what its first required field names */
};

#define REGISTRATION &csi__registration__descriptor
#define IDENTITY &csi__identity__descriptor
#define CONTROLLER &csi__controller__descriptor
#define NODE &csi__node__descriptor

static const struct method methods[] = {
	{ REGISTRATION, "GetInfo", .handle = csi_get_registration_info },
	{ REGISTRATION, "NotifyRegistrationStatus", .handle = csi_note_registration },
	{ IDENTITY, "GetPluginInfo", .handle = csi_get_plugin_info },
	{ IDENTITY, "GetPluginCapabilities", .handle = csi_get_plugin_capabilities },
	{ IDENTITY, "Probe", .handle = csi_probe },
	{ CONTROLLER, "ControllerGetCapabilities", .handle = csi_get_controller_capabilities },
	{ CONTROLLER, "CreateVolume", csi_create_volume, { "name", "volume_capabilities" }, true },
	{ CONTROLLER, "DeleteVolume", csi_delete_volume, { "volume_id" }, true },
	{ CONTROLLER,
	  "ControllerExpandVolume",
	  csi_grow_volume,
	  { "volume_id", "capacity_range" },
	  true },
	{ CONTROLLER,
	  "ValidateVolumeCapabilities",
	  csi_validate_volume,
	  { "volume_id", "volume_capabilities" },
	  false },
	{ CONTROLLER,
	  "ControllerPublishVolume",
	  csi_grant_volume,
	  { "volume_id", "node_id", "volume_capability" },
	  true },
	{ CONTROLLER, "ControllerUnpublishVolume", csi_revoke_volume, { "volume_id" }, true },
	{ CONTROLLER, "CreateSnapshot", csi_create_snapshot, { "name", "source_volume_id" }, true },
	{ CONTROLLER, "DeleteSnapshot", csi_delete_snapshot, { "snapshot_id" }, true },
	{ CONTROLLER, "ListVolumes", .handle = csi_list_volumes },
	{ CONTROLLER, "ListSnapshots", .handle = csi_list_snapshots },
	{ CONTROLLER, "GetCapacity", .handle = csi_get_capacity },
	{ NODE, "NodeGetCapabilities", .handle = csi_get_node_capabilities },
	{ NODE, "NodeGetInfo", .handle = csi_get_node_info },
	{ NODE,
	  "NodeStageVolume",
	  csi_stage_volume,
	  { "volume_id", "staging_target_path", "volume_capability" },
	  true },
	{ NODE,
	  "NodeUnstageVolume",
	  csi_unstage_volume,
	  { "volume_id", "staging_target_path" },
	  true },
	{ NODE,
	  "NodePublishVolume",
	  csi_publish_volume,
	  { "volume_id", "target_path", "volume_capability" },
	  true },
	{ NODE, "NodeUnpublishVolume", csi_unpublish_volume, { "volume_id", "target_path" }, true },
	{ NODE, "NodeGetVolumeStats", csi_get_volume_stats, { "volume_id", "volume_path" }, false },
	{ NODE, "NodeExpandVolume", csi_expand_volume, { "volume_id", "volume_path" }, true },
};

struct operation {
	struct list node;
	const struct method *method;
	const char *subject;
};

static struct list operations = { &operations, &operations };
static pthread_mutex_t operations_lock = PTHREAD_MUTEX_INITIALIZER;

/* Returns the method that is in its way, or NULL. */
static const struct method *begin(struct operation *operation)
{
	const struct method *obstacle = NULL;

	pthread_mutex_lock(&operations_lock);
	list_for_each(node, &operations) {
		const struct operation *other = container_of(node, struct operation, node);

		if (other->method->service == operation->method->service &&
		    !strcmp(other->subject, operation->subject))
			obstacle = other->method;
	}
	if (!obstacle)
		list_append(&operations, &operation->node);
	pthread_mutex_unlock(&operations_lock);
	return obstacle;
}

static void end(struct operation *operation)
{
	pthread_mutex_lock(&operations_lock);
	list_remove(&operation->node);
	pthread_mutex_unlock(&operations_lock);
}

static const struct method *find(struct call *call, const char *path)
{
	for (const struct method *each = methods; each < methods + ARRAY_LENGTH(methods); each++) {
		const char *package =
			each->service == REGISTRATION ? "pluginregistration" : "csi.v1";
		bool is_served =
			each->service == IDENTITY ||
			(each->service == CONTROLLER ? call->driver->backends != NULL
						     : *call->driver->node_initiator != '\0');

		if (is_served && !strcmp(path, call_text(call, "/%s.%s/%s", package,
							 each->service->short_name, each->name)))
			return each;
	}
	return NULL;
}

/* A string, a message or a list, each of which is a pointer. NULL if it was not sent. */
static const void *field_of(const ProtobufCMessage *message, const char *name)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
	const char *value;

	memcpy(&value, (const char *)message + field->offset, sizeof(value));
	return field->type == PROTOBUF_C_TYPE_STRING && !*value ? NULL : value;
}

static grpc_status_code run(struct call *call, const struct method *method,
			    const ProtobufCMessage *request, ProtobufCMessage *reply)
{
	for (size_t i = 0; i < REQUIRED_MAX && method->required[i]; i++)
		if (!field_of(request, method->required[i]))
			return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT, "%s is missing",
					 method->required[i]);
	if (!method->changes)
		return method->handle(call, request, reply);

	struct operation operation = { .method = method,
				       .subject = field_of(request, method->required[0]) };

	assert(operation.subject);

	const struct method *obstacle = begin(&operation);

	if (obstacle)
		return call_fail(call, GRPC_STATUS_ABORTED, "%s is still under way for it",
				 obstacle->name);

	grpc_status_code code = method->handle(call, request, reply);
	char shown[URL_SHOWN_SIZE];

	end(&operation);
	url_show(operation.subject, shown);
	if (code)
		log_warning(shown, "%s failed: %s", method->name, call->fault.text);
	else
		log_info(shown, "%s is done", method->name);
	return code;
}

grpc_status_code methods_dispatch(struct call *call, const char *path, const uint8_t *bytes,
				  size_t length, ProtobufCMessage **reply)
{
	const struct method *method = find(call, path);

	if (!method)
		return call_fail(call, GRPC_STATUS_UNIMPLEMENTED, "%.128s is not served here",
				 path);

	const ProtobufCMethodDescriptor *types =
		protobuf_c_service_descriptor_get_method_by_name(method->service, method->name);
	ProtobufCMessage *request =
		protobuf_c_message_unpack(types->input, &call->allocator, length, bytes);

	if (!request)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT, "the request is malformed");
	*reply = call_new(call, types->output);
	return run(call, method, request, *reply);
}
