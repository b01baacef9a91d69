/* Container Device Interface files, by which a container engine finds a volume's device. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define CDI_DEFAULT_DIRECTORY "/var/run/cdi"

/* The container sees @device as /dev/iser/NAME. */
int cdi_write(const char *directory, const char *name, const char *device, bool read_only,
	      struct fault *fault);
void cdi_remove(const char *directory, const char *name);
