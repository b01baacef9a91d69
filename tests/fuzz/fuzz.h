/* What the fuzzing harnesses share: reading an input, and writing seeds. */
#pragma once

#include <assert.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/fault.h"
#include "base/scheduler.h"

/* Read from the front. Past its end it gives zeros and empty records. */
struct input {
	const uint8_t *bytes;
	size_t length;
};

struct harness {
	const char *name;
	void (*run)(struct input input);
	void (*make_seeds)(void);
};

extern const struct harness harness_initiator, harness_tcp, harness_iwarp, harness_target,
	harness_scsi, harness_nbd, harness_text, harness_vhost;

uint8_t input_byte(struct input *input);
/* At most @length bytes. */
struct input input_take(struct input *input, size_t length);
/* Two bytes of length, and then that many. */
struct input input_record(struct input *input);

/* These build one seed, which seed_finish() saves. */
void seed_byte(unsigned int byte);
void seed_bytes(const void *bytes, size_t length);
void seed_record(const void *bytes, size_t length);
/* A record that is an iSER message. The PDU's DataSegmentLength is set here. */
void seed_iser_pdu(const uint8_t *bhs, const void *data, uint32_t data_bytes);
void seed_finish(void);

/* For a harness whose input got as far as a good one does. Every seed must. */
void fuzz_reached_depth(void);

/* Reads every byte, so that the sanitizer checks that they are there. */
void fuzz_touch(const void *bytes, size_t length);
/* Text that reaches a terminal holds no control character. */
void fuzz_check_printable(const char *text);
void fuzz_check_fault(const struct fault *fault);

/* A directory of this process's own, removed at exit. */
const char *fuzz_directory(void);
