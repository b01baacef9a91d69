/*
 * Preloaded into tgtd, this makes a disk stick. A read or write of IMAGE that finds the file
 * IMAGE.gate adds a line to it, and waits until that file has been deleted. Renaming the gate
 * therefore lets later I/O overtake what is stuck.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SUFFIX ".gate"

static void pass_gate(int image, const char *what)
{
	char link[32], path[PATH_MAX];
	struct stat status;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", image);

	ssize_t length = readlink(link, path, sizeof(path) - sizeof(SUFFIX));

	if (length < 0)
		return;
	memcpy(path + length, SUFFIX, sizeof(SUFFIX));

	int gate = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);

	if (gate < 0)
		return;
	dprintf(gate, "%s\n", what);
	while (fstat(gate, &status) == 0 && status.st_nlink)
		usleep(10000);
	close(gate);
}

ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
	pass_gate(fd, "read");
	return syscall(SYS_pread64, fd, buf, nbytes, offset);
}

ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
	pass_gate(fd, "write");
	return syscall(SYS_pwrite64, fd, buf, n, offset);
}
