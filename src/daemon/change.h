/* Changing the options of a volume that the daemon has. The caller owns the entry. */
#pragma once

#include "registry.h"

struct change {
	json_t *asked; /* see option_changes_between() */
	bool is_dry_run;
	/* If it is idle it is closed, for what cannot change live, and is then wanted again. */
	bool may_close;
	bool needs_target; /* once closed, it goes back to its old options if the target is away */

	json_t *made; /* as option_changes_describe() has it; in a dry run, what would be tried */
	json_t *left; /* the changes that were not made */
	struct fault why;   /* the first reason for that */
	bool has_failed;    /* some that could be made live was not */
	bool needs_closing; /* some cannot be made live */
	bool was_closed;
};

/* Fails, with nothing changed, only for options that are not valid. Release @change in any case. */
int change_make(struct daemon_entry *entry, struct change *change, struct request *request,
		struct fault *fault);
void change_release(struct change *change);

/* "queues, name". Returns @text. */
const char *change_list_keys(json_t *changes, char text[FAULT_TEXT_SIZE / 2]);

/* Takes the reference to @pending, which may be NULL or empty. */
void change_set_pending(struct daemon_entry *entry, json_t *pending, const struct fault *why);
/*
 * Notes that the configuration says @configured, but for the pending changes, which the next reload
 * is then to find again. With @only, just those keys are noted.
 */
void change_note_configured(struct daemon_entry *entry, json_t *configured, json_t *only);
