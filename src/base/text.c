/* Keeping text from users and targets as text. */
#include "base/text.h"

#include <nettle/base16.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistr.h>

/* C0 and C1 controls drive terminals; the others reorder or break the line that they are in. */
static bool is_control(ucs4_t character)
{
	return character < 0x20 || (character >= 0x7f && character <= 0x9f) ||
	       (character >= 0x2028 && character <= 0x202e) ||
	       (character >= 0x2066 && character <= 0x2069);
}

void text_make_printable(char *text)
{
	for (size_t left = strlen(text); left > 0;) {
		ucs4_t character;
		int decoded = u8_mbtoucr(&character, (const uint8_t *)text, left);
		size_t length = decoded > 0 ? (size_t)decoded : 1;

		if (decoded < 0 || is_control(character))
			memset(text, '?', length);
		text += length;
		left -= length;
	}
}

bool text_format(char *buffer, size_t size, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	int length = vsnprintf(buffer, size, format, list);
	va_end(list);
	return length >= 0 && (size_t)length < size;
}

void text_vformat_printable(char *buffer, size_t size, const char *format, va_list list)
{
	vsnprintf(buffer, size, format, list);
	text_make_printable(buffer);
}

bool text_copy(char *buffer, size_t size, const char *text)
{
	return text_format(buffer, size, "%s", text);
}

void text_from_hex_bytes(char *buffer, const void *bytes, size_t length)
{
	base16_encode_update(buffer, length, bytes);
	buffer[BASE16_ENCODE_LENGTH(length)] = '\0';
}
