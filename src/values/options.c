/* A volume's options: their defaults, and the groups of them that change together. */
#include "values/options.h"

#include <string.h>

void volume_options_init(struct volume_options *options)
{
	*options = (struct volume_options){
		.target = {
			.connections = 1,
			.queue_depth = DEFAULT_QUEUE_DEPTH,
			.ping_interval_ms = DEFAULT_PING_INTERVAL_MS,
			.ping_timeout_ms = DEFAULT_PING_TIMEOUT_MS,
			.command_timeout_ms = DEFAULT_COMMAND_TIMEOUT_MS,
		},
		.queues = 1,
		.no_path_timeout_ms = WAIT_FOREVER,
		.fence_delay_ms = DEFAULT_FENCE_DELAY_MS,
	};
}

bool chap_credentials_equal(const struct chap_credentials *a, const struct chap_credentials *b)
{
	return !strcmp(a->user, b->user) && !strcmp(a->secret, b->secret);
}

bool credentials_equal(const struct credentials *a, const struct credentials *b)
{
	return chap_credentials_equal(&a->ours, &b->ours) &&
	       chap_credentials_equal(&a->targets, &b->targets);
}

struct connection_options connection_options_of(const struct target_options *options)
{
	return (struct connection_options){
		.credentials = { options->iscsi.chap, options->iscsi.target_chap },
		.ping_interval_ms = options->ping_interval_ms,
		.ping_timeout_ms = options->ping_timeout_ms,
		.command_timeout_ms = options->command_timeout_ms,
	};
}

void connection_options_apply(const struct connection_options *part, struct target_options *options)
{
	options->iscsi.chap = part->credentials.ours;
	options->iscsi.target_chap = part->credentials.targets;
	options->ping_interval_ms = part->ping_interval_ms;
	options->ping_timeout_ms = part->ping_timeout_ms;
	options->command_timeout_ms = part->command_timeout_ms;
}

bool connection_options_equal(const struct connection_options *a,
			      const struct connection_options *b)
{
	return credentials_equal(&a->credentials, &b->credentials) &&
	       a->ping_interval_ms == b->ping_interval_ms &&
	       a->ping_timeout_ms == b->ping_timeout_ms &&
	       a->command_timeout_ms == b->command_timeout_ms;
}

struct access_options access_options_of(const struct volume_options *options)
{
	return (struct access_options){ options->read_only, options->exclusive,
					options->exclusive_if_supported };
}

void access_options_apply(const struct access_options *part, struct volume_options *options)
{
	options->read_only = part->read_only;
	options->exclusive = part->exclusive;
	options->exclusive_if_supported = part->exclusive_if_supported;
}

bool access_options_equal(const struct access_options *a, const struct access_options *b)
{
	return a->read_only == b->read_only && a->exclusive == b->exclusive &&
	       a->exclusive_if_supported == b->exclusive_if_supported;
}

void target_options_copy_shape(struct target_options *to, const struct target_options *from)
{
	memcpy(to->portals, from->portals, sizeof(to->portals));
	to->portal_count = from->portal_count;
	to->discover_paths = from->discover_paths;
	to->connections = from->connections;
	to->queue_depth = from->queue_depth;
}

bool portals_are_among(const struct target_options *some, const struct target_options *all)
{
	for (unsigned int i = 0; i < some->portal_count; i++) {
		bool is_there = false;

		for (unsigned int n = 0; n < all->portal_count; n++)
			is_there |= portal_is_same_path(&some->portals[i], &all->portals[n]);
		if (!is_there)
			return false;
	}
	return true;
}
