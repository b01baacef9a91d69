/* One call to the driver. It has a thread of its own, may block, and owns all that it allocates. */
#pragma once

#include <grpc/status.h>
#include <jansson.h>

#include "base/fault.h"
#include "base/json_field.h"
#include "csi.pb-c.h"
#include "input/name.h"

#define DRIVER_NAME "csi.iser-attach.io"
/* A node's initiator name may be followed by this and 16 digits. */
#define PUBLICATION_INFIX ":shared:"
#define NODE_INITIATOR_SIZE (ISCSI_NAME_SIZE - (sizeof(PUBLICATION_INFIX) - 1) - 16)

/* It does not change once the server runs. */
struct driver {
	const char *name;
	const char *kubelet_endpoint;		  /* our socket, as the kubelet sees it */
	char node_initiator[NODE_INITIATOR_SIZE]; /* empty unless it serves a node */
	char controller_initiator[ISCSI_NAME_SIZE];
	bool can_create, can_snapshot, can_clone; /* some back end */
	json_t *backends;			  /* NULL unless it is the controller */
};

struct call {
	const struct driver *driver;
	struct fault fault;
	ProtobufCAllocator allocator;
	struct allocation *allocations;
	json_t *kept;
};

void call_init(struct call *call, const struct driver *driver);
/* Wipes what it frees, since requests hold secrets. */
void call_release(struct call *call);

/* These end the process if memory runs out, which disturbs no I/O. The memory is zeroed. */
void *call_allocate(struct call *call, size_t bytes);
void *call_new(struct call *call, const ProtobufCMessageDescriptor *descriptor);
char *call_text(struct call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Takes the reference, and returns @value, which may be NULL. */
json_t *call_keep(struct call *call, json_t *value);

/* Both return the code. */
grpc_status_code call_fail(struct call *call, grpc_status_code code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* For what is in call->fault. */
grpc_status_code call_pass_on_fault(struct call *call);

/* A map in a message. */
struct pairs {
	size_t count;
	Csi__Pair **items;
};

#define PAIRS(message, field) ((struct pairs){ (message)->n_##field, (message)->field })

/* Empty if there is none. */
const char *pairs_get(struct pairs pairs, const char *key);
/* From an object of strings, which must outlive the call. */
Csi__Pair **pairs_from_json(struct call *call, json_t *object, size_t *count);

static inline int64_t number_at(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}
