/* Turning what Kubernetes passes on into options. */
#include "parameters.h"

#include <string.h>

#include "base/list.h"

/* None of these names a file, or decides who may write. */
static const char *const attach_keys[] = {
	"ack-timeout",	   "buffers",	    "chap-algorithm",
	"command-timeout", "connections",   "data-digest",
	"discover-paths",  "distinct-disk", "fence-delay",
	"header-digest",   "identity",	    "keys",
	"limit-bandwidth", "limit-iops",    "no-path-timeout",
	"ping-interval",   "ping-timeout",  "poll-depth",
	"portal",	   "protection",    "queue-depth",
	"queues",	   "rdma",	    "tos",
};

static const char *const secret_keys[] = { "chap-user", "chap-secret", "target-chap-user",
					   "target-chap-secret" };

/* The sidecars add these. */
static bool is_kubernetes_key(const char *key)
{
	return strstr(key, ".k8s.io/") || strstr(key, ".kubernetes.io/");
}

static int refuse_key(const char *key, struct fault *fault)
{
	static const char *const own_keys[] = { "backend", "fencing", "format", "frontend" };
	struct suggestion suggestion = { .typed = key };

	if (strstr(key, "chap") || strstr(key, "secret"))
		return fault_set(fault, FAULT_USAGE,
				 "the parameter '%.64s' would be no secret; put it in a Secret",
				 key);
	if (!strcasecmp(key, "fstype"))
		return fault_set(fault, FAULT_USAGE,
				 "the parameter '%.64s' is unknown; use csi.storage.k8s.io/fstype",
				 key);
	for (size_t i = 0; i < ARRAY_LENGTH(attach_keys); i++)
		suggestion_consider(&suggestion, attach_keys[i]);
	for (size_t i = 0; i < ARRAY_LENGTH(own_keys); i++)
		suggestion_consider(&suggestion, own_keys[i]);
	fault_set(fault, FAULT_USAGE, "the parameter '%.64s' is unknown", key);
	return suggestion_is_likely(&suggestion)
		       ? fault_append(fault, "; did you mean %s?", suggestion.nearest)
		       : fault_append(fault, "; iser-attach-csi(8) lists them");
}

static int refuse_value(const char *key, const char *value, const char *choices,
			struct fault *fault)
{
	return fault_set(fault, FAULT_USAGE, "%s: '%.64s' is not %s", key, value, choices);
}

static int set(struct parameters *parameters, const char *key, const char *value,
	       struct fault *fault)
{
	if (is_kubernetes_key(key) || !strcmp(key, "backend"))
		return 0;
	if (!strcmp(key, "format"))
		return formatting_parse(value, &parameters->formatting, fault);
	if (!strcmp(key, "fencing")) {
		parameters->fences_strictly = !strcmp(value, "strict");
		return parameters->fences_strictly || !strcmp(value, "best-effort")
			       ? 0
			       : refuse_value(key, value, "strict or best-effort", fault);
	}
	if (!strcmp(key, "frontend"))
		return !strcmp(value, "nbd") || !strcmp(value, "ublk")
			       ? attach_options_set(&parameters->attach, value, NULL, fault)
			       : refuse_value(key, value, "nbd or ublk", fault);
	for (size_t i = 0; i < ARRAY_LENGTH(attach_keys); i++)
		if (!strcmp(key, attach_keys[i]))
			return attach_options_set(&parameters->attach, key, value, fault);
	return refuse_key(key, fault);
}

grpc_status_code parameters_read(struct call *call, struct pairs pairs, struct parameters **result)
{
	struct parameters *parameters = *result = call_allocate(call, sizeof(*parameters));

	attach_options_init(&parameters->attach);
	parameters->formatting = FORMAT_STRICT;
	parameters->fences_strictly = true;
	for (size_t i = 0; i < pairs.count; i++)
		if (set(parameters, pairs.items[i]->key, pairs.items[i]->value, &call->fault))
			return call_pass_on_fault(call);
	return GRPC_STATUS_OK;
}

/* A back end's new disk is zeros, so samples are enough to show that it has been used since. */
json_t *parameters_to_keep(struct call *call, struct pairs pairs, bool is_copy)
{
	json_t *kept = call_keep(call, json_pack("{ss}", "format", is_copy ? "strict" : "auto"));

	for (size_t i = 0; i < pairs.count; i++)
		if (!is_kubernetes_key(pairs.items[i]->key))
			json_object_set_new(kept, pairs.items[i]->key,
					    json_string(pairs.items[i]->value));
	return kept;
}

int url_check_public(const char *text, struct url *url, struct fault *fault)
{
	if (url_parse(text, url, fault))
		return fault_copy(fault, fault);
	if (!strpbrk(text, "@?"))
		return 0;
	return fault_set(fault, FAULT_USAGE,
			 "the URL has credentials or options; put CHAP in a Secret, and the rest "
			 "in parameters");
}

/* `kubectl create secret --from-file` and `echo | base64` keep the line's end. */
static int set_secrets(struct call *call, struct attach_options *options, struct pairs secrets)
{
	int error = 0;

	for (size_t i = 0; !error && i < ARRAY_LENGTH(secret_keys); i++) {
		const char *given = pairs_get(secrets, secret_keys[i]);
		size_t length = strlen(given);

		while (length && strchr("\r\n", given[length - 1]))
			length--;
		if (length)
			error = attach_options_set(
				options, secret_keys[i],
				memcpy(call_allocate(call, length + 1), given, length),
				&call->fault);
	}
	return error;
}

grpc_status_code parameters_finish(struct call *call, struct attach_options *options,
				   const char *url, const char *portals, const char *serial,
				   const char *initiator_name, struct pairs secrets)
{
	struct fault *fault = &call->fault;
	struct directories directories;
	struct url parsed;

	if (url_check_public(url, &parsed, fault) ||
	    attach_options_set(options, "url", url, fault) ||
	    (*portals && attach_options_set(options, "portal", portals, fault)) ||
	    (*serial && !*options->identity &&
	     attach_options_set(options, "identity", serial, fault)) ||
	    attach_options_set(options, "initiator-name", initiator_name, fault) ||
	    set_secrets(call, options, secrets) || directories_find(&directories, fault) ||
	    attach_options_finish(options, &directories, fault))
		return call_pass_on_fault(call);
	return options->has_lun
		       ? GRPC_STATUS_OK
		       : call_fail(call, GRPC_STATUS_INVALID_ARGUMENT, "the URL has no LUN");
}
