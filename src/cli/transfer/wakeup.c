/* A semaphore that workers and signal handlers post to. */
#include "wakeup.h"

#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "base/log.h"
#include "base/scheduler.h"

static sem_t news;
static atomic_int stop_signal;

static void note_signal(int number)
{
	stop_signal = number;
	sem_post(&news);
}

void wakeup_catch_signals(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };

	sem_init(&news, 0, 0);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	for (size_t i = 0; i < ARRAY_LENGTH(signals); i++) {
		struct sigaction before;

		/* nohup's choice stands. */
		sigaction(signals[i], NULL, &before);
		if (signals[i] != SIGHUP || before.sa_handler != SIG_IGN)
			sigaction(signals[i], &(struct sigaction){ .sa_handler = note_signal },
				  NULL);
	}
}

int wakeup_signal(void)
{
	return stop_signal;
}

void wakeup_post(void)
{
	sem_post(&news);
}

void wakeup_wait(uint64_t deadline_ns)
{
	struct timespec deadline = { (time_t)(deadline_ns / NS_PER_SECOND),
				     (long)(deadline_ns % NS_PER_SECOND) };

	sem_clockwait(&news, CLOCK_MONOTONIC, &deadline);
	while (sem_trywait(&news) == 0)
		continue;
}

int wakeup_conclude(int result, const struct fault *fault)
{
	if (result >= 0 || !stop_signal)
		return result;
	log_error(NULL, "%s", fault->text);
	fflush(stdout);
	signal(stop_signal, SIG_DFL);
	raise(stop_signal);
	return 128 + stop_signal; /* a container's first process cannot signal itself */
}
