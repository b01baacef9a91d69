/* One thread's event loop: descriptors, polled queues, a scheduler and a mailbox. */
#pragma once

#include <sys/epoll.h>

#include "base/scheduler.h"
#include "base/threads.h"

struct loop;

/* Set @fd and @ready. Level-triggered unless EPOLLET is asked for. */
struct loop_watch {
	int fd;
	void (*ready)(struct loop_watch *watch, uint32_t events);
	uint32_t events; /* the loop's */
};

/* A queue in shared memory, such as a completion queue, that is cheaper to poll than to await. */
struct loop_poller {
	/* Handles a bounded batch. Returns true if there was any work. */
	bool (*poll)(struct loop_poller *poller);
	/* Optional. Asks for a watch to fire on new work; @poll runs once more before sleeping. */
	void (*arm)(struct loop_poller *poller);
	struct list node;
};

/* Belongs to the loop from loop_post() until @run is called. */
struct loop_message {
	void (*run)(struct loop_message *message);
	struct loop_message *next;
};

int loop_new(struct loop **result);
void loop_free(struct loop *loop);

struct scheduler *loop_scheduler(struct loop *loop);

/* Runs until loop_stop(), which must be called on the loop's thread. It may be run again. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);

/* Raises, or lowers again, the most commands in flight at which the loop polls. */
void loop_extend_polling(struct loop *loop, int32_t commands);

int loop_watch_add(struct loop *loop, struct loop_watch *watch, uint32_t events);
/* Makes no system call when @events is unchanged. */
void loop_watch_set(struct loop *loop, struct loop_watch *watch, uint32_t events);
/* @watch may be freed at once, even from inside a callback. Call it before closing the fd. */
void loop_watch_remove(struct loop *loop, struct loop_watch *watch);

/* Either may be called from any callback. */
void loop_poller_add(struct loop *loop, struct loop_poller *poller);
void loop_poller_remove(struct loop *loop, struct loop_poller *poller);

/* Any thread; lock-free. One sender's messages run in the order in which it posted them. */
void loop_post(struct loop *loop, struct loop_message *message);
