/* Recording and printing what an examination finds. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../output.h"
#include "base/text.h"
#include "examination.h"

#define VERDICT_COLUMNS 6
#define LAYER_COLUMNS 16

__attribute__((format(printf, 5, 0))) static void record(struct examination *examination,
							 const char *verdict, const char *layer,
							 char text[FAULT_TEXT_SIZE],
							 const char *format, va_list list)
{
	char finding[FAULT_TEXT_SIZE];

	text_vformat_printable(text, FAULT_TEXT_SIZE, format, list);
	text_copy(finding, sizeof(finding), text);
	char *fix = strcmp(verdict, "ok") == 0 ? NULL : strstr(finding, "; ");

	if (fix) {
		*fix = '\0';
		fix += 2;
	}
	json_array_append_new(examination->findings,
			      json_pack("{ss ss ss ss?}", "layer", layer, "verdict", verdict,
					"finding", finding, "fix", fix));
	if (!examination->prints)
		return;
	print_state(verdict, VERDICT_COLUMNS);
	printf("%-*s%s\n", LAYER_COLUMNS, layer, finding);
	if (fix)
		printf("%*sfix: %s\n", VERDICT_COLUMNS + LAYER_COLUMNS, "", fix);
	fflush(stdout);
}

void finding_ok(struct examination *examination, const char *layer, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	record(examination, "ok", layer, text, format, list);
	va_end(list);
}

void finding_note(struct examination *examination, const char *layer, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	record(examination, "note", layer, text, format, list);
	va_end(list);
}

int finding_fail(struct examination *examination, const char *layer, enum fault_kind kind,
		 const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	record(examination, "fail", layer, text, format, list);
	va_end(list);
	examination->failed_layer = layer;
	return fault_set(&examination->fault, kind, "%s", text);
}
