/* Finding out from discovery why a target would not have us. */
#include "refusal.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* LIO disconnects as soon as it has posted a refusal, which Soft-RoCE then never sends. */
static bool is_hangup(const struct fault *fault)
{
	return fault->detail == FAULT_PEER_CLOSED_AT_LOGIN;
}

bool refusal_is_unclear(const struct fault *fault)
{
	return fault->kind == FAULT_NOT_FOUND || is_hangup(fault);
}

/* The name itself, else one in other capitals, else a near one, else NULL. */
static const char *find_meant_target(const struct discovery_result *result, const char *typed)
{
	struct suggestion suggestion = { .typed = typed };
	const char *meant = NULL;

	for (size_t i = 0; i < result->count; i++) {
		const char *name = result->targets[i].name;

		if (strcmp(name, typed) == 0)
			return name;
		if (strcasecmp(name, typed) == 0)
			meant = name;
		suggestion_consider(&suggestion, name);
	}
	return meant || !suggestion_is_likely(&suggestion) ? meant : suggestion.nearest;
}

static void explain_listed(const struct iscsi_settings *iscsi, struct fault *fault)
{
	if (!is_hangup(fault))
		return;
	fault_set(
		fault, FAULT_ACCESS,
		"the portal lists the target but hangs up on our login, as it does when its access "
		"list refuses the initiator %s; add that name to the list, or see the target's log",
		iscsi->initiator_name);
}

/* @meant may be NULL. */
static void explain_unlisted(const struct attach_options *options, const char *meant,
			     struct fault *fault)
{
	const struct target_options *target = &options->volume.target;
	const char *typed = target->iscsi.target_name;
	char url[URL_TEXT_SIZE];

	if (is_hangup(fault))
		fault_set(fault, FAULT_NOT_FOUND,
			  "no such target as %s is listed, and the portal hangs up on a login to "
			  "it; check the name with 'iser-attach discover', and that its access "
			  "list has %s",
			  typed, target->iscsi.initiator_name);
	if (!meant)
		return;
	url_format(target->iscsi.transport, &target->portals[0], meant,
		   options->has_lun ? (int64_t)options->volume.lun : URL_NO_LUN, url);
	if (strcasecmp(meant, typed) == 0)
		fault_set(fault, FAULT_NOT_FOUND,
			  "no target is called %s, but one differs only in capitals; use %s", typed,
			  url);
	else
		fault_append(fault, "; the nearest that the portal lists is %s", url);
}

int explain_refusal(struct engine *engine, const struct attach_options *options,
		    struct fault *fault)
{
	const struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	struct target_options asked = options->volume.target;
	struct discovery_result result;
	struct fault ignored;

	asked.iscsi.target_name[0] = '\0';
	if (!iscsi->target_name[0] || !refusal_is_unclear(fault) ||
	    engine_discover(engine, &asked, &result, &ignored))
		return fault_copy(fault, fault);
	const char *meant = find_meant_target(&result, iscsi->target_name);

	if (meant && strcmp(meant, iscsi->target_name) == 0)
		explain_listed(iscsi, fault);
	else
		explain_unlisted(options, meant, fault);
	free(result.targets);
	return fault_copy(fault, fault);
}
