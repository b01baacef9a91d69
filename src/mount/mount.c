/* Attaches the LUN of a URL, then mounts the filesystem on it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "config/configuration.h"
#include "control/client.h"
#include "helper.h"
#include "input/quantity.h"

#define PARTITION_MAX 255
#define PARTITION_WAIT_MS 10000
#define PARTITION_POLL_MS 20

struct mount_request {
	struct attach_options attach;
	char *filesystem_options;
	char type[32];	    /* empty to probe for it */
	uint64_t partition; /* 0 for the whole disk */
	bool remount;
};

/* `owner`, `group` and `mode` mean other things to mount(8), and only a device can be mounted. */
static bool is_attach_option(const char *name)
{
	const struct option_info *option = option_find(name);

	return option && (option->scope != OPTION_EXPORT || !strcmp(name, "name") ||
			  !strcmp(name, "nbd") || !strcmp(name, "ublk"));
}

static int add_option(struct mount_request *request, const char *name, const char *value,
		      struct fault *fault)
{
	if (!strcmp(name, "fs")) {
		if (!value || !text_copy(request->type, sizeof(request->type), value))
			return fault_set(fault, FAULT_USAGE, "fs needs a type, as in fs=ext4");
		return 0;
	}
	if (!strcmp(name, "partition"))
		return number_parse(value ? value : "", 1, PARTITION_MAX, &request->partition,
				    fault)
			       ? fault_prefix(fault, "partition")
			       : 0;
	/* Mount options are shown to every user. */
	if (is_attach_option(name) && (option_find(name)->traits & OPTION_SECRET))
		return fault_set(fault, FAULT_USAGE, "%s would be seen by other users; use %s-file",
				 name, name);
	if (is_attach_option(name))
		return attach_options_set(&request->attach, name, value, fault);
	if (!value && !strncmp(name, "no-", 3) && is_attach_option(name + 3))
		return attach_options_set(&request->attach, name + 3, "false", fault);

	request->remount |= !strcmp(name, "remount");
	if (mnt_optstr_append_option(&request->filesystem_options, name, value))
		return fault_out_of_memory(fault);
	return 0;
}

static int sort_options(struct mount_request *request, const char *options, struct fault *fault)
{
	char *rest = (char *)options;
	char *name, *value;
	size_t name_length, value_length;
	int error = 0;

	while (!error && rest &&
	       mnt_optstr_next_option(&rest, &name, &name_length, &value, &value_length) == 0) {
		char *name_copy = strndup(name, name_length);
		char *value_copy = value ? strndup(value, value_length) : NULL;

		if (!name_copy || (value && !value_copy))
			error = fault_out_of_memory(fault);
		else
			error = add_option(request, name_copy, value_copy, fault);
		free(name_copy);
		free(value_copy);
	}
	return error;
}

static int finish_options(struct attach_options *options, const char *url, struct fault *fault)
{
	struct configuration *configuration;
	struct directories directories;
	int error;

	if ((error = attach_options_set(options, "url", url, fault)) ||
	    (error = attach_options_need_target(options, fault)))
		return error;
	if (!options->has_lun)
		return fault_set(fault, FAULT_USAGE,
				 "the URL names no LUN; `iser-attach discover` lists them");
	if ((error = directories_find(&directories, fault)) ||
	    (error = configuration_load(&directories, &configuration, fault)))
		return error;
	error = configuration_apply(configuration, options, fault);
	configuration_free(configuration);
	if (!error && !frontend_traits(options->frontend)->is_block_device)
		return fault_set(
			fault, FAULT_USAGE,
			"the configuration asks for %s, which is no device; add the option "
			"nbd",
			frontend_traits(options->frontend)->name);
	return error ? error : attach_options_finish(options, &directories, fault);
}

static int mount_source(struct libmnt_context *context, const struct mount_request *request,
			const char *source, const char *directory)
{
	int result;

	if ((result = mnt_context_set_options(context, request->filesystem_options)) ||
	    (result = mnt_context_set_source(context, source)) ||
	    (result = mnt_context_set_target(context, directory)) ||
	    (result = mnt_context_set_fstype(context, *request->type ? request->type : NULL)))
		return helper_exit_code(context, result, directory);
	/* Our own type cannot come back here, and a filesystem such as NTFS may need its helper. */
	mnt_context_disable_helpers(context, !strcmp(request->type, "iser"));
	return helper_exit_code(context, mnt_context_mount(context), directory);
}

/* From Linux 6.18, a ublk device's partition table is read after the device has appeared. */
static void await_partition(const char *node)
{
	for (int ms = 0; ms < PARTITION_WAIT_MS && access(node, F_OK) < 0; ms += PARTITION_POLL_MS)
		usleep(PARTITION_POLL_MS * 1000);
}

static int mount_volume(struct libmnt_context *context, struct mount_request *request,
			json_t *volume, const char *directory)
{
	const char *name = json_string_value(json_object_get(volume, "name"));
	const char *path = json_string_value(json_object_get(volume, "path"));
	bool is_ours = json_is_true(json_object_get(volume, "changed"));
	struct libmnt_fs *present = helper_find_mount(context, directory);
	char **options = &request->filesystem_options;
	char device[PATH_MAX];

	if (!name || !path) {
		log_error(directory, "its volume has no device yet; see `iser-attach status`");
		return MNT_EX_FAIL;
	}
	if (request->partition)
		text_format(device, sizeof(device), "%sp%u", path,
			    (unsigned int)request->partition);
	else
		text_copy(device, sizeof(device), path);
	/* `mount -a` cannot see that a URL is mounted, and asks every time. */
	if (present && mnt_fs_streq_srcpath(present, device))
		return MNT_EX_SUCCESS;
	if (request->partition)
		await_partition(device);

	int code = MNT_EX_SYSERR;

	if (mnt_optstr_set_option(options, "_netdev", NULL) == 0 &&
	    (!json_is_true(json_object_get(volume, "read_only")) ||
	     mnt_optstr_append_option(options, "ro", NULL) == 0) &&
	    (!is_ours || (mnt_optstr_set_option(options, "helper", "iser") == 0 &&
			  mnt_optstr_set_option(options, VOLUME_OPTION, name) == 0)))
		code = mount_source(context, request, device, directory);
	if (code != MNT_EX_SUCCESS && is_ours)
		helper_detach(name);
	return code;
}

static int attach_and_mount(struct libmnt_context *context, struct mount_request *request,
			    const char *directory)
{
	struct fault fault;
	json_t *volumes;

	if (control_attach(&request->attach, 0, &volumes, &fault)) {
		log_error(directory, "%s", fault.text);
		return MNT_EX_FAIL;
	}

	int code = mount_volume(context, request, json_array_get(volumes, 0), directory);

	json_decref(volumes);
	return code;
}

int helper_mount(struct libmnt_context *context, const char *url, const char *directory)
{
	struct mount_request request = { 0 };
	struct fault fault;
	int code = MNT_EX_SUCCESS;

	attach_options_init(&request.attach);
	if (sort_options(&request, mnt_context_get_options(context), &fault) ||
	    (!request.remount && finish_options(&request.attach, url, &fault))) {
		log_error(directory, "%s", fault.text);
		code = MNT_EX_USAGE;
	} else if (request.remount) {
		code = mount_source(context, &request, "none", directory);
	} else if (!mnt_context_is_fake(context)) {
		code = attach_and_mount(context, &request, directory);
	}
	free(request.filesystem_options);
	explicit_bzero(&request, sizeof(request));
	return code;
}
