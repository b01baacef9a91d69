/* A LUN as a kernel NBD device, which can outlive this process. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/program.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "blockdev/blockdev.h"
#include "kernel_socket.h"
#include "netlink.h"

/*
 * A request that a killed process had taken is sent again only when its timer fires, about a
 * second later than this. Each firing during an outage also costs a line in the kernel's log.
 */
#define RESEND_MS 3000U
#define KERNEL_DEFAULT_TIMEOUT_MS 30000U
#define RESIZE_PATIENCE_FACTOR 10
/* Storing a limit, even unchanged, waits for all I/O on the kernels on which a resize does. */
#define AND_DRAIN "&& read -r value < iostats && echo $value > iostats"
#define IN_BACKGROUND "&"
#define OUTAGE_POLL_US 100000
#define READ_AHEAD_KIB 2048U
#define KERNEL_DEFAULT_READ_AHEAD_KIB 256U

struct device {
	struct frontend frontend;
	struct blockdev disk;
	struct kernel_socket kernel;
	bool is_read_only;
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

	if (!name || !has_identifier(index, device->kernel.identifier))
		return fault_set(fault, FAULT_NOT_FOUND, "no device was left");
	return kernel_socket_take_over(&device->kernel, index, fault);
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
		log_warning(device->kernel.name,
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

/*
 * A change of a queue's settings may wait in the kernel for all I/O in flight, where no signal ends
 * it. Killed in that wait, we could neither exit nor be replaced; a child can just wait for our
 * successor. @then is more for its shell to do.
 */
static void set_timeout_in_use(const struct device *device, unsigned int timeout_ms,
			       const char *then)
{
	char script[256], complaint[FAULT_TEXT_SIZE];

	text_format(script, sizeof(script), "cd /sys/block/%s/queue && echo %u > io_timeout %s",
		    device->disk.name, timeout_ms, then);
	program_run((char *[]){ "/bin/sh", "-c", script, NULL }, complaint);
}

static bool has_io_in_flight(const struct device *device)
{
	char counts[SYSFS_LINE_SIZE];

	sysfs_read(counts, "/sys/block/%s/inflight", device->disk.name);
	return strpbrk(counts, "123456789");
}

/*
 * A resize waits in the same way, but with the lock that a successor needs in order to connect. So
 * the long wait comes first, without that lock. For the short one the kernel is told to give up on
 * a request in the end, as otherwise only a reboot would end it if we were killed.
 */
static int resize_in_use(struct device *device, uint64_t size_bytes, struct fault *fault)
{
	const struct kernel_socket *kernel = &device->kernel;
	struct fault ignored;

	while (has_io_in_flight(device) && kernel_socket_is_stalled(&device->kernel))
		usleep(OUTAGE_POLL_US);

	uint64_t started_ns = monotonic_ns();

	/* No request with the short timeout may be left when timeouts become fatal. */
	set_timeout_in_use(device, KERNEL_DEFAULT_TIMEOUT_MS, AND_DRAIN);

	/* A slow or limited volume must not lose I/O to this. */
	uint64_t patience_seconds =
		KERNEL_DEFAULT_TIMEOUT_MS / 1000 +
		RESIZE_PATIENCE_FACTOR * ((monotonic_ns() - started_ns) / NS_PER_SECOND);
	int error =
		netlink_set_patience(kernel->index, kernel->identifier, patience_seconds, fault);

	if (!error)
		error = netlink_resize(kernel->index, kernel->identifier, size_bytes, true, fault);
	if (error)
		netlink_set_patience(kernel->index, kernel->identifier, 0, &ignored);
	set_timeout_in_use(device, RESEND_MS, "");
	return error;
}

/* The last process may have died in a resize. The target may be down, so this awaits no I/O. */
static void finish_resize(const struct device *device)
{
	char timeout[SYSFS_LINE_SIZE];
	struct fault ignored;

	sysfs_read(timeout, "/sys/block/%s/queue/io_timeout", device->disk.name);
	if (strtoul(timeout, NULL, 10) == RESEND_MS)
		return;
	netlink_set_patience(device->kernel.index, device->kernel.identifier, 0, &ignored);
	set_timeout_in_use(device, RESEND_MS, IN_BACKGROUND);
}

static int device_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	if (!has_identifier(device->kernel.index, device->kernel.identifier))
		return fault_set(fault, FAULT_NOT_FOUND,
				 "%s was disconnected by another program; detach the volume and "
				 "attach it again",
				 device->disk.node);

	uint64_t old_bytes = blockdev_size_bytes(&device->disk);

	if (size_bytes <= old_bytes)
		return 0;
	return old_bytes ? resize_in_use(device, size_bytes, fault)
			 : netlink_resize(device->kernel.index, device->kernel.identifier,
					  size_bytes, false, fault);
}

static void disconnect(struct device *device)
{
	struct fault fault;

	if (!has_identifier(device->kernel.index, device->kernel.identifier))
		return;
	blockdev_unpublish(&device->disk);
	if (device->is_read_only)
		blockdev_mark_read_only(&device->disk, false, &fault);
	if (netlink_disconnect(device->kernel.index, &fault))
		log_error(device->kernel.name, "%s", fault.text);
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
	bool is_unused = device->disk.lock_out_fd >= 0;

	kernel_socket_expect_end(&device->kernel);
	if (how != FRONTEND_HAND_OVER && is_unused)
		disconnect(device);
	kernel_socket_close(&device->kernel, how);
	if (how != FRONTEND_HAND_OVER && !is_unused)
		disconnect(device);
	blockdev_let_in(&device->disk);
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
	blockdev_init(&device->disk, "nbd", device->kernel.index);
	text_copy(device->frontend.path, sizeof(device->frontend.path), device->disk.node);
	device->is_read_only = config->info.read_only;

	bool is_empty = blockdev_size_bytes(&device->disk) == 0;

	if (is_empty)
		tune(device, &config->info);
	else
		finish_resize(device);

	int error = blockdev_publish(&device->disk, config, fault);

	/* Whoever had this number before may have left the flag set. */
	if (!error && is_empty)
		error = blockdev_mark_read_only(&device->disk, config->info.read_only, fault);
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
	kernel_socket_init(&device->kernel, config);

	int error = config->resume ? take_over(device, config->previous_path, fault) : -ENOENT;
	bool is_new = error == -ENOENT;
	struct volume_info info = blockdev_lasting_info(config);

	if (is_new)
		error = kernel_socket_connect(&device->kernel, &info, fault);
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

static int device_lock_out(struct frontend *frontend, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	/* Another program disconnected it, and whatever has the index now is not our concern. */
	if (!has_identifier(device->kernel.index, device->kernel.identifier))
		return 0;
	return blockdev_lock_out(&device->disk, fault);
}

static void device_let_in(struct frontend *frontend)
{
	blockdev_let_in(&container_of(frontend, struct device, frontend)->disk);
}

static int device_set_read_only(struct frontend *frontend, bool read_only, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	if (!has_identifier(device->kernel.index, device->kernel.identifier))
		return 0;

	int error = blockdev_set_read_only(&device->disk, read_only, fault);

	if (!error)
		device->is_read_only = read_only;
	return error;
}

const struct frontend_ops frontend_nbd_device = {
	.start = device_start,
	.lock_out = device_lock_out,
	.let_in = device_let_in,
	.set_read_only = device_set_read_only,
	.resize = device_resize,
	.stop = device_stop,
};
