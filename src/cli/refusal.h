/* Finding out from discovery why a target would not have us. */
#pragma once

#include "config/options.h"
#include "engine/engine.h"

/* Whether discovery could add anything to @fault. */
bool refusal_is_unclear(const struct fault *fault);

/* Makes an unclear @fault more exact, in kind too, where it can. Returns its errno. */
int explain_refusal(struct engine *engine, const struct attach_options *options,
		    struct fault *fault);
