/*
 * Twins are different disks that have the same key. Once that is proved each gets a key of its own,
 * and the state directory keeps where they are, so that later writers lock and fence the right one.
 */
#include <stdlib.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"
#include "input/url.h"
#include "volume_private.h"

#define FORMAT_VERSION 1
#define FILE_LIMIT_BYTES MIB

struct twins {
	char path[PATH_MAX];
	json_t *document;
	struct volume_options other; /* our own options, at the address of a twin */
	struct mark mark;
};

/* Each path as a whole URL. */
static json_t *urls_of(const struct volume_options *options)
{
	const struct target_options *target = &options->target;
	json_t *urls = json_array();
	char text[URL_TEXT_SIZE];

	for (const struct portal *portal = target->portals;
	     portal < target->portals + target->portal_count; portal++)
		json_array_append_new(urls,
				      json_string(url_format(
					      target->iscsi.transport, portal,
					      portal_target_name(portal, target->iscsi.target_name),
					      portal_lun(portal, options->lun), text)));
	return urls;
}

static bool take_urls(struct twins *twins, const json_t *urls)
{
	struct target_options *target = &twins->other.target;
	struct fault ignored;

	target->portal_count = (unsigned int)MIN(json_array_size(urls), PATHS_MAX);
	for (unsigned int i = 0; i < target->portal_count; i++) {
		const char *text = json_string_value(json_array_get(urls, i));

		if (!text || url_parse_path(text, &target->portals[i], &ignored) ||
		    !target->portals[i].alias.has_lun)
			return false;
		target->iscsi.transport = target->portals[i].alias.transport;
	}
	return target->portal_count > 0;
}

static struct twins *load(const struct volume *volume, const char *shared_key)
{
	const char *directory = engine_config(volume->engine)->state_directory;
	struct twins *twins = directory ? calloc(1, sizeof(*twins)) : NULL;
	struct fault ignored;

	if (!twins)
		return NULL;
	twins->other = volume->options;
	twins->other.target.discover_paths = false;
	text_format(twins->path, PATH_MAX, "%s/twins/%s.json", directory, shared_key);
	json_file_load(twins->path, FILE_LIMIT_BYTES, FORMAT_VERSION, &twins->document, &ignored);
	return twins;
}

static void unload(struct twins *twins)
{
	json_decref(twins->document);
	explicit_bzero(twins, sizeof(*twins));
	free(twins);
}

/* A twin's key comes from its place in the list, which only grows. */
void twins_key(const char *shared_key, unsigned int place, char key[DIGEST_TEXT_SIZE])
{
	char number[24];
	const char *parts[] = { shared_key, number };

	text_format(number, sizeof(number), "%u", place);
	if (place)
		digest_of(key, parts, ARRAY_LENGTH(parts));
	else
		text_copy(key, DIGEST_TEXT_SIZE, shared_key);
}

/* Takes the reference to @disks. */
static bool add_own_disk(const struct volume *volume, const struct twins *twins, json_t *disks)
{
	const char *state = engine_config(volume->engine)->state_directory;
	char directory[PATH_MAX];
	struct fault fault;

	text_format(directory, sizeof(directory), "%s/twins", state);

	int error = json_array_append_new(disks, urls_of(&volume->options))
			    ? fault_out_of_memory(&fault)
			    : file_make_directory(directory, 0700, &fault);

	if (!error)
		error = json_file_write(
			twins->path, 0600,
			json_pack("{si sO}", "version", FORMAT_VERSION, "disks", disks),
			JSON_FILE_SYNCED, &fault);
	json_decref(disks);
	if (error) {
		log_warning(volume->name, "cannot record that this is another disk: %s",
			    fault.text);
		return false;
	}
	log_warning(volume->name,
		    "another disk has the same identity; give each a serial of its own");
	return true;
}

static bool find_holder(const struct volume *volume, const char *key, struct twins *twins)
{
	struct target_options *target = &twins->other.target;
	struct fault ignored;

	twins->mark.count = 0;
	mark_read(volume->engine, key, &volume->claim.own, false, &twins->mark, &ignored);
	if (!twins->mark.count)
		return false;

	const struct session_set *holder = &twins->mark.writers[twins->mark.count - 1];

	twins->other.lun = holder->lun;
	target->iscsi.transport = holder->transport;
	target->portal_count = holder->path_count;
	memcpy(target->portals, holder->portals, sizeof(target->portals));
	return text_copy(target->iscsi.target_name, ISCSI_NAME_SIZE, holder->target_name) &&
	       *holder->target_name;
}

/* Its last writer may have come by another address than the one that is listed. */
static bool is_at(const struct volume *volume, const char *shared_key, struct twins *twins,
		  unsigned int place)
{
	const json_t *urls = json_array_get(json_object_get(twins->document, "disks"), place);
	char key[DIGEST_TEXT_SIZE];

	twins_key(shared_key, place, key);
	return (take_urls(twins, urls) && volume_share_a_path(&volume->options, &twins->other)) ||
	       (!volume->wanted_access.read_only && find_holder(volume, key, twins) &&
		volume_share_a_path(&volume->options, &twins->other));
}

uint32_t twins_look_up(const struct volume *volume, const char *shared_key)
{
	struct twins *twins = load(volume, shared_key);
	uint32_t places = 0;

	if (!twins)
		return 1;

	json_t *disks = json_object_get(twins->document, "disks");
	size_t count = MIN(json_array_size(disks), TWINS_MAX);

	for (unsigned int place = 0; place < count; place++)
		places |= (uint32_t)is_at(volume, shared_key, twins, place) << place;
	/* At a new address it may be any that it cannot be told from. */
	if (count && !places && !volume->wanted_access.read_only && !volume->hooks.resume) {
		for (unsigned int place = 0; place < count; place++)
			if (!take_urls(twins, json_array_get(disks, place)) ||
			    !volume_disks_differ(volume->engine, &volume->options, &twins->other))
				places |= 1U << place;
		if (!places && count < TWINS_MAX && add_own_disk(volume, twins, json_incref(disks)))
			places = 1U << count;
		/* With no place of its own, it must not get past the writer of any. */
		if (!places)
			places = (1U << count) - 1;
	}
	unload(twins);
	return places ? places : 1;
}

unsigned int twins_tell_apart(const struct volume *volume, const char *shared_key, const char *key,
			      struct fault *refusal)
{
	struct twins *twins = load(volume, shared_key);
	bool is_twin = false;

	if (!twins)
		return 0;
	if (find_holder(volume, key, twins)) {
		fault_append(refusal, "%s",
			     volume_twin_advice(&volume->info, &volume->options, &twins->other));
		is_twin = !twins->document &&
			  volume_disks_differ(volume->engine, &volume->options, &twins->other) &&
			  add_own_disk(volume, twins, json_pack("[o]", urls_of(&twins->other)));
	}
	unload(twins);
	/* The list is new, with the other disk in place 0 and ours in place 1. */
	return is_twin;
}
