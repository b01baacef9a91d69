/* Asking a back end, on its socket or by running its program, and checking what it says. */
#include "backend.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/list.h"
#include "base/program.h"
#include "base/text.h"
#include "control/channel.h"
#include "parameters.h"

#define PROTOCOL_VERSION 1
#define REPLY_BYTES_MAX (16 * MIB)
#define WORK_TIMEOUT_MS 600000
#define DESCRIBE_TIMEOUT_MS 10000

bool backend_is_static(const struct backend *backend)
{
	return json_object_get(backend->settings, "target");
}

static int ask_socket(struct call *call, const char *path, json_t *request, int timeout_ms,
		      json_t **reply)
{
	struct channel channel = { .fd = channel_connect_to(
					   dirname(call_text(call, "%s", path)),
					   basename(call_text(call, "%s", path))) };
	int error = channel.fd < 0 ? channel.fd : channel_send(&channel, request, timeout_ms);

	if (!error)
		error = channel_receive(&channel, REPLY_BYTES_MAX, timeout_ms, reply, &call->fault);
	if (channel.fd >= 0)
		channel_close(&channel);
	return error ? fault_set(&call->fault, FAULT_UNREACHABLE,
				 "%s: %s; check that iser-target runs with this pool socket", path,
				 strerror(-error))
		     : 0;
}

static int read_output(struct call *call, int output, json_t **reply)
{
	off_t length = lseek(output, 0, SEEK_CUR);
	json_error_t error;

	if (ftruncate(output, length) || lseek(output, 0, SEEK_SET))
		return fault_out_of_memory(&call->fault);
	*reply = json_loadfd(output, 0, &error);
	return *reply ? 0
		      : fault_set(&call->fault, FAULT_IO, "its program printed no JSON object: %s",
				  error.text);
}

/* Through files in memory, so that neither side can wait for the other. The seal is the limit. */
static int ask_program(struct call *call, json_t *command, json_t *request, int timeout_ms,
		       json_t **reply)
{
	char **arguments = call_allocate(call, (json_array_size(command) + 1) * sizeof(void *));
	const struct program_streams streams = {
		memfd_create("request", MFD_CLOEXEC),
		memfd_create("reply", MFD_CLOEXEC | MFD_ALLOW_SEALING), timeout_ms
	};
	char complaint[FAULT_TEXT_SIZE];
	int status;

	for (size_t i = 0; i < json_array_size(command); i++)
		arguments[i] = (char *)json_string_value(json_array_get(command, i));
	json_object_set_new(request, "version", json_integer(PROTOCOL_VERSION));
	if (json_dumpfd(request, streams.input, JSON_COMPACT) ||
	    write(streams.input, "\n", 1) != 1 || lseek(streams.input, 0, SEEK_SET) ||
	    ftruncate(streams.output, REPLY_BYTES_MAX) ||
	    fcntl(streams.output, F_ADD_SEALS, F_SEAL_GROW))
		status = -errno;
	else
		status = program_run_with(arguments, &streams, complaint);
	if (status < 0)
		fault_set(&call->fault, FAULT_UNREACHABLE, "cannot run %s to its end: %s",
			  arguments[0], strerror(-status));
	else if (status)
		fault_set(&call->fault, FAULT_UNREACHABLE, "%s ended with status %d: %s",
			  arguments[0], status, complaint);
	else
		status = read_output(call, streams.output, reply);
	close(streams.input);
	close(streams.output);
	return status;
}

static grpc_status_code code_of(const char *reason)
{
	static const struct {
		const char *reason;
		grpc_status_code code;
	} reasons[] = {
		{ "not-found", GRPC_STATUS_NOT_FOUND },
		{ "invalid", GRPC_STATUS_INVALID_ARGUMENT },
		{ "unsupported", GRPC_STATUS_INVALID_ARGUMENT },
		{ "out-of-range", GRPC_STATUS_OUT_OF_RANGE },
		{ "no-space", GRPC_STATUS_RESOURCE_EXHAUSTED },
		{ "busy", GRPC_STATUS_ABORTED },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(reasons); i++)
		if (!strcmp(reason, reasons[i].reason))
			return reasons[i].code;
	/* A provisioner forgets a volume after a final code, and this one may be half made. */
	return GRPC_STATUS_UNAVAILABLE;
}

static bool is_sound(const char *command, const char *name, json_t *object)
{
	bool is_named = backend_name_is_valid(field_text(object, "name"), DISK_NAME_MAX) &&
			(!*name || !strcmp(name, field_text(object, "name"))) &&
			number_at(object, "size_bytes") > 0;
	struct fault ignored;
	struct url url;

	if (strstr(command, "delete") || !strcmp(command, "describe"))
		return json_is_object(object);
	if (strstr(command, "snapshot"))
		return is_named && backend_name_is_valid(field_text(object, "disk"), DISK_NAME_MAX);
	return is_named && *field_text(object, "serial") &&
	       json_is_array(json_object_get(object, "initiators")) &&
	       !url_check_public(field_text(object, "url"), &url, &ignored) &&
	       url.lun != URL_NO_LUN;
}

static bool is_sound_result(const json_t *request, json_t *result)
{
	const char *command = field_text(request, "command");

	if (!strstr(command, "list"))
		return is_sound(command, field_text(request, "name"), result);
	for (size_t i = 0; i < json_array_size(result); i++)
		if (!is_sound(command, "", json_array_get(result, i)))
			return false;
	return json_is_array(result);
}

static grpc_status_code ask_within(struct call *call, const struct backend *backend,
				   json_t *request, int timeout_ms, json_t **result)
{
	json_t *program = json_object_get(backend->settings, "program"), *reply = NULL;

	if (!call_keep(call, request))
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT, "a name is not UTF-8");
	if (backend_is_static(backend))
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "the LUNs of back end %s are made, copied and deleted by hand",
				 backend->name);
	if (program ? ask_program(call, program, request, timeout_ms, &reply)
		    : ask_socket(call, field_text(backend->settings, "socket"), request, timeout_ms,
				 &reply)) {
		fault_prefix(&call->fault, "back end %s", backend->name);
		return GRPC_STATUS_UNAVAILABLE;
	}

	json_t *error = json_object_get(call_keep(call, reply), "error");

	if (error)
		return call_fail(call, code_of(field_text(error, "reason")), "back end %s: %s",
				 backend->name, field_text(error, "message"));
	if (!is_sound_result(request, json_object_get(reply, "result")))
		return call_fail(call, GRPC_STATUS_UNAVAILABLE,
				 "back end %s: its reply to %s lacks a field, or has a wrong one",
				 backend->name, field_text(request, "command"));
	if (result)
		*result = json_object_get(reply, "result");
	return GRPC_STATUS_OK;
}

grpc_status_code backend_ask(struct call *call, const struct backend *backend, json_t *request,
			     json_t **result)
{
	return ask_within(call, backend, request, WORK_TIMEOUT_MS, result);
}

grpc_status_code backend_describe(struct call *call, const struct backend *backend,
				  json_t **description)
{
	return ask_within(call, backend, json_pack("{ss}", "command", "describe"),
			  DESCRIBE_TIMEOUT_MS, description);
}

static grpc_status_code find_static_disk(struct call *call, const struct stored_object *object,
					 json_t **disk)
{
	const json_t *settings = object->backend.settings;
	char text[URL_TEXT_SIZE];
	struct url url;

	/* With a leading zero, one LUN would have two IDs. */
	if (object->name[strspn(object->name, "0123456789")] ||
	    (object->name[0] == '0' && object->name[1]))
		return call_fail(call, GRPC_STATUS_NOT_FOUND,
				 "'%s' is not a LUN's number, such as 0 or 12", object->name);
	if (url_parse(field_text(settings, "target"), &url, &call->fault))
		return call_pass_on_fault(call);
	url_format(url.iscsi.transport, &url.portal, url.iscsi.target_name, URL_NO_LUN, text);
	*disk = call_keep(call, json_pack("{so so*}", "url",
					  json_sprintf("%s/%s", text, object->name), "portals",
					  json_deep_copy(json_object_get(settings, "portals"))));
	return GRPC_STATUS_OK;
}

grpc_status_code backend_find_disk(struct call *call, const char *id, struct stored_object *object,
				   json_t **disk)
{
	grpc_status_code code = backends_resolve(call, id, object);

	if (code)
		return code;
	if (backend_is_static(&object->backend))
		return find_static_disk(call, object, disk);
	return backend_ask(call, &object->backend,
			   json_pack("{ss ss}", "command", "show", "name", object->name), disk);
}

char *backend_id_of(struct call *call, const struct backend *backend, const char *name)
{
	return call_text(call, "%s/%s", backend->name, name);
}

bool list_has_text(const json_t *list, const char *text)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *each = json_string_value(json_array_get(list, i));

		if (each && !strcasecmp(each, text))
			return true;
	}
	return false;
}
