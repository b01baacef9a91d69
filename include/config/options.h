/*
 * All that can be said about attaching a volume. One table of options serves the command line,
 * configuration files, the daemon's JSON, the volume plugin, --help and completion.
 *
 * The order of use: init; set or set_json; configuration_apply(), if wanted; finish; and, where
 * the URL named no LUN, select_lun on a copy for each disk. Faults are FAULT_USAGE unless noted.
 */
#pragma once

#include <jansson.h>

#include "base/list.h"
#include "config/directories.h"
#include "input/name.h"
#include "input/url.h"
#include "values/disk.h"
#include "values/frontend.h"
#include "values/options.h"

/* Whether the daemon attaches a configured volume unasked, when it starts or reloads. */
enum startup { STARTUP_AUTOMATIC, STARTUP_MANUAL };

/* A plain value, safe to copy. It holds secrets. */
struct attach_options {
	struct volume_options volume; /* portals[0] is the URL's */
	bool has_lun;
	char name[VOLUME_NAME_SIZE];
	enum frontend_kind frontend;
	char location[PATH_MAX]; /* absolute: the FUSE directory or the socket; else empty */
	uid_t owner;		 /* these three default to FRONTEND_DEFAULT_* */
	gid_t group;
	mode_t mode;
	bool expose_client_memory;
	enum startup startup;
	char identity[VOLUME_IDENTITY_SIZE]; /* the disk that is expected; empty for any */
	char chap_secret_file[PATH_MAX];
	char target_chap_secret_file[PATH_MAX];
	uint64_t given; /* a bit for each option that was set */
};

/* Commands take the options of some scopes only. */
enum option_scope {
	OPTION_LOGIN = 1 << 0,	/* reaching a target and logging in */
	OPTION_DISK = 1 << 1,	/* using a LUN */
	OPTION_EXPORT = 1 << 2, /* making it visible on this host */
};

enum option_trait {
	OPTION_REPEATS = 1 << 0,    /* each value adds to a list */
	OPTION_KEY_ONLY = 1 << 1,   /* a key, but no --flag: the URL, and secrets */
	OPTION_SECRET = 1 << 2,	    /* never shown */
	OPTION_ONE_TIME = 1 << 3,   /* never saved, compared or configured: preempt */
	OPTION_LIVE = 1 << 4,	    /* it can change while the volume is in use */
	OPTION_OWN = 1 << 5,	    /* of one volume, so not for defaults or targets */
	OPTION_NEGATABLE = 1 << 6,  /* --no-NAME is worth showing; every switch takes it */
	OPTION_ONLY_IF_ON = 1 << 7, /* else left out, for a daemon that is too old to know it */
};

struct option_info {
	const char *name;	/* "no-path-timeout": the key, and the flag after "--" */
	const char *value_name; /* "DURATION", or "auto|verbs|soft"; NULL for a switch */
	const char *help;	/* one sentence or two, with the default */
	enum option_scope scope;
	unsigned int traits;
};

/* NULL past the last. */
const struct option_info *option_at(size_t index);
/* NULL if there is none. '_' may stand for '-'. */
const struct option_info *option_find(const char *key);

/* The defaults of an attached volume: an NBD device, discovering paths, waiting for ever. */
void attach_options_init(struct attach_options *options);

/*
 * @key is an option's name, "url" included. A switch takes NULL or "" for true, or a word such as
 * "false". A list takes one value, or several with spaces between. An unknown key gets the nearest
 * valid one, and two different values for one key are refused. May block on a user's name.
 */
int attach_options_set(struct attach_options *options, const char *key, const char *value,
		       struct fault *fault);

/* Each member of @object: a string, an integer, a boolean, or an array of strings. */
int attach_options_set_json(struct attach_options *options, json_t *object, struct fault *fault);

bool attach_options_given(const struct attach_options *options, const char *key);

/*
 * Reads the secret files that have not been read, finds the initiator name if there is none
 * (FAULT_HOST if it cannot be read), names the volume if it has a LUN, and checks that the options
 * agree. A target's name is not required: see attach_options_need_target(). Harmless to repeat.
 */
int attach_options_finish(struct attach_options *options, const struct directories *directories,
			  struct fault *fault);

/* Refuses a URL that is a bare portal. */
int attach_options_need_target(const struct attach_options *options, struct fault *fault);

/* With @several, a name and a socket that were given get "-LUN" added. */
int attach_options_select_lun(struct attach_options *options, uint32_t lun, bool several,
			      struct fault *fault);

/* For volume_hooks.check. FAULT_NOT_FOUND if @info is not the disk that `identity` asks for. */
int attach_options_check_identity(const void *attach_options, const struct volume_info *info,
				  struct fault *fault);

enum options_audience {
	OPTIONS_TO_SHOW, /* no secrets */
	OPTIONS_TO_SAVE, /* with secrets, so for a file of mode 0600; without preempt */
	OPTIONS_TO_SEND, /* everything */
};

/*
 * Every value, so that init and set_json give the same options, needing no finish and no secret
 * file. This is a stored format: keys are only ever added. NULL if memory ran out.
 */
json_t *attach_options_to_json(const struct attach_options *options,
			       enum options_audience audience);
/* Every key but the secrets, with its default spelt out, or null if it has no value. */
json_t *attach_options_in_force(const struct attach_options *options);

/*
 * Whether they differ, and how: "read-only is false and would be true". @text may be
 * NULL. Ignores preempt, startup, which files the secrets came from, and an identity that only one
 * has.
 */
bool attach_options_differ(const struct attach_options *current,
			   const struct attach_options *wanted, char *text, size_t size);

/*
 * Changes are an object from keys to new values, where null stands for the default. They may hold
 * secrets. The objects below are NULL if memory ran out.
 */

/* What turns one result of attach_options_to_json() into another. Keeps related keys together. */
json_t *option_changes_between(const json_t *current, const json_t *wanted);
/* Changes @object, which is such a result. */
bool option_changes_merge(json_t *object, json_t *changes);
/* The same for finished options, which stay as they were on an error. May read a secret file. */
int attach_options_change(struct attach_options *options, json_t *changes,
			  const struct directories *directories, struct fault *fault);
/* For each key, `running` and `asked`, or neither for a secret. Leaves out those that are equal. */
json_t *option_changes_describe(const json_t *current, json_t *changes);

/* The fault for a change to an option that is not OPTION_LIVE. */
int option_refuse_change(const char *key, struct fault *fault);

/* Whether the URLs differ in no more than their portals. */
bool attach_options_same_lun(const struct attach_options *a, const struct attach_options *b);

/* Without credentials. Returns @text. */
const char *attach_options_url(const struct attach_options *options, char text[URL_TEXT_SIZE]);

/* Whether @url, which may have no LUN, leads to this volume by any of its portals. */
bool attach_options_match_url(const struct attach_options *options, const struct url *url);
