/* The events command. */
#include <stdio.h>

#include "commands.h"
#include "control/client.h"
#include "output.h"
#include "request.h"

static bool print_event(void *context, json_t *event)
{
	const struct invocation *invocation = context;

	if (invocation->json)
		return print_json_line(event);
	print_line("%s  %s  %s: %s", field_text(event, "time"), field_text(event, "volume"),
		   field_text(event, "kind"), field_text(event, "message"));
	return fflush(stdout) == 0;
}

static int follow(struct invocation *invocation, const char *volume, struct fault *fault)
{
	json_t *request = json_pack("{ss sb}", "command", "events", "follow", true);
	int error = volume ? request_name_volume(request, volume, fault) : 0;

	if (error) {
		json_decref(request);
		return error;
	}
	error = control_stream(request, CONTROL_START_IF_NEEDED, print_event, invocation, fault);
	if (error != CONTROL_NOT_RUNNING)
		return error;
	if (volume)
		return request_no_such_volume(volume, fault);
	print_note("the daemon is not running, so there is nothing to follow");
	return 0;
}

static int run_events(struct invocation *invocation, struct fault *fault)
{
	const char *volume = invocation->operands[0];
	json_t *events;

	if (invocation_flag(invocation, "follow"))
		return follow(invocation, volume, fault);
	int error = request_send(json_pack("{ss}", "command", "events"), volume, &events, fault);

	if (error || invocation->json)
		return error ? error : command_print_json(events, fault);
	for (size_t i = 0; i < json_array_size(events); i++)
		print_event(invocation, json_array_get(events, i));
	json_decref(events);
	return 0;
}

const struct command command_events = {
	.name = "events",
	.operands = "[VOLUME]",
	.summary = "Show changes of state, path, size and reservation",
	.examples = "iser-attach events db --follow",
	.operands_max = 1,
	.flags =
		(const struct command_flag[]){
			{ .name = "follow",
			  .help = "Go on printing events as they happen; with --json, one a "
				  "line." },
			{ 0 },
		},
	.has_json = true,
	.run = run_events,
};
