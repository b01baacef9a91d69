/* What commands print: tables, notes and JSON. */
#include "output.h"

#include <libsmartcols/libsmartcols.h>
#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "command.h"
#include "input/quantity.h"

#define LINE_SIZE (2 * PATH_MAX)

#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define RED "\033[31m"
#define PLAIN "\033[0m"

static bool has_printed_json;
static json_t *error_fields;

static bool has_colour(void)
{
	const char *refused = getenv("NO_COLOR");
	const char *terminal = getenv("TERM");

	return isatty(STDOUT_FILENO) && !(refused && *refused) && terminal &&
	       strcmp(terminal, "dumb") != 0;
}

static const char *state_colour(const char *state)
{
	static const char *const colours[][2] = {
		{ "up", GREEN },   { "ok", GREEN },   { "down", RED },	  { "waiting", RED },
		{ "failed", RED }, { "absent", RED }, { "refused", RED }, { "fail", RED },
	};

	for (size_t i = 0; i < ARRAY_LENGTH(colours); i++) {
		if (strcmp(colours[i][0], state) == 0)
			return colours[i][1];
	}
	return YELLOW;
}

void print_state(const char *state, int width)
{
	bool colour = has_colour();

	printf("%s%-*s%s", colour ? state_colour(state) : "", width, state, colour ? PLAIN : "");
}

__attribute__((format(printf, 2, 0))) static const char *
format_line(char line[LINE_SIZE], const char *format, va_list list)
{
	text_vformat_printable(line, LINE_SIZE, format, list);
	return line;
}

void table_init(struct table *table, const char *const *headings)
{
	*table = (struct table){ .columns = scols_new_table() };
	table->failed = !table->columns;
	if (table->failed)
		return;
	/* A URL or a path is never cut or wrapped to fit a terminal. */
	scols_table_set_termforce(table->columns, SCOLS_TERMFORCE_NEVER);
	scols_table_enable_colors(table->columns, has_colour());
	table->failed |= scols_table_set_column_separator(table->columns, "  ") != 0;
	for (; *headings; headings++) {
		bool right = **headings == '>';

		table->failed |= !scols_table_new_column(table->columns, *headings + right, 0,
							 right ? SCOLS_FL_RIGHT : 0);
	}
}

void table_add(struct table *table, const char *format, ...)
{
	char line[LINE_SIZE];
	va_list list;

	if (table->failed)
		return;
	if (!table->row || table->next_column == scols_table_get_ncols(table->columns)) {
		table->row = scols_table_new_line(table->columns, NULL);
		table->next_column = 0;
	}
	va_start(list, format);
	format_line(line, format, list);
	va_end(list);
	table->failed = !table->row ||
			scols_line_set_data(table->row, table->next_column++, *line ? line : "-");
}

void table_add_size(struct table *table, uint64_t bytes)
{
	char size[QUANTITY_TEXT_SIZE];

	table_add(table, "%s", size_format(bytes, size));
}

void table_add_state(struct table *table, const char *state)
{
	table_add(table, "%s", state);
	if (!table->failed)
		scols_cell_set_color(scols_line_get_cell(table->row, table->next_column - 1),
				     state_colour(state));
}

/*
 * Cells are UTF-8 whatever the user's locale. Told not to escape them, libsmartcols 2.38 loops for
 * ever on a byte that the thread's locale cannot decode.
 */
static int print_as_utf8(struct libscols_table *columns)
{
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	locale_t previous = uselocale(utf8);

	scols_table_enable_noencoding(columns, utf8 != NULL);

	int error = scols_print_table(columns);

	uselocale(previous);
	if (utf8)
		freelocale(utf8);
	return error;
}

int table_print(struct table *table, struct fault *fault)
{
	if (!table->failed)
		scols_table_enable_noheadings(table->columns, table->hides_headings);
	bool failed = table->failed || (table->row && print_as_utf8(table->columns));

	scols_unref_table(table->columns);
	return failed ? fault_out_of_memory(fault) : 0;
}

void print_line(const char *format, ...)
{
	char line[LINE_SIZE];
	va_list list;

	va_start(list, format);
	puts(format_line(line, format, list));
	va_end(list);
}

void print_note(const char *format, ...)
{
	char line[LINE_SIZE];
	va_list list;

	if (log_get_level() < LOG_LEVEL_WARNING)
		return;
	fflush(stdout);
	va_start(list, format);
	fprintf(stderr, "iser-attach: %s\n", format_line(line, format, list));
	va_end(list);
}

bool print_json_line(const json_t *value)
{
	has_printed_json = true;
	return json_dumpf(value, stdout, JSON_COMPACT | JSON_ENCODE_ANY) == 0 &&
	       putchar('\n') != EOF && fflush(stdout) == 0;
}

int command_print_json(json_t *value, struct fault *fault)
{
	if (!value)
		return fault_out_of_memory(fault);
	has_printed_json = true;

	int failed = json_dumpf(value, stdout,
				JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));

	json_decref(value);
	if (failed || putchar('\n') == EOF)
		return fault_set(fault, FAULT_IO, "cannot write to standard output: %m");
	return 0;
}

void add_error_field(const char *key, json_t *value)
{
	if (!error_fields)
		error_fields = json_object();
	json_object_set_new(error_fields, key, value);
}

void print_json_error(const struct fault *fault, int code)
{
	json_t *error = json_pack("{si ss}", "code", code, "message", fault->text);
	struct fault ignored;

	json_object_update(error, error_fields);
	if (!has_printed_json)
		command_print_json(json_pack("{sO}", "error", error), &ignored);
	json_decref(error);
}

/* The caller frees it. */
static char *value_text(const char *key, const json_t *value)
{
	const struct option_info *option = option_find(key);
	char size[QUANTITY_TEXT_SIZE];

	if (json_is_integer(value) && option && option->value_name &&
	    strcmp(option->value_name, "SIZE") == 0)
		return strdup(size_format((uint64_t)json_integer_value(value), size));
	return json_is_string(value) ? strdup(json_string_value(value))
	       : json_is_null(value) ? strdup("the default")
				     : json_dumps(value, JSON_ENCODE_ANY);
}

void print_option_changes(const char *label, json_t *changes,
			  void (*print)(const char *format, ...)
				  __attribute__((format(printf, 1, 2))))
{
	const char *key;
	json_t *change;

	json_object_foreach(changes, key, change) {
		char *running = value_text(key, json_object_get(change, "running"));
		char *asked = value_text(key, json_object_get(change, "asked"));

		if (running && asked)
			print("%s: %s from %s to %s", label, key, running, asked);
		else
			print("%s: a new %s", label, key);
		free(running);
		free(asked);
	}
}

size_t count_paths_up(const json_t *volume)
{
	const json_t *paths = json_object_get(volume, "paths");
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(paths); i++)
		count += strcmp(field_text(json_array_get(paths, i), "state"), "up") == 0;
	return count;
}

void print_attached_note(const char *name, uint64_t size_bytes, bool read_only,
			 const char *provider, const char *device)
{
	char size[QUANTITY_TEXT_SIZE];
	bool is_verbs = strcmp(provider, "verbs") == 0;
	const char *carrier =
		strcmp(provider, "tcp") == 0 ? "iSCSI on TCP" : "iSER on the built-in iWARP";

	print_note("%s: %s%s, over %s%s", name, size_format(size_bytes, size),
		   read_only ? ", read-only" : "", is_verbs ? "iSER on verbs device " : carrier,
		   is_verbs ? device : "");
}
