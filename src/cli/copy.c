/* `copy`, and `cat`, which is a copy to standard output. */
#include <inttypes.h>

#include "base/log.h"
#include "commands.h"
#include "input/quantity.h"
#include "output.h"
#include "transfer/image_format.h"
#include "transfer/resume.h"
#include "transfer/wakeup.h"

struct copy {
	const struct invocation *invocation;
	struct engine *engine;
	struct operand source;
	struct operand destination;
	struct image_file image;
	bool has_image; /* the destination is a regular file with a name */
	struct transfer transfer;
	struct resume resume;
	bool will_flush;
	uint64_t elapsed_ns;
};

static bool has_flag(const struct copy *copy, const char *name)
{
	return invocation_flag(copy->invocation, name);
}

static int open_source(struct copy *copy, struct fault *fault)
{
	struct operand *source = &copy->source;
	struct transfer *transfer = &copy->transfer;
	int error;

	if (source->is_lun)
		return operand_open_lun(source, copy->invocation, copy->engine, false,
					&transfer->length, fault);
	error = operand_open_file(source, copy->invocation, &transfer->length, fault);
	if (error)
		return error;
	transfer->until_end = transfer->length == MEDIUM_UNBOUNDED;
	if (source->medium->is_stream)
		return 0;
	if (source->medium->size <= source->medium->start)
		return fault_set(fault, FAULT_USAGE, "%s is empty; check the program that made it",
				 source->medium->name);
	if (!has_flag(copy, "format"))
		error = image_format_check_source(source->text,
						  file_medium_descriptor(source->medium),
						  copy->destination.text, IMAGE_TO_RESTORE, fault);
	return error ? error
		     : resume_refuse_incomplete(source, copy->invocation->directories.state, fault);
}

static int check_destination(struct copy *copy, struct fault *fault)
{
	struct operand *side = &copy->destination;
	struct transfer *transfer = &copy->transfer;
	uint64_t room = side->medium->size - side->medium->start;

	if (side->is_lun && copy->source.is_lun &&
	    !strcmp(volume_disk_key(copy->source.own.volume), volume_disk_key(side->own.volume)) &&
	    !volume_disks_differ(copy->engine, volume_options(copy->source.own.volume),
				 volume_options(side->own.volume)))
		return fault_set(fault, FAULT_USAGE, "%s and %s are the same disk",
				 copy->source.own.url, side->own.url);
	if (transfer->delta && !side->medium->can_reread)
		return fault_set(fault, FAULT_USAGE,
				 "--delta has to read %s, which is a stream; leave it out",
				 side->medium->name);
	if (transfer->until_end)
		transfer->length = room;
	if (transfer->length > room)
		return fault_set(fault, FAULT_USAGE,
				 "%s is too small: it has room for %" PRIu64 " bytes of %" PRIu64
				 "; nothing was written, so grow it, or pass --length",
				 side->medium->name, room, transfer->length);
	return 0;
}

/* Changes nothing that it holds. An image gets its medium later, from place_image(). */
static int open_destination(struct copy *copy, struct fault *fault)
{
	struct operand *side = &copy->destination;
	bool will_read = copy->transfer.verify || copy->transfer.delta || has_flag(copy, "resume");
	uint64_t room;

	if (side->is_lun)
		return operand_open_lun(side, copy->invocation, copy->engine, true, &room, fault);
	copy->has_image = image_file_locate(&copy->image, side->text);
	if (!copy->has_image)
		return file_medium_open_destination(side->text, will_read, copy->will_flush,
						    &side->medium, fault);
	if (!has_flag(copy, "format"))
		image_format_check_destination(side->text);
	return image_file_open(&copy->image, fault);
}

/* Returns whether the file that the interrupted copy wrote is there to go on with. */
static bool reopen_image(struct copy *copy)
{
	struct image_file *image = &copy->image;
	bool was_replacing = *copy->resume.record.replaced.id;

	if (was_replacing && has_flag(copy, "in-place")) {
		log_warning(
			image->name,
			"starting from the beginning, as the interrupted copy was not in place");
		return false;
	}
	if (was_replacing ? image_file_reopen_partial(image) : !image->is_placeholder)
		return true;
	log_warning(image->name,
		    "starting from the beginning, as what the interrupted copy wrote is gone");
	return false;
}

static int start_image(struct copy *copy, struct fault *fault)
{
	struct image_file *image = &copy->image;
	struct transfer *transfer = &copy->transfer;
	int error = 0;

	/* An incomplete image is not worth keeping, and would look whole without its record. */
	bool is_in_place = has_flag(copy, "in-place") || resume_image_is_incomplete(&copy->resume);

	if (!transfer->length && !image->is_placeholder && !is_in_place)
		return fault_set(fault, FAULT_USAGE,
				 "the range is empty, so %s is kept; check --offset and --length",
				 image->name);
	image_file_discard_partial(image);
	if (image->is_placeholder)
		transfer->delta = false;
	else if (!is_in_place)
		error = image_file_create_partial(image, transfer->source, transfer->length, fault);
	if (transfer->delta && image_file_is_replaced(image) && !image_file_clone(image)) {
		log_warning(image->name,
			    "writing a whole new image, as its filesystem cannot clone the old "
			    "one; with --in-place, --delta writes only what differs");
		transfer->delta = false;
	}
	return error;
}

static int place_image(struct copy *copy, bool resumes, struct fault *fault)
{
	struct image_file *image = &copy->image;
	int error = resumes ? 0 : start_image(copy, fault);

	if (error)
		return error;
	if (image_file_is_replaced(image))
		copy->will_flush = true; /* else a power cut could take both the old and the new */
	else
		image->is_placeholder = false;
	return file_medium_share_destination(image_file_written_fd(image), copy->destination.text,
					     copy->will_flush, &copy->destination.medium, fault);
}

static int prepare(struct copy *copy, struct fault *fault)
{
	struct transfer *transfer = &copy->transfer;
	bool resumes;
	int error = open_source(copy, fault);

	if (!error)
		error = open_destination(copy, fault);
	if (error)
		return error;
	transfer->source = copy->source.medium;
	copy->resume = (struct resume){ .source = &copy->source,
					.destination = &copy->destination,
					.image = copy->has_image ? &copy->image : NULL,
					.transfer = transfer };
	/* This comes first, since a mistaken --offset also makes a LUN seem too small. */
	error = resume_find(&copy->resume, copy->invocation->directories.state,
			    has_flag(copy, "resume"), fault);
	if (error < 0)
		return error;
	resumes = error > 0 && (!copy->has_image || reopen_image(copy));
	error = copy->has_image ? 0 : check_destination(copy, fault);
	wakeup_catch_signals();
	if (copy->has_image)
		error = place_image(copy, resumes, fault);
	transfer->destination = copy->destination.medium;
	return error || !resumes ? error : resume_take_up(&copy->resume, fault);
}

static int explain_failure(struct copy *copy, int error, struct fault *fault)
{
	bool is_replacing = copy->has_image && image_file_is_replaced(&copy->image);
	bool can_resume = resume_stop(&copy->resume);

	add_error_field("resumable", json_boolean(can_resume));
	if (is_replacing && !copy->image.is_placeholder)
		fault_append(fault, "; the old %s is unchanged", copy->image.name);
	if (can_resume)
		fault_append(fault, "; to go on, repeat the command with --resume");
	else if (is_replacing)
		image_file_discard_partial(&copy->image);
	if (copy->transfer.source->is_stream && copy->destination.is_lun)
		fault_append(fault,
			     "; a stream cannot be resumed, so copy it again from its start");
	return error;
}

static int open_and_transfer(struct copy *copy, struct fault *fault)
{
	uint64_t started_ns;
	int error = prepare(copy, fault);

	if (error)
		return error;
	resume_begin(&copy->resume, copy->will_flush || copy->destination.is_lun);
	started_ns = monotonic_ns();
	error = transfer_run(&copy->transfer, fault);
	if (!error && copy->has_image && image_file_is_replaced(&copy->image))
		error = image_file_replace(&copy->image, fault);
	copy->elapsed_ns = monotonic_ns() - started_ns;
	if (error)
		return explain_failure(copy, error, fault);
	resume_finish(&copy->resume);
	/* The program that feeds us may have died, and we cannot tell. */
	if (copy->transfer.until_end && copy->transfer.done_bytes < copy->transfer.length)
		log_warning(copy->destination.own.url,
			    "the input ended after %" PRIu64 " bytes, and the last %" PRIu64
			    " are as they were; pass --length if that is expected",
			    copy->transfer.done_bytes,
			    copy->transfer.length - copy->transfer.done_bytes);
	return 0;
}

static int perform(struct copy *copy, struct fault *fault)
{
	int error = operands_prepare(&copy->source, &copy->destination, copy->invocation,
				     &copy->transfer, fault);

	copy->transfer.verify = has_flag(copy, "verify");
	copy->transfer.delta = has_flag(copy, "delta");
	if (!error)
		error = own_engine_new(copy->invocation, false, &copy->engine, fault);
	if (error)
		return error;
	error = open_and_transfer(copy, fault);
	operands_close(&copy->source, &copy->destination);
	if (copy->has_image)
		image_file_close(&copy->image);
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
		return command_print_json(
			json_pack("{sI sI sf sb sI sI}", "bytes", (json_int_t)transfer->done_bytes,
				  "hole_bytes", (json_int_t)transfer->hole_bytes, "seconds",
				  seconds, "verified", transfer->verify, "resumed_bytes",
				  (json_int_t)transfer->resumed_bytes, "written_bytes",
				  (json_int_t)transfer->written_bytes),
			fault);
	if (transfer->show_progress)
		print_note("copied %s%s, of which %s in holes, in %.1f s",
			   transfer->verify ? "and verified " : "",
			   size_format(transfer->done_bytes, total),
			   size_format(transfer->hole_bytes, holes), seconds);
	if (transfer->show_progress && transfer->delta)
		print_note("%s differed", size_format(transfer->written_bytes, total));
	return 0;
}

static int run_copy(struct invocation *invocation, struct fault *fault)
{
	char **operands = invocation->operands;
	struct copy copy = {
		.invocation = invocation,
		.source = { .text = operands[0], .is_lun = url_has_scheme(operands[0]) },
		.destination = { .text = operands[1], .is_lun = url_has_scheme(operands[1]) },
		.will_flush = !invocation_flag(invocation, "no-sync"),
	};
	int error;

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
		.source = { .text = invocation->operands[0], .is_lun = true },
		.destination = { .text = "-" },
	};

	return perform(&copy, fault);
}

#define FLAGS_OF_COPY_ALONE 5 /* they come first */

static const struct command_flag copy_flags[] = {
	{ .name = "resume", .help = "Go on with an interrupted copy, if there is one." },
	{ .name = "delta",
	  .help = "Read the destination too, and write only the blocks that differ." },
	{ .name = "in-place",
	  .help = "Overwrite a destination file, so that a failure loses what it held." },
	{ .name = "format",
	  .value_name = "raw",
	  .help = "Copy a file's bytes as they are, whatever it is or is called." },
	{ .name = "no-sync",
	  .help = "Do not wait for a file to reach its disk, unless it replaces another." },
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
		"is attached, reserved or too small is refused before a byte is written. So is a "
		"source that is a qcow2, VMDK, VHDX or compressed file.\n"
		"An existing file is replaced only by a complete copy, with its owner and mode "
		"kept. Where that cannot be done, it is written in place after a warning.\n"
		"A copy that does not finish exits non-zero, and the same command with --resume "
		"goes on with it, even after a power cut. It needs no daemon and no root.",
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
	.flags = copy_flags + FLAGS_OF_COPY_ALONE,
	.option_scopes = OPTION_LOGIN | OPTION_DISK,
	.run = run_cat,
};
