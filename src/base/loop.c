/* One thread's event loop. */
#include "base/loop.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "base/spin.h"

#define EVENT_BATCH 64

struct loop {
	struct scheduler scheduler;
	int epoll_fd;
	bool stopping;
	struct spin spin;
	/* In this turn. */
	bool pollers_worked;
	bool watches_fired;
	struct epoll_event events[EVENT_BATCH];
	int event_count;
	struct list pollers;
	struct list *next_poller;
	struct loop_watch mail_watch;
	_Atomic(struct loop_message *) mail; /* newest first */
};

static void deliver_mail(struct loop_watch *watch, uint32_t events)
{
	struct loop *loop = container_of(watch, struct loop, mail_watch);
	struct loop_message *oldest = NULL;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	for (struct loop_message *message = atomic_exchange(&loop->mail, NULL); message;) {
		struct loop_message *older = message->next;

		message->next = oldest;
		oldest = message;
		message = older;
	}
	while (oldest) {
		struct loop_message *message = oldest;

		oldest = message->next;
		message->run(message);
	}
}

void loop_post(struct loop *loop, struct loop_message *message)
{
	int mail_fd = loop->mail_watch.fd;
	struct loop_message *newest = atomic_load(&loop->mail);

	do
		message->next = newest;
	while (!atomic_compare_exchange_weak(&loop->mail, &newest, message));
	if (!newest)
		eventfd_write(mail_fd, 1);
}

int loop_new(struct loop **result)
{
	struct loop *loop = calloc(1, sizeof(*loop));
	uint64_t seed;

	if (!loop)
		return -ENOMEM;
	random_fill(&seed, sizeof(seed));
	scheduler_init(&loop->scheduler, monotonic_ns(), seed);
	list_init(&loop->pollers);
	loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	loop->mail_watch.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	loop->mail_watch.ready = deliver_mail;

	int error = loop->epoll_fd < 0 || loop->mail_watch.fd < 0
			    ? -errno
			    : loop_watch_add(loop, &loop->mail_watch, EPOLLIN);

	if (error) {
		loop_free(loop);
		return error;
	}
	*result = loop;
	return 0;
}

void loop_free(struct loop *loop)
{
	if (!loop)
		return;
	if (loop->mail_watch.fd >= 0)
		close(loop->mail_watch.fd);
	if (loop->epoll_fd >= 0)
		close(loop->epoll_fd);
	free(loop);
}

struct scheduler *loop_scheduler(struct loop *loop)
{
	return &loop->scheduler;
}

static int control_watch(struct loop *loop, int operation, struct loop_watch *watch,
			 uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	watch->events = events;
	return epoll_ctl(loop->epoll_fd, operation, watch->fd, &event) ? -errno : 0;
}

int loop_watch_add(struct loop *loop, struct loop_watch *watch, uint32_t events)
{
	return control_watch(loop, EPOLL_CTL_ADD, watch, events);
}

void loop_watch_set(struct loop *loop, struct loop_watch *watch, uint32_t events)
{
	int error = watch->events == events ? 0 : control_watch(loop, EPOLL_CTL_MOD, watch, events);

	if (error)
		log_error(NULL, "cannot watch descriptor %d: %s", watch->fd, strerror(-error));
}

void loop_watch_remove(struct loop *loop, struct loop_watch *watch)
{
	control_watch(loop, EPOLL_CTL_DEL, watch, 0);
	for (int i = 0; i < loop->event_count; i++)
		if (loop->events[i].data.ptr == watch)
			loop->events[i].data.ptr = NULL;
}

void loop_poller_add(struct loop *loop, struct loop_poller *poller)
{
	list_append(&loop->pollers, &poller->node);
}

void loop_poller_remove(struct loop *loop, struct loop_poller *poller)
{
	if (loop->next_poller == &poller->node)
		loop->next_poller = poller->node.next;
	list_remove(&poller->node);
}

static bool run_pollers(struct loop *loop, bool arm_first)
{
	bool worked = false;

	for (struct list *node = loop->pollers.next; node != &loop->pollers;
	     node = loop->next_poller) {
		struct loop_poller *poller = container_of(node, struct loop_poller, node);

		loop->next_poller = node->next;
		if (arm_first && poller->arm)
			poller->arm(poller);
		worked |= poller->poll(poller);
	}
	loop->next_poller = NULL;
	loop->pollers_worked |= worked;
	return worked;
}

static int sleep_ms(const struct loop *loop)
{
	uint64_t deadline_ns = scheduler_next_deadline_ns(&loop->scheduler);

	if (deadline_ns == SCHEDULER_NEVER)
		return -1;
	if (deadline_ns <= loop->scheduler.now_ns)
		return 0;
	return (int)MIN(howmany(deadline_ns - loop->scheduler.now_ns, NS_PER_MS), INT_MAX);
}

static void run_watches(struct loop *loop, int timeout_ms)
{
	if (timeout_ms != 0 || !spin_skips_look(&loop->spin))
		loop->event_count =
			epoll_wait(loop->epoll_fd, loop->events, EVENT_BATCH, timeout_ms);
	loop->watches_fired = loop->event_count > 0;
	loop->scheduler.now_ns = monotonic_ns();
	for (int i = 0; i < loop->event_count; i++) {
		struct loop_watch *watch = loop->events[i].data.ptr;

		if (watch)
			watch->ready(watch, loop->events[i].events);
	}
	loop->event_count = 0;
}

static bool may_sleep(struct loop *loop)
{
	if (spin_goes_on(&loop->spin, loop->scheduler.now_ns)) {
		/* What we are waiting for may need this very CPU. */
		sched_yield();
		return false;
	}
	/* Work that arrives between the last poll and arming raises no event. */
	return !run_pollers(loop, true) && !loop->stopping;
}

static void note_commands(struct loop *loop)
{
	struct scheduler *scheduler = &loop->scheduler;

	if (scheduler->commands_have_moved) {
		spin_note_work(&loop->spin, scheduler->now_ns, monotonic_ns(), scheduler->commands);
		spin_note_sources(&loop->spin, loop->pollers_worked, loop->watches_fired);
	}
	loop->pollers_worked = false;
	scheduler->commands_have_moved = false;
}

void loop_run(struct loop *loop)
{
	bool busy = true;

	while (!loop->stopping) {
		run_watches(loop, !busy && may_sleep(loop) ? sleep_ms(loop) : 0);
		busy = run_pollers(loop, false);
		/* Timers come after input, so that a starved thread does not blame its peers. */
		scheduler_advance(&loop->scheduler, loop->scheduler.now_ns);
		scheduler_run_deferred(&loop->scheduler);
		note_commands(loop);
	}
	loop->stopping = false;
}

void loop_extend_polling(struct loop *loop, int32_t commands)
{
	loop->spin.extra_commands += commands;
}

void loop_stop(struct loop *loop)
{
	loop->stopping = true;
}
