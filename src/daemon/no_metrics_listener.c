/* In place of metrics_listener.c, in a build without the feature. */
#include "metrics_listener.h"

int metrics_listener_new(struct daemon *daemon, const struct portal *portal,
			 struct metrics_listener **result, struct fault *fault)
{
	return fault_set(fault, FAULT_HOST,
			 "this build has no metrics listener; remove metrics-listen and use "
			 "'iser-attach stats --prometheus', or build with -Dmetrics=enabled");
}

void metrics_listener_free(struct metrics_listener *listener)
{
}
