/* What commands print: tables, notes, and the fields of the daemon's replies. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"
#include "base/json_field.h"

struct libscols_line;
struct libscols_table;

/* A failure to allocate is remembered, and table_print() reports it. */
struct table {
	struct libscols_table *columns;
	struct libscols_line *row;
	size_t next_column;
	bool hides_headings;
	bool failed;
};

/* @headings ends with NULL. One that starts with '>' is aligned to the right. */
void table_init(struct table *table, const char *const *headings);
/* Cells fill each row from the left. An empty one shows as "-". */
void table_add(struct table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
void table_add_size(struct table *table, uint64_t bytes);
void table_add_state(struct table *table, const char *state);
/* Prints it on standard output, and frees it. */
int table_print(struct table *table, struct fault *fault);

/* Prints @state, padded to @width, in its colour if the terminal is to have any. */
void print_state(const char *state, int width);

/* One line on standard output, made printable. */
void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One line on standard error, unless --quiet was given. */
void print_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One value on one line, at once, for a stream. Returns false if it could not be written. */
bool print_json_line(const json_t *value);

/* Each option that has `running` and `asked` in @changes, on a line that begins with @label. */
void print_option_changes(const char *label, json_t *changes,
			  void (*print)(const char *format, ...)
				  __attribute__((format(printf, 1, 2))));

/* For --json: prints @fault as an object, unless some other JSON has been printed. */
void print_json_error(const struct fault *fault, int code);
/* Adds a field to that object. Takes the reference to @value. */
void add_error_field(const char *key, json_t *value);

/* How many of a volume's paths are up. */
size_t count_paths_up(const json_t *volume);

static inline const char *plural(size_t count)
{
	return count == 1 ? "" : "s";
}

/* The note that says what was attached, and which provider carries it. */
void print_attached_note(const char *name, uint64_t size_bytes, bool read_only,
			 const char *provider, const char *device);
