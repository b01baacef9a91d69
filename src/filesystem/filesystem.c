/* Running the programs that make and grow filesystems. */
#include "filesystem/filesystem.h"

#include <string.h>

#include "base/program.h"
#include "base/text.h"

static int run(const char *const arguments[], struct fault *fault)
{
	char complaint[FAULT_TEXT_SIZE];
	int status = program_run((char *const *)arguments, complaint);

	if (status < 0)
		return fault_set(fault, FAULT_HOST,
				 "cannot run %s: %s; install it, or choose another fs",
				 arguments[0], strerror(-status));
	return status ? fault_set(fault, FAULT_IO, "%s failed: %s", arguments[0], complaint) : 0;
}

static bool is_ext(const char *type)
{
	return !strncmp(type, "ext", 3);
}

/* With no terminal to ask on, a mkfs that has doubts gives up. A discard would wipe our mark. */
int filesystem_make(const char *device, const char *type, bool overwrites, struct fault *fault)
{
	char program[FILESYSTEM_TYPE_SIZE + 8];

	text_format(program, sizeof(program), "mkfs.%s", type);
	if (is_ext(type))
		return run((const char *[]){ program, "-Enodiscard", overwrites ? "-Fq" : "-q",
					     device, NULL },
			   fault);
	if (!strcmp(type, "xfs"))
		return run((const char *[]){ program, overwrites ? "-Kf" : "-K", device, NULL },
			   fault);
	return run((const char *[]){ program, device, NULL }, fault);
}

int filesystem_grow(const char *device, const char *directory, const char *type,
		    struct fault *fault)
{
	if (is_ext(type))
		return run((const char *[]){ "resize2fs", device, NULL }, fault);
	if (!strcmp(type, "xfs"))
		return run((const char *[]){ "xfs_growfs", "-d", directory, NULL }, fault);
	return fault_set(fault, FAULT_USAGE, "only ext4 and XFS are grown; grow this %s yourself",
			 type);
}
