/* The requests that change a pool. The caller has claimed every name in the request. */
#pragma once

#include "pool.h"

/* Why a request failed, as docs/reference/back-ends.md has it. */
enum pool_reason {
	POOL_OK,
	POOL_NOT_FOUND,
	POOL_INVALID,
	POOL_UNSUPPORTED,
	POOL_OUT_OF_RANGE,
	POOL_NO_SPACE,
	POOL_BUSY,
	POOL_FAILED,
};

struct pool_request {
	struct disk_pool *pool;
	enum pool_kind kind, source_kind;
	const char *name;
	const char *source_name; /* NULL if nothing is copied */
	const char *initiator;
	uint64_t size_bytes;
	struct pool_entry *entry, *source; /* what has those names, or NULL */
	struct fault fault;
};

/* Sets the request's message, and is @reason. */
#define POOL_REFUSE(request, reason, ...) \
	(fault_set(&(request)->fault, FAULT_IO, __VA_ARGS__), (reason))

enum pool_reason pool_request_not_found(struct pool_request *request, enum pool_kind kind,
					const char *name);

/* These two are for disks and snapshots alike. */
enum pool_reason pool_request_create(struct pool_request *request);
enum pool_reason pool_request_delete(struct pool_request *request);
enum pool_reason pool_request_grow(struct pool_request *request);
enum pool_reason pool_request_allow(struct pool_request *request);
enum pool_reason pool_request_deny(struct pool_request *request);
