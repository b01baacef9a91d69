/* Opens a disk for cat, copy, run and bench, and keeps them off one that is in use. */
#include "own_disk.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "control/client.h"
#include "output.h"

/* What is known of a disk, whoever has it open. */
struct disk_description {
	const char *designator; /* empty unless no other disk has it */
	const char *target_name;
	int32_t lun;
};

static struct disk_description describe(const struct own_disk *own)
{
	return (struct disk_description){
		.designator = own->info.weak_identity ? "" : own->info.identity.designator,
		.target_name = own->options.disk.target.iscsi.target_name,
		.lun = own->options.disk.lun,
	};
}

/* One target has many addresses, so they prove nothing; its name is meant to be unique. */
static bool is_same_disk(struct disk_description one, struct disk_description other)
{
	if (*one.designator && *other.designator)
		return strcmp(one.designator, other.designator) == 0;
	return one.lun == other.lun && strcasecmp(one.target_name, other.target_name) == 0;
}

bool own_disk_is_same(const struct own_disk *one, const struct own_disk *other)
{
	return is_same_disk(describe(one), describe(other));
}

static bool is_volume_of(json_t *volume, const struct own_disk *own)
{
	bool weak = field_is_true(volume, "weak_identity");
	struct fault fault;
	struct url url;

	if (url_parse(field_text(volume, "url"), &url, &fault) < 0)
		return false;
	return is_same_disk(describe(own),
			    (struct disk_description){
				    .designator = weak ? "" : field_text(volume, "designator"),
				    .target_name = url.iscsi.target_name,
				    .lun = url.lun,
			    });
}

static int check_volume(const struct own_disk *own, json_t *volume, enum disk_use use,
			struct fault *fault)
{
	bool writable = !field_is_true(volume, "read_only");
	const char *name = field_text(volume, "name");
	/* Under another name we are another host, which a reader has to expect to write. */
	bool is_ours = strcasecmp(field_text(volume, "initiator_name"),
				  own->options.disk.target.iscsi.initiator_name) == 0;

	if (!is_volume_of(volume, own) || (!writable && (use != USE_OVERWRITE || !is_ours)))
		return 0;
	if (use != USE_READ)
		return fault_set(fault, FAULT_IN_USE,
				 "%s is in use, attached as %s; run `iser-attach detach %s` first",
				 own->url, name, name);
	log_warning(own->url, "attached for writing as %s, so what is read is not a snapshot",
		    name);
	return 0;
}

static int check_daemon(const struct own_disk *own, enum disk_use use, struct fault *fault)
{
	/* Devices outlive a daemon, and only a running one can say whose they are. */
	enum control_starting starting =
		use == USE_READ ? CONTROL_START_NEVER : CONTROL_START_IF_NEEDED;
	json_t *volumes;
	int error = control_call(json_pack("{ss}", "command", "list"), starting, &volumes, fault);

	if (error == CONTROL_NOT_RUNNING || (error && use == USE_READ))
		return 0;
	if (error)
		return fault_prefix(fault, "cannot tell whether %s is in use", own->url);
	for (size_t i = 0; !error && i < json_array_size(volumes); i++)
		error = check_volume(own, json_array_get(volumes, i), use, fault);
	json_decref(volumes);
	return error;
}

int own_engine_new(struct engine **engine, struct fault *fault)
{
	int error = engine_new(NULL, engine, fault);

	if (!error)
		log_start_writer(LOG_STYLE_TERMINAL);
	return error;
}

void own_engine_free(struct engine *engine)
{
	engine_free(engine);
	log_stop_writer();
}

int own_disk_prepare(struct own_disk *own, const struct invocation *invocation, const char *url,
		     struct fault *fault)
{
	return invocation_options(invocation, url, FOR_OWN_PROCESS, &own->options, fault);
}

static int open_disk(struct own_disk *own, struct engine *engine, struct fault *fault)
{
	int error = command_open_disk(engine, &own->options, &own->disk, fault);

	if (error)
		return error;
	disk_get_info(own->disk, &own->info);
	attach_options_url(&own->options, own->url);
	return 0;
}

static bool reserves(const struct disk_options *options)
{
	return options->exclusive || options->exclusive_if_supported;
}

static void reserve_nothing(struct disk_options *options)
{
	options->exclusive = options->exclusive_if_supported = options->preempt = false;
}

int own_disk_check(struct own_disk *own, struct engine *engine, enum disk_use use,
		   struct fault *fault)
{
	struct disk_options *options = &own->options.disk;
	struct disk_options wanted = *options;
	int error;

	reserve_nothing(options);
	options->read_only |= reserves(&wanted);
	error = open_disk(own, engine, fault);
	if (!error)
		error = check_daemon(own, use == USE_READ && reserves(&wanted) ? USE_WRITE : use,
				     fault);
	own_disk_close(own);
	wanted.lun = options->lun;
	*options = wanted;
	return error;
}

int own_disk_open(struct own_disk *own, struct engine *engine, enum disk_use use,
		  struct fault *fault)
{
	struct disk_options *options = &own->options.disk;
	int error = 0;

	if (use != USE_READ && options->read_only)
		return fault_set(
			fault, FAULT_USAGE,
			"the LUN is to be written, but read-only is set; pass --no-read-only");
	options->read_only = use == USE_READ;
	if (use == USE_READ)
		reserve_nothing(options);
	/*
	 * A host has one key, so reserving a LUN that the daemon holds would succeed, and closing
	 * it would then drop the daemon's reservation.
	 */
	if (reserves(options))
		error = own_disk_check(own, engine, use, fault);
	if (!error)
		error = open_disk(own, engine, fault);
	if (!error && use != USE_READ && own->info.read_only)
		error = fault_set(fault, FAULT_IO,
				  "%s is write-protected; make it writable on the target",
				  own->url);
	if (!error && !reserves(options))
		error = check_daemon(own, use, fault);
	return error;
}

void own_disk_close(struct own_disk *own)
{
	if (own->disk)
		disk_close(own->disk, DISK_RELEASE);
	own->disk = NULL;
}

int own_disk_range(const struct own_disk *own, const struct invocation *invocation,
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

void own_disk_explain(struct disk *disk, int error, struct fault *fault)
{
	struct volume_status status;

	disk_get_status(disk, &status);
	if (error == -ENOSPC)
		fault_append(fault, "the target has no space left; free some there");
	else if (error == -EROFS)
		fault_append(fault, "the LUN is write-protected; make it writable on the target");
	else if (status.last_error.kind != FAULT_NONE)
		fault_append(fault, "%s", status.last_error.text);
	else
		fault_append(fault, "%s", strerror(-error));
}
