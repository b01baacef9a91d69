/* GET /metrics over HTTP, on a thread of its own. */
#include "metrics_listener.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "base/address.h"
#include "metrics.h"

#define CLIENTS_MAX 16U
#define SILENCE_SECONDS 10U

struct metrics_listener {
	struct MHD_Daemon *http;
};

/* Takes @text, which is NULL if memory ran out. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned int status, char *text)
{
	struct MHD_Response *response =
		text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE)
		     : NULL;

	if (!response) {
		free(text);
		return MHD_NO;
	}
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, METRICS_CONTENT_TYPE);

	enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result answer(void *daemon, struct MHD_Connection *connection, const char *url,
			      const char *method, const char *version, const char *upload,
			      size_t *upload_bytes, void **state)
{
	if (strcmp(url, "/metrics") != 0)
		return respond(connection, MHD_HTTP_NOT_FOUND, strdup("See /metrics.\n"));
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
		return respond(connection, MHD_HTTP_METHOD_NOT_ALLOWED, strdup("Use GET.\n"));
	return respond(connection, MHD_HTTP_OK, metrics_gather(daemon, NULL));
}

int metrics_listener_new(struct daemon *daemon, const struct portal *portal,
			 struct metrics_listener **result, struct fault *fault)
{
	struct sockaddr_storage address;
	char text[ADDRESS_TEXT_SIZE];

	if (address_resolve(portal->host, portal->port, &address, 1, fault) < 0)
		return fault_prefix(fault, "metrics-listen");

	struct metrics_listener *listener = malloc(sizeof(*listener));
	unsigned int flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;

	if (!listener)
		return fault_out_of_memory(fault);
	address_format(&address, text);
	listener->http =
		MHD_start_daemon(address.ss_family == AF_INET6 ? flags | MHD_USE_DUAL_STACK : flags,
				 portal->port, NULL, NULL, answer, daemon, MHD_OPTION_SOCK_ADDR,
				 &address, MHD_OPTION_CONNECTION_LIMIT, CLIENTS_MAX,
				 MHD_OPTION_CONNECTION_TIMEOUT, SILENCE_SECONDS, MHD_OPTION_END);
	if (!listener->http) {
		free(listener);
		return fault_set(
			fault, FAULT_HOST,
			"cannot listen for metrics on %s; give metrics-listen an address of "
			"this host, and a free port above 1023",
			text);
	}
	log_line(address_is_loopback(&address) ? LOG_LEVEL_INFO : LOG_LEVEL_WARNING, NULL,
		 "anyone who can reach http://%s/metrics can read it", text);
	*result = listener;
	return 0;
}

void metrics_listener_free(struct metrics_listener *listener)
{
	if (listener)
		MHD_stop_daemon(listener->http);
	free(listener);
}
