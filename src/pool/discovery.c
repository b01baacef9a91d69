/* A SendTargets discovery session, and a plainer one if the portal turns that down. */
#include "pool/discovery.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/log.h"
#include "connection_text.h"
#include "discovery_reply.h"

struct discovery {
	struct connection_config config;
	struct iscsi_settings settings; /* the caller's, less what has been given up */
	struct connection *connection;
	struct iscsi_parameters agreed;
	struct timer deadline;
	uint8_t *text;
	size_t text_bytes;
	size_t text_capacity;
	struct discovery_result result;
	struct fault fault;
	struct fault first_refusal; /* of our credentials, if they have been given up */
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
	struct connection_status status;

	connection_get_status(discovery->connection, &status);
	discovery->agreed = status.parameters;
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

static bool give_up_digest(enum digest_choice *choice, bool was_agreed)
{
	if (*choice != DIGEST_PREFER_NONE)
		return false;
	*choice = DIGEST_NONE;
	return was_agreed;
}

/* Some targets choose CRC32C whenever it is offered, and cannot do it in discovery. */
static bool give_up_digests(struct discovery *discovery)
{
	struct iscsi_settings *settings = &discovery->settings;
	bool had_header = give_up_digest(&settings->header_digest, discovery->agreed.header_digest);
	bool had_data = give_up_digest(&settings->data_digest, discovery->agreed.data_digest);

	return had_header || had_data;
}

/*
 * The credentials are a target's. istgt takes CHAP in discovery if it is offered, even with no
 * accounts for that. One-way CHAP proves nothing to us, and we had offered to do without.
 */
static bool give_up_chap(struct discovery *discovery)
{
	struct iscsi_settings *settings = &discovery->settings;

	if (!*settings->chap.user || *settings->target_chap.user)
		return false;
	settings->chap = (struct chap_credentials){ 0 };
	discovery->first_refusal = discovery->fault;
	return true;
}

/* Each thing is given up once, which bounds the tries. */
static bool try_plainer(struct discovery *discovery)
{
	struct fault *fault = &discovery->fault;
	char portal[PORTAL_TEXT_SIZE];

	if (fault->kind == FAULT_NONE ||
	    !(fault->kind == FAULT_AUTHENTICATION ? give_up_chap(discovery)
						  : give_up_digests(discovery)))
		return false;
	log_info(portal_format(&discovery->config.portal, portal),
		 "asking for its targets again, without %s: %s",
		 fault->kind == FAULT_AUTHENTICATION ? "CHAP" : "digests", fault->text);
	fault->kind = FAULT_NONE;
	discovery->text_bytes = 0;
	discovery->agreed = (struct iscsi_parameters){ 0 };
	return connection_open(&discovery->config, &discovery->connection, fault) == 0;
}

static void free_discovery(struct discovery *discovery)
{
	free(discovery->text);
	explicit_bzero(&discovery->settings, sizeof(discovery->settings));
	free(discovery);
}

static void on_closed(void *owner)
{
	struct discovery *discovery = owner;

	if (try_plainer(discovery))
		return;

	/* A portal that will not do without CHAP has shown that the first refusal is the cause. */
	struct fault fault = discovery->fault.kind && discovery->first_refusal.kind
				     ? discovery->first_refusal
				     : discovery->fault;
	struct discovery_result result = discovery->result;
	discovery_done *done = discovery->done;
	void *context = discovery->context;

	free_discovery(discovery);
	done(context, result, fault.kind == FAULT_NONE ? NULL : &fault);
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
	discovery->settings = *config->settings;
	discovery->config.settings = &discovery->settings;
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
		free_discovery(discovery);
	return error;
}
