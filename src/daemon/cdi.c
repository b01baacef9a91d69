/* Container Device Interface files, by which a container engine finds a volume's device. */
#include "cdi.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "attachment/attachment.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/text.h"

#define CDI_VERSION "0.5.0" /* the first with hostPath */
#define CDI_KIND "iser-attach.io/volume"

static bool format_path(const char *directory, const char *name, char path[PATH_MAX])
{
	return text_format(path, PATH_MAX, "%s/iser-attach-%s.json", directory, name);
}

int cdi_write(const char *directory, const char *name, const char *device, bool read_only,
	      struct fault *fault)
{
	char path[PATH_MAX];

	if (!isalnum((unsigned char)name[strlen(name) - 1]))
		return fault_set(fault, FAULT_USAGE,
				 "CDI needs a name that ends in a letter or a digit");
	if (!format_path(directory, name, path))
		return fault_set(fault, FAULT_USAGE, "cdi-directory is too long");

	int error = file_make_directory(directory, 0755, fault);

	if (error)
		return error;

	json_t *specification =
		json_pack("{ss ss s[{ss s{s[{ss+ ss ss}]}}]}", "cdiVersion", CDI_VERSION, "kind",
			  CDI_KIND, "devices", "name", name, "containerEdits", "deviceNodes",
			  "path", DEVICE_LINKS_DIRECTORY "/", name, "hostPath", device,
			  "permissions", read_only ? "r" : "rw");

	return json_file_write(path, 0644, specification, JSON_FILE_UNSYNCED, fault);
}

void cdi_remove(const char *directory, const char *name)
{
	char path[PATH_MAX];

	if (format_path(directory, name, path))
		unlink(path);
}
