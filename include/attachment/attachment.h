/*
 * A volume joined to a front end, or to the command that opened it. The daemon and every command
 * that reads or writes a LUN come through here, and so through the same checks. These calls block:
 * any thread but a worker.
 */
#pragma once

#include <errno.h>

#include "config/options.h"
#include "volume/volume.h"

#define ATTACHMENT_IDENTIFIER_SIZE 32
#define DEVICE_LINKS_DIRECTORY "/dev/iser"

struct attachment;

enum attachment_use {
	ATTACHMENT_SERVE,   /* through the front end that its options name */
	ATTACHMENT_PRIVATE, /* with none: the caller submits requests itself */
	/* The same, and refused too if the daemon has the disk read-only, as the same initiator. */
	ATTACHMENT_OVERWRITE,
};

/* All zeros is a new attachment that serves, and whose events go only to the log. */
struct attachment_hooks {
	enum attachment_use use;
	/* These three as in struct volume_hooks. Growth is applied without them. */
	bool is_returning;
	bool is_unattended;
	void (*event)(void *context, enum volume_event_kind kind, const char *message);
	/*
	 * Optional. Before the volume is made visible, and after any change in @takeover. An error
	 * prevents the first, and keeps growth from being shown.
	 */
	int (*record)(void *context, const char *identifier, const struct volume_takeover *takeover,
		      struct fault *fault);
	void *context;
};

/* To take over from an earlier process: what it last recorded. */
struct attachment_takeover {
	const struct volume_takeover *volume;
	const char *identifier;
	const char *path; /* or "" */
};

/*
 * The engine of a command, which shares the state directory with the daemon. Call it before any
 * thread is started. With @will_serve it also makes the process fit for that.
 */
int attachment_engine_new(const struct directories *directories, bool will_serve,
			  struct engine **engine, struct fault *fault);

/*
 * One copy of the finished @options for each disk that they mean: every disk of the target if the
 * URL has no LUN. Free *@result with attachment_options_free(), which wipes the secrets.
 */
int attachment_options_expand(struct engine *engine, const struct attach_options *options,
			      struct attach_options **result, size_t *result_count,
			      struct fault *fault);
void attachment_options_free(struct attach_options *each, size_t count);

/*
 * @options has a LUN. No argument is kept, and @hooks and @takeover may be NULL. An error leaves
 * nothing behind. A command is refused a disk that it would write while the daemon has it.
 */
int attachment_open(struct engine *engine, const struct attach_options *options,
		    const struct attachment_hooks *hooks,
		    const struct attachment_takeover *takeover, struct attachment **result,
		    struct fault *fault);

const char *attachment_path(const struct attachment *attachment);
/* Fails, and only then sets @fault, if somebody has removed its socket. */
int attachment_check_path(const struct attachment *attachment, struct fault *fault);
/* /dev/iser/NAME, or NULL if it has no link. */
const char *attachment_link(const struct attachment *attachment);
struct volume *attachment_volume(const struct attachment *attachment);

#define ATTACHMENT_WARNINGS_MAX 4

/* What to tell the user who attached it, such as that the identity is weak. Returns how many. */
size_t attachment_warnings(struct attachment *attachment,
			   const char *warnings[ATTACHMENT_WARNINGS_MAX]);

/* volume_rescan(), and then waits a bounded time for any growth to show at the path. */
int attachment_rescan(struct attachment *attachment, struct fault *fault);

/* The size that the path still shows, if it has failed to grow with the LUN. Else 0. */
uint64_t attachment_stuck_size(struct attachment *attachment);

/*
 * Changes while it is in use, one at a time. Each takes its part of @after, and an error leaves
 * that part as it was. attachment_record_or_log() must follow.
 */
typedef int attachment_change(struct attachment *attachment, const struct attach_options *before,
			      const struct attach_options *after, struct fault *fault);

/* CHAP, the connections' timeouts, the fence's delay, the limits, and the identity. */
attachment_change attachment_change_settings;
/* The portals, discover-paths, connections and queue-depth. */
attachment_change attachment_change_paths;
/* read-only, exclusive and exclusive-if-supported. */
attachment_change attachment_change_access;

/* volume_forget_path(). */
int attachment_forget_path(struct attachment *attachment, const struct portal *portal,
			   struct fault *fault);

/* Calls the `record` hook, if there is anything new for it. */
void attachment_record_or_log(struct attachment *attachment);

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

/* Undoes that, after it has succeeded. */
void attachment_let_in(struct attachment *attachment);
/* Between the two halves: volume_vacate(). */
int attachment_vacate(struct attachment *attachment, struct fault *fault);

/* The second half. Users who are still there get errors. Bounded with the target gone. */
void attachment_close(struct attachment *attachment);
/* The same, but if the @next attachment has the same path, nothing else can take that meanwhile. */
void attachment_close_for(struct attachment *attachment, const struct attach_options *next);
/* Removes the link that was held for the next one, if that never comes. */
void attachment_free_link(const char *name);

/*
 * Instead of closing: leaves a kernel device and a reservation for the next process. Returns false,
 * with its hooks still in use, if the kernel holds it up: only the end of the process lets go then.
 */
bool attachment_hand_over(struct attachment *attachment);
