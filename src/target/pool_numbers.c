/* Choosing LUN numbers, and storing the order of their use (docs/reference/formats.md). */
#include "pool_numbers.h"

#include <sys/resource.h>

#include "base/bytes.h"
#include "base/json_file.h"
#include "base/text.h"

#define VERSION 1
#define FILE_BYTES_MAX MIB
/* For connections and requests, which a pool full of disks must still be able to take. */
#define SPARE_DESCRIPTORS 2048U

static void move_to_end(struct pool_numbers *numbers, uint16_t lun)
{
	unsigned int kept = 0;

	if (numbers->is_in_history[lun]) {
		for (unsigned int i = 0; i < numbers->history_count; i++) {
			if (numbers->history[i] != lun)
				numbers->history[kept++] = numbers->history[i];
		}
		numbers->history_count = kept;
	}
	numbers->history[numbers->history_count++] = lun;
	numbers->is_in_history[lun] = true;
}

static bool decode(struct pool_numbers *numbers, json_t *history)
{
	for (size_t i = 0; i < json_array_size(history); i++) {
		json_t *each = json_array_get(history, i);
		json_int_t lun = json_integer_value(each);

		if (!json_is_integer(each) || lun < 0 || lun >= POOL_LUNS ||
		    numbers->is_in_history[lun])
			return false;
		move_to_end(numbers, (uint16_t)lun);
	}
	return json_is_array(history);
}

int pool_numbers_load(struct pool_numbers *numbers, const char *directory, struct fault *fault)
{
	struct fault cause;
	json_t *document;
	int error;

	*numbers = (struct pool_numbers){ .lock = PTHREAD_MUTEX_INITIALIZER };
	text_format(numbers->path, sizeof(numbers->path), "%s/luns.json", directory);
	error = json_file_load(numbers->path, FILE_BYTES_MAX, VERSION, &document, &cause);
	if (!error && !decode(numbers, json_object_get(document, "history")))
		error = JSON_FILE_DAMAGED;
	json_decref(document);
	if (error == JSON_FILE_DAMAGED)
		return fault_set(
			fault, FAULT_IO,
			"%s is damaged; restore it, or stop every host that may still know a "
			"deleted disk and then remove it",
			numbers->path);
	return error && error != -ENOENT ? fault_copy(fault, &cause) : 0;
}

static int save(const struct pool_numbers *numbers, struct fault *fault)
{
	json_t *history = json_array();

	for (unsigned int i = 0; i < numbers->history_count; i++) {
		if (json_array_append_new(history, json_integer(numbers->history[i]))) {
			json_decref(history);
			return fault_out_of_memory(fault);
		}
	}
	return json_file_write(numbers->path, 0600,
			       json_pack("{s:i, s:o}", "version", VERSION, "history", history),
			       JSON_FILE_SYNCED, fault);
}

bool pool_numbers_restore(struct pool_numbers *numbers, uint16_t lun)
{
	if (numbers->is_taken[lun])
		return false;
	if (!numbers->is_in_history[lun])
		move_to_end(numbers, lun);
	numbers->is_taken[lun] = true;
	numbers->taken_count++;
	return true;
}

static int check_room(const struct pool_numbers *numbers, struct fault *fault)
{
	struct rlimit files = { RLIM_INFINITY, RLIM_INFINITY };

	getrlimit(RLIMIT_NOFILE, &files);
	if (numbers->taken_count == POOL_LUNS)
		fault_set(fault, FAULT_IO, "all %u LUN numbers are in use; delete a disk",
			  POOL_LUNS);
	else if (numbers->taken_count >=
		 files.rlim_cur - MIN(files.rlim_cur / 2, SPARE_DESCRIPTORS))
		fault_set(
			fault, FAULT_HOST,
			"a limit of %ju open files allows no more disks; raise it for iser-target",
			(uintmax_t)files.rlim_cur);
	else
		return 0;
	return -ENOSPC;
}

/* One is free. */
static uint16_t choose(const struct pool_numbers *numbers)
{
	const uint16_t *oldest = numbers->history;

	for (uint16_t lun = 0; lun < POOL_LUNS; lun++) {
		if (!numbers->is_in_history[lun])
			return lun;
	}
	while (numbers->is_taken[*oldest])
		oldest++;
	return *oldest;
}

int pool_numbers_take(struct pool_numbers *numbers, uint16_t *lun, struct fault *fault)
{
	int error;

	pthread_mutex_lock(&numbers->lock);
	error = check_room(numbers, fault);
	if (!error) {
		*lun = choose(numbers);
		move_to_end(numbers, *lun);
		error = save(numbers, fault);
	}
	if (!error)
		pool_numbers_restore(numbers, *lun);
	pthread_mutex_unlock(&numbers->lock);
	return error;
}

int pool_numbers_retire(struct pool_numbers *numbers, uint16_t lun, struct fault *fault)
{
	int error;

	pthread_mutex_lock(&numbers->lock);
	move_to_end(numbers, lun);
	error = save(numbers, fault);
	pthread_mutex_unlock(&numbers->lock);
	return error;
}

void pool_numbers_put(struct pool_numbers *numbers, uint16_t lun)
{
	pthread_mutex_lock(&numbers->lock);
	numbers->is_taken[lun] = false;
	numbers->taken_count--;
	pthread_mutex_unlock(&numbers->lock);
}
