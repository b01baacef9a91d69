/* Taking connections on the control socket, and serving each on a thread of its own. */
#pragma once

#include "daemon.h"

#define REQUESTS_MAX 64

/* Accepts one connection. Returns false if it is short of something, and should pause. */
bool requests_accept(struct daemon *daemon, int listener);

/* Starts a reload that nobody waits for. */
void requests_reload(struct daemon *daemon);
