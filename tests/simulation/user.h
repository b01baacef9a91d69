/* A process's use of one LUN: its volume, a client on each queue, and their requests. */
#pragma once

#include "target.h"

#define USER_QUEUES_MAX 2
#define USER_DEPTH 8

struct user {
	struct list node;
	struct process *process;
	struct tenure *tenure;
	unsigned int lun;
	struct volume_options options;
	struct volume *volume;
	bool is_open; /* and not yet closing */
	bool has_met_rival;

	struct io_client clients[USER_QUEUES_MAX];
	unsigned int client_count;
	struct list requests;
	unsigned int busy;
	bool has_own_memory;
	bool keeps_buffers; /* as a client does that is slow to take its replies */
	uint32_t failed_flushes;
	uint32_t written[DISK_GRAINS]; /* the newest of its own requests that was acknowledged */
};

/* Every user that is opening, open or closing. */
extern struct list users;

#define user_at(list_node) container_of(list_node, struct user, node)

/* What a daemon keeps for the next one. */
struct saved_volume {
	struct tenure *tenure; /* NULL if there is none */
	struct volume_options options;
	struct volume_takeover takeover;
	bool is_complete; /* from a hand-over, and not from some time before a crash */
};

/* user.c */
void users_init(void);
/* Each returns NULL if that fails, as it may in a storm. */
struct user *user_open(struct process *process, const struct volume_options *options);
struct user *user_resume(struct process *process, const struct saved_volume *saved);
void user_save(struct user *user, struct saved_volume *saved);
/* Requests get @grace_ms to end. With @saved it is a hand-over. Frees the user. */
void user_close(struct user *user, uint64_t grace_ms, struct saved_volume *saved);
/* Closes what it has open, and ends it. */
void users_end_process(struct process *process, uint64_t grace_ms);

/* load.c */
void load_start(struct user *user);
/* Up to @count random requests, as far as it has fewer than USER_DEPTH. */
void load_add(struct user *user, unsigned int count);
/* Changes a block, which shows that every path leads to the disk. */
void load_prove_paths(struct user *user);
void load_flush(struct user *user);
/* @count reads of the whole disk. */
void load_flood(struct user *user, unsigned int count);
void load_release_buffers(struct user *user);
size_t load_held_bytes(const struct user *user);
uint64_t load_longest_wait_ms(const struct user *user);
void load_stop(struct user *user, uint64_t grace_ms);
