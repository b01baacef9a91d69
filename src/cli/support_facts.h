/* What a support bundle says of this host. Each writes text, and says so if it cannot be had. */
#pragma once

#include <stdio.h>

#include "command.h"

void facts_write_system(FILE *stream, const struct invocation *invocation);
void facts_write_network(FILE *stream, const struct invocation *invocation);
void facts_write_kernel_log(FILE *stream, const struct invocation *invocation);
void facts_write_daemon_log(FILE *stream, const struct invocation *invocation);
