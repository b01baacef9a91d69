/* The names of volumes, initiators, targets and disks. */
#pragma once

#include <stddef.h>

#include "base/fault.h"
#include "iscsi/settings.h"

#define VOLUME_NAME_SIZE 65

/* Letters, digits, '.', '_' and '-', starting with a letter or digit: safe as a file's name. */
int volume_name_check(const char *name, struct fault *fault);

/* "db-1" for LUN 1 of iqn.2026-01.com.example:db. Always passes volume_name_check(). */
void volume_name_default(const char *target_name, uint32_t lun, char name[VOLUME_NAME_SIZE]);

/* Refuses only what cannot be sent: nothing, too much, or what is not printable text. */
int iscsi_name_check(const char *name, struct fault *fault);

/* How a name departs from the standard, for a warning, or NULL if it does not. */
const char *iscsi_name_oddity(const char *name);

/* Whether both name one disk, each written as "naa.6001...", "wwn-0x6001..." or "36001...". */
bool disk_identity_equal(const char *a, const char *b);

/* Keeps the candidate that is nearest to a mistyped word. Set @typed and zero the rest. */
struct suggestion {
	const char *typed;
	const char *nearest;
	size_t distance;
};

/* @candidate outlives @suggestion. */
void suggestion_consider(struct suggestion *suggestion, const char *candidate);
/* Whether the nearest is near enough to be what was meant. */
bool suggestion_is_likely(const struct suggestion *suggestion);
