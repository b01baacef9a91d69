/* `copy`, and `cat`, which is a copy to standard output. */
#include <inttypes.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/text.h"
#include "input/quantity.h"
#include "output.h"
#include "own_disk.h"
#include "transfer/transfer.h"
#include "transfer/wakeup.h"

struct copy_side {
	const char *operand;
	bool is_lun;
	struct own_disk own;
	struct medium *medium;
};

struct copy {
	const struct invocation *invocation;
	struct engine *engine;
	struct copy_side source;
	struct copy_side destination;
	struct transfer transfer;
	uint64_t length; /* --length, or MEDIUM_UNBOUNDED */
	bool will_flush;
	uint64_t elapsed_ns;
};

static int parse_limit(const char *text, uint64_t *rate, struct fault *fault)
{
	char size[QUANTITY_TEXT_SIZE];
	size_t length = strlen(text);

	if (length > 2 && strcmp(text + length - 2, "/s") == 0)
		length -= 2;
	if (!text_format(size, sizeof(size), "%.*s", (int)length, text))
		return fault_set(fault, FAULT_USAGE, "--limit is too long; write it as in 100M");
	if (size_parse(size, rate, fault) < 0)
		return fault_prefix(fault, "--limit");
	if (*rate < KIB)
		return fault_set(
			fault, FAULT_USAGE,
			"--limit is in bytes a second, and at least 1K; write it as in 100M");
	return 0;
}

/* All that can be refused without the network is refused here. */
static int read_arguments(struct copy *copy, struct fault *fault)
{
	const struct invocation *invocation = copy->invocation;
	const char *limit = invocation_flag(invocation, "limit");
	struct copy_side *sides[] = { &copy->source, &copy->destination };
	uint64_t offset;
	int error = invocation_size(invocation, "offset", &offset, fault);

	copy->length = MEDIUM_UNBOUNDED;
	copy->transfer.verify = invocation_flag(invocation, "verify");
	copy->transfer.show_progress =
		invocation_flag(invocation, "progress") ||
		(isatty(STDERR_FILENO) && log_get_level() >= LOG_LEVEL_WARNING &&
		 !invocation_flag(invocation, "no-progress"));
	if (!error)
		error = invocation_size(invocation, "length", &copy->length, fault);
	if (!error && limit)
		error = parse_limit(limit, &copy->transfer.bytes_per_second, fault);
	for (size_t i = 0; !error && i < ARRAY_LENGTH(sides); i++) {
		if (sides[i]->is_lun)
			error = own_disk_prepare(&sides[i]->own, invocation, sides[i]->operand,
						 fault);
	}
	return error;
}

/* Sets *@room to the bytes that --offset and --length select. */
static int open_lun(struct copy *copy, struct copy_side *side, enum disk_use use, uint64_t *room,
		    struct fault *fault)
{
	uint64_t offset;
	int error;

	side->own.options.disk.queues = 1; /* more would only take memory */
	error = own_disk_open(&side->own, copy->engine, use, fault);
	if (!error)
		error = own_disk_range(&side->own, copy->invocation, &offset, room, fault);
	if (!error)
		error = lun_medium_new(side->own.disk, side->own.url, &side->medium, fault);
	if (!error)
		side->medium->start = offset;
	return error;
}

static int open_source(struct copy *copy, struct fault *fault)
{
	struct copy_side *side = &copy->source;
	struct transfer *transfer = &copy->transfer;
	uint64_t available;
	int error;

	if (side->is_lun)
		return open_lun(copy, side, USE_READ, &transfer->length, fault);
	error = file_medium_open_source(side->operand, &side->medium, fault);
	if (error)
		return error;
	transfer->length = copy->length;
	if (side->medium->is_stream) {
		transfer->until_end = copy->length == MEDIUM_UNBOUNDED;
		return 0;
	}
	available = side->medium->size - MIN(side->medium->start, side->medium->size);
	if (copy->length == MEDIUM_UNBOUNDED)
		transfer->length = available;
	if (transfer->length > available)
		return fault_set(fault, FAULT_USAGE,
				 "--length %" PRIu64 " is too long: %s has %" PRIu64 " bytes",
				 transfer->length, side->medium->name, available);
	if (available == 0)
		return fault_set(fault, FAULT_USAGE, "%s is empty; check the program that made it",
				 side->medium->name);
	return 0;
}

static int open_destination(struct copy *copy, struct fault *fault)
{
	struct copy_side *side = &copy->destination;
	struct transfer *transfer = &copy->transfer;
	uint64_t room;
	int error;

	if (side->is_lun)
		error = open_lun(copy, side, USE_OVERWRITE, &room, fault);
	else
		error = file_medium_open_destination(side->operand, transfer->verify,
						     copy->will_flush, &side->medium, fault);
	if (error)
		return error;
	if (side->is_lun && copy->source.is_lun && own_disk_is_same(&copy->source.own, &side->own))
		return fault_set(fault, FAULT_USAGE, "%s and %s are the same disk",
				 copy->source.own.url, side->own.url);
	room = side->medium->size - side->medium->start;
	if (transfer->until_end)
		transfer->length = room;
	if (transfer->length > room)
		return fault_set(fault, FAULT_USAGE,
				 "%s is too small: it has room for %" PRIu64 " bytes of %" PRIu64
				 "; nothing was written, so grow it, or pass --length",
				 side->medium->name, room, transfer->length);
	return 0;
}

static int open_and_transfer(struct copy *copy, struct fault *fault)
{
	uint64_t started_ns;
	int error = open_source(copy, fault);

	if (!error)
		error = open_destination(copy, fault);
	if (error)
		return error;
	copy->transfer.source = copy->source.medium;
	copy->transfer.destination = copy->destination.medium;
	wakeup_catch_signals();
	started_ns = monotonic_ns();
	error = transfer_run(&copy->transfer, fault);
	copy->elapsed_ns = monotonic_ns() - started_ns;
	/* The program that feeds us may have died, and we cannot tell. */
	if (!error && copy->transfer.until_end && copy->transfer.done_bytes < copy->transfer.length)
		log_warning(copy->destination.own.url,
			    "the input ended after %" PRIu64 " bytes, and the last %" PRIu64
			    " are as they were; pass --length if that is expected",
			    copy->transfer.done_bytes,
			    copy->transfer.length - copy->transfer.done_bytes);
	return error;
}

static int perform(struct copy *copy, struct fault *fault)
{
	int error = read_arguments(copy, fault);

	if (!error)
		error = own_engine_new(&copy->engine, fault);
	if (error)
		return error;
	error = open_and_transfer(copy, fault);
	medium_free(copy->source.medium);
	medium_free(copy->destination.medium);
	own_disk_close(&copy->destination.own);
	own_disk_close(&copy->source.own);
	own_engine_free(copy->engine);
	return wakeup_conclude(error, fault);
}

static int report(const struct copy *copy, struct fault *fault)
{
	const struct transfer *transfer = &copy->transfer;
	double seconds = (double)copy->elapsed_ns / NS_PER_SECOND;
	char total[QUANTITY_TEXT_SIZE];
	char holes[QUANTITY_TEXT_SIZE];

	if (copy->invocation->json)
		return command_print_json(json_pack("{sI sI sf sb}", "bytes",
						    (json_int_t)transfer->done_bytes, "hole_bytes",
						    (json_int_t)transfer->hole_bytes, "seconds",
						    seconds, "verified", transfer->verify),
					  fault);
	if (transfer->show_progress)
		print_note("copied %s%s, of which %s in holes, in %.1f s",
			   transfer->verify ? "and verified " : "",
			   size_format(transfer->done_bytes, total),
			   size_format(transfer->hole_bytes, holes), seconds);
	return 0;
}

static int run_copy(struct invocation *invocation, struct fault *fault)
{
	char **operands = invocation->operands;
	struct copy copy = {
		.invocation = invocation,
		.source = { .operand = operands[0], .is_lun = url_has_scheme(operands[0]) },
		.destination = { .operand = operands[1], .is_lun = url_has_scheme(operands[1]) },
		.will_flush = !invocation_flag(invocation, "no-sync"),
	};
	int error;

	if (!copy.source.is_lun && !copy.destination.is_lun)
		return fault_set(fault, FAULT_USAGE,
				 "neither side is a URL; write one as iser://HOST/TARGET/LUN");
	if (invocation->json && strcmp(operands[1], "-") == 0)
		return fault_set(
			fault, FAULT_USAGE,
			"the data and --json cannot share standard output; leave out --json");
	error = perform(&copy, fault);
	return error ? error : report(&copy, fault);
}

static int run_cat(struct invocation *invocation, struct fault *fault)
{
	struct copy copy = {
		.invocation = invocation,
		.source = { .operand = invocation->operands[0], .is_lun = true },
		.destination = { .operand = "-" },
	};

	return perform(&copy, fault);
}

static const struct command_flag copy_flags[] = {
	{ .name = "no-sync", .help = "Do not wait for a destination file to reach its disk." },
	{ .name = "offset",
	  .value_name = "SIZE",
	  .help = "Where to begin in a LUN. A file is used from its start. Default: 0." },
	{ .name = "length",
	  .value_name = "SIZE",
	  .help = "How many bytes. Default: all of the source." },
	{ .name = "limit",
	  .value_name = "RATE",
	  .help = "At most this many bytes a second, such as 100M. Default: no limit." },
	{ .name = "verify", .help = "Afterwards read everything again, and fail if it differs." },
	{ .name = "progress", .help = "Show progress even if standard error is not a terminal." },
	{ .name = "no-progress", .help = "Show no progress, even on a terminal." },
	{ 0 },
};

const struct command command_copy = {
	.name = "copy",
	.operands = "SOURCE DESTINATION",
	.summary = "Copy a file to a LUN, a LUN to a file, or one LUN to another",
	.description =
		"Each side is a URL, a file, a block device, or - for standard input or output. "
		"Holes are not read, and become holes in the destination. A destination LUN that "
		"is "
		"attached, reserved or too small is refused before a byte is written.\n"
		"A copy that does not finish exits non-zero and gives the offset that it reached. "
		"It needs no daemon and no root.",
	.examples =
		"iser-attach copy --verify db.img iser://192.0.2.2/iqn.2026-01.com.example:db/1\n"
		"iser-attach copy --limit 100M iser://192.0.2.2/iqn.2026-01.com.example:db/1 "
		"db.img",
	.operands_min = 2,
	.operands_max = 2,
	.flags = copy_flags,
	.option_scopes = OPTION_LOGIN | OPTION_DISK,
	.has_json = true,
	.run = run_copy,
};

const struct command command_cat = {
	.name = "cat",
	.operands = "URL",
	.summary = "Write a LUN to standard output",
	.description =
		"Holes are not read from the target. If it does not finish, it exits non-zero "
		"and gives the offset that it reached: use `set -o pipefail` in a pipeline. It "
		"needs no daemon and no root.",
	.examples = "iser-attach cat iser://192.0.2.2/iqn.2026-01.com.example:db/1 | "
		    "restic backup --stdin",
	.operands_min = 1,
	.operands_max = 1,
	.flags = copy_flags + 1, /* all but --no-sync */
	.option_scopes = OPTION_LOGIN | OPTION_DISK,
	.run = run_cat,
};
