/* What the kernel's own iSCSI initiator has attached. */
#pragma once

#include "config/options.h"

/* FAULT_IN_USE, naming the device, if it has the LUN of @options. */
int kernel_initiator_check(const struct attach_options *options, struct fault *fault);
