/* A target's refusal of a login, in words. */
#pragma once

#include "base/fault.h"
#include "iscsi/settings.h"

/* For any status but success, a redirection or failed authentication. */
void login_status_explain(unsigned int status, const struct iscsi_settings *settings,
			  struct fault *fault);
