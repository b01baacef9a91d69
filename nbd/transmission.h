/*
 * Serves one NBD connection, the kernel's or a client's, from one queue. Every call is made on
 * that queue's worker, and no event is raised from inside one.
 */
#pragma once

#include "base/loop.h"
#include "departures.h"
#include "wire.h"

struct transmission;

#define TRANSMISSION_NO_OFFSET UINT64_MAX

struct transmission_events {
	/* Optional. The peer is gone, but the queue may still be running its requests. */
	void (*hung_up)(void *owner);
	/*
	 * Always, and last: the transmission is gone. @failed_read is the offset of the long read
	 * that ended it by failing halfway through its reply, or TRANSMISSION_NO_OFFSET.
	 */
	void (*closed)(void *owner, uint64_t failed_read);
};

struct transmission_config {
	const char *name; /* outlives the transmission */
	struct loop *loop;
	struct io_queue *queue;
	int fd; /* a stream socket; the transmission's own once it has started */
	struct wire_terms terms;
	struct departures *departures; /* NULL where it is the only connection */
	/*
	 * The kernel has few tags and always reads, so it gets fewer requests and all the buffers.
	 */
	bool is_kernel;
	/* How much of the first reply's magic number the peer has had already. */
	uint32_t magic_bytes_sent;
	/* From an earlier `closed`: that read is refused when the kernel sends it again. */
	uint64_t failed_read;
	const struct transmission_events *events;
	void *owner;
};

int transmission_start(const struct transmission_config *config, struct transmission **result);

/*
 * Takes no more requests, answers those that end within a second, and abandons the queue if any
 * is left.
 */
void transmission_stop(struct transmission *stream);

/*
 * Like transmission_stop(), but goes on serving whatever the peer manages to send, without taking
 * it off the socket, until the peer's send buffer is full or the peer is idle. The kernel then has
 * no request that it believes was sent, which only its slow timer would send again.
 */
void transmission_hand_over(struct transmission *stream);
