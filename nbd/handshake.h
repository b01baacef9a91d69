/*
 * The server's side of NBD's fixed newstyle handshake. No I/O: the caller sends the output, then
 * fills the input, and repeats. It never asks for a byte that belongs to the transmission phase.
 */
#pragma once

#include "wire.h"

#define HANDSHAKE_OPTION_BYTES_MAX 8192U
#define HANDSHAKE_OUTPUT_BYTES_MAX 1024U
#define HANDSHAKE_NAME_BYTES_MAX 255U

enum handshake_state {
	HANDSHAKE_CLIENT_FLAGS,
	HANDSHAKE_OPTION_HEADER,
	HANDSHAKE_OPTION_DATA,
	/* In these two, what is left is to send the output. */
	HANDSHAKE_AGREED,
	HANDSHAKE_ENDED,
};

struct handshake {
	enum handshake_state state;
	struct wire_terms terms;
	const char *complaint; /* what the client did wrong, if that ended it */
	uint8_t output[HANDSHAKE_OUTPUT_BYTES_MAX];
	size_t output_bytes;

	const char *export_name;
	const struct volume_info *info;
	bool omit_padding;
	uint32_t option;
	uint32_t wanted_bytes;
	uint32_t received_bytes;
	uint8_t input[HANDSHAKE_OPTION_BYTES_MAX];
};

/* The export also answers to the empty name. Both pointers are kept. The output is the greeting. */
void handshake_init(struct handshake *handshake, const char *export_name,
		    const struct volume_info *info);

/* Where the client's next bytes go, and how many at most. 0 once the handshake is over. */
size_t handshake_input(struct handshake *handshake, uint8_t **buffer);

/* @bytes, more than 0, were put there. Replaces the output, which may become empty. */
void handshake_advance(struct handshake *handshake, size_t bytes);
