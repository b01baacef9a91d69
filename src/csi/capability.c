/* Access modes and volume types. */
#include "capability.h"

#include <string.h>

#include "base/list.h"

/* The specification's numbers. */
enum mode {
	SINGLE_NODE_WRITER = 1,
	SINGLE_NODE_READER_ONLY = 2,
	MULTI_NODE_READER_ONLY = 3,
	MULTI_NODE_MULTI_WRITER = 5,
	SINGLE_NODE_SINGLE_WRITER = 6,
	SINGLE_NODE_MULTI_WRITER = 7,
};

static const char *const access_names[] = {
	[ACCESS_EXCLUSIVE] = "exclusive",
	[ACCESS_SHARED] = "shared",
	[ACCESS_READ_ONLY] = "read-only",
};

bool is_supported_filesystem(const char *type)
{
	return !strcmp(type, "ext4") || !strcmp(type, "xfs");
}

grpc_status_code capability_read(struct call *call, const Csi__VolumeCapability *capability,
				 struct usage *usage)
{
	int32_t mode = capability->access_mode ? capability->access_mode->mode : 0;

	*usage = (struct usage){
		.is_block = capability->block,
		.is_single_node = mode != MULTI_NODE_READER_ONLY && mode != MULTI_NODE_MULTI_WRITER,
		.filesystem = capability->mount ? capability->mount->fs_type : "",
	};
	usage->has_one_path = usage->is_single_node && mode != SINGLE_NODE_MULTI_WRITER;
	if (!capability->block == !capability->mount)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "a capability must be either block or mount");
	if (*usage->filesystem && !is_supported_filesystem(usage->filesystem))
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "the filesystem type '%.32s' is not ext4 or xfs",
				 usage->filesystem);
	switch (mode) {
	case SINGLE_NODE_WRITER:
	case SINGLE_NODE_SINGLE_WRITER:
	case SINGLE_NODE_MULTI_WRITER:
		usage->access = ACCESS_EXCLUSIVE;
		return GRPC_STATUS_OK;
	case SINGLE_NODE_READER_ONLY:
	case MULTI_NODE_READER_ONLY:
		usage->access = ACCESS_READ_ONLY;
		return GRPC_STATUS_OK;
	case MULTI_NODE_MULTI_WRITER:
		usage->access = ACCESS_SHARED;
		return usage->is_block ? GRPC_STATUS_OK
				       : call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
						   "two nodes that write one ext4 or XFS destroy "
						   "it; use ReadWriteOnce, or volumeMode: Block");
	default:
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "access mode %d is not supported", mode);
	}
}

const char *access_name(enum access access)
{
	return access_names[access];
}

bool access_parse(const char *name, enum access *access)
{
	for (unsigned int i = 0; i < ARRAY_LENGTH(access_names); i++) {
		if (!strcmp(name, access_names[i])) {
			*access = (enum access)i;
			return true;
		}
	}
	return false;
}
