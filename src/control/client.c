/* Requests to the daemon, sent again when a restart cuts them off. */
#include "control/client.h"

#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/loop.h"
#include "config/options.h"
#include "control/channel.h"
#include "launch.h"

#define REPLY_BYTES_MAX (256 * MIB)
#define CONNECT_TIMEOUT_NS (30 * NS_PER_SECOND)
#define REPORT_TIMEOUT_MS 30000
/* A backstop: the daemon bounds each step, but one request can cover thousands of LUNs. */
#define CHANGE_TIMEOUT_MS 900000
#define STEP_TIMEOUT_MS 60000
#define RETRY_PAUSE_US 50000
/* A request that ends the daemon every time is not sent for ever. */
#define ATTEMPTS_MAX 5

static bool is_command(const json_t *request, const char *name)
{
	const char *command = json_string_value(json_object_get(request, "command"));

	return command && !strcmp(command, name);
}

static int timeout_for(const json_t *request)
{
	static const char *const slow[] = { "attach", "detach",	  "reload",	 "path",
					    "set",    "add-path", "remove-path", "rescan" };

	for (size_t i = 0; i < ARRAY_LENGTH(slow); i++)
		if (is_command(request, slow[i]))
			return CHANGE_TIMEOUT_MS;
	return REPORT_TIMEOUT_MS;
}

static int connect_fault(const struct directories *directories, int error, struct fault *fault)
{
	if (error == -EACCES)
		return fault_set(fault, FAULT_HOST,
				 "the daemon in %s belongs to another user; run this as that user "
				 "or as root",
				 directories->runtime);
	return fault_set(fault, FAULT_HOST, "cannot reach the daemon at %s/%s: %s",
			 directories->runtime, CONTROL_SOCKET_NAME, strerror(-error));
}

/* Returns a descriptor or a negative errno. */
static int connect_or_launch(const struct directories *directories, enum control_starting starting,
			     struct fault *fault)
{
	uint64_t deadline_ns = monotonic_ns() + CONNECT_TIMEOUT_NS;

	for (unsigned int round = 0;; round++) {
		int fd = channel_connect(directories->runtime);
		bool absent = fd == -ENOENT || fd == -ECONNREFUSED;

		if (fd >= 0)
			return fd;
		if ((!absent && fd != -EAGAIN) || monotonic_ns() > deadline_ns)
			return connect_fault(directories, fd, fault);
		if (absent && starting != CONTROL_START &&
		    (starting == CONTROL_START_NEVER || !launch_is_needed(directories))) {
			fault_set(fault, FAULT_NOT_FOUND,
				  "no volume is attached, and the daemon is not running");
			return CONTROL_NOT_RUNNING;
		}
		if (round > 0)
			usleep(RETRY_PAUSE_US);

		int error = absent ? launch_daemon(directories, fault) : 0;

		if (error)
			return error;
	}
}

static int send_request(json_t *request, enum control_starting starting, struct channel *channel,
			struct fault *fault)
{
	struct directories directories;
	int error = directories_find(&directories, fault);

	if (error)
		return error;
	*channel = (struct channel){ .fd = connect_or_launch(&directories, starting, fault) };
	if (channel->fd < 0)
		return channel->fd;
	/* Root may direct any user's daemon. Others keep their secrets from an impostor. */
	if (geteuid() && !channel_peer_is_trusted(channel))
		error = connect_fault(&directories, -EACCES, fault);
	/* After any other failure to send, what is read next says why. */
	else if (channel_send(channel, request, REPORT_TIMEOUT_MS) == -ENOMEM)
		error = fault_out_of_memory(fault);
	if (error)
		channel_close(channel);
	return error;
}

static int unpack_reply(json_t *reply, json_t **result, struct fault *fault)
{
	json_t *warning;
	size_t index;

	json_array_foreach(json_object_get(reply, "warnings"), index, warning) {
		if (json_is_string(warning))
			log_warning(NULL, "%s", json_string_value(warning));
	}
	if (channel_reply_is_error(reply, fault))
		return fault_copy(fault, fault);
	if (json_unpack(reply, "{sO}", "result", result))
		return fault_set(fault, FAULT_IO, "the daemon's reply has no result");
	return 0;
}

/* -ECONNRESET means that the daemon went away, perhaps in the middle of a line. */
static int receive_result(struct channel *channel, int timeout_ms, json_t **result,
			  struct fault *fault)
{
	json_t *reply;
	int error = channel_receive(channel, REPLY_BYTES_MAX, timeout_ms, &reply, fault);

	if (error == -ENOMEM)
		return error;
	if (error) {
		fault_set(fault, FAULT_IO, "the daemon %s; see its log",
			  error == -ETIMEDOUT ? "does not answer" : "ended before it answered");
		return error == -ETIMEDOUT ? error : -ECONNRESET;
	}
	error = unpack_reply(reply, result, fault);
	json_decref(reply);
	return error;
}

static int call_once(json_t *request, enum control_starting starting, json_t **result,
		     struct fault *fault)
{
	struct channel channel;
	int error = send_request(request, starting, &channel, fault);

	if (error)
		return error;
	error = receive_result(&channel, timeout_for(request), result, fault);
	channel_close(&channel);
	return error;
}

static int call(json_t *request, enum control_starting starting, json_t **result,
		struct fault *fault)
{
	int error = call_once(request, starting, result, fault);

	for (unsigned int attempt = 1; error == -ECONNRESET && attempt < ATTEMPTS_MAX; attempt++) {
		error = call_once(request, starting, result, fault);
		/* The attempt that was cut off had done the work. */
		if (error && fault->kind == FAULT_NOT_FOUND && is_command(request, "detach")) {
			*result = json_array();
			return 0;
		}
	}
	return error;
}

/* The socket outlives a daemon that is leaving, so this question waits for what follows it. */
static int await_successor(const json_t *leaving, bool expected, struct fault *fault)
{
	json_t *question = json_pack("{ss}", "command", "daemon");
	uint64_t deadline_ns = monotonic_ns() + CONNECT_TIMEOUT_NS;
	int error = question ? 0 : fault_out_of_memory(fault);

	while (!error) {
		json_t *answer = NULL;

		error = call(question, expected ? CONTROL_START : CONTROL_START_NEVER, &answer,
			     fault);

		bool same =
			json_equal(json_object_get(answer, "pid"), json_object_get(leaving, "pid"));

		json_decref(answer);
		if (!same)
			break;
		if (monotonic_ns() > deadline_ns)
			error = fault_set(fault, FAULT_IO, "the daemon does not stop; see its log");
		usleep(RETRY_PAUSE_US);
	}
	json_decref(question);
	return error == CONTROL_NOT_RUNNING ? 0 : error;
}

int control_call(json_t *request, enum control_starting starting, json_t **result,
		 struct fault *fault)
{
	if (!request)
		return fault_out_of_memory(fault);

	json_t *answer = NULL;
	bool restarting = is_command(request, "restart");
	int error = call(request, starting, &answer, fault);

	if (!error && (restarting || is_command(request, "shutdown")))
		error = await_successor(answer, restarting, fault);
	json_decref(request);
	if (!error && result)
		*result = answer;
	else
		json_decref(answer);
	return error;
}

int control_attach(const struct attach_options *options, unsigned int flags, json_t **volumes,
		   struct fault *fault)
{
	/* The daemon gives up the right to load modules. */
	if (!(flags & CONTROL_DRY_RUN))
		frontend_load_module(frontend_traits(options->frontend));
	return control_call(json_pack("{ss so sb so* so*}", "command", "attach", "options",
				      attach_options_to_json(options, OPTIONS_TO_SEND), "persist",
				      flags & CONTROL_PERSIST, "update",
				      control_if_set(flags & CONTROL_UPDATE), "dry_run",
				      control_if_set(flags & CONTROL_DRY_RUN)),
			    flags & CONTROL_NO_START  ? CONTROL_START_NEVER
			    : flags & CONTROL_DRY_RUN ? CONTROL_START_IF_NEEDED
						      : CONTROL_START,
			    volumes, fault);
}

int control_begin(json_t *request, struct channel *channel, struct fault *fault)
{
	int error = send_request(request, CONTROL_START_NEVER, channel, fault);

	if (error)
		return error;

	json_t *result = NULL;

	error = receive_result(channel, STEP_TIMEOUT_MS, &result, fault);
	json_decref(result);
	if (error)
		channel_close(channel);
	return error;
}

int control_continue(struct channel *channel, json_t *message, json_t **result, struct fault *fault)
{
	/* If the daemon has gone, its last reply may still say why. */
	channel_send(channel, message, STEP_TIMEOUT_MS);
	json_decref(message);
	return receive_result(channel, STEP_TIMEOUT_MS, result, fault);
}

static int stream_once(json_t *request, enum control_starting starting,
		       control_item_handler *handler, void *context, struct fault *fault)
{
	struct channel channel;
	int error = send_request(request, starting, &channel, fault);

	if (error)
		return error;
	for (bool more = true; more;) {
		json_t *item = NULL;

		error = receive_result(&channel, CONTROL_NO_TIMEOUT, &item, fault);
		more = !error && handler(context, item);
		json_decref(item);
	}
	channel_close(&channel);
	return error;
}

int control_stream(json_t *request, enum control_starting starting, control_item_handler *handler,
		   void *context, struct fault *fault)
{
	if (!request)
		return fault_out_of_memory(fault);

	int error = stream_once(request, starting, handler, context, fault);

	while (error == -ECONNRESET) {
		usleep(RETRY_PAUSE_US);
		error = stream_once(request, CONTROL_START_NEVER, handler, context, fault);
		if (error == CONTROL_NOT_RUNNING)
			error = 0;
	}
	json_decref(request);
	return error;
}
