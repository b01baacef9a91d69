/* Collecting each request's body within a limit, and sending its reply. */
#include "http.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#define MEDIA_TYPE "application/vnd.docker.plugins.v1+json"
#define CONNECTIONS_LIMIT 128U
#define IDLE_SECONDS 30U
#define STATUS_TOO_LARGE 413U /* libmicrohttpd has renamed its constant twice */
/* A body this far over the limit is read to its end, so that its sender gets to see the error. */
#define DRAINED_BYTES_MAX (256 * API_REQUEST_BYTES_MAX)

struct upload {
	size_t bytes;
	char body[API_REQUEST_BYTES_MAX];
};

/* Takes @reply. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned int status,
			       json_t *reply)
{
	char *text = json_dumps(reply, JSON_COMPACT);
	struct MHD_Response *response =
		text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY)
		     : NULL;
	enum MHD_Result result = MHD_NO;

	free(text);
	json_decref(reply);
	if (!response)
		return MHD_NO;
	if (MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, MEDIA_TYPE))
		result = MHD_queue_response(connection, status, response);
	MHD_destroy_response(response);
	return result;
}

/* Podman reads Err only when the status is not 200. */
static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned int status,
			      const char *text)
{
	return respond(connection, status, json_pack("{ss}", "Err", text));
}

static enum MHD_Result refuse_size(struct MHD_Connection *connection)
{
	struct fault fault;

	fault_set(&fault, FAULT_USAGE, "the request is over %u bytes long", API_REQUEST_BYTES_MAX);
	return refuse(connection, STATUS_TOO_LARGE, fault.text);
}

static enum MHD_Result begin(struct MHD_Connection *connection, const char *method, void **state)
{
	const char *length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND,
							 MHD_HTTP_HEADER_CONTENT_LENGTH);

	if (strcmp(method, MHD_HTTP_METHOD_POST) != 0)
		return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED,
			      "a volume plugin takes only POST");
	if (length && strtoull(length, NULL, 10) > DRAINED_BYTES_MAX)
		return refuse_size(connection);
	*state = calloc(1, sizeof(struct upload));
	return *state ? MHD_YES : MHD_NO;
}

static enum MHD_Result handle(void *directories, struct MHD_Connection *connection,
			      const char *path, const char *method, const char *version,
			      const char *data, size_t *data_bytes, void **state)
{
	struct upload *upload = *state;
	struct fault fault;
	json_t *reply;

	if (!upload)
		return begin(connection, method, state);
	if (*data_bytes) {
		if (upload->bytes + *data_bytes <= sizeof(upload->body))
			memcpy(upload->body + upload->bytes, data, *data_bytes);
		upload->bytes += *data_bytes;
		*data_bytes = 0;
		return upload->bytes <= DRAINED_BYTES_MAX ? MHD_YES : MHD_NO;
	}
	if (upload->bytes > sizeof(upload->body))
		return refuse_size(connection);
	reply = api_call(directories, path, upload->body, upload->bytes, &fault);
	return reply ? respond(connection, MHD_HTTP_OK, reply)
		     : refuse(connection, MHD_HTTP_INTERNAL_SERVER_ERROR, fault.text);
}

static void finish(void *unused, struct MHD_Connection *connection, void **state,
		   enum MHD_RequestTerminationCode reason)
{
	if (*state)
		explicit_bzero(*state, sizeof(struct upload));
	free(*state);
	*state = NULL;
}

struct MHD_Daemon *http_start(int listener, const struct directories *directories)
{
	return MHD_start_daemon(
		MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
		NULL, handle, (void *)directories, MHD_OPTION_LISTEN_SOCKET, listener,
		MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_LIMIT, MHD_OPTION_CONNECTION_TIMEOUT,
		IDLE_SECONDS, MHD_OPTION_NOTIFY_COMPLETED, finish, NULL, MHD_OPTION_END);
}

void http_stop(struct MHD_Daemon *server)
{
	MHD_stop_daemon(server);
}
