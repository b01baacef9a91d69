/* The buffers that one connection's peer may reach, each under a key of its own. No I/O. */
#pragma once

#include "provider.h"

#define KEY_SLOTS_MAX 0x10000U

struct key_slot {
	uint32_t key; /* the latest one; its low 16 bits are the slot's number */
	bool valid;
	enum remote_access access;
	uint8_t *buffer;
	uint32_t bytes;
	uint32_t responses_unsent;   /* Read Responses that still borrow the buffer */
	uint32_t written_before_msn; /* the Send that was due next at the latest Write, or 0 */
};

struct key_table {
	struct key_slot *slots;
	uint32_t count;
};

enum key_verdict { KEY_GRANTED, KEY_UNKNOWN, KEY_NO_RIGHT, KEY_OUT_OF_BOUNDS };

int key_table_init(struct key_table *table, uint32_t count);
void key_table_fini(struct key_table *table);

struct remote_buffer key_expose(struct key_table *table, uint32_t slot, void *buffer,
				uint32_t bytes, enum remote_access access);

/* NULL unless @key is valid now. */
struct key_slot *key_find(const struct key_table *table, uint32_t key);

/* If it is granted, *@slot is the key's and *@place the first of the @bytes. */
enum key_verdict key_check(const struct key_table *table, struct remote_buffer remote,
			   uint32_t bytes, enum remote_access access, struct key_slot **slot,
			   uint8_t **place);
