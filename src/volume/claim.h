/*
 * Being a disk's one writer among the processes that share a state directory: a lock that keeps the
 * others out while we live, and a mark by which the next can fence us. These calls block.
 */
#pragma once

#include "mark.h"

#define CLAIM_KEYS_MAX 32

struct claim {
	/* Set these, and the rest to zero. The strings outlive it. */
	struct engine *engine;
	const char *name;
	char former_key[DIGEST_TEXT_SIZE]; /* under which version 1 put the mark, if not a key */
	bool is_resuming;
	bool is_strict;
	bool is_returning; /* see struct volume_hooks */

	/* A disk has a key for each of its names, and each has a lock and a mark. */
	unsigned int key_count;
	char keys[CLAIM_KEYS_MAX][DIGEST_TEXT_SIZE];
	int locks[CLAIM_KEYS_MAX];
	bool is_locked; /* if not, the state directory cannot be used */
	bool has_begun; /* it may have written */
	bool is_marked; /* the file names our sessions */
	struct session_set own;
	uint32_t pools_in_doubt; /* how many of our own pools an earlier writer used */
	struct session_set *others;
	unsigned int other_count;
	bool some_are_unknown;
};

/* Adds a key. FAULT_IN_USE if the disk has a writer under it. */
int claim_lock(struct claim *claim, const char *key, struct fault *fault);

/* Finds out whom to fence. @is_new if no earlier process had the ISIDs of @own. */
int claim_find_earlier_writers(struct claim *claim, const struct session_set *own, bool is_new,
			       struct fault *fault);

/* Before the first write. The mark goes on naming the others until they are fenced. */
int claim_begin(struct claim *claim, bool others_are_fenced, struct fault *fault);

enum claim_ending {
	CLAIM_CLEAN,	   /* no write of ours, or of any before us, can still land */
	CLAIM_HANDED_OVER, /* the same, and the next daemon goes on under these ISIDs */
	CLAIM_IN_DOUBT,
};

/* Its sessions have changed. */
void claim_renew(struct claim *claim, const struct session_set *own, bool others_are_fenced);

/* These two end it, in this order, and are harmless at any stage. It can then be made again. */
void claim_stop_writing(struct claim *claim, enum claim_ending how);
void claim_unlock(struct claim *claim);
