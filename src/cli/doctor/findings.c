/* Recording and printing the findings of a diagnosis. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "../output.h"
#include "base/text.h"
#include "diagnosis.h"

#define VERDICT_COLUMNS 6
#define LAYER_COLUMNS 16

__attribute__((format(printf, 5, 0))) static void record(struct diagnosis *diagnosis,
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
	json_array_append_new(diagnosis->findings,
			      json_pack("{ss ss ss ss?}", "layer", layer, "verdict", verdict,
					"finding", finding, "fix", fix));
	if (!diagnosis->prints)
		return;
	print_state(verdict, VERDICT_COLUMNS);
	printf("%-*s%s\n", LAYER_COLUMNS, layer, finding);
	if (fix)
		printf("%*sfix: %s\n", VERDICT_COLUMNS + LAYER_COLUMNS, "", fix);
	fflush(stdout);
}

void finding_ok(struct diagnosis *diagnosis, const char *layer, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	record(diagnosis, "ok", layer, text, format, list);
	va_end(list);
}

void finding_note(struct diagnosis *diagnosis, const char *layer, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	record(diagnosis, "note", layer, text, format, list);
	va_end(list);
}

int finding_fail(struct diagnosis *diagnosis, const char *layer, enum fault_kind kind,
		 const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	record(diagnosis, "fail", layer, text, format, list);
	va_end(list);
	diagnosis->failed_layer = layer;
	return fault_set(&diagnosis->fault, kind, "%s", text);
}
