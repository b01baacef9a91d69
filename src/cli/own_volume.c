/* Opens a volume for cat, copy, compare, run and bench. */
#include "own_volume.h"

#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "refusal.h"

int own_engine_new(const struct invocation *invocation, bool will_serve, struct engine **engine,
		   struct fault *fault)
{
	int error = attachment_engine_new(&invocation->directories, will_serve, engine, fault);

	if (!error)
		log_start_writer(LOG_STYLE_TERMINAL);
	return error;
}

void own_engine_free(struct engine *engine)
{
	engine_free(engine);
	log_stop_writer();
}

int own_volume_prepare(struct own_volume *own, const struct invocation *invocation, const char *url,
		       struct fault *fault)
{
	return invocation_options(invocation, url, FOR_OWN_PROCESS, &own->options, fault);
}

int own_volume_attach(struct own_volume *own, struct engine *engine, enum attachment_use use,
		      struct fault *fault)
{
	const char *warnings[ATTACHMENT_WARNINGS_MAX];
	int error = command_select_lun(engine, &own->options, fault);

	if (!error)
		error = attachment_open(engine, &own->options,
					&(struct attachment_hooks){ .use = use }, NULL,
					&own->attachment, fault);
	if (error)
		return explain_refusal(engine, &own->options, fault);
	own->volume = attachment_volume(own->attachment);
	own->options.volume.queues = volume_queue_count(own->volume);
	volume_get_info(own->volume, &own->info);
	attach_options_url(&own->options, own->url);
	for (size_t i = 0, count = attachment_warnings(own->attachment, warnings); i < count; i++)
		log_warning(own->url, "%s", warnings[i]);
	return 0;
}

int own_volume_open(struct own_volume *own, struct engine *engine, bool writes, struct fault *fault)
{
	struct volume_options *options = &own->options.volume;

	if (writes && options->read_only)
		return fault_set(
			fault, FAULT_USAGE,
			"the LUN is to be written, but read-only is set; pass --no-read-only");
	options->read_only = !writes;
	if (!writes)
		options->exclusive = options->exclusive_if_supported = options->preempt = false;

	int error = own_volume_attach(own, engine,
				      writes ? ATTACHMENT_OVERWRITE : ATTACHMENT_PRIVATE, fault);

	if (!error && writes && own->info.read_only)
		error = fault_set(fault, FAULT_IO,
				  "%s is write-protected; make it writable on the target",
				  own->url);
	return error;
}

void own_volume_close(struct own_volume *own)
{
	if (own->attachment)
		attachment_close(own->attachment);
	own->attachment = NULL;
	own->volume = NULL;
}

int own_volume_range(const struct own_volume *own, const struct invocation *invocation,
		     uint64_t *offset, uint64_t *length, struct fault *fault)
{
	uint64_t size = own->info.size_bytes;
	int error;

	*offset = 0;
	error = invocation_size(invocation, "offset", offset, fault);
	if (error)
		return error;
	if (*offset > size)
		return fault_set(fault, FAULT_USAGE,
				 "--offset %" PRIu64 " is past the end of %s, which has %" PRIu64
				 " bytes",
				 *offset, own->url, size);
	*length = size - *offset;
	error = invocation_size(invocation, "length", length, fault);
	if (!error && *length > size - *offset)
		return fault_set(fault, FAULT_USAGE,
				 "--length %" PRIu64 " is too long: %s has %" PRIu64
				 " bytes from offset %" PRIu64,
				 *length, own->url, size - *offset, *offset);
	return error;
}

void own_volume_explain(struct volume *volume, int error, struct fault *fault)
{
	struct volume_status status;

	volume_get_status(volume, &status);
	if (error == -ENOSPC)
		fault_append(fault, "the target has no space left; free some there");
	else if (error == -EROFS)
		fault_append(fault, "the LUN is write-protected; make it writable on the target");
	else if (status.last_error.kind != FAULT_NONE)
		fault_append(fault, "%s", status.last_error.text);
	else
		fault_append(fault, "%s", strerror(-error));
}
