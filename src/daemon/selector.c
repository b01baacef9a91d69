/* Which volumes a user means by a name, a device, a link, a file, a socket or a URL. */
#include "selector.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "registry.h"

struct selector {
	const char *text;
	bool is_url;
	struct url url;
};

static bool matches(const struct selector *selector, const struct daemon_entry *entry)
{
	if (selector->is_url)
		return attach_options_match_url(&entry->record.options, &selector->url);
	if (selector->text[0] != '/')
		return !strcmp(selector->text, entry_name(entry));

	const char *link = entry->attachment ? attachment_link(entry->attachment) : NULL;

	return !strcmp(selector->text, entry->record.path) ||
	       (link && !strcmp(selector->text, link));
}

static int collect(struct daemon *daemon, const struct selector *selector, json_t *names)
{
	int error = names ? 0 : -ENOMEM;

	pthread_mutex_lock(&daemon->lock);
	list_for_each(node, &daemon->entries) {
		struct daemon_entry *entry = container_of(node, struct daemon_entry, node);

		if (matches(selector, entry) &&
		    json_array_append_new(names, json_string(entry_name(entry))))
			error = -ENOMEM;
	}
	pthread_mutex_unlock(&daemon->lock);
	return error;
}

/* Such as a and b, or db1 and db2. Whoever detaches one twice does not mean the other. */
static bool is_sibling(const char *typed, const char *name)
{
	while (*typed && *typed == *name)
		typed++, name++;
	return (strlen(typed) == 1 && strlen(name) == 1) ||
	       (!typed[strspn(typed, "0123456789-")] && !name[strspn(name, "0123456789-")]);
}

static int not_found(struct daemon *daemon, const char *shown, struct fault *fault)
{
	struct suggestion suggestion = { .typed = shown };
	json_t *names = registry_names(daemon);
	json_t *name;
	size_t index;

	json_array_foreach(names, index, name)
		suggestion_consider(&suggestion, json_string_value(name));

	int error =
		suggestion.nearest && suggestion_is_likely(&suggestion) &&
				!is_sibling(shown, suggestion.nearest)
			? fault_set(fault, FAULT_NOT_FOUND, "%s is not attached; did you mean %s?",
				    shown, suggestion.nearest)
			: fault_set(fault, FAULT_NOT_FOUND,
				    "%s is not attached; see `iser-attach list`", shown);

	json_decref(names);
	return error;
}

static int ambiguous(const char *shown, json_t *names, struct fault *fault)
{
	int error = fault_set(fault, FAULT_USAGE, "%s means several volumes; name one:", shown);
	json_t *name;
	size_t index;

	json_array_foreach(names, index, name)
		fault_append(fault, " %s", json_string_value(name));
	return error;
}

int selector_resolve(struct daemon *daemon, const char *text, bool whole_target, json_t **result,
		     struct fault *fault)
{
	struct selector selector = { .text = text, .is_url = url_has_scheme(text) };
	const struct url *url = &selector.url;
	char resolved[PATH_MAX];
	char shown[URL_TEXT_SIZE];
	int error = selector.is_url ? url_parse(text, &selector.url, fault) : 0;

	if (error)
		return error;
	if (selector.is_url)
		url_format(url->iscsi.transport, &url->portal, url->iscsi.target_name, url->lun,
			   shown);
	else
		text_copy(shown, sizeof(shown), text);

	json_t *names = json_array();

	error = collect(daemon, &selector, names);
	/* Only now is the file system asked, since the path may be on one that is waiting. */
	if (!error && !json_array_size(names) && text[0] == '/' && realpath(text, resolved)) {
		selector.text = resolved;
		error = collect(daemon, &selector, names);
	}
	if (error)
		fault_out_of_memory(fault);
	else if (!json_array_size(names))
		error = not_found(daemon, shown, fault);
	else if (json_array_size(names) > 1 && !(whole_target && url->lun == URL_NO_LUN))
		error = ambiguous(shown, names, fault);
	explicit_bzero(&selector, sizeof(selector));
	if (error)
		json_decref(names);
	else
		*result = names;
	return error;
}

int selector_resolve_one(struct daemon *daemon, const char *text, char name[VOLUME_NAME_SIZE],
			 struct fault *fault)
{
	json_t *names = NULL;
	int error = selector_resolve(daemon, text, false, &names, fault);

	if (!error)
		text_copy(name, VOLUME_NAME_SIZE, json_string_value(json_array_get(names, 0)));
	json_decref(names);
	return error;
}
