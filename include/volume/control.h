/* A volume's life and settings, for whoever owns it. All calls are made on its worker. */
#pragma once

#include <stdatomic.h>

#include "pool/pool.h"
#include "volume/status.h"

/* What the queues of one disk share across workers. Start it zeroed. */
struct volume_siblings {
	/* Queues with a write that failed, or an earlier process's, that is not yet fenced. */
	atomic_uint barriers;
	_Atomic uint64_t size_bytes;
	/* No queue sends I/O before this. The first sets it as it opens, before there are others.
	 */
	uint64_t quiet_until_ns;
};

enum reservation_wish {
	RESERVE_NEVER,
	RESERVE_IF_SUPPORTED,
	RESERVE_ALWAYS,
};

struct volume_config {
	struct pool *pool;
	struct volume_siblings *siblings;
	uint16_t lun;
	bool read_only;
	bool protection;
	enum reservation_wish reserve;
	uint64_t reservation_key;
	bool adopt_reservation; /* take over one that is under our key already */
	bool preempt;		/* take over anyone's */
	uint64_t no_path_timeout_ms;
	uint32_t fence_delay_ms;
	/* Optional: the disk that this must prove to be. It is then open at once, and reserved. */
	const struct volume_info *known;
	/* Optional; unless @known. May refuse the disk, before anything on it is reserved. */
	int (*identified)(void *owner, const struct volume_info *info, struct fault *fault);
	/* Unless @known: once, with NULL when the first path works. After a fault, close it. */
	void (*opened)(void *owner, const struct fault *fault);
	void (*event)(void *owner, enum volume_event_kind kind, const char *message);
	void *owner;
};

int volume_new(const struct volume_config *config, struct volume **result, struct fault *fault);

/*
 * No request is outstanding. Frees the volume within a few seconds, and then calls @closed, with
 * @in_doubt set if one of its writes may yet reach the disk.
 */
void volume_close(struct volume *volume, bool release_reservation,
		  void (*closed)(void *context, bool in_doubt), void *context);

/*
 * An earlier process may have left writes in doubt, so no queue writes until they are fenced: by
 * logins if it used this pool's ISIDs, else by a LUN reset.
 */
void volume_fence_predecessor(struct volume *volume, bool same_isids);

/* Ends a request with -ECANCELED as soon as it can, dropping connections if it is in flight. */
void volume_cancel(struct volume_request *request);

void volume_set_no_path_timeout(struct volume *volume, uint64_t timeout_ms);

/* Examines the LUN again on every link. volume_is_examining() tells when that is over. */
void volume_rescan(struct volume *volume);
bool volume_is_examining(const struct volume *volume);

void volume_get_status(struct volume *volume, struct volume_status *status);
void volume_get_stats(const struct volume *volume, struct volume_stats *stats);
