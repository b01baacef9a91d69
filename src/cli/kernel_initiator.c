/* What the kernel's own iSCSI initiator has attached. */
#include "kernel_initiator.h"

#include <string.h>
#include <strings.h>

#include "base/sysfs.h"

static int check_session(const char *session, const struct attach_options *options,
			 struct fault *fault)
{
	const char *target = options->volume.target.iscsi.target_name;
	char line[SYSFS_LINE_SIZE];
	glob_t disks;
	int error = 0;

	/* The kernel keeps the two bytes of the LUN as they came, so flat addressing shows. */
	uint32_t lun = options->volume.lun;
	const uint32_t numbers[] = { lun, lun < 0x4000U ? lun | 0x4000U : lun };

	if (strcasecmp(sysfs_read(line, "%s/targetname", session), target) != 0)
		return 0;
	for (size_t i = 0; !error && i < ARRAY_LENGTH(numbers); i++) {
		if (sysfs_find(&disks, "%s/device/target*/*:%u/block/*", session, numbers[i]))
			error = fault_set(fault, FAULT_IN_USE,
					  "the kernel's initiator has LUN %u as /dev/%s; unmount "
					  "that, and run 'iscsiadm -m node -T %s --logout'",
					  lun, basename(disks.gl_pathv[0]), target);
		globfree(&disks);
	}
	return error;
}

int kernel_initiator_check(const struct attach_options *options, struct fault *fault)
{
	glob_t sessions;
	int error = 0;

	sysfs_find(&sessions, "/sys/class/iscsi_session/session*");
	for (size_t i = 0; !error && i < sessions.gl_pathc; i++)
		error = check_session(sessions.gl_pathv[i], options, fault);
	globfree(&sessions);
	return error;
}
