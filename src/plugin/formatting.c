/* Deciding whether a volume's LUN may be formatted. */
#include "formatting.h"

#include <string.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "control/client.h"
#include "input/quantity.h"

#define DEFAULT_FILESYSTEM "ext4"
/* Ten seconds on gigabit Ethernet. An engine waits a minute or two for the whole mount. */
#define READING_BYTES_MAX (UINT64_C(1024) * MIB)

/* A block device cannot tell of holes. With no answer there are none, and reading decides. */
static uint64_t ask_for_extent(const void *device, uint64_t offset, bool *is_hole)
{
	json_t *extent = NULL;
	struct fault ignored;

	control_call(json_pack("{ss ss sI}", "command", "extent", "volume", device, "offset",
			       (json_int_t)offset),
		     CONTROL_START_NEVER, &extent, &ignored);

	json_int_t length = json_integer_value(json_object_get(extent, "length"));

	*is_hole = length > 0 && json_is_true(json_object_get(extent, "hole"));
	json_decref(extent);
	return length > 0 ? (uint64_t)length : UINT64_MAX;
}

static int check_blank(const struct plugin_record *record, const struct volume_settings *settings,
		       const char *device, struct fault *fault)
{
	struct blank_check check = {
		.find_extent = ask_for_extent,
		.context = device,
		.budget_bytes =
			settings->formatting == FORMAT_STRICT ? UINT64_MAX : READING_BYTES_MAX,
	};
	char size[QUANTITY_TEXT_SIZE];
	int error = filesystem_check_blank(device, &check, fault);

	if (!error && check.unseen_bytes)
		log_warning(record->name,
			    "the LUN is taken for blank, though its last %s was only sampled; "
			    "format=strict reads it all",
			    size_format(check.unseen_bytes, size));
	return error;
}

int formatting_find_or_make(const struct plugin_record *record,
			    const struct volume_settings *settings, const char *device,
			    char type[FILESYSTEM_TYPE_SIZE], struct fault *fault)
{
	int error = filesystem_probe(device, type, fault);

	if (error)
		return error;
	if (*type && *settings->filesystem && strcmp(type, settings->filesystem) != 0)
		return fault_set(
			fault, FAULT_IN_USE,
			"the LUN holds %s, not %s; create the volume with fs=%s or with no fs",
			type, settings->filesystem, type);
	if (*type)
		return 0;
	if (settings->attach.disk.read_only)
		return fault_set(fault, FAULT_USAGE,
				 "the LUN is blank, and a read-only one is not formatted");
	if (record->disk)
		return fault_set(
			fault, FAULT_IO,
			"the LUN held a filesystem before and now reads as blank; if that is "
			"intended, remove the volume and create it again");
	if (settings->formatting == FORMAT_NEVER)
		return fault_set(
			fault, FAULT_USAGE,
			"the LUN has no filesystem, and format is never; make one on it yourself");
	error = check_blank(record, settings, device, fault);
	if (error)
		return error;
	text_copy(type, FILESYSTEM_TYPE_SIZE,
		  *settings->filesystem ? settings->filesystem : DEFAULT_FILESYSTEM);
	log_info(record->name, "making %s on %s", type, device);
	return filesystem_make(device, type, fault);
}
