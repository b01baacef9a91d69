/* Storing verdicts on paths: a small file for each list of portals, with a bit for each portal. */
#include "path_verdicts.h"

#include <errno.h>
#include <libgen.h>
#include <string.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"
#include "input/url.h"

#define FORMAT_VERSION 1
#define FILE_BYTES_MAX (4 * KIB)

static void make_key(const struct volume_options *options, char key[DIGEST_TEXT_SIZE])
{
	char lun[8], portal[URL_TEXT_SIZE], before[DIGEST_TEXT_SIZE];

	text_format(lun, sizeof(lun), "%u", options->lun);
	digest_of(key, (const char *[]){ options->target.iscsi.target_name, lun }, 2);
	for (unsigned int i = 0; i < options->target.portal_count; i++) {
		memcpy(before, key, sizeof(before));
		url_format_path(&options->target.portals[i], portal);
		digest_of(key, (const char *[]){ before, portal }, 2);
	}
}

static void add_reported(struct known_paths *known, const char *digest)
{
	for (unsigned int i = 0; i < known->reported_count; i++)
		if (!strcmp(known->proved_reported[i], digest))
			return;
	if (known->reported_count < PATHS_MAX)
		text_copy(known->proved_reported[known->reported_count++], DIGEST_TEXT_SIZE,
			  digest);
}

void path_verdicts_load(struct path_verdicts *verdicts, const char *state_directory,
			const struct volume_options *options, const char *name)
{
	uint8_t named = (uint8_t)((1U << options->target.portal_count) - 1);
	struct known_paths *known = &verdicts->known;
	json_t *document, *reported = NULL;
	char key[DIGEST_TEXT_SIZE];
	int proved = 0, disproved = 0;
	const char *disk = "";
	struct fault fault;

	*verdicts->path = '\0';
	*known = (struct known_paths){ 0 };
	verdicts->portal_count = options->target.portal_count;
	if (!state_directory || (verdicts->portal_count < 2 && !options->target.discover_paths))
		return;
	make_key(options, key);
	text_format(verdicts->path, sizeof(verdicts->path), "%s/paths/%s.json", state_directory,
		    key);

	int error =
		json_file_load(verdicts->path, FILE_BYTES_MAX, FORMAT_VERSION, &document, &fault);

	if (error && error != -ENOENT && verdicts->portal_count > 1)
		log_warning(name, "its paths have to be proved again: %s", fault.text);
	if (error == JSON_FILE_TOO_NEW)
		*verdicts->path = '\0';
	json_unpack(document, "{si si s?s s?o}", "proved_paths", &proved, "disproved_paths",
		    &disproved, "disk", &disk, "proved_reported", &reported);
	known->proved_portals = (uint8_t)proved & named;
	known->disproved_portals = (uint8_t)disproved & named;
	text_copy(known->disk, sizeof(known->disk), disk);
	for (size_t i = 0; i < json_array_size(reported); i++)
		if (json_is_string(json_array_get(reported, i)))
			add_reported(known, json_string_value(json_array_get(reported, i)));
	json_decref(document);
}

static struct known_paths merge(const struct known_paths *before, const struct known_paths *now)
{
	struct known_paths merged = *before;

	merged.disproved_portals = now->disproved_portals;
	merged.proved_portals =
		(before->proved_portals | now->proved_portals) & (uint8_t)~now->disproved_portals;
	if (*now->disk &&
	    (strcmp(now->disk, before->disk) != 0 || before->reported_count == PATHS_MAX))
		merged.reported_count = 0;
	if (*now->disk)
		memcpy(merged.disk, now->disk, sizeof(merged.disk));
	for (unsigned int i = 0; i < now->reported_count; i++)
		add_reported(&merged, now->proved_reported[i]);
	return merged;
}

static json_t *to_json(const struct known_paths *known)
{
	json_t *reported = *known->disk ? json_array() : NULL;

	for (unsigned int i = 0; i < known->reported_count; i++)
		json_array_append_new(reported, json_string(known->proved_reported[i]));
	return json_pack("{si si si ss* so*}", "version", FORMAT_VERSION, "proved_paths",
			 known->proved_portals, "disproved_paths", known->disproved_portals, "disk",
			 *known->disk ? known->disk : NULL, "proved_reported", reported);
}

void path_verdicts_save(struct path_verdicts *verdicts, const struct known_paths *now,
			const char *name)
{
	struct known_paths *known = &verdicts->known, merged = merge(known, now);
	char directory[PATH_MAX];
	struct fault fault;

	if (!*verdicts->path || (verdicts->portal_count < 2 && !*merged.disk) ||
	    (merged.proved_portals == known->proved_portals &&
	     merged.disproved_portals == known->disproved_portals &&
	     merged.reported_count == known->reported_count && !strcmp(merged.disk, known->disk)))
		return;
	text_copy(directory, sizeof(directory), verdicts->path);
	if (file_make_directory(dirname(directory), 0700, &fault) ||
	    json_file_write(verdicts->path, 0600, to_json(&merged), JSON_FILE_SYNCED, &fault))
		log_warning(name, "cannot store which of its paths are proved: %s", fault.text);
	else
		*known = merged;
}
