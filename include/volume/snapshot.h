/* A snapshot across a volume's queues. These block, as volume.h's do, and run one at a time. */
#pragma once

#include "queue/snapshot.h"
#include "volume/volume.h"

struct volume_snapshot {
	struct volume *volume;
	struct snapshot_shared shared;
	unsigned int lane_count;
	/* Once it is taken: where it is read, and what a front end is to be told. */
	struct volume_queue view;
	struct volume_info info;
};

/* Takes all the memory that it will need. The volume has no other. An error leaves nothing. */
int volume_snapshot_prepare(struct volume_snapshot *snapshot, struct volume *volume,
			    struct scratch *scratch, struct fault *fault);
/* The instant. New writes wait, at most @timeout_ms, for those in flight or in doubt. */
int volume_snapshot_take(struct volume_snapshot *snapshot, uint64_t timeout_ms,
			 struct fault *fault);
/* Its view has no client. It no longer uses the scratch space afterwards. */
void volume_snapshot_end(struct volume_snapshot *snapshot);
