/*
 * A persisted volume that has lost its LUN to another host, or has found it to be another's. Only a
 * user attaches it for writing again, or it would take the LUN whenever that host lets go. This
 * lasts through boots. These calls block.
 */
#pragma once

#include "daemon.h"

void standby_begin(struct daemon *daemon, const char *name, const char *cause);
void standby_end(struct daemon *daemon, const char *name);
/* FAULT_IN_USE if it stands by. */
int standby_check(struct daemon *daemon, const char *name, struct fault *fault);
