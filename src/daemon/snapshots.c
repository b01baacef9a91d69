/* The snapshot command: a conversation, whose snapshot ends with its connection. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "attachment/snapshot.h"
#include "base/log.h"
#include "base/text.h"
#include "commands.h"
#include "control/channel.h"
#include "report.h"
#include "requests.h"
#include "selector.h"

#define CHECK_INTERVAL_MS 250
#define STEP_BYTES_MAX 256
/* Each holds a request open for as long as it lasts, and other commands need some. */
#define SNAPSHOTS_MAX (REQUESTS_MAX / 2)

struct conversation {
	struct request *request;
	char name[VOLUME_NAME_SIZE];
	bool has_failed;
};

static int take_step(struct conversation *conversation, enum snapshot_step step,
		     struct fault *fault)
{
	struct attachment *attachment;
	struct daemon_entry *entry;

	if (registry_pin(conversation->request->daemon, conversation->name, &entry, &attachment,
			 fault))
		return fault_set(fault, FAULT_IO,
				 "the volume was detached, or the daemon is stopping");

	int error = attachment_snapshot_step(attachment, gettid(), step, fault);

	registry_unpin(entry);
	return error;
}

static void announce(struct conversation *conversation, const char *message)
{
	events_add(conversation->request->daemon->events, conversation->name, "snapshot", message);
}

static void check(struct conversation *conversation)
{
	struct fault fault;

	if (conversation->has_failed || !take_step(conversation, SNAPSHOT_CHECK, &fault))
		return;
	conversation->has_failed = true;
	fault_prefix(&fault, "its snapshot has failed");
	log_warning(conversation->name, "%s", fault.text);
	announce(conversation, fault.text);
}

/* Tells the volume's status, and waits for the step called @name. */
static int await_step(struct conversation *conversation, const char *name, struct fault *fault)
{
	struct request *request = conversation->request;
	json_t *volume = NULL, *message = NULL;
	int error =
		report_gather(request->daemon, conversation->name, report_volume, &volume, fault);
	json_t *reply = json_pack("{so?}", "result", volume);

	if (!error && channel_send(request->channel, reply, REPLY_TIMEOUT_MS))
		error = fault_set(fault, FAULT_IO, "the client has gone");
	json_decref(reply);
	if (error)
		return error;
	/* A stop does not wait for this request, and ends the snapshot. */
	request->daemon->idle_requests++;
	daemon_wake(request->daemon);
	while ((error = channel_receive(request->channel, STEP_BYTES_MAX, CHECK_INTERVAL_MS,
					&message, fault)) == -ETIMEDOUT)
		check(conversation);
	request->daemon->idle_requests--;

	const char *step = json_string_value(json_object_get(message, "step"));

	if (!error && (!step || strcmp(step, name) != 0))
		error = fault_set(fault, FAULT_USAGE, "the next \"step\" is \"%s\"", name);
	json_decref(message);
	return error;
}

static int converse(struct conversation *conversation, struct fault *fault)
{
	int error = await_step(conversation, "take", fault);

	if (!error)
		error = take_step(conversation, SNAPSHOT_TAKE, fault);
	if (error)
		return error;
	announce(conversation, "a snapshot was taken");
	error = await_step(conversation, "serve", fault);
	if (!error)
		error = take_step(conversation, SNAPSHOT_SERVE, fault);
	return error ? error : await_step(conversation, "end", fault);
}

static int check_paths(struct request *request, struct fault *fault)
{
	static const char *const keys[] = { "scratch", "socket" };

	for (size_t i = 0; i < ARRAY_LENGTH(keys); i++) {
		const char *path = request_text(request, keys[i]);

		if (path && (*path != '/' || strlen(path) >= PATH_MAX))
			return fault_set(fault, FAULT_USAGE, "\"%s\" must be an absolute path",
					 keys[i]);
	}
	if (json_integer_value(json_object_get(request->fields, "scratch_bytes")) < 0)
		return fault_set(fault, FAULT_USAGE, "\"scratch_bytes\" must not be negative");
	return 0;
}

/* The files are opened before the volume is pinned, since a bad filesystem may hang. */
static int prepare(struct conversation *conversation, struct fault *fault)
{
	struct request *request = conversation->request;
	json_int_t limit = json_integer_value(json_object_get(request->fields, "scratch_bytes"));
	const char *socket = request_text(request, "socket");
	struct scratch_space *scratch;
	struct attachment *attachment;
	struct daemon_entry *entry;
	struct ucred peer = { 0 };
	char directory[PATH_MAX];

	getsockopt(request->channel->fd, SOL_SOCKET, SO_PEERCRED, &peer,
		   &(socklen_t){ sizeof(peer) });
	text_format(directory, sizeof(directory), SNAPSHOT_DIRECTORY_FORMAT,
		    request->daemon->directories->runtime);

	const struct snapshot_request wanted = {
		.holder = gettid(),
		.process = peer.pid,
		.scratch_directory = request_text(request, "scratch"),
		.frontend = socket ? FRONTEND_SOCKET : FRONTEND_FUSE,
		.location = socket ? socket : directory,
	};
	int error = scratch_space_open(wanted.scratch_directory, (uint64_t)limit, &scratch, fault);

	if (error)
		return error;
	error = registry_pin(request->daemon, conversation->name, &entry, &attachment, fault);
	if (error) {
		scratch_space_close(scratch);
		return error;
	}
	error = attachment_snapshot_prepare(attachment, &wanted, scratch, fault);
	registry_unpin(entry);
	return error;
}

static int hold_snapshot(struct request *request, struct fault *fault)
{
	struct conversation conversation = { .request = request };
	struct fault cause;
	int error = check_paths(request, fault);

	if (!error)
		error = selector_resolve_one(request->daemon, request_text(request, "volume"),
					     conversation.name, fault);
	if (error)
		return error;
	if (prepare(&conversation, fault))
		return fault_prefix(fault, "%s", conversation.name);
	error = converse(&conversation, fault);
	if (take_step(&conversation, SNAPSHOT_END, &cause) && !error)
		error = fault_copy(fault, &cause);
	if (error)
		return fault_prefix(fault, "the snapshot of %s has failed", conversation.name);
	announce(&conversation, "its snapshot has ended");
	request->result = json_object();
	return 0;
}

int serve_snapshot(struct request *request, struct fault *fault)
{
	int error = request->daemon->snapshots++ < SNAPSHOTS_MAX
			    ? hold_snapshot(request, fault)
			    : fault_set(fault, FAULT_IN_USE,
					"%d snapshots are in use, which is the limit; wait for one "
					"to end",
					SNAPSHOTS_MAX);

	request->daemon->snapshots--;
	return error;
}
