/* Deciding whether a volume's LUN may be formatted. */
#include "filesystem/formatting.h"

#include <string.h>

#include "base/bytes.h"
#include "base/list.h"
#include "base/log.h"
#include "base/text.h"
#include "control/client.h"
#include "format_mark.h"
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

static int check_blank(const struct format_request *request, struct fault *fault)
{
	struct blank_check check = {
		.find_extent = ask_for_extent,
		.context = request->device,
		.budget_bytes =
			request->formatting == FORMAT_STRICT ? UINT64_MAX : READING_BYTES_MAX,
	};
	char size[QUANTITY_TEXT_SIZE];
	int error = filesystem_check_blank(request->device, &check, fault);

	if (!error && check.unseen_bytes)
		log_warning(request->name,
			    "the LUN is taken for blank, though its last %s was only sampled; "
			    "format=strict reads it all",
			    size_format(check.unseen_bytes, size));
	return error;
}

static int check_may_format(const struct format_request *request, struct fault *fault)
{
	if (request->is_read_only)
		return fault_set(fault, FAULT_USAGE,
				 "the LUN is blank, and a read-only one is not formatted");
	if (request->held_filesystem)
		return fault_set(
			fault, FAULT_IO,
			"the LUN held a filesystem before and now reads as blank; if that is "
			"intended, remove the volume and create it again");
	if (request->formatting == FORMAT_NEVER)
		return fault_set(
			fault, FAULT_USAGE,
			"the LUN has no filesystem, and format is never; make one on it yourself");
	return 0;
}

int formatting_find_or_make(const struct format_request *request, char type[FILESYSTEM_TYPE_SIZE],
			    struct fault *fault)
{
	const char *device = request->device;
	int error = filesystem_probe(device, type, fault);
	bool is_unfinished = (error == FILESYSTEM_UNKNOWN_DATA ||
			      (!strcmp(type, "xfs") && xfs_is_unfinished(device))) &&
			     format_mark_is_set(device, request->serial);

	if (error && !is_unfinished)
		return error;
	if (!*type || is_unfinished) {
		error = check_may_format(request, fault);
		if (!error && !is_unfinished)
			error = check_blank(request, fault);
		if (!error)
			error = format_mark_set(device, request->serial, fault);
		if (error)
			return error;
		text_copy(type, FILESYSTEM_TYPE_SIZE,
			  *request->type ? request->type : DEFAULT_FILESYSTEM);
		log_info(request->name, "making %s on %s", type, device);
		error = filesystem_make(device, type, is_unfinished, fault);
	}
	/* A mkfs that is not installed has left the disk blank. */
	if (error && fault->kind == FAULT_HOST && !is_unfinished)
		format_mark_clear(device, request->serial, &(struct fault){ 0 });
	/* It goes before the first mount, or later damage would pass for an unfinished format. */
	return error || request->is_read_only ? error
					      : format_mark_clear(device, request->serial, fault);
}

int formatting_parse(const char *text, enum formatting *formatting, struct fault *fault)
{
	static const char *const names[] = {
		[FORMAT_AUTO] = "auto",
		[FORMAT_STRICT] = "strict",
		[FORMAT_NEVER] = "never",
	};

	for (unsigned int i = 0; i < ARRAY_LENGTH(names); i++) {
		if (!strcasecmp(text, names[i])) {
			*formatting = (enum formatting)i;
			return 0;
		}
	}
	return fault_set(fault, FAULT_USAGE, "format: '%.64s' is not auto, strict or never", text);
}
