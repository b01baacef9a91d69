/* A LUN as a kernel NBD device, which can outlive this process. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "blockdev/blockdev.h"
#include "link.h"
#include "netlink.h"

/*
 * A request that a killed process had taken is sent again only when its timer fires, about a
 * second later than this. Each firing during an outage also costs a line in the kernel's log.
 */
#define RESEND_MS 3000U
#define KERNEL_DEFAULT_TIMEOUT_MS 30000U
#define OUTAGE_POLL_US 100000
#define READ_AHEAD_KIB 2048U
#define KERNEL_DEFAULT_READ_AHEAD_KIB 256U

struct device {
	struct frontend frontend;
	struct blockdev disk;
	struct kernel_link link;
};

static bool has_identifier(unsigned int index, const char *identifier)
{
	char backend[SYSFS_LINE_SIZE];

	return strcmp(sysfs_read(backend, "/sys/block/nbd%u/backend", index), identifier) == 0;
}

/* @path has "nbd" and a number in it. FAULT_NOT_FOUND unless that is a live device of ours. */
static int take_over_path(struct device *device, const char *path, struct fault *fault)
{
	const char *name = path ? strstr(path, "/nbd") : NULL;
	unsigned int index = name ? (unsigned int)strtoul(name + strlen("/nbd"), NULL, 10) : 0;

	if (!name || !has_identifier(index, device->link.identifier))
		return fault_set(fault, FAULT_NOT_FOUND, "no device was left");
	return link_take_over(&device->link, index, fault);
}

static int take_over(struct device *device, const char *hint, struct fault *fault)
{
	int error = take_over_path(device, hint, fault);
	glob_t devices;

	if (error != -ENOENT)
		return error;
	glob("/sys/block/nbd*", GLOB_NOSORT, NULL, &devices);
	for (size_t i = 0; i < devices.gl_pathc && error == -ENOENT; i++)
		error = take_over_path(device, devices.gl_pathv[i], fault);
	globfree(&devices);
	return error;
}

/* Some of these wait for I/O in flight, so they are set while a size of 0 allows none. */
static void tune(struct device *device, const struct volume_info *info)
{
	int error = blockdev_tune(&device->disk, "io_timeout", "%u", RESEND_MS);

	if (error) {
		log_warning(device->link.name,
			    "cannot tune %s: %s; after a crash its I/O can pause for 30 s, unless "
			    "/sys is writable",
			    device->disk.node, strerror(-error));
		return;
	}
	blockdev_tune(&device->disk, "max_sectors_kb", "%u", wire_piece_limit(info) / 1024);
	blockdev_tune(&device->disk, "read_ahead_kb", "%u", READ_AHEAD_KIB);
	blockdev_tune(&device->disk, "scheduler", "none");
}

/* The next program to use this index may have several sockets, which a short timeout would kill. */
static void untune(struct device *device)
{
	blockdev_tune(&device->disk, "io_timeout", "%u", KERNEL_DEFAULT_TIMEOUT_MS);
	blockdev_tune(&device->disk, "max_sectors_kb", "0");
	blockdev_tune(&device->disk, "read_ahead_kb", "%u", KERNEL_DEFAULT_READ_AHEAD_KIB);
}

static bool has_io_in_flight(const struct device *device)
{
	char counts[SYSFS_LINE_SIZE];

	sysfs_read(counts, "/sys/block/%s/inflight", device->disk.name);
	return strpbrk(counts, "123456789");
}

/*
 * A resize waits in the kernel for all I/O, where no signal ends it. A process that exited
 * meanwhile would keep its socket open with nobody serving it, and could never be replaced. So the
 * waiting is done here, for as long as the volume has its requests wait.
 */
static void sit_out_outage(struct device *device)
{
	while (has_io_in_flight(device) && link_is_stalled(&device->link))
		usleep(OUTAGE_POLL_US);
}

static int device_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	if (!has_identifier(device->link.index, device->link.identifier))
		return fault_set(fault, FAULT_NOT_FOUND,
				 "%s was disconnected by another program; detach the volume and "
				 "attach it again",
				 device->disk.node);
	if (size_bytes <= blockdev_size_bytes(&device->disk))
		return 0;
	sit_out_outage(device);
	return netlink_resize(device->link.index, device->link.identifier, size_bytes, fault);
}

static void disconnect(struct device *device)
{
	struct fault fault;

	if (!has_identifier(device->link.index, device->link.identifier))
		return;
	blockdev_unpublish(&device->disk);
	if (netlink_disconnect(device->link.index, &fault))
		log_error(device->link.name, "%s", fault.text);
	else
		untune(device);
}

static void device_stop(struct frontend *frontend, enum frontend_stopping how)
{
	struct device *device = container_of(frontend, struct device, frontend);

	/*
	 * Disconnecting waits for any sender, which may be waiting for us to read. With no user
	 * there is none, and disconnecting first keeps errors out of the kernel's log.
	 */
	bool is_unused = device->disk.claim_fd >= 0;

	link_expect_end(&device->link);
	if (how == FRONTEND_REMOVE && is_unused)
		disconnect(device);
	link_close(&device->link, how);
	if (how == FRONTEND_REMOVE && !is_unused)
		disconnect(device);
	blockdev_unclaim(&device->disk);
	free(device);
}

/* The kernel looks for partitions during the first open, which without udev would be too late. */
static void scan_partitions(const struct device *device)
{
	int fd = open(device->disk.node, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		close(fd);
}

static int make_usable(struct device *device, const struct frontend_config *config,
		       struct fault *fault)
{
	blockdev_init(&device->disk, "nbd", device->link.index);
	text_copy(device->frontend.path, sizeof(device->frontend.path), device->disk.node);
	if (blockdev_size_bytes(&device->disk) == 0)
		tune(device, &config->info);

	int error = blockdev_publish(&device->disk, config, fault);

	if (!error)
		error = device_resize(&device->frontend, config->info.size_bytes, fault);
	/* When resuming, the target may be down. */
	if (!error && !config->resume)
		scan_partitions(device);
	return error;
}

static int device_start(const struct frontend_config *config, struct frontend **frontend,
			struct fault *fault)
{
	struct device *device = calloc(1, sizeof(*device));

	if (!device)
		return fault_out_of_memory(fault);
	device->frontend.ops = &frontend_nbd_device;
	link_init(&device->link, config);

	int error = config->resume ? take_over(device, config->previous_path, fault) : -ENOENT;
	bool is_new = error == -ENOENT;

	if (is_new)
		error = link_connect(&device->link, &config->info, fault);
	if (error) {
		free(device);
		return error;
	}
	error = make_usable(device, config, fault);
	if (error && is_new) {
		device_stop(&device->frontend, FRONTEND_REMOVE);
		return error;
	}
	/* A device that was taken over may be mounted, so serving it comes before all else. */
	if (error)
		log_warning(config->name, "%s", fault->text);
	*frontend = &device->frontend;
	return 0;
}

static int device_claim(struct frontend *frontend, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	/* Another program disconnected it, and whatever has the index now is not our concern. */
	if (!has_identifier(device->link.index, device->link.identifier))
		return 0;
	return blockdev_claim(&device->disk, fault);
}

static void device_unclaim(struct frontend *frontend)
{
	blockdev_unclaim(&container_of(frontend, struct device, frontend)->disk);
}

const struct frontend_ops frontend_nbd_device = {
	.start = device_start,
	.claim = device_claim,
	.unclaim = device_unclaim,
	.resize = device_resize,
	.stop = device_stop,
};
