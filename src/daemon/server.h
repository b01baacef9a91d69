/* The process that serves I/O and requests. */
#pragma once

#include "instance.h"

/* Whether @name is auto, text, json or journal. */
bool server_parse_log_format(const char *name, enum log_format *format);

/* Returns its exit status, having been forked by @supervisor. */
int server_run(struct instance *instance, pid_t supervisor);
