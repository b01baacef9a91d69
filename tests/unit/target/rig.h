/* The real server, on real files and disk threads, behind the fake provider, whose peers tests
 * play. */
#pragma once

#include <criterion/criterion.h>
#include <stdio.h>

#include "src/target/client.h"
#include "tests/support/fake_provider.h"

#define RIG_NAME "iqn.2026-12.example.test:target"
#define RIG_UNITS 3
#define RIG_DISK_BYTES (8 * MIB)
#define PEER_REPLIES 4096
#define KEYS(text) text, sizeof(text)
#define CDB(...) ((const uint8_t[16]){ __VA_ARGS__ })

struct reply {
	uint8_t iser[28];
	uint8_t bhs[48];
	uint8_t data[1024];
	bool invalidates;
	uint32_t invalidated_key;
};

struct peer {
	struct fake_endpoint fake;
	struct reply replies[PEER_REPLIES];
	unsigned int replies_sent, replies_taken;
	bool stalled; /* nothing that the target posts completes */
	uint32_t cmd_sn, exp_stat_sn, next_tag;
};

/* LUN 0 is plain, LUN 1 has 4096-byte blocks and is read-only, and LUN 2 has protection. */
extern struct rig {
	char directory[64];
	char paths[RIG_UNITS][96];
	struct unit units[RIG_UNITS];
	struct server_config config;
	struct server server;
	struct loop *loop;
} rig;

void rig_start(void);
void rig_stop(void);
/* Closes an idle unit and opens it again, as a restart would. Returns what unit_open() does. */
int rig_reopen(uint16_t lun, struct unit_options options, struct fault *fault);
/* Delivers the completions that are there. Returns false if there were none. */
bool rig_turn(void);
/* Delivers completions and waits for the disk, until nothing more happens. */
void rig_settle(void);
void rig_pass_time(uint64_t seconds);
void rig_read_image(unsigned int lun, uint64_t offset, void *data, size_t bytes);
void rig_write_file(const char *path, uint64_t offset, const void *data, size_t bytes);

struct peer *peer_connect(uint8_t private_flags);
void peer_fail(struct peer *peer);
void peer_send(struct peer *peer, const void *message, size_t bytes);
/* Fills in the data length, and the sequence numbers. @keys may be NULL. Returns the tag. */
uint32_t peer_send_pdu(struct peer *peer, const uint8_t *keys, uint8_t bhs[48], const void *data,
		       size_t bytes);
unsigned int peer_waiting(const struct peer *peer);
/* Settles, and takes the next reply, which must be there. */
const struct reply *peer_reply(struct peer *peer);

void peer_send_login(struct peer *peer, uint8_t flags, uint8_t isid, const char *keys,
		     size_t bytes);
void peer_start_login(struct peer *peer, uint8_t isid);
struct peer *peer_log_in(uint8_t isid);

enum flow { NO_DATA = 0, IN = 0x40, OUT = 0x20 };

/* The first @immediate bytes of @data go with the command. Returns the tag. */
uint32_t peer_start(struct peer *peer, uint8_t lun, const uint8_t *cdb, enum flow flow, void *data,
		    uint32_t bytes, uint32_t immediate);
/* 0 for GOOD, 0xKKAAQQ for CHECK CONDITION with that sense, or else the status. */
unsigned int reply_outcome(const struct reply *reply);
unsigned int peer_run(struct peer *peer, uint8_t lun, const uint8_t *cdb, enum flow flow,
		      void *data, uint32_t bytes);
void peer_start_management(struct peer *peer, uint8_t function, uint8_t lun, uint32_t tag);
