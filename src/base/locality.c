/* The NUMA node and the CPUs that a device is attached to. */
#include "base/locality.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/sysfs.h"

static bool take_number(const char **text, unsigned long *number)
{
	char *end;

	if (!isdigit((unsigned char)**text))
		return false;
	*number = strtoul(*text, &end, 10);
	*text = end;
	return true;
}

/* Such as "0-7,16-23". */
static bool parse_cpus(const char *text, cpu_set_t *cpus)
{
	unsigned long first, last;

	CPU_ZERO(cpus);
	for (; take_number(&text, &first); text++) {
		last = first;
		if (*text == '-') {
			text++;
			if (!take_number(&text, &last))
				return false;
		}
		for (; first <= last && first < CPU_SETSIZE; first++)
			CPU_SET(first, cpus);
		if (*text != ',')
			return !*text && CPU_COUNT(cpus);
	}
	return false;
}

bool locality_read(const char *class, const char *device, struct locality *locality)
{
	char line[SYSFS_LINE_SIZE];
	const char *text = sysfs_read(line, "%s/%s/device/numa_node", class, device);
	unsigned long node;

	if (!take_number(&text, &node) || node >= LOCALITY_NODES_MAX)
		return false;
	locality->node = (unsigned int)node;
	return parse_cpus(sysfs_read(line, "%s/%s/device/local_cpulist", class, device),
			  &locality->cpus);
}
