/*
 * What this host would refuse of a volume, found without the daemon and without a change. A real
 * import asks it too, so that it and its dry run refuse the same.
 */
#pragma once

#include "config/configuration.h"

struct preflight {
	/* Set these, and the rest to zero. */
	const struct configuration *configuration;
	const struct directories *directories;

	struct present_volume *volumes; /* attached, soon to be, or admitted here */
	size_t count;
};

/* Call preflight_release() even if it fails. */
int preflight_load(struct preflight *preflight, struct fault *fault);
void preflight_release(struct preflight *preflight);

/*
 * @options is finished, with a LUN and a name. Where the volume is there already, @options takes on
 * its name. Later calls count an admitted volume as attached.
 */
int preflight_admit(struct preflight *preflight, struct attach_options *options,
		    const struct volume_info *info, struct fault *fault);

/* Whether this kernel and user can have that front end. */
int preflight_check_frontend(enum frontend_kind kind, struct fault *fault);
