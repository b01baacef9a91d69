/* Reading and writing key=value text. */
#include "iscsi/keys.h"

#include <errno.h>
#include <nettle/base16.h>
#include <nettle/base64.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define DECIMAL_DIGITS "0123456789"
#define HEX_DIGITS DECIMAL_DIGITS "abcdefABCDEF"
#define NAME_CHARACTERS DECIMAL_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-+@_#:"

struct key_reader key_reader_over(const void *text, size_t bytes)
{
	return (struct key_reader){ .next = text, .left = bytes };
}

int key_read(struct key_reader *reader, struct key_pair *pair)
{
	while (reader->left > 0 && *reader->next == '\0') {
		reader->next++;
		reader->left--;
	}
	if (reader->left == 0)
		return 0;

	const char *text = reader->next;
	size_t length = strnlen(text, reader->left);
	if (length == reader->left)
		return -EBADMSG;
	size_t name_length = strspn(text, NAME_CHARACTERS);
	if (name_length == 0 || name_length >= KEY_NAME_SIZE || text[name_length] != '=')
		return -EBADMSG;

	memcpy(pair->name, text, name_length);
	pair->name[name_length] = '\0';
	pair->value = text + name_length + 1;
	reader->next += length + 1;
	reader->left -= length + 1;
	return 1;
}

bool keys_are_well_formed(const void *text, size_t bytes)
{
	struct key_reader reader = key_reader_over(text, bytes);
	struct key_pair pair;
	int result;

	do
		result = key_read(&reader, &pair);
	while (result > 0);
	return result == 0;
}

const char *keys_find(const void *text, size_t bytes, const char *name)
{
	struct key_reader reader = key_reader_over(text, bytes);
	struct key_pair pair;

	while (key_read(&reader, &pair) > 0)
		if (strcmp(pair.name, name) == 0)
			return pair.value;
	return NULL;
}

static bool consists_of(const char *text, const char *characters)
{
	return *text && text[strspn(text, characters)] == '\0';
}

static bool has_prefix(const char *value, const char *prefix)
{
	return strncasecmp(value, prefix, 2) == 0;
}

bool key_parse_number(const char *value, uint32_t least, uint32_t most, uint32_t *number)
{
	bool is_hex = has_prefix(value, "0x");
	const char *digits = is_hex ? value + 2 : value;

	if (!consists_of(digits, is_hex ? HEX_DIGITS : DECIMAL_DIGITS))
		return false;
	unsigned long long parsed = strtoull(digits, NULL, is_hex ? 16 : 10);
	if (parsed < least || parsed > most)
		return false;
	*number = (uint32_t)parsed;
	return true;
}

bool key_parse_boolean(const char *value, bool *yes)
{
	if (strcmp(value, "Yes") != 0 && strcmp(value, "No") != 0)
		return false;
	*yes = *value == 'Y';
	return true;
}

static size_t parse_hex(const char *digits, uint8_t *bytes, size_t capacity)
{
	size_t count = strlen(digits);
	size_t length = BASE16_DECODE_LENGTH(count);
	struct base16_decode_ctx context;

	if (length > capacity || !consists_of(digits, HEX_DIGITS))
		return 0;
	base16_decode_init(&context);
	/* An odd number of digits has an implied zero in front. */
	if (count % 2)
		base16_decode_single(&context, bytes, '0');
	return base16_decode_update(&context, &length, bytes, count, digits) ? length : 0;
}

/* One digit at a time, because nettle's bulk call wants more room than the result takes. */
static size_t parse_base64(const char *digits, uint8_t *bytes, size_t capacity)
{
	struct base64_decode_ctx context;
	size_t length = 0;

	base64_decode_init(&context);
	for (; *digits; digits++) {
		uint8_t byte;
		int made = base64_decode_single(&context, &byte, *digits);

		if (made < 0 || (made > 0 && length == capacity))
			return 0;
		if (made > 0)
			bytes[length++] = byte;
	}
	return length;
}

size_t key_parse_binary(const char *value, uint8_t *bytes, size_t capacity)
{
	if (has_prefix(value, "0x"))
		return parse_hex(value + 2, bytes, capacity);
	return has_prefix(value, "0b") ? parse_base64(value + 2, bytes, capacity) : 0;
}

bool key_is_refusal(const char *value)
{
	return strcmp(value, "NotUnderstood") == 0 || strcmp(value, "Irrelevant") == 0 ||
	       strcmp(value, "Reject") == 0;
}

int key_list_choose(const char *list, const char *const *choices, size_t count)
{
	while (*list) {
		size_t length = strcspn(list, ",");

		for (size_t i = 0; i < count; i++)
			if (strlen(choices[i]) == length && memcmp(choices[i], list, length) == 0)
				return (int)i;
		list += length + (list[length] == ',');
	}
	return -1;
}

bool key_list_has(const char *list, const char *entry)
{
	return key_list_choose(list, &entry, 1) == 0;
}

/* Returns where the value and its NUL go, or NULL if the pair does not fit. */
static char *start_pair(struct key_writer *writer, const char *name, size_t value_length)
{
	size_t bytes = strlen(name) + value_length + sizeof("=");

	if (bytes > writer->capacity - writer->length) {
		writer->overflowed = true;
		return NULL;
	}
	char *equals = stpcpy(writer->text + writer->length, name);
	*equals = '=';
	writer->length += bytes;
	return equals + 1;
}

void key_write(struct key_writer *writer, const char *name, const char *value)
{
	size_t length = strlen(value);
	char *place = start_pair(writer, name, length);

	if (place)
		memcpy(place, value, length + 1);
}

void key_write_number(struct key_writer *writer, const char *name, uint32_t number)
{
	char digits[sizeof("4294967295")];

	text_format(digits, sizeof(digits), "%u", number);
	key_write(writer, name, digits);
}

void key_write_boolean(struct key_writer *writer, const char *name, bool yes)
{
	key_write(writer, name, yes ? "Yes" : "No");
}

void key_write_binary(struct key_writer *writer, const char *name, const uint8_t *bytes,
		      size_t length)
{
	char *place = start_pair(writer, name, strlen("0x") + 2 * length);

	if (place)
		text_from_hex_bytes(stpcpy(place, "0x"), bytes, length);
}
