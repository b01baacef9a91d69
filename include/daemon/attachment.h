/*
 * One LUN, logged in to and visible on this host. The daemon holds one for each volume, and so do
 * the commands that serve in their own process. These calls block: any thread but a worker.
 */
#pragma once

#include <errno.h>

#include "config/options.h"

#define ATTACHMENT_IDENTIFIER_SIZE 32

struct attachment;

/* All zeros is a new attachment whose events go only to the log. */
struct attachment_hooks {
	/* As in struct disk_hooks. Growth is applied without it. */
	void (*event)(void *context, enum volume_event_kind kind, const char *message);
	/* Before the disk is made visible, and before any growth is. An error prevents that. */
	int (*record)(void *context, const char *identifier, const struct volume_info *info,
		      struct fault *fault);
	void *context;
	/* To take over from an earlier process, all three: what it was told, and its path or "". */
	const struct volume_info *resume;
	const char *identifier;
	const char *previous_path;
};

/*
 * One copy of the finished @options for each disk that they mean: every disk of the target if the
 * URL has no LUN. Free *@result with attachment_options_free(), which wipes the secrets.
 */
int attachment_options_expand(struct engine *engine, const struct attach_options *options,
			      struct attach_options **result, size_t *result_count,
			      struct fault *fault);
void attachment_options_free(struct attach_options *each, size_t count);

/* @options has a LUN, and is not kept. @hooks may be NULL. An error leaves nothing behind. */
int attachment_open(struct engine *engine, const struct attach_options *options,
		    const struct attachment_hooks *hooks, struct attachment **result,
		    struct fault *fault);

const char *attachment_path(const struct attachment *attachment);
/* /dev/iser/NAME, or NULL if it has no link. */
const char *attachment_link(const struct attachment *attachment);
struct disk *attachment_disk(const struct attachment *attachment);

/* What to tell the user who attached it, such as that the identity is weak, or NULL. */
const char *attachment_warning(const struct attachment *attachment);

/* disk_rescan(), and then waits a bounded time for any growth to show at the path. */
int attachment_rescan(struct attachment *attachment, struct fault *fault);

enum attachment_urgency {
	ATTACHMENT_PATIENT, /* up to half a minute for each step */
	ATTACHMENT_HURRIED, /* up to two seconds */
};

/* From attachment_quiesce(): nobody uses it, but the target did not confirm the flush. */
#define ATTACHMENT_NOT_FLUSHED (-ECOMM)

/*
 * The first half of a detach: keeps new users out, and flushes. FAULT_IN_USE names a holder. After
 * an error it serves on as before, and closing it all the same is what `--force` means.
 */
int attachment_quiesce(struct attachment *attachment, enum attachment_urgency urgency,
		       struct fault *fault);

/* The second half. Users who are still there get errors. Bounded with the target gone. */
void attachment_close(struct attachment *attachment);

/*
 * Instead of closing: leaves a kernel device and a reservation for the next process. Returns false,
 * with its hooks still in use, if the kernel holds it up: only the end of the process lets go then.
 */
bool attachment_hand_over(struct attachment *attachment);
