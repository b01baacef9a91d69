/* Checking each request, running one at a time for each volume, and shaping the replies. */
#include "api.h"

#include <pthread.h>
#include <string.h>

#include "base/list.h"
#include "base/log.h"
#include "base/threads.h"
#include "filesystem/mounts.h"
#include "input/url.h"
#include "volumes.h"

#define USER_BYTES_MAX 256
#define TURN_WAIT_MS 100000

struct turn {
	struct list node;
	const char *name;
};

static pthread_mutex_t turns_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
static struct list turns = { &turns, &turns };

static bool is_busy(const char *name)
{
	list_for_each(node, &turns) {
		if (!strcmp(container_of(node, struct turn, node)->name, name))
			return true;
	}
	return false;
}

/* A volume whose target is down holds up no other volume. */
static int run_in_turn(const struct volume_call *call,
		       int (*change)(const struct volume_call *, struct fault *),
		       struct fault *fault)
{
	struct turn turn = { .name = call->name };
	uint64_t deadline_ns = deadline_in(TURN_WAIT_MS);
	bool in_time = true;

	pthread_mutex_lock(&turns_lock);
	while (in_time && is_busy(call->name))
		in_time = condition_wait(&turn_ended, &turns_lock, deadline_ns);
	if (in_time)
		list_append(&turns, &turn.node);
	pthread_mutex_unlock(&turns_lock);
	if (!in_time)
		return fault_set(fault, FAULT_IN_USE,
				 "an earlier request for it has not ended; see iser-attach status");

	int error = change(call, fault);

	pthread_mutex_lock(&turns_lock);
	list_remove(&turn.node);
	pthread_cond_broadcast(&turn_ended);
	pthread_mutex_unlock(&turns_lock);
	return error;
}

static json_t *mountpoint(const struct directories *directories, const char *name)
{
	char path[PATH_MAX];

	plugin_volume_directory(directories, name, path);
	return json_string(filesystem_is_mounted(path) ? path : "");
}

/* Each of these returns NULL on a failure. One that sets no fault ran out of memory. */

static json_t *reply_done(const struct volume_call *call, struct fault *fault)
{
	return json_pack("{ss}", "Err", "");
}

static json_t *reply_activate(const struct volume_call *call, struct fault *fault)
{
	return json_pack("{s[s]}", "Implements", "VolumeDriver");
}

static json_t *reply_capabilities(const struct volume_call *call, struct fault *fault)
{
	return json_pack("{s{ss}}", "Capabilities", "Scope", "local");
}

static json_t *reply_path(const struct volume_call *call, struct fault *fault)
{
	struct plugin_metadata metadata;
	int error = plugin_metadata_load(call->directories, call->name, &metadata, fault);

	plugin_metadata_release(&metadata);
	return error ? NULL
		     : json_pack("{so}", "Mountpoint", mountpoint(call->directories, call->name));
}

static json_t *url_without_secrets(json_t *given)
{
	char text[URL_TEXT_SIZE];
	struct fault unused;
	struct url url;

	if (!json_is_string(given) || url_parse(json_string_value(given), &url, &unused))
		return json_string("");
	url_format(url.iscsi.transport, &url.portal, url.iscsi.target_name, url.lun, text);
	explicit_bzero(&url, sizeof(url));
	return json_string(text);
}

static json_t *reply_get(const struct volume_call *call, struct fault *fault)
{
	struct plugin_metadata metadata;
	json_t *reply = NULL;

	if (!plugin_metadata_load(call->directories, call->name, &metadata, fault)) {
		json_t *path = mountpoint(call->directories, call->name);
		size_t users = json_string_length(path) ? json_object_size(metadata.users) : 0;

		reply = json_pack("{s{ss so s{so si}}}", "Volume", "Name", call->name, "Mountpoint",
				  path, "Status", "url",
				  url_without_secrets(json_object_get(metadata.options, "url")),
				  "users", (int)users);
	}
	plugin_metadata_release(&metadata);
	return reply;
}

static json_t *reply_list(const struct volume_call *call, struct fault *fault)
{
	json_t *volumes = plugin_metadata_names(call->directories, fault), *name;
	size_t index;

	json_array_foreach(volumes, index, name)
		json_array_set_new(
			volumes, index,
			json_pack("{sO so}", "Name", name, "Mountpoint",
				  mountpoint(call->directories, json_string_value(name))));
	return json_pack("{so}", "Volumes", volumes);
}

static const struct route {
	const char *path;
	bool has_name;
	int (*change)(const struct volume_call *call, struct fault *fault);
	json_t *(*reply)(const struct volume_call *call, struct fault *fault);
} routes[] = {
	{ "/Plugin.Activate", false, NULL, reply_activate },
	{ "/VolumeDriver.Capabilities", false, NULL, reply_capabilities },
	{ "/VolumeDriver.List", false, NULL, reply_list },
	{ "/VolumeDriver.Get", true, NULL, reply_get },
	{ "/VolumeDriver.Path", true, NULL, reply_path },
	{ "/VolumeDriver.Create", true, plugin_volume_create, reply_done },
	{ "/VolumeDriver.Remove", true, plugin_volume_remove, reply_done },
	{ "/VolumeDriver.Mount", true, plugin_volume_mount, reply_path },
	{ "/VolumeDriver.Unmount", true, plugin_volume_unmount, reply_done },
};

static int read_call(json_t *request, struct volume_call *call, struct fault *fault)
{
	json_t *user = json_object_get(request, "ID");

	call->name = json_string_value(json_object_get(request, "Name"));
	call->options = json_object_get(request, "Opts");
	call->user = user ? json_string_value(user) : "";
	if (json_is_null(call->options))
		call->options = NULL;
	if (!call->name)
		return fault_set(fault, FAULT_USAGE, "the request has no Name that is a string");
	if (call->options && !json_is_object(call->options))
		return fault_set(fault, FAULT_USAGE, "the request's Opts is not an object");
	if (!call->user || strlen(call->user) > USER_BYTES_MAX)
		return fault_set(fault, FAULT_USAGE,
				 "the request's ID is not a string of up to %d bytes",
				 USER_BYTES_MAX);
	return volume_name_check(call->name, fault);
}

static json_t *follow(const struct route *route, struct volume_call *call, json_t *request,
		      struct fault *fault)
{
	json_t *reply = NULL;

	if ((route->has_name || route->change) && read_call(request, call, fault))
		return NULL;
	if (!route->change || !run_in_turn(call, route->change, fault)) {
		fault->kind = FAULT_NONE;
		reply = route->reply(call, fault);
		if (!reply && !fault->kind)
			fault_out_of_memory(fault);
	}
	if (!reply && route->has_name)
		fault_prefix(fault, "%s", call->name);
	if (route->change && reply)
		log_info(call->name, "%s is done", route->path + 1);
	else if (route->change)
		log_warning(route->path + 1, "%s", fault->text);
	return reply;
}

json_t *api_call(const struct directories *directories, const char *path, const char *body,
		 size_t body_bytes, struct fault *fault)
{
	struct volume_call call = { .directories = directories };
	const struct route *route = routes;
	json_t *request = NULL, *reply;
	json_error_t error;

	while (strcmp(route->path, path) != 0) {
		if (++route == routes + ARRAY_LENGTH(routes)) {
			fault_set(fault, FAULT_USAGE, "%.64s is no request of a volume plugin",
				  path);
			return NULL;
		}
	}
	if (route->has_name) {
		request = json_loadb(body, body_bytes, JSON_REJECT_DUPLICATES, &error);
		/* Jansson's own words quote the text, which may hold a secret. */
		if (!request) {
			fault_set(fault, FAULT_USAGE, "the request is not valid JSON, at byte %d",
				  error.position);
			return NULL;
		}
	}
	reply = follow(route, &call, request, fault);
	json_decref(request);
	return reply;
}
