/* A volume as the daemon has it, which may not be as the files have it. */
#include <string.h>

#include "../output.h"
#include "../request.h"
#include "control/client.h"
#include "control/record_store.h"
#include "diagnosis.h"
#include "input/secret.h"

#define LAYER "daemon"

/* No reply has a secret, so those come from its record, or while it waits from their files. */
static void take_secrets(const struct directories *directories, const char *name,
			 struct attach_options *options)
{
	json_t *record = NULL, *secrets = NULL;
	struct record_store store;
	struct fault ignored;

	if (!record_store_open(&store, directories, RECORDS_ATTACHED, &ignored) &&
	    !record_store_read(&store, name, &record, &secrets, &ignored))
		attach_options_set_json(options, json_object_get(secrets, "options"), &ignored);
	json_decref(record);
	json_decref(secrets);
}

bool running_find(struct diagnosis *diagnosis, const struct directories *directories,
		  const char *text)
{
	json_t *request = json_pack("{ss}", "command", "status"), *volume = NULL, *value;
	const char *key;
	void *next;
	struct attach_options *options = &diagnosis->options;
	struct fault ignored;

	if (url_has_scheme(text) || request_name_volume(request, text, &ignored)) {
		json_decref(request);
		return false;
	}
	if (control_call(request, CONTROL_START_NEVER, &volume, &ignored))
		return false;
	attach_options_init(options);
	json_object_foreach_safe(json_object_get(volume, "options"), next, key,
				 value) if (json_is_null(value))
		json_object_del(json_object_get(volume, "options"), key);
	if (!attach_options_set_json(options, json_object_get(volume, "options"), &ignored)) {
		take_secrets(directories, field_text(volume, "name"), options);
		if (!attach_options_finish(options, directories, &ignored))
			diagnosis->running = json_incref(volume);
	}
	json_decref(volume);
	return diagnosis->running;
}

static void compare_secret(struct diagnosis *diagnosis, const char *file, const char *secret)
{
	char filed[CHAP_TEXT_SIZE];
	struct fault fault;

	if (!secret_can_be_read_again(file))
		return;
	if (secret_read(file, filed, &fault))
		finding_note(diagnosis, LAYER, "%s", fault.text);
	else if (strcmp(filed, secret) != 0)
		finding_note(diagnosis, LAYER,
			     "it is using another secret than the one in %s, which it tries when a "
			     "login is refused; to change now, run 'iser-attach set %s %schap-"
			     "secret-file=%s'",
			     file, diagnosis->options.name,
			     file == diagnosis->options.chap_secret_file ? "" : "target-", file);
	explicit_bzero(filed, sizeof(filed));
}

void running_describe(struct diagnosis *diagnosis)
{
	const struct attach_options *options = &diagnosis->options;
	const struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	const json_t *volume = diagnosis->running;

	finding_ok(diagnosis, LAYER, "it has %s, and what follows uses the options in force there",
		   options->name);
	compare_secret(diagnosis, options->chap_secret_file, iscsi->chap.secret);
	compare_secret(diagnosis, options->target_chap_secret_file, iscsi->target_chap.secret);
	if (field_is_true(volume, "previous_credentials"))
		finding_note(diagnosis, LAYER,
			     "its CHAP credentials have changed, and it tries the previous ones if "
			     "these are refused; change them on the target, if you have not");
	if (json_object_size(json_object_get(volume, "pending")))
		finding_note(diagnosis, LAYER, "a change is pending; see 'iser-attach status %s'",
			     options->name);
}

int diagnose_running(struct diagnosis *diagnosis)
{
	const json_t *volume = diagnosis->running, *paths = json_object_get(volume, "paths");
	const char *state = field_text(volume, "state");

	for (size_t i = 0; i < json_array_size(paths); i++) {
		const json_t *path = json_array_get(paths, i);
		const char *cause = field_text(path, "last_error");

		if (field_is_true(path, "maintenance"))
			cause = "it is in maintenance; run 'iser-attach path enable' when that is "
				"over";
		if (strcmp(field_text(path, "state"), "up") != 0)
			finding_note(diagnosis, "volume", "the path to %s is %s%s%s",
				     field_text(path, "portal"), field_text(path, "state"),
				     *cause ? ": " : "", cause);
	}
	if (strcmp(state, "up") != 0 && strcmp(state, "degraded") != 0)
		return finding_fail(diagnosis, "volume",
				    strcmp(field_text(volume, "reservation"), "lost") != 0
					    ? FAULT_IO
					    : FAULT_IN_USE,
				    "it is %s in the daemon: %s", state,
				    *field_text(volume, "last_error")
					    ? field_text(volume, "last_error")
					    : "it has no path yet; look again in a moment");
	finding_ok(diagnosis, "volume", "it is %s, with %zu of %zu paths", state,
		   count_paths_up(volume), json_array_size(paths));
	return 0;
}
