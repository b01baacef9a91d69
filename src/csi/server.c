/* Unary calls through gRPC's core library: one thread accepts them, and each gets another. */
#include "server.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/list.h"
#include "base/text.h"
#include "methods.h"

/* A kubelet with a hundred pods may stage all of their volumes at once. */
#define CALLS_MAX 512
#define REQUEST_BYTES_MAX (256 * 1024)
#define PEER_PATIENCE_SECONDS 30

struct server {
	const struct driver *driver;
	grpc_server *grpc;
	grpc_completion_queue *arrivals;
	atomic_uint calls;
};

struct exchange {
	struct server *server;
	grpc_completion_queue *queue;
	grpc_call *call;
	grpc_call_details details;
	grpc_metadata_array metadata;
};

static bool run_batch(struct exchange *exchange, const grpc_op *operations, size_t count)
{
	gpr_timespec deadline =
		gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
			     gpr_time_from_seconds(PEER_PATIENCE_SECONDS, GPR_TIMESPAN));

	if (grpc_call_start_batch(exchange->call, operations, count, exchange, NULL) !=
	    GRPC_CALL_OK)
		return false;

	grpc_event event = grpc_completion_queue_pluck(exchange->queue, exchange, deadline, NULL);

	if (event.type == GRPC_QUEUE_TIMEOUT) {
		grpc_call_cancel(exchange->call, NULL);
		event = grpc_completion_queue_pluck(exchange->queue, exchange,
						    gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
	}
	return event.success;
}

static bool receive(struct exchange *exchange, grpc_slice *bytes)
{
	grpc_byte_buffer *buffer = NULL;
	const grpc_op operation = { GRPC_OP_RECV_MESSAGE, .data.recv_message = { &buffer } };
	grpc_byte_buffer_reader reader;
	bool has_message = run_batch(exchange, &operation, 1) && buffer &&
			   grpc_byte_buffer_reader_init(&reader, buffer);

	if (has_message) {
		*bytes = grpc_byte_buffer_reader_readall(&reader);
		grpc_byte_buffer_reader_destroy(&reader);
	}
	grpc_byte_buffer_destroy(buffer);
	return has_message;
}

/* Frees @exchange. @reply counts only with GRPC_STATUS_OK. */
static void answer(struct exchange *exchange, grpc_status_code code, const char *text,
		   const ProtobufCMessage *reply)
{
	grpc_slice details = grpc_slice_from_copied_string(code ? text : "");
	grpc_slice bytes = grpc_slice_malloc(code ? 0 : protobuf_c_message_get_packed_size(reply));
	int was_cancelled;

	if (!code)
		protobuf_c_message_pack(reply, GRPC_SLICE_START_PTR(bytes));

	grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&bytes, 1);
	const grpc_op operations[] = {
		{ .op = GRPC_OP_SEND_INITIAL_METADATA },
		{ GRPC_OP_SEND_STATUS_FROM_SERVER,
		  .data.send_status_from_server = { .status = code, .status_details = &details } },
		{ GRPC_OP_RECV_CLOSE_ON_SERVER, .data.recv_close_on_server = { &was_cancelled } },
		{ GRPC_OP_SEND_MESSAGE, .data.send_message = { buffer } },
	};

	run_batch(exchange, operations, ARRAY_LENGTH(operations) - (code != GRPC_STATUS_OK));
	grpc_byte_buffer_destroy(buffer);
	grpc_slice_unref(bytes);
	grpc_slice_unref(details);
	grpc_call_unref(exchange->call);
	grpc_call_details_destroy(&exchange->details);
	grpc_metadata_array_destroy(&exchange->metadata);
	grpc_completion_queue_shutdown(exchange->queue);
	grpc_completion_queue_destroy(exchange->queue);
	exchange->server->calls--;
	free(exchange);
}

/* The work outlasts the caller's deadline, and the retry then finds it done. */
static void *serve(void *argument)
{
	struct exchange *exchange = argument;
	grpc_slice method = exchange->details.method, bytes = grpc_empty_slice();
	ProtobufCMessage *reply = NULL;
	grpc_status_code code;
	struct call call;

	call_init(&call, exchange->server->driver);
	if (receive(exchange, &bytes))
		code = methods_dispatch(&call,
					call_text(&call, "%.*s", (int)GRPC_SLICE_LENGTH(method),
						  (const char *)GRPC_SLICE_START_PTR(method)),
					GRPC_SLICE_START_PTR(bytes), GRPC_SLICE_LENGTH(bytes),
					&reply);
	else
		code = call_fail(&call, GRPC_STATUS_INVALID_ARGUMENT, "the call has no request");
	grpc_slice_unref(bytes);
	answer(exchange, code, call.fault.text, reply);
	call_release(&call);
	return NULL;
}

static void *accept_calls(void *argument)
{
	struct server *server = argument;

	for (;;) {
		struct exchange *exchange = calloc(1, sizeof(*exchange));
		pthread_t thread;

		if (!exchange)
			abort();
		exchange->server = server;
		exchange->queue = grpc_completion_queue_create_for_pluck(NULL);
		grpc_call_details_init(&exchange->details);
		grpc_metadata_array_init(&exchange->metadata);
		/* Either fails only once the server has been shut down, which it never is. */
		if (grpc_server_request_call(server->grpc, &exchange->call, &exchange->details,
					     &exchange->metadata, exchange->queue, server->arrivals,
					     exchange) != GRPC_CALL_OK ||
		    !grpc_completion_queue_next(server->arrivals,
						gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL)
			     .success)
			abort();
		if (++server->calls > CALLS_MAX || pthread_create(&thread, NULL, serve, exchange))
			answer(exchange, GRPC_STATUS_UNAVAILABLE, "too many calls are under way",
			       NULL);
		else
			pthread_detach(thread);
	}
	return NULL;
}

static int listen_on(grpc_server *grpc, const char *path, struct fault *fault)
{
	char address[sizeof("unix:") - 1 + sizeof((struct sockaddr_un){ 0 }.sun_path)];

	if (!text_format(address, sizeof(address), "unix:%s", path))
		return fault_set(fault, FAULT_USAGE,
				 "%s is too long for a socket; choose a shorter path", path);

	grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
	/* Whoever can connect can mount any LUN anywhere. */
	mode_t mask = umask(0077);
	bool is_listening = grpc_server_add_http2_port(grpc, address, credentials);

	umask(mask);
	grpc_server_credentials_release(credentials);
	return is_listening ? 0
			    : fault_set(fault, FAULT_HOST,
					"cannot listen on %s; check that its directory exists and "
					"can be written",
					path);
}

int server_start(const struct driver *driver, const char *const *sockets, struct fault *fault)
{
	static struct server server;
	grpc_arg limit = { GRPC_ARG_INTEGER, GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH,
			   .value.integer = REQUEST_BYTES_MAX };
	pthread_t thread;

	grpc_init();
	server.driver = driver;
	server.grpc = grpc_server_create(&(grpc_channel_args){ 1, &limit }, NULL);
	server.arrivals = grpc_completion_queue_create_for_next(NULL);
	grpc_server_register_completion_queue(server.grpc, server.arrivals, NULL);
	for (; *sockets; sockets++)
		if (listen_on(server.grpc, *sockets, fault))
			return fault_copy(fault, fault);
	grpc_server_start(server.grpc);
	return pthread_create(&thread, NULL, accept_calls, &server) ? fault_out_of_memory(fault)
								    : 0;
}
