/* Commands to the kernel's ublk driver, each on an io_uring of its own. */
#include "control.h"

#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CONTROL_NODE "/dev/ublk-control"
#define CONTROL_UPDATE_SIZE 0x15

int ublk_control_open(struct fault *fault)
{
	int fd = open(CONTROL_NODE, O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return fd;
	if (errno == EACCES || errno == EPERM)
		return fault_set(fault, FAULT_HOST,
				 "a ublk device needs root; use sudo, or --fuse DIR or --socket "
				 "PATH, which do not");
	return fault_set(fault, FAULT_HOST,
			 "cannot open " CONTROL_NODE ": %s; load the driver with `modprobe "
			 "ublk_drv` (Linux 6.5 or later), or use --nbd",
			 strerror(errno));
}

/* A command with a buffer has no timeout, since the kernel might use the buffer afterwards. */
static int exchange(int control, unsigned int opcode, const struct ublksrv_ctrl_cmd *command,
		    struct __kernel_timespec *timeout)
{
	struct io_uring ring;
	struct io_uring_cqe *completion = NULL;
	int result = io_uring_queue_init(1, &ring, IORING_SETUP_SQE128);

	if (result)
		return result;

	struct io_uring_sqe *entry = io_uring_get_sqe(&ring);

	io_uring_prep_rw(IORING_OP_URING_CMD, entry, control, NULL, 0, 0);
	entry->cmd_op = opcode;
	memcpy((uint8_t *)entry + offsetof(struct io_uring_sqe, cmd), command, sizeof(*command));
	result = io_uring_submit(&ring);
	if (result >= 0)
		do
			result = io_uring_wait_cqe_timeout(&ring, &completion, timeout);
		while (result == -EINTR);
	if (result == 0)
		result = completion->res;
	io_uring_queue_exit(&ring);
	return result;
}

static int exchange_buffer(int control, unsigned int opcode, uint32_t device, void *buffer,
			   uint16_t bytes)
{
	struct ublksrv_ctrl_cmd command = {
		.dev_id = device,
		.queue_id = UINT16_MAX,
		.len = bytes,
		.addr = (uintptr_t)buffer,
	};

	return exchange(control, opcode, &command, NULL);
}

/* Debian 12's header has only the bare numbers, which a kernel may be built to refuse. */
#define OPCODE(number) _IOWR('u', number, struct ublksrv_ctrl_cmd)

int ublk_control_add(int control, struct ublksrv_ctrl_dev_info *info)
{
	return exchange_buffer(control, OPCODE(UBLK_CMD_ADD_DEV), info->dev_id, info,
			       sizeof(*info));
}

int ublk_control_get_info(int control, uint32_t device, struct ublksrv_ctrl_dev_info *info)
{
	return exchange_buffer(control, _IOR('u', UBLK_CMD_GET_DEV_INFO, struct ublksrv_ctrl_cmd),
			       device, info, sizeof(*info));
}

int ublk_control_set_parameters(int control, uint32_t device, struct ublk_params *parameters)
{
	parameters->len = sizeof(*parameters);
	return exchange_buffer(control, OPCODE(UBLK_CMD_SET_PARAMS), device, parameters,
			       sizeof(*parameters));
}

int ublk_control_run(int control, uint32_t device, unsigned int number, unsigned int timeout_ms)
{
	struct ublksrv_ctrl_cmd command = {
		.dev_id = device,
		.queue_id = UINT16_MAX,
		.data = { (unsigned int)getpid() },
	};
	struct __kernel_timespec timeout = {
		.tv_sec = timeout_ms / 1000,
		.tv_nsec = timeout_ms % 1000 * 1000000LL,
	};

	return exchange(control, (unsigned int)OPCODE(number), &command, &timeout);
}

int ublk_control_resize(int control, uint32_t device, uint64_t sectors)
{
	struct ublksrv_ctrl_cmd command = {
		.dev_id = device,
		.queue_id = UINT16_MAX,
		.data = { sectors },
	};

	return exchange(control, OPCODE(CONTROL_UPDATE_SIZE), &command, NULL);
}
