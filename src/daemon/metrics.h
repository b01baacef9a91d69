/* Volumes in Prometheus's text format (docs/reference/metrics.md). */
#pragma once

#include "registry.h"

#define METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

struct metrics;

/* NULL if memory ran out, which the other two pass on. */
struct metrics *metrics_begin(void);
void metrics_add(struct metrics *metrics, const struct overview *overview);
/* Frees @metrics. The caller frees the text. */
char *metrics_end(struct metrics *metrics);

/* All three, for the volume called @name, or every one for NULL. */
char *metrics_gather(struct daemon *daemon, const char *name);
