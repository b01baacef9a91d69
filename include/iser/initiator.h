/* The initiator's iSER datamover (RFC 7145), on any provider. */
#pragma once

#include "datamover.h"
#include "provider.h"

/* @source may be NULL. On an error nothing was made and no event follows. */
int iser_datamover_open(const struct datamover_config *config, struct provider_domain *domain,
			const struct sockaddr_storage *peer, const struct sockaddr_storage *source,
			struct datamover **datamover, struct fault *fault);

/* The memory that a connection of this depth registers for its rings. */
size_t iser_datamover_ring_bytes(uint32_t depth);
