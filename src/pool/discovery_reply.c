/* The text of a SendTargets reply, turned into targets and portals. */
#include "discovery_reply.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "iscsi/keys.h"
#include "iscsi/session.h"

static size_t count_names(const void *text, size_t bytes)
{
	struct key_reader reader = key_reader_over(text, bytes);
	struct key_pair pair;
	size_t count = 0;

	while (key_read(&reader, &pair) > 0)
		count += strcmp(pair.name, "TargetName") == 0;
	return count;
}

/* Some targets repeat a name for each of its portal groups. */
static struct discovered_target *add_target(struct discovery_result *result, const char *name,
					    const struct portal *asked)
{
	char printable[ISCSI_NAME_SIZE];

	text_copy(printable, sizeof(printable), name);
	text_make_printable(printable);
	if (!*name || strcmp(printable, name) != 0) {
		log_warning(asked->host,
			    "skipping the target '%s': its name is empty, too long or not text",
			    printable);
		return NULL;
	}
	for (size_t i = 0; i < result->count; i++)
		if (strcmp(result->targets[i].name, name) == 0)
			return &result->targets[i];
	struct discovered_target *target = &result->targets[result->count++];
	text_copy(target->name, sizeof(target->name), name);
	return target;
}

/* A zone is the name of one of the target's interfaces, and means nothing on this host. */
static bool is_link_local(const struct portal *portal)
{
	struct in6_addr address;

	return strchr(portal->host, '%') || (inet_pton(AF_INET6, portal->host, &address) == 1 &&
					     IN6_IS_ADDR_LINKLOCAL(&address));
}

static void add_portal(struct discovered_target *target, const char *text,
		       const struct portal *asked)
{
	struct portal portal;
	struct fault ignored;

	if (portal_parse_tagged(text, &portal, &ignored) < 0 || is_link_local(&portal)) {
		log_warning(asked->host, "skipping the portal '%.80s' of %s: %s", text,
			    target->name, "it is not an address that this host can use");
		return;
	}
	if (strcmp(portal.host, "0.0.0.0") == 0 || strcmp(portal.host, "::") == 0)
		memcpy(portal.host, asked->host, sizeof(portal.host));
	for (unsigned int i = 0; i < target->portal_count; i++)
		if (portal_equal(&target->portals[i], &portal))
			return;
	if (target->portal_count < DISCOVERED_PORTALS_MAX)
		target->portals[target->portal_count++] = portal;
	else
		log_warning(asked->host, "skipping the portal '%.80s' of %s: it has more than %d",
			    text, target->name, DISCOVERED_PORTALS_MAX);
}

int discovery_reply_parse(const void *text, size_t bytes, const struct portal *asked,
			  struct discovery_result *result, struct fault *fault)
{
	struct key_reader reader = key_reader_over(text, bytes);
	struct discovered_target *target = NULL;
	size_t names = count_names(text, bytes);
	const char *refusal = keys_find(text, bytes, "SendTargets");
	struct key_pair pair;

	*result = (struct discovery_result){ 0 };
	if (!keys_are_well_formed(text, bytes))
		return iscsi_protocol_fault(fault, "its list of targets is not key=value pairs");
	if (refusal && key_is_refusal(refusal))
		return fault_set(
			fault, FAULT_ACCESS,
			"the portal refuses to list its targets; give a target's full URL");
	if (names > DISCOVERY_TARGETS_MAX)
		return fault_set(fault, FAULT_IO,
				 "the portal lists more than %u targets; give a target's full URL",
				 DISCOVERY_TARGETS_MAX);
	if (names == 0)
		return 0;
	result->targets = calloc(names, sizeof(*result->targets));
	if (!result->targets)
		return fault_out_of_memory(fault);

	while (key_read(&reader, &pair) > 0)
		if (strcmp(pair.name, "TargetName") == 0)
			target = add_target(result, pair.value, asked);
		else if (target && strcmp(pair.name, "TargetAddress") == 0)
			add_portal(target, pair.value, asked);
	for (size_t i = 0; i < result->count; i++)
		if (result->targets[i].portal_count == 0)
			result->targets[i].portals[result->targets[i].portal_count++] = *asked;
	return 0;
}
