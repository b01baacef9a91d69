/* Users of a disk inside the kernel: device mapper, md, loop devices and swap. */
#include <fcntl.h>
#include <glob.h>
#include <libmount/libmount.h>
#include <string.h>

#include "base/sysfs.h"
#include "base/text.h"
#include "users.h"

static int name_holder(const struct disk_part *part, const char *holder, struct fault *fault)
{
	char name[SYSFS_LINE_SIZE];
	char uuid[SYSFS_LINE_SIZE];

	if (strncmp(holder, "md", 2) == 0)
		return fault_set(
			fault, FAULT_IN_USE,
			"/dev/%s is a member of the RAID array /dev/%s; stop it first, with "
			"mdadm --stop",
			part->name, holder);
	if (!*sysfs_read(name, "/sys/block/%s/dm/name", holder))
		return fault_set(fault, FAULT_IN_USE, "/dev/%s is held by /dev/%s; stop that first",
				 part->name, holder);
	sysfs_read(uuid, "/sys/block/%s/dm/uuid", holder);

	const char *kind = "device-mapper device";
	const char *remedy = "dmsetup remove";

	if (strncmp(uuid, "LVM-", 4) == 0) {
		kind = "LVM volume";
		remedy = "vgchange --activate n";
	} else if (strncmp(uuid, "CRYPT-", 6) == 0) {
		kind = strncmp(uuid, "CRYPT-LUKS", 10) == 0 ? "LUKS volume" : "encrypted volume";
		remedy = "cryptsetup close";
	}
	return fault_set(fault, FAULT_IN_USE,
			 "/dev/%s is held by the %s /dev/mapper/%s; release it first, with %s",
			 part->name, kind, name, remedy);
}

static int check_holders(const struct disk_part *part, struct fault *fault)
{
	char pattern[96];
	glob_t holders;
	int error = 0;

	text_format(pattern, sizeof(pattern), "/sys/class/block/%s/holders/*", part->name);
	if (glob(pattern, 0, NULL, &holders) == 0)
		error = name_holder(part, strrchr(holders.gl_pathv[0], '/') + 1, fault);
	globfree(&holders);
	return error;
}

/* A loop device keeps its file open, but makes no claim on it. */
static int check_loops(const struct disk_parts *disk, struct fault *fault)
{
	const size_t prefix = strlen("/sys/block/");
	char backing[SYSFS_LINE_SIZE];
	glob_t loops;
	int error = 0;

	glob("/sys/block/loop*/loop/backing_file", 0, NULL, &loops);
	for (size_t i = 0; i < loops.gl_pathc && !error; i++) {
		const char *name = loops.gl_pathv[i] + prefix;

		sysfs_read(backing, "%s", loops.gl_pathv[i]);

		const struct disk_part *part = disk_parts_find_node(disk, AT_FDCWD, backing, 0);

		if (part)
			error = fault_set(fault, FAULT_IN_USE,
					  "/dev/%s is behind /dev/%.*s; detach that first, with "
					  "losetup --detach",
					  part->name, (int)strcspn(name, "/"), name);
	}
	globfree(&loops);
	return error;
}

static int check_swap(const struct disk_parts *disk, struct fault *fault)
{
	struct libmnt_table *swaps = mnt_new_table();
	struct libmnt_iter *iterator = mnt_new_iter(MNT_ITER_FORWARD);
	const struct disk_part *part = NULL;
	struct libmnt_fs *swap;

	if (swaps && iterator && mnt_table_parse_swaps(swaps, "/proc/swaps") == 0)
		while (!part && mnt_table_next_fs(swaps, iterator, &swap) == 0)
			part = disk_parts_find_node(disk, AT_FDCWD, mnt_fs_get_source(swap), 0);
	mnt_free_iter(iterator);
	mnt_unref_table(swaps);
	return part ? fault_set(fault, FAULT_IN_USE,
				"/dev/%s is in use as swap; turn it off first, with swapoff",
				part->name)
		    : 0;
}

int check_kernel_users(const struct disk_parts *disk, struct fault *fault)
{
	int error = 0;

	for (unsigned int i = 0; i < disk->count && !error; i++)
		error = check_holders(&disk->parts[i], fault);
	if (!error)
		error = check_swap(disk, fault);
	return error ? error : check_loops(disk, fault);
}
