/* Work requests: staged as they come, and posted in chains once in each turn of the loop. */
#include <assert.h>

#include "internal.h"

/* When nobody waits for a completion, one in this many requests asks for it. */
#define SIGNAL_INTERVAL 64U

static uint32_t wrap_receive(const struct verbs_endpoint *endpoint, uint32_t index)
{
	return index < endpoint->config.receive_depth ? index
						      : index - endpoint->config.receive_depth;
}

static int post_receives(struct verbs_endpoint *endpoint)
{
	uint32_t first =
		wrap_receive(endpoint, endpoint->oldest_receive + endpoint->posted_receives);
	uint32_t last = wrap_receive(endpoint, first + endpoint->staged_receives - 1);
	struct ibv_recv_wr *refused;

	endpoint->receives[last].request.next = NULL;
	endpoint->posted_receives += endpoint->staged_receives;
	endpoint->staged_receives = 0;
	return ibv_post_recv(endpoint->qp, &endpoint->receives[first].request, &refused);
}

static int post_sends(struct verbs_endpoint *endpoint)
{
	struct ibv_send_wr *refused;

	/* Requests complete in order, so one completion answers all who wait in this chain. */
	if (endpoint->last_notifying)
		endpoint->last_notifying->send_flags |= IBV_SEND_SIGNALED;
	endpoint->last_notifying = NULL;
	endpoint->sends[endpoint->staged_sends - 1].request.next = NULL;
	endpoint->staged_sends = 0;
	return ibv_post_send(endpoint->qp, &endpoint->sends[0].request, &refused);
}

void verbs_ring_doorbell(struct deferred *doorbell)
{
	struct verbs_endpoint *endpoint = container_of(doorbell, struct verbs_endpoint, doorbell);
	int error = 0;

	/* Receives first: the sends may be answered at once. */
	if (endpoint->staged_receives && endpoint->is_prepared &&
	    !verbs_endpoint_is_stopped(endpoint))
		error = post_receives(endpoint);
	if (!error && endpoint->staged_sends && endpoint->state == ENDPOINT_ESTABLISHED)
		error = post_sends(endpoint);
	if (error)
		verbs_endpoint_break(endpoint,
				     "%s refused a work request: %s; see the kernel's log",
				     endpoint->device->name, strerror(error < 0 ? -error : error));
}

void verbs_post_receive(struct endpoint *base, void *buffer, uint32_t bytes)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);
	uint32_t used = endpoint->posted_receives + endpoint->staged_receives;

	if (verbs_endpoint_is_stopped(endpoint))
		return;
	assert(used < endpoint->config.receive_depth);

	uint32_t index = wrap_receive(endpoint, endpoint->oldest_receive + used);
	struct staged_receive *receive = &endpoint->receives[index];

	receive->buffer = buffer;
	receive->part.addr = (uintptr_t)buffer;
	receive->part.length = bytes;
	receive->request = (struct ibv_recv_wr){
		.wr_id = endpoint->work_identity | WORK_RECEIVE,
		.next = &endpoint->receives[wrap_receive(endpoint, index + 1)].request,
		.sg_list = &receive->part,
		.num_sge = 1,
	};
	endpoint->staged_receives++;
	deferred_schedule(endpoint->provider->scheduler, &endpoint->doorbell);
}

struct staged_send *verbs_stage(struct verbs_endpoint *endpoint, enum ibv_wr_opcode opcode,
				bool notify)
{
	assert(endpoint->endpoint.posted - endpoint->endpoint.completed <
	       endpoint->config.send_depth);

	struct staged_send *send = &endpoint->sends[endpoint->staged_sends++];
	struct ibv_send_wr *request = &send->request;

	request->wr_id = endpoint->work_identity | (uint32_t)++endpoint->endpoint.posted;
	request->next = &send[1].request;
	request->sg_list = send->parts;
	request->num_sge = 0;
	request->opcode = opcode;
	request->send_flags = 0;
	request->invalidate_rkey = 0; /* Soft-RoCE refuses a bind with anything here */
	if (++endpoint->unsignalled >= MIN(SIGNAL_INTERVAL, endpoint->config.send_depth / 2)) {
		request->send_flags = IBV_SEND_SIGNALED;
		endpoint->unsignalled = 0;
	}
	if (notify)
		endpoint->last_notifying = request;
	deferred_schedule(endpoint->provider->scheduler, &endpoint->doorbell);
	return send;
}

static void add_part(struct staged_send *send, struct verbs_place place, uint32_t bytes)
{
	if (bytes)
		send->parts[send->request.num_sge++] =
			(struct ibv_sge){ place.address, bytes, place.mr->lkey };
}

void verbs_post_send(struct endpoint *base, const struct endpoint_send *send)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);

	if (verbs_endpoint_is_stopped(endpoint))
		return;

	struct staged_send *staged = verbs_stage(
		endpoint, send->invalidate ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND, send->notify);

	staged->request.invalidate_rkey = send->invalidate_key;
	add_part(staged, (struct verbs_place){ (uintptr_t)send->header, endpoint->rings_mr },
		 send->header_bytes);
	if (send->payload_bytes)
		add_part(staged, verbs_place_of(endpoint->registration, send->payload),
			 send->payload_bytes);
	else if (send->header_bytes <= endpoint->inline_bytes)
		staged->request.send_flags |= IBV_SEND_INLINE;
}

static void post_transfer(struct endpoint *base, enum ibv_wr_opcode opcode, const void *buffer,
			  uint32_t bytes, struct remote_buffer remote)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);

	if (verbs_endpoint_is_stopped(endpoint))
		return;

	struct staged_send *staged = verbs_stage(endpoint, opcode, false);

	add_part(staged, (struct verbs_place){ (uintptr_t)buffer, endpoint->registration->mr },
		 bytes);
	staged->request.wr.rdma.remote_addr = remote.address;
	staged->request.wr.rdma.rkey = remote.key;
	if (opcode == IBV_WR_RDMA_READ) {
		staged->request.send_flags |= IBV_SEND_SIGNALED;
		endpoint->reads[endpoint->reads_posted++ % endpoint->config.send_depth] =
			endpoint->endpoint.posted;
	}
}

void verbs_post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
		      struct remote_buffer remote)
{
	post_transfer(endpoint, IBV_WR_RDMA_WRITE, buffer, bytes, remote);
}

void verbs_post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
		     struct remote_buffer remote)
{
	post_transfer(endpoint, IBV_WR_RDMA_READ, buffer, bytes, remote);
}
