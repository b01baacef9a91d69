/*
 * Runs fusermount3. libfuse would do so with fork(), which is costly beside registered memory, and
 * would leave its complaint on the daemon's standard error instead of handing it to the user.
 */
#include "fusermount.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SILENCE_LIMIT_SECONDS 10

/* The child's standard input and error are both @channel. Returns what posix_spawn() does. */
static int spawn(char *const arguments[], int channel, pid_t *child)
{
	static char *const environment[] = { "_FUSE_COMMFD=0", NULL };
	posix_spawn_file_actions_t actions;
	int error = posix_spawn_file_actions_init(&actions);

	if (error)
		return error;
	error = posix_spawn_file_actions_adddup2(&actions, channel, STDIN_FILENO);
	if (!error)
		error = posix_spawn_file_actions_adddup2(&actions, channel, STDERR_FILENO);
	if (!error)
		error = posix_spawnp(child, arguments[0], &actions, NULL, arguments, environment);
	posix_spawn_file_actions_destroy(&actions);
	return error;
}

/* Reads until the child ends, or @text is full. Returns false if it had to give up. */
static bool collect(int channel, char *text, size_t size, int *device)
{
	struct timeval limit = { .tv_sec = SILENCE_LIMIT_SECONDS };
	size_t length = 0;

	setsockopt(channel, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	while (length < size - 1) {
		_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
		struct msghdr message = {
			.msg_iov = &(struct iovec){ text + length, size - 1 - length },
			.msg_iovlen = 1,
			.msg_control = control,
			.msg_controllen = sizeof(control),
		};
		ssize_t count = TEMP_FAILURE_RETRY(recvmsg(channel, &message, MSG_CMSG_CLOEXEC));
		struct cmsghdr *rights = count > 0 ? CMSG_FIRSTHDR(&message) : NULL;

		if (count <= 0)
			return count == 0;
		if (rights)
			memcpy(device, CMSG_DATA(rights), sizeof(*device));
		length += (size_t)count;
	}
	return false;
}

static int run(char *const arguments[], int *device, struct fault *fault)
{
	char complaint[FAULT_TEXT_SIZE] = "";
	int channel[2];
	int status = 0;
	pid_t child;
	int error;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) < 0)
		return fault_set(fault, FAULT_HOST, "cannot run fusermount3: %s", strerror(errno));
	error = spawn(arguments, channel[1], &child);
	close(channel[1]);
	if (error) {
		close(channel[0]);
		return fault_set(fault, FAULT_HOST,
				 "cannot run fusermount3: %s; install the fuse3 package",
				 strerror(error));
	}
	if (!collect(channel[0], complaint, sizeof(complaint), device))
		kill(child, SIGKILL);
	close(channel[0]);
	TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
	if (status == 0 || *device >= 0)
		return 0;
	complaint[strcspn(complaint, "\n")] = '\0';
	return fault_set(fault, FAULT_HOST, "%s", *complaint ? complaint : "fusermount3 failed");
}

int fusermount_mount(const char *path, const char *options, struct fault *fault)
{
	char *const arguments[] = {
		"fusermount3", "-o", (char *)options, "--", (char *)path, NULL
	};
	int device = -1;
	int error = run(arguments, &device, fault);

	if (!error && device < 0)
		return fault_set(fault, FAULT_HOST, "fusermount3 passed on no descriptor");
	return error ? error : device;
}

int fusermount_unmount(const char *path, struct fault *fault)
{
	char *const arguments[] = { "fusermount3", "-u", "-z", "--", (char *)path, NULL };
	int device = -1;

	return run(arguments, &device, fault);
}
