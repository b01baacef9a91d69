/* The NUMA node and the CPUs that a device is attached to. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#define LOCALITY_NODES_MAX 1024

struct locality {
	unsigned int node;
	cpu_set_t cpus;
};

/* For @device of the sysfs directory @class. False if the firmware names no node, or no CPU. */
bool locality_read(const char *class, const char *device, struct locality *locality);
