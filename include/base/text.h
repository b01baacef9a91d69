/* Keeping text from users and targets as text. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

static inline bool text_starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static inline const char *text_or_null(const char *text)
{
	return *text ? text : NULL;
}

/* Replaces control characters and bytes that are not UTF-8 with '?', in place. */
void text_make_printable(char *text);

/* snprintf() for a result that may be cut short. Returns false if it was. */
bool text_format(char *buffer, size_t size, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* vsnprintf(), and then text_make_printable(). */
void text_vformat_printable(char *buffer, size_t size, const char *format, va_list list)
	__attribute__((format(printf, 3, 0)));

/* Returns false if @text had to be cut short. */
bool text_copy(char *buffer, size_t size, const char *text);

/* Writes 2 * @length lower-case digits and a NUL. */
void text_from_hex_bytes(char *buffer, const void *bytes, size_t length);
