/* Calls into a driver, each on a thread of its own, since any of them may sleep for minutes. */
#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

static void *run_call(void *argument)
{
	struct driver_call *call = argument;
	int finished_fd = call->provider->finished_watch.fd;

	call->run(call);
	call->has_finished = true;
	eventfd_write(finished_fd, 1);
	return NULL;
}

static void run_message(struct loop_message *message)
{
	run_call(container_of(message, struct driver_call, message));
}

static void begin(struct verbs_provider *provider, struct driver_call *call, driver_step *run,
		  driver_step *done)
{
	assert(!verbs_call_is_busy(call));
	*call = (struct driver_call){
		.message.run = run_message,
		.provider = provider,
		.run = run,
		.done = done,
	};
	list_append(&provider->calls, &call->node);
}

void verbs_call_briefly(struct verbs_provider *provider, struct driver_call *call, driver_step *run,
			driver_step *done)
{
	begin(provider, call, run, done);
	loop_post(worker_loop(provider->standby), &call->message);
}

void verbs_call(struct verbs_provider *provider, struct driver_call *call, driver_step *run,
		driver_step *done)
{
	begin(provider, call, run, done);
	call->has_thread = thread_start(&call->thread, "driver", run_call, call) == 0;
	/* A destruction cannot be refused, so a shortage of threads only makes it slower. */
	if (!call->has_thread)
		loop_post(worker_loop(provider->standby), &call->message);
}

static void take_finished(struct loop_watch *watch, uint32_t events)
{
	struct verbs_provider *provider =
		container_of(watch, struct verbs_provider, finished_watch);
	struct list finished;
	eventfd_t count;

	eventfd_read(watch->fd, &count);
	list_init(&finished);
	list_for_each(node, &provider->calls) {
		if (!container_of(node, struct driver_call, node)->has_finished)
			continue;
		list_remove(node);
		list_append(&finished, node);
	}
	for (struct list *node; (node = list_pop(&finished));) {
		struct driver_call *call = container_of(node, struct driver_call, node);

		if (call->has_thread)
			pthread_join(call->thread, NULL);
		call->done(call);
	}
}

int verbs_calls_start(struct verbs_provider *provider)
{
	int fd = eventfd(0, EFD_CLOEXEC);

	if (fd < 0)
		return -errno;

	int error = verbs_watch(provider, &provider->finished_watch, fd, take_finished);

	return error ? error : worker_new("driver-events", &provider->standby);
}

void verbs_calls_end(struct verbs_provider *provider)
{
	struct pollfd finished = { .fd = provider->finished_watch.fd, .events = POLLIN };

	if (!provider->finished_watch.ready)
		return;
	while (!list_is_empty(&provider->calls)) {
		poll(&finished, 1, -1);
		take_finished(&provider->finished_watch, EPOLLIN);
	}
	worker_free(provider->standby);
	verbs_unwatch(provider, &provider->finished_watch);
	close(finished.fd);
}
