/* Bringing the daemon in line with its configuration, at start and on a reload. */
#pragma once

#include "registry.h"

/* Adds the volumes that it lists, and changes none that was taken over. */
void persistence_start(struct daemon *daemon, const struct configuration *configuration);

/*
 * A persisted volume that the user has detached stays so, through restarts and reloads, until its
 * configuration changes. @entry is closed, and about to be removed.
 */
void persistence_note_detached(struct daemon_entry *entry);
/* Attaching it again as it was makes it the persisted volume again. */
void persistence_note_attached(struct daemon_entry *entry);
/* After a full stop, as after a boot, every persisted volume is attached again. */
void persistence_clear_notes(struct daemon *daemon);
