/*
 * Workers, providers and pools behind calls that block. Any thread but a worker may call, several
 * at once; every call ends within a bound.
 */
#pragma once

#include "base/worker.h"
#include "pool/discovery.h"
#include "values/options.h"

struct engine;

struct engine_config {
	/* Where writers keep each other out, and leave what it takes to fence them. */
	const char *state_directory;
	/* For what must outlast a process, and cannot wait for room there. */
	const char *runtime_directory;
	bool is_daemon;	    /* its ISIDs are saved, and its volumes outlive it */
	bool borrows_isids; /* from the daemon, which can then take over what it has reserved */
	/* All such engines share an ISID prefix, so on LIO one can undo another's reservation. */
	bool derives_isids;
	/* Optional, and outlives the engine. A path that is disabled stays so for this boot. */
	const char *boot_id;
};

/* @config is copied. With NULL, the engine is only for asking and reading. */
int engine_new(const struct engine_config *config, struct engine **result, struct fault *fault);
/* Every volume is closed. */
void engine_free(struct engine *engine);

const struct engine_config *engine_config(const struct engine *engine);

static inline bool engine_is_daemon(const struct engine *engine)
{
	return engine_config(engine)->is_daemon;
}

/* Asks the first portal, over TCP too if the target has no discovery over iSER. */
int engine_discover(struct engine *engine, const struct target_options *options,
		    struct discovery_result *result, struct fault *fault);

/* The target's LUNs that are disks, in order. The caller frees *@luns. */
int engine_list_disks(struct engine *engine, const struct target_options *options, uint32_t **luns,
		      size_t *count, struct fault *fault);
