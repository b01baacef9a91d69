/* Surviving the loss of shared memory. SIGBUS goes to the thread that caused it. */
#include "base/guard.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each patch splits a mapping, and a process may have only so many. */
#define PATCHES_MAX 256U
#define FAULT_RETRIES 8

static _Thread_local struct list guards;
static struct sigaction usual_action;

static bool patch(struct guard *guard, size_t offset)
{
	bool is_whole = ++guard->patches > PATCHES_MAX;
	size_t from = is_whole ? 0 : offset - offset % guard->page_bytes;

	*guard->has_faulted = true;
	return mmap((uint8_t *)guard->start + from, is_whole ? guard->bytes : guard->page_bytes,
		    PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		    -1, 0) != MAP_FAILED;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
	for (struct list *node = guards.next; node && node != &guards; node = node->next) {
		struct guard *guard = container_of(node, struct guard, node);
		size_t offset = (uintptr_t)info->si_addr - (uintptr_t)guard->start;

		if (info->si_code > 0 && offset < guard->bytes && patch(guard, offset))
			return;
	}
	sigaction(SIGBUS, &usual_action, NULL);
	raise(SIGBUS);
}

static void catch_bus_errors(void)
{
	sigaction(SIGBUS,
		  &(struct sigaction){ .sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO },
		  &usual_action);
}

void guard_add(struct guard *guard)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	sigset_t signals;

	if (!guards.next) {
		pthread_once(&once, catch_bus_errors);
		list_init(&guards);
		sigemptyset(&signals);
		sigaddset(&signals, SIGBUS);
		pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
	}
	list_append(&guards, &guard->node);
}

void guard_remove(struct guard *guard)
{
	list_remove(&guard->node);
}

static size_t next_page(const void *start, size_t offset, size_t page_bytes)
{
	return offset + page_bytes - (((uintptr_t)start + offset) & (page_bytes - 1));
}

void guard_touch(const void *start, size_t bytes, size_t page_bytes)
{
	for (size_t offset = 0; offset < bytes; offset = next_page(start, offset, page_bytes))
		(void)((const volatile uint8_t *)start)[offset];
	atomic_signal_fence(memory_order_seq_cst);
}

/* A full filesystem lets a page be read, and not written. */
static void touch_for_writing(void *start, size_t bytes, size_t page_bytes)
{
	for (size_t offset = 0; offset < bytes; offset = next_page(start, offset, page_bytes))
		atomic_fetch_or((volatile _Atomic uint8_t *)start + offset, 0);
}

static bool may_retry(ssize_t result, int tries)
{
	return result < 0 && errno == EFAULT && tries < FAULT_RETRIES;
}

ssize_t guard_sendmsg(int fd, const struct msghdr *message, int flags)
{
	for (int tries = 0;; tries++) {
		ssize_t result = sendmsg(fd, message, flags);

		if (!may_retry(result, tries))
			return result;
		for (size_t i = 0; i < message->msg_iovlen; i++)
			guard_touch(message->msg_iov[i].iov_base, message->msg_iov[i].iov_len,
				    (size_t)getpagesize());
	}
}

ssize_t guard_recvmsg(int fd, struct msghdr *message, int flags)
{
	for (int tries = 0;; tries++) {
		ssize_t result = recvmsg(fd, message, flags);

		if (!may_retry(result, tries))
			return result;
		for (size_t i = 0; i < message->msg_iovlen; i++)
			touch_for_writing(message->msg_iov[i].iov_base, message->msg_iov[i].iov_len,
					  (size_t)getpagesize());
	}
}
