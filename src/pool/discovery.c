/* A SendTargets discovery session. */
#include "pool/discovery.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "connection_text.h"
#include "discovery_reply.h"

struct discovery {
	struct connection_config config;
	struct connection *connection;
	struct timer deadline;
	uint8_t *text;
	size_t text_bytes;
	size_t text_capacity;
	struct discovery_result result;
	struct fault fault;
	discovery_done *done;
	void *context;
};

static void conclude(struct discovery *discovery, bool log_out)
{
	timer_stop(&discovery->deadline);
	connection_close(discovery->connection, log_out);
}

static int gather(struct discovery *discovery, const uint8_t *text, uint32_t bytes)
{
	size_t needed = discovery->text_bytes + bytes;

	if (bytes == 0)
		return 0;
	if (needed > DISCOVERY_TEXT_BYTES_MAX)
		return fault_set(&discovery->fault, FAULT_IO,
				 "the portal's list of targets is longer than %u KiB; give a "
				 "target's full URL",
				 DISCOVERY_TEXT_BYTES_MAX >> 10);
	if (needed > discovery->text_capacity) {
		uint8_t *larger = realloc(discovery->text, 2 * needed);

		if (!larger)
			return fault_out_of_memory(&discovery->fault);
		discovery->text = larger;
		discovery->text_capacity = 2 * needed;
	}
	memcpy(discovery->text + discovery->text_bytes, text, bytes);
	discovery->text_bytes = needed;
	return 0;
}

static void on_text(void *owner, const uint8_t *text, uint32_t bytes, bool is_last)
{
	struct discovery *discovery = owner;

	if (gather(discovery, text, bytes) < 0) {
		conclude(discovery, false);
	} else if (is_last) {
		discovery_reply_parse(discovery->text, discovery->text_bytes,
				      &discovery->config.portal, &discovery->result,
				      &discovery->fault);
		conclude(discovery, true);
	}
}

static void on_deadline(struct timer *timer)
{
	struct discovery *discovery = container_of(timer, struct discovery, deadline);

	fault_set(&discovery->fault, FAULT_UNREACHABLE,
		  "the portal did not finish listing its targets in %g s; see its log, or give a "
		  "target's full URL",
		  discovery->config.login_timeout_ms / 1e3);
	conclude(discovery, false);
}

static void on_up(void *owner)
{
	struct discovery *discovery = owner;

	timer_start(discovery->config.scheduler, &discovery->deadline,
		    discovery->config.login_timeout_ms);
	connection_ask(discovery->connection, "SendTargets=All", on_text);
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	struct discovery *discovery = owner;

	timer_stop(&discovery->deadline);
	discovery->fault = *fault;
}

static void on_closed(void *owner)
{
	struct discovery ended = *(struct discovery *)owner;

	free(ended.text);
	free(owner);
	ended.done(ended.context, ended.result,
		   ended.fault.kind == FAULT_NONE ? NULL : &ended.fault);
}

int discovery_start(const struct connection_config *config, discovery_done *done, void *context,
		    struct fault *fault)
{
	static const struct connection_events events = {
		.up = on_up,
		.failed = on_failed,
		.closed = on_closed,
	};
	struct discovery *discovery = calloc(1, sizeof(*discovery));

	if (!discovery)
		return fault_out_of_memory(fault);
	discovery->config = *config;
	discovery->config.depth = 1;
	/* A discovery session may carry only text and logout. */
	discovery->config.ping_interval_ms = 0;
	discovery->config.command_timeout_ms = 0;
	discovery->config.events = &events;
	discovery->config.owner = discovery;
	discovery->deadline.expired = on_deadline;
	discovery->done = done;
	discovery->context = context;

	int error = connection_open(&discovery->config, &discovery->connection, fault);
	if (error)
		free(discovery);
	return error;
}
