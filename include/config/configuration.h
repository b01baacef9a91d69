/* Reads iser-attach.conf and conf.d/, and adds and removes volumes there. These calls block. */
#pragma once

#include "base/log.h"
#include "config/options.h"

enum log_format { LOG_FORMAT_AUTO, LOG_FORMAT_TEXT, LOG_FORMAT_JSON, LOG_FORMAT_JOURNAL };

/* Whether @name is auto, text, json or journal. */
bool log_format_parse(const char *name, enum log_format *format);

/* The `daemon` section. */
struct daemon_settings {
	enum log_level log_level; /* default: info */
	enum log_format log_format;
	bool has_metrics_listener;
	struct portal metrics_listener;
	char cdi_directory[PATH_MAX]; /* empty unless configured */
};

struct configuration;

/*
 * No file at all is an empty configuration. Every key and value is checked, and a fault names the
 * file, line and key. Secret files are not opened until a volume is asked for.
 */
int configuration_load(const struct directories *directories, struct configuration **configuration,
		       struct fault *fault);
void configuration_free(struct configuration *configuration);

const struct daemon_settings *configuration_daemon(const struct configuration *configuration);

/* Sets what @options was not given, from the section of its target and then from `defaults`. */
int configuration_apply(const struct configuration *configuration, struct attach_options *options,
			struct fault *fault);

/* The same, for the options of OPTION_LOGIN alone. */
int configuration_apply_login(const struct configuration *configuration,
			      struct attach_options *options, struct fault *fault);

struct configured_volume {
	char name[VOLUME_NAME_SIZE];
	const char *file;
	unsigned int line;
};

size_t configuration_volume_count(const struct configuration *configuration);
const struct configured_volume *configuration_volume_at(const struct configuration *configuration,
							size_t index);
/* NULL if there is none. */
const struct configured_volume *configuration_volume_find(const struct configuration *configuration,
							  const char *name);

/* Finished options, always with a LUN. It can fail for one volume, as on a lost secret file. */
int configuration_volume_options(const struct configuration *configuration,
				 const struct configured_volume *volume,
				 struct attach_options *options, struct fault *fault);

/* With the state directory and a name. The daemon keeps these. */
#define STANDBY_FILE_FORMAT "%s/standby/%s"

/* Whether it is to be attached at boot: one that stands by is not. Opens no secret file. */
bool configuration_volume_is_automatic(const struct configuration *configuration,
				       const struct configured_volume *volume);

/* Prometheus's text for each of those: 0 if it is a key of @attached, and else 1. */
void configuration_print_absences(const struct configuration *configuration, const json_t *attached,
				  FILE *stream);

/*
 * Writes conf.d/volume-NAME.conf, and any secret that has no lasting file of its own to secrets/.
 * A crash leaves the old definition or the new. Refuses to override one in another file. Returns 1
 * if that changes anything, which with @is_dry_run is all that it finds out. Otherwise @options
 * become what the configuration now gives, with its names for the secret files.
 */
int configuration_persist(const struct configuration *configuration, struct attach_options *options,
			  bool is_dry_run, struct fault *fault);
/* If @copy is one that configuration_persist() made, and @original now has @secret, so will it. */
int configuration_renew_secret(const struct directories *directories, const char *copy,
			       const char *original, const char *secret, struct fault *fault);

/* Undoes that: 1 if it did, 0 if there was nothing. Refuses a volume defined in another file. */
int configuration_forget(const struct configuration *configuration, const char *name,
			 struct fault *fault);

/* The same for each volume that @text, a name or a URL, means. Adds their names to @names. */
int configuration_forget_matching(const struct configuration *configuration, const char *text,
				  json_t *names, struct fault *fault);
