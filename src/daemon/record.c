/* The files from which the next daemon takes each volume over. */
#include "record.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"
#include "control/channel.h"

#define RECORD_VERSION 1
#define RECORD_BYTES_MAX (256 * KIB)
#define SECRETS_SUFFIX ".secrets"
#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"
#define BLOCK_BYTES_MIN 512

#define DISK_FORMAT "{sI sI sI sI sb sb sb sb sb sb sb ss ss ss ss}"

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

static int check_version(json_t *document, struct fault *fault)
{
	json_int_t version = json_integer_value(json_object_get(document, "version"));

	if (version == RECORD_VERSION)
		return 0;
	if (version > RECORD_VERSION)
		return fault_set(fault, FAULT_IO,
				 "it has version %lld, from a later release; install that again",
				 version);
	return fault_set(fault, FAULT_IO, "it has no version");
}

static int options_from_json(json_t *shown, json_t *secrets, struct attach_options *options,
			     struct fault *fault)
{
	int error = secrets ? check_version(secrets, fault) : 0;
	json_t *hidden = json_object_get(secrets, "options");

	attach_options_init(options);
	if (!error)
		error = attach_options_set_json(options, shown, fault);
	if (!error && hidden)
		error = attach_options_set_json(options, hidden, fault);
	options->disk.preempt = false;
	if (!error && (!options->has_lun || !*options->name))
		return fault_set(fault, FAULT_IO, "it names no LUN or no volume");
	return error;
}

int record_from_json(json_t *document, json_t *secrets, const char *boot_id, struct record *record,
		     struct fault *fault)
{
	const char *written_in, *identifier = "", *path = "";
	json_t *options, *disk = NULL;
	json_error_t problem;
	int persistent;
	int error = check_version(document, fault);

	if (error)
		return error;
	if (json_unpack_ex(document, &problem, 0, "{ss sb so s?s s?s s?o}", "boot_id", &written_in,
			   "persistent", &persistent, "options", &options, "identifier",
			   &identifier, "path", &path, "disk", &disk))
		return fault_set(fault, FAULT_IO, "%s", problem.text);
	if (strcmp(written_in, boot_id) != 0) {
		fault_set(fault, FAULT_NOT_FOUND, "it is from before the last boot");
		return -ESTALE;
	}
	*record = (struct record){ .persistent = persistent, .has_disk = disk != NULL };
	error = options_from_json(options, secrets, &record->options, fault);
	if (error || !disk)
		return error;
	if (volume_name_check(identifier, fault) ||
	    !text_copy(record->identifier, sizeof(record->identifier), identifier) ||
	    !text_copy(record->path, sizeof(record->path), path))
		return fault_set(fault, FAULT_IO, "its identifier or path is not valid");
	return disk_from_json(disk, &record->info, fault);
}

static const char *path_of(const struct record_store *store, const char *name, const char *suffix,
			   char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/%s%s", store->directory, name, suffix);
	return path;
}

/* A record counts only until the next boot, so it need not reach the disk. */
static int write_document(const char *path, json_t *document, struct fault *fault)
{
	return json_file_write(path, 0600, document, JSON_FILE_UNSYNCED, fault);
}

/* Moves the secrets out of @options, into a file that a support bundle never reads. */
static int save_secrets(const struct record_store *store, const char *name, json_t *options,
			struct fault *fault)
{
	json_t *secrets = json_object();
	const struct option_info *option;
	char path[PATH_MAX];

	for (size_t i = 0; (option = option_at(i)); i++) {
		json_t *value = json_object_get(options, option->name);

		if (!(option->traits & OPTION_SECRET) || !value)
			continue;
		if (json_object_set(secrets, option->name, value)) {
			json_decref(secrets);
			return fault_out_of_memory(fault);
		}
		json_object_del(options, option->name);
	}
	path_of(store, name, SECRETS_SUFFIX, path);
	if (json_object_size(secrets))
		return write_document(
			path, json_pack("{si so}", "version", RECORD_VERSION, "options", secrets),
			fault);
	json_decref(secrets);
	unlink(path);
	return 0;
}

int record_save(const struct record_store *store, const struct record *record, struct fault *fault)
{
	const char *name = record->options.name;
	json_t *options = attach_options_to_json(&record->options, OPTIONS_TO_SAVE);
	json_t *document =
		json_pack("{si ss sb so}", "version", RECORD_VERSION, "boot_id", store->boot_id,
			  "persistent", record->persistent, "options", options);
	char path[PATH_MAX];
	int error =
		document ? save_secrets(store, name, options, fault) : fault_out_of_memory(fault);

	if (!error && record->has_disk &&
	    json_object_update_new(document,
				   json_pack("{ss ss so}", "identifier", record->identifier, "path",
					     record->path, "disk", disk_to_json(&record->info))))
		error = fault_out_of_memory(fault);
	if (error) {
		json_decref(document);
		return error;
	}
	return write_document(path_of(store, name, CONTROL_RECORD_SUFFIX, path), document, fault);
}

void record_remove(const struct record_store *store, const char *name)
{
	char path[PATH_MAX];

	if (unlink(path_of(store, name, CONTROL_RECORD_SUFFIX, path)) && errno != ENOENT)
		log_error(name, "cannot remove %s, so a restart will attach it again: %s", path,
			  strerror(errno));
	unlink(path_of(store, name, SECRETS_SUFFIX, path));
}

int record_load(const struct record_store *store, const char *name, struct record *record,
		struct fault *fault)
{
	json_t *document = NULL;
	json_t *secrets = NULL;
	char path[PATH_MAX];
	int error = json_file_read(path_of(store, name, SECRETS_SUFFIX, path), RECORD_BYTES_MAX,
				   &secrets, fault);

	if (!error || error == -ENOENT)
		error = json_file_read(path_of(store, name, CONTROL_RECORD_SUFFIX, path),
				       RECORD_BYTES_MAX, &document, fault);
	if (!error)
		error = record_from_json(document, secrets, store->boot_id, record, fault);
	if (!error && strcmp(record->options.name, name) != 0)
		error = fault_set(fault, FAULT_IO, "it describes %s", record->options.name);
	json_decref(document);
	json_decref(secrets);
	return error;
}

/* For a file that cannot say, such as one that a power cut left empty. */
static bool predates_boot(const struct record_store *store, const char *name)
{
	struct timespec uptime;
	struct stat status;
	char path[PATH_MAX];

	return !clock_gettime(CLOCK_BOOTTIME, &uptime) &&
	       !stat(path_of(store, name, CONTROL_RECORD_SUFFIX, path), &status) &&
	       status.st_mtime < time(NULL) - uptime.tv_sec;
}

static int is_record_file(const struct dirent *file)
{
	return !fnmatch("*" CONTROL_RECORD_SUFFIX, file->d_name, FNM_PERIOD);
}

void record_store_scan(const struct record_store *store, record_handler *found, void *context)
{
	struct dirent **files = NULL;
	struct record record;
	struct fault fault;
	int count = scandir(store->directory, &files, is_record_file, versionsort);

	if (count < 0)
		log_error(NULL, "cannot read %s: %s", store->directory, strerror(errno));
	for (int i = 0; i < count; i++) {
		char *name = files[i]->d_name;

		name[strlen(name) - strlen(CONTROL_RECORD_SUFFIX)] = '\0';

		int error = record_load(store, name, &record, &fault);
		bool is_stale = error == -ESTALE || (error && predates_boot(store, name));

		if (is_stale)
			record_remove(store, name);
		if (is_stale || !error)
			found(context, name, is_stale ? NULL : &record);
		else
			log_error(name, "cannot take it over from its file in %s: %s",
				  store->directory, fault.text);
		free(files[i]);
	}
	free(files);
	explicit_bzero(&record, sizeof(record));
}

int record_store_open(struct record_store *store, const char *parent, const char *name,
		      struct fault *fault)
{
	size_t length;
	char *text;
	int error = file_read(BOOT_ID_FILE, RECORD_BOOT_ID_SIZE - 1, &text, &length, fault);

	if (error)
		return error;
	text[strcspn(text, "\n")] = '\0';
	text_copy(store->boot_id, sizeof(store->boot_id), text);
	free(text);
	text_format(store->directory, sizeof(store->directory), "%s/%s", parent, name);
	return file_make_directory(store->directory, 0700, fault);
}
