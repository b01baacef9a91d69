/* `compare`: whether a LUN holds the same bytes as a file or another LUN. */
#include <inttypes.h>

#include "base/bytes.h"
#include "commands.h"
#include "output.h"
#include "transfer/image_format.h"
#include "transfer/operand.h"
#include "transfer/wakeup.h"

#define STATUS_DIFFERENT 1

struct compare {
	const struct invocation *invocation;
	struct engine *engine;
	/* Only a transfer's source can be a stream, so a file comes first. */
	struct operand first, second;
	struct transfer transfer;
};

static int open_first(struct compare *compare, uint64_t *length, struct fault *fault)
{
	struct operand *first = &compare->first;
	int error;

	if (first->is_lun)
		return operand_open_lun(first, compare->invocation, compare->engine, false, length,
					fault);
	error = operand_open_file(first, compare->invocation, length, fault);
	if (error || invocation_flag(compare->invocation, "format"))
		return error;
	return image_format_check_source(first->text, file_medium_descriptor(first->medium),
					 compare->second.text, IMAGE_TO_COMPARE, fault);
}

/* @shorter is the side that ended first, if that is the only difference. */
static int report(const struct compare *compare, bool is_equal, const struct medium *shorter,
		  struct fault *fault)
{
	const struct medium *first = compare->first.medium, *second = compare->second.medium;
	uint64_t bytes = compare->transfer.done_bytes;
	uint64_t offset = second->start + bytes;
	int error = 0;

	if (compare->invocation->json)
		error = command_print_json(
			json_pack("{sb sI so sb}", "equal", is_equal, "bytes", (json_int_t)bytes,
				  "offset",
				  is_equal ? json_null() : json_integer((json_int_t)offset),
				  "ended_early", shorter != NULL),
			fault);
	else if (shorter)
		print_line("%s and %s differ in size: %s ends at offset %" PRIu64
			   ", and they are equal until then; pass --length %" PRIu64
			   " to compare only that",
			   first->name, second->name, shorter->name, offset, bytes);
	else if (!is_equal)
		print_line("%s and %s differ at offset %" PRIu64, first->name, second->name,
			   offset);
	if (error)
		return error;
	return is_equal ? 0 : STATUS_DIFFERENT;
}

static int open_and_compare(struct compare *compare, struct fault *fault)
{
	struct transfer *transfer = &compare->transfer;
	uint64_t first_length, second_length;
	int result = open_first(compare, &first_length, fault);

	if (!result)
		result = operand_open_lun(&compare->second, compare->invocation, compare->engine,
					  false, &second_length, fault);
	if (result)
		return result;
	transfer->source = compare->first.medium;
	transfer->destination = compare->second.medium;
	transfer->length = MIN(first_length, second_length);
	transfer->until_end = first_length == MEDIUM_UNBOUNDED;
	wakeup_catch_signals();
	result = transfer_compare(transfer, fault);
	if (result < 0)
		return result;
	if (result == COMPARISON_DIFFERENT)
		return report(compare, false, NULL, fault);
	if (transfer->done_bytes < second_length)
		return report(compare, false, transfer->source, fault);
	if (transfer->until_end ? result == COMPARISON_SOURCE_GOES_ON
				: first_length > second_length)
		return report(compare, false, transfer->destination, fault);
	return report(compare, true, NULL, fault);
}

static int run_compare(struct invocation *invocation, struct fault *fault)
{
	bool swaps = !url_has_scheme(invocation->operands[1]);
	const char *first = invocation->operands[swaps], *second = invocation->operands[!swaps];
	struct compare compare = {
		.invocation = invocation,
		.first = { .text = first, .is_lun = url_has_scheme(first) },
		.second = { .text = second, .is_lun = url_has_scheme(second) },
	};
	int result = operands_prepare(&compare.first, &compare.second, invocation,
				      &compare.transfer, fault);

	if (!result)
		result = own_engine_new(invocation, false, &compare.engine, fault);
	if (result)
		return result;
	result = open_and_compare(&compare, fault);
	operands_close(&compare.first, &compare.second);
	own_engine_free(compare.engine);
	return wakeup_conclude(result, fault);
}

static const struct command_flag compare_flags[] = {
	{ .name = "format",
	  .value_name = "raw",
	  .help = "Take a file's bytes as they are, whatever it seems to be." },
	{ .name = "offset",
	  .value_name = "SIZE",
	  .help = "Where to begin in a LUN. A file is used from its start. Default: 0." },
	{ .name = "length", .value_name = "SIZE", .help = "How many bytes. Default: all of both." },
	{ .name = "limit",
	  .value_name = "RATE",
	  .help = "At most this many bytes a second, such as 100M. Default: no limit." },
	{ .name = "progress", .help = "Show progress even if standard error is not a terminal." },
	{ .name = "no-progress", .help = "Show no progress, even on a terminal." },
	{ 0 },
};

const struct command command_compare = {
	.name = "compare",
	.operands = "A B",
	.summary = "Compare a LUN with a file or another LUN",
	.description =
		"Each side is a URL, a file, a block device, or - for standard input. Holes that "
		"both have are not read.\n"
		"It exits with 0 if they are equal. If their bytes or sizes differ, it gives the "
		"first offset that does and exits with 1. It needs no daemon and no root.",
	.examples = "iser-attach compare db.img iser://192.0.2.2/iqn.2026-01.com.example:db/1",
	.operands_min = 2,
	.operands_max = 2,
	.flags = compare_flags,
	.option_scopes = OPTION_LOGIN | OPTION_DISK,
	.has_json = true,
	.run = run_compare,
};
