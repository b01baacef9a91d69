/* The target's units, and what each initiator port sees of them. For the loop's thread. */
#pragma once

#include "base/list.h"
#include "scsi/command.h"
#include "unit.h"

/* In the order in which they are reported. */
enum attention {
	ATTENTION_RESET,
	ATTENTION_REGISTRATIONS_PREEMPTED,
	ATTENTION_RESERVATIONS_PREEMPTED,
	ATTENTION_RESERVATIONS_RELEASED,
	ATTENTION_CAPACITY_CHANGED,
	ATTENTION_COUNT,
};

struct nexus_unit {
	uint8_t attentions; /* a bit for each enum attention */
	bool is_mapped;	    /* there is such a unit, and this initiator may see it */
	bool was_reset;	    /* and commands from before the reset may still be on their way */
};

/* An initiator port that is logged in. */
struct nexus {
	struct list node;
	struct initiator_port port;
	struct nexus_unit *units; /* by LUN */
	bool luns_changed; /* a unit attention that the first unit to be asked reports for all */
};

struct device {
	struct unit *units[SCSI_LUN_MAX + 1]; /* by LUN; NULL where there is none */
	unsigned int lun_count; /* no unit has, or will have, a LUN from this one on */
	struct list nexuses;
	/* Aborts what @port has asked of @unit, for PREEMPT AND ABORT. */
	void (*abort_commands)(struct device *device, const struct initiator_port *port,
			       struct unit *unit);
};

/* NULL if there is none, or it is masked from @nexus. */
struct unit *device_find_unit(const struct device *device, const struct nexus *nexus,
			      const uint8_t lun[SCSI_LUN_BYTES]);
void device_add_nexus(struct device *device, struct nexus *nexus);
void device_add_unit(struct device *device, struct unit *unit);
/* Commands that have arrived already are the caller's to abort. */
void device_set_access(struct device *device, struct unit *unit, const struct access_list *access);
void device_set_capacity(struct device *device, struct unit *unit, uint64_t blocks);
void nexus_raise(struct nexus *nexus, const struct unit *unit, enum attention attention);
