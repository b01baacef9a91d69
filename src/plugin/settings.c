/* Turning the options that a container engine passes on into settings. */
#include "settings.h"

#include <string.h>

#include "base/text.h"
#include "config/configuration.h"

/* What a LUN holds is not trusted. _netdev has systemd unmount it before the network goes. */
#define DEFAULT_MOUNT_OPTIONS "nosuid,nodev,_netdev"

static int set_filesystem(struct volume_settings *settings, const char *value, struct fault *fault)
{
	if (*value && !value[strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789")] &&
	    text_copy(settings->filesystem, sizeof(settings->filesystem), value))
		return 0;
	return fault_set(fault, FAULT_USAGE,
			 "fs: '%.64s' is not a filesystem's name, such as ext4 or xfs", value);
}

static int set_formatting(struct volume_settings *settings, const char *value, struct fault *fault)
{
	if (formatting_parse(value, &settings->formatting, fault))
		return fault_append(fault, "; a filesystem's name goes in fs");
	return 0;
}

static int add_mount_options(struct volume_settings *settings, const char *value,
			     struct fault *fault)
{
	size_t length = strlen(settings->mount_options);

	if (!*value || text_format(settings->mount_options + length,
				   sizeof(settings->mount_options) - length, ",%s", value))
		return 0;
	return fault_set(fault, FAULT_USAGE, "mount-options: they take over %d bytes",
			 MOUNT_OPTIONS_SIZE);
}

/* USER or USER:GROUP, as chown and `docker run --user` have it. */
static int set_owner(struct attach_options *attach, const char *value, struct fault *fault)
{
	const char *colon = strchr(value, ':');
	char user[LOGIN_NAME_MAX];
	int error;

	if (!colon || !text_format(user, sizeof(user), "%.*s", (int)(colon - value), value))
		return attach_options_set(attach, "owner", value, fault);
	error = attach_options_set(attach, "owner", user, fault);
	return error ? error : attach_options_set(attach, "group", colon + 1, fault);
}

static int set(struct volume_settings *settings, const char *key, const char *value,
	       struct fault *fault)
{
	int error;

	if (!strcmp(key, "fs"))
		return set_filesystem(settings, value, fault);
	if (!strcmp(key, "format"))
		return set_formatting(settings, value, fault);
	if (!strcmp(key, "mount-options") || !strcmp(key, "mount_options") || !strcmp(key, "o"))
		return add_mount_options(settings, value, fault);
	if (!strcmp(key, "owner"))
		return set_owner(&settings->attach, value, fault);
	error = attach_options_set(&settings->attach, key, value, fault);
	if (error && !option_find(key))
		return fault_append(fault, " (a volume also takes format, fs and mount-options)");
	return error;
}

static int apply_configuration(const struct directories *directories, struct attach_options *attach,
			       struct fault *fault)
{
	struct configuration *configuration;
	int error = configuration_load(directories, &configuration, fault);

	if (error)
		return error;
	error = configuration_apply(configuration, attach, fault);
	configuration_free(configuration);
	return error;
}

static int finish(const struct directories *directories, struct attach_options *attach,
		  struct fault *fault)
{
	int error = apply_configuration(directories, attach, fault);

	if (error)
		return error;
	if (!frontend_traits(attach->frontend)->is_block_device)
		return fault_set(
			fault, FAULT_USAGE,
			"a volume needs a block device, so it takes nbd or ublk, and not %s",
			frontend_traits(attach->frontend)->name);
	if (!attach->volume.read_only && !attach->volume.preempt &&
	    !attach_options_given(attach, "exclusive") &&
	    !attach_options_given(attach, "exclusive-if-supported"))
		attach->volume.exclusive_if_supported = true;
	attach->owner = FRONTEND_DEFAULT_OWNER;
	attach->group = FRONTEND_DEFAULT_GROUP;
	attach->mode = FRONTEND_DEFAULT_MODE;
	return attach_options_finish(attach, directories, fault);
}

int volume_settings_read(const struct directories *directories, const char *name, json_t *options,
			 struct volume_settings *settings, struct fault *fault)
{
	struct attach_options *attach = &settings->attach;
	const char *key;
	json_t *value;
	int error = 0;

	*settings = (struct volume_settings){ .mount_options = DEFAULT_MOUNT_OPTIONS };
	attach_options_init(attach);
	json_object_foreach(options, key, value) {
		if (!json_is_string(value))
			return fault_set(fault, FAULT_USAGE, "%.64s: its value is not a string",
					 key);
		error = set(settings, key, json_string_value(value), fault);
		if (error)
			return error;
	}
	if (!attach->has_lun)
		return fault_set(fault, FAULT_USAGE,
				 "a volume needs the URL of one LUN, such as -o "
				 "url=iser://192.0.2.2/iqn.2026-01.com.example:db/1");
	if (!attach_options_given(attach, "name"))
		error = attach_options_set(attach, "name", name, fault);
	settings->owner = attach->owner;
	settings->group = attach->group;
	settings->mode = attach->mode;
	if (!error)
		error = finish(directories, attach, fault);
	if (!error && attach->volume.read_only)
		error = add_mount_options(settings, "ro", fault);
	return error;
}
