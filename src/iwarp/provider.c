/* The built-in provider's table of ops, and its settings. */
#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "stream.h"

#define OPTIONS_VARIABLE "ISER_ATTACH_IWARP"

static void provider_free(struct provider *provider)
{
	free(provider);
}

/* Nothing is registered or locked: keys belong to one connection, and name one buffer each. */
static int domain_new(struct provider *provider, void *memory, size_t bytes, enum key_strategy keys,
		      struct provider_domain **domain, struct fault *fault)
{
	*domain = calloc(1, sizeof(**domain));
	if (!*domain)
		return fault_out_of_memory(fault);
	(*domain)->provider = provider;
	return 0;
}

static void domain_free(struct provider_domain *domain)
{
	free(domain);
}

/* Data that changed after its CRC was made would end the connection. */
static bool can_reach(struct endpoint *endpoint, const void *buffer, size_t bytes)
{
	return !stream_of(endpoint)->terms.crc;
}

const struct provider_ops iwarp_ops = {
	.name = "soft",
	.free = provider_free,
	.domain_new = domain_new,
	.domain_free = domain_free,
	.can_reach = can_reach,
	.connect = iwarp_connect,
	.listen = iwarp_listen,
	.listener_free = iwarp_listener_free,
	.accept = iwarp_accept,
	.reject = iwarp_reject,
	.post_receive = transfer_post_receive,
	.post_send = transfer_post_send,
	.post_write = transfer_post_write,
	.post_read = transfer_post_read,
	.expose = transfer_expose,
	.revoke = transfer_revoke,
	.close = stream_close,
};

static bool is_word(const char *text, size_t length, const char *word)
{
	return length == strlen(word) && memcmp(text, word, length) == 0;
}

static int add_environment(struct iwarp_options *options, struct fault *fault)
{
	static const char separators[] = ", ";
	const char *text = secure_getenv(OPTIONS_VARIABLE);

	for (size_t length; text && *(text += strspn(text, separators)); text += length) {
		length = strcspn(text, separators);
		if (is_word(text, length, "crc"))
			options->ask_for_crc = true;
		else if (is_word(text, length, "peer-to-peer"))
			options->first_opening = MAX(options->first_opening, IWARP_PEER_TO_PEER);
		else if (is_word(text, length, "client-server"))
			options->first_opening = MAX(options->first_opening, IWARP_CLIENT_SERVER);
		else if (is_word(text, length, "revision-1"))
			options->first_opening = IWARP_REVISION_1;
		else if (is_word(text, length, "read-first"))
			options->read_first_in_revision_1 = true;
		else if (is_word(text, length, "no-port-mapper"))
			options->skip_port_mapper = true;
		else
			return fault_set(fault, FAULT_USAGE,
					 OPTIONS_VARIABLE
					 " has the unknown word '%.*s'; use crc, "
					 "peer-to-peer, client-server, revision-1, "
					 "read-first or no-port-mapper",
					 (int)length, text);
	}
	return 0;
}

int iwarp_provider_new(struct loop *loop, const struct iwarp_options *options,
		       struct provider **provider, struct fault *fault)
{
	struct iwarp_options chosen = options ? *options : (struct iwarp_options){ 0 };
	int error = add_environment(&chosen, fault);

	if (error)
		return error;

	struct iwarp_provider *made = calloc(1, sizeof(*made));

	if (!made)
		return fault_out_of_memory(fault);
	made->base.ops = &iwarp_ops;
	made->loop = loop;
	made->scheduler = loop_scheduler(loop);
	made->options = chosen;
	*provider = &made->base;
	return 0;
}
