/* The steps in a volume's life, each with its saved state. The caller owns the entry. */
#pragma once

#include "registry.h"

enum entry_opening {
	ENTRY_UNATTENDED, /* not asked for just now, so it leaves another host's LUN alone */
	ENTRY_ASKED,
	ENTRY_PREEMPTING,
};

/* Attaches it, or takes it over if its record has a disk. */
int entry_open(struct daemon_entry *entry, enum entry_opening how, struct fault *fault);

/* Takes it off this host, in use or not. The entry and its saved record stay. */
void entry_close(struct daemon_entry *entry);

struct detaching {
	bool force;
	bool vacate;
	/* Optional: its next options. It stays listed, and is attached in the background. */
	const struct attach_options *next;
};

/* Closes it unless it is in use, cannot be flushed, or would come back. Force overrules those. */
int entry_detach(struct daemon_entry *entry, struct detaching how, struct request *request,
		 struct fault *fault);

/* Of one that is closed. After an error the next daemon attaches it again. */
int entry_remove_record(struct daemon_entry *entry, struct request *request, struct fault *fault);

/* The attachment's hooks may call this too. It fails only if record_save() does. */
int entry_save(struct daemon_entry *entry, struct fault *fault);
void entry_save_or_warn(struct daemon_entry *entry, struct request *request);
void entry_set_persistent(struct daemon_entry *entry, bool persistent);
/* One that is not attached is attempted at once. */
void entry_set_options(struct daemon_entry *entry, const struct attach_options *options);

#define ENTRY_POWER_OFF_TIMEOUT_MS 15000

/* Gives the volume its timeout, but at most the above if the host is going down. A pin will do. */
void entry_apply_no_path_timeout(struct daemon_entry *entry, struct attachment *attachment);

/* Writes, or removes, the CDI file of a kernel device. */
void entry_publish(struct daemon_entry *entry, const char *cdi_directory, bool present);
void entry_publish_again(struct daemon_entry *entry);
