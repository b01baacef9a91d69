/* Mapping units to initiator ports, and telling those of changes. */
#include "device.h"

/* Worked out when either side changes, so that no command has to compare names. */
static void map(struct nexus *nexus, const struct unit *unit)
{
	struct nexus_unit *state = &nexus->units[unit->number];
	bool is_mapped = !unit->access || access_list_has(unit->access, nexus->port.name);

	nexus->luns_changed |= is_mapped != state->is_mapped;
	state->is_mapped = is_mapped;
}

struct unit *device_find_unit(const struct device *device, const struct nexus *nexus,
			      const uint8_t lun[SCSI_LUN_BYTES])
{
	uint32_t number;

	if (!scsi_lun_decode(lun, &number) || number >= device->lun_count ||
	    !nexus->units[number].is_mapped)
		return NULL;
	return device->units[number];
}

void device_add_nexus(struct device *device, struct nexus *nexus)
{
	for (unsigned int lun = 0; lun < device->lun_count; lun++) {
		if (device->units[lun])
			map(nexus, device->units[lun]);
	}
	nexus->luns_changed = false;
	list_append(&device->nexuses, &nexus->node);
}

void device_add_unit(struct device *device, struct unit *unit)
{
	device->units[unit->number] = unit;
	list_for_each(node, &device->nexuses) {
		struct nexus *nexus = container_of(node, struct nexus, node);

		/* They were about an earlier unit with this number. */
		nexus->units[unit->number].attentions = 0;
		map(nexus, unit);
	}
}

void device_set_access(struct device *device, struct unit *unit, const struct access_list *access)
{
	unit->access = access;
	list_for_each(node, &device->nexuses)
		map(container_of(node, struct nexus, node), unit);
}

void device_set_capacity(struct device *device, struct unit *unit, uint64_t blocks)
{
	unit->blocks = blocks;
	list_for_each(node, &device->nexuses)
		nexus_raise(container_of(node, struct nexus, node), unit,
			    ATTENTION_CAPACITY_CHANGED);
}

void nexus_raise(struct nexus *nexus, const struct unit *unit, enum attention attention)
{
	nexus->units[unit->number].attentions |= (uint8_t)(1U << attention);
}
