/* What the daemon remembers of volumes that the configuration has. */
#include "persistence.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"
#include "change.h"
#include "entry.h"
#include "values/known_targets.h"

/* Returns false unless the configuration has usable options under that name. */
static bool find_configured(const struct configuration *configuration, const char *name,
			    struct attach_options *options)
{
	const struct configured_volume *volume =
		configuration ? configuration_volume_find(configuration, name) : NULL;
	struct fault ignored;

	return volume && !configuration_volume_options(configuration, volume, options, &ignored);
}

int persistence_remember_detached(struct daemon_entry *entry,
				  const struct configuration *configuration, struct fault *fault)
{
	struct record record = { .persistent = true };
	bool is_configured = find_configured(configuration, entry_name(entry), &record.options);
	struct fault cause;
	int error = 0;

	assert(entry->owned && !entry->attachment);
	if (!is_configured) {
		attach_options_init(&record.options);
		if (attach_options_set_json(&record.options, entry->record.configured, &cause))
			record.options = entry->record.options;
	}
	if ((entry->record.persistent ||
	     (is_configured && attach_options_same_lun(&record.options, &entry->record.options))) &&
	    record_save(&entry->daemon->detached, &record, &cause))
		error = fault_copy(fault, &cause);
	record_release(&record);
	return error;
}

/* A new secret is no wish to have it back, and a reservation is never taken on such a hint. */
bool persistence_was_detached(struct daemon *daemon, const struct attach_options *options)
{
	const struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	struct record record;
	struct fault ignored;
	bool is_same = !record_load(&daemon->detached, options->name, &record, &ignored);

	if (is_same) {
		record.options.volume.target.iscsi.chap = iscsi->chap;
		record.options.volume.target.iscsi.target_chap = iscsi->target_chap;
		is_same = !attach_options_differ(&record.options, options, NULL, 0) ||
			  ((options->volume.exclusive || options->volume.exclusive_if_supported) &&
			   attach_options_same_lun(&record.options, options));
	}
	record_release(&record);
	return is_same;
}

void persistence_remember_attached(struct daemon_entry *entry,
				   const struct configuration *configuration)
{
	struct attach_options configured;

	if (!entry->record.persistent &&
	    find_configured(configuration, entry_name(entry), &configured) &&
	    !attach_options_differ(&configured, &entry->record.options, NULL, 0)) {
		json_t *object = attach_options_to_json(&configured, OPTIONS_TO_SAVE);

		change_note_configured(entry, object, NULL);
		json_decref(object);
		entry_set_persistent(entry, true);
	}
	if (entry->record.persistent)
		record_remove(&entry->daemon->detached, entry_name(entry));
	explicit_bzero(&configured, sizeof(configured));
}

/* After a reboot, only this tells the disk from another that was put in its place. */
void persistence_pin_identity(struct daemon_entry *entry, const struct configuration *configuration,
			      struct attach_options *options)
{
	struct attach_options configured;
	struct volume_info info;

	if (*options->identity || !entry->attachment)
		return;
	volume_get_info(attachment_volume(entry->attachment), &info);
	/* A definition that was written without an identity is left without one. */
	if (!disk_is_anonymous(&info) &&
	    (!find_configured(configuration, options->name, &configured) || *configured.identity))
		text_copy(options->identity, sizeof(options->identity), info.identity.designator);
	explicit_bzero(&configured, sizeof(configured));
}

void persistence_note_written(struct daemon_entry *entry, const struct attach_options *written,
			      json_t *before)
{
	json_t *configured = attach_options_to_json(written, OPTIONS_TO_SAVE);
	json_t *news = before ? option_changes_between(before, configured) : NULL;

	change_note_configured(entry, configured, news);
	json_decref(configured);
	json_decref(news);
	entry_set_persistent(entry, true);
}

static void remove_record(void *store, const char *name, const struct record *record)
{
	record_remove(store, name);
}

void persistence_forget_detached(struct daemon *daemon)
{
	record_scan(&daemon->detached, remove_record, &daemon->detached);
}
