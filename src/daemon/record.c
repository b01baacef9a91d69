/* What the next daemon needs to take a volume over, to and from JSON. */
#include "record.h"

#include <assert.h>
#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"

#define BLOCK_BYTES_MIN 512

#define DISK_FORMAT "{sI sI sI sI sb sb sb sb sb sb sb ss ss ss ss}"
#define PREVIOUS_FORMAT "{ss ss ss ss}"
#define STATE_FORMAT "ss sI sb sb sb si si sI"

static void overlay(const struct volume_takeover *volume, struct attach_options *options)
{
	const struct iscsi_settings *iscsi = &options->volume.target.iscsi;

	connection_options_apply(&volume->connection, &options->volume.target);
	access_options_apply(&volume->access, &options->volume);
	if (!*iscsi->chap.user)
		*options->chap_secret_file = '\0';
	if (!*iscsi->target_chap.user)
		*options->target_chap_secret_file = '\0';
}

void record_options(const struct record *record, struct attach_options *options)
{
	*options = record->options;
	if (record->has_disk)
		overlay(&record->volume, options);
}

void record_keep_changes(struct record *record)
{
	overlay(&record->volume, &record->options);
}

void record_copy(struct record *copy, const struct record *record)
{
	*copy = *record;
	json_incref(copy->configured);
	json_incref(copy->pending);
}

void record_release(struct record *record)
{
	json_decref(record->configured);
	json_decref(record->pending);
	explicit_bzero(record, sizeof(*record));
}

static json_t *disk_to_json(const struct volume_info *info)
{
	return json_pack(DISK_FORMAT, "size_bytes", (json_int_t)info->size_bytes, "block_size",
			 (json_int_t)info->block_size, "physical_block_size",
			 (json_int_t)info->physical_block_size, "max_request_bytes",
			 (json_int_t)info->max_request_bytes, "read_only", info->read_only,
			 "can_trim", info->can_trim, "can_map_holes", info->can_map_holes,
			 "can_zero_fast", info->can_zero_fast, "rotational", info->rotational,
			 "protection", info->protection, "weak_identity", info->weak_identity,
			 "designator", info->identity.designator, "serial", info->identity.serial,
			 "vendor", info->vendor, "model", info->model);
}

static bool is_plausible(json_int_t size, json_int_t block, json_int_t physical, json_int_t request)
{
	return block >= BLOCK_BYTES_MIN && powerof2(block) && physical >= block &&
	       physical <= UINT32_MAX && request >= block && request <= UINT32_MAX && size > 0 &&
	       size % block == 0;
}

static int disk_from_json(json_t *disk, struct volume_info *info, struct fault *fault)
{
	json_int_t size, block, physical, request;
	int read_only, can_trim, can_map_holes, can_zero_fast, rotational, protection, weak;
	const char *designator, *serial, *vendor, *model;
	json_error_t problem;

	if (json_unpack_ex(disk, &problem, 0, DISK_FORMAT, "size_bytes", &size, "block_size",
			   &block, "physical_block_size", &physical, "max_request_bytes", &request,
			   "read_only", &read_only, "can_trim", &can_trim, "can_map_holes",
			   &can_map_holes, "can_zero_fast", &can_zero_fast, "rotational",
			   &rotational, "protection", &protection, "weak_identity", &weak,
			   "designator", &designator, "serial", &serial, "vendor", &vendor, "model",
			   &model))
		return fault_set(fault, FAULT_IO, "disk: %s", problem.text);
	if (!is_plausible(size, block, physical, request))
		return fault_set(fault, FAULT_IO, "disk: its sizes are impossible");
	*info = (struct volume_info){
		.size_bytes = (uint64_t)size,
		.block_size = (uint32_t)block,
		.physical_block_size = (uint32_t)physical,
		.max_request_bytes = (uint32_t)request,
		.read_only = read_only,
		.can_trim = can_trim,
		.can_map_holes = can_map_holes,
		.can_zero_fast = can_zero_fast,
		.rotational = rotational,
		.protection = protection,
		.weak_identity = weak,
	};
	if (!text_copy(info->identity.designator, VOLUME_IDENTITY_SIZE, designator) ||
	    !text_copy(info->identity.serial, VOLUME_IDENTITY_SIZE, serial) ||
	    !text_copy(info->vendor, sizeof(info->vendor), vendor) ||
	    !text_copy(info->model, sizeof(info->model), model))
		return fault_set(fault, FAULT_IO, "disk: a name is too long");
	return 0;
}

static json_t *state_to_json(const struct volume_takeover *volume)
{
	json_t *slots = json_array();

	for (unsigned int i = 0; i < volume->slot_count; i++)
		json_array_append_new(slots, json_integer(volume->slots[i]));
	return json_pack("{" STATE_FORMAT " si sb so}", "sessions_key", volume->sessions_key,
			 "reservation_key", (json_int_t)volume->reservation_key,
			 "reservation_persists", volume->reservation_persists, "evicted",
			 volume->is_evicted, "lost_write", volume->has_lost_write, "proved_paths",
			 volume->proved_paths, "disproved_paths", volume->disproved_paths,
			 "trim_granularity", (json_int_t)volume->info.trim_granularity, "queues",
			 (int)volume->queues, "reservation_changing",
			 volume->reservation_is_changing, "slots", slots);
}

static int state_from_json(json_t *state, struct volume_takeover *volume, struct fault *fault)
{
	int persists, evicted, lost_write, proved, disproved, queues = 0;
	const char *sessions_key;
	json_t *slots = json_object_get(state, "slots");
	json_int_t key, granularity;

	if (!state)
		return 0;
	if (json_unpack(state, "{" STATE_FORMAT " s?i}", "sessions_key", &sessions_key,
			"reservation_key", &key, "reservation_persists", &persists, "evicted",
			&evicted, "lost_write", &lost_write, "proved_paths", &proved,
			"disproved_paths", &disproved, "trim_granularity", &granularity, "queues",
			&queues) ||
	    queues < 0 || queues > QUEUES_MAX ||
	    !text_copy(volume->sessions_key, sizeof(volume->sessions_key), sessions_key))
		return fault_set(fault, FAULT_IO, "its state is not valid");
	volume->reservation_key = (uint64_t)key;
	volume->queues = (uint32_t)queues;
	volume->reservation_is_changing =
		json_is_true(json_object_get(state, "reservation_changing"));
	volume->slot_count = (uint8_t)MIN(json_array_size(slots), PATHS_MAX);
	for (unsigned int i = 0; i < volume->slot_count; i++)
		volume->slots[i] =
			(uint8_t)json_integer_value(json_array_get(slots, i)) % PATHS_MAX;
	volume->reservation_persists = persists;
	volume->is_evicted = evicted;
	volume->has_lost_write = lost_write;
	volume->proved_paths = (uint8_t)proved;
	volume->disproved_paths = (uint8_t)disproved;
	volume->info.trim_granularity = (uint32_t)granularity;
	return 0;
}

static int options_from_json(json_t *shown, json_t *secrets, struct attach_options *options,
			     struct fault *fault)
{
	json_t *hidden = json_object_get(secrets, "options");

	attach_options_init(options);

	int error = attach_options_set_json(options, shown, fault);

	if (!error && hidden)
		error = attach_options_set_json(options, hidden, fault);
	options->volume.preempt = false;
	if (!error && (!options->has_lun || !*options->name))
		return fault_set(fault, FAULT_IO, "it names no LUN or no volume");
	return error;
}

static json_t *with_secrets(json_t *document, json_t *secrets, const char *key)
{
	json_t *shown = json_object_get(document, key);
	json_t *whole = json_is_object(shown) ? json_copy(shown) : NULL;

	json_object_update(whole, json_object_get(secrets, key));
	return whole;
}

static void previous_from_json(json_t *previous, struct volume_takeover *volume)
{
	struct credentials *credentials = &volume->previous_credentials;
	const char *texts[4];

	volume->has_previous_credentials =
		!json_unpack(previous, PREVIOUS_FORMAT, "chap-user", &texts[0], "chap-secret",
			     &texts[1], "target-chap-user", &texts[2], "target-chap-secret",
			     &texts[3]) &&
		text_copy(credentials->ours.user, CHAP_TEXT_SIZE, texts[0]) &&
		text_copy(credentials->ours.secret, CHAP_TEXT_SIZE, texts[1]) &&
		text_copy(credentials->targets.user, CHAP_TEXT_SIZE, texts[2]) &&
		text_copy(credentials->targets.secret, CHAP_TEXT_SIZE, texts[3]);
}

static json_t *previous_to_json(const struct credentials *previous)
{
	return json_pack(PREVIOUS_FORMAT, "chap-user", previous->ours.user, "chap-secret",
			 previous->ours.secret, "target-chap-user", previous->targets.user,
			 "target-chap-secret", previous->targets.secret);
}

int record_from_json(json_t *document, json_t *secrets, struct record *record, struct fault *fault)
{
	const char *identifier = "", *path = "";
	json_t *options, *disk = NULL;
	json_error_t problem;
	int persistent;

	record->configured = record->pending = NULL;
	if (json_unpack_ex(document, &problem, 0, "{sb so s?s s?s s?o}", "persistent", &persistent,
			   "options", &options, "identifier", &identifier, "path", &path, "disk",
			   &disk))
		return fault_set(fault, FAULT_IO, "%s", problem.text);
	*record = (struct record){
		.persistent = persistent,
		.has_disk = disk != NULL,
		.configured = with_secrets(document, secrets, "configured"),
		.pending = with_secrets(document, secrets, "pending"),
	};

	int error = options_from_json(options, secrets, &record->options, fault);

	if (error || !disk)
		return error;
	if (volume_name_check(identifier, fault) ||
	    !text_copy(record->identifier, sizeof(record->identifier), identifier) ||
	    !text_copy(record->path, sizeof(record->path), path))
		return fault_set(fault, FAULT_IO, "its identifier or path is not valid");
	record->volume.connection = connection_options_of(&record->options.volume.target);
	record->volume.access = access_options_of(&record->options.volume);
	previous_from_json(json_object_get(secrets, "previous"), &record->volume);
	error = disk_from_json(disk, &record->volume.info, fault);
	return error ? error
		     : state_from_json(json_object_get(document, "state"), &record->volume, fault);
}

/* Secrets go in a file of their own, which a support bundle never reads. */
static bool add_apart(json_t *document, json_t *secrets, const char *key, json_t *options)
{
	json_t *shown = json_copy(options), *hidden = json_object();
	const struct option_info *option;
	int failed = 0;

	for (size_t i = 0; (option = option_at(i)); i++) {
		json_t *value = json_object_get(options, option->name);

		if (!(option->traits & OPTION_SECRET) || !value)
			continue;
		failed |= json_object_set(hidden, option->name, value);
		json_object_del(shown, option->name);
	}
	if (json_object_size(hidden))
		failed |= json_object_set(secrets, key, hidden);
	json_decref(hidden);
	return !json_object_set_new(document, key, shown) && !failed;
}

int record_save(struct record_store *store, const struct record *record, struct fault *fault)
{
	struct attach_options in_force;

	assert(*record->options.name && record->options.has_lun);
	record_options(record, &in_force);

	json_t *options = attach_options_to_json(&in_force, OPTIONS_TO_SAVE);
	json_t *document = json_pack("{sb}", "persistent", record->persistent);
	json_t *secrets = json_object();
	bool complete =
		add_apart(document, secrets, "options", options) &&
		(!record->configured ||
		 add_apart(document, secrets, "configured", record->configured)) &&
		(!record->pending || add_apart(document, secrets, "pending", record->pending));

	explicit_bzero(&in_force, sizeof(in_force));
	json_decref(options);
	if (complete && record->has_disk && record->volume.has_previous_credentials)
		complete = !json_object_set_new(
			secrets, "previous",
			previous_to_json(&record->volume.previous_credentials));
	if (complete && record->has_disk)
		complete = !json_object_update_new(
			document,
			json_pack("{ss ss so so}", "identifier", record->identifier, "path",
				  record->path, "disk", disk_to_json(&record->volume.info), "state",
				  state_to_json(&record->volume)));

	int error = complete ? record_store_write(store, record->options.name, document,
						  json_object_size(secrets) ? secrets : NULL, fault)
			     : fault_out_of_memory(fault);

	json_decref(document);
	json_decref(secrets);
	return error;
}

void record_remove(struct record_store *store, const char *name)
{
	struct fault fault;

	if (record_store_remove(store, name, &fault) < 0)
		log_error(name, "the next daemon will find a record that is out of date: %s",
			  fault.text);
}

int record_load(struct record_store *store, const char *name, struct record *record,
		struct fault *fault)
{
	json_t *document, *secrets;
	int error = record_store_read(store, name, &document, &secrets, fault);

	record->configured = record->pending = NULL;
	if (!error)
		error = record_from_json(document, secrets, record, fault);
	if (!error && strcmp(record->options.name, name) != 0)
		error = fault_set(fault, FAULT_IO, "it describes %s", record->options.name);
	json_decref(document);
	json_decref(secrets);
	return error;
}

void record_scan(struct record_store *store, record_handler *found, void *context)
{
	struct record record;
	struct fault fault;

	record_store_settle(store);

	json_t *names = record_store_names(store);

	if (!names)
		log_error(NULL, "cannot list the records in %s: %s",
			  store->directories[RECORD_PRIMARY], strerror(ENOMEM));
	for (size_t i = 0; i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));
		int error = record_load(store, name, &record, &fault);

		if (error == -ESTALE)
			record_remove(store, name);
		if (error == -ESTALE || !error)
			found(context, name, error ? NULL : &record);
		else if (error != -ENOENT)
			log_error(name, "cannot take it over from its record: %s", fault.text);
		record_release(&record);
	}
	json_decref(names);
}
