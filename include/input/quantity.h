/* Numbers, sizes, durations and switches, as users type and read them. Faults are FAULT_USAGE. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

#define QUANTITY_TEXT_SIZE 32

/* Decimal digits only. */
int number_parse(const char *text, uint64_t minimum, uint64_t maximum, uint64_t *number,
		 struct fault *fault);

/* "512", "4K", "4k", "4KiB", "1.5G": powers of 1024. "4KB" is refused as ambiguous. */
int size_parse(const char *text, uint64_t *bytes, struct fault *fault);

/* "500ms", "10s", "1.5s", "5m", "2h", "1d", or bare seconds. */
int duration_parse(const char *text, uint64_t *ms, struct fault *fault);

/* true, yes, on or 1; false, no, off or 0. */
int switch_parse(const char *text, bool *value, struct fault *fault);

/* Rounded, for people: "512 B", "1.5 GiB". Returns @text. */
const char *size_format(uint64_t bytes, char text[QUANTITY_TEXT_SIZE]);

/* Exact, so that duration_parse() reads it back: "2500ms", "10s", "5m". Returns @text. */
const char *duration_format(uint64_t ms, char text[QUANTITY_TEXT_SIZE]);
