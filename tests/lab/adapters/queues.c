/* Queue pairs as an adapter has them: what it grants, what it refuses, and how it closes. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "shim.h"

#define RUBBISH 0xa5a5a5a5U

struct pair {
	LIST_ENTRY(pair) node;
	struct ibv_qp *qp;
	const struct rdma_cm_id *id;
	struct ibv_qp_cap granted;
	bool is_ready;
	bool is_in_error;
	bool is_closing;
	/* A send's slot is free only once a later signalled one has been polled. */
	uint64_t posted, freed;
	uint64_t signals_posted, signals_polled;
	uint64_t posted_at_signal[]; /* a ring */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, pair) pairs;
static struct ibv_context_ops software[IBV_TRANSPORT_IWARP + 1];

static struct ibv_context_ops *real_ops(const struct ibv_context *context)
{
	return &software[context->device->transport_type];
}

/* With the lock. */
static struct pair *find(const struct ibv_device *device, uint32_t number)
{
	struct pair *pair;

	LIST_FOREACH(pair, &pairs, node)
	if (pair->qp->qp_num == number && pair->qp->context->device == device)
		break;
	return pair;
}

static struct pair *lock_pair(const struct ibv_qp *qp)
{
	pthread_mutex_lock(&lock);
	return find(qp->context->device, qp->qp_num);
}

static bool exceeds(uint32_t value, long limit)
{
	return limit && value > limit;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	const struct profile *limits = profile();
	struct ibv_qp_cap wanted = qp_init_attr->cap;

	enter_driver(__func__, COMMAND_MS);
	if (limits->lowers_inline && exceeds(wanted.max_inline_data, limits->inline_bytes))
		wanted.max_inline_data = limits->inline_bytes;
	if (exceeds(wanted.max_inline_data, limits->inline_bytes) ||
	    exceeds(wanted.max_send_sge, limits->scatter_entries) ||
	    exceeds(wanted.max_recv_sge, limits->scatter_entries) ||
	    exceeds(wanted.max_send_wr, limits->queue_entries) ||
	    exceeds(wanted.max_recv_wr, limits->queue_entries)) {
		errno = EINVAL;
		return NULL;
	}

	struct ibv_qp *qp = REAL(ibv_create_qp)(pd, qp_init_attr);

	if (!qp)
		return NULL;

	struct pair *pair = calloc(1, sizeof(*pair) + wanted.max_send_wr * sizeof(uint64_t));

	if (!pair)
		abort();
	pair->qp = qp;
	pair->granted = qp_init_attr->cap = wanted;
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&pairs, pair, node);
	pthread_mutex_unlock(&lock);
	return qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	enter_driver(__func__, COMMAND_MS);

	bool has_state = attr_mask & IBV_QP_STATE;
	bool is_to_error = has_state && attr->qp_state == IBV_QPS_ERR;
	struct pair *pair = lock_pair(qp);
	bool is_refused = is_to_error && pair->is_closing && profile()->refuses_error_while_closing;

	pair->is_in_error |= is_to_error && !is_refused;
	pair->is_ready |= has_state && attr->qp_state == IBV_QPS_RTS;
	pthread_mutex_unlock(&lock);
	return is_refused ? EINVAL : REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

void queues_note_connect(struct rdma_cm_id *id, uint32_t qp_number)
{
	pthread_mutex_lock(&lock);
	find(id->verbs->device, qp_number)->id = id;
	pthread_mutex_unlock(&lock);
}

void queues_note_disconnect(const struct rdma_cm_id *id)
{
	struct pair *pair;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(pair, &pairs, node)
	{
		if (pair->id != id)
			continue;
		pair->id = NULL;
		pair->is_closing = !pair->is_in_error || profile()->waits_for_any_close;
		if (!pair->is_in_error)
			note("violation: a disconnect before the error state");
	}
	pthread_mutex_unlock(&lock);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
	struct pair *pair = lock_pair(qp);
	unsigned int sleep_ms = COMMAND_MS + (pair->is_closing ? profile()->graceful_close_ms : 0);

	LIST_REMOVE(pair, node);
	pthread_mutex_unlock(&lock);
	free(pair);
	enter_driver(__func__, sleep_ms);
	return REAL(ibv_destroy_qp)(qp);
}

/* With the lock. Some libraries return a negative error. */
static int admit(struct pair *pair, const struct ibv_send_wr *request)
{
	uint32_t bytes = 0;

	for (int i = 0; i < request->num_sge; i++)
		bytes += request->sg_list[i].length;
	if (pair->is_in_error ? profile()->refuses_sends_in_error
			      : !pair->is_ready && profile()->refuses_sends_before_ready)
		return -EINVAL;
	if ((uint32_t)request->num_sge > pair->granted.max_send_sge ||
	    ((request->send_flags & IBV_SEND_INLINE) && bytes > pair->granted.max_inline_data)) {
		note("violation: a send beyond what was granted");
		return EINVAL;
	}
	if (pair->posted - pair->freed == pair->granted.max_send_wr) {
		note("violation: a send on a full queue");
		return ENOMEM;
	}
	pair->posted++;
	if (request->send_flags & IBV_SEND_SIGNALED)
		pair->posted_at_signal[pair->signals_posted++ % pair->granted.max_send_wr] =
			pair->posted;
	return 0;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *chain, struct ibv_send_wr **refused)
{
	struct pair *pair = lock_pair(qp);
	int error = 0;

	for (const struct ibv_send_wr *request = chain; request && !error; request = request->next)
		error = admit(pair, request);
	pthread_mutex_unlock(&lock);
	*refused = chain;
	return error ? error : real_ops(qp->context)->post_send(qp, chain, refused);
}

static void free_slots(const struct ibv_cq *cq, const struct ibv_wc *completion)
{
	pthread_mutex_lock(&lock);

	struct pair *pair = find(cq->context->device, completion->qp_num);

	if (pair && pair->signals_polled < pair->signals_posted)
		pair->freed =
			pair->posted_at_signal[pair->signals_polled++ % pair->granted.max_send_wr];
	pthread_mutex_unlock(&lock);
}

/* The fields that the specification leaves undefined get rubbish. */
static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *completions)
{
	int count = real_ops(cq->context)->poll_cq(cq, capacity, completions);

	for (struct ibv_wc *completion = completions; completion < completions + count;
	     completion++) {
		if (completion->status != IBV_WC_SUCCESS) {
			completion->opcode = IBV_WC_RDMA_READ;
			completion->byte_len = completion->wc_flags = RUBBISH;
		} else if (!(completion->opcode & IBV_WC_RECV)) {
			free_slots(cq, completion);
			completion->byte_len = RUBBISH;
		} else if (completion->wc_flags & IBV_WC_IP_CSUM_OK) {
			completion->wc_flags = IBV_WC_WITH_INV; /* as Soft-RoCE meant to say */
		} else if (!(completion->wc_flags & IBV_WC_WITH_INV)) {
			completion->invalidated_rkey = RUBBISH;
		}
	}
	return count;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	enter_driver("ibv_alloc_mw", 1);
	return real_ops(pd->context)->alloc_mw(pd, type);
}

static int dealloc_mw(struct ibv_mw *window)
{
	enter_driver("ibv_dealloc_mw", 1);
	return real_ops(window->context)->dealloc_mw(window);
}

void queues_adopt(struct ibv_context *context)
{
	pthread_mutex_lock(&lock);
	if (!real_ops(context)->post_send)
		*real_ops(context) = context->ops;
	pthread_mutex_unlock(&lock);
	context->ops.post_send = post_send;
	context->ops.poll_cq = poll_cq;
	context->ops.alloc_mw = profile()->has_windows ? alloc_mw : NULL;
	context->ops.dealloc_mw = dealloc_mw;
}
