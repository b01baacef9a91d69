/* What is known of particular targets, by what their disks say of themselves. */
#pragma once

#include "values/disk.h"

/* What is known to end a lost session's writes on a kind of target. */
struct fencing_traits {
	bool login_drains;   /* a login waits for the disk I/O of the session that it replaces */
	bool reset_drains;   /* a LUN reset waits for the disk I/O of every session */
	bool reset_cuts_off; /* it also refuses what they had sent, however late that arrives */
};

struct fencing_traits disk_fencing_traits(const struct volume_info *info);

/* Whether the disk has no identity, or one that every target of its kind gives out. */
bool disk_is_anonymous(const struct volume_info *info);

/* Whether its target makes every identity from random bits or from what the administrator chose. */
bool disk_has_no_default_identity(const struct volume_info *info);
