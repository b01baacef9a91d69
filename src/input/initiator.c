/* This host's initiator name. */
#include "input/initiator.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/file.h"
#include "base/list.h"
#include "base/random.h"
#include "base/text.h"
#include "input/lines.h"
#include "input/name.h"

#define NAME_FILE "initiatorname.iscsi"
#define NAME_FILE_BYTES_MAX 65536
#define OPEN_ISCSI_DIRECTORY "/etc/iscsi"
/* The top-level domain "invalid" belongs to nobody, so this claims nobody's names. */
#define GENERATED_PREFIX "iqn.2026-01.invalid.iser-attach:"

static int take_name(char *value, const char *path, struct initiator_name *name,
		     struct fault *fault)
{
	/* As for open-iscsi, the name ends at white space, which may lead to a comment. */
	value[strcspn(value, " \t")] = '\0';
	if (iscsi_name_check(value, fault))
		return fault_prefix(fault, "%s: InitiatorName", path);
	text_copy(name->name, sizeof(name->name), value);
	text_copy(name->file, sizeof(name->file), path);
	return 0;
}

int initiator_name_read(const char *path, struct initiator_name *name, struct fault *fault)
{
	char *text, *key, *value;
	int error = lines_read(path, NAME_FILE_BYTES_MAX, &text, fault);

	if (error)
		return error;
	error = fault_set(fault, FAULT_NOT_FOUND, "%s has no InitiatorName", path);
	for (char *rest = text; rest && error == -ENOENT;) {
		if (line_split(strsep(&rest, "\n"), &key, &value) &&
		    strcasecmp(key, "InitiatorName") == 0)
			error = take_name(value, path, name, fault);
	}
	free(text);
	return error;
}

static int write_new_name(const char *path, struct fault *fault)
{
	uint8_t random[8];
	char digits[2 * sizeof(random) + 1];
	char text[ISCSI_NAME_SIZE];

	random_fill(random, sizeof(random));
	text_from_hex_bytes(digits, random, sizeof(random));
	text_format(text, sizeof(text), "InitiatorName=" GENERATED_PREFIX "%s\n", digits);
	return file_replace(path, 0644, text, strlen(text), fault);
}

/* The lock makes commands that start together agree on one name. */
static int generate(const char *directory, struct initiator_name *name, struct fault *fault)
{
	char path[PATH_MAX];
	int error = file_make_directory(directory, 0700, fault);

	if (error)
		return error;
	int lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (lock < 0)
		return fault_set(fault, FAULT_HOST, "cannot open %s: %m", directory);
	text_format(path, sizeof(path), "%s/" NAME_FILE, directory);
	if (flock(lock, LOCK_EX) < 0)
		error = fault_set(fault, FAULT_HOST, "cannot lock %s: %m", directory);
	else if (initiator_name_read(path, name, fault) == -ENOENT)
		error = write_new_name(path, fault);
	close(lock);
	return error ? error : initiator_name_read(path, name, fault);
}

int initiator_name_find(const char *config_directory, const char *state_directory,
			struct initiator_name *name, struct fault *fault)
{
	/* A name that was generated here stays in use if open-iscsi is installed later. */
	const char *directories[] = { config_directory, state_directory, OPEN_ISCSI_DIRECTORY };
	int error = -ENOENT;

	for (size_t i = 0; error == -ENOENT && i < ARRAY_LENGTH(directories); i++) {
		char path[PATH_MAX];

		text_format(path, sizeof(path), "%s/" NAME_FILE, directories[i]);
		error = initiator_name_read(path, name, fault);
	}
	if (error == -ENOENT)
		error = generate(state_directory, name, fault);
	if (!error || error == -EINVAL)
		return error;
	fault->kind = FAULT_HOST;
	fault_prefix(fault, "cannot tell this host's initiator name");
	return fault_append(fault,
			    "; or give --initiator-name, or write InitiatorName=NAME in %s/%s",
			    config_directory, NAME_FILE);
}
