/* All that a connection needs from the outside world. The engine and the simulation provide it. */
#pragma once

#include "datamover.h"
#include "input/portal.h"
#include "values/loan.h"

#define DIALER_ROUTES_MAX 4

struct dialer_route {
	struct sockaddr_storage peer;
	struct sockaddr_storage source;
	bool has_source;
	bool use_verbs;
	char device[64]; /* the RDMA device, where the dialer has need of its name */
};

struct dialer_lookup {
	struct portal portal;
	/* Once, never from inside resolve(). @fault is NULL, and @count above 0, on success. */
	void (*done)(struct dialer_lookup *lookup, const struct dialer_route *routes,
		     unsigned int count, const struct fault *fault);
	void *pending; /* the dialer's */
};

struct dialer {
	const struct dialer_ops *ops;
};

struct dialer_ops {
	/* Looks the name up again each time, off this thread. */
	int (*resolve)(struct dialer *dialer, struct dialer_lookup *lookup, struct fault *fault);
	/* For a lookup whose `done` has not run, and now never will. */
	void (*cancel)(struct dialer *dialer, struct dialer_lookup *lookup);
	/* On an error nothing was made and no event follows. */
	int (*open)(struct dialer *dialer, const struct dialer_route *route,
		    enum transport transport, const struct datamover_config *config,
		    struct datamover **datamover, struct fault *fault);
	/* Fills @bytes with randomness that is fit for a CHAP challenge. */
	void (*random)(struct dialer *dialer, void *bytes, size_t length);
	/* As io_lend() and io_reclaim(). */
	void (*lend)(struct dialer *dialer, struct memory_loan *loan);
	void (*reclaim)(struct dialer *dialer, struct memory_loan *loan);
};
