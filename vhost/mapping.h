/* Part of a file that a client has shared: guest memory, the log, or the record of its rings. */
#pragma once

#include "base/fault.h"
#include "base/guard.h"
#include "values/loan.h"
#include "values/options.h"

struct worker_job;

/* What one worker keeps of it. */
struct mapping_use {
	struct guard guard;
	struct memory_loan loan;
	struct worker_job *job;
};

struct mapping {
	uint8_t *memory; /* the part that was asked for */
	uint64_t bytes;
	dev_t filesystem;
	ino_t inode;
	struct memory_loan pages; /* all that is mapped */
	bool is_lent;
	struct mapping_use uses[QUEUES_MAX];
};

/* These block. On success the mapping has taken *@fd. */
int mapping_new(int *fd, uint64_t file_offset, uint64_t bytes, struct mapping **result,
		struct fault *fault);
void mapping_free(struct mapping *mapping);

bool mapping_is_of(const struct mapping *mapping, int fd);
