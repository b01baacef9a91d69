/* The paths to the target, and faults that strike many connections at once. */
#include "network.h"

#include "base/text.h"

#define PORTAL_PREFIX "192.0.2.1"

struct network network;

void network_init(void)
{
	network = (struct network){ .path_count = 1 };
	fake_provider_init(&network.fake, &wire_peer);
	for (unsigned int path = 0; path < WORLD_PATHS; path++)
		network.paths[path].group = 1;
	list_init(&network.wires);
}

struct portal network_portal(unsigned int path)
{
	struct portal portal = { .port = 3260, .group_tag = PORTAL_GROUP_UNKNOWN };

	text_format(portal.host, sizeof(portal.host), PORTAL_PREFIX "%u", path);
	return portal;
}

unsigned int network_path(const struct portal *portal)
{
	return (unsigned int)(portal->host[strlen(PORTAL_PREFIX)] - '0');
}

void network_cut(unsigned int path)
{
	network.paths[path].is_cut = true;
	list_for_each(node, &network.wires) {
		struct wire *wire = wire_at(node);

		if (wire->path == path)
			*(wire->held_until_ns > world_now_ns() ? &wire->is_deaf : &wire->is_cut) =
				true;
	}
}

static bool is_out_of_order(const struct network_path *path)
{
	return path->is_cut || path->is_disabled || path->leads_to_impostor;
}

void network_mend(unsigned int number, bool to_impostor)
{
	struct network_path *path = &network.paths[number];

	if (path->leads_to_impostor != to_impostor)
		network_cut(number);
	if (is_out_of_order(path))
		path->mended_ns = world_now_ns();
	path->leads_to_impostor = to_impostor;
	path->is_cut = false;
}

void network_reset_path(unsigned int path)
{
	list_for_each(node, &network.wires)
		if (wire_at(node)->path == path)
			wire_reset(wire_at(node));
}

void network_hold(const struct process *process, unsigned int paths, uint32_t duration_ms)
{
	world_trace("paths %#x hold the packets of process %u for %u ms", paths, process->number,
		    duration_ms);
	list_for_each(node, &network.wires) {
		struct wire *wire = wire_at(node);

		if (wire->process != process || !(paths & 1U << wire->path) ||
		    wire->held_until_ns > world_now_ns())
			continue;
		wire->held_since_ns = world_now_ns();
		wire->held_until_ns = world_now_ns() + duration_ms * NS_PER_MS;
	}
}

void network_orphan(const struct process *process)
{
	list_for_each(node, &network.wires)
		if (wire_at(node)->process == process)
			wire_orphan(wire_at(node));
}

bool network_was_out_of_reach(const struct wire *wire)
{
	bool has_other_group = false;
	bool was_out = false;

	for (unsigned int number = 0; number < network.path_count; number++) {
		const struct network_path *path = &network.paths[number];

		if (path->group != network.paths[wire->path].group)
			has_other_group = true;
		else
			was_out |= is_out_of_order(path) || path->mended_ns >= wire->held_since_ns;
	}
	/* With one group, whatever carries a reset could carry the login. */
	return has_other_group && was_out;
}

bool network_holds_packets(void)
{
	list_for_each(node, &network.wires)
		if (wire_holds_packets(wire_at(node)))
			return true;
	return false;
}

bool network_exposes(const void *buffer, size_t bytes)
{
	const uint8_t *start = buffer;

	list_for_each(node, &network.wires) {
		const struct wire *wire = wire_at(node);

		for (uint32_t slot = 0;
		     wire->state != WIRE_CLOSED && slot < wire->fake.config.key_slots; slot++) {
			const struct fake_exposure *exposure = &wire->fake.exposures[slot];

			if (exposure->buffer && exposure->buffer < start + bytes &&
			    start < exposure->buffer + exposure->bytes)
				return true;
		}
	}
	return false;
}
