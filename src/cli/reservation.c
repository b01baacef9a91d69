/* The reservation command. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "invocation.h"
#include "output.h"
#include "refusal.h"

#define LOOK_TIMEOUT_MS 10000

struct inquiry {
	const struct invocation *invocation;
	const char *initiator_name; /* the operand, or NULL */
	bool evicts;
	struct attach_options options;
	struct reservation_report report;
	bool has_changed;
};

static json_t *key_text(uint64_t key)
{
	return json_sprintf("0x%016" PRIx64, key);
}

static json_t *describe(const struct inquiry *inquiry)
{
	const struct reservation_report *report = &inquiry->report;
	json_t *registrants = json_array();
	char url[URL_TEXT_SIZE];

	for (const struct registrant *each = report->registrants;
	     each < report->registrants + report->count; each++)
		json_array_append_new(registrants,
				      json_pack("{so ss? si}", "key", key_text(each->key),
						"initiator_name", *each->name ? each->name : NULL,
						"sessions", (int)each->sessions));
	return json_pack("{ss ss ss? so? so? so so*}", "url",
			 attach_options_url(&inquiry->options, url), "state",
			 !report->is_held		 ? "none"
			 : reservation_is_vacant(report) ? "vacant"
							 : "held",
			 "holder", *report->holder.name ? report->holder.name : NULL, "key",
			 report->is_held ? key_text(report->holder.key) : NULL, "type",
			 report->is_held ? json_integer(report->type) : NULL, "registrations",
			 registrants, "changed",
			 inquiry->evicts ? json_boolean(inquiry->has_changed) : NULL);
}

static void print_report(const struct reservation_report *report)
{
	if (!report->is_held)
		print_line("not reserved");
	else if (reservation_is_vacant(report))
		print_line("vacant: no host can write until one attaches with --exclusive");
	else
		print_line("held by %s, key 0x%016" PRIx64, reservation_holder_text(report),
			   report->holder.key);
	for (const struct registrant *each = report->registrants;
	     each < report->registrants + report->count; each++)
		if (!report->is_held || each->key != report->holder.key)
			print_line("also registered: %s, key 0x%016" PRIx64,
				   *each->name ? each->name : "a host with no known name",
				   each->key);
	if (report->is_held && !reservation_is_vacant(report) && !*report->holder.name)
		print_note("this target does not tell names; add an initiator's name to this "
			   "command to see whether the key is that one's");
}

static int act(struct inquiry *inquiry, struct volume *volume, struct fault *fault)
{
	int result = inquiry->evicts ? volume_evict(volume, inquiry->initiator_name, fault) : 0;

	if (result < 0)
		return fault_prefix(fault, "%s may still write", inquiry->initiator_name);
	inquiry->has_changed = result;
	result = volume_read_reservation(volume, LOOK_TIMEOUT_MS, &inquiry->report, fault);
	if (!result && inquiry->initiator_name)
		reservation_report_add_name(&inquiry->report, inquiry->initiator_name);
	return result;
}

/* As a reader, on one session of its own, so that no volume of this host is disturbed. */
static int inquire(struct inquiry *inquiry, struct engine *engine, struct fault *fault)
{
	struct attach_options *options = &inquiry->options;
	const struct volume_hooks hooks = { .check = attach_options_check_identity,
					    .wanted = options };
	struct volume *volume;
	int error = command_select_lun(engine, options, fault);

	access_options_apply(&(struct access_options){ .read_only = true }, &options->volume);
	options->volume.queues = options->volume.target.connections = 1;
	options->volume.target.discover_paths = false;
	if (error || volume_open(engine, &options->volume, &hooks, &volume, fault))
		return explain_refusal(engine, options, fault);
	error = act(inquiry, volume, fault);
	volume_close(volume, VOLUME_RELEASE);
	return error;
}

static int read_operands(struct inquiry *inquiry, struct fault *fault)
{
	const struct invocation *invocation = inquiry->invocation;
	const char *url = invocation->operands[1];

	inquiry->evicts = strcmp(invocation->operands[0], "evict") == 0;
	inquiry->initiator_name = invocation->operands[2];
	if (inquiry->evicts ? !inquiry->initiator_name
			    : strcmp(invocation->operands[0], "show") != 0)
		return fault_set(fault, FAULT_USAGE,
				 "usage: iser-attach reservation show URL, or iser-attach "
				 "reservation evict URL INITIATOR");
	if (inquiry->initiator_name && iscsi_name_check(inquiry->initiator_name, fault))
		return fault_prefix(fault, "the initiator");
	return invocation_options(invocation, url,
				  strchr(url, '/') ? FOR_OWN_PROCESS : FOR_ATTACHED_VOLUME,
				  &inquiry->options, fault);
}

/* Not to evict this host itself: LIO would take its daemon's sessions for the vacant holder's. */
static int start_engine(const struct inquiry *inquiry, struct engine **engine, struct fault *fault)
{
	const struct directories *directories = &inquiry->invocation->directories;
	const struct engine_config config = { directories->state, directories->runtime,
					      .borrows_isids = true };
	const char *our_name = inquiry->options.volume.target.iscsi.initiator_name;
	bool may_take_over = inquiry->evicts && strcasecmp(inquiry->initiator_name, our_name) != 0;

	return engine_new(may_take_over ? &config : NULL, engine, fault);
}

static int run_reservation(struct invocation *invocation, struct fault *fault)
{
	struct inquiry inquiry = { .invocation = invocation };
	struct engine *engine = NULL;
	int error = read_operands(&inquiry, fault);

	if (!error)
		error = start_engine(&inquiry, &engine, fault);
	if (!error)
		error = inquire(&inquiry, engine, fault);
	engine_free(engine);
	if (!error && inquiry.evicts && inquiry.report.is_held &&
	    !reservation_is_vacant(&inquiry.report))
		log_warning(NULL, "%s does not hold the LUN and cannot write; %s keeps it",
			    inquiry.initiator_name, reservation_holder_text(&inquiry.report));
	if (!error && invocation->json)
		error = command_print_json(describe(&inquiry), fault);
	else if (!error)
		print_report(&inquiry.report);
	explicit_bzero(&inquiry, sizeof(inquiry));
	return error;
}

const struct command command_reservation = {
	.name = "reservation",
	.operands = "show|evict URL [INITIATOR]",
	.summary = "Show which host holds a LUN, or evict one",
	.description = "The name of a volume in the configuration may stand for URL. Any host that "
		       "can log in may do either.\n"
		       "Evicting takes away the right of INITIATOR to write, and is safe to "
		       "repeat. Unless a third host holds the LUN, it is left reserved as vacant, "
		       "which keeps every writer out until one attaches with --exclusive.",
	.examples = "iser-attach reservation show \"$URL\"\n"
		    "iser-attach reservation evict \"$URL\" iqn.2026-01.com.example:primary",
	.operands_min = 2,
	.operands_max = 3,
	.option_scopes = OPTION_LOGIN,
	.has_json = true,
	.run = run_reservation,
};
