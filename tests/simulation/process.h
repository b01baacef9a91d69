/* Hosts, and the processes on them that each have an engine. */
#pragma once

#include "tests/support/fake_provider.h"
#include "volume/volume.h"
#include "world.h"

#define POOL_MEMORY_BYTES (512 * KIB)

enum store_state { STORE_WRITABLE, STORE_FULL, STORE_READ_ONLY };

struct host {
	const char *initiator_name;
	enum store_state store; /* of its state directory */
};

/* One attachment of a disk for writing. It outlasts its process if the next one resumes it. */
struct tenure {
	const struct host *host;
	bool is_opening; /* for the first time */
	bool has_reserved;
	bool has_aptpl;
	bool is_evicted; /* its reservation was taken, or vanished and may not be made again */
	bool knows_of_eviction; /* an answer that says so has reached it */
	bool was_forgotten;	/* by a target that restarted, at any time */
	bool may_reserve_again; /* after that, unless it knows better: a best effort, not judged */
	uint64_t evicted_ns;
	/* What its present process has been told of, and has yet to pass on. */
	uint32_t flushes_that_may_fail;
	bool owes_alarm;
	bool owes_failed_flush;
};

struct process {
	struct host *host;
	struct engine *engine;
	struct fake_domain fake;
	unsigned int number;
	bool is_daemon;
	bool is_dead;
	bool is_busy;		    /* in a blocking call */
	unsigned int steps_to_live; /* if not 0: worker calls and file operations */
	unsigned int failed_writes; /* of files */
	struct tenure *tenures[WORLD_LUNS];
	bool is_closing[WORLD_LUNS];
};

extern struct host hosts[WORLD_HOSTS];

/* process.c */
/* Also makes the network and the target new. */
void processes_init(void);
/* It stays valid until the run's end. */
struct process *process_start(struct host *host, bool is_daemon);
struct process *process_numbered(unsigned int number);
/* From now on nothing that it does has any effect. It still has to be taken apart. */
void process_kill(struct process *process);
/* Counts a step towards a death that was planned. Returns true if that has just come. */
bool process_step(struct process *process);
/* Its volumes are closed. */
void process_exit(struct process *process);
/* Defaults, and a portal for each of the world's paths that is in the mask @paths. */
struct volume_options process_options(const struct process *process, unsigned int paths);

/* fake_worker.c */
struct process *worker_process(const struct worker *worker);

/* fake_engine.c */
extern size_t pool_memory_bytes;

/* fake_files.c */
/* A path that tells the store which process uses it. */
void files_directory(const struct process *process, const char *name, char *path, size_t size);
void files_drop_locks(const struct process *process);
void files_erase(void);
