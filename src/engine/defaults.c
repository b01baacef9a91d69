/* The defaults of a disk's options. */
#include "engine/engine.h"

void disk_options_init(struct disk_options *options)
{
	*options = (struct disk_options){
		.target = {
			.connections = 1,
			.queue_depth = DEFAULT_QUEUE_DEPTH,
			.ping_interval_ms = DEFAULT_PING_INTERVAL_MS,
			.ping_timeout_ms = DEFAULT_PING_TIMEOUT_MS,
			.command_timeout_ms = DEFAULT_COMMAND_TIMEOUT_MS,
		},
		.queues = 1,
		.no_path_timeout_ms = WAIT_FOREVER,
		.fence_delay_ms = DEFAULT_FENCE_DELAY_MS,
	};
}
