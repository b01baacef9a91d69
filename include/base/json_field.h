/* The fields of a JSON object. A missing or null one reads as "", 0 or false. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

static inline const char *field_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static inline uint64_t field_number(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

static inline bool field_is_true(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

/* What field_text() reads back as @text. */
static inline json_t *field_of_text(const char *text)
{
	return *text ? json_string(text) : json_null();
}
