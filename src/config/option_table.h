/* The option table as src/config sees it: where each value lives, and how it is read and shown. */
#pragma once

#include "config/options.h"

struct option_row;

struct option_type {
	/* @value is UTF-8, and not empty. */
	int (*parse)(const struct option_row *row, struct attach_options *options,
		     const char *value, struct fault *fault);
	/* What parse() reads back; JSON's null if there is no value, and NULL with no memory. */
	json_t *(*get)(const struct option_row *row, const struct attach_options *options);
	bool is_path;
};

/* Options that answer one question: giving one keeps the others from being taken as defaults. */
enum option_family {
	FAMILY_NONE,
	FAMILY_FRONTEND,
	FAMILY_SECRET,
	FAMILY_TARGET_SECRET,
	FAMILY_EXCLUSIVE
};

struct option_row {
	struct option_info info; /* first, so that a row is found from it */
	const struct option_type *type;
	size_t offset;
	size_t size;
	uint64_t minimum; /* for a front end, its kind */
	uint64_t maximum;
	const unsigned int
		*choices; /* one for each word of the value's name; NULL for 0, 1, 2... */
	int (*check)(const char *text, struct fault *fault);
	enum option_family family;
};

/* NULL past the last, or for an unknown key. */
const struct option_row *option_row_at(size_t index);
const struct option_row *option_row_find(const char *key);

/* The row's bit in attach_options.given, and those of its whole family. */
uint64_t option_bit(const struct option_row *row);
uint64_t option_family_bits(const struct option_row *row);

/* Whether @typed is @key, in which '_' may stand for '-'. */
bool key_matches(const char *typed, const char *key);

/* The fault for @key, with the nearest option. */
int option_unknown(const char *key, struct fault *fault);

/* One member of what attach_options_set_json() takes. */
int option_set_json(struct attach_options *options, const char *key, json_t *value,
		    struct fault *fault);

/* Whether two values of the option, which may be JSON's null, mean different things. */
bool option_differs(const struct option_row *row, const json_t *current, const json_t *wanted);

/* Lists are compared as sets. */
bool option_values_equal(const json_t *a, const json_t *b);

extern const struct option_type type_choice, type_duration, type_frontend, type_group, type_limit,
	type_location, type_mode, type_number, type_owner, type_path, type_portals, type_queues,
	type_size, type_sources, type_switch, type_text, type_timeout, type_tos, type_url;
