/* Reservation keys, and a LUN's reservation as it is reported. Plain values. */
#pragma once

#include "iscsi/settings.h"

/* Every key of one initiator name is the same outside these bits. */
#define RESERVATION_KEY_VARIANT_BITS UINT64_C(0xfffffe)
/* "vacant" in ASCII. It keeps every host out until one is asked to take over. No name has it. */
#define RESERVATION_KEY_VACANT UINT64_C(0x766163616e740000)

#define REGISTRANTS_MAX 32

/* The plain key of an initiator name, which is odd. */
uint64_t reservation_key_of(const char *initiator_name);

static inline bool reservation_keys_share_a_name(uint64_t a, uint64_t b)
{
	return !((a ^ b) & ~RESERVATION_KEY_VARIANT_BITS);
}

struct registrant {
	uint64_t key;
	unsigned int sessions;
	char name[ISCSI_NAME_SIZE]; /* empty if the target does not say, and for the vacant key */
};

struct reservation_report {
	bool is_held;
	uint8_t type;
	struct registrant holder;
	unsigned int count;
	struct registrant registrants[REGISTRANTS_MAX];
};

static inline bool reservation_is_vacant(const struct reservation_report *report)
{
	return report->is_held && report->holder.key == RESERVATION_KEY_VACANT;
}

/* Gives @name to the keys that have none and are that initiator's. */
void reservation_report_add_name(struct reservation_report *report, const char *name);
/* A name, "vacant", or "another host". NULL if it is not held. */
const char *reservation_holder_text(const struct reservation_report *report);
