/* The wait command. */
#include <string.h>
#include <unistd.h>

#include "base/scheduler.h"
#include "base/threads.h"
#include "commands.h"
#include "input/quantity.h"
#include "output.h"
#include "request.h"

#define DEFAULT_TIMEOUT_MS 90000
#define POLL_US 100000

static bool is_usable(const json_t *volume)
{
	const char *state = field_text(volume, "state");

	return *field_text(volume, "path") && (!strcmp(state, "up") || !strcmp(state, "degraded"));
}

static int run_wait(struct invocation *invocation, struct fault *fault)
{
	uint64_t timeout_ms = DEFAULT_TIMEOUT_MS, started_ns = monotonic_ns();
	char waited[QUANTITY_TEXT_SIZE];
	json_t *volume = NULL;
	int error = invocation_duration(invocation, "timeout", &timeout_ms, fault);

	while (!error) {
		bool is_last = (monotonic_ns() - started_ns) / NS_PER_MS >= timeout_ms;

		error = request_send(json_pack("{ss}", "command", "status"),
				     invocation->operands[0], &volume, fault);
		/* Another program may be about to attach it. */
		if (error && fault->kind == FAULT_NOT_FOUND && !is_last)
			error = 0;
		if (error || is_last || is_usable(volume) ||
		    !strcmp(field_text(volume, "reservation"), "lost"))
			break;
		json_decref(volume);
		volume = NULL;
		usleep(POLL_US);
	}
	if (!error && !is_usable(volume))
		error = fault_set(fault, FAULT_IO, "%s is %s, with a timeout of %s: %s",
				  field_text(volume, "name"), field_text(volume, "state"),
				  duration_format(timeout_ms, waited),
				  *field_text(volume, "last_error")
					  ? field_text(volume, "last_error")
					  : "the target has not answered");
	else if (!error && invocation->json)
		error = command_print_json(json_incref(volume), fault);
	else if (!error)
		print_line("%s", field_text(volume, "path"));
	json_decref(volume);
	return error;
}

const struct command command_wait = {
	.name = "wait",
	.operands = "VOLUME",
	.summary = "Wait until a volume is attached and has a path, and print where it is",
	.description = "After the timeout it exits with 1, or with 6 if no such volume has come.",
	.examples = "iser-attach wait db --timeout 30s && mount /dev/iser/db /srv/db",
	.operands_min = 1,
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "timeout",
			  .value_name = "DURATION",
			  .help = "How long to wait. Default: 90s." },
			{ 0 },
		},
	.has_json = true,
	.run = run_wait,
};
