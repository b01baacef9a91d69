/* A device's node and CPUs, from a made-up sysfs. */
#include "base/locality.h"

#include <sys/stat.h>

#include "tests/support/scratch.h"

static struct locality found;

TestSuite(locality, .init = scratch_enter, .fini = scratch_leave);

static bool read_from(const char *node, const char *cpus)
{
	mkdir("mlx5_0", 0700);
	mkdir("mlx5_0/device", 0700);
	scratch_write("mlx5_0/device/numa_node", node);
	scratch_write("mlx5_0/device/local_cpulist", cpus);
	return locality_read(".", "mlx5_0", &found);
}

Test(locality, ranges_and_single_cpus_are_read)
{
	cr_assert(read_from("1\n", "8-11,14,1022-4095\n"));
	cr_expect(found.node == 1 && CPU_COUNT(&found.cpus) == 7);
	cr_expect(CPU_ISSET(8, &found.cpus) && CPU_ISSET(11, &found.cpus) &&
		  CPU_ISSET(14, &found.cpus) && CPU_ISSET(1023, &found.cpus));
}

Test(locality, a_device_with_no_node_or_no_cpus_has_none)
{
	cr_expect_not(locality_read(".", "rxe0", &found));
	cr_expect_not(read_from("-1\n", "0-15\n"));
	cr_expect_not(read_from("4096\n", "0-15\n"));
	cr_expect_not(read_from("2\n", "\n"));
	cr_expect_not(read_from("2\n", "0-\n"));
	cr_expect_not(read_from("2\n", "0-3 x\n"));
}
