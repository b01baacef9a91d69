/* Configured volumes that the daemon does not have. */
#include "absent.h"

#include <string.h>

#include "invocation.h"
#include "output.h"

static json_t *describe(const struct configuration *configuration,
			const struct configured_volume *volume, bool is_automatic)
{
	struct attach_options options;
	char url[URL_TEXT_SIZE];
	struct fault fault;
	int error = configuration_volume_options(configuration, volume, &options, &fault);

	if (!error)
		fault_set(&fault, FAULT_NOT_FOUND,
			  "it should be attached at boot, and is not; run `iser-attach attach %s`",
			  volume->name);

	json_t *described =
		json_pack("{ss ss sn ss sb sb ss? s[]}", "name", volume->name, "url",
			  attach_options_url(&options, url), "path", "state",
			  error		 ? "failed"
			  : is_automatic ? "absent"
					 : "manual",
			  "persistent", true, "read_only", options.volume.read_only, "last_error",
			  error || is_automatic ? fault.text : NULL, "paths");

	explicit_bzero(&options, sizeof(options));
	return described;
}

int absent_add(const struct invocation *invocation, const char *name, bool takes_manual,
	       json_t *volumes, struct fault *fault)
{
	const struct configuration *configuration;
	int error = invocation_configuration(invocation, &configuration, fault);

	if (error)
		return error;

	json_t *listed = json_object();

	for (size_t i = 0; i < json_array_size(volumes); i++)
		json_object_set_new(listed, field_text(json_array_get(volumes, i), "name"),
				    json_true());
	for (size_t i = 0; !error && i < configuration_volume_count(configuration); i++) {
		const struct configured_volume *volume = configuration_volume_at(configuration, i);

		if (json_object_get(listed, volume->name) ||
		    (name && strcmp(name, volume->name) != 0))
			continue;

		bool is_automatic = configuration_volume_is_automatic(configuration, volume);
		json_t *described = describe(configuration, volume, is_automatic);

		if (!takes_manual && !strcmp(field_text(described, "state"), "manual"))
			json_decref(described);
		else if (json_array_append_new(volumes, described))
			error = fault_out_of_memory(fault);
	}
	json_decref(listed);
	return error;
}
