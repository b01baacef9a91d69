/* `snapshot`: shows an attached volume as it was at one instant, while one command runs. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../child.h"
#include "../commands.h"
#include "../output.h"
#include "../request.h"
#include "base/bytes.h"
#include "base/log.h"
#include "control/client.h"
#include "freeze.h"

struct taking {
	const struct invocation *invocation;
	char scratch[PATH_MAX], socket[PATH_MAX];
	struct channel channel;
	bool is_open;
	json_t *volume; /* as the daemon last told of it */
	struct filesystems filesystems;
	struct freeze freeze;
};

static int read_arguments(struct taking *taking, json_t **request, struct fault *fault)
{
	const struct invocation *invocation = taking->invocation;
	const char *scratch = invocation_flag(invocation, "scratch");
	const char *socket = invocation_flag(invocation, "socket");
	uint64_t limit = 0;
	int error = invocation_size(invocation, "scratch-size", &limit, fault);

	if (!error && invocation_flag(invocation, "scratch-size") && !limit)
		error = fault_set(fault, FAULT_USAGE,
				  "--scratch-size is 0; give a size, such as 10G");
	if (!error && !scratch)
		error = fault_set(
			fault, FAULT_USAGE,
			"--scratch is missing; give a directory that is not on the volume, "
			"with room for what is overwritten meanwhile");
	if (!error)
		error = path_make_absolute(scratch, taking->scratch, fault);
	if (!error && socket)
		error = path_make_absolute(socket, taking->socket, fault);
	if (error)
		return error;
	*request = json_pack("{ss ss sI ss*}", "command", "snapshot", "scratch", taking->scratch,
			     "scratch_bytes", (json_int_t)limit, "socket",
			     socket ? taking->socket : NULL);
	return *request ? request_name_volume(*request, invocation->operands[0], fault)
			: fault_set(fault, FAULT_USAGE, "a path is not UTF-8; use another");
}

static int step(struct taking *taking, const char *name, struct fault *fault)
{
	json_t *volume = NULL;
	int error =
		control_continue(&taking->channel, json_pack("{ss}", "step", name), &volume, fault);

	if (error == -ECONNRESET)
		fault_set(fault, FAULT_IO,
			  "the snapshot has failed, since the daemon has restarted or stopped");
	if (error)
		return error;
	json_decref(taking->volume);
	taking->volume = volume;
	return 0;
}

static int find_filesystems(struct taking *taking, struct fault *fault)
{
	int error = request_send(json_pack("{ss}", "command", "status"),
				 taking->invocation->operands[0], &taking->volume, fault);

	/* Syncing would wait, and no signal would end that. */
	if (!error && !strcmp(field_text(taking->volume, "state"), "waiting"))
		return fault_set(
			fault, FAULT_IO,
			"the I/O of %s waits for a path or a fence; try again when it is up",
			field_text(taking->volume, "name"));
	if (!error)
		error = filesystems_find(&taking->filesystems, field_text(taking->volume, "path"),
					 fault);
	if (!error && filesystems_hold(&taking->filesystems, taking->scratch))
		return fault_set(fault, FAULT_USAGE,
				 "%s lies on %s itself; give --scratch a directory on another disk",
				 taking->scratch, field_text(taking->volume, "name"));
	return error;
}

/* Most of what is cached is written here, while programs still run, so the freeze is short. */
static void write_back(const struct taking *taking)
{
	const struct filesystems *filesystems = &taking->filesystems;
	int device = open(field_text(taking->volume, "path"), O_RDONLY | O_CLOEXEC);

	for (unsigned int i = 0; i < filesystems->count; i++)
		if (filesystems->each[i].fd >= 0)
			syncfs(filesystems->each[i].fd);
	if (device >= 0) {
		fsync(device);
		close(device);
	}
}

static void tell_how_consistent(const struct taking *taking)
{
	const struct filesystems *filesystems = &taking->filesystems;
	const char *name = field_text(taking->volume, "name");

	if (!filesystems->count)
		log_warning(name,
			    "no filesystem on it is mounted for writing here, so the snapshot is "
			    "only crash-consistent, as after a power cut");
	for (unsigned int i = 0; i < filesystems->count; i++)
		if (taking->freeze.errors[i] && taking->freeze.errors[i] != EBUSY)
			log_warning(name, "cannot freeze %s (%s), so it is only crash-consistent",
				    filesystems->each[i].mountpoint,
				    strerror(taking->freeze.errors[i]));
	if (strcmp(field_text(taking->volume, "reservation"), "held") != 0)
		log_warning(name,
			    "it is not exclusive, so another host's writes would show in the "
			    "snapshot unnoticed; run `iser-attach set %s exclusive=true`",
			    name);
}

static int take(struct taking *taking, struct fault *fault)
{
	struct fault cause;

	write_back(taking);

	int error = freeze_begin(&taking->freeze, &taking->filesystems, fault);

	if (!error)
		error = step(taking, "take", fault);
	if (freeze_end(&taking->freeze, &cause) && !error)
		error = fault_copy(fault, &cause);
	if (!error)
		tell_how_consistent(taking);
	return error;
}

/* No signal ends a process that waits for I/O, so the snapshot has to end first. */
static void end_if_stuck(void *context)
{
	struct taking *taking = context;
	json_t *volume = NULL;
	struct fault ignored;

	if (taking->is_open &&
	    !request_send(json_pack("{ss}", "command", "status"),
			  field_text(taking->volume, "name"), &volume, &ignored) &&
	    !strcmp(field_text(volume, "state"), "waiting")) {
		channel_close(&taking->channel);
		taking->is_open = false;
	}
	json_decref(volume);
}

static int serve_child(struct taking *taking, struct fault *fault)
{
	struct child_watch watch = { .unstick = end_if_stuck, .context = taking };
	int error = step(taking, "serve", fault);

	if (error)
		return error;
	child_block_signals(&watch);

	int status = child_run(&watch, taking->invocation->child,
			       field_text(json_object_get(taking->volume, "snapshot"), "path"));

	error = taking->is_open ? step(taking, "end", fault)
				: fault_set(fault, FAULT_IO, "the snapshot was ended in an outage");
	if (error == -ECONNRESET && *taking->socket)
		unlink(taking->socket);
	if (error && status)
		log_error(NULL, "%s", fault->text);
	return status ? status : error;
}

static int run_snapshot(struct invocation *invocation, struct fault *fault)
{
	struct taking *taking = calloc(1, sizeof(*taking));
	json_t *request = NULL;

	if (!taking)
		return fault_out_of_memory(fault);
	taking->invocation = invocation;

	int result = read_arguments(taking, &request, fault);

	if (!result)
		result = find_filesystems(taking, fault);
	if (!result)
		result = control_begin(request, &taking->channel, fault);
	taking->is_open = !result;
	if (!result)
		result = take(taking, fault);
	filesystems_release(&taking->filesystems);
	if (!result)
		result = serve_child(taking, fault);
	if (taking->is_open)
		channel_close(&taking->channel);
	json_decref(taking->volume);
	json_decref(request);
	free(taking);
	return result;
}

const struct command command_snapshot = {
	.name = "snapshot",
	.operands = "VOLUME -- COMMAND...",
	.summary = "Run a command on a snapshot of a volume that is in use",
	.description = "The volume's filesystems are frozen for a moment. Each {} in the command "
		       "then becomes the path of a read-only file, which is the same each time, "
		       "and is also in ISER_ATTACH_PATH. Blocks are saved in the scratch directory "
		       "before they are first overwritten.\n"
		       "The exit status is the command's, or 1 if that succeeded and the snapshot "
		       "failed. The volume itself sees no error in any case.",
	.examples = "iser-attach snapshot db --scratch /var/tmp -- restic backup {}",
	.operands_min = 1,
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "scratch",
			  .value_name = "DIR",
			  .help = "Where old contents are kept. Not on the volume itself." },
			{ .name = "scratch-size",
			  .value_name = "SIZE",
			  .help = "The most to keep there. Default: 90% of what is free." },
			{ .name = "socket",
			  .value_name = "PATH",
			  .help = "Serve it on this NBD socket, and not as a file." },
			{ 0 },
		},
	.takes_child = true,
	.run = run_snapshot,
};
