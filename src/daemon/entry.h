/* The steps in a volume's life, each with its saved state. The caller owns the entry. */
#pragma once

#include "registry.h"

/* Attaches it, or takes it over if its record has a disk. */
int entry_open(struct daemon_entry *entry, bool preempt, struct fault *fault);

/* Takes it off this host, in use or not, and removes its record. The entry stays. */
void entry_close(struct daemon_entry *entry);

/* Closes it unless it is in use or cannot be flushed. With @force those are only warnings. */
int entry_detach(struct daemon_entry *entry, bool force, struct request *request,
		 struct fault *fault);

int entry_save(struct daemon_entry *entry, struct fault *fault);
void entry_set_persistent(struct daemon_entry *entry, bool persistent);

/* It takes effect even if it cannot be saved, which is the error. */
int entry_set_no_path_timeout(struct daemon_entry *entry, uint64_t timeout_ms, struct fault *fault);

#define ENTRY_POWER_OFF_TIMEOUT_MS 15000

/* Gives the disk its timeout, or that one if the host is going down. A pin is enough for this. */
void entry_apply_no_path_timeout(struct daemon_entry *entry, struct attachment *attachment);

/* Writes, or removes, the CDI file of a kernel device. */
void entry_publish(struct daemon_entry *entry, const char *cdi_directory, bool present);
