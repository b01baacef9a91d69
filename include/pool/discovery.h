/* A SendTargets discovery session, from connecting to its end. */
#pragma once

#include "pool/connection.h"

#define DISCOVERED_PORTALS_MAX 16

struct discovered_target {
	char name[ISCSI_NAME_SIZE];
	/* Usable ones only, each once. The portal that was asked, if the target named none. */
	struct portal portals[DISCOVERED_PORTALS_MAX];
	unsigned int portal_count;
};

struct discovery_result {
	struct discovered_target *targets; /* the receiver frees it */
	size_t count;
};

/* @fault is NULL on success. Nothing of the session is left when this runs. */
typedef void discovery_done(void *context, struct discovery_result result,
			    const struct fault *fault);

/*
 * The settings have no target name; the depth, events and owner in @config are ignored. Unless
 * this returns an error, @done runs once, within the timeouts of @config for each session.
 * If one fails for a digest or one-way CHAP that it could do without, another follows without it.
 */
int discovery_start(const struct connection_config *config, discovery_done *done, void *context,
		    struct fault *fault);
