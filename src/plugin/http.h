/* The plugin's HTTP server, with a thread for each connection. */
#pragma once

#include "config/directories.h"

struct MHD_Daemon;

/* Takes @listener, a listening socket. @directories outlives the server. NULL on a failure. */
struct MHD_Daemon *http_start(int listener, const struct directories *directories);

/* Waits for the requests that are being served. */
void http_stop(struct MHD_Daemon *server);
