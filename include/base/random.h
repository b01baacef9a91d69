/* Unpredictable bytes, from the kernel. Any thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Aborts if the kernel gives none: challenges and keys must never be made without. */
void random_fill(void *bytes, size_t length);

/* From 0 to @limit - 1. @limit is not 0. */
uint32_t random_below(uint32_t limit);
