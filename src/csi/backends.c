/* The controller's list of back ends, and which of them an ID or a class means. */
#include <string.h>

#include "backend.h"
#include "base/bytes.h"
#include "base/json_file.h"
#include "base/log.h"
#include "config/options.h"
#include "parameters.h"

#define FORMAT_VERSION 1
#define BACKEND_NAME_MAX 32

bool backend_name_is_valid(const char *name, size_t length_max)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");

	return length && length <= length_max && !name[length] && *name != '-';
}

static bool is_list_of_text(const json_t *list)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		if (!json_is_string(json_array_get(list, i)))
			return false;
	return json_is_array(list);
}

static int check_target(const char *text, json_t *portals, struct fault *fault)
{
	struct portal portal;
	struct url url;

	if (url_check_public(text, &url, fault))
		return fault_prefix(fault, "target");
	if (!*url.iscsi.target_name || url.lun != URL_NO_LUN)
		return fault_set(fault, FAULT_USAGE,
				 "target: give a URL with the target's name and no LUN");
	for (size_t i = 0; i < json_array_size(portals); i++)
		if (url_parse_path(json_string_value(json_array_get(portals, i)), &portal, fault))
			return fault_prefix(fault, "portals");
	return 0;
}

static int check_login(json_t *login, struct fault *fault)
{
	struct attach_options options;
	const char *key;
	json_t *value;

	json_object_foreach(login, key, value) {
		const struct option_info *option = option_find(key);

		if (!option || option->scope != OPTION_LOGIN || option->traits & OPTION_KEY_ONLY ||
		    !strcmp(option->name, "initiator-name") || strstr(key, "chap"))
			return fault_set(fault, FAULT_USAGE,
					 "login: '%.64s' is not an option such as rdma, portal or "
					 "source; CHAP comes from a Secret",
					 key);
	}
	attach_options_init(&options);
	return login && attach_options_set_json(&options, login, fault)
		       ? fault_prefix(fault, "login")
		       : 0;
}

static int check_backend(const char *name, json_t *settings, struct fault *fault)
{
	const char *target = NULL, *socket = NULL;
	json_t *program = NULL, *portals = NULL, *login = NULL;
	json_error_t error;
	int tcp;

	if (!backend_name_is_valid(name, BACKEND_NAME_MAX))
		return fault_set(fault, FAULT_USAGE,
				 "name it with up to %d lower-case letters, digits and hyphens",
				 BACKEND_NAME_MAX);
	if (json_unpack_ex(settings, &error, JSON_STRICT, "{s?s s?s s?o s?o s?o s?b}", "target",
			   &target, "socket", &socket, "program", &program, "portals", &portals,
			   "login", &login, "tcp", &tcp))
		return fault_set(fault, FAULT_USAGE,
				 "%s; its keys are target, portals, socket, program, login and tcp",
				 error.text);
	if (!!target + !!socket + !!program != 1)
		return fault_set(fault, FAULT_USAGE,
				 "give exactly one of target, socket and program");
	if (program && (!is_list_of_text(program) || !json_array_size(program)))
		return fault_set(fault, FAULT_USAGE,
				 "program: give a list of the command and its arguments");
	if (portals && (!is_list_of_text(portals) || !target))
		return fault_set(fault, FAULT_USAGE,
				 "portals: give a list of addresses, and only with target");
	if (login && !json_is_object(login))
		return fault_set(fault, FAULT_USAGE, "login: give an object of options");
	return target && check_target(target, portals, fault) ? fault_copy(fault, fault)
							      : check_login(login, fault);
}

/* One that does not answer may still be starting, and is taken to be able. */
static bool is_able(const json_t *description, const char *ability)
{
	return !description || list_has_text(json_object_get(description, "abilities"), ability);
}

static void note_abilities(struct driver *driver)
{
	struct backend backend;
	struct call call;

	call_init(&call, driver);
	json_object_foreach(driver->backends, backend.name, backend.settings) {
		json_t *description = NULL;

		if (backend_is_static(&backend))
			continue;
		if (backend_describe(&call, &backend, &description))
			log_warning(NULL, "%s", call.fault.text);
		driver->can_create = true;
		driver->can_snapshot |= is_able(description, "snapshot");
		driver->can_clone |= is_able(description, "clone");
	}
	call_release(&call);
}

int backends_load(const char *path, struct driver *driver, struct fault *fault)
{
	json_t *document, *settings;
	const char *name;
	int error = json_file_load(path, MIB, FORMAT_VERSION, &document, fault);

	if (error)
		return error;
	driver->backends = json_incref(json_object_get(document, "backends"));
	json_decref(document);
	if (!json_object_size(driver->backends))
		return fault_set(fault, FAULT_USAGE, "%s has no \"backends\"; add at least one",
				 path);
	json_object_foreach(driver->backends, name, settings)
		if (check_backend(name, settings, fault))
			return fault_prefix(fault, "%s: back end '%.64s'", path, name);
	note_abilities(driver);
	return 0;
}

grpc_status_code backends_resolve(struct call *call, const char *id, struct stored_object *object)
{
	const char *slash = strchr(id, '/');
	char shown[URL_SHOWN_SIZE];

	/* Somebody's static volume, so it must not pass for one that is gone. */
	if (url_has_scheme(id))
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "the handle %s is a URL; list the target as a back end, and use "
				 "BACKEND/LUN",
				 url_show(id, shown));
	if (!slash || !backend_name_is_valid(slash + 1, DISK_NAME_MAX))
		return call_fail(call, GRPC_STATUS_NOT_FOUND,
				 "'%.128s' is not of the form BACKEND/NAME or BACKEND/LUN", id);
	object->name = slash + 1;
	object->backend.name = call_text(call, "%.*s", (int)(slash - id), id);
	object->backend.settings = json_object_get(call->driver->backends, object->backend.name);
	if (!object->backend.settings)
		return call_fail(
			call, GRPC_STATUS_FAILED_PRECONDITION,
			"the controller has no back end named '%.64s'; add it to its configuration",
			object->backend.name);
	return GRPC_STATUS_OK;
}

grpc_status_code backends_choose(struct call *call, const char *name, struct backend *backend)
{
	unsigned int found = 0;
	struct backend each;

	json_object_foreach(call->driver->backends, each.name, each.settings) {
		if (!backend_is_static(&each) && (!*name || !strcmp(name, each.name))) {
			*backend = each;
			found++;
		}
	}
	if (found == 1)
		return GRPC_STATUS_OK;
	if (found)
		return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
				 "several back ends make disks; name one in the parameter backend");
	return call_fail(call, GRPC_STATUS_INVALID_ARGUMENT,
			 "the controller has no back end%s%.64s that makes disks; check the class "
			 "and the controller's configuration",
			 *name ? " " : "", name);
}
