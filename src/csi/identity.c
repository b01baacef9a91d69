/* What the driver says of itself. */
#include "base/build.h"
#include "base/log.h"
#include "methods.h"

#define CAPABILITIES_MAX 16

/* The specification's numbers. */
enum { PLUGIN_CONTROLLER_SERVICE = 1, PLUGIN_ONLINE_EXPANSION = 1 };

enum controller_capability {
	CONTROLLER_CREATE_DELETE_VOLUME = 1,
	CONTROLLER_PUBLISH_UNPUBLISH_VOLUME = 2,
	CONTROLLER_LIST_VOLUMES = 3,
	CONTROLLER_GET_CAPACITY = 4,
	CONTROLLER_CREATE_DELETE_SNAPSHOT = 5,
	CONTROLLER_LIST_SNAPSHOTS = 6,
	CONTROLLER_CLONE_VOLUME = 7,
	CONTROLLER_EXPAND_VOLUME = 9,
	CONTROLLER_SINGLE_NODE_MULTI_WRITER = 13,
};

enum node_capability {
	NODE_STAGE_UNSTAGE_VOLUME = 1,
	NODE_GET_VOLUME_STATS = 2,
	NODE_EXPAND_VOLUME = 3,
	NODE_VOLUME_CONDITION = 4,
	NODE_SINGLE_NODE_MULTI_WRITER = 5,
};

grpc_status_code csi_get_registration_info(struct call *call, const void *request, void *reply)
{
	static char *versions[] = { "1.0.0" };
	Csi__RegistrationInfo *info = reply;

	info->type = "CSIPlugin";
	info->name = (char *)call->driver->name;
	info->endpoint = (char *)call->driver->kubelet_endpoint;
	info->supported_versions = versions;
	info->n_supported_versions = 1;
	return GRPC_STATUS_OK;
}

/* The kubelet tries again by itself, for as long as the socket is there. */
grpc_status_code csi_note_registration(struct call *call, const void *request, void *reply)
{
	const Csi__RegistrationStatus *status = request;

	if (status->plugin_registered)
		log_info(NULL, "registered with the kubelet");
	else
		log_error(NULL, "the kubelet refused to register the driver: %s", status->error);
	return GRPC_STATUS_OK;
}

grpc_status_code csi_get_plugin_info(struct call *call, const void *request, void *reply)
{
	Csi__PluginInfo *info = reply;

	info->name = (char *)call->driver->name;
	info->vendor_version = ISER_ATTACH_VERSION;
	return GRPC_STATUS_OK;
}

static Csi__Kind *kind_of(struct call *call, int32_t type)
{
	Csi__Kind *kind = call_new(call, &csi__kind__descriptor);

	kind->type = type;
	return kind;
}

/* The specification wants the same answer from every instance, whichever services it has. */
grpc_status_code csi_get_plugin_capabilities(struct call *call, const void *request, void *reply)
{
	Csi__PluginCapabilities *list = reply;

	list->capabilities = call_allocate(call, 2 * sizeof(void *));
	for (; list->n_capabilities < 2; list->n_capabilities++)
		list->capabilities[list->n_capabilities] =
			call_new(call, &csi__plugin_capability__descriptor);
	list->capabilities[0]->service = kind_of(call, PLUGIN_CONTROLLER_SERVICE);
	list->capabilities[1]->volume_expansion = kind_of(call, PLUGIN_ONLINE_EXPANSION);
	return GRPC_STATUS_OK;
}

/* Restarting the driver mends neither a daemon nor a back end, so they do not count. */
grpc_status_code csi_probe(struct call *call, const void *request, void *reply)
{
	Csi__Readiness *readiness = reply;

	readiness->ready = call_new(call, &csi__boolean__descriptor);
	readiness->ready->value = true;
	return GRPC_STATUS_OK;
}

static void add(struct call *call, Csi__Capabilities *list, int32_t type)
{
	Csi__Capability *capability = call_new(call, &csi__capability__descriptor);

	if (!list->capabilities)
		list->capabilities = call_allocate(call, CAPABILITIES_MAX * sizeof(void *));
	capability->rpc = kind_of(call, type);
	list->capabilities[list->n_capabilities++] = capability;
}

grpc_status_code csi_get_controller_capabilities(struct call *call, const void *request,
						 void *reply)
{
	add(call, reply, CONTROLLER_PUBLISH_UNPUBLISH_VOLUME);
	add(call, reply, CONTROLLER_SINGLE_NODE_MULTI_WRITER);
	add(call, reply, CONTROLLER_EXPAND_VOLUME);
	if (call->driver->can_create) {
		add(call, reply, CONTROLLER_CREATE_DELETE_VOLUME);
		add(call, reply, CONTROLLER_LIST_VOLUMES);
		add(call, reply, CONTROLLER_GET_CAPACITY);
	}
	if (call->driver->can_snapshot) {
		add(call, reply, CONTROLLER_CREATE_DELETE_SNAPSHOT);
		add(call, reply, CONTROLLER_LIST_SNAPSHOTS);
	}
	if (call->driver->can_clone)
		add(call, reply, CONTROLLER_CLONE_VOLUME);
	return GRPC_STATUS_OK;
}

grpc_status_code csi_get_node_capabilities(struct call *call, const void *request, void *reply)
{
	add(call, reply, NODE_STAGE_UNSTAGE_VOLUME);
	add(call, reply, NODE_GET_VOLUME_STATS);
	add(call, reply, NODE_EXPAND_VOLUME);
	add(call, reply, NODE_VOLUME_CONDITION);
	add(call, reply, NODE_SINGLE_NODE_MULTI_WRITER);
	return GRPC_STATUS_OK;
}

/* The initiator name gives the controller the reservation key and the entry in an access list. */
grpc_status_code csi_get_node_info(struct call *call, const void *request, void *reply)
{
	((Csi__NodeInfo *)reply)->node_id = (char *)call->driver->node_initiator;
	return GRPC_STATUS_OK;
}
