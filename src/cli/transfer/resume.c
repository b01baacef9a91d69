/* The rules of --resume. A record never claims more than the destination has been flushed for. */
#include "resume.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../output.h"
#include "base/bytes.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"

#define START_AFRESH "leave out --resume to copy from the beginning"
#define FILE_ID_PREFIX "file "

/* Not by its device's number, which can change with a boot. Returns false for a block device. */
static bool identify_file(int fd, struct side_identity *side)
{
	struct statx status = { 0 };

	statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status);
	if (!(status.stx_mask & STATX_BTIME))
		status.stx_btime = (struct statx_timestamp){ 0 };
	text_format(side->id, sizeof(side->id), FILE_ID_PREFIX "%llu %lld.%09u",
		    (unsigned long long)status.stx_ino, (long long)status.stx_btime.tv_sec,
		    status.stx_btime.tv_nsec);
	text_format(side->stamp, sizeof(side->stamp), "%llu %lld.%09u",
		    (unsigned long long)status.stx_size, (long long)status.stx_mtime.tv_sec,
		    status.stx_mtime.tv_nsec);
	return S_ISREG(status.stx_mode);
}

static struct side_identity identify(const struct operand *operand)
{
	struct medium *medium = operand->medium;
	struct side_identity side = { .offset = medium->start };
	char digest[DIGEST_TEXT_SIZE];

	text_copy(side.name, sizeof(side.name), medium->name);
	text_make_printable(side.name);
	if (!medium->can_reread ||
	    (!operand->is_lun && identify_file(file_medium_descriptor(medium), &side)))
		return side;
	if (operand->is_lun) {
		text_format(side.id, sizeof(side.id), "disk %s",
			    volume_disk_key(operand->own.volume));
	} else {
		digest_of(digest, &operand->text, 1);
		text_format(side.id, sizeof(side.id), "device %s", digest);
	}
	text_format(side.stamp, sizeof(side.stamp), "%" PRIu64, medium->size);
	return side;
}

static bool is_file(const struct side_identity *side)
{
	return text_starts_with(side->id, FILE_ID_PREFIX);
}

static bool is_same(const struct side_identity *one, const struct side_identity *other)
{
	return *one->id && strcmp(one->id, other->id) == 0;
}

static bool is_unchanged(const struct side_identity *one, const struct side_identity *other)
{
	return is_same(one, other) && strcmp(one->stamp, other->stamp) == 0;
}

static uint64_t size_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
}

static bool is_incomplete(int fd, const struct copy_record *record)
{
	struct side_identity side;

	identify_file(fd, &side);
	if (!is_same(&side, &record->destination) || record->stable_bytes == record->length)
		return false;
	/* Else it has been completed in some other way. */
	return record->delta || size_of(fd) < record->length ||
	       is_unchanged(&side, &record->destination);
}

bool resume_image_is_incomplete(const struct resume *resume)
{
	return resume->was_interrupted && is_incomplete(resume->image->fd, &resume->record);
}

int resume_refuse_incomplete(const struct operand *source, const char *state_directory,
			     struct fault *fault)
{
	struct side_identity side = identify(source);
	struct record_places places;
	struct copy_record record;
	struct image_file image;
	struct fault unreadable;

	if (!image_file_locate(&image, source->text))
		return 0;
	if (fnmatch("*." IMAGE_PARTIAL_SUFFIX, image.path, 0) == 0)
		return fault_set(
			fault, FAULT_USAGE,
			"%s is what an unfinished copy has written so far; finish that with "
			"--resume, or rename it to use it as it is",
			side.name);
	copy_record_locate(&places, state_directory, image.path, image.record_path);
	if (copy_record_load(&places, &record, &unreadable) != 1 ||
	    !is_incomplete(file_medium_descriptor(source->medium), &record))
		return 0;
	return fault_set(fault, FAULT_USAGE,
			 "%s is incomplete: the copy from %s did not finish; finish it with "
			 "--resume, or remove %s to use it as it is",
			 side.name, record.source.name, places.used);
}

/* The side whose offsets messages give. */
static uint64_t lun_offset(const struct resume *resume)
{
	const struct copy_record *record = &resume->record;

	return resume->source->is_lun ? record->source.offset : record->destination.offset;
}

static int refuse_offset(const struct resume *resume, struct fault *fault)
{
	const struct copy_record *record = &resume->record;
	const struct operand *lun = resume->source->is_lun ? resume->source : resume->destination;
	struct side_identity source = identify(resume->source);
	uint64_t reached =
		record->state == COPY_STOPPED ? record->reached_bytes : record->length - 1;
	uint64_t offset = lun->medium->start;

	if (!is_same(&source, &record->source) || offset <= lun_offset(resume) ||
	    offset - lun_offset(resume) > reached)
		return 0;
	return fault_set(fault, FAULT_USAGE,
			 "--offset %" PRIu64
			 " lies within an interrupted copy of %s, and does not resume it; "
			 "repeat that command with --resume, or remove %s if this is another copy",
			 offset, source.name, resume->places.used);
}

static int refuse_other_copy(const struct resume *resume, struct fault *fault)
{
	const struct copy_record *record = &resume->record;
	struct side_identity source = identify(resume->source);
	uint64_t offset = resume->image ? 0 : resume->destination->medium->start;

	if (!is_same(&source, &record->source))
		return fault_set(fault, FAULT_USAGE,
				 "cannot resume: %s is not the same source as that of the "
				 "interrupted copy, %s; " START_AFRESH,
				 source.name,
				 *record->source.id ? record->source.name : "a stream");
	if (!is_unchanged(&source, &record->source))
		return fault_set(fault, FAULT_USAGE,
				 "cannot resume: the source %s has changed since the interrupted "
				 "copy; " START_AFRESH,
				 source.name);
	if (source.offset != record->source.offset || offset != record->destination.offset ||
	    resume->transfer->length != record->length)
		return fault_set(
			fault, FAULT_USAGE,
			"cannot resume: the interrupted copy was of another range, %" PRIu64
			" bytes from offset %" PRIu64
			"; repeat its command with --resume added, or " START_AFRESH,
			record->length, lun_offset(resume));
	return 0;
}

static void locate(struct resume *resume, const char *state_directory)
{
	struct side_identity side;

	if (resume->image) {
		copy_record_locate(&resume->places, state_directory, resume->image->path,
				   resume->image->record_path);
		resume->has_places = true;
		return;
	}
	side = identify(resume->destination);
	copy_record_locate(&resume->places, state_directory, side.id, NULL);
	resume->has_places = *side.id && !is_file(&side);
}

int resume_find(struct resume *resume, const char *state_directory, bool wanted,
		struct fault *fault)
{
	struct side_identity source = identify(resume->source);
	const char *name = resume->image ? resume->image->name : resume->destination->medium->name;
	int found;

	locate(resume, state_directory);
	if (wanted && !(*source.id && resume->has_places))
		return fault_set(
			fault, FAULT_USAGE,
			"cannot resume: %s is a stream, which goes by only once; " START_AFRESH,
			*source.id ? name : source.name);
	found = resume->has_places ? copy_record_load(&resume->places, &resume->record, fault) : 0;
	if (found <= 0)
		resume->record = (struct copy_record){ 0 };
	resume->was_interrupted = found > 0 && resume->record.state != COPY_FINISHED;
	if (!wanted)
		return resume->was_interrupted ? refuse_offset(resume, fault) : 0;
	if (found < 0 && found != JSON_FILE_DAMAGED)
		return fault_append(fault, ", or " START_AFRESH);
	if (strcmp(resume->record.displaced, source.id) == 0)
		return fault_set(fault, FAULT_USAGE,
				 "cannot resume: another copy has written to %s since this one was "
				 "interrupted; " START_AFRESH,
				 name);
	if (resume->was_interrupted) {
		int error = refuse_other_copy(resume, fault);

		return error ? error : 1;
	}
	log_warning(name, "starting from the beginning, as %s",
		    found < 0 ? fault->text : "there is no record of an interrupted copy");
	return 0;
}

static bool is_destination_as_left(const struct resume *resume)
{
	const struct copy_record *record = &resume->record;
	const struct image_file *image = resume->image;
	struct side_identity side = identify(resume->destination);
	struct side_identity old;

	if (!image)
		return is_unchanged(&side, &record->destination);
	identify_file(image->fd, &old);
	/* The old image may have been removed to make room. */
	if (image_file_is_replaced(image) && size_of(image->fd) &&
	    !is_unchanged(&old, &record->replaced))
		return false;
	if (record->state == COPY_STOPPED)
		return is_unchanged(&side, &record->destination);
	/* A copy that was killed wrote on after its last record. */
	return is_same(&side, &record->destination) &&
	       size_of(image_file_written_fd(image)) >= record->stable_bytes;
}

int resume_take_up(struct resume *resume, struct fault *fault)
{
	struct transfer *transfer = resume->transfer;
	struct side_identity source = identify(resume->source);
	int holds = is_destination_as_left(resume);

	resume->samples = resume->record.samples;
	transfer->samples = &resume->samples;
	if (holds)
		holds = transfer_check_samples(transfer, transfer->destination, fault);
	if (holds == 0)
		return fault_set(fault, FAULT_USAGE,
				 "cannot resume: the destination %s is not the same one, or has "
				 "been written to since the interrupted copy; " START_AFRESH,
				 transfer->destination->name);
	if (holds > 0)
		holds = transfer_check_samples(transfer, transfer->source, fault);
	if (holds < 0)
		return holds;
	/* Two disks at different addresses can have one identity, and a device's name can move. */
	if (!holds &&
	    !(resume->source->is_lun && strcmp(source.name, resume->record.source.name) == 0))
		return fault_set(fault, FAULT_USAGE,
				 "cannot resume: the source %s does not hold what the interrupted "
				 "copy read; " START_AFRESH,
				 source.name);
	if (!holds) {
		log_warning(source.name, "starting from the beginning, as it has changed since the "
					 "interrupted copy");
		return 0;
	}
	transfer->resumed_bytes = resume->record.stable_bytes;
	print_note("resuming at offset %" PRIu64, lun_offset(resume) + transfer->resumed_bytes);
	if (!is_file(&source) && transfer->resumed_bytes)
		log_warning(source.name,
			    "it may have changed since the interrupted copy, and the result would "
			    "then mix old and new%s",
			    transfer->verify ? "" : "; --verify finds that out");
	return 0;
}

static bool save(struct resume *resume, uint64_t stable_bytes)
{
	struct fault fault;

	resume->record.samples = resume->samples;
	copy_record_set_stable(&resume->record, stable_bytes);
	if (copy_record_save(&resume->places, &resume->record, &fault) == 0)
		return true;
	if (!resume->has_warned && *resume->record.source.id)
		log_warning(resume->transfer->destination->name,
			    "if this copy is interrupted, --resume may have to start from the "
			    "beginning, and a mistaken --offset is not noticed: %s",
			    fault.text);
	resume->has_warned = true;
	return false;
}

static void save_checkpoint(void *context)
{
	struct resume *resume = context;

	save(resume, resume->transfer->stable_bytes);
}

static void forget(struct resume *resume)
{
	struct fault fault;

	if (copy_record_remove(&resume->places, &fault))
		log_warning(
			resume->transfer->destination->name,
			"an outdated record stays, so do not pass --resume until it is removed: %s",
			fault.text);
}

void resume_begin(struct resume *resume, bool is_flushed)
{
	struct transfer *transfer = resume->transfer;
	const struct copy_record *earlier = &resume->record;
	struct copy_record record = {
		.source = identify(resume->source),
		.destination = identify(resume->destination),
		.length = transfer->length,
		.delta = transfer->delta,
	};
	const char *displaced = resume->was_interrupted && *earlier->source.id &&
						!is_same(&record.source, &earlier->source)
					? earlier->source.id
					: earlier->displaced;

	if (!resume->has_places)
		return;
	if (resume->image && image_file_is_replaced(resume->image))
		identify_file(resume->image->fd, &record.replaced);
	if (!resume->image && strcmp(displaced, record.source.id) != 0)
		text_copy(record.displaced, sizeof(record.displaced), displaced);
	resume->record = record;
	if (!transfer->resumed_bytes) {
		resume->samples.count = 0;
		forget(resume);
	}
	resume->is_recording = *record.source.id;
	if (resume->is_recording || *record.displaced)
		save(resume, transfer->resumed_bytes);
	if (!resume->is_recording)
		return;
	transfer->samples = &resume->samples;
	transfer->checkpoint = is_flushed ? save_checkpoint : NULL;
	transfer->context = resume;
}

bool resume_stop(struct resume *resume)
{
	const struct transfer *transfer = resume->transfer;
	struct copy_record *record = &resume->record;
	uint64_t stable_bytes = transfer->stable_bytes;

	if (!resume->is_recording)
		return false;
	if (!transfer->checkpoint && fsync(file_medium_descriptor(transfer->destination)) < 0)
		stable_bytes = MIN(stable_bytes, transfer->resumed_bytes);
	record->state = COPY_STOPPED;
	record->destination = identify(resume->destination);
	record->reached_bytes = transfer->done_bytes;
	if (stable_bytes >= record->stable_bytes)
		return save(resume, stable_bytes) || resume->places.used;
	/* Verifying has shown the record to be wrong, so it must not outlast us. */
	if (!save(resume, stable_bytes))
		forget(resume);
	return resume->places.used;
}

void resume_finish(struct resume *resume)
{
	struct side_identity source = identify(resume->source);

	if (!resume->has_places)
		return;
	if (is_file(&source) && !is_unchanged(&source, &resume->record.source))
		log_warning(source.name,
			    "it was modified during the copy, which may mix old and new; "
			    "copy it again once nothing writes to it");
	resume->record.state = COPY_FINISHED;
	resume->has_warned = true;
	if (!*resume->record.displaced || !save(resume, 0))
		forget(resume);
}
