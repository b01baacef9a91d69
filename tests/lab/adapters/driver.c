/* A driver's slow side: devices, memory and connections, and the watch on who waits for them. */
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <unistd.h>

#include "shim.h"

#define PORT_MAPPER_MS 10000U
#define REGISTER_MS_PER_MIB 10U
#define DESCRIPTORS_MAX 4096

/* A new thread has its parent's name for a moment, so the name alone does not tell a worker. */
static _Thread_local bool runs_a_loop;
/* By the context's descriptor. A completion queue is what a software device maps its file for. */
static struct ibv_cq *mappings[DESCRIPTORS_MAX];

void *find_real(const char *name)
{
	return dlsym(dlopen("librdmacm.so.1", RTLD_LAZY), name);
}

void note(const char *format, ...)
{
	const char *path = getenv("ADAPTER_LOG");
	FILE *log = path ? fopen(path, "ae") : NULL;
	va_list arguments;

	if (!log)
		abort();
	va_start(arguments, format);
	vfprintf(log, format, arguments);
	va_end(arguments);
	fputc('\n', log);
	fclose(log);
}

static bool is_worker(void)
{
	char name[16] = "";

	pthread_getname_np(pthread_self(), name, sizeof(name));
	return runs_a_loop && !strncmp(name, "worker-", strlen("worker-"));
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
	static _Thread_local bool was_noted;

	runs_a_loop = true;
	if (!was_noted && is_worker()) {
		was_noted = true;
		note("watching a worker");
	}
	return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}

void enter_driver(const char *call, unsigned int sleep_ms)
{
	if (is_worker())
		note("violation: a worker waits in %s", call);
	usleep(sleep_ms * 1000);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they are types, names and lists of parameters */
#define COMMAND(type, name, parameters, arguments) \
	type name parameters                       \
	{                                          \
		enter_driver(#name, COMMAND_MS);   \
		return REAL(name) arguments;       \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* clang-format off */
COMMAND(struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *context), (context))
COMMAND(int, ibv_dealloc_pd, (struct ibv_pd *pd), (pd))
COMMAND(int, ibv_dereg_mr, (struct ibv_mr *mr), (mr))
COMMAND(int, ibv_destroy_cq, (struct ibv_cq *cq), (cq))
COMMAND(int, rdma_get_cm_event, (struct rdma_event_channel *channel, struct rdma_cm_event **event),
	(channel, event))
COMMAND(int, rdma_bind_addr, (struct rdma_cm_id *id, struct sockaddr *addr), (id, addr))
COMMAND(int, rdma_resolve_addr,
	(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr, int timeout_ms),
	(id, src_addr, dst_addr, timeout_ms))
COMMAND(int, rdma_resolve_route, (struct rdma_cm_id *id, int timeout_ms), (id, timeout_ms))
COMMAND(int, rdma_establish, (struct rdma_cm_id *id), (id))
COMMAND(int, rdma_destroy_id, (struct rdma_cm_id *id), (id))
/* clang-format on */

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	enter_driver(__func__, 10 * COMMAND_MS);
	if (!getenv("RDMAV_ALLOW_DISASSOC_DESTROY"))
		note("violation: after a hot removal, each destruction would fail with EIO");

	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (!context)
		return NULL;
	queues_adopt(context);
	if (profile()->holds_removal)
		mappings[context->cmd_fd] = REAL(ibv_create_cq)(context, 1, NULL, NULL, 0);
	return context;
}

int ibv_close_device(struct ibv_context *context)
{
	enter_driver(__func__, 10 * COMMAND_MS);
	if (profile()->holds_removal && mappings[context->cmd_fd])
		REAL(ibv_destroy_cq)(mappings[context->cmd_fd]);
	return REAL(ibv_close_device)(context);
}

static void lower(int *value, int limit)
{
	if (limit)
		*value = MIN(*value, limit);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	enter_driver(__func__, COMMAND_MS);

	int error = REAL(ibv_query_device)(context, device_attr);

	device_attr->vendor_id = profile()->vendor_id;
	lower(&device_attr->max_sge, profile()->scatter_entries);
	lower(&device_attr->max_qp_wr, profile()->queue_entries);
	lower(&device_attr->max_cqe, profile()->completions);
	lower(&device_attr->max_qp_rd_atom, profile()->reads_answered);
	lower(&device_attr->max_qp_init_rd_atom, profile()->reads_issued);
	return error;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	enter_driver(__func__, COMMAND_MS + (unsigned int)(length >> 20) * REGISTER_MS_PER_MIB);
	note("registered %s in %s order",
	     access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_MW_BIND) ? "data" : "rings",
	     access & IBV_ACCESS_RELAXED_ORDERING ? "relaxed" : "strict");
	return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
			     struct ibv_comp_channel *channel, int comp_vector)
{
	enter_driver(__func__, COMMAND_MS);
	if (!profile()->completions || cqe <= profile()->completions)
		return REAL(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
	errno = EINVAL;
	return NULL;
}

int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen)
{
	if (level == RDMA_OPTION_ID && optname == RDMA_OPTION_ID_ACK_TIMEOUT)
		note("ACK timeout %u", *(uint8_t *)optval);
	return REAL(rdma_set_option)(id, level, optname, optval, optlen);
}

/* A test says so with a file named $ADAPTER_LOG.silent.ADDRESS. */
static bool is_silent(const struct rdma_cm_id *id)
{
	char address[INET_ADDRSTRLEN], path[PATH_MAX];

	inet_ntop(AF_INET, &id->route.addr.dst_sin.sin_addr, address, sizeof(address));
	snprintf(path, sizeof(path), "%s.silent.%s", getenv("ADAPTER_LOG"), address);
	return access(path, F_OK) == 0;
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	enter_driver(__func__, COMMAND_MS);
	if (profile()->reads_answered &&
	    (conn_param->responder_resources > profile()->reads_answered ||
	     conn_param->initiator_depth > profile()->reads_issued)) {
		errno = EINVAL;
		return -1;
	}
	if (profile()->asks_port_mapper && is_silent(id)) {
		note("asking a silent port mapper");
		enter_driver(__func__, PORT_MAPPER_MS);
		note("gave the port mapper up");
	}
	queues_note_connect(id, conn_param->qp_num);
	return REAL(rdma_connect)(id, conn_param);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	enter_driver(__func__, COMMAND_MS);
	queues_note_disconnect(id);
	return REAL(rdma_disconnect)(id);
}
