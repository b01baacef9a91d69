/* Taking connections on the control socket, and serving each on a thread of its own. */
#include "requests.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/threads.h"
#include "commands.h"
#include "control/channel.h"

#define REQUEST_BYTES_MAX (64 * KIB)
#define REQUEST_TIMEOUT_MS 5000

struct client {
	struct daemon *daemon;
	struct channel channel;
};

static void count_out(struct daemon *daemon)
{
	daemon->requests--;
	daemon_wake(daemon);
}

static void serve(struct client *client)
{
	struct request request = { .daemon = client->daemon, .channel = &client->channel };
	struct fault fault;
	int error = channel_receive(&client->channel, REQUEST_BYTES_MAX, REQUEST_TIMEOUT_MS,
				    &request.fields, &fault);

	request.warnings = json_array();
	if (!error)
		error = command_dispatch(&request, &fault);

	json_t *reply =
		error ? channel_error_reply(&fault) : json_pack("{sO}", "result", request.result);

	if (json_array_size(request.warnings))
		json_object_set(reply, "warnings", request.warnings);
	channel_send(&client->channel, reply, REPLY_TIMEOUT_MS);
	json_decref(reply);
	json_decref(request.fields);
	json_decref(request.warnings);
	json_decref(request.result);
}

static void *run_client(void *argument)
{
	struct client *client = argument;
	struct daemon *daemon = client->daemon;

	serve(client);
	channel_close(&client->channel);
	free(client);
	count_out(daemon);
	return NULL;
}

/* On the main thread and without waiting, so that a stranger can hold nothing. */
static void refuse(struct channel *channel, const struct fault *fault)
{
	log_warning(NULL, "refused a request: %s", fault->text);
	channel_refuse(channel, fault);
}

static int start_counted(struct daemon *daemon, void *(*main)(void *), void *argument)
{
	daemon->requests++;

	int error = thread_start_detached("request", main, argument);

	if (error)
		daemon->requests--;
	return error;
}

bool requests_accept(struct daemon *daemon, int listener)
{
	struct channel channel = { .fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC) };
	struct fault fault;

	if (channel.fd < 0)
		return errno == EAGAIN || errno == ECONNABORTED;
	if (!channel_peer_is_trusted(&channel)) {
		fault_set(&fault, FAULT_HOST,
			  "this daemon serves only user %u and root; run this as one of them",
			  geteuid());
		refuse(&channel, &fault);
		return true;
	}

	struct client *client = malloc(sizeof(*client));

	if (client)
		*client = (struct client){ daemon, channel };
	if (client && !start_counted(daemon, run_client, client))
		return true;
	free(client);
	fault_set(&fault, FAULT_HOST, "the daemon is out of memory or threads; raise its limits");
	refuse(&channel, &fault);
	return false;
}

static void *run_reload(void *daemon)
{
	struct request request = { .daemon = daemon };
	struct fault logged;

	serve_reload(&request, &logged);
	json_decref(request.result);
	count_out(daemon);
	return NULL;
}

void requests_reload(struct daemon *daemon)
{
	int error = daemon->requests < 2 * REQUESTS_MAX ? start_counted(daemon, run_reload, daemon)
							: -EBUSY;

	if (error)
		log_error(NULL, "cannot reload: %s", strerror(-error));
}
