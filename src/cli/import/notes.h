/* Telling what of the node records does not carry over. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Adds a sentence to the array @notes, unless it is there already. */
void note_add(json_t *notes, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Notes each key of @node that has no counterpart, matters, and is not at open-iscsi's default. */
void note_unmatched_keys(json_t *notes, const json_t *node);

/* Whether that would note @key. */
bool note_is_due(const json_t *node, const char *key);
