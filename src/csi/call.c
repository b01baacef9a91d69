/* A call's memory, and its failure as a gRPC status. */
#include "call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/list.h"
#include "base/text.h"

struct allocation {
	struct allocation *next;
	size_t bytes;
	max_align_t data[];
};

void *call_allocate(struct call *call, size_t bytes)
{
	struct allocation *allocation = calloc(1, sizeof(*allocation) + bytes);

	if (!allocation)
		abort();
	allocation->next = call->allocations;
	allocation->bytes = bytes;
	call->allocations = allocation;
	return allocation->data;
}

static void *allocate_for_protobuf(void *call, size_t bytes)
{
	return call_allocate(call, bytes);
}

static void leave_for_later(void *call, void *memory)
{
}

void call_init(struct call *call, const struct driver *driver)
{
	*call = (struct call){
		.driver = driver,
		.allocator = { allocate_for_protobuf, leave_for_later, call },
		.kept = json_array(),
	};
}

void call_release(struct call *call)
{
	for (struct allocation *each; (each = call->allocations);) {
		call->allocations = each->next;
		explicit_bzero(each->data, each->bytes);
		free(each);
	}
	json_decref(call->kept);
}

void *call_new(struct call *call, const ProtobufCMessageDescriptor *descriptor)
{
	void *message = call_allocate(call, descriptor->sizeof_message);

	protobuf_c_message_init(descriptor, message);
	return message;
}

char *call_text(struct call *call, const char *format, ...)
{
	va_list list;

	va_start(list, format);

	json_t *text = call_keep(call, json_vsprintf(format, list));

	va_end(list);
	return text ? (char *)json_string_value(text) : "";
}

json_t *call_keep(struct call *call, json_t *value)
{
	if (value && json_array_append_new(call->kept, value))
		abort();
	return value;
}

grpc_status_code call_fail(struct call *call, grpc_status_code code, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	text_vformat_printable(call->fault.text, sizeof(call->fault.text), format, list);
	va_end(list);
	return code;
}

/* The text becomes a pod's event, and these remedies would go behind the cluster's back. */
static void drop_manual_remedy(char *text)
{
	static const char *const remedies[] = { "--preempt", "--force", "reservation evict",
						"--exclusive" };
	char *remedy = strchr(text, ';');

	for (size_t i = 0; remedy && i < ARRAY_LENGTH(remedies); i++)
		if (strstr(remedy, remedies[i]))
			*remedy = '\0';
}

grpc_status_code call_pass_on_fault(struct call *call)
{
	static const grpc_status_code codes[] = {
		[FAULT_NONE] = GRPC_STATUS_INTERNAL,
		[FAULT_IO] = GRPC_STATUS_INTERNAL,
		[FAULT_USAGE] = GRPC_STATUS_INVALID_ARGUMENT,
		[FAULT_UNREACHABLE] = GRPC_STATUS_UNAVAILABLE,
		[FAULT_AUTHENTICATION] = GRPC_STATUS_UNAUTHENTICATED,
		[FAULT_ACCESS] = GRPC_STATUS_PERMISSION_DENIED,
		[FAULT_NOT_FOUND] = GRPC_STATUS_NOT_FOUND,
		[FAULT_IN_USE] = GRPC_STATUS_FAILED_PRECONDITION,
		[FAULT_HOST] = GRPC_STATUS_FAILED_PRECONDITION,
	};

	drop_manual_remedy(call->fault.text);
	if (call->fault.kind == FAULT_AUTHENTICATION)
		fault_append(&call->fault, " (in Kubernetes, chap-user and chap-secret are keys of "
					   "the Secret that the class or volume names)");
	return call->fault.kind < ARRAY_LENGTH(codes) ? codes[call->fault.kind]
						      : GRPC_STATUS_INTERNAL;
}

const char *pairs_get(struct pairs pairs, const char *key)
{
	for (size_t i = pairs.count; i-- > 0;)
		if (!strcmp(pairs.items[i]->key, key))
			return pairs.items[i]->value;
	return "";
}

Csi__Pair **pairs_from_json(struct call *call, json_t *object, size_t *count)
{
	Csi__Pair **items = call_allocate(call, json_object_size(object) * sizeof(void *));
	const char *key;
	json_t *value;

	*count = 0;
	json_object_foreach(object, key, value) {
		Csi__Pair *pair = items[(*count)++] = call_new(call, &csi__pair__descriptor);

		pair->key = (char *)key;
		pair->value = (char *)json_string_value(value);
	}
	return items;
}
