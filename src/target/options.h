/* iser-target's command line. */
#pragma once

#include "input/portal.h"
#include "provider.h"
#include "server.h"

struct serve_options {
	struct server_config server;
	struct unit_options *units;
	unsigned int unit_count;
	struct portal portals[SERVER_PORTALS_MAX];
	unsigned int portal_count;
	const char *pool_directory; /* NULL to serve @units */
	bool makes_pool;
	const char *pool_socket; /* NULL for the default */
	struct portal advertised[SERVER_PORTALS_MAX];
	unsigned int advertised_count;
	enum rdma_choice rdma;
	bool ask_for_crc;
	bool verbose;
	bool wants_help;
	bool wants_version;
};

extern const char serve_usage[];

/* Reads the secret files. Keeps pointers into @argv, which it may change. Free even on an error. */
int serve_options_parse(int argc, char **argv, struct serve_options *options, struct fault *fault);
void serve_options_free(struct serve_options *options);
