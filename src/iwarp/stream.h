/* The provider's own structures, and what its files that do I/O share. */
#pragma once

#include "inbound.h"
#include "outbound.h"
#include "port_query.h"

/* Messages of our own that can be queued beside the caller's: a ready signal and the nudges. */
#define STREAM_NUDGES_MAX 4U
#define STREAM_OWN_MESSAGES (1 + STREAM_NUDGES_MAX)

struct iwarp_provider {
	struct provider base;
	struct loop *loop;
	struct scheduler *scheduler;
	struct iwarp_options options;
	struct inbound_batch batch;
};

/* An MPA frame on its way in. */
struct frame_reader {
	uint8_t bytes[MPA_FRAME_BYTES_MAX];
	size_t length;
};

enum stream_state {
	STREAM_PREPARING,      /* `prepared` is due */
	STREAM_DIALING,	       /* TCP's own handshake or, with no socket, the port mapper's turn */
	STREAM_AWAITING_REPLY, /* our MPA request has left */
	STREAM_ACCEPTING,      /* our MPA reply is due */
	STREAM_AWAITING_FPDU,  /* the accepting side may not send the first one */
	STREAM_OPEN,
	STREAM_FAILING, /* `failed` is due */
	STREAM_FAILED,
	STREAM_CLOSING, /* `closed` is due */
};

struct stream {
	struct endpoint base;
	struct iwarp_provider *provider;
	struct endpoint_config config;
	enum stream_state state;
	bool is_connecting_side;
	struct sockaddr_storage peer;
	struct sockaddr_storage source; /* AF_UNSPEC if the route chooses */

	struct loop_watch watch; /* its fd is -1 when there is no socket */
	struct byte_source socket;
	struct timer timer;
	struct deferred step;	/* of the handshake */
	struct deferred flush;	/* the doorbell */
	struct deferred ending; /* raises `failed` or `closed` */
	struct fault fault;

	struct port_query port_query;
	enum iwarp_opening opening;
	struct mpa_frame own_frame;
	struct mpa_terms terms;
	struct frame_reader reply;
	uint32_t nudges;

	struct inbound inbound;
	struct outbound outbound;
};

extern const struct provider_ops iwarp_ops;

/* stream.c: its life. */
int stream_new(const struct endpoint_config *config, const struct sockaddr_storage *peer,
	       struct stream **stream, struct fault *fault);
void stream_free(struct stream *stream);
/* Takes @fd, unless it fails, and waits for @events on it. */
int stream_adopt(struct stream *stream, int fd, uint32_t events, struct fault *fault);
void stream_drop_socket(struct stream *stream);
/* Ends it with the fault already in stream->fault, telling the peer unless TERMINATE_NONE. */
void stream_fail(struct stream *stream, enum terminate_code code, const struct fpdu *culprit);
void stream_close(struct endpoint *endpoint);

static inline struct stream *stream_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct stream, base);
}

static inline bool stream_has_ended(const struct stream *stream)
{
	return stream->state >= STREAM_FAILING;
}

/* connect.c */
int iwarp_connect(const struct endpoint_config *config, const struct sockaddr_storage *peer,
		  const struct sockaddr_storage *source, struct endpoint **endpoint,
		  struct fault *fault);

/* handshake.c: the MPA exchange. */
/* Runs @step from a deferred call, and @time_out if the exchange takes too long. */
void handshake_begin(struct stream *stream, enum stream_state state,
		     void (*step)(struct deferred *), void (*time_out)(struct timer *));
/* Takes @fd, unless it fails. */
int handshake_accept(const struct endpoint_config *config, int fd,
		     const struct sockaddr_storage *peer, const struct mpa_frame *request,
		     struct endpoint **endpoint, struct fault *fault);
/* 0 once the frame is whole, -EAGAIN, mpa_frame_missing()'s errors, or -ECONNRESET. */
int handshake_read_frame(int fd, enum mpa_direction direction, struct frame_reader *reader);
int handshake_write_frame(int fd, enum mpa_direction direction, const struct mpa_frame *frame);

/* listener.c */
int iwarp_listen(struct provider *provider, struct sockaddr_storage *address,
		 connect_request_handler *handler, void *owner, struct provider_listener **listener,
		 struct fault *fault);
void iwarp_listener_free(struct provider_listener *base);
int iwarp_accept(struct connect_request *request, const struct endpoint_config *config,
		 struct endpoint **endpoint, struct fault *fault);
void iwarp_reject(struct connect_request *request);

/* transfer.c: an open connection. */
void transfer_start(struct stream *stream, enum stream_state state);
/* Queues an empty message that is not one of the caller's. */
void transfer_post_empty(struct stream *stream, enum rdmap_opcode opcode);
void transfer_post_receive(struct endpoint *endpoint, void *buffer, uint32_t bytes);
void transfer_post_send(struct endpoint *endpoint, const struct endpoint_send *send);
void transfer_post_write(struct endpoint *endpoint, const void *buffer, uint32_t bytes,
			 struct remote_buffer remote);
void transfer_post_read(struct endpoint *endpoint, void *buffer, uint32_t bytes,
			struct remote_buffer remote);
struct remote_buffer transfer_expose(struct endpoint *endpoint, uint32_t slot, void *buffer,
				     uint32_t bytes, enum remote_access access);
uint64_t transfer_revoke(struct endpoint *endpoint, uint32_t slot,
			 const struct endpoint_message *answer);
