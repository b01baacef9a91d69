/* The daemon's volume records on disk, in two directories of which either may be unwritable. */
#include "control/record_store.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/text.h"

#define VERSION 1
#define FILE_BYTES_MAX (256 * KIB)
#define RECORD_SUFFIX ".json"
#define SECRETS_SUFFIX ".secrets"
#define BOOT_ID_FILE "/proc/sys/kernel/random/boot_id"

/* What one directory has under a name. */
struct copy {
	enum record_place place;
	json_t *document; /* NULL with an error */
	int error;
	struct fault fault;
};

int record_store_open(struct record_store *store, const struct directories *directories,
		      enum record_store_kind kind, struct fault *fault)
{
	bool attached = kind == RECORDS_ATTACHED;
	const char *name = attached ? "volumes" : "detached";
	size_t length;
	char *text;
	int error = file_read(BOOT_ID_FILE, RECORD_BOOT_ID_SIZE - 1, &text, &length, fault);

	if (error)
		return error;
	*store = (struct record_store){ .lock = PTHREAD_MUTEX_INITIALIZER };
	text[strcspn(text, "\n")] = '\0';
	text_copy(store->boot_id, sizeof(store->boot_id), text);
	free(text);
	/* The names differ, since the state and runtime directories may be the same. */
	text_format(store->directories[RECORD_PRIMARY], sizeof(*store->directories), "%s/%s",
		    attached ? directories->state : directories->runtime, name);
	text_format(store->directories[RECORD_FALLBACK], sizeof(*store->directories),
		    "%s/%s.fallback", attached ? directories->runtime : directories->state, name);
	return 0;
}

static const char *path_of(const struct record_store *store, enum record_place place,
			   const char *name, const char *suffix, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/%s%s", store->directories[place], name, suffix);
	return path;
}

static bool is_absent(const char *path)
{
	struct stat status;

	return lstat(path, &status) && (errno == ENOENT || errno == ENOTDIR);
}

static int is_record_file(const struct dirent *file)
{
	return !fnmatch("*" RECORD_SUFFIX, file->d_name, FNM_PERIOD);
}

/* Appends to @names those in @place: with @only_new, those that the primary lacks. */
static bool list_place(const struct record_store *store, enum record_place place, bool only_new,
		       json_t *names)
{
	struct dirent **files = NULL;
	char path[PATH_MAX];
	int count = scandir(store->directories[place], &files, is_record_file, versionsort);
	bool complete = count >= 0 || errno != ENOMEM;

	/* Another user's client also looks here, for whether to start a daemon. */
	if (count < 0 && errno != ENOENT && errno != ENOTDIR && errno != EACCES)
		log_error(NULL, "cannot read %s: %s", store->directories[place], strerror(errno));
	for (int i = 0; i < count; i++) {
		char *name = files[i]->d_name;

		name[strlen(name) - strlen(RECORD_SUFFIX)] = '\0';
		if (!only_new ||
		    access(path_of(store, RECORD_PRIMARY, name, RECORD_SUFFIX, path), F_OK))
			complete &= !json_array_append_new(names, json_string_nocheck(name));
		free(files[i]);
	}
	free(files);
	return complete;
}

json_t *record_store_names(struct record_store *store)
{
	json_t *names = json_array();

	pthread_mutex_lock(&store->lock);

	bool complete = list_place(store, RECORD_PRIMARY, false, names) &&
			list_place(store, RECORD_FALLBACK, true, names);

	pthread_mutex_unlock(&store->lock);
	if (complete)
		return names;
	json_decref(names);
	return NULL;
}

/* For a file that cannot say, such as one that a power cut left empty. */
static bool predates_boot(const char *path)
{
	struct timespec uptime;
	struct stat status;

	return !clock_gettime(CLOCK_BOOTTIME, &uptime) && !stat(path, &status) &&
	       status.st_mtime < time(NULL) - uptime.tv_sec;
}

static struct copy read_copy(const struct record_store *store, enum record_place place,
			     const char *name)
{
	struct copy copy = { .place = place };
	char path[PATH_MAX];

	copy.error = json_file_load(path_of(store, place, name, RECORD_SUFFIX, path),
				    FILE_BYTES_MAX, VERSION, &copy.document, &copy.fault);

	const char *boot_id = json_string_value(json_object_get(copy.document, "boot_id"));

	if (boot_id ? strcmp(boot_id, store->boot_id) != 0 : predates_boot(path)) {
		fault_set(&copy.fault, FAULT_NOT_FOUND, "it is from before the last boot");
		copy.error = -ESTALE;
	} else if (!copy.error && !boot_id) {
		copy.error = fault_set(&copy.fault, FAULT_IO, "%s has no boot_id", path);
	} else if (copy.error && access(path, F_OK)) {
		copy.error = -ENOENT;
	}
	if (copy.error) {
		json_decref(copy.document);
		copy.document = NULL;
	}
	return copy;
}

/* The higher, the newer. Where a copy cannot be read, the fallback is the likelier to be newer. */
static json_int_t rank(const struct copy *copy)
{
	if (copy->error == -ENOENT)
		return -3;
	if (copy->error == -ESTALE)
		return -2;
	if (copy->error)
		return copy->place == RECORD_FALLBACK ? LLONG_MAX : -1;
	return json_integer_value(json_object_get(copy->document, "sequence"));
}

static struct copy read_newest(const struct record_store *store, const char *name)
{
	struct copy primary = read_copy(store, RECORD_PRIMARY, name);
	struct copy fallback = read_copy(store, RECORD_FALLBACK, name);
	bool primary_wins = rank(&primary) > rank(&fallback);

	json_decref(primary_wins ? fallback.document : primary.document);
	return primary_wins ? primary : fallback;
}

static bool is_tombstone(const struct copy *copy)
{
	return json_is_true(json_object_get(copy->document, "removed"));
}

static int read_secrets(const struct record_store *store, enum record_place place, const char *name,
			json_t **secrets, struct fault *fault)
{
	char path[PATH_MAX];
	int error = json_file_load(path_of(store, place, name, SECRETS_SUFFIX, path),
				   FILE_BYTES_MAX, VERSION, secrets, fault);

	return error == -ENOENT ? 0 : error;
}

int record_store_read(struct record_store *store, const char *name, json_t **document,
		      json_t **secrets, struct fault *fault)
{
	*secrets = NULL;
	pthread_mutex_lock(&store->lock);

	struct copy copy = read_newest(store, name);
	int error = copy.error;

	if (error)
		*fault = copy.fault;
	else if (is_tombstone(&copy))
		error = fault_set(fault, FAULT_NOT_FOUND, "it has been removed");
	else
		error = read_secrets(store, copy.place, name, secrets, fault);
	pthread_mutex_unlock(&store->lock);
	*document = error ? NULL : json_incref(copy.document);
	json_decref(copy.document);
	return error;
}

/* On a read-only filesystem unlink() fails even if there is no such file. */
static int remove_copy(const struct record_store *store, enum record_place place, const char *name,
		       struct fault *fault)
{
	char path[PATH_MAX];

	if (!is_absent(path_of(store, place, name, RECORD_SUFFIX, path)) && unlink(path))
		return fault_set(fault, FAULT_HOST, "cannot remove %s: %s", path, strerror(errno));
	unlink(path_of(store, place, name, SECRETS_SUFFIX, path));
	return 0;
}

/* The fallback goes last: a tombstone there must outlast what it masks. */
static int remove_copies(const struct record_store *store, const char *name, struct fault *fault)
{
	int error = remove_copy(store, RECORD_PRIMARY, name, fault);

	return error ? error : remove_copy(store, RECORD_FALLBACK, name, fault);
}

/* A record counts only until the next boot, so it need not reach the disk. */
static int write_copy(const struct record_store *store, enum record_place place, const char *name,
		      json_t *document, json_t *secrets, struct fault *fault)
{
	char path[PATH_MAX];
	char secrets_path[PATH_MAX];
	int error = file_make_directory(store->directories[place], 0700, fault);

	path_of(store, place, name, SECRETS_SUFFIX, secrets_path);
	if (!error && secrets)
		error = json_file_write(secrets_path, 0600, json_incref(secrets),
					JSON_FILE_UNSYNCED, fault);
	else if (!error)
		unlink(secrets_path);
	return error ? error
		     : json_file_write(path_of(store, place, name, RECORD_SUFFIX, path), 0600,
				       json_incref(document), JSON_FILE_UNSYNCED, fault);
}

/* With the lock. If only the fallback takes it, @fault says why. */
static int write_newest(struct record_store *store, const char *name, json_t *document,
			json_t *secrets, struct fault *fault)
{
	struct fault second;

	/* This clock never steps back within a boot, and no record outlasts one. */
	if (json_object_update_new(document, json_pack("{si ss sI}", "version", VERSION, "boot_id",
						       store->boot_id, "sequence",
						       (json_int_t)monotonic_ns())) ||
	    (secrets && json_object_set_new(secrets, "version", json_integer(VERSION))))
		return fault_out_of_memory(fault);
	if (!write_copy(store, RECORD_PRIMARY, name, document, secrets, fault)) {
		if (remove_copy(store, RECORD_FALLBACK, name, &second))
			store->uses_fallback = true;
		return 0;
	}
	if (write_copy(store, RECORD_FALLBACK, name, document, secrets, &second))
		return fault_append(fault, " (also: %s)", second.text);
	if (!atomic_exchange(&store->uses_fallback, true))
		log_warning(name, "records go to %s for now: %s",
			    store->directories[RECORD_FALLBACK], fault->text);
	return 0;
}

int record_store_write(struct record_store *store, const char *name, json_t *document,
		       json_t *secrets, struct fault *fault)
{
	pthread_mutex_lock(&store->lock);

	int error = write_newest(store, name, document, secrets, fault);

	pthread_mutex_unlock(&store->lock);
	return error;
}

int record_store_remove(struct record_store *store, const char *name, struct fault *fault)
{
	struct fault ignored;

	pthread_mutex_lock(&store->lock);

	int result = remove_copies(store, name, fault);

	if (result) {
		json_t *tombstone = json_pack("{sb}", "removed", true);

		if (!write_newest(store, name, tombstone, NULL, &ignored))
			result = RECORD_MASKED;
		json_decref(tombstone);
	}
	pthread_mutex_unlock(&store->lock);
	return result;
}

int record_store_check_removable(struct record_store *store, struct fault *fault)
{
	const char *primary = store->directories[RECORD_PRIMARY];
	const char *fallback = store->directories[RECORD_FALLBACK];

	if (!eaccess(primary, W_OK) ||
	    (!file_make_directory(fallback, 0700, fault) && !eaccess(fallback, W_OK)))
		return 0;
	return fault_set(fault, FAULT_HOST, "neither %s nor %s can be written; make one writable",
			 primary, fallback);
}

/* With the lock. Returns false if the fallback copy is still there. */
static bool settle(const struct record_store *store, const char *name)
{
	struct copy copy = read_newest(store, name);
	json_t *secrets = NULL;
	struct fault ignored;
	bool failed = false;

	if (is_tombstone(&copy))
		failed = remove_copies(store, name, &ignored);
	else if (copy.place == RECORD_FALLBACK && copy.error != -ESTALE)
		failed = copy.error || read_secrets(store, copy.place, name, &secrets, &ignored) ||
			 write_copy(store, RECORD_PRIMARY, name, copy.document, secrets, &ignored);
	json_decref(copy.document);
	json_decref(secrets);
	return !failed && !remove_copy(store, RECORD_FALLBACK, name, &ignored);
}

void record_store_settle(struct record_store *store)
{
	json_t *names = json_array();

	pthread_mutex_lock(&store->lock);

	bool settled = list_place(store, RECORD_FALLBACK, false, names);

	for (size_t i = 0; i < json_array_size(names); i++)
		settled &= settle(store, json_string_value(json_array_get(names, i)));
	store->uses_fallback = !settled;
	pthread_mutex_unlock(&store->lock);
	json_decref(names);
}
