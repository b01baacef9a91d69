/* The initiator's datamover for iscsi:// URLs: iSCSI on a TCP socket (RFC 7143). */
#pragma once

#include "base/loop.h"
#include "datamover.h"

/* @source may be NULL. On an error nothing was made and no event follows. */
int tcp_datamover_open(const struct datamover_config *config, struct loop *loop,
		       const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
		       struct datamover **datamover, struct fault *fault);
