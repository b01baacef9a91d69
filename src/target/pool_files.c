/* The layout of a pool's directory, and its records. docs/reference/formats.md has both. */
#include "pool_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/list.h"
#include "base/log.h"
#include "base/text.h"
#include "input/name.h"
#include "scsi/command.h"

#define VERSION 1
#define RECORD_BYTES_MAX MIB
#define RECORD_FILE "/record.json"
#define DATA_FILE "/data"
#define UNFINISHED "unfinished"
/* Room for the longest name below the directory, so that no path is ever cut short. */
#define DIRECTORY_BYTES_MAX (PATH_MAX - 256U)

const char *const pool_kind_names[POOL_KINDS] = { "disk", "snapshot" };

bool pool_name_is_valid(const char *name)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-");

	return length && length < POOL_NAME_SIZE && !name[length] && name[0] != '-';
}

static int system_fault(struct fault *fault, const char *action, const char *path)
{
	int error = errno;

	fault_set(fault, error == EACCES || error == EROFS ? FAULT_HOST : FAULT_IO,
		  "cannot %s %s: %s", action, path, strerror(error));
	return error > 0 ? -error : -EIO;
}

static const char *published_path(const struct pool_files *files, const struct pool_record *record,
				  const char *file, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/%ss/%s%s", files->directory, pool_kind_names[record->kind],
		    record->name, file);
	return path;
}

static const char *unfinished_path(const struct pool_files *files, const struct pool_record *record,
				   const char *file, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/" UNFINISHED "/%s.%s%s", files->directory, record->name,
		    pool_kind_names[record->kind], file);
	return path;
}

const char *pool_files_data_path(const struct pool_files *files, const struct pool_record *record,
				 char path[PATH_MAX])
{
	return published_path(files, record, DATA_FILE, path);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
	if (remove(path))
		log_warning(path, "cannot remove it: %s", strerror(errno));
	return 0;
}

static bool is_unfinished_entry(const char *name)
{
	const char *dot = strrchr(name, '.');

	return dot && (!strcmp(dot + 1, pool_kind_names[POOL_DISK]) ||
		       !strcmp(dot + 1, pool_kind_names[POOL_SNAPSHOT]));
}

/* What file_replace() leaves when it is killed. */
static bool is_unfinished_file(const char *name)
{
	return !strncmp(name, ".new-", 5) && strlen(name) == strlen(".new-XXXXXX");
}

static void remove_tree(const char *path)
{
	nftw(path, remove_one, 2, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

/* By name, since the directory that a user gave may hold other things too. */
static void clear_leftovers(const char *directory, bool (*is_leftover)(const char *name))
{
	DIR *listing = opendir(directory);
	char path[PATH_MAX];

	if (!listing)
		return;
	for (struct dirent *each; (each = readdir(listing));) {
		if (is_leftover(each->d_name) &&
		    text_format(path, sizeof(path), "%s/%s", directory, each->d_name))
			remove_tree(path);
	}
	closedir(listing);
}

static int lock_directory(struct pool_files *files, struct fault *fault)
{
	char path[PATH_MAX];

	text_format(path, sizeof(path), "%s/pool.lock", files->directory);
	files->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (files->lock < 0)
		return system_fault(fault, "open", path);
	if (!flock(files->lock, LOCK_EX | LOCK_NB))
		return 0;
	if (errno != EWOULDBLOCK)
		return system_fault(fault, "lock", path);
	return fault_set(fault, FAULT_IN_USE,
			 "another iser-target serves the pool %s; for more paths to it, repeat "
			 "--listen in that one",
			 files->directory);
}

/* The sync is also for a rename in it that the last server did not live to sync. */
static int make_subdirectory(const struct pool_files *files, const char *name, struct fault *fault)
{
	char path[PATH_MAX];
	int error;

	text_format(path, sizeof(path), "%s/%s", files->directory, name);
	error = file_make_directory(path, 0700, fault);
	if (!error)
		error = file_sync_name(path, fault);
	text_format(path, sizeof(path), "%s/%s/.", files->directory, name);
	return error ? error : file_sync_name(path, fault);
}

int pool_files_make(const char *directory, struct fault *fault)
{
	const struct pool_files files = { .directory = (char *)directory };
	int error = file_make_directory(directory, 0700, fault);

	if (!error)
		error = file_sync_name(directory, fault);
	return error ? error : make_subdirectory(&files, "disks", fault);
}

int pool_files_open(struct pool_files *files, const char *directory, struct fault *fault)
{
	static const char *const subdirectories[] = { "snapshots", UNFINISHED };
	char path[PATH_MAX];
	int error;

	*files = (struct pool_files){ .lock = -1 };
	text_format(path, sizeof(path), "%s/disks", directory);
	/* An empty pool would claim that its disks are deleted, and safe from every host. */
	if (access(path, F_OK) && errno == ENOENT)
		return fault_set(fault, FAULT_NOT_FOUND,
				 "there is no pool in %s; mount its filesystem, or make a new one "
				 "with --make-pool",
				 directory);
	files->directory = realpath(directory, NULL);
	if (!files->directory)
		return system_fault(fault, "open", directory);
	if (strlen(files->directory) > DIRECTORY_BYTES_MAX)
		return fault_set(fault, FAULT_USAGE, "a pool's path can be at most %u bytes long",
				 DIRECTORY_BYTES_MAX);
	error = lock_directory(files, fault);
	for (size_t i = 0; i < ARRAY_LENGTH(subdirectories) && !error; i++)
		error = make_subdirectory(files, subdirectories[i], fault);
	if (error)
		return error;
	text_format(path, sizeof(path), "%s/" UNFINISHED, files->directory);
	clear_leftovers(path, is_unfinished_entry);
	clear_leftovers(files->directory, is_unfinished_file);
	/* Cloning an empty file onto itself needs no space, so this works in a full pool. */
	files->can_reflink = !ioctl(files->lock, FICLONE, files->lock);
	return 0;
}

void pool_files_close(struct pool_files *files)
{
	if (files->lock >= 0)
		close(files->lock);
	free(files->directory);
}

json_t *pool_record_describe(const struct pool_record *record)
{
	json_t *initiators;

	if (record->kind == POOL_SNAPSHOT)
		return json_pack("{s:s, s:I}", "disk", record->from[POOL_DISK], "time",
				 (json_int_t)record->time);
	initiators = json_array();
	for (size_t i = 0; i < record->access->count; i++) {
		if (json_array_append_new(initiators, json_string(record->access->names[i]))) {
			json_decref(initiators);
			return NULL;
		}
	}
	return json_pack("{s:s, s:o, s:s*, s:s*}", "serial", record->serial, "initiators",
			 initiators, "from_disk", text_or_null(record->from[POOL_DISK]),
			 "from_snapshot", text_or_null(record->from[POOL_SNAPSHOT]));
}

static int write_record(const char *path, const struct pool_record *record, struct fault *fault)
{
	json_t *document = json_pack("{s:i}", "version", VERSION);

	if (json_object_update_new(document, pool_record_describe(record)) ||
	    (record->kind == POOL_DISK &&
	     json_object_set_new(document, "lun", json_integer(record->lun)))) {
		json_decref(document);
		return fault_out_of_memory(fault);
	}
	return json_file_write(path, 0600, document, JSON_FILE_SYNCED, fault);
}

static bool decode_source(const char *name, char source[POOL_NAME_SIZE])
{
	return !name || (pool_name_is_valid(name) && text_copy(source, POOL_NAME_SIZE, name));
}

static int decode_snapshot(json_t *document, struct pool_record *record)
{
	const char *disk;
	json_int_t time;

	if (json_unpack(document, "{s:s, s:I}", "disk", &disk, "time", &time) ||
	    !decode_source(disk, record->from[POOL_DISK]))
		return JSON_FILE_DAMAGED;
	record->time = time;
	return 0;
}

static int decode_disk(json_t *document, struct pool_record *record, struct fault *fault)
{
	const char *serial, *from_disk = NULL, *from_snapshot = NULL;
	json_t *initiators;
	json_int_t lun;

	if (json_unpack(document, "{s:I, s:s, s:o, s?s, s?s}", "lun", &lun, "serial", &serial,
			"initiators", &initiators, "from_disk", &from_disk, "from_snapshot",
			&from_snapshot) ||
	    lun < 0 || lun > SCSI_LUN_MAX || !*serial ||
	    !text_copy(record->serial, sizeof(record->serial), serial) ||
	    !decode_source(from_disk, record->from[POOL_DISK]) ||
	    !decode_source(from_snapshot, record->from[POOL_SNAPSHOT]) ||
	    !json_is_array(initiators) || json_array_size(initiators) > ACCESS_LIST_NAMES_MAX)
		return JSON_FILE_DAMAGED;
	record->lun = (uint16_t)lun;
	record->access = access_list_new(json_array_size(initiators));
	if (!record->access)
		return fault_out_of_memory(fault);
	for (size_t i = 0; i < json_array_size(initiators); i++) {
		const char *name = json_string_value(json_array_get(initiators, i));

		if (!name || iscsi_name_check(name, fault))
			return JSON_FILE_DAMAGED;
		text_copy(record->access->names[record->access->count++], ISCSI_NAME_SIZE, name);
	}
	return 0;
}

/* To go on without it would give its LUN number away, so that is for a person to choose. */
static int read_record(const struct pool_files *files, struct pool_record *record,
		       struct fault *fault)
{
	char path[PATH_MAX], directory[PATH_MAX];
	json_t *document;
	int error = json_file_load(published_path(files, record, RECORD_FILE, path),
				   RECORD_BYTES_MAX, VERSION, &document, fault);

	if (!error)
		error = record->kind == POOL_DISK ? decode_disk(document, record, fault)
						  : decode_snapshot(document, record);
	json_decref(document);
	published_path(files, record, "", directory);
	if (!error) {
		clear_leftovers(directory, is_unfinished_file);
		return 0;
	}
	free(record->access);
	if (error != JSON_FILE_DAMAGED && error != -ENOENT)
		return error;
	return fault_set(fault, FAULT_IO, "%s is %s; restore it, or move %s out of the pool", path,
			 error == -ENOENT ? "missing" : "damaged", directory);
}

static int has_valid_name(const struct dirent *entry)
{
	return pool_name_is_valid(entry->d_name);
}

int pool_files_scan(const struct pool_files *files, enum pool_kind kind, pool_record_found *found,
		    void *context, struct fault *fault)
{
	char path[PATH_MAX];
	struct dirent **names;
	int error = 0, count;

	published_path(files, &(struct pool_record){ .kind = kind }, "", path);
	count = scandir(path, &names, has_valid_name, alphasort);
	if (count < 0)
		return system_fault(fault, "list", path);
	for (int i = 0; i < count; i++) {
		struct pool_record record = { .kind = kind };

		text_copy(record.name, sizeof(record.name), names[i]->d_name);
		free(names[i]);
		if (!error)
			error = read_record(files, &record, fault);
		if (!error)
			error = found(context, &record, fault);
	}
	free(names);
	return error;
}

void pool_files_discard(const struct pool_files *files, const struct pool_record *record)
{
	char path[PATH_MAX];

	remove_tree(unfinished_path(files, record, "", path));
}

int pool_files_begin(const struct pool_files *files, const struct pool_record *record,
		     struct fault *fault)
{
	char path[PATH_MAX];
	int fd;

	pool_files_discard(files, record);
	if (mkdir(unfinished_path(files, record, "", path), 0700))
		return system_fault(fault, "create", path);
	fd = open(unfinished_path(files, record, DATA_FILE, path),
		  O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	return fd < 0 ? system_fault(fault, "create", path) : fd;
}

/* A move that cannot be synced is taken back, so that a repeated request makes it afresh. */
static int move(const char *from, const char *to, struct fault *fault)
{
	int error;

	if (rename(from, to))
		return system_fault(fault, "move", from);
	error = file_sync_name(to, fault);
	if (!error)
		error = file_sync_name(from, fault);
	if (error && rename(to, from))
		log_error(to, "cannot move it back to %s: %s", from, strerror(errno));
	return error;
}

int pool_files_publish(const struct pool_files *files, const struct pool_record *record,
		       struct fault *fault)
{
	char from[PATH_MAX], to[PATH_MAX];
	int error = write_record(unfinished_path(files, record, RECORD_FILE, from), record, fault);

	if (error)
		return error;
	return move(unfinished_path(files, record, "", from), published_path(files, record, "", to),
		    fault);
}

int pool_files_withdraw(const struct pool_files *files, const struct pool_record *record,
			struct fault *fault)
{
	char from[PATH_MAX], to[PATH_MAX];

	/* Someone has removed it by hand. */
	if (access(published_path(files, record, "", from), F_OK) && errno == ENOENT)
		return 0;
	pool_files_discard(files, record);
	return move(from, unfinished_path(files, record, "", to), fault);
}

int pool_files_update(const struct pool_files *files, const struct pool_record *record,
		      struct fault *fault)
{
	char path[PATH_MAX];

	return write_record(published_path(files, record, RECORD_FILE, path), record, fault);
}

int pool_files_sync(const struct pool_files *files, const struct pool_record *record,
		    struct fault *fault)
{
	char path[PATH_MAX];

	return file_sync_name(published_path(files, record, RECORD_FILE, path), fault);
}
