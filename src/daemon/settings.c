/* Applying the `daemon` section of the configuration. */
#include "settings.h"

#include <string.h>

#include "base/text.h"
#include "cdi.h"
#include "entry.h"
#include "metrics_listener.h"

static int move_listener(struct daemon *daemon, const struct daemon_settings *settings,
			 struct fault *fault)
{
	bool was_listening = daemon->metrics_listener != NULL;
	struct fault ignored;

	if (was_listening && settings->has_metrics_listener &&
	    portal_equal(&daemon->metrics_address, &settings->metrics_listener))
		return 0;
	/* The new address may overlap the old one, so that goes first. */
	metrics_listener_free(daemon->metrics_listener);
	daemon->metrics_listener = NULL;
	if (!settings->has_metrics_listener)
		return 0;

	int error = metrics_listener_new(daemon, &settings->metrics_listener,
					 &daemon->metrics_listener, fault);

	if (!error)
		daemon->metrics_address = settings->metrics_listener;
	else if (was_listening)
		metrics_listener_new(daemon, &daemon->metrics_address, &daemon->metrics_listener,
				     &ignored);
	return error;
}

static void move_cdi_files(struct daemon *daemon, const char *directory)
{
	char previous[PATH_MAX];
	struct fault ignored;
	struct daemon_entry *entry;
	json_t *name;
	size_t index;

	pthread_mutex_lock(&daemon->lock);
	text_copy(previous, sizeof(previous), daemon->cdi_directory);
	text_copy(daemon->cdi_directory, sizeof(daemon->cdi_directory), directory);
	pthread_mutex_unlock(&daemon->lock);
	if (!strcmp(previous, directory))
		return;

	json_t *names = registry_names(daemon);

	json_array_foreach(names, index, name) {
		if (registry_own(daemon, json_string_value(name), &entry, &ignored))
			continue;
		entry_publish(entry, previous, false);
		entry_publish(entry, directory, true);
		registry_disown(entry);
	}
	json_decref(names);
}

int settings_apply(struct daemon *daemon, const struct daemon_settings *settings,
		   struct fault *fault)
{
	int error = move_listener(daemon, settings, fault);

	if (error)
		return error;
	if (!daemon->has_level_flag && settings->log_level != daemon->configured_level)
		log_set_level(settings->log_level);
	daemon->configured_level = settings->log_level;
	move_cdi_files(daemon, settings_cdi_directory(settings));
	return 0;
}

const char *settings_cdi_directory(const struct daemon_settings *settings)
{
	return *settings->cdi_directory ? settings->cdi_directory : CDI_DEFAULT_DIRECTORY;
}
