/*
 * Handing out a pool's LUN numbers, each as long after its last use as possible. Any thread may
 * call, and the calls block.
 */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "base/fault.h"
#include "scsi/command.h"

#define POOL_LUNS (SCSI_LUN_MAX + 1U)

struct pool_numbers {
	pthread_mutex_t lock;
	char path[PATH_MAX];
	uint16_t history[POOL_LUNS]; /* those ever taken or given back, the latest last */
	unsigned int history_count;
	bool is_in_history[POOL_LUNS];
	bool is_taken[POOL_LUNS];
	unsigned int taken_count;
};

int pool_numbers_load(struct pool_numbers *numbers, const char *directory, struct fault *fault);

/* For a disk that is found at the start. Returns false if another has its number. */
bool pool_numbers_restore(struct pool_numbers *numbers, uint16_t lun);

/* Fails with -ENOSPC also if no number is left. */
int pool_numbers_take(struct pool_numbers *numbers, uint16_t *lun, struct fault *fault);
/* Stores that @lun, which is still taken, is the last to be used again. */
int pool_numbers_retire(struct pool_numbers *numbers, uint16_t lun, struct fault *fault);
void pool_numbers_put(struct pool_numbers *numbers, uint16_t lun);
