/* Asking the daemon about a volume. */
#include "node_volume.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backend.h"
#include "base/text.h"
#include "control/client.h"
#include "values/disk.h"

/* "csi.pool.pvc-1234" where that fits, since status and metrics show it. Unique for each ID. */
static void name_for(struct call *call, const char *id, char name[VOLUME_NAME_SIZE])
{
	const char *slash = strchr(id, '/');
	const char *backend = slash ? call_text(call, "%.*s", (int)(slash - id), id) : "";
	char digest[DIGEST_TEXT_SIZE];

	if (slash && backend_name_is_valid(backend, DISK_NAME_MAX) &&
	    backend_name_is_valid(slash + 1, DISK_NAME_MAX) &&
	    text_format(name, VOLUME_NAME_SIZE, "csi.%s.%s", backend, slash + 1))
		return;
	digest_of(digest, &id, 1);
	text_format(name, VOLUME_NAME_SIZE, "csi.%s", digest);
}

grpc_status_code node_judge_daemon(struct call *call, int error)
{
	if (error == CONTROL_NOT_RUNNING)
		return call_fail(
			call, GRPC_STATUS_UNAVAILABLE,
			"iser-attachd is not running on this node; start its pod or its unit");
	return error ? call_pass_on_fault(call) : GRPC_STATUS_OK;
}

grpc_status_code node_ask_daemon(struct call *call, json_t *request, json_t **result)
{
	int error = control_call(request, CONTROL_START_NEVER, result, &call->fault);

	if (!error && result)
		call_keep(call, *result);
	return node_judge_daemon(call, error);
}

grpc_status_code node_volume_update(struct call *call, struct node_volume *volume, json_t *status)
{
	struct stat node;

	volume->status = status;
	volume->node = field_text(status, "path");
	if (!*volume->node)
		return call_fail(call, GRPC_STATUS_UNAVAILABLE,
				 "the daemon has no device for it yet: %s",
				 field_text(status, "last_error"));
	if (stat(volume->node, &node) || !S_ISBLK(node.st_mode))
		return call_fail(call, GRPC_STATUS_UNAVAILABLE,
				 "the driver cannot see %s; give its pod the host's /dev",
				 volume->node);
	volume->device = node.st_rdev;
	return GRPC_STATUS_OK;
}

grpc_status_code node_volume_find(struct call *call, const char *id, struct node_volume *volume)
{
	json_t *status;

	*volume = (struct node_volume){ .node = "" };
	name_for(call, id, volume->name);

	grpc_status_code code = node_ask_daemon(
		call, json_pack("{ss ss}", "command", "status", "volume", volume->name), &status);

	if (code)
		return code == GRPC_STATUS_NOT_FOUND ? GRPC_STATUS_OK : GRPC_STATUS_UNAVAILABLE;
	return node_volume_update(call, volume, status);
}

bool node_volume_is(const struct node_volume *volume, const char *state)
{
	return !strcmp(field_text(volume->status, "state"), state);
}

bool node_volume_is_read_only(const struct node_volume *volume)
{
	return json_is_true(json_object_get(volume->status, "read_only"));
}

bool node_volume_is_lost(const struct node_volume *volume)
{
	return node_volume_is(volume, "failed") ||
	       !strcmp(field_text(volume->status, "reservation"), "lost");
}

grpc_status_code node_volume_refuse_if_lost(struct call *call, const struct node_volume *volume)
{
	const char *cause = field_text(volume->status, "last_error");

	if (!node_volume_is_lost(volume))
		return GRPC_STATUS_OK;
	return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
			 "it has failed on this node: %.*s; delete the pods that use it here",
			 (int)strcspn(cause, ";"), cause);
}

static int control_device(const struct node_volume *volume, unsigned long operation, int *flag)
{
	int fd = open(volume->node, O_RDONLY | O_CLOEXEC);
	int error = fd < 0 || ioctl(fd, operation, flag) ? errno : 0;

	if (fd >= 0)
		close(fd);
	return error;
}

bool node_volume_is_write_protected(const struct node_volume *volume)
{
	int flag = 0;

	return !control_device(volume, BLKROGET, &flag) && flag;
}

grpc_status_code node_volume_protect(struct call *call, const struct node_volume *volume,
				     bool read_only)
{
	int flag = read_only;
	int error = control_device(volume, BLKROSET, &flag);

	return error ? call_fail(call, GRPC_STATUS_INTERNAL,
				 "cannot set the read-only flag of %s: %s", volume->node,
				 strerror(error))
		     : GRPC_STATUS_OK;
}

grpc_status_code node_check_path(struct call *call, const char *path)
{
	if (*path == '/' && strlen(path) < PATH_MAX)
		return GRPC_STATUS_OK;
	return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
			 "the path '%.256s' is not absolute, or is too long", path);
}
