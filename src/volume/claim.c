/*
 * The writer's claim on a disk: its locks, whom it must fence, and when its mark is written and
 * removed. Taking a volume over needs no room in the state directory.
 */
#include "claim.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"

/* Only a new volume that is the daemon's, or is strict, must have what the directory gives. */
static int do_without(const struct claim *claim, int error, const char *consequence,
		      const struct fault *fault)
{
	if (error == -ENOMEM || ((engine_is_daemon(claim->engine) || claim->is_strict) &&
				 !claim->is_resuming && !claim->is_returning))
		return error;
	log_warning(claim->name, "%s, as the state directory cannot be used: %s", consequence,
		    fault->text);
	return 0;
}

static int name_holder(const struct claim *claim, const char *key, struct fault *fault)
{
	struct mark *mark = calloc(1, sizeof(*mark));

	if (!mark)
		return fault_out_of_memory(fault);
	mark_read(claim->engine, key, &claim->own, false, mark, fault);

	int error =
		fault_set(fault, FAULT_IN_USE,
			  "the LUN is attached for writing %s%s on this host; detach that or let "
			  "it end, or add --read-only",
			  *mark->name ? "as " : "elsewhere", mark->name);

	free(mark);
	return error;
}

int claim_lock(struct claim *claim, const char *key, struct fault *fault)
{
	const char *directory = engine_config(claim->engine)->state_directory;

	for (unsigned int i = 0; i < claim->key_count; i++)
		if (!strcmp(claim->keys[i], key))
			return 0;
	if (claim->key_count == CLAIM_KEYS_MAX)
		return fault_set(fault, FAULT_IN_USE,
				 "it could be any of too many disks with one identity; give each a "
				 "serial of its own");

	int lock = file_make_directory(directory, 0755, fault);

	if (lock == 0)
		lock = file_lock_number(directory, digest_number(key), fault);
	if (lock == -EBUSY)
		return name_holder(claim, key, fault);
	text_copy(claim->keys[claim->key_count], DIGEST_TEXT_SIZE, key);
	claim->locks[claim->key_count++] = lock;
	if (lock < 0)
		return do_without(claim, lock,
				  "nothing keeps out other writers on this host, and neither an "
				  "earlier one nor this one, should it be killed, can be fenced",
				  fault);
	claim->is_locked = true;
	return 0;
}

/*
 * The mark stays through a hand-over, since a full disk might not take it back. A note in the
 * runtime directory says that it needs no fence. Without the note, the worst is a needless one.
 */
static const char *note_path(const struct claim *claim, const char *key, char path[PATH_MAX])
{
	text_format(path, PATH_MAX, "%s/fenced/%s", engine_config(claim->engine)->runtime_directory,
		    key);
	return path;
}

static void leave_note(const struct claim *claim)
{
	char path[PATH_MAX];
	struct fault fault;

	if (file_make_directory(note_path(claim, "", path), 0700, &fault) ||
	    file_replace_unsynced(note_path(claim, claim->keys[0], path), 0600, "", 0, &fault))
		log_info(claim->name, "the next daemon will fence it, needlessly: %s", fault.text);
}

/* Returns 1 if there was one. One that stayed would be believed after our own crash. */
static int take_note(const struct claim *claim, struct fault *fault)
{
	char path[PATH_MAX];
	size_t length;
	char *text;

	if (!engine_is_daemon(claim->engine))
		return 0;

	int error = file_read(note_path(claim, claim->keys[0], path), 1, &text, &length, fault);

	if (error == -ENOENT || error == -ENOTDIR)
		return 0;
	if (!error)
		free(text);
	return file_remove(path, fault);
}

static bool has_our_isids(const struct claim *claim, const struct session_set *writer)
{
	const struct session_set *own = &claim->own;

	return writer->first_isid == own->first_isid && !strcmp(writer->key, own->key) &&
	       writer->connections <= own->connections;
}

static int sort_writers(struct claim *claim, const struct mark *mark, bool ours_are_fenced,
			struct fault *fault)
{
	claim->some_are_unknown = mark->some_are_unknown;
	claim->others = mark->count ? calloc(mark->count, sizeof(*claim->others)) : NULL;
	if (mark->count && !claim->others)
		return fault_out_of_memory(fault);
	for (unsigned int i = 0; i < mark->count; i++) {
		struct session_set writer = mark->writers[i];

		if (has_our_isids(claim, &writer)) {
			uint32_t shared = MIN(writer.pools, claim->own.pools);

			claim->is_marked |= shared == claim->own.pools;
			if (ours_are_fenced)
				continue;
			claim->own.retired_paths &= writer.retired_paths;
			claim->pools_in_doubt = MAX(claim->pools_in_doubt, shared);
			writer.first_isid += (uint64_t)shared * LINKS_MAX;
			writer.pools -= shared;
		}
		if (writer.pools)
			claim->others[claim->other_count++] = writer;
	}
	return 0;
}

int claim_find_earlier_writers(struct claim *claim, const struct session_set *own, bool is_new,
			       struct fault *fault)
{
	int noted = take_note(claim, fault);

	claim->own = *own;
	if (noted < 0)
		return noted;

	struct mark *mark = calloc(1, sizeof(*mark));
	int error = mark ? 0 : fault_out_of_memory(fault);

	if (!error && claim->is_locked && *claim->former_key)
		error = mark_read(claim->engine, claim->former_key, own, is_new, mark, fault);
	for (unsigned int i = 0; !error && claim->is_locked && i < claim->key_count; i++)
		error = mark_read(claim->engine, claim->keys[i], own, is_new, mark, fault);
	if (error && error != JSON_FILE_TOO_NEW)
		error = do_without(claim, error,
				   "an earlier writer can be fenced only by a LUN reset", fault);
	if (!error)
		error = sort_writers(claim, mark, noted, fault);
	/* Our predecessor may have had to go on without a mark. */
	if (!error && claim->is_resuming && !noted) {
		claim->pools_in_doubt = own->pools;
		if (!mark->count)
			claim->own.retired_paths = 0;
		claim->some_are_unknown |= is_new && !mark->count;
	}
	free(mark);
	return error;
}

static int write_mark(struct claim *claim, enum mark_place place, struct fault *fault)
{
	struct mark *mark = calloc(1, sizeof(*mark));

	if (!mark)
		return fault_out_of_memory(fault);
	text_copy(mark->name, sizeof(mark->name), claim->name);
	mark->some_are_unknown = claim->some_are_unknown;
	for (unsigned int i = 0; i < claim->other_count; i++)
		mark_add(mark, &claim->others[i], ARRAY_LENGTH(mark->writers));
	mark_add(mark, &claim->own, ARRAY_LENGTH(mark->writers));

	int error = 0;

	for (unsigned int i = 0; !error && i < claim->key_count; i++)
		error = mark_write(claim->engine, place, claim->keys[i], mark, fault);
	claim->is_marked |= !error && place == MARK_LASTING;
	if (!error && place == MARK_LASTING && *claim->former_key)
		mark_remove(claim->engine, claim->former_key);
	free(mark);
	return error;
}

static void forget_others(struct claim *claim)
{
	claim->other_count = 0;
	claim->some_are_unknown = false;
}

int claim_begin(struct claim *claim, bool others_are_fenced, struct fault *fault)
{
	int error = 0;

	if (others_are_fenced)
		forget_others(claim);
	if (claim->is_locked && !(claim->is_resuming && claim->is_marked))
		error = write_mark(claim, MARK_LASTING, fault);
	if (error) {
		error = do_without(
			claim, error,
			"if this process is killed, another writer may not know to fence it",
			fault);
		if (!error)
			write_mark(claim, MARK_STOPGAP, fault);
	}
	claim->has_begun = !error;
	return error;
}

static int remove_marks(const struct claim *claim)
{
	int result = 0;

	for (unsigned int i = 0; i < claim->key_count; i++)
		result |= mark_remove(claim->engine, claim->keys[i]);
	return result;
}

static void update_mark(struct claim *claim, enum claim_ending how)
{
	struct fault fault;

	if (how == CLAIM_CLEAN) {
		if (remove_marks(claim) && engine_is_daemon(claim->engine))
			leave_note(claim);
	} else if (how == CLAIM_HANDED_OVER && (claim->other_count || claim->some_are_unknown)) {
		forget_others(claim);
		write_mark(claim, MARK_LASTING, &fault);
	} else if (how == CLAIM_IN_DOUBT && !claim->is_marked &&
		   write_mark(claim, MARK_LASTING, &fault)) {
		log_error(claim->name,
			  "a write is in doubt, and the next writer will not know to fence it; let "
			  "the target's disk go quiet first: %s",
			  fault.text);
	}
}

void claim_renew(struct claim *claim, const struct session_set *own, bool others_are_fenced)
{
	struct fault fault;

	uint8_t retired = claim->own.retired_paths;

	if (session_set_same_paths(&claim->own, own))
		return;
	claim->own = *own;
	if (others_are_fenced)
		forget_others(claim);
	else
		claim->own.retired_paths &= retired;
	if (claim->has_begun && claim->is_locked && write_mark(claim, MARK_LASTING, &fault))
		log_warning(claim->name, "its mark does not list its new paths: %s", fault.text);
}

void claim_stop_writing(struct claim *claim, enum claim_ending how)
{
	if (claim->has_begun && claim->is_locked)
		update_mark(claim, how);
	if (claim->has_begun && how == CLAIM_HANDED_OVER && engine_is_daemon(claim->engine))
		leave_note(claim);
	free(claim->others);
	claim->others = NULL;
	forget_others(claim);
	claim->pools_in_doubt = 0;
	claim->has_begun = claim->is_marked = false;
}

void claim_unlock(struct claim *claim)
{
	for (unsigned int i = 0; i < claim->key_count; i++)
		file_unlock(claim->locks[i]);
	claim->key_count = 0;
	claim->is_locked = false;
}
