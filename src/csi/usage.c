/* How full and how well a volume is, and making it larger. */
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "methods.h"
#include "node_volume.h"

/* The specification's numbers. */
enum unit { UNIT_BYTES = 1, UNIT_INODES = 2 };

static grpc_status_code find_at(struct call *call, const char *id, const char *path,
				struct node_volume *volume, struct mount_entry *mount)
{
	grpc_status_code code = node_volume_find(call, id, volume);

	if (code || (volume->status && filesystem_find_mount(path, mount) &&
		     mount->device == volume->device))
		return code;
	return call_fail(call, GRPC_STATUS_NOT_FOUND, "the volume %.128s is not at %.512s", id,
			 path);
}

static void add_usage(struct call *call, Csi__StatsReply *stats, enum unit unit, uint64_t total,
		      uint64_t used, uint64_t available)
{
	Csi__Usage *usage = stats->usage[stats->n_usage++] =
		call_new(call, &csi__usage__descriptor);

	usage->unit = (int32_t)unit;
	usage->total = (int64_t)total;
	usage->used = (int64_t)used;
	usage->available = (int64_t)available;
}

/* NULL if all is well. */
static char *find_trouble(struct call *call, const struct node_volume *volume,
			  const struct mount_entry *mount)
{
	const char *cause = field_text(volume->status, "last_error");
	struct mount_entry writable;
	struct stat top;

	if (!strcmp(field_text(volume->status, "reservation"), "lost"))
		return "this node has been evicted from the LUN";
	if (!node_volume_is(volume, "up"))
		return call_text(call, "%s%s%.*s", field_text(volume->status, "state"),
				 *cause ? ": " : "", (int)strcspn(cause, ";"), cause);
	if (number_at(volume->status, "shrunk_to_bytes"))
		return "the LUN has shrunk";
	if (mount->is_node)
		return NULL;
	if (mount->refuses_writes && filesystem_find_mount_of(volume->device, NULL, &writable) &&
	    !writable.is_read_only)
		return "the filesystem has gone read-only";
	return stat(mount->path, &top) ? "the filesystem has shut down" : NULL;
}

grpc_status_code csi_get_volume_stats(struct call *call, const void *message, void *reply)
{
	const Csi__StatsRequest *request = message;
	Csi__StatsReply *stats = reply;
	struct node_volume volume;
	struct mount_entry mount = { 0 };
	struct statvfs space;
	grpc_status_code code =
		find_at(call, request->volume_id, request->volume_path, &volume, &mount);

	if (code)
		return code;

	char *trouble = find_trouble(call, &volume, &mount);

	stats->volume_condition = call_new(call, &csi__condition__descriptor);
	stats->volume_condition->abnormal = trouble != NULL;
	stats->volume_condition->message = trouble ? trouble : "up";
	stats->usage = call_allocate(call, 2 * sizeof(void *));
	/* A question to a filesystem may wait for as long as its I/O does. */
	if (mount.is_node || node_volume_is(&volume, "waiting") || statvfs(mount.path, &space)) {
		add_usage(call, stats, UNIT_BYTES, (uint64_t)number_at(volume.status, "size_bytes"),
			  0, 0);
		return GRPC_STATUS_OK;
	}
	add_usage(call, stats, UNIT_BYTES, space.f_blocks * space.f_frsize,
		  (space.f_blocks - space.f_bfree) * space.f_frsize,
		  space.f_bavail * space.f_frsize);
	add_usage(call, stats, UNIT_INODES, space.f_files, space.f_files - space.f_ffree,
		  space.f_ffree);
	return GRPC_STATUS_OK;
}

grpc_status_code csi_expand_volume(struct call *call, const void *message, void *reply)
{
	const Csi__ExpandRequest *request = message;
	int64_t wanted = request->capacity_range ? request->capacity_range->required_bytes : 0;
	struct node_volume volume;
	struct mount_entry mount = { 0 };
	struct stat path;
	json_t *status;
	grpc_status_code code =
		find_at(call, request->volume_id, request->volume_path, &volume, &mount);
	bool has_filesystem =
		filesystem_find_mount_of(volume.device, NULL, &mount) && !mount.is_node;

	/* A raw volume has nothing at its staging path. */
	if (code == GRPC_STATUS_NOT_FOUND && volume.status && !has_filesystem &&
	    !stat(request->volume_path, &path))
		code = GRPC_STATUS_OK;
	if (code || (code = node_ask_daemon(
			     call, json_pack("{ss ss}", "command", "rescan", "volume", volume.name),
			     &status)))
		return code;

	int64_t bytes = number_at(status, "size_bytes");

	if (bytes < wanted)
		return call_fail(call, GRPC_STATUS_OUT_OF_RANGE,
				 "the device has %jd bytes, and the LUN %jd; grow the LUN on the "
				 "target first",
				 (intmax_t)bytes, (intmax_t)number_at(status, "lun_size_bytes"));
	if (has_filesystem && !mount.is_read_only &&
	    filesystem_grow(volume.node, mount.path, mount.type, &call->fault))
		return call_pass_on_fault(call);
	((Csi__ExpandReply *)reply)->capacity_bytes = bytes;
	return GRPC_STATUS_OK;
}
