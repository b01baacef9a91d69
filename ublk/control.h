/* Commands to the kernel's ublk driver. They block, and return 0 or the kernel's negative errno. */
#pragma once

#include <linux/ublk_cmd.h>
#include <stdint.h>

#include "base/fault.h"

#define CONTROL_ANY_DEVICE UINT32_MAX
/* A feature since Linux 6.16, which older kernels clear. */
#define CONTROL_CAN_RESIZE (1ULL << 10)

/* Returns a descriptor for the calls below. */
int ublk_control_open(struct fault *fault);

/* The kernel fills in the number, and lowers what it cannot give. */
int ublk_control_add(int control, struct ublksrv_ctrl_dev_info *info);
int ublk_control_get_info(int control, uint32_t device, struct ublksrv_ctrl_dev_info *info);
int ublk_control_set_parameters(int control, uint32_t device, struct ublk_params *parameters);
int ublk_control_resize(int control, uint32_t device, uint64_t sectors);

/*
 * @number is UBLK_CMD_START_DEV, STOP_DEV, DEL_DEV, START_USER_RECOVERY or END_USER_RECOVERY.
 * Returns -ETIME after @timeout_ms, and the kernel then goes on with whatever it cannot interrupt.
 */
int ublk_control_run(int control, uint32_t device, unsigned int number, unsigned int timeout_ms);
