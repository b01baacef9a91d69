/* Makes sure that nobody uses a block device, and keeps mounts out while it is taken away. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/bytes.h"
#include "users.h"

#define RETRY_US 20000
/* The last close of a device, and the tools that udev starts, take a moment. */
#define PATIENCE_MS 400
#define UDEV_PATIENCE_MS 10000

static int check_users(const struct blockdev *device, bool *is_udev, struct fault *fault)
{
	struct disk_parts disk;
	int error = disk_parts_read(&disk, device->name, fault);

	if (error)
		return error;
	error = check_namespaces(&disk, !device->ignores_container_nodes, fault);
	if (!error)
		error = check_kernel_users(&disk, fault);
	return error ? error : check_openers(&disk, is_udev, fault);
}

/* The kernel refuses this while any part is mounted or stacked on, whoever can see that. */
static int open_exclusively(struct blockdev *device, struct fault *fault)
{
	if (device->lock_out_fd < 0)
		device->lock_out_fd = open(device->node, O_RDONLY | O_EXCL | O_CLOEXEC);
	if (device->lock_out_fd >= 0)
		return 0;
	if (errno == EBUSY)
		return fault_set(
			fault, FAULT_IN_USE,
			"%s is claimed by something that cannot be seen from here, such as "
			"a lazily unmounted file system or another container; release it "
			"first",
			device->node);
	return fault_set(fault, FAULT_IO, "cannot open %s to see who uses it: %s", device->node,
			 strerror(errno));
}

static int try_lock_out(struct blockdev *device, bool *is_udev, struct fault *fault)
{
	struct fault named;
	int error = open_exclusively(device, fault);

	if (error && fault->kind != FAULT_IN_USE)
		return error;
	return check_users(device, is_udev, &named) ? fault_copy(fault, &named) : error;
}

/* An opener that left while we held the device was not the last, so its writes are still cached. */
static int write_back(const struct blockdev *device, struct fault *fault)
{
	if (sync_file_range(device->lock_out_fd, 0, 0,
			    SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
				    SYNC_FILE_RANGE_WAIT_AFTER) == 0)
		return 0;
	return fault_set(fault, FAULT_IO, "cannot write out what is cached for %s: %s",
			 device->node, strerror(errno));
}

int blockdev_lock_out(struct blockdev *device, struct fault *fault)
{
	uint64_t started_ns = monotonic_ns();
	uint64_t waited_ms = 0;
	uint64_t patience_ms = PATIENCE_MS;
	int error;

	for (;;) {
		bool is_udev = false;

		error = try_lock_out(device, &is_udev, fault);
		if (is_udev)
			patience_ms = MIN(waited_ms + 2 * PATIENCE_MS, UDEV_PATIENCE_MS);
		if (!error || fault->kind != FAULT_IN_USE || waited_ms >= patience_ms)
			break;
		usleep(RETRY_US);
		waited_ms = (monotonic_ns() - started_ns) / NS_PER_MS;
	}
	if (!error)
		error = write_back(device, fault);
	if (error)
		blockdev_let_in(device);
	return error;
}

void blockdev_let_in(struct blockdev *device)
{
	if (device->lock_out_fd >= 0)
		close(device->lock_out_fd);
	device->lock_out_fd = -1;
}
