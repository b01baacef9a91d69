/*
 * Giving a volume to a node, and taking it away. From its first publication a single-node volume is
 * always reserved: for the node that it is published to, or else as vacant, which no node takes
 * over. So one that is not reserved is shared, and has nobody to evict.
 */
#include "fencing.h"

#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/random.h"
#include "base/text.h"
#include "capability.h"
#include "methods.h"
#include "parameters.h"
#include "values/known_targets.h"
#include "volume/volume.h"

#define LOOK_TIMEOUT_MS 10000
#define BUFFER_BYTES "8M"

struct visit {
	struct engine *engine;
	struct volume *volume;
	struct volume_info info;
	bool has_reservations;
	struct reservation_report report;
};

static const char *join_portals(struct call *call, const json_t *disk)
{
	const json_t *portals = json_object_get(disk, "portals");
	const char *text = "";

	for (size_t i = 0; i < MIN(json_array_size(portals), PATHS_MAX - 1); i++)
		if (json_is_string(json_array_get(portals, i)))
			text = call_text(call, "%s%s%s", text, i ? " " : "",
					 json_string_value(json_array_get(portals, i)));
	return text;
}

static grpc_status_code read_login(struct call *call, const struct backend *backend,
				   const json_t *disk, struct pairs secrets,
				   struct attach_options *options)
{
	json_t *login = json_object_get(backend->settings, "login");
	const char *url = field_text(disk, "url");

	if (json_is_true(json_object_get(backend->settings, "tcp")) && strchr(url, ':'))
		url = call_text(call, "iscsi%s", strchr(url, ':'));
	attach_options_init(options);
	if (attach_options_set(options, "buffers", BUFFER_BYTES, &call->fault) ||
	    (login && attach_options_set_json(options, login, &call->fault)))
		return call_pass_on_fault(call);
	access_options_apply(&(struct access_options){ .read_only = true }, &options->volume);
	options->volume.target.discover_paths = false;
	return parameters_finish(call, options, url, join_portals(call, disk),
				 field_text(disk, "serial"), call->driver->controller_initiator,
				 secrets);
}

/* As a reader, on sessions of its own. End it even on an error. */
static grpc_status_code begin_visit(struct call *call, const struct backend *backend,
				    const json_t *disk, struct pairs secrets, struct visit *visit)
{
	struct attach_options *options = call_allocate(call, sizeof(*options));
	const struct volume_hooks hooks = { .check = attach_options_check_identity,
					    .wanted = options };
	grpc_status_code code = read_login(call, backend, disk, secrets, options);

	*visit = (struct visit){ 0 };
	if (code)
		return code;

	int error = engine_new(&(struct engine_config){ .derives_isids = true }, &visit->engine,
			       &call->fault);

	if (!error)
		error = volume_open(visit->engine, &options->volume, &hooks, &visit->volume,
				    &call->fault);
	if (!error) {
		volume_get_info(visit->volume, &visit->info);
		error = volume_read_reservation(visit->volume, LOOK_TIMEOUT_MS, &visit->report,
						&call->fault);
		visit->has_reservations = !error;
	}
	if (!error || (visit->volume && error == -EOPNOTSUPP))
		return GRPC_STATUS_OK;
	fault_prefix(&call->fault, "the controller, as %s", call->driver->controller_initiator);
	return call_pass_on_fault(call);
}

static void end_visit(struct visit *visit)
{
	volume_close(visit->volume, VOLUME_RELEASE);
	engine_free(visit->engine);
}

grpc_status_code fencing_measure(struct call *call, const struct backend *backend,
				 const json_t *disk, struct pairs secrets, int64_t *size_bytes)
{
	struct visit visit;
	grpc_status_code code = begin_visit(call, backend, disk, secrets, &visit);

	*size_bytes = (int64_t)visit.info.size_bytes;
	end_visit(&visit);
	return code;
}

const char *fencing_find_node(const struct call *call, const json_t *disk, const char *except)
{
	const json_t *initiators = json_object_get(disk, "initiators");

	for (size_t i = 0; i < json_array_size(initiators); i++) {
		const char *name = json_string_value(json_array_get(initiators, i));

		if (name && strcasecmp(name, except) != 0 &&
		    strcasecmp(name, call->driver->controller_initiator) != 0)
			return name;
	}
	return NULL;
}

static bool is_node(struct call *call, const char *id)
{
	return !iscsi_name_check(id, &call->fault) && !iscsi_name_oddity(id) &&
	       strcmp(id, call->driver->controller_initiator) != 0;
}

static grpc_status_code set_access(struct call *call, const struct stored_object *object,
				   const char *initiator, bool allows, json_t **disk)
{
	if (backend_is_static(&object->backend) ||
	    (allows && list_has_text(json_object_get(*disk, "initiators"), initiator)))
		return GRPC_STATUS_OK;

	grpc_status_code code =
		backend_ask(call, &object->backend,
			    json_pack("{ss ss ss}", "command", allows ? "allow" : "deny", "name",
				      object->name, "initiator", initiator),
			    disk);

	if (!code && list_has_text(json_object_get(*disk, "initiators"), initiator) != allows)
		return call_fail(call, GRPC_STATUS_UNAVAILABLE,
				 "back end %s did not change the access list for %s",
				 object->backend.name, initiator);
	return code;
}

/* The call may be repeated, and the target may have done it all the same. */
static grpc_status_code confirm(struct call *call, int result)
{
	if (result >= 0)
		return GRPC_STATUS_OK;
	fault_prefix(&call->fault, "the target has not confirmed who may write");
	return GRPC_STATUS_UNAVAILABLE;
}

static bool is_held_for(const struct reservation_report *report, const char *node)
{
	return report->is_held &&
	       reservation_keys_share_a_name(report->holder.key, reservation_key_of(node));
}

static grpc_status_code check_exclusive(struct call *call, struct visit *visit, const char *node,
					bool is_strict)
{
	struct reservation_report *report = &visit->report;

	if (is_strict && !visit->has_reservations)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "the target has no persistent reservations, so a lost node cannot "
				 "be fenced" FENCING_OPT_OUT);
	if (is_strict && !disk_fencing_traits(&visit->info).login_drains)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "this kind of target (%s %s) is not known to fence for "
				 "certain" FENCING_OPT_OUT,
				 visit->info.vendor, visit->info.model);
	if (!report->is_held || reservation_is_vacant(report) || is_held_for(report, node))
		return GRPC_STATUS_OK;
	if (!strcasecmp(report->holder.name, call->driver->controller_initiator))
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "it is published to another node");
	return call_fail(
		call, GRPC_STATUS_FAILED_PRECONDITION,
		"the LUN is reserved by %s; it must be unpublished or detached there first",
		reservation_holder_text(report));
}

static grpc_status_code check_disk(struct call *call, struct visit *visit,
				   const struct parameters *parameters, enum access access,
				   const char *node)
{
	if (attach_options_check_identity(&parameters->attach, &visit->info, &call->fault))
		return call_pass_on_fault(call);
	if (access == ACCESS_EXCLUSIVE)
		return check_exclusive(call, visit, node, parameters->fences_strictly);
	if (access == ACCESS_SHARED && visit->report.is_held)
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "the LUN is reserved (%s), as for a single-node volume; release "
				 "it before it is shared",
				 reservation_holder_text(&visit->report));
	return GRPC_STATUS_OK;
}

bool fencing_is_name_of(const char *initiator, const char *node)
{
	size_t length = strlen(node);

	return initiator && !strncasecmp(initiator, node, length) &&
	       (!initiator[length] || text_starts_with(initiator + length, PUBLICATION_INFIX));
}

/*
 * A shared volume has no reservation to tell one publication from the next. So each has an
 * initiator name of its own, or a hung node's old writes would land when it was given the volume
 * again.
 */
static const char *name_publication(struct call *call, const json_t *disk, const char *node)
{
	const json_t *initiators = json_object_get(disk, "initiators");
	uint64_t number;

	for (size_t i = 0; i < json_array_size(initiators); i++)
		if (fencing_is_name_of(json_string_value(json_array_get(initiators, i)), node))
			return json_string_value(json_array_get(initiators, i));
	random_fill(&number, sizeof(number));
	return call_text(call, "%s" PUBLICATION_INFIX "%016jx", node, (uintmax_t)number);
}

grpc_status_code csi_grant_volume(struct call *call, const void *message, void *reply)
{
	const Csi__GrantRequest *request = message;
	const char *node = request->node_id, *other;
	Csi__GrantReply *result = reply;
	struct parameters *parameters;
	struct stored_object object;
	struct usage usage;
	struct visit visit;
	grpc_status_code code;
	json_t *disk;

	if ((code = capability_read(call, request->volume_capability, &usage)) ||
	    (code = parameters_read(call, PAIRS(request, volume_context), &parameters)) ||
	    (code = backend_find_disk(call, request->volume_id, &object, &disk)))
		return code;
	if (!is_node(call, node))
		return call_fail(call, GRPC_STATUS_NOT_FOUND, "no node has the ID '%.256s'", node);
	if (usage.is_single_node && (other = fencing_find_node(call, disk, node)))
		return call_fail(call, GRPC_STATUS_FAILED_PRECONDITION, "it is published to %s",
				 other);
	/* It stays on the list, since LIO drops the registrations of one that leaves. */
	if ((code = set_access(call, &object, call->driver->controller_initiator, true, &disk)))
		return code;

	const char *initiator = usage.access == ACCESS_SHARED && !backend_is_static(&object.backend)
					? name_publication(call, disk, node)
					: node;

	code = begin_visit(call, &object.backend, disk, PAIRS(request, secrets), &visit);
	if (!code)
		code = check_disk(call, &visit, parameters, usage.access, node);
	/* First, since only a node that is on the list is ever evicted. */
	if (!code)
		code = set_access(call, &object, initiator, true, &disk);
	if (!code && usage.access == ACCESS_EXCLUSIVE && visit.has_reservations &&
	    !is_held_for(&visit.report, node))
		code = confirm(call, volume_reserve_for(visit.volume, node, &call->fault));
	end_visit(&visit);
	if (code)
		return code;

	/* Kubernetes may tell the node another access mode of the volume's than it told us. */
	json_t *context =
		json_pack("{ss ss ss ss ss}", "initiator", initiator, "url",
			  field_text(disk, "url"), "portals", join_portals(call, disk), "serial",
			  visit.info.identity.serial, "access", access_name(usage.access));

	result->publish_context =
		pairs_from_json(call, call_keep(call, context), &result->n_publish_context);
	return GRPC_STATUS_OK;
}

/* With no @node, whichever holds it. */
static grpc_status_code cut_off(struct call *call, const struct stored_object *object,
				const json_t *disk, const char *node, struct pairs secrets)
{
	struct visit visit;
	grpc_status_code code = begin_visit(call, &object->backend, disk, secrets, &visit);
	const struct reservation_report *report = &visit.report;

	if (!*node)
		node = report->holder.name;
	if (!code && report->is_held && *node)
		code = confirm(call, volume_evict(visit.volume, node, &call->fault));
	else if (!code && report->is_held && !reservation_is_vacant(report))
		code = call_fail(call, GRPC_STATUS_FAILED_PRECONDITION,
				 "the target does not say who holds the LUN; name the node");
	end_visit(&visit);
	/* That the controller cannot see the LUN does not show that the node cannot. */
	return code == GRPC_STATUS_NOT_FOUND ? GRPC_STATUS_FAILED_PRECONDITION : code;
}

static grpc_status_code revoke_from(struct call *call, const struct stored_object *object,
				    json_t **disk, const char *node, struct pairs secrets)
{
	grpc_status_code code =
		set_access(call, object, call->driver->controller_initiator, true, disk);

	if (!code)
		code = cut_off(call, object, *disk, node, secrets);
	return code ? code : set_access(call, object, node, false, disk);
}

grpc_status_code csi_revoke_volume(struct call *call, const void *message, void *reply)
{
	const Csi__RevokeRequest *request = message;
	struct pairs secrets = PAIRS(request, secrets);
	const char *node = request->node_id;
	struct stored_object object;
	json_t *disk;
	grpc_status_code code = backend_find_disk(call, request->volume_id, &object, &disk);

	if (code)
		return code == GRPC_STATUS_NOT_FOUND ? GRPC_STATUS_OK : code;
	if (backend_is_static(&object.backend))
		return cut_off(call, &object, disk, node, secrets);

	const json_t *initiators = json_object_get(disk, "initiators");
	bool is_listed = false;

	for (size_t i = 0; !code && i < json_array_size(initiators); i++) {
		const char *each = json_string_value(json_array_get(initiators, i));

		if (each && strcasecmp(each, call->driver->controller_initiator) != 0 &&
		    (!*node || fencing_is_name_of(each, node))) {
			is_listed = true;
			code = revoke_from(call, &object, &disk, each, secrets);
		}
	}
	/* One that has left the list was evicted first, but its last writes may not have ended. */
	return is_listed || !is_node(call, node) ? code
						 : set_access(call, &object, node, false, &disk);
}
