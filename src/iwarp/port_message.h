/* The datagrams of the iWARP port mapper, as Linux's iwpmd has them. No I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#define PORT_MAPPER_PORT 3935
#define PORT_REQUEST_BYTES 64U
#define PORT_ANSWER_BYTES 48U

/* Asks where @portal listens, for a connection that will come from @source. */
void port_request_encode(const struct sockaddr_storage *portal,
			 const struct sockaddr_storage *source, uint64_t handle,
			 uint8_t request[PORT_REQUEST_BYTES]);

/*
 * Whether @bytes answer @request. If so, @port is where the portal listens, or 0 if the mapper does
 * not know it. One that names another host is no answer: a datagram must not send our login there.
 */
bool port_answer_decode(const uint8_t request[PORT_REQUEST_BYTES], const uint8_t *bytes,
			size_t length, uint16_t *port);

/* Turns an answer that named a port into its acknowledgement. */
void port_answer_acknowledge(uint8_t answer[PORT_ANSWER_BYTES]);
