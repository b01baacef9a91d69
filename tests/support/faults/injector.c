/* The wrappers that fail a call, and count the objects that the leak sanitizer cannot see. */
#include "injector.h"

#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum object { UNCOUNTED, MAPPING, THREAD, DOMAIN, REGION, WINDOW, QUEUE, PAIR, CM_ID, OBJECTS };

static atomic_int alive[OBJECTS];
static atomic_uint calls;
static atomic_uint first_to_fail; /* 0 while disarmed */
static atomic_bool keeps_failing;
static _Atomic(const char *) first_failed;

void injector_arm(unsigned int number, bool from_then_on)
{
	keeps_failing = from_then_on;
	first_to_fail = number;
}

const char *injector_disarm(void)
{
	first_to_fail = 0;
	return first_failed;
}

const char *injector_find_leak(void)
{
	static const char *const names[OBJECTS] = {
		[MAPPING] = "a mapping",	  [THREAD] = "a thread",
		[DOMAIN] = "a protection domain", [REGION] = "a memory region",
		[WINDOW] = "a memory window",	  [QUEUE] = "a completion queue",
		[PAIR] = "a queue pair",	  [CM_ID] = "an RDMA connection identifier",
	};

	for (enum object object = MAPPING; object < OBJECTS; object++)
		if (alive[object] != 0)
			return names[object];
	return NULL;
}

static bool fails(const char *name)
{
	unsigned int first = first_to_fail;
	unsigned int number = first ? ++calls : 0;

	if (!first || number < first || (number > first && !keeps_failing))
		return false;
	if (number == first)
		first_failed = name;
	errno = ENOMEM;
	return true;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they are types, names and lists of parameters */
#define MAKER(object, type, failure, name, parameters, arguments) \
	type __real_##name parameters;                            \
	type __wrap_##name parameters;                            \
	type __wrap_##name parameters                             \
	{                                                         \
		if (fails(#name))                                 \
			return failure;                           \
		type result = __real_##name arguments;            \
		alive[object] += result != failure;               \
		return result;                                    \
	}

#define DESTROYER(object, name, parameters, arguments) \
	int __real_##name parameters;                  \
	int __wrap_##name parameters;                  \
	int __wrap_##name parameters                   \
	{                                              \
		int result = __real_##name arguments;  \
		alive[object] -= result == 0;          \
		return result;                         \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
MAKER(UNCOUNTED, void *, NULL, malloc, (size_t bytes), (bytes))
MAKER(UNCOUNTED, void *, NULL, calloc, (size_t count, size_t bytes), (count, bytes))
MAKER(UNCOUNTED, void *, NULL, realloc, (void *old, size_t bytes), (old, bytes))
MAKER(UNCOUNTED, void *, NULL, aligned_alloc, (size_t unit, size_t bytes), (unit, bytes))
MAKER(UNCOUNTED, char *, NULL, strdup, (const char *text), (text))
MAKER(UNCOUNTED, int, -1, socket, (int family, int type, int protocol), (family, type, protocol))
MAKER(UNCOUNTED, int, -1, eventfd, (unsigned int value, int flags), (value, flags))
MAKER(UNCOUNTED, int, -1, epoll_create1, (int flags), (flags))
MAKER(UNCOUNTED, ssize_t, -1, sendmsg, (int fd, const struct msghdr *message, int flags),
      (fd, message, flags))

MAKER(MAPPING, void *, MAP_FAILED, mmap64,
      (void *address, size_t bytes, int rights, int flags, int fd, off_t offset),
      (address, bytes, rights, flags, fd, offset))
DESTROYER(MAPPING, munmap, (void *address, size_t bytes), (address, bytes))
MAKER(THREAD, int, EAGAIN, pthread_create,
      (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
      (thread, attributes, run, argument))
DESTROYER(THREAD, pthread_join, (pthread_t thread, void **value), (thread, value))

MAKER(UNCOUNTED, struct rdma_event_channel *, NULL, rdma_create_event_channel, (void), ())
MAKER(UNCOUNTED, struct ibv_comp_channel *, NULL, ibv_create_comp_channel,
      (struct ibv_context *context), (context))
MAKER(CM_ID, int, -1, rdma_create_id,
      (struct rdma_event_channel *channel, struct rdma_cm_id **id, void *owner,
       enum rdma_port_space space), (channel, id, owner, space))
DESTROYER(CM_ID, rdma_destroy_id, (struct rdma_cm_id *id), (id))
MAKER(REGION, struct ibv_mr *, NULL, ibv_reg_mr_iova2,
      (struct ibv_pd *domain, void *memory, size_t bytes, uint64_t address, unsigned int rights),
      (domain, memory, bytes, address, rights))
DESTROYER(REGION, ibv_dereg_mr, (struct ibv_mr *region), (region))
MAKER(QUEUE, struct ibv_cq *, NULL, ibv_create_cq,
      (struct ibv_context *context, int depth, void *owner, struct ibv_comp_channel *channel,
       int vector), (context, depth, owner, channel, vector))
DESTROYER(QUEUE, ibv_destroy_cq, (struct ibv_cq *queue), (queue))
MAKER(PAIR, struct ibv_qp *, NULL, ibv_create_qp,
      (struct ibv_pd *domain, struct ibv_qp_init_attr *attributes), (domain, attributes))
DESTROYER(PAIR, ibv_destroy_qp, (struct ibv_qp *pair), (pair))
DESTROYER(DOMAIN, ibv_dealloc_pd, (struct ibv_pd *domain), (domain))
/* clang-format on */

/* Posting and windows are inline calls through a device's table. A sweep uses one device. */
static struct ibv_context_ops device;

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
	*refused = chain;
	return fails("ibv_post_send") ? ENOMEM : device.post_send(pair, chain, refused);
}

static int post_recv(struct ibv_qp *pair, struct ibv_recv_wr *chain, struct ibv_recv_wr **refused)
{
	*refused = chain;
	return fails("ibv_post_recv") ? ENOMEM : device.post_recv(pair, chain, refused);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *domain, enum ibv_mw_type type)
{
	struct ibv_mw *window = fails("ibv_alloc_mw") ? NULL : device.alloc_mw(domain, type);

	alive[WINDOW] += window != NULL;
	return window;
}

static int dealloc_mw(struct ibv_mw *window)
{
	int error = device.dealloc_mw(window);

	alive[WINDOW] -= error == 0;
	return error;
}

struct ibv_pd *__real_ibv_alloc_pd(struct ibv_context *context);
struct ibv_pd *__wrap_ibv_alloc_pd(struct ibv_context *context);
struct ibv_pd *__wrap_ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *domain = fails("ibv_alloc_pd") ? NULL : __real_ibv_alloc_pd(context);

	alive[DOMAIN] += domain != NULL;
	if (domain && context->ops.post_send != post_send) {
		device = context->ops;
		context->ops.post_send = post_send;
		context->ops.post_recv = post_recv;
		context->ops.alloc_mw = device.alloc_mw ? alloc_mw : NULL;
		context->ops.dealloc_mw = dealloc_mw;
	}
	return domain;
}
