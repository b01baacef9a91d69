/* Freezing filesystems from a guard process, which thaws them whatever becomes of its parent. */
#include "freeze.h"

#include <errno.h>
#include <linux/fs.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/threads.h"

/* From when a killed process closes its files until it can be waited for. */
#define DYING_US 100000

enum guard_status { GUARD_WAS_TOLD, GUARD_GAVE_UP };

/*
 * A freeze waits for I/O and cannot be interrupted, so it runs on one thread while another keeps
 * the deadline.
 */
struct guard {
	struct freeze *freeze;
	pthread_mutex_t lock;
	bool is_over;
};

static void thaw(struct freeze *freeze)
{
	while (freeze->count > 0)
		if (!freeze->errors[--freeze->count])
			ioctl(freeze->filesystems->each[freeze->count].fd, FITHAW, 0);
}

static void *freeze_each(void *argument)
{
	struct guard *guard = argument;
	struct freeze *freeze = guard->freeze;
	bool is_over = false;

	for (unsigned int i = 0; !is_over && i < freeze->filesystems->count; i++) {
		int fd = freeze->filesystems->each[i].fd;
		int error = fd < 0 ? EACCES : ioctl(fd, FIFREEZE, 0) ? errno : 0;

		pthread_mutex_lock(&guard->lock);
		is_over = guard->is_over;
		if (is_over && !error)
			ioctl(fd, FITHAW, 0);
		if (!is_over) {
			freeze->errors[freeze->count++] = error;
			send(freeze->socket, &error, sizeof(error), MSG_NOSIGNAL);
		}
		pthread_mutex_unlock(&guard->lock);
	}
	return NULL;
}

/* Out of reach of what ends its parent: a terminal, a process group, or a name. */
static _Noreturn void run_guard(struct freeze *freeze)
{
	struct guard guard = { freeze, PTHREAD_MUTEX_INITIALIZER, false };
	struct pollfd parent = { .fd = freeze->socket, .events = POLLIN };
	pthread_t thread;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	setsid();
	prctl(PR_SET_NAME, "iser-thaw");
	if (thread_start(&thread, "iser-freeze", freeze_each, &guard))
		_exit(GUARD_GAVE_UP);

	bool was_told = poll(&parent, 1, FREEZE_LIMIT_MS) > 0;

	pthread_mutex_lock(&guard.lock);
	guard.is_over = true;
	thaw(freeze);
	pthread_mutex_unlock(&guard.lock);
	shutdown(freeze->socket, SHUT_RDWR);
	pthread_join(thread, NULL);
	_exit(was_told ? GUARD_WAS_TOLD : GUARD_GAVE_UP);
}

static int too_long(struct fault *fault)
{
	return fault_set(
		fault, FAULT_IO,
		"its filesystems were thawed before the instant, as they may not stay frozen "
		"for more than %d s; see `iser-attach status`, and try again",
		FREEZE_LIMIT_MS / 1000);
}

int freeze_begin(struct freeze *freeze, const struct filesystems *filesystems, struct fault *fault)
{
	int ends[2];

	*freeze = (struct freeze){ .filesystems = filesystems };
	if (!filesystems->count)
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		return fault_set(fault, FAULT_HOST, "cannot make a socket: %s", strerror(errno));

	pid_t guard = fork();
	int cause = errno;

	freeze->socket = ends[guard == 0];
	close(ends[guard != 0]);
	if (guard == 0)
		run_guard(freeze);
	if (guard < 0) {
		close(freeze->socket);
		return fault_set(fault, FAULT_HOST, "cannot start a process: %s", strerror(cause));
	}
	freeze->guard = guard;
	for (; freeze->count < filesystems->count; freeze->count++)
		if (recv(freeze->socket, &freeze->errors[freeze->count], sizeof(int), 0) !=
		    sizeof(int))
			return too_long(fault);
	return 0;
}

int freeze_end(struct freeze *freeze, struct fault *fault)
{
	bool is_whole = freeze->count == freeze->filesystems->count;
	int status = 0;

	if (!freeze->guard)
		return 0;
	close(freeze->socket);
	/*
	 * If the process is stuck in the kernel, it has thawed the other filesystems, and will thaw
	 * the last one itself.
	 */
	if (!is_whole)
		usleep(DYING_US);
	waitpid(freeze->guard, &status, is_whole ? 0 : WNOHANG);
	if (WIFSIGNALED(status)) {
		thaw(freeze);
		return fault_set(fault, FAULT_IO,
				 "the process that froze its filesystems was killed");
	}
	return is_whole && WEXITSTATUS(status) == GUARD_WAS_TOLD ? 0 : too_long(fault);
}
