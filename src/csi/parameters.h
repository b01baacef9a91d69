/* A class's parameters, a volume's attributes, and secrets, as options. */
#pragma once

#include "call.h"
#include "config/options.h"
#include "filesystem/formatting.h"

struct parameters {
	struct attach_options attach;
	enum formatting formatting;
	bool fences_strictly;
};

/* *@result belongs to @call, so it is wiped. */
grpc_status_code parameters_read(struct call *call, struct pairs pairs, struct parameters **result);

/* Those that are ours, which become the volume's attributes. */
json_t *parameters_to_keep(struct call *call, struct pairs pairs, bool is_copy);

/* Says where the disk is and who logs in, and finishes @options. @portals has spaces between. */
grpc_status_code parameters_finish(struct call *call, struct attach_options *options,
				   const char *url, const char *portals, const char *serial,
				   const char *initiator_name, struct pairs secrets);

/* url_parse() for one that anybody may read, and that so must hold no credentials. */
int url_check_public(const char *text, struct url *url, struct fault *fault);
