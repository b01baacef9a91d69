/* What this host would refuse of a volume, found without the daemon and without a change. */
#include "preflight.h"

#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "../output.h"
#include "base/file.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "control/record_store.h"
#include "volume/volume.h"

struct present_volume {
	struct attach_options options;
	struct disk_keys keys; /* none until its disk has been seen */
};

/* @info may be NULL. */
static int add_volume(struct preflight *preflight, const struct attach_options *options,
		      const struct volume_info *info, struct fault *fault)
{
	struct present_volume *volumes =
		reallocarray(preflight->volumes, preflight->count + 1, sizeof(*volumes));

	if (!volumes)
		return fault_out_of_memory(fault);
	preflight->volumes = volumes;
	volumes[preflight->count] = (struct present_volume){ .options = *options };
	if (info)
		disk_find_keys(info, &options->volume, &volumes[preflight->count].keys);
	preflight->count++;
	return 0;
}

static const struct present_volume *find_by_name(const struct preflight *preflight,
						 const char *name)
{
	for (size_t i = 0; i < preflight->count; i++) {
		if (strcmp(preflight->volumes[i].options.name, name) == 0)
			return &preflight->volumes[i];
	}
	return NULL;
}

/* Like the daemon, this passes over a record that it cannot read. */
static int add_recorded(struct preflight *preflight, struct record_store *store, const char *name,
			struct fault *fault)
{
	struct attach_options options;
	json_t *record, *secrets;
	struct fault ignored;
	int error = 0;

	if (record_store_read(store, name, &record, &secrets, &ignored))
		return 0;
	const json_t *disk = json_object_get(record, "disk");
	struct volume_info info = { .size_bytes = field_number(disk, "size_bytes"),
				    .weak_identity = field_is_true(disk, "weak_identity") };

	text_copy(info.identity.designator, VOLUME_IDENTITY_SIZE, field_text(disk, "designator"));
	text_copy(info.identity.serial, VOLUME_IDENTITY_SIZE, field_text(disk, "serial"));
	attach_options_init(&options);
	if (!attach_options_set_json(&options, json_object_get(record, "options"), &ignored) &&
	    (!secrets ||
	     !attach_options_set_json(&options, json_object_get(secrets, "options"), &ignored)))
		error = add_volume(preflight, &options, disk ? &info : NULL, fault);
	explicit_bzero(&options, sizeof(options));
	json_decref(record);
	json_decref(secrets);
	return error;
}

static bool was_detached(struct record_store *detached, const char *name)
{
	json_t *record, *secrets;
	struct fault ignored;
	bool is_there = record_store_read(detached, name, &record, &secrets, &ignored) == 0;

	json_decref(record);
	json_decref(secrets);
	return is_there;
}

/* The daemon attaches these as it starts, which an import makes it do. */
static int add_configured(struct preflight *preflight, struct fault *fault)
{
	const struct configuration *configuration = preflight->configuration;
	struct attach_options options;
	struct record_store detached;
	struct fault ignored;
	int error = record_store_open(&detached, preflight->directories, RECORDS_DETACHED, fault);

	for (size_t i = 0; !error && i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);

		if (!find_by_name(preflight, volume->name) &&
		    !was_detached(&detached, volume->name) &&
		    !configuration_volume_options(configuration, volume, &options, &ignored) &&
		    options.startup == STARTUP_AUTOMATIC)
			error = add_volume(preflight, &options, NULL, fault);
	}
	explicit_bzero(&options, sizeof(options));
	return error;
}

int preflight_load(struct preflight *preflight, struct fault *fault)
{
	struct record_store store;
	int error = record_store_open(&store, preflight->directories, RECORDS_ATTACHED, fault);
	json_t *names = error ? NULL : record_store_names(&store);

	for (size_t i = 0; !error && i < json_array_size(names); i++)
		error = add_recorded(preflight, &store, json_string_value(json_array_get(names, i)),
				     fault);
	json_decref(names);
	return error ? error : add_configured(preflight, fault);
}

void preflight_release(struct preflight *preflight)
{
	if (preflight->volumes)
		explicit_bzero(preflight->volumes, preflight->count * sizeof(*preflight->volumes));
	free(preflight->volumes);
}

/* Unlike attach_options_same_lun(), over either transport. */
static bool has_same_lun(const struct attach_options *a, const struct attach_options *b)
{
	return a->volume.lun == b->volume.lun &&
	       !strcasecmp(a->volume.target.iscsi.target_name, b->volume.target.iscsi.target_name);
}

/* A volume imported by release 0.1.0 has auto for a digest of None, which comes to the same. */
static void keep_digest(enum digest_choice *wanted, enum digest_choice present)
{
	if (*wanted == DIGEST_NONE && present == DIGEST_PREFER_NONE)
		*wanted = present;
}

/* With no name given, it matches a volume that has the same URL and options. */
static const struct present_volume *find_meant(const struct preflight *preflight,
					       struct attach_options *options)
{
	const struct present_volume *meant = find_by_name(preflight, options->name);
	struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	char name[VOLUME_NAME_SIZE];

	if (meant) {
		keep_digest(&iscsi->header_digest,
			    meant->options.volume.target.iscsi.header_digest);
		keep_digest(&iscsi->data_digest, meant->options.volume.target.iscsi.data_digest);
	}
	if (meant || attach_options_given(options, "name"))
		return meant;
	text_copy(name, sizeof(name), options->name);
	for (size_t i = 0; i < preflight->count; i++) {
		meant = &preflight->volumes[i];
		text_copy(options->name, sizeof(options->name), meant->options.name);
		if (has_same_lun(&meant->options, options) &&
		    !attach_options_differ(&meant->options, options, NULL, 0))
			return meant;
	}
	text_copy(options->name, sizeof(options->name), name);
	return NULL;
}

static bool is_on_disk(const struct present_volume *volume, const struct attach_options *options,
		       const struct volume_info *info, const struct disk_keys *keys)
{
	const struct portal *portal = &volume->options.volume.target.portals[0];
	struct fault ignored;

	for (unsigned int i = 0; i < keys->count; i++)
		if (disk_keys_include(&volume->keys, keys->keys[i]))
			return true;
	if (volume->keys.count)
		return false;
	if (*volume->options.identity && !info->weak_identity)
		return attach_options_check_identity(&volume->options, info, &ignored) == 0;
	for (unsigned int i = 0; i < options->volume.target.portal_count; i++) {
		if (portal_equal(portal, &options->volume.target.portals[i]))
			return has_same_lun(&volume->options, options);
	}
	return false;
}

/* Whether the daemon would find them to be two disks with one identity. */
static bool are_twins(const struct attach_options *a, const struct attach_options *b)
{
	struct engine *engine;
	struct fault ignored;

	if (engine_new(NULL, &engine, &ignored))
		return false;

	bool differ = volume_disks_differ(engine, &a->volume, &b->volume);

	engine_free(engine);
	return differ;
}

static int check_writers(const struct preflight *preflight, const struct attach_options *options,
			 const struct volume_info *info, struct fault *fault)
{
	struct disk_keys keys;
	bool has_twin = false;

	if (options->volume.read_only)
		return 0;
	disk_find_keys(info, &options->volume, &keys);
	for (size_t i = 0; i < preflight->count; i++) {
		const struct present_volume *volume = &preflight->volumes[i];

		if (volume->options.volume.read_only || !is_on_disk(volume, options, info, &keys))
			continue;
		has_twin = are_twins(options, &volume->options);
		if (!has_twin)
			return fault_set(
				fault, FAULT_IN_USE,
				"the LUN is attached for writing as %s on this host; detach "
				"that, or add --read-only%s",
				volume->options.name,
				volume_twin_advice(info, &options->volume,
						   &volume->options.volume));
	}
	/* That key's lock is the twin's. */
	if (has_twin)
		return 0;

	int lock = 0;

	for (unsigned int i = 0; i < keys.count && lock != -EBUSY; i++) {
		lock = file_lock_number(preflight->directories->state, digest_number(keys.keys[i]),
					fault);
		file_unlock(lock);
	}
	return lock != -EBUSY ? 0
			      : fault_set(fault, FAULT_IN_USE,
					  "a command on this host is writing to the LUN; let it "
					  "end, or add --read-only");
}

/*
 * Checks that a file can be created in @path, even if @path has to be made first. Returns 0, or an
 * errno with @path cut to the part at fault.
 */
static int find_obstacle(char path[PATH_MAX])
{
	char parent[PATH_MAX];
	struct stat status;

	while (lstat(path, &status) < 0 && errno == ENOENT && strlen(path) > 1) {
		text_copy(parent, sizeof(parent), path);
		text_copy(path, PATH_MAX, dirname(parent));
	}
	if (stat(path, &status) < 0)
		return errno;
	if (!S_ISDIR(status.st_mode))
		return ENOTDIR;
	return access(path, W_OK | X_OK) < 0 ? errno : 0;
}

static int check_directory(const char *directory, const char *option, struct fault *fault)
{
	char path[PATH_MAX];

	text_copy(path, sizeof(path), directory);

	int error = find_obstacle(path);
	bool lacks_privilege = error == EACCES || error == EPERM || error == EROFS;

	return !error ? 0
		      : fault_set(fault, lacks_privilege ? FAULT_HOST : FAULT_USAGE,
				  "cannot use %s: %s; give %s a directory that you can write to",
				  path, strerror(error), option);
}

static int check_socket(const char *path, struct fault *fault)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char copy[PATH_MAX];
	struct stat status;

	text_copy(copy, sizeof(copy), path);

	const char *directory = dirname(copy);

	if (stat(directory, &status) < 0 || !S_ISDIR(status.st_mode))
		return fault_set(
			fault, FAULT_USAGE,
			"cannot make the socket %s; give a path in a directory that exists", path);
	if (lstat(path, &status) < 0)
		return check_directory(directory, "--socket", fault);
	if (!S_ISSOCK(status.st_mode))
		return fault_set(fault, FAULT_USAGE,
				 "%s exists and is not a socket; give a path that is free", path);
	text_copy(address.sun_path, sizeof(address.sun_path), path);

	int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool is_live = connect(probe, (struct sockaddr *)&address, sizeof(address)) == 0;

	if (probe >= 0)
		close(probe);
	return !is_live ? 0
			: fault_set(fault, FAULT_IN_USE,
				    "something else listens on %s; stop it, or give another path",
				    path);
}

static int check_location(const struct attach_options *options, struct fault *fault)
{
	enum frontend_location location = frontend_traits(options->frontend)->location;
	char path[PATH_MAX];
	struct stat status;

	if (location == LOCATION_SOCKET)
		return check_socket(options->location, fault);
	if (location != LOCATION_DIRECTORY)
		return 0;
	text_format(path, sizeof(path), "%s/%s", options->location, options->name);
	if (lstat(path, &status) < 0)
		return check_directory(options->location, "--fuse", fault);
	/* What an earlier volume left in its place is open to nobody. */
	if ((status.st_mode & ALLPERMS & ~(mode_t)S_IWUSR) != S_ISVTX)
		return fault_set(fault, FAULT_IN_USE,
				 "%s already exists, and the disk would hide it; move it away, or "
				 "choose another directory",
				 path);
	return 0;
}

static int check_writable(const char *config, struct fault *fault)
{
	char path[PATH_MAX];

	text_format(path, sizeof(path), "%s/conf.d", config);

	int error = find_obstacle(path);

	return !error ? 0
		      : fault_set(fault, FAULT_HOST,
				  "cannot save it in %s: %s; make that a writable directory", path,
				  strerror(error));
}

static int check_saving(const struct preflight *preflight, const struct attach_options *options,
			struct fault *fault)
{
	const struct configured_volume *volume =
		configuration_volume_find(preflight->configuration, options->name);
	char own_file[PATH_MAX], url[URL_TEXT_SIZE];
	struct attach_options old;

	if (!volume)
		return check_writable(preflight->directories->config, fault);
	int error = configuration_volume_options(preflight->configuration, volume, &old, fault);
	bool is_another = !error && !has_same_lun(&old, options);
	bool is_saved = !error && !attach_options_differ(&old, options, NULL, 0) &&
			old.startup == options->startup;

	if (is_another)
		attach_options_url(&old, url);
	explicit_bzero(&old, sizeof(old));
	if (is_another)
		return fault_set(fault, FAULT_USAGE,
				 "%s:%u gives the name '%s' to %s; choose another --name, or run "
				 "'iser-attach detach --forget %s'",
				 volume->file, volume->line, options->name, url, options->name);
	if (is_saved)
		return 0;
	text_format(own_file, sizeof(own_file), "%s/conf.d/volume-%s.conf",
		    preflight->directories->config, options->name);
	if (strcmp(volume->file, own_file) != 0)
		return fault_set(fault, FAULT_USAGE,
				 "'%s' is defined at %s:%u; change or remove it there",
				 options->name, volume->file, volume->line);
	return check_writable(preflight->directories->config, fault);
}

int preflight_admit(struct preflight *preflight, struct attach_options *options,
		    const struct volume_info *info, struct fault *fault)
{
	const struct present_volume *meant = find_meant(preflight, options);
	char difference[FAULT_TEXT_SIZE / 2];

	if (meant &&
	    attach_options_differ(&meant->options, options, difference, sizeof(difference)))
		return fault_set(fault, FAULT_USAGE,
				 "%s is already attached with other options (%s); detach it first, "
				 "or choose another --name",
				 options->name, difference);
	int error = attach_options_check_identity(options, info, fault);

	if (!error && !meant)
		error = check_writers(preflight, options, info, fault);
	if (!error && !meant)
		error = check_location(options, fault);
	if (!error)
		error = check_saving(preflight, options, fault);
	return error || meant ? error : add_volume(preflight, options, info, fault);
}

int preflight_check_frontend(enum frontend_kind kind, struct fault *fault)
{
	const struct frontend_traits *traits = frontend_traits(kind);
	struct utsname system;
	int error = frontend_check_built(traits, fault);

	if (error)
		return error;
	uname(&system);
	if (traits->is_block_device && geteuid() != 0)
		return fault_set(fault, FAULT_HOST, "--%s needs root", traits->name);
	if (traits->module && access(traits->module_sign, F_OK) < 0 &&
	    !sysfs_find(NULL, "/lib/modules/%s/kernel/%s", system.release, traits->module_file))
		return fault_set(fault, FAULT_HOST, "this kernel has no %s module", traits->module);
	return 0;
}
