/* A target's refusal of a login, in words (RFC 7143, section 11.13.5). */
#include "login_status.h"

#include <string.h>

#include "iscsi/pdu.h"

static const char *describe(unsigned int status)
{
	switch (status) {
	case ISCSI_LOGIN_UNSUPPORTED_VERSION:
		return "the target does not speak the standard version of iSCSI; update it";
	case ISCSI_LOGIN_TOO_MANY_CONNECTIONS:
		return "the target allows no more connections; lower --connections or --queues, or "
		       "raise its limit";
	case ISCSI_LOGIN_MISSING_PARAMETER:
		return "the target missed a parameter in our login; its log should say which";
	case ISCSI_LOGIN_UNSUPPORTED_SESSION_TYPE:
		return "the target does not offer this kind of session on this portal; if this is "
		       "discovery, give the target's full URL instead";
	case ISCSI_LOGIN_OUT_OF_RESOURCES:
		return "the target is out of resources; end other sessions, or try again later";
	default:
		return status >= ISCSI_LOGIN_TARGET_ERROR
			       ? "the target had an error of its own during login; see its log"
			       : "the target refused the login; its log should say why";
	}
}

void login_status_explain(unsigned int status, const struct iscsi_settings *settings,
			  struct fault *fault)
{
	switch (status) {
	case ISCSI_LOGIN_FORBIDDEN:
		fault_set(fault, FAULT_ACCESS,
			  "the target's access list refuses the initiator %s; add that name to the "
			  "list, or give another with --initiator-name",
			  settings->initiator_name);
		break;
	case ISCSI_LOGIN_NOT_FOUND:
		fault_set(
			fault, FAULT_NOT_FOUND,
			"no such target as %s was found here; check the name with `iser-attach "
			"discover`. tgt says the same when its access list refuses us: there, bind "
			"both this host's address and the initiator name %s",
			settings->target_name, settings->initiator_name);
		break;
	case ISCSI_LOGIN_UNAVAILABLE: /* also LIO's answer to a name that it does not know */
		fault_set(
			fault, FAULT_NOT_FOUND,
			"no target called %s is in service here; check the name with `iser-attach "
			"discover`, and that the target and its portal group are enabled",
			settings->target_name);
		break;
	case ISCSI_LOGIN_TARGET_REMOVED:
		fault_set(fault, FAULT_NOT_FOUND,
			  "the target %s has been removed; list the others with `iser-attach "
			  "discover`",
			  settings->target_name);
		break;
	default:
		fault_set(fault, status >= ISCSI_LOGIN_TARGET_ERROR ? FAULT_UNREACHABLE : FAULT_IO,
			  "%s (login status 0x%04x)", describe(status), status);
		if (status == ISCSI_LOGIN_INITIATOR_ERROR &&
		    strpbrk(settings->initiator_name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
			fault_append(fault,
				     ". SCST answers so when the initiator's name has capitals: "
				     "give it in lower case with --initiator-name");
	}
}
