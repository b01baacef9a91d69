/* The driver's methods. */
#pragma once

#include "call.h"

/* *@reply belongs to @call. On an error its fault has the words. */
grpc_status_code methods_dispatch(struct call *call, const char *path, const uint8_t *bytes,
				  size_t length, ProtobufCMessage **reply);

/* Each takes the messages that csi.proto gives it, with the request's required fields checked. */
typedef grpc_status_code method_handler(struct call *call, const void *request, void *reply);

/* identity.c */
method_handler csi_get_registration_info, csi_note_registration, csi_get_plugin_info,
	csi_get_plugin_capabilities, csi_probe, csi_get_controller_capabilities,
	csi_get_node_capabilities, csi_get_node_info;

/* provisioning.c */
method_handler csi_create_volume, csi_delete_volume, csi_grow_volume, csi_validate_volume,
	csi_create_snapshot, csi_delete_snapshot;

/* listing.c */
method_handler csi_list_volumes, csi_list_snapshots, csi_get_capacity;

/* fencing.c */
method_handler csi_grant_volume, csi_revoke_volume;

/* staging.c */
method_handler csi_stage_volume, csi_unstage_volume;

/* publishing.c */
method_handler csi_publish_volume, csi_unpublish_volume;

/* usage.c */
method_handler csi_get_volume_stats, csi_expand_volume;
