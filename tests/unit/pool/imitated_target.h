/*
 * An iSER target that behaves as a profile says, in the place of an RDMA provider. The scripted
 * dialer puts the real datamover on it. It fails the test on whatever the real target cannot take.
 */
#pragma once

#include "scripted_target.h"

#define IMITATED_DISK_BYTES (1U << 20)

struct target_profile {
	const char *private_data; /* four bytes, or NULL */
	const char *segment;	  /* its TargetRecvDataSegmentLength, if it lowers ours */
	const char *unanswered_key;
	const char *declaration;
	bool stays_after_countering; /* it withholds the transit bit for that round */
	uint32_t first_window;
	uint32_t window;
};

extern const struct target_profile profile_scst, profile_comstar;

struct imitated_target {
	unsigned int listed_targets; /* the test may set it */
	unsigned int login_rounds;
	unsigned int text_rounds;
	unsigned int pings;
	bool has_logged_out;
	bool is_connected;
	uint8_t disk[IMITATED_DISK_BYTES];
};

extern struct imitated_target imitated;

/* After script_reset(). It answers whenever the script's clock runs. */
void imitate(const struct target_profile *profile);
