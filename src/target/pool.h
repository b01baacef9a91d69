/* A pool's disks and snapshots, in memory. Calls block, and are not for the server's thread. */
#pragma once

#include "live_units.h"
#include "pool_files.h"
#include "pool_numbers.h"

#define POOL_BLOCK_BYTES 512U
#define POOL_CLAIM_PATIENCE_MS 30000U

/*
 * Only the thread that has claimed its name changes or frees it. Others read it under the pool's
 * lock.
 */
struct pool_entry {
	struct list node;
	struct pool_record record;
	uint64_t size_bytes;
	bool record_in_doubt; /* an update failed, so the file may have either version */
	char *data_path;
	struct unit unit; /* a disk's */
};

/* The sole right to change what has these names, or would have. Unused ones are NULL. */
struct pool_claim {
	struct list node;
	const char *names[POOL_KINDS][2];
};

struct disk_pool {
	struct pool_files files;
	struct pool_numbers numbers;
	struct live_server live;
	/* Never held over file work, so that a disk that hangs delays no request about another. */
	pthread_mutex_t lock;
	pthread_cond_t claim_released;
	struct list entries[POOL_KINDS]; /* in the order of their names */
	unsigned int counts[POOL_KINDS];
	struct list claims;
};

/* Opens every disk. Close *@result even on an error. */
int disk_pool_open(const char *directory, struct disk_pool **result, struct fault *fault);
void disk_pool_serve(struct disk_pool *pool, struct live_server live);
/* The server has stopped. Sets @fault if a disk cannot be flushed. */
void disk_pool_close(struct disk_pool *pool, struct fault *fault);

/* Returns false if patience ran out. */
bool disk_pool_claim(struct disk_pool *pool, struct pool_claim *claim);
void disk_pool_release(struct disk_pool *pool, struct pool_claim *claim);

/* The caller has the lock. NULL if there is none. */
struct pool_entry *disk_pool_find(struct disk_pool *pool, enum pool_kind kind, const char *name);
/* Opens one that is published, and lists it. Takes the record's access list, even if it fails. */
int disk_pool_add(struct disk_pool *pool, struct pool_record *record, struct fault *fault);
/* Frees it. A disk is masked from everyone, and drained. */
void disk_pool_remove(struct disk_pool *pool, struct pool_entry *entry);
