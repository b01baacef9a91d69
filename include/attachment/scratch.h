/* Files that hold a snapshot's saved chunks. Only opening blocks. */
#pragma once

#include <errno.h>

#include "base/fault.h"
#include "queue/snapshot.h"

#define SCRATCH_OVER_LIMIT (-EOVERFLOW)

struct scratch_space;

struct scratch_use {
	uint64_t bytes;
	uint64_t limit_bytes;
	int error; /* the first: SCRATCH_OVER_LIMIT, or the system's errno, negated */
};

/* A @limit_bytes of 0 stands for most of what is free there. */
int scratch_space_open(const char *directory, uint64_t limit_bytes, struct scratch_space **result,
		       struct fault *fault);
struct scratch *scratch_space_jobs(struct scratch_space *space);
struct scratch_use scratch_space_use(const struct scratch_space *space);
/* Gives the room back. Jobs may then never end. */
void scratch_space_discard(struct scratch_space *space);
void scratch_space_close(struct scratch_space *space);
