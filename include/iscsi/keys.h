/* The key=value text of login and text PDUs (RFC 7143, section 6), for both sides. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KEY_NAME_SIZE 64 /* 63 bytes and a NUL */

struct key_reader {
	const char *next;
	size_t left;
};

struct key_pair {
	char name[KEY_NAME_SIZE]; /* only the characters that the standard allows */
	const char *value;	  /* NUL-terminated, inside the text; any length, any bytes */
};

struct key_reader key_reader_over(const void *text, size_t bytes);

/* Returns 1 with a pair, 0 at the end, or -EBADMSG. Skips padding. */
int key_read(struct key_reader *reader, struct key_pair *pair);

/* Whether key_read() reaches the end without an error. */
bool keys_are_well_formed(const void *text, size_t bytes);

/* The first value of @name, or NULL. */
const char *keys_find(const void *text, size_t bytes, const char *name);

/* Decimal or 0x hexadecimal. These leave the result alone when they return false. */
bool key_parse_number(const char *value, uint32_t least, uint32_t most, uint32_t *number);
bool key_parse_boolean(const char *value, bool *yes);

/* 0x hexadecimal or 0b base64. Returns the length, or 0 if it is malformed, empty or too long. */
size_t key_parse_binary(const char *value, uint8_t *bytes, size_t capacity);

/* NotUnderstood, Irrelevant or Reject. */
bool key_is_refusal(const char *value);

/* The index in @choices of the first entry of the comma-separated @list that is there, or -1. */
int key_list_choose(const char *list, const char *const *choices, size_t count);
bool key_list_has(const char *list, const char *entry);

/* Set @text and @capacity. A pair that does not fit is left out whole, and sets @overflowed. */
struct key_writer {
	char *text;
	size_t capacity;
	size_t length;
	bool overflowed;
};

void key_write(struct key_writer *writer, const char *name, const char *value);
void key_write_number(struct key_writer *writer, const char *name, uint32_t number);
void key_write_boolean(struct key_writer *writer, const char *name, bool yes);
/* In 0x hexadecimal, which every peer reads. @length is above 0. */
void key_write_binary(struct key_writer *writer, const char *name, const uint8_t *bytes,
		      size_t length);
