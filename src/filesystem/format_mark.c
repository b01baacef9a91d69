/* Telling a format that was cut short from damage. */
#include "format_mark.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/program.h"
#include "base/text.h"

#define MARK_BYTES 4096
#define XFS_IN_PROGRESS_OFFSET 126

static void compose(char block[MARK_BYTES], const char *serial)
{
	memset(block, 0, MARK_BYTES);
	text_format(block, MARK_BYTES, "iser-attach is formatting this disk\nversion 1\n%s\n",
		    serial);
}

/* mkfs wipes the last 128 KiB, where RAID keeps its superblock. */
static off_t place_of_mark(int fd)
{
	off_t size = lseek(fd, 0, SEEK_END);

	return MAX(size - (off_t)MIB, size / 2) / MARK_BYTES * MARK_BYTES;
}

bool format_mark_is_set(const char *device, const char *serial)
{
	char expected[MARK_BYTES], found[MARK_BYTES];
	int fd = open(device, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;

	bool is_read = pread(fd, found, MARK_BYTES, place_of_mark(fd)) == MARK_BYTES;

	close(fd);
	compose(expected, serial);
	return is_read && !memcmp(found, expected, MARK_BYTES);
}

/* Exclusively, so never under a mount or a mkfs that has outlived its parent. */
static int put(const char *device, const char block[MARK_BYTES], struct fault *fault)
{
	int fd = open(device, O_WRONLY | O_EXCL | O_CLOEXEC);
	int error = 0;

	if (fd < 0 || pwrite(fd, block, MARK_BYTES, place_of_mark(fd)) != MARK_BYTES || fsync(fd))
		error = fault_set(fault, FAULT_IO, "cannot write to %s: %s", device,
				  strerror(errno));
	if (fd >= 0)
		program_close_for_good(fd);
	return error;
}

int format_mark_set(const char *device, const char *serial, struct fault *fault)
{
	char block[MARK_BYTES];

	compose(block, serial);
	return put(device, block, fault);
}

int format_mark_clear(const char *device, const char *serial, struct fault *fault)
{
	static const char zeros[MARK_BYTES];

	return format_mark_is_set(device, serial) ? put(device, zeros, fault) : 0;
}

bool xfs_is_unfinished(const char *device)
{
	int fd = open(device, O_RDONLY | O_CLOEXEC);
	char flag = 0;

	if (fd < 0)
		return false;

	bool is_read = pread(fd, &flag, 1, XFS_IN_PROGRESS_OFFSET) == 1;

	close(fd);
	return is_read && flag;
}
