/* Attaching a volume and mounting it once for the node, and undoing both. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "capability.h"
#include "control/client.h"
#include "fencing.h"
#include "methods.h"
#include "node_volume.h"
#include "parameters.h"

/* What a LUN holds is not trusted. */
#define DEFAULT_MOUNT_OPTIONS "nosuid,nodev"
/* The kernel takes a moment to dispose of a dead container's mounts. */
#define DETACH_TRIES 10
#define DETACH_PAUSE_US 200000

struct staging {
	const Csi__StageRequest *request;
	const char *initiator;
	struct usage usage;
	struct parameters *parameters;
	struct node_volume volume;
};

static grpc_status_code ask_to_detach(struct call *call, const struct node_volume *volume,
				      bool force)
{
	grpc_status_code code = node_ask_daemon(call,
						json_pack("{ss ss sb}", "command", "detach",
							  "volume", volume->name, "force", force),
						NULL);

	return code == GRPC_STATUS_NOT_FOUND ? GRPC_STATUS_OK : code;
}

/* The reservation stays, until the controller evicts this node. */
static grpc_status_code detach(struct call *call, const struct node_volume *volume)
{
	grpc_status_code code = ask_to_detach(call, volume, false);

	for (int tries = 1; code && call->fault.kind == FAULT_IN_USE && tries < DETACH_TRIES;
	     tries++) {
		usleep(DETACH_PAUSE_US);
		code = ask_to_detach(call, volume, false);
	}
	/* Nobody uses it, and its flush can never succeed. */
	if (code == GRPC_STATUS_INTERNAL && node_volume_is_lost(volume))
		return ask_to_detach(call, volume, true);
	return code == GRPC_STATUS_INTERNAL ? GRPC_STATUS_UNAVAILABLE : code;
}

/* Whether the mount is another volume's. One of no volume's is what a forced detach left. */
static grpc_status_code find_other_owner(struct call *call, const struct node_volume *volume,
					 const struct mount_entry *mount, bool *has_one)
{
	json_t *all = NULL, *each;
	size_t index;
	grpc_status_code code = node_ask_daemon(call, json_pack("{ss}", "command", "list"), &all);

	json_array_foreach(all, index, each) {
		struct node_volume other = { 0 };

		*has_one |= !node_volume_update(call, &other, each) &&
			    other.device == mount->device && other.device != volume->device;
	}
	return code;
}

static grpc_status_code unmount(struct call *call, const struct node_volume *volume,
				const char *path)
{
	struct mount_entry mount;
	bool was_there = !access(path, F_OK), must_stay = false;
	grpc_status_code code = GRPC_STATUS_OK;

	if (filesystem_find_mount(path, &mount) && mount.device != volume->device) {
		code = find_other_owner(call, volume, &mount, &must_stay);
		must_stay |= !is_supported_filesystem(mount.type);
	}
	if (code || must_stay)
		return code;
	if (filesystem_unmount(path, &call->fault))
		return call_pass_on_fault(call);
	/*
	 * The directory is the caller's. Removing it dropped the copies of the mount that pods
	 * inherited.
	 */
	if (was_there)
		mkdir(path, 0750);
	return GRPC_STATUS_OK;
}

static grpc_status_code take_down(struct call *call, const struct node_volume *volume,
				  const char *path)
{
	struct mount_entry mount;

	/* A node that is still bound somewhere would show the next disk with its number. */
	if (filesystem_find_mount_of(volume->device, path, &mount))
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION, "it is still in use at %s",
				 mount.path);

	grpc_status_code code = unmount(call, volume, path);

	if (code || !volume->status)
		return code;
	if (!node_volume_is_read_only(volume) && (code = node_volume_protect(call, volume, false)))
		return code;
	return detach(call, volume);
}

grpc_status_code csi_unstage_volume(struct call *call, const void *message, void *reply)
{
	const Csi__UnstageRequest *request = message;
	struct node_volume volume;
	grpc_status_code code = node_check_path(call, request->staging_target_path);

	if (code || (code = node_volume_find(call, request->volume_id, &volume)))
		return code;
	return take_down(call, &volume, request->staging_target_path);
}

static grpc_status_code read_request(struct call *call, struct staging *staging)
{
	const Csi__StageRequest *request = staging->request;
	struct pairs context = PAIRS(request, publish_context);
	enum access granted;
	grpc_status_code code;

	if ((code = node_check_path(call, request->staging_target_path)) ||
	    (code = capability_read(call, request->volume_capability, &staging->usage)) ||
	    (code = parameters_read(call, PAIRS(request, volume_context), &staging->parameters)))
		return code;
	if (!access_parse(pairs_get(context, "access"), &granted) || !*pairs_get(context, "url"))
		return call_fail(call, GRPC_STATUS_NOT_FOUND,
				 "the controller has not published it to this node");
	staging->initiator = pairs_get(context, "initiator");
	if (!fencing_is_name_of(staging->initiator, call->driver->node_initiator))
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "it is published to %.256s, and this node is %s",
				 staging->initiator, call->driver->node_initiator);
	if (staging->usage.access != ACCESS_READ_ONLY || granted == ACCESS_EXCLUSIVE)
		staging->usage.access = granted;
	if (staging->usage.access == ACCESS_SHARED && !staging->usage.is_block)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "it is published as shared, which a filesystem cannot be");
	return GRPC_STATUS_OK;
}

static grpc_status_code attach(struct call *call, struct staging *staging)
{
	struct pairs context = PAIRS(staging->request, publish_context);
	struct attach_options *options = &staging->parameters->attach;
	bool is_exclusive = staging->usage.access == ACCESS_EXCLUSIVE;
	bool is_strict = staging->parameters->fences_strictly;
	json_t *volumes;

	options->volume.is_orchestrated = true;
	options->volume.read_only = staging->usage.access == ACCESS_READ_ONLY;
	options->volume.exclusive = is_exclusive && is_strict;
	options->volume.exclusive_if_supported = is_exclusive && !is_strict;
	options->volume.strict_fencing = is_exclusive && is_strict;
	if (attach_options_set(options, "name", staging->volume.name, &call->fault))
		return call_pass_on_fault(call);

	grpc_status_code code = parameters_finish(
		call, options, pairs_get(context, "url"), pairs_get(context, "portals"),
		pairs_get(context, "serial"), staging->initiator, PAIRS(staging->request, secrets));

	if (code || (code = node_judge_daemon(call, control_attach(options, CONTROL_NO_START,
								   &volumes, &call->fault))))
		return code;
	return node_volume_update(call, &staging->volume,
				  json_array_get(call_keep(call, volumes), 0));
}

static const char *mount_options(struct call *call, const struct staging *staging, const char *type,
				 bool skips_journal)
{
	const Csi__MountVolume *mount = staging->request->volume_capability->mount;
	bool is_xfs = !strcmp(type, "xfs");
	/* A clone has the UUID of its source, and XFS refuses to mount both. */
	const char *options = is_xfs ? DEFAULT_MOUNT_OPTIONS ",nouuid" : DEFAULT_MOUNT_OPTIONS;
	size_t length = strlen(options) + sizeof(",ro,norecovery");

	for (size_t i = 0; i < mount->n_mount_flags; i++)
		length += strlen(mount->mount_flags[i]) + 1;

	char *text = call_allocate(call, length), *end = stpcpy(text, options);

	for (size_t i = 0; i < mount->n_mount_flags; i++)
		end = stpcpy(stpcpy(end, ","), mount->mount_flags[i]);
	if (node_volume_is_read_only(&staging->volume))
		end = stpcpy(end, ",ro");
	if (skips_journal)
		stpcpy(end, is_xfs ? ",norecovery" : ",noload");
	return text;
}

static grpc_status_code mount_filesystem(struct call *call, const struct staging *staging)
{
	const struct node_volume *volume = &staging->volume;
	const char *path = staging->request->staging_target_path;
	const char *wanted = staging->usage.filesystem;
	const struct format_request request = {
		.name = volume->name,
		.device = volume->node,
		.serial = field_text(volume->status, "serial"),
		.type = wanted,
		.formatting = staging->parameters->formatting,
		.is_read_only = node_volume_is_read_only(volume),
	};
	char type[FILESYSTEM_TYPE_SIZE];

	if (formatting_find_or_make(&request, type, &call->fault))
		return call_pass_on_fault(call);
	/* The mount is privileged, so no other filesystem may parse what a tenant wrote. */
	if (*wanted ? strcmp(type, wanted) != 0 : !is_supported_filesystem(type))
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "the LUN holds %s, not %s, and is left as it is; correct the "
				 "volume's fsType",
				 type, *wanted ? wanted : "ext4 or xfs");
	if (!filesystem_mount(volume->node, path, type, mount_options(call, staging, type, false),
			      &call->fault))
		return GRPC_STATUS_OK;
	/* The kernel refuses a read-only device whose journal it would have to replay. */
	if (!request.is_read_only ||
	    filesystem_mount(volume->node, path, type, mount_options(call, staging, type, true),
			     &call->fault))
		return call_pass_on_fault(call);
	log_warning(volume->name, "its journal was not replayed, so its last changes may be "
				  "missing; use it once as ReadWriteOnce to replay it");
	return GRPC_STATUS_OK;
}

/* A clone may be larger than its source, and a LUN may have grown while no node had it. */
static void grow_filesystem(const struct node_volume *volume, const char *path)
{
	struct mount_entry mount;
	struct fault fault;

	if (filesystem_find_mount(path, &mount) && !mount.refuses_writes &&
	    filesystem_grow(volume->node, path, mount.type, &fault))
		log_warning(volume->name, "its filesystem may not fill it: %s", fault.text);
}

static grpc_status_code bring_up(struct call *call, struct staging *staging)
{
	struct node_volume *volume = &staging->volume;
	const char *path = staging->request->staging_target_path;
	grpc_status_code code =
		volume->status ? node_volume_refuse_if_lost(call, volume) : attach(call, staging);

	if (code)
		return code;
	if (strcmp(field_text(volume->status, "initiator_name"), staging->initiator) != 0)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "it was taken from this node after it was last staged; delete the "
				 "pods that use it here");
	if (staging->usage.access == ACCESS_EXCLUSIVE && staging->parameters->fences_strictly &&
	    !node_volume_is(volume, "waiting") &&
	    !json_is_true(json_object_get(volume->status, "reservation_persistent")))
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "the target would forget the reservation if it restarted (it has "
				 "no APTPL)" FENCING_OPT_OUT);
	if (staging->usage.is_block)
		return GRPC_STATUS_OK;
	if (!filesystem_is_mounted(path) && (code = mount_filesystem(call, staging)))
		return code;
	grow_filesystem(volume, path);
	return GRPC_STATUS_OK;
}

static grpc_status_code check_compatible(struct call *call, const struct staging *staging)
{
	const struct node_volume *volume = &staging->volume;
	const struct usage *usage = &staging->usage;
	const json_t *options = json_object_get(volume->status, "options");
	enum access access =
		json_is_true(json_object_get(options, "read-only")) ? ACCESS_READ_ONLY
		: json_is_true(json_object_get(options, "exclusive")) ||
				json_is_true(json_object_get(options, "exclusive-if-supported"))
			? ACCESS_EXCLUSIVE
			: ACCESS_SHARED;
	struct mount_entry mount;

	if (filesystem_find_mount(staging->request->staging_target_path, &mount) &&
	    mount.device != volume->device)
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS,
				 "something else is mounted on %s; unmount it", mount.path);
	if (volume->status && access != usage->access)
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS, "it is staged as %s",
				 access_name(access));
	if (filesystem_find_mount_of(volume->device, NULL, &mount) &&
	    (mount.is_node != usage->is_block ||
	     (*usage->filesystem && strcmp(usage->filesystem, mount.type) != 0)))
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS, "it is staged as %s",
				 mount.is_node ? "a raw device" : mount.type);
	return GRPC_STATUS_OK;
}

grpc_status_code csi_stage_volume(struct call *call, const void *message, void *reply)
{
	struct staging staging = { .request = message };
	const Csi__StageRequest *request = message;
	grpc_status_code code;

	if ((code = read_request(call, &staging)) ||
	    (code = node_volume_find(call, request->volume_id, &staging.volume)) ||
	    (code = check_compatible(call, &staging)) || !(code = bring_up(call, &staging)))
		return code;

	/* After most codes the kubelet takes it that there is nothing to unstage. */
	struct fault cause = call->fault;
	bool is_undone = !node_volume_find(call, request->volume_id, &staging.volume) &&
			 !take_down(call, &staging.volume, request->staging_target_path);

	call->fault = cause;
	return is_undone ? code : GRPC_STATUS_UNAVAILABLE;
}
