/*
 * Numbers of Linux's interface that the oldest headers we build with, those of 5.10, lack. The
 * kernel that runs the program may well have them. Each has the release that brought it.
 */
#pragma once

#include <linux/ioctl.h>
#include <linux/types.h>

#define LINUX_BLKGETDISKSEQ _IOR(0x12, 128, __u64)  /* 5.15 */
#define LINUX_FOPEN_PARALLEL_DIRECT_WRITES (1 << 6) /* 6.2; older ones ignore it */
#define LINUX_FUSE_SUPER_MAGIC 0x65735546	    /* always, but in the headers from 5.17 */
#define LINUX_MADV_DONTNEED_LOCKED 24		    /* 5.18; before it, the pages stay */
#define LINUX_MADV_POPULATE_WRITE 23		    /* 5.14 */
#define LINUX_NBD_ATTR_BACKEND_IDENTIFIER 10	    /* 5.14 */
#define LINUX_UFFD_USER_MODE_ONLY 1		    /* 5.11 */
#define LINUX_UFFDIO_REGISTER_MODE_MINOR (1 << 2)   /* 5.13 */

/* 5.12. Every architecture but Alpha and MIPS has the same number. */
#define LINUX_SYS_MOUNT_SETATTR 442

struct linux_mount_attr {
	__u64 attr_set, attr_clr, propagation, userns_fd;
};
