/* Changes to attach options: finding them, making them, and describing them. */
#include <stdlib.h>
#include <string.h>

#include "option_table.h"

static const json_t *value_in(const json_t *object, const struct option_row *row)
{
	const json_t *value = json_object_get(object, row->info.name);

	return value ? value : json_null();
}

static json_t *unless_failed(json_t *object, int failed)
{
	if (!failed)
		return object;
	json_decref(object);
	return NULL;
}

json_t *option_changes_between(const json_t *current, const json_t *wanted)
{
	json_t *changes = json_object();
	const struct option_row *row;
	uint64_t changed = 0;
	int failed = !current || !wanted;

	for (size_t i = 0; (row = option_row_at(i)); i++)
		if (option_differs(row, value_in(current, row), value_in(wanted, row)))
			changed |= option_family_bits(row);
	for (size_t i = 0; (row = option_row_at(i)); i++)
		if (changed & option_bit(row))
			failed |= json_object_set_new(changes, row->info.name,
						      json_deep_copy(value_in(wanted, row)));
	return unless_failed(changes, failed);
}

/* No user leaves no use for a secret. */
static uint64_t displaced_by(const struct option_row *row, const json_t *value)
{
	const char *secret = !strcmp(row->info.name, "chap-user")	   ? "chap-secret"
			     : !strcmp(row->info.name, "target-chap-user") ? "target-chap-secret"
									   : NULL;

	return option_family_bits(row) |
	       (secret && json_is_null(value) ? option_family_bits(option_row_find(secret)) : 0);
}

bool option_changes_merge(json_t *object, json_t *changes)
{
	const struct option_row *row;
	uint64_t displaced = 0;
	const char *key;
	json_t *value;
	int failed = !object || !changes;

	json_object_foreach(changes, key, value)
		if ((row = option_row_find(key)))
			displaced |= displaced_by(row, value);
	for (size_t i = 0; (row = option_row_at(i)); i++)
		if (displaced & option_bit(row))
			json_object_del(object, row->info.name);
	json_object_foreach(changes, key, value) {
		row = option_row_find(key);
		if (!json_is_null(value))
			failed |= json_object_set(object, row ? row->info.name : key, value);
	}
	return !failed;
}

int attach_options_change(struct attach_options *options, json_t *changes,
			  const struct directories *directories, struct fault *fault)
{
	struct attach_options *changed = malloc(sizeof(*changed));
	json_t *object = attach_options_to_json(options, OPTIONS_TO_SAVE);
	int error =
		changed && option_changes_merge(object, changes) ? 0 : fault_out_of_memory(fault);

	if (!error) {
		attach_options_init(changed);
		error = attach_options_set_json(changed, object, fault);
	}
	if (!error)
		error = attach_options_finish(changed, directories, fault);
	if (!error && !changed->has_lun)
		error = fault_set(fault, FAULT_USAGE,
				  "url: it names no LUN; write it as iser://HOST/TARGET/LUN");
	if (!error)
		*options = *changed;
	if (changed)
		explicit_bzero(changed, sizeof(*changed));
	free(changed);
	json_decref(object);
	return error;
}

json_t *option_changes_describe(const json_t *current, json_t *changes)
{
	json_t *description = json_object();
	const char *key;
	json_t *asked;
	int failed = 0;

	json_object_foreach(changes, key, asked) {
		const struct option_row *row = option_row_find(key);

		if (!row || !option_differs(row, value_in(current, row), asked))
			continue;
		failed |= json_object_set_new(
			description, key,
			row->info.traits & OPTION_SECRET
				? json_object()
				: json_pack("{so sO}", "running",
					    json_deep_copy(value_in(current, row)), "asked",
					    asked));
	}
	return unless_failed(description, failed);
}

int option_refuse_change(const char *key, struct fault *fault)
{
	if (!strcmp(key, "name"))
		return fault_set(
			fault, FAULT_USAGE,
			"a volume keeps its name; detach it, and attach it under the new one");
	return fault_set(
		fault, FAULT_USAGE,
		"%s cannot change while the volume is attached; add --persist to have it at "
		"the next attach, or use `iser-attach attach --update` while it is idle",
		key);
}
