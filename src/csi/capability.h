/* How a volume is to be used. */
#pragma once

#include "call.h"

enum access { ACCESS_EXCLUSIVE, ACCESS_SHARED, ACCESS_READ_ONLY };

struct usage {
	enum access access;
	bool is_block;
	bool is_single_node;
	bool has_one_path;	/* it may be published at only one */
	const char *filesystem; /* empty for whichever is there */
};

/* INVALID_ARGUMENT if it is incomplete, or is not one that we have. */
grpc_status_code capability_read(struct call *call, const Csi__VolumeCapability *capability,
				 struct usage *usage);

/* Only these are made, mounted and unmounted. */
bool is_supported_filesystem(const char *type);

/* As it stands in a publish context. */
const char *access_name(enum access access);
bool access_parse(const char *name, enum access *access);
