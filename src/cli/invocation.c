/* What most commands need: their flags' values, whole options for a URL, and its disk. */
#include "invocation.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/quantity.h"

#define OWN_PROCESS_NO_PATH_TIMEOUT_MS 120000

const char *invocation_flag(const struct invocation *invocation, const char *name)
{
	const struct command_flag *flags = invocation->command->flags;

	for (size_t i = 0; flags && flags[i].name; i++) {
		assert(i < COMMAND_FLAGS_MAX);
		if (strcmp(flags[i].name, name) == 0)
			return invocation->flag_values[i];
	}
	return NULL;
}

int invocation_size(const struct invocation *invocation, const char *name, uint64_t *bytes,
		    struct fault *fault)
{
	const char *value = invocation_flag(invocation, name);

	return value && size_parse(value, bytes, fault) ? fault_prefix(fault, "--%s", name) : 0;
}

int invocation_rate(const struct invocation *invocation, const char *name,
		    uint64_t *bytes_per_second, struct fault *fault)
{
	const char *value = invocation_flag(invocation, name);
	char size[QUANTITY_TEXT_SIZE];

	if (!value)
		return 0;
	size_t length = strlen(value);

	if (length > 2 && strcmp(value + length - 2, "/s") == 0)
		length -= 2;
	if (!text_format(size, sizeof(size), "%.*s", (int)length, value))
		return fault_set(fault, FAULT_USAGE, "--%s is too long; write it as in 100M", name);
	if (size_parse(size, bytes_per_second, fault) < 0)
		return fault_prefix(fault, "--%s", name);
	if (*bytes_per_second < KIB)
		return fault_set(fault, FAULT_USAGE,
				 "--%s is in bytes a second, and at least 1K; write it as in 100M",
				 name);
	return 0;
}

int invocation_duration(const struct invocation *invocation, const char *name, uint64_t *ms,
			struct fault *fault)
{
	const char *value = invocation_flag(invocation, name);

	return value && duration_parse(value, ms, fault) ? fault_prefix(fault, "--%s", name) : 0;
}

int invocation_number(const struct invocation *invocation, const char *name, uint64_t minimum,
		      uint64_t maximum, uint64_t *number, struct fault *fault)
{
	const char *value = invocation_flag(invocation, name);

	if (value && number_parse(value, minimum, maximum, number, fault))
		return fault_prefix(fault, "--%s", name);
	return 0;
}

int invocation_configuration(const struct invocation *invocation,
			     const struct configuration **configuration, struct fault *fault)
{
	static struct configuration *loaded;
	int error = loaded ? 0 : configuration_load(&invocation->directories, &loaded, fault);

	*configuration = loaded;
	return error;
}

static int take_variable(struct attach_options *options, const char *key, const char *current,
			 const char *variable, struct fault *fault)
{
	const char *value = getenv(variable);

	if (*current || !value || !*value || attach_options_set(options, key, value, fault) == 0)
		return 0;
	return fault_prefix(fault, "%s", variable);
}

static int take_environment(struct attach_options *options, struct fault *fault)
{
	const struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	const char *const variables[][3] = {
		{ "chap-user", iscsi->chap.user, "LIBISCSI_CHAP_USERNAME" },
		{ "chap-secret", iscsi->chap.secret, "LIBISCSI_CHAP_PASSWORD" },
		{ "target-chap-user", iscsi->target_chap.user, "LIBISCSI_CHAP_TARGET_USERNAME" },
		{ "target-chap-secret", iscsi->target_chap.secret,
		  "LIBISCSI_CHAP_TARGET_PASSWORD" },
	};
	int error = 0;

	for (size_t i = 0; !error && i < ARRAY_LENGTH(variables); i++)
		error = take_variable(options, variables[i][0], variables[i][1], variables[i][2],
				      fault);
	return error;
}

static int complete(const struct invocation *invocation, enum options_use use,
		    struct attach_options *options, struct fault *fault)
{
	const struct configuration *configuration;
	int error = take_environment(options, fault);

	if (!error)
		error = invocation_configuration(invocation, &configuration, fault);
	if (error)
		return error;
	if (use == FOR_ATTACHED_VOLUME) {
		error = configuration_apply(configuration, options, fault);
	} else {
		/* A default meant for volumes, such as `exclusive`, must not reach a backup. */
		error = configuration_apply_login(configuration, options, fault);
		if (!attach_options_given(options, "no-path-timeout"))
			options->volume.no_path_timeout_ms = OWN_PROCESS_NO_PATH_TIMEOUT_MS;
		if (!attach_options_given(options, "discover-paths"))
			options->volume.target.discover_paths = false;
	}
	return error ? error : attach_options_finish(options, &invocation->directories, fault);
}

static void warn_of_oddities(const struct attach_options *options)
{
	const struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	const char *const names[][2] = {
		{ "target", iscsi->target_name },
		{ "initiator",
		  attach_options_given(options, "initiator-name") ? iscsi->initiator_name : "" },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		const char *oddity = *names[i][1] ? iscsi_name_oddity(names[i][1]) : NULL;

		if (oddity)
			log_warning(NULL, "the %s name '%s' %s; sending it as it is", names[i][0],
				    names[i][1], oddity);
	}
	if (iscsi->transport == TRANSPORT_ISER &&
	    (iscsi->header_digest == DIGEST_CRC32C || iscsi->data_digest == DIGEST_CRC32C))
		log_warning(NULL, "iSER has no digests; they apply to iscsi:// only");
}

static int configured_options(const struct invocation *invocation, const char *name,
			      struct attach_options *options, struct fault *fault)
{
	const struct configuration *configuration;
	int error = invocation_configuration(invocation, &configuration, fault);

	if (error)
		return error;
	const struct configured_volume *volume = configuration_volume_find(configuration, name);

	if (!volume)
		return 0;
	if (invocation->options.given)
		return fault_set(
			fault, FAULT_USAGE,
			"'%s' takes its options from %s:%u; change them there, or give a URL", name,
			volume->file, volume->line);
	error = configuration_volume_options(configuration, volume, options, fault);
	return error ? error : 1;
}

int invocation_options(const struct invocation *invocation, const char *url, enum options_use use,
		       struct attach_options *options, struct fault *fault)
{
	int error = 0;

	if (use == FOR_ATTACHED_VOLUME && !strchr(url, '/'))
		error = configured_options(invocation, url, options, fault);
	if (error)
		return error < 0 ? error : 0;
	*options = invocation->options;
	error = attach_options_set(options, "url", url, fault);
	if (!error)
		error = complete(invocation, use, options, fault);
	if (!error)
		warn_of_oddities(options);
	return error;
}

int invocation_target_options(const struct invocation *invocation, const char *url,
			      const char *target_name, struct attach_options *options,
			      struct fault *fault)
{
	*options = invocation->options;
	int error = attach_options_set(options, "url", url, fault);

	text_copy(options->volume.target.iscsi.target_name, ISCSI_NAME_SIZE, target_name);
	return error ? error : complete(invocation, FOR_OWN_PROCESS, options, fault);
}

static int select_only_disk(struct engine *engine, struct attach_options *options,
			    struct fault *fault)
{
	char url[URL_TEXT_SIZE];
	uint32_t *luns;
	size_t count;
	int error = engine_list_disks(engine, &options->volume.target, &luns, &count, fault);

	if (error)
		return error;
	attach_options_url(options, url);
	if (count == 1)
		error = attach_options_select_lun(options, luns[0], false, fault);
	else if (count == 0)
		error = fault_set(fault, FAULT_NOT_FOUND,
				  "%s has no disk for us; map a LUN to '%s' on the target", url,
				  options->volume.target.iscsi.initiator_name);
	else
		error = fault_set(fault, FAULT_USAGE,
				  "the target has %zu disks; name one, as in %s/%u", count, url,
				  luns[0]);
	free(luns);
	return error;
}

int command_select_lun(struct engine *engine, struct attach_options *options, struct fault *fault)
{
	int error = attach_options_need_target(options, fault);

	return error || options->has_lun ? error : select_only_disk(engine, options, fault);
}
