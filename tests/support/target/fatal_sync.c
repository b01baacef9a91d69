/*
 * Preloaded into iser-target, this kills it at fsync() number $FATAL_SYNC, from 1. Those of the
 * main thread, which starts it, are not counted.
 */
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd)
{
	static atomic_long count;
	const char *fatal = getenv("FATAL_SYNC");

	if (fatal && gettid() != getpid() && ++count == strtol(fatal, NULL, 10))
		raise(SIGKILL);
	return (int)syscall(SYS_fsync, fd);
}
