/*
 * The made-up world that the real volume, pool, iSCSI and iSER code runs in: a clock, a network
 * and a target. All chance comes from the scheduler's generator, so a seed replays a run.
 */
#pragma once

#include "base/bytes.h"
#include "iser/header.h"
#include "scsi/sense.h"
#include "volume/control.h"

#define WORLD_PATHS 3
#define WORLD_LUNS 2
#define BLOCK_BYTES 512U
#define WIRE_SLOTS 128
#define PACKET_BYTES (ISER_PDU_HEADERS_BYTES + ISCSI_SEGMENT_BYTES)

/* A target whose fence does not wait still finishes its disk I/O within this time. */
#define FENCE_DELAY_MS 1000

struct packet {
	struct list node;
	uint64_t due_ns;
	uint32_t length;
	uint8_t bytes[PACKET_BYTES];
};

/* One direction of a connection: in order, and late by chance. */
struct lane {
	struct wire *wire;
	struct list packets;
	struct timer timer;
};

struct exposure {
	uint8_t *buffer; /* NULL when the slot is not exposed */
	uint32_t bytes;
	uint32_t key;
};

enum wire_state { WIRE_NEW, WIRE_CONNECTING, WIRE_OPEN, WIRE_FAILED, WIRE_CLOSING };

/* A connection. The initiator has it as an endpoint. */
struct wire {
	struct endpoint endpoint;
	struct world *world;
	struct list node;
	struct endpoint_config config;
	unsigned int path;
	enum wire_state state;
	bool is_cut;   /* it loses all packets, for good */
	bool is_reset; /* the initiator is about to be told that it has ended */
	struct timer timer;
	struct deferred completion;
	struct lane outbound;
	struct lane inbound;
	void *receives[2 * WIRE_SLOTS];
	uint32_t receives_posted;
	uint32_t receives_used;
	struct exposure exposures[WIRE_SLOTS];
	uint32_t last_key;
	struct session *session;
};

struct world_path {
	int32_t group;
	uint32_t latency_ms;
	bool is_cut;
	bool leads_to_impostor; /* another target of the same name, with other disks */
};

struct world_disk {
	uint64_t blocks;
	uint8_t *data; /* NULL for a disk that takes and gives no data */
};

struct world {
	struct scheduler scheduler;
	struct dialer dialer;
	struct provider provider;
	struct provider_domain domain;
	struct world_path paths[WORLD_PATHS];
	struct list wires;
	struct list spare_packets;
	uint64_t seed;
	bool is_tracing;
	bool is_stormy;	 /* the target misbehaves within the rules */
	bool is_instant; /* no delay anywhere, for measuring our own code */

	struct world_disk disks[WORLD_LUNS];
	bool fence_waits;
	bool takes_immediate_data;
	bool is_thin;
	uint32_t max_transfer_blocks;
	uint32_t window;
	struct list sessions;
	struct list tasks;
	/* Optional: the target has just changed these blocks. */
	void (*landed)(struct world *world, unsigned int lun, uint64_t lba, uint32_t blocks);
	/* Optional: as description_answer(), for what that does not know. -1 sends @sense. */
	int (*answer_other)(const uint8_t *cdb, uint8_t *answer, struct scsi_sense *sense);
	uint64_t late_writes; /* that reached the disk after their connection had ended */
	uint64_t reinstatements;
	uint64_t resets;
};

/* world.c */
void world_init(struct world *world, uint64_t seed);
void world_fini(struct world *world);
/* Runs what is due, then moves the clock to the next deadline. Returns false if there is none. */
bool world_step(struct world *world);
/* A pool with a named path to each of the world's first @paths paths. */
struct pool *world_new_pool(struct world *world, struct pool_config config, unsigned int paths);
/* From 0 to @bound - 1. */
uint32_t world_random(struct world *world, uint32_t bound);
void world_trace(struct world *world, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
/* Prints the seed and the broken rule, and ends the process. */
_Noreturn void world_violation(struct world *world, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* network.c */
void network_init(struct world *world);
/* Silently loses every connection on the path, and new ones until it is mended. */
void network_cut(struct world *world, unsigned int path);
void network_reset_path(struct world *world, unsigned int path);
void wire_reset(struct wire *wire);
/* A packet that the target fills in; it is on its way already. */
struct packet *wire_reply(struct wire *wire);
/* The initiator's memory under a key, which must be valid and large enough. */
uint8_t *wire_reach(struct wire *wire, struct remote_buffer remote, uint32_t bytes);
bool network_exposes(const struct world *world, const void *buffer, size_t bytes);

/* target.c */
void target_receive(struct wire *wire, const struct packet *packet);
/* The initiator's end has gone. The target may or may not have noticed. */
void target_forget_wire(struct wire *wire);
void target_fini(struct world *world);

/* description.c */
/* Answers a command that describes a disk. Returns its length, or -1 if it is not supported. */
int description_answer(const struct world *world, unsigned int lun, bool is_impostor,
		       const uint8_t cdb[SCSI_CDB_BYTES], uint8_t answer[64]);
