/*
 * The small parent process that brings the serving one back after a crash. It keeps the control
 * socket open meanwhile, so that clients only wait. It has one thread, and so may fork.
 */
#include "supervisor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/loop.h"
#include "base/threads.h"
#include "control/channel.h"
#include "crash_loop.h"
#include "server.h"

/* Unlike the program's, so that killing the daemon by name spares its supervisor. */
#define SUPERVISOR_NAME "iser-supervisor"
#define SERVER_NAME "iser-attachd"
#define FIRST_BACKOFF_MS 50U
#define LAST_BACKOFF_MS 2000U
#define STABLE_MS 3000
/* More than one volume can cause before it is given up. */
#define CRASHES_IN_A_ROW_MAX 8U
#define REFUSALS_MAX 1024
#define STOP_WAIT_MS 19000

struct supervisor {
	struct instance *instance;
	sigset_t signals;
	bool stopping;
	unsigned int backoff_ms;
	unsigned int crashes; /* in a row, each soon after its start */
};

/* The next signal, or 0 once @deadline_ns has passed. */
static int take_signal(struct supervisor *supervisor, uint64_t deadline_ns)
{
	for (uint64_t now_ns = monotonic_ns(); now_ns < deadline_ns; now_ns = monotonic_ns()) {
		struct timespec left = {
			.tv_sec = (time_t)((deadline_ns - now_ns) / NS_PER_SECOND),
			.tv_nsec = (long)((deadline_ns - now_ns) % NS_PER_SECOND),
		};
		int signal = sigtimedwait(&supervisor->signals, NULL,
					  deadline_ns == SCHEDULER_NEVER ? NULL : &left);

		supervisor->stopping |= signal == SIGTERM || signal == SIGINT;
		if (signal > 0)
			return signal;
	}
	return 0;
}

/* Passes signals on. Returns the child's wait status. */
static int await_server(struct supervisor *supervisor, pid_t server)
{
	uint64_t deadline_ns = SCHEDULER_NEVER;
	int status;

	for (;;) {
		/* As a container's first process, this one also inherits orphans. */
		for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
			if (ended == server)
				return status;
		}

		int signal = take_signal(supervisor, deadline_ns);

		if (signal != SIGCHLD)
			kill(server, signal ? signal : SIGKILL);
		if (!signal)
			return W_EXITCODE(0, SIGKILL);
		if (supervisor->stopping && deadline_ns == SCHEDULER_NEVER)
			deadline_ns = deadline_in(STOP_WAIT_MS);
	}
}

/* Devices may be waiting, so it is started for ever. Clients need not wait that long. */
static void refuse_clients(const struct instance *instance)
{
	struct fault fault;

	fault_set(&fault, FAULT_IO, "the daemon keeps failing as it starts; see its log");
	for (int i = 0; i < REFUSALS_MAX; i++) {
		struct channel channel = { .fd = accept4(instance->listener_fd, NULL, NULL,
							 SOCK_CLOEXEC) };

		if (channel.fd < 0)
			break;
		channel_refuse(&channel, &fault);
	}
}

/* SIGKILL is someone's choice, and says nothing of what the process was doing. */
static bool is_crash(int status)
{
	return !WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL;
}

static void back_off(struct supervisor *supervisor, int status, uint64_t started_ns)
{
	if (monotonic_ns() - started_ns > STABLE_MS * NS_PER_MS)
		supervisor->backoff_ms = supervisor->crashes = 0;
	if (is_crash(status) && ++supervisor->crashes >= CRASHES_IN_A_ROW_MAX)
		refuse_clients(supervisor->instance);

	uint64_t deadline_ns = deadline_in(supervisor->backoff_ms);

	supervisor->backoff_ms =
		MIN(MAX(2 * supervisor->backoff_ms, FIRST_BACKOFF_MS), LAST_BACKOFF_MS);
	while (!supervisor->stopping && take_signal(supervisor, deadline_ns))
		continue;
}

static bool exited_with(int status, int code)
{
	return WIFEXITED(status) && WEXITSTATUS(status) == code;
}

static int supervise(struct supervisor *supervisor)
{
	struct instance *instance = supervisor->instance;

	for (bool first = !instance->inherited; !supervisor->stopping; first = false) {
		uint64_t started_ns = monotonic_ns();
		pid_t parent = getpid();
		pid_t server = fork();
		int status = W_EXITCODE(SERVER_EXIT_CANNOT_START, 0);

		if (server == 0) {
			prctl(PR_SET_NAME, SERVER_NAME);
			exit(server_run(instance, parent));
		}
		if (server < 0)
			log_error(NULL, "cannot start a process: %s", strerror(errno));
		if (instance->ready_fd >= 0)
			close(instance->ready_fd);
		instance->ready_fd = -1;
		if (server > 0)
			status = await_server(supervisor, server);
		if (exited_with(status, 0) || supervisor->stopping)
			return exited_with(status, 0) ? 0 : FAULT_IO;
		/* Later on there may be devices that wait for it, so it is tried again. */
		if (first && exited_with(status, SERVER_EXIT_CANNOT_START))
			return FAULT_HOST;
		instance_keep_log(instance);
		if (exited_with(status, SERVER_EXIT_RESTART)) {
			instance->last_crash = 0;
			crash_loop_count(false);
			instance_execute(instance);
			continue;
		}
		instance->last_crash = status;
		crash_loop_count(is_crash(status));
		back_off(supervisor, status, started_ns);
	}
	return 0;
}

int supervisor_run(struct instance *instance)
{
	struct supervisor supervisor = { .instance = instance };

	instance_signals(&supervisor.signals);
	prctl(PR_SET_NAME, SUPERVISOR_NAME);
	crash_loop_init();

	int code = supervise(&supervisor);

	instance_release(instance);
	return code;
}
