/* A storm: a short run of acts under load, drawn by the weights of the seed's theme. */
#pragma once

#include "user.h"

#define VARIANTS_MAX 3

struct act {
	void (*run)(void);
	unsigned int weight; /* 0 ends a list */
};

struct theme {
	const char *name;
	const struct act *acts;
	unsigned int act_count;
	unsigned int host_count; /* with two, every volume is exclusive */
	unsigned int variant_count;
	unsigned int commands_one_in; /* of the writers; 0 for none */
	bool holds_packets;
	bool needs_groups; /* several portal groups, where the target can have them */
};

/* A set of options that writers come back to. */
struct variant {
	unsigned int paths; /* a mask */
	uint32_t connections;
	uint32_t queues;
	uint32_t depth;
	uint32_t ping_timeout_ms;
	uint64_t no_path_timeout_ms;
};

struct storm {
	const struct theme *theme;
	unsigned int lun_count;
	struct variant variants[VARIANTS_MAX];
	bool is_resting; /* no requests are made */
};

extern struct storm storm;

/* storm.c */
/* Sets up the target for any theme. */
void storm_choose_target(void);
void storm_run(const struct theme *theme);
/* The next act is this one, and comes within @within_ms, even in the middle of this one. */
void storm_interject(void (*run)(void), uint32_t within_ms);
/* Any open user of a living process, or NULL. */
struct user *storm_pick_user(void);

/* writers.c: acts of processes */
/* Returns whether the LUN is attached. */
bool writer_attach(struct host *host, unsigned int lun, bool preempts);
void act_attach(void);
void act_attach_twice_at_once(void);
void act_die_while_attaching(void);
void act_replace_writer(void);
void act_preempt(void);
void act_kill(void);
void act_switch_path(void);
void act_change_paths(void);
void act_snapshot(void);
void writers_enable_paths(void);
/* Ends every process. */
void writers_end(void);

/* faults.c: acts of the network, the target and the hosts */
void act_cut(void);
void act_reset(void);
void act_mend(void);
void act_hold(void);
void act_strand(void);
void act_sicken_path(void);
void act_change_window(void);
void act_change_latency(void);
void act_change_store(void);
void act_restart_target(void);
void act_defer_error(void);
void act_swap_disk(void);
/* Gets writes of the user under way, and perhaps holds them up in the network. */
void faults_sow_doubt(struct user *user);

/* snapshots.c: takes one, reads it beside the load for a while, and ends it */
void snapshots_try(struct user *user);

/* neighbours.c: a theme with a script in place of a storm */
void neighbours_run(void);
