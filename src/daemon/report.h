/* A volume and its counters as JSON (docs/control-socket.md). NULL means that memory ran out. */
#pragma once

#include "registry.h"

typedef json_t *report_format(const struct snapshot *snapshot);

json_t *report_volume(const struct snapshot *snapshot);
json_t *report_counters(const struct snapshot *snapshot);

/* The report of the volume called @name, or for NULL an array of every volume's. */
int report_gather(struct daemon *daemon, const char *name, report_format *format, json_t **result,
		  struct fault *fault);
