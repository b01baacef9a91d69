/* A volume and its counters as JSON (docs/reference/control-socket.md). NULL: out of memory. */
#pragma once

#include "registry.h"

typedef json_t *report_format(const struct overview *overview);

json_t *report_volume(const struct overview *overview);
json_t *report_counters(const struct overview *overview);

/* The report of the volume called @name, or for NULL an array of every volume's. */
int report_gather(struct daemon *daemon, const char *name, report_format *format, json_t **result,
		  struct fault *fault);

/* Makes the volume, with `changed`, the result of @request. */
int report_change(struct request *request, const char *name, bool has_changed, struct fault *fault);
