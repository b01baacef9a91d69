/* Showing a staged volume at a pod's path. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "capability.h"
#include "methods.h"
#include "node_volume.h"

static grpc_status_code make_target(struct call *call, const char *path, bool is_block)
{
	if (!is_block)
		return file_make_directory(path, 0750, &call->fault) ? call_pass_on_fault(call)
								     : GRPC_STATUS_OK;

	int fd = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);

	if (fd < 0)
		return call_fail(call, GRPC_STATUS_INTERNAL, "cannot create %s: %s", path,
				 strerror(errno));
	close(fd);
	return GRPC_STATUS_OK;
}

/* Only what make_target() makes: whatever holds data is left, and is an error. */
static grpc_status_code remove_target(struct call *call, const char *path)
{
	struct stat status;

	if (lstat(path, &status) && (errno == ENOENT || errno == ENOTDIR))
		return GRPC_STATUS_OK;
	if (!rmdir(path) ||
	    (errno == ENOTDIR && S_ISREG(status.st_mode) && !status.st_size && !unlink(path)))
		return GRPC_STATUS_OK;
	return call_fail(call, GRPC_STATUS_INTERNAL, "cannot remove %s: %s", path, strerror(errno));
}

/* A read-only bind does not stop writes to a device, and the kernel's flag is for all its users. */
static grpc_status_code protect_device(struct call *call, const struct node_volume *volume,
				       bool read_only, const struct mount_entry *other)
{
	if (node_volume_is_write_protected(volume) == read_only)
		return GRPC_STATUS_OK;
	if (other)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "the raw device is %s at %s, and cannot be both on one node",
				 read_only ? "writable" : "read-only", other->path);
	return node_volume_protect(call, volume, read_only);
}

static grpc_status_code bind_volume(struct call *call, const Csi__PublishRequest *request,
				    const struct usage *usage, const struct node_volume *volume,
				    bool read_only)
{
	const char *source = usage->is_block ? volume->node : request->staging_target_path;
	struct mount_entry other;
	bool has_other =
		filesystem_find_mount_of(volume->device, request->staging_target_path, &other);
	grpc_status_code code = GRPC_STATUS_OK;

	if (has_other && usage->has_one_path)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "it is published at %s, and its access mode allows no second path",
				 other.path);
	if (usage->is_block)
		code = protect_device(call, volume, read_only, has_other ? &other : NULL);
	if (code || (code = make_target(call, request->target_path, usage->is_block)))
		return code;
	if (!filesystem_bind(source, request->target_path, read_only, &call->fault))
		return GRPC_STATUS_OK;

	struct fault cause = call->fault;

	remove_target(call, request->target_path);
	call->fault = cause;
	return call_pass_on_fault(call);
}

grpc_status_code csi_publish_volume(struct call *call, const void *message, void *reply)
{
	const Csi__PublishRequest *request = message;
	struct mount_entry staged, published;
	struct node_volume volume;
	struct usage usage;
	grpc_status_code code;

	if ((code = node_check_path(call, request->target_path)) ||
	    (code = capability_read(call, request->volume_capability, &usage)))
		return code;
	if (!*request->staging_target_path)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "staging_target_path is missing");
	if ((code = node_volume_find(call, request->volume_id, &volume)))
		return code;

	bool is_mounted = filesystem_find_mount(request->staging_target_path, &staged) &&
			  staged.device == volume.device;

	/* Otherwise a pod would write to the node's own disk. */
	if (!volume.status || is_mounted == usage.is_block)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "it is not staged at %s as a %s", request->staging_target_path,
				 usage.is_block ? "raw device" : "filesystem");

	bool read_only = request->readonly || usage.access == ACCESS_READ_ONLY ||
			 node_volume_is_read_only(&volume) || (is_mounted && staged.is_read_only);

	if (!filesystem_find_mount(request->target_path, &published))
		return (code = node_volume_refuse_if_lost(call, &volume))
			       ? code
			       : bind_volume(call, request, &usage, &volume, read_only);
	if (published.device != volume.device)
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS,
				 "something else is mounted on %s", published.path);
	if (published.is_read_only != read_only)
		return call_fail(call, GRPC_STATUS_ALREADY_EXISTS, "it is published there as %s",
				 read_only ? "writable" : "read-only");
	return GRPC_STATUS_OK;
}

/* It needs no daemon, so that a pod can end while that is being replaced. */
grpc_status_code csi_unpublish_volume(struct call *call, const void *message, void *reply)
{
	const Csi__UnpublishRequest *request = message;
	grpc_status_code code = node_check_path(call, request->target_path);

	if (code)
		return code;
	if (filesystem_unmount(request->target_path, &call->fault))
		return call_pass_on_fault(call);
	return remove_target(call, request->target_path);
}
