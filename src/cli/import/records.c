/* open-iscsi's node records. */
#include "records.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/log.h"
#include "input/lines.h"

#define RECORD_FILE_BYTES_MAX (4 * MIB)
#define RECORDS_MAX 16384
#define RECORD_LEVEL_MAX 3 /* TARGET/ADDRESS,PORT,TAG/IFACE */

/* In a user's name or a secret, a '#' is text. */
static char *without_comment(const char *key, char *value)
{
	for (char *at = value; *at && !strstr(key, ".username") && !strstr(key, ".password");
	     at++) {
		if (blank_length(at) && at[blank_length(at)] == '#') {
			*at = '\0';
			break;
		}
	}
	return line_trim(value);
}

static int add_key(const char *path, const char *key, const char *value, json_t **record,
		   json_t *records, struct fault *fault)
{
	/* What `iscsiadm -m node -o show` prints is records one after another. */
	if (!*record || (strcmp(key, "node.name") == 0 && json_object_get(*record, key))) {
		if (json_array_size(records) == RECORDS_MAX)
			return fault_set(fault, FAULT_USAGE,
					 "there are over %d records; import fewer at a time",
					 RECORDS_MAX);
		*record = json_pack("{so}", RECORD_FILE, json_string_nocheck(path));
		if (json_array_append_new(records, *record))
			return fault_out_of_memory(fault);
	}
	if (*value && strcmp(value, "<empty>") != 0 &&
	    json_object_set_new_nocheck(*record, key, json_string_nocheck(value)))
		return fault_out_of_memory(fault);
	return 0;
}

static int read_file(const char *path, json_t *records, struct fault *fault)
{
	json_t *record = NULL;
	char *text, *key, *value;
	int error = lines_read(path, RECORD_FILE_BYTES_MAX, &text, fault);

	if (error)
		return error;
	for (char *rest = text; rest && !error;) {
		if (line_split(strsep(&rest, "\n"), &key, &value) &&
		    (strncmp(key, "node.", 5) == 0 || strncmp(key, "iface.", 6) == 0))
			error = add_key(path, key, without_comment(key, value), &record, records,
					fault);
	}
	free(text);
	if (!error && !record)
		log_warning(NULL, "%s holds no node record; passing over it", path);
	return error;
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int visit(FTS *tree, FTSENT *entry, json_t *records, struct fault *fault)
{
	bool is_root = entry->fts_level == FTS_ROOTLEVEL;
	bool is_litter = !is_root && (entry->fts_name[0] == '.' ||
				      entry->fts_name[entry->fts_namelen - 1] == '~');
	int cause = entry->fts_errno;

	if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS || entry->fts_info == FTS_ERR) {
		fault_set(fault, cause == EACCES ? FAULT_HOST : FAULT_USAGE,
			  "cannot read %s: %s; %s", entry->fts_path, strerror(cause),
			  cause == EACCES ? "run as root"
					  : "give the directory of open-iscsi's records");
		return -cause;
	}
	if (entry->fts_info == FTS_D && (is_litter || entry->fts_level >= RECORD_LEVEL_MAX))
		fts_set(tree, entry, FTS_SKIP);
	if ((entry->fts_info == FTS_F && !is_litter) || (is_root && entry->fts_info == FTS_DEFAULT))
		return read_file(entry->fts_path, records, fault);
	return 0;
}

int records_read(const char *path, json_t *records, struct fault *fault)
{
	char *roots[] = { (char *)path, NULL };
	FTS *tree = fts_open(roots, FTS_LOGICAL, by_name);
	int error = 0;

	if (!tree)
		return fault_set(fault, FAULT_USAGE, "cannot read %s: %m", path);
	for (FTSENT *entry; !error && (entry = fts_read(tree));)
		error = visit(tree, entry, records, fault);
	fts_close(tree);
	return error;
}
