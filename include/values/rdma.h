/* What a user can choose of RDMA, apart from the providers that act on it. */
#pragma once

#include <stdint.h>

enum rdma_choice { RDMA_AUTO, RDMA_VERBS, RDMA_SOFT };

enum key_strategy { KEYS_AUTO, KEYS_REGION, KEYS_WINDOW };

/* Set beside the byte, since a class of 0 is a choice too. */
#define TOS_CHOSEN 0x100U

/* How a connection's packets travel. Zeros are the defaults. */
struct traffic_options {
	uint32_t tos;
	uint32_t ack_timeout_ms;
};
