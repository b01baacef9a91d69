/* A LUN as a ublk device, which can outlive this process. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/program.h"
#include "base/text.h"
#include "base/threads.h"
#include "blockdev/blockdev.h"
#include "control.h"
#include "queue.h"

#define QUEUE_DEPTH 128
#define REQUEST_BYTES_MAX (1 * MIB)
#define SECTOR_SHIFT 9
#define RANGE_SECTORS_MAX (GIB >> SECTOR_SHIFT)
#define READ_AHEAD_KIB 2048U
#define NOTICE_MS 2000U
#define FEATURES (UBLK_F_NEED_GET_DATA | UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE)

#define START_TIMEOUT_MS 15000
#define COMMAND_TIMEOUT_MS 8000
/* Deleting ends only when the last user has closed the device, and needs nobody to wait for it. */
#define DELETE_TIMEOUT_MS 500
#define POLL_US 5000

struct device {
	struct frontend frontend;
	const char *name;
	struct blockdev disk;
	int control;
	int fd; /* /dev/ublkcN */
	struct ublksrv_ctrl_dev_info info;
	pthread_t tuner;
	bool tuner_is_late;
	unsigned int queue_count;
	struct ublk_queue *queues[QUEUES_MAX];
};

/* The kernel keeps 64 bits for a device's server. */
static uint64_t mark_of(const char *identifier)
{
	struct sha256_ctx hash;
	uint8_t digest[sizeof(uint64_t)];

	sha256_init(&hash);
	sha256_update(&hash, strlen(identifier), (const uint8_t *)identifier);
	hash_finish(&nettle_sha256, &hash, digest, sizeof(digest));
	return get_be64(digest);
}

static int run(const struct device *device, unsigned int number, unsigned int timeout_ms)
{
	return ublk_control_run(device->control, device->info.dev_id, number, timeout_ms);
}

static int refusal(struct fault *fault, const char *verb, int error)
{
	const char *remedy = "it needs Linux 6.5 or later; --nbd works on older ones";

	if (error == -EPERM || error == -ENOSYS)
		remedy =
			"it needs root, and io_uring, which the sysctl kernel.io_uring_disabled or "
			"a container may forbid";
	else if (error == -EACCES)
		remedy = "raise /sys/module/ublk_drv/parameters/ublks_max";
	else if (error == -EBUSY)
		remedy = "stop the process that still serves it";
	else if (error == -ETIME)
		remedy = "the kernel's driver is waiting for something, which `dmesg` may name";
	return fault_set(fault, FAULT_HOST, "cannot %s a ublk device: %s; %s", verb,
			 strerror(-error), remedy);
}

/* For the commands that carry our process ID, which some kernels compare with the host's number. */
static int refusal_to_start(struct fault *fault, const char *verb, int error)
{
	if (error != -EINVAL)
		return refusal(fault, verb, error);
	return fault_set(
		fault, FAULT_HOST,
		"cannot %s a ublk device: %s; from Linux 6.16.1 it may need the host's PID "
		"namespace, so give a container --pid host, or use --nbd",
		verb, strerror(-error));
}

static void stop_queues(struct device *device, enum ublk_ring_fate fate)
{
	for (unsigned int i = 0; i < device->queue_count; i++)
		ublk_queue_begin_stop(device->queues[i]);
	for (unsigned int i = 0; i < device->queue_count; i++)
		ublk_queue_finish_stop(device->queues[i], fate);
	device->queue_count = 0;
	if (device->fd >= 0)
		close(device->fd);
	device->fd = -1;
}

static int start_queues(struct device *device, const struct frontend_config *config,
			struct fault *fault)
{
	char node[32];

	text_format(node, sizeof(node), "/dev/ublkc%u", device->info.dev_id);
	device->fd = open(node, O_RDWR | O_CLOEXEC);
	if (device->fd < 0)
		return fault_set(fault, FAULT_HOST,
				 "cannot open %s: %s; in a container, share the host's /dev", node,
				 strerror(errno));
	for (uint16_t i = 0; i < device->info.nr_hw_queues && i < QUEUES_MAX; i++) {
		struct ublk_queue_config queue = {
			.name = config->name,
			.volume = config->queues[i % config->queue_count],
			.device_fd = device->fd,
			.index = i,
			.depth = device->info.queue_depth,
		};
		int error = ublk_queue_start(&queue, &device->queues[i]);

		if (error)
			return refusal(fault, "serve", error);
		device->queue_count++;
	}
	return 0;
}

/* The kernel sends no more requests, and waits for an answer to each that it has sent. */
static int stop_disk(struct device *device)
{
	for (unsigned int i = 0; i < device->queue_count; i++)
		ublk_queue_expect_removal(device->queues[i]);

	int error = run(device, UBLK_CMD_STOP_DEV, IO_DRAIN_GRACE_MS);

	if (error != -ETIME)
		return error;
	for (unsigned int i = 0; i < device->queue_count; i++)
		ublk_queue_fail_requests(device->queues[i]);
	return run(device, UBLK_CMD_STOP_DEV, COMMAND_TIMEOUT_MS);
}

/* Once we have closed it, another program can remove the device and use its number again. */
static bool is_still_ours(const struct device *device)
{
	struct ublksrv_ctrl_dev_info info;

	return ublk_control_get_info(device->control, device->info.dev_id, &info) == 0 &&
	       info.ublksrv_flags == device->info.ublksrv_flags;
}

static void remove_device(struct device *device)
{
	int error = stop_disk(device);

	stop_queues(device, UBLK_RING_CLOSE);
	blockdev_let_in(&device->disk);
	if (!is_still_ours(device))
		return;
	/* A write that never got a buffer ends only now. */
	if (error == -ETIME)
		error = run(device, UBLK_CMD_STOP_DEV, COMMAND_TIMEOUT_MS);
	if (error)
		log_error(device->name, "cannot remove %s: %s", device->disk.node,
			  strerror(-error));
	run(device, UBLK_CMD_DEL_DEV, DELETE_TIMEOUT_MS);
}

static uint8_t shift_of(uint32_t power_of_two)
{
	return (uint8_t)__builtin_ctz(power_of_two);
}

static int describe_disk(struct device *device, const struct volume_info *info)
{
	uint32_t physical = MAX(info->physical_block_size, info->block_size);
	struct ublk_params parameters = { .types = UBLK_PARAM_TYPE_BASIC };

	parameters.basic = (struct ublk_param_basic){
		.attrs = (info->read_only ? UBLK_ATTR_READ_ONLY
					  : UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA) |
			 (info->rotational ? UBLK_ATTR_ROTATIONAL : 0),
		.logical_bs_shift = shift_of(info->block_size),
		.physical_bs_shift = shift_of(physical),
		.io_opt_shift = shift_of(physical),
		.io_min_shift = shift_of(physical),
		.max_sectors = device->info.max_io_buf_bytes >> SECTOR_SHIFT,
		.dev_sectors = info->size_bytes >> SECTOR_SHIFT,
	};
	if (!info->read_only) {
		parameters.types |= UBLK_PARAM_TYPE_DISCARD;
		parameters.discard = (struct ublk_param_discard){
			.discard_granularity = MAX(info->trim_granularity, physical),
			.max_discard_sectors = info->can_trim ? RANGE_SECTORS_MAX : 0,
			.max_write_zeroes_sectors = RANGE_SECTORS_MAX,
			.max_discard_segments = 1,
		};
	}
	return ublk_control_set_parameters(device->control, device->info.dev_id, &parameters);
}

/*
 * The kernel learns that a queue's server has gone from a tag that is idle, or else from a
 * request's timer. So one tag is kept idle, and the timer, which does nothing else, is short.
 *
 * Each setting waits for all I/O in flight, where no signal ends it, and others may be reading the
 * device already. Killed in that wait, we could neither exit nor be replaced; a child can just wait
 * for our successor.
 */
static void *tune(void *argument)
{
	const struct device *device = argument;
	char script[256], complaint[FAULT_TEXT_SIZE];

	text_format(script, sizeof(script),
		    "cd /sys/block/ublkb%u/queue && echo none > scheduler && echo %u > nr_requests "
		    "&& echo %u > io_timeout && echo %u > read_ahead_kb",
		    device->info.dev_id, QUEUE_DEPTH - 1, NOTICE_MS, READ_AHEAD_KIB);

	int status = program_run((char *[]){ "/bin/sh", "-c", script, NULL }, complaint);

	if (status)
		log_warning(device->name,
			    "cannot tune %s: %s; after a crash its I/O can pause for 30 s, unless "
			    "/sys is writable",
			    device->disk.node, status < 0 ? strerror(-status) : complaint);
	return NULL;
}

/*
 * Before Linux 6.18 the start waits for the partition table to be read. From then on it is the
 * settings that do, and they end only when the device is removed, if the target stays away.
 */
static int start_disk(struct device *device)
{
	struct timespec deadline;
	int error = run(device, UBLK_CMD_START_DEV, START_TIMEOUT_MS);

	if (!error)
		error = thread_start(&device->tuner, "ublk-tune", tune, device);
	if (error)
		return error;
	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec += START_TIMEOUT_MS / 1000;
	device->tuner_is_late =
		pthread_clockjoin_np(device->tuner, NULL, CLOCK_MONOTONIC, &deadline) != 0;
	return device->tuner_is_late ? -ETIME : 0;
}

static int bring_up(struct device *device, const struct frontend_config *config,
		    struct fault *fault)
{
	struct volume_info info = blockdev_lasting_info(config);
	int error = (device->info.flags & FEATURES) == FEATURES ? describe_disk(device, &info)
								: -EOPNOTSUPP;

	if (error)
		return refusal(fault, "set up", error);
	error = start_queues(device, config, fault);
	if (error)
		return error;
	error = start_disk(device);
	if (error == -ETIME)
		return fault_set(fault, FAULT_UNREACHABLE,
				 "the target did not answer while the kernel read the partition "
				 "table; attach again once it is back");
	if (error)
		return refusal_to_start(fault, "start", error);
	error = blockdev_publish(&device->disk, config, fault);
	if (!error && info.read_only != config->info.read_only)
		error = blockdev_mark_read_only(&device->disk, true, fault);
	return error;
}

static int create(struct device *device, const struct frontend_config *config, struct fault *fault)
{
	device->info = (struct ublksrv_ctrl_dev_info){
		.dev_id = CONTROL_ANY_DEVICE,
		.nr_hw_queues = (uint16_t)config->queue_count,
		.queue_depth = QUEUE_DEPTH,
		.max_io_buf_bytes =
			(uint32_t)MIN(config->info.max_request_bytes, REQUEST_BYTES_MAX),
		.flags = FEATURES | CONTROL_CAN_RESIZE,
		.ublksrv_flags = mark_of(config->identifier),
	};

	int error = ublk_control_add(device->control, &device->info);

	if (error)
		return refusal(fault, "make", error);
	blockdev_init(&device->disk, "ublkb", device->info.dev_id);
	error = bring_up(device, config, fault);
	if (error)
		remove_device(device);
	if (device->tuner_is_late)
		pthread_join(device->tuner, NULL);
	return error;
}

/* @path has "ublkb" or "ublkc" and a number in it. */
static bool is_ours(struct device *device, const char *path, uint64_t mark)
{
	const char *name = path ? strrchr(path, '/') : NULL;

	if (!name || strlen(name) <= strlen("/ublkb"))
		return false;

	uint32_t number = (uint32_t)strtoul(name + strlen("/ublkb"), NULL, 10);

	return ublk_control_get_info(device->control, number, &device->info) == 0 &&
	       device->info.ublksrv_flags == mark;
}

static bool find_left_device(struct device *device, const struct frontend_config *config)
{
	uint64_t mark = mark_of(config->identifier);
	bool found = is_ours(device, config->previous_path, mark);
	glob_t devices;

	if (!found) {
		glob("/sys/class/ublk-char/ublkc*", GLOB_NOSORT, NULL, &devices);
		for (size_t i = 0; i < devices.gl_pathc && !found; i++)
			found = is_ours(device, devices.gl_pathv[i], mark);
		globfree(&devices);
	}
	/* Its maker died before it had a disk. */
	if (found && device->info.state == UBLK_S_DEV_DEAD) {
		run(device, UBLK_CMD_DEL_DEV, DELETE_TIMEOUT_MS);
		return false;
	}
	return found;
}

static int take_over(struct device *device, const struct frontend_config *config,
		     struct fault *fault)
{
	uint64_t deadline_ns = deadline_in(COMMAND_TIMEOUT_MS);
	int error;

	blockdev_init(&device->disk, "ublkb", device->info.dev_id);
	while ((error = run(device, UBLK_CMD_START_USER_RECOVERY, COMMAND_TIMEOUT_MS)) == -EBUSY &&
	       monotonic_ns() < deadline_ns)
		usleep(POLL_US);
	/* EINVAL: an earlier process got this far, and died. */
	if (error && error != -EINVAL)
		return refusal(fault, "take over", error);
	error = start_queues(device, config, fault);
	if (error)
		return error;
	error = run(device, UBLK_CMD_END_USER_RECOVERY, COMMAND_TIMEOUT_MS);
	if (error)
		return refusal_to_start(fault, "take over", error);
	/* It may be mounted, so serving it comes before all else. */
	if (blockdev_publish(&device->disk, config, fault))
		log_warning(config->name, "%s", fault->text);
	return 0;
}

static void free_device(struct device *device, enum ublk_ring_fate fate)
{
	blockdev_let_in(&device->disk);
	stop_queues(device, fate);
	close(device->control);
	free(device);
}

static void device_stop(struct frontend *frontend, enum frontend_stopping how)
{
	struct device *device = container_of(frontend, struct device, frontend);

	if (how != FRONTEND_HAND_OVER)
		remove_device(device);
	free_device(device, UBLK_RING_CLOSE_AT_EXIT);
}

static int device_start(const struct frontend_config *config, struct frontend **frontend,
			struct fault *fault)
{
	int control = ublk_control_open(fault);

	if (control < 0)
		return control;

	struct device *device = malloc(sizeof(*device));

	if (!device) {
		close(control);
		return fault_out_of_memory(fault);
	}
	*device = (struct device){
		.frontend.ops = &frontend_ublk_device,
		.name = config->name,
		.disk.lock_out_fd = -1,
		.control = control,
		.fd = -1,
	};

	int error = config->resume && find_left_device(device, config)
			    ? take_over(device, config, fault)
			    : create(device, config, fault);

	if (error) {
		free_device(device, UBLK_RING_CLOSE);
		return error;
	}
	text_copy(device->frontend.path, sizeof(device->frontend.path), device->disk.node);
	*frontend = &device->frontend;
	return 0;
}

static int device_lock_out(struct frontend *frontend, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	/* Another program removed it. */
	if (blockdev_size_bytes(&device->disk) == 0)
		return 0;
	return blockdev_lock_out(&device->disk, fault);
}

static void device_let_in(struct frontend *frontend)
{
	blockdev_let_in(&container_of(frontend, struct device, frontend)->disk);
}

static int device_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *fault)
{
	struct device *device = container_of(frontend, struct device, frontend);

	if (blockdev_size_bytes(&device->disk) < size_bytes &&
	    (device->info.flags & CONTROL_CAN_RESIZE))
		ublk_control_resize(device->control, device->info.dev_id,
				    size_bytes >> SECTOR_SHIFT);
	if (blockdev_size_bytes(&device->disk) >= size_bytes)
		return 0;
	return fault_set(fault, FAULT_HOST,
			 "a ublk device cannot before Linux 6.16; detach and attach it again to "
			 "use the new space, or use --nbd, which can");
}

static int device_set_read_only(struct frontend *frontend, bool read_only, struct fault *fault)
{
	return blockdev_set_read_only(&container_of(frontend, struct device, frontend)->disk,
				      read_only, fault);
}

const struct frontend_ops frontend_ublk_device = {
	.start = device_start,
	.lock_out = device_lock_out,
	.let_in = device_let_in,
	.set_read_only = device_set_read_only,
	.resize = device_resize,
	.stop = device_stop,
};
