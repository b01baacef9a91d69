/*
 * A library to preload, which makes Soft-RoCE or Soft-iWARP behave as the adapter that $ADAPTER
 * names. It adds a line to the file $ADAPTER_LOG for each fact that a test may ask about, and one
 * that starts with "violation" for each thing that a program must never do.
 */
#pragma once

#include <rdma/rdma_cma.h>
#include <stdbool.h>

/* A limit of 0 is set by firmware, and stays as the software device has it. */
struct profile {
	const char *name;
	uint32_t vendor_id;
	uint32_t inline_bytes;
	int scatter_entries;
	int queue_entries;
	int completions;
	int reads_answered;
	int reads_issued;
	unsigned int graceful_close_ms; /* how long destruction waits for a close that has begun */
	bool lowers_inline;		/* where others refuse too large a size */
	bool has_windows;
	bool refuses_sends_in_error;
	bool refuses_sends_before_ready;
	bool refuses_error_while_closing;
	bool waits_for_any_close; /* also for one that began in the error state */
	bool asks_port_mapper;
	bool holds_removal; /* each context maps the device's file */
};

const struct profile *profile(void);

void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Every call that a real driver may sleep in begins with this. A worker must make none. */
void enter_driver(const char *call, unsigned int sleep_ms);

/* The sources give no figure for a command to the firmware. */
#define COMMAND_MS 10U

void *find_real(const char *name);
#define REAL(name) ((__typeof__(&(name)))find_real(#name))

/* Takes over the calls that go through a context's table. */
void queues_adopt(struct ibv_context *context);
void queues_note_connect(struct rdma_cm_id *id, uint32_t qp_number);
void queues_note_disconnect(const struct rdma_cm_id *id);
