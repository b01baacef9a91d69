/* Making a process fit to serve a disk. */
#include "base/process.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <linux/capability.h>
#include <malloc.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

#define MALLOC_ARENAS 2
#define BIT(capability) (UINT64_C(1) << (capability))

static const uint64_t kept_capabilities =
	BIT(CAP_SYS_ADMIN) |		   /* NBD and ublk devices, and mounts */
	BIT(CAP_IPC_LOCK) |		   /* registered buffers */
	BIT(CAP_NET_ADMIN) |		   /* the NBD socket's buffer size */
	BIT(CAP_CHOWN) | BIT(CAP_FOWNER) | /* --owner, --group and --mode */
	BIT(CAP_DAC_OVERRIDE) |		   /* devices and directories that are other users' */
	BIT(CAP_SYS_PTRACE) |		   /* finding who holds a device, in /proc */
	BIT(CAP_MKNOD);			   /* a device's node, in a container */

static bool is_prepared;
static struct rlimit usual_open_files;

static void raise_limit(int resource)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit))
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(resource, &limit);
}

/*
 * Asking the kernel is the only sure way: CAP_IPC_LOCK lifts the limit, but not when it is held
 * only inside a user namespace. The range is locked on fault, and is never touched.
 */
static bool may_exceed(rlim_t limit_bytes)
{
	size_t bytes = limit_bytes + (size_t)getpagesize();
	void *range =
		mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (range == MAP_FAILED)
		return false;

	bool is_locked = !mlock2(range, bytes, MLOCK_ONFAULT);

	munmap(range, bytes);
	return is_locked;
}

size_t process_lockable_bytes(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY ||
	    may_exceed(limit.rlim_cur))
		return SIZE_MAX;
	return limit.rlim_cur;
}

/*
 * Code is read in now, so that no fault has to wait for a disk. Later memory is locked as it is
 * touched, so that idle stacks and buffers cost nothing. Under a limit, buffers need all of it.
 */
static void lock_memory(void)
{
	if (process_lockable_bytes() != SIZE_MAX)
		log_debug(NULL, "not locked in memory, since locked memory is limited");
	else if (mlockall(MCL_CURRENT) || mlockall(MCL_FUTURE | MCL_ONFAULT))
		log_warning(NULL, "cannot lock this process in memory: %s", strerror(errno));
}

void process_prepare_for_io(void)
{
	is_prepared = true;
	getrlimit(RLIMIT_NOFILE, &usual_open_files);
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_MEMLOCK);
	/* Each short-lived thread would otherwise leave an arena of its own behind, locked. */
	mallopt(M_ARENA_MAX, MALLOC_ARENAS);
	if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0))
		log_debug(NULL,
			  "memory reclaim may wait on this process, which lacks CAP_SYS_RESOURCE");
	prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
	lock_memory();
}

bool process_is_prepared(void)
{
	return is_prepared;
}

void process_prepare_for_child(void)
{
	setrlimit(RLIMIT_NOFILE, &usual_open_files);
	prctl(PR_SET_IO_FLUSHER, 0, 0, 0, 0);
}

void process_avoid_oom_killer(void)
{
	static const char never[] = "-1000";
	int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, never, strlen(never)) < 0)
		log_debug(NULL, "the out-of-memory killer may choose this process");
	if (fd >= 0)
		close(fd);
}

void process_drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };

	/* Without this, a program that root runs would get them all back. */
	for (unsigned int capability = 0; capability < 64; capability++) {
		if (!(kept_capabilities & BIT(capability)))
			prctl(PR_CAPBSET_DROP, capability, 0, 0, 0);
	}
	if (syscall(SYS_capget, &header, sets))
		return;
	for (unsigned int i = 0; i < _LINUX_CAPABILITY_U32S_3; i++) {
		uint32_t kept = (uint32_t)(kept_capabilities >> (32 * i));

		sets[i].effective &= kept;
		sets[i].permitted &= kept;
		sets[i].inheritable &= kept;
	}
	if (syscall(SYS_capset, &header, sets))
		log_warning(NULL, "cannot drop capabilities: %s", strerror(errno));
}

static void free_wiped(void *memory)
{
	if (memory)
		explicit_bzero(memory, malloc_usable_size(memory));
	free(memory);
}

void process_wipe_freed_json(void)
{
	json_set_alloc_funcs(malloc, free_wiped);
}

const char *process_signal_name(int number)
{
	static const char *const names[NSIG] = {
		[SIGABRT] = "SIGABRT", [SIGALRM] = "SIGALRM", [SIGBUS] = "SIGBUS",
		[SIGFPE] = "SIGFPE",   [SIGHUP] = "SIGHUP",   [SIGILL] = "SIGILL",
		[SIGINT] = "SIGINT",   [SIGKILL] = "SIGKILL", [SIGPIPE] = "SIGPIPE",
		[SIGQUIT] = "SIGQUIT", [SIGSEGV] = "SIGSEGV", [SIGSYS] = "SIGSYS",
		[SIGTERM] = "SIGTERM", [SIGTRAP] = "SIGTRAP", [SIGUSR1] = "SIGUSR1",
		[SIGUSR2] = "SIGUSR2", [SIGXCPU] = "SIGXCPU", [SIGXFSZ] = "SIGXFSZ",
	};

	return names[number] ? names[number] : strsignal(number);
}
