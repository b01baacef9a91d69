/* Attach options as JSON, and the difference between two sets of them. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/spin.h"
#include "base/text.h"
#include "input/quantity.h"
#include "option_table.h"

static int set_scalar(struct attach_options *options, const struct option_row *row, json_t *value,
		      struct fault *fault)
{
	const char *key = row->info.name;
	const char *text = json_string_value(value);
	char number[QUANTITY_TEXT_SIZE];

	if (json_is_boolean(value) && !row->info.value_name)
		text = json_is_true(value) ? "true" : "false";
	/* A mode as a number could be either 640 or 416. */
	if (json_is_integer(value) && row->type != &type_mode) {
		text_format(number, sizeof(number), "%" JSON_INTEGER_FORMAT,
			    json_integer_value(value));
		text = number;
	}
	if (!text)
		return fault_set(fault, FAULT_USAGE, "%s: the value must be %s%s", key,
				 row->info.value_name ? "a string: " : "true or false",
				 row->info.value_name ? row->info.value_name : "");
	if (json_is_string(value) && strlen(text) != json_string_length(value))
		return fault_set(fault, FAULT_USAGE, "%s: it has a NUL in it; take that out", key);
	/* The working directory here need not be the sender's. */
	if (row->type->is_path && text[0] != '/')
		return fault_set(fault, FAULT_USAGE, "%s: give an absolute path", key);
	return attach_options_set(options, key, text, fault);
}

int option_set_json(struct attach_options *options, const char *key, json_t *value,
		    struct fault *fault)
{
	const struct option_row *row = option_row_find(key);
	int error = 0;

	if (!row)
		return option_unknown(key, fault);
	if (!json_is_array(value) || !(row->info.traits & OPTION_REPEATS))
		return set_scalar(options, row, value, fault);
	options->given |= option_bit(row);
	for (size_t i = 0; !error && i < json_array_size(value); i++)
		error = set_scalar(options, row, json_array_get(value, i), fault);
	return error;
}

int attach_options_set_json(struct attach_options *options, json_t *object, struct fault *fault)
{
	const char *key;
	json_t *value;

	if (!json_is_object(object))
		return fault_set(fault, FAULT_USAGE, "the options must be an object");
	json_object_foreach(object, key, value) {
		int error = option_set_json(options, key, value, fault);

		if (error)
			return error;
	}
	return 0;
}

json_t *attach_options_to_json(const struct attach_options *options, enum options_audience audience)
{
	const unsigned int left_out[] = {
		[OPTIONS_TO_SHOW] = OPTION_SECRET,
		[OPTIONS_TO_SAVE] = OPTION_ONE_TIME,
		[OPTIONS_TO_SEND] = 0,
	};
	json_t *object = json_object();
	const struct option_row *row;

	for (size_t i = 0; object && (row = option_row_at(i)); i++) {
		if (row->info.traits & left_out[audience])
			continue;
		json_t *value = row->type->get(row, options);

		if (json_is_false(value) && (row->info.traits & OPTION_ONLY_IF_ON))
			continue;
		if (!json_is_null(value) && json_object_set_new(object, row->info.name, value)) {
			json_decref(object);
			return NULL;
		}
	}
	return object;
}

json_t *attach_options_in_force(const struct attach_options *options)
{
	struct attach_options filled = *options;
	struct target_options *target = &filled.volume.target;
	const struct option_row *row;

	target->buffer_bytes = target->buffer_bytes ? target->buffer_bytes : DEFAULT_BUFFER_BYTES;
	target->poll_depth = MAX(target->poll_depth, SPIN_COMMANDS_MAX);

	json_t *object = json_object();

	for (size_t i = 0; (row = option_row_at(i)); i++)
		if (!(row->info.traits & (OPTION_SECRET | OPTION_ONE_TIME)))
			json_object_set_new(object, row->info.name, row->type->get(row, &filled));
	explicit_bzero(&filled, sizeof(filled));
	return object;
}

static bool contains(const json_t *list, const json_t *item)
{
	for (size_t i = 0; i < json_array_size(list); i++) {
		if (json_equal(json_array_get(list, i), item))
			return true;
	}
	return false;
}

bool option_values_equal(const json_t *a, const json_t *b)
{
	if (!json_is_array(a) || !json_is_array(b))
		return json_equal(a, b);
	for (size_t i = 0; i < json_array_size(a); i++) {
		if (!contains(b, json_array_get(a, i)))
			return false;
	}
	return json_array_size(a) == json_array_size(b);
}

bool option_differs(const struct option_row *row, const json_t *current, const json_t *wanted)
{
	if (strcmp(row->info.name, "identity") == 0 && json_is_string(current) &&
	    json_is_string(wanted))
		return !disk_identity_equal(json_string_value(current), json_string_value(wanted));
	return !option_values_equal(current, wanted);
}

static bool row_differs(const struct option_row *row, const json_t *current, const json_t *wanted)
{
	if ((row->info.traits & OPTION_ONE_TIME) || row->type == &type_path ||
	    strcmp(row->info.name, "startup") == 0 ||
	    (strcmp(row->info.name, "identity") == 0 &&
	     (json_is_null(current) || json_is_null(wanted))))
		return false;
	return option_differs(row, current, wanted);
}

static void append_value(char *text, size_t size, const char *before, const json_t *value)
{
	char *dumped = json_dumps(value, JSON_ENCODE_ANY);
	const char *words = json_is_string(value) ? json_string_value(value) : dumped;

	text_format(text + strlen(text), size - strlen(text), "%s%s", before,
		    json_is_null(value) || !words ? "unset" : words);
	free(dumped);
}

static void append_difference(char *text, size_t size, const struct option_row *row,
			      const json_t *current, const json_t *wanted)
{
	bool secret = row->info.traits & OPTION_SECRET;

	text_format(text + strlen(text), size - strlen(text), "%s%s%s", *text ? "; " : "",
		    row->info.name, secret ? " differs" : "");
	if (secret)
		return;
	append_value(text, size, " is ", current);
	append_value(text, size, " and would be ", wanted);
}

bool attach_options_differ(const struct attach_options *current,
			   const struct attach_options *wanted, char *text, size_t size)
{
	const struct option_row *row;
	bool differ = false;

	if (text)
		text[0] = '\0';
	for (size_t i = 0; (row = option_row_at(i)); i++) {
		json_t *is = row->type->get(row, current);
		json_t *would_be = row->type->get(row, wanted);

		if (row_differs(row, is, would_be)) {
			differ = true;
			if (text)
				append_difference(text, size, row, is, would_be);
		}
		json_decref(is);
		json_decref(would_be);
	}
	return differ;
}
