/* All that is known of particular targets. The first line that matches counts. */
#include "values/known_targets.h"

#include <string.h>

#include "base/text.h"

struct known_target {
	const char *vendor; /* these two are prefixes */
	const char *model;
	struct fencing_traits fencing;
	bool has_no_default_identity;
};

static const struct known_target known_targets[] = {
	/* iser-target. Shown by tests/unit/target/transport.c, and by src/target/identity.c. */
	{ "ISERATT", "", { true, true, true }, true },
	/*
	 * LIO with a disk in user space. By target_core_user.c it fails a command after 30 s, which
	 * the handler may still be running, so nothing waits for that.
	 */
	{ "LIO-ORG", "TCMU", { 0 }, false },
	/* LIO. Shown in the lab, by tests/lab/suites/fencing.sh. */
	{ "LIO-ORG", "", { .login_drains = true, .reset_drains = true }, false },
	/*
	 * SCST. Only read: it holds a new session's commands until the old connection has gone. Its
	 * reset is assumed to wait, as LIO's does.
	 */
	{ "SCST_", "", { .login_drains = true, .reset_drains = true }, false },
	/* tgt. Measured over TCP: its login does not wait for the disk, and its reset does. */
	{ "IET", "", { .reset_drains = true }, false },
	/*
	 * istgt. By tests/host/istgt.sh every server has the same default identity. Its fencing is
	 * not measured, so it is trusted no more than a stranger.
	 */
	{ "FreeBSD", "iSCSI DISK", { 0 }, false },
	{ "", "", { 0 }, false },
};

/* Seen on tgt: this, and then the numbers of the target and the LUN. */
#define TGT_DEFAULT_DESIGNATOR "naa.60000000000000000e000000"
/* Seen on LIO: all that it has until a serial is set. */
#define LIO_DEFAULT_DESIGNATOR "t10.LIO-ORG"

static const struct known_target *target_of(const struct volume_info *info)
{
	const struct known_target *known = known_targets;

	while (!text_starts_with(info->vendor, known->vendor) ||
	       !text_starts_with(info->model, known->model))
		known++;
	return known;
}

struct fencing_traits disk_fencing_traits(const struct volume_info *info)
{
	return target_of(info)->fencing;
}

bool disk_is_anonymous(const struct volume_info *info)
{
	const char *designator = info->identity.designator;

	if (!*designator || text_starts_with(designator, LIO_DEFAULT_DESIGNATOR))
		return !*info->identity.serial;
	return text_starts_with(designator, TGT_DEFAULT_DESIGNATOR);
}

bool disk_has_no_default_identity(const struct volume_info *info)
{
	return target_of(info)->has_no_default_identity;
}
