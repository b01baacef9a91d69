/* A copy's record as a file. */
#include "copy_record.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/text.h"

#define FORMAT_VERSION 1
#define FILE_LIMIT_BYTES (64 * KIB)
#define SIDE_FORMAT "{ss ss ss sI}"
#define RECORD_FORMAT "ss so so so ss sI sI sI sb so"

static const char *const states[] = {
	[COPY_RUNNING] = "running",
	[COPY_STOPPED] = "stopped",
	[COPY_FINISHED] = "finished",
};

void copy_record_locate(struct record_places *places, const char *state_directory, const char *key,
			const char *beside)
{
	char digest[DIGEST_TEXT_SIZE];

	digest_of(digest, &key, 1);
	text_format(places->directory, PATH_MAX, "%s/copies", state_directory);
	text_format(places->in_state, PATH_MAX, "%s/%s.json", places->directory, digest);
	places->beside = beside;
	places->used = NULL;
}

static bool read_side(json_t *object, struct side_identity *side)
{
	const char *id, *stamp, *name;
	json_int_t offset;

	if (json_unpack(object, SIDE_FORMAT, "id", &id, "stamp", &stamp, "name", &name, "offset",
			&offset))
		return false;
	side->offset = (uint64_t)offset;
	return offset >= 0 && text_copy(side->id, sizeof(side->id), id) &&
	       text_copy(side->stamp, sizeof(side->stamp), stamp) &&
	       text_copy(side->name, sizeof(side->name), name);
}

static bool read_samples(json_t *array, json_int_t stable, struct samples *samples)
{
	if (!json_is_array(array) || json_array_size(array) > SAMPLES_MAX)
		return false;
	for (samples->count = 0; samples->count < json_array_size(array); samples->count++) {
		json_int_t position, length, checksum;

		if (json_unpack(json_array_get(array, samples->count), "[III]", &position, &length,
				&checksum) ||
		    position < 0 || length < 0 || length > SAMPLE_BYTES_MAX ||
		    position > stable - length)
			return false;
		samples->at[samples->count] =
			(struct sample){ (uint64_t)position, (uint32_t)length, (uint32_t)checksum };
	}
	return true;
}

static bool read_state(const char *text, enum copy_state *state)
{
	for (size_t i = 0; i < ARRAY_LENGTH(states); i++) {
		*state = (enum copy_state)i;
		if (strcmp(text, states[i]) == 0)
			return true;
	}
	return false;
}

static bool read_record(json_t *document, struct copy_record *record)
{
	json_t *source, *destination, *replaced, *samples;
	json_int_t length, stable, reached;
	const char *state, *displaced;
	int delta;

	if (json_unpack(document, "{" RECORD_FORMAT "}", "state", &state, "source", &source,
			"destination", &destination, "replaced", &replaced, "displaced", &displaced,
			"length", &length, "stable_bytes", &stable, "reached_bytes", &reached,
			"delta", &delta, "samples", &samples))
		return false;
	record->length = (uint64_t)length;
	record->stable_bytes = (uint64_t)stable;
	record->reached_bytes = (uint64_t)reached;
	record->delta = delta;
	return stable >= 0 && stable <= length && reached >= 0 &&
	       read_state(state, &record->state) && read_side(source, &record->source) &&
	       read_side(destination, &record->destination) &&
	       read_side(replaced, &record->replaced) &&
	       text_copy(record->displaced, sizeof(record->displaced), displaced) &&
	       read_samples(samples, stable, &record->samples);
}

/* In a shared directory, another user could otherwise tell us what to skip. */
static bool is_ours(const char *path)
{
	struct stat status;

	return path && lstat(path, &status) == 0 && S_ISREG(status.st_mode) &&
	       status.st_uid == geteuid();
}

int copy_record_load(struct record_places *places, struct copy_record *record, struct fault *fault)
{
	json_t *document;
	int error;

	if (is_ours(places->in_state))
		places->used = places->in_state;
	else if (is_ours(places->beside))
		places->used = places->beside;
	else
		return 0;
	error = json_file_load(places->used, FILE_LIMIT_BYTES, FORMAT_VERSION, &document, fault);
	if (!error && !read_record(document, record)) {
		fault_set(fault, FAULT_IO, "%s is damaged", places->used);
		error = JSON_FILE_DAMAGED;
	}
	json_decref(document);
	return error ? error : 1;
}

static json_t *side_to_json(const struct side_identity *side)
{
	return json_pack(SIDE_FORMAT, "id", side->id, "stamp", side->stamp, "name", side->name,
			 "offset", (json_int_t)side->offset);
}

static int write_record(const char *path, const struct copy_record *record, struct fault *fault)
{
	json_t *samples = json_array();

	for (unsigned int i = 0; i < record->samples.count; i++) {
		const struct sample *sample = &record->samples.at[i];

		json_array_append_new(samples, json_pack("[III]", (json_int_t)sample->position,
							 (json_int_t)sample->length,
							 (json_int_t)sample->checksum));
	}
	return json_file_write(path, 0600,
			       json_pack("{si " RECORD_FORMAT "}", "version", FORMAT_VERSION,
					 "state", states[record->state], "source",
					 side_to_json(&record->source), "destination",
					 side_to_json(&record->destination), "replaced",
					 side_to_json(&record->replaced), "displaced",
					 record->displaced, "length", (json_int_t)record->length,
					 "stable_bytes", (json_int_t)record->stable_bytes,
					 "reached_bytes", (json_int_t)record->reached_bytes,
					 "delta", record->delta, "samples", samples),
			       JSON_FILE_SYNCED, fault);
}

int copy_record_save(struct record_places *places, const struct copy_record *record,
		     struct fault *fault)
{
	int error;

	if (places->beside && places->used != places->in_state) {
		if (write_record(places->beside, record, fault) == 0 && is_ours(places->beside)) {
			places->used = places->beside;
			return 0;
		}
		/* It is full, or it is a filesystem that gives every file to one user. */
		if (!is_ours(places->beside))
			unlink(places->beside);
	}
	error = file_make_directory(places->directory, 0700, fault);
	if (!error)
		error = write_record(places->in_state, record, fault);
	if (!error)
		places->used = places->in_state;
	return error;
}

int copy_record_remove(struct record_places *places, struct fault *fault)
{
	const char *paths[] = { places->beside, places->in_state };
	int error = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(paths); i++) {
		if (paths[i] && file_remove(paths[i], fault) < 0 && is_ours(paths[i]))
			error = -EIO;
	}
	places->used = NULL;
	return error;
}

void copy_record_set_stable(struct copy_record *record, uint64_t bytes)
{
	struct samples *samples = &record->samples;

	record->stable_bytes = bytes;
	while (samples->count &&
	       samples->at[samples->count - 1].position + samples->at[samples->count - 1].length >
		       bytes)
		samples->count--;
}
