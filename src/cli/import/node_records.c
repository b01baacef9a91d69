/* open-iscsi's node records. */
#include "node_records.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/list.h"
#include "base/text.h"
#include "input/lines.h"

#define FILE_BYTES_MAX (4 * MIB)
#define NODES_MAX 16384
#define LEVEL_MAX 3 /* TARGET/ADDRESS,PORT,TAG/IFACE */
#define BEGINNING "# BEGIN RECORD"

struct reader {
	json_t *nodes;
	const char *path;
	json_t *node; /* the one being read, or NULL between two */
	bool is_framed;
};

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

static int begin_node(struct reader *reader, struct fault *fault)
{
	if (json_array_size(reader->nodes) == NODES_MAX)
		return fault_set(fault, FAULT_USAGE,
				 "there are over %d node records; import fewer at a time",
				 NODES_MAX);
	reader->node = json_pack("{so}", NODE_FILE, json_string_nocheck(reader->path));
	return json_array_append_new(reader->nodes, reader->node) ? fault_out_of_memory(fault) : 0;
}

static int add_unreadable(struct reader *reader, const struct fault *cause, struct fault *fault)
{
	int error = begin_node(reader, fault);

	if (!error &&
	    json_object_update_new(reader->node, json_pack("{ss si}", NODE_ERROR, cause->text,
							   NODE_ERROR_KIND, cause->kind)))
		return fault_out_of_memory(fault);
	return error;
}

static int read_line(struct reader *reader, char *line, struct fault *fault)
{
	char *key, *value;

	/* What `iscsiadm -m node -o show` prints is node records one after another. */
	if (text_starts_with(line_trim(line), BEGINNING)) {
		reader->is_framed = true;
		reader->node = NULL;
	}
	if (!line_split(line, &key, &value) ||
	    (!text_starts_with(key, "node.") && !text_starts_with(key, "iface.")))
		return 0;
	if (!reader->is_framed && !strcmp(key, "node.name") && json_object_get(reader->node, key))
		reader->node = NULL;
	int error = reader->node ? 0 : begin_node(reader, fault);
	const char *text = without_comment(key, value);

	/* Its name in the oldest releases. */
	const char *name = strcmp(key, "node.transport_name") ? key : NODE_TRANSPORT;

	if (!error && *text && strcmp(text, "<empty>") != 0 &&
	    json_object_set_new_nocheck(reader->node, name, json_string_nocheck(text)))
		return fault_out_of_memory(fault);
	return error;
}

static int read_file(struct reader *reader, bool is_root, struct fault *fault)
{
	size_t count = json_array_size(reader->nodes);
	struct fault cause;
	char *text;
	int error = lines_read(reader->path, FILE_BYTES_MAX, &text, &cause);

	if (error)
		return is_root ? fault_copy(fault, &cause) : add_unreadable(reader, &cause, fault);
	size_t length = strlen(text);

	for (char *rest = text; rest && !error;)
		error = read_line(reader, strsep(&rest, "\n"), fault);
	explicit_bzero(text, length);
	free(text);
	if (error || json_array_size(reader->nodes) > count)
		return error;
	/* What iscsiadm prints when it has no node records. */
	if (length == 0 && is_root)
		return 0;
	fault_set(&cause, FAULT_USAGE, "%s %s; make it again with iscsiadm, or remove it",
		  reader->path, length ? "holds no node record" : "is empty");
	return is_root ? fault_copy(fault, &cause) : add_unreadable(reader, &cause, fault);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* A node record has its own copy of what it took from an iface, a discovery or iscsid.conf. */
static bool is_passed_over(const FTSENT *entry)
{
	static const char *const neighbours[] = {
		"ifaces", "send_targets", "static",	 "isns",
		"fw",	  "slp",	  "iscsid.conf", "initiatorname.iscsi",
	};

	for (size_t i = 0; entry->fts_level == 1 && i < ARRAY_LENGTH(neighbours); i++) {
		if (strcmp(entry->fts_name, neighbours[i]) == 0 &&
		    !strchr(entry->fts_parent->fts_name, ','))
			return true;
	}
	return entry->fts_name[0] == '.' || entry->fts_name[entry->fts_namelen - 1] == '~';
}

static int visit(FTS *tree, FTSENT *entry, json_t *nodes, struct fault *fault)
{
	struct reader reader = { .nodes = nodes, .path = entry->fts_path };
	bool is_root = entry->fts_level == FTS_ROOTLEVEL;
	int number = entry->fts_info == FTS_SLNONE ? ENOENT : entry->fts_errno;
	struct fault cause;

	if ((!is_root && is_passed_over(entry)) ||
	    (entry->fts_info == FTS_D && entry->fts_level >= LEVEL_MAX)) {
		fts_set(tree, entry, FTS_SKIP);
		return 0;
	}
	if (entry->fts_info == FTS_F || (is_root && entry->fts_info == FTS_DEFAULT))
		return read_file(&reader, is_root, fault);
	if (entry->fts_info != FTS_DNR && entry->fts_info != FTS_NS && entry->fts_info != FTS_ERR &&
	    entry->fts_info != FTS_SLNONE)
		return 0;
	fault_set(&cause, number == EACCES ? FAULT_HOST : FAULT_USAGE, "cannot read %s: %s; %s",
		  entry->fts_path, strerror(number),
		  number == EACCES ? "run as root"
		  : is_root	   ? "give the directory of open-iscsi's node records"
				   : "mend it, or move it away");
	return is_root ? fault_copy(fault, &cause) : add_unreadable(&reader, &cause, fault);
}

int node_records_read(const char *path, json_t *nodes, struct fault *fault)
{
	char *roots[] = { (char *)path, NULL };
	FTS *tree = fts_open(roots, FTS_LOGICAL, by_name);
	int error = 0;

	if (!tree)
		return fault_set(fault, FAULT_USAGE, "cannot read %s: %m", path);
	for (FTSENT *entry; !error && (entry = fts_read(tree));)
		error = visit(tree, entry, nodes, fault);
	fts_close(tree);
	return error;
}
