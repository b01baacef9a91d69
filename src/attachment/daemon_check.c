/* Keeping a command off a disk that the daemon has. */
#include "daemon_check.h"

#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "control/client.h"
#include "control/record_store.h"

struct listed_volume {
	const char *name;
	const char *initiator_name;
	int is_read_only;
	struct url url;
};

static bool is_on_disk(json_t *volume, const struct volume_options *ours,
		       const struct volume_info *our_info, struct listed_volume *listed)
{
	char key[DIGEST_TEXT_SIZE];
	struct disk_keys our_keys;
	const char *text, *designator, *serial;
	struct volume_info info = *our_info;
	struct fault ignored;
	json_int_t size_bytes;

	if (json_unpack(volume, "{ss ss sb ss ss ss sI}", "name", &listed->name, "initiator_name",
			&listed->initiator_name, "read_only", &listed->is_read_only, "url", &text,
			"designator", &designator, "serial", &serial, "size_bytes", &size_bytes) ||
	    url_parse(text, &listed->url, &ignored) < 0)
		return false;
	if (size_bytes) {
		text_copy(info.identity.designator, VOLUME_IDENTITY_SIZE, designator);
		text_copy(info.identity.serial, VOLUME_IDENTITY_SIZE, serial);
	}
	/* Of one that is still waiting to be attached, only the address is known. */
	info.weak_identity |= !size_bytes;
	disk_key(&info, listed->url.iscsi.target_name, (uint32_t)listed->url.lun, key);
	info = *our_info;
	info.weak_identity |= !size_bytes;
	disk_find_keys(&info, ours, &our_keys);
	return disk_keys_include(&our_keys, key);
}

static bool is_twin(struct engine *engine, const struct volume_options *ours,
		    const struct volume_info *info, const struct url *url, const char **advice)
{
	struct volume_options theirs = *ours;

	theirs.lun = (uint32_t)url->lun;
	theirs.target.portals[0] = url->portal;
	theirs.target.portal_count = 1;
	theirs.target.iscsi.transport = url->iscsi.transport;
	text_copy(theirs.target.iscsi.target_name, ISCSI_NAME_SIZE, url->iscsi.target_name);

	bool differs = volume_disks_differ(engine, ours, &theirs);

	*advice = volume_twin_advice(info, ours, &theirs);
	explicit_bzero(&theirs, sizeof(theirs));
	return differs;
}

static int check_volume(struct engine *engine, const struct attach_options *options,
			enum attachment_use use, const struct volume_info *info,
			const struct listed_volume *listed, struct fault *fault)
{
	/* Under another name we are another host, which a reader has to expect to write. */
	bool is_ours =
		!strcasecmp(listed->initiator_name, options->volume.target.iscsi.initiator_name);
	const char *advice = "";
	char url[URL_TEXT_SIZE];

	attach_options_url(options, url);
	if (listed->is_read_only && (use != ATTACHMENT_OVERWRITE || !is_ours))
		return 0;
	if ((!options->volume.read_only || options->volume.exclusive) &&
	    is_twin(engine, &options->volume, info, &listed->url, &advice))
		return 0;
	if (!options->volume.read_only || options->volume.exclusive)
		return fault_set(
			fault, FAULT_IN_USE,
			"%s is in use, attached as %s; run `iser-attach detach %s` first%s", url,
			listed->name, listed->name, advice);
	log_warning(url, "attached for writing as %s, so what is read is not a snapshot",
		    listed->name);
	return 0;
}

/* As `list` would give it. NULL for one that was idle, and that the next daemon attaches afresh. */
static json_t *describe_record(json_t *record)
{
	json_t *options = json_object_get(record, "options");
	json_t *volume = json_copy(json_object_get(record, "disk"));

	json_object_set(volume, "name", json_object_get(options, "name"));
	json_object_set(volume, "url", json_object_get(options, "url"));
	json_object_set(volume, "initiator_name", json_object_get(options, "initiator-name"));
	return volume;
}

/* Devices outlive a daemon, and wait for the next. */
static int list_records(json_t **volumes, struct fault *fault)
{
	struct directories directories;
	struct record_store store;
	int error = directories_find(&directories, fault);

	if (error || (error = record_store_open(&store, &directories, RECORDS_ATTACHED, fault)))
		return error;

	json_t *names = record_store_names(&store);

	*volumes = names ? json_array() : NULL;
	for (size_t i = 0; i < json_array_size(names); i++) {
		json_t *record, *secrets;

		record_store_read(&store, json_string_value(json_array_get(names, i)), &record,
				  &secrets, fault);
		json_array_append_new(*volumes, describe_record(record));
		json_decref(record);
		json_decref(secrets);
	}
	json_decref(names);
	return *volumes ? 0 : fault_out_of_memory(fault);
}

int daemon_check(struct engine *engine, const struct attach_options *options,
		 enum attachment_use use, const struct volume_info *info, struct fault *fault)
{
	struct listed_volume listed;
	char url[URL_TEXT_SIZE];
	json_t *volumes = NULL;
	int error = control_call(json_pack("{ss}", "command", "list"), CONTROL_START_NEVER,
				 &volumes, fault);

	if (error == CONTROL_NOT_RUNNING)
		error = list_records(&volumes, fault);
	if (error && options->volume.read_only && !options->volume.exclusive)
		return 0;
	if (error)
		return fault_prefix(fault, "cannot tell whether %s is in use",
				    attach_options_url(options, url));
	for (size_t i = 0; !error && i < json_array_size(volumes); i++)
		if (is_on_disk(json_array_get(volumes, i), &options->volume, info, &listed))
			error = check_volume(engine, options, use, info, &listed, fault);
	json_decref(volumes);
	return error;
}
