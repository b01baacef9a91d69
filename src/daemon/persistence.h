/* What the daemon remembers of volumes that the configuration has. */
#pragma once

#include "registry.h"

/*
 * A configured volume that the user has detached stays so, through restarts and reloads, until its
 * configuration changes. @entry is closed, and about to be removed. @configuration may be NULL.
 * Only an error sets @fault.
 */
int persistence_remember_detached(struct daemon_entry *entry,
				  const struct configuration *configuration, struct fault *fault);
/* Attaching it again, as it was or as it is configured, makes it the persisted volume again. */
void persistence_remember_attached(struct daemon_entry *entry,
				   const struct configuration *configuration);

/* Gives @options, which are about to be persisted, the identity of the entry's disk. */
void persistence_pin_identity(struct daemon_entry *entry, const struct configuration *configuration,
			      struct attach_options *options);
/* Its definition has just been written. With the one from @before, only what differs is new. */
void persistence_note_written(struct daemon_entry *entry, const struct attach_options *written,
			      json_t *before);

/* After a full stop, as after a boot, every persisted volume is attached again. */
void persistence_forget_detached(struct daemon *daemon);
/* Whether the user has detached it, and it is to stay so. */
bool persistence_was_detached(struct daemon *daemon, const struct attach_options *options);
