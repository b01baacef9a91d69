/* The life of a FUSE file: mounting it, keeping users out, growing it and taking it away. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "blockdev/holders.h"
#include "lun_file.h"

/* The kernel tells us of a close() some time after it has returned. */
#define CLOSE_WAIT_ROUNDS 20
#define CLOSE_WAIT_US 10000

struct file_call {
	struct lun_file *file;
	int error;
};

static struct lun_file *file_of(struct frontend *frontend)
{
	return container_of(frontend, struct lun_file, frontend);
}

static void choose_access(struct lun_file *file, const struct frontend_config *config)
{
	bool has_group = config->group != FRONTEND_DEFAULT_GROUP;

	file->owner = config->owner == FRONTEND_DEFAULT_OWNER ? geteuid() : config->owner;
	file->group = has_group ? config->group : getegid();
	if (config->mode != FRONTEND_DEFAULT_MODE)
		file->mode = config->mode & ACCESSPERMS;
	else
		file->mode = has_group ? 0660 : 0600;
	/* Only root can remount. Opening it for writing is refused in any case. */
	file->mountpoint.read_only =
		config->info.read_only && (!config->may_become_writable || geteuid() == 0);
	file->mountpoint.allow_others = file->owner != geteuid() || (file->mode & 0077);
}

/* On success the session owns @device. */
static int open_session(struct lun_file *file, int device, struct fault *fault)
{
	char *words[] = { "iser-attach", NULL };
	struct fuse_args arguments = FUSE_ARGS_INIT(1, words);
	char device_path[32];

	file->session = fuse_session_new(&arguments, &lun_file_operations,
					 sizeof(lun_file_operations), file);
	fuse_opt_free_args(&arguments);
	if (!file->session)
		return fault_out_of_memory(fault);
	/* This spelling tells libfuse that the mount is already made. */
	text_format(device_path, sizeof(device_path), "/dev/fd/%d", device);
	if (fuse_session_mount(file->session, device_path) == 0)
		return 0;
	fuse_session_destroy(file->session);
	return fault_set(fault, FAULT_HOST, "libfuse refused the mount; it must be 3.3 or later");
}

static void start_on_worker(void *argument)
{
	struct file_call *call = argument;

	call->error = channel_start(call->file);
}

static int serve(struct lun_file *file, int device, struct fault *fault)
{
	struct file_call call = { file, open_session(file, device, fault) };

	if (call.error) {
		close(device);
		return call.error;
	}
	worker_call(file->worker, start_on_worker, &call);
	if (!call.error)
		return 0;
	fuse_session_destroy(file->session);
	if (call.error == -ENOBUFS)
		return fault_set(
			fault, FAULT_HOST,
			"there is too little locked memory for a FUSE file with this host's "
			"pages of %d KiB; raise `ulimit -l` or LimitMEMLOCK",
			getpagesize() / 1024);
	return fault_set(fault, FAULT_HOST, "cannot watch /dev/fuse: %s", strerror(-call.error));
}

static void remove_mount(struct lun_file *file, bool keeps_placeholder)
{
	struct fault fault;

	if (mountpoint_remove(&file->mountpoint, keeps_placeholder, &fault) < 0)
		log_warning(file->name, "%s", fault.text);
}

static int file_start(const struct frontend_config *config, struct frontend **frontend,
		      struct fault *fault)
{
	struct lun_file *file = calloc(1, sizeof(*file));
	size_t length = strlen(config->location);
	int result;

	if (!file)
		return fault_out_of_memory(fault);
	file->frontend.ops = &frontend_fuse_file;
	file->name = config->name;
	file->worker = config->queues[0].worker;
	file->queue = config->queues[0].io;
	choose_access(file, config);
	while (length && config->location[length - 1] == '/')
		length--;
	if (text_format(file->frontend.path, sizeof(file->frontend.path), "%.*s/%s", (int)length,
			config->location, config->name))
		result = mountpoint_mount(&file->mountpoint, config->location, config->name, fault);
	else
		result = fault_set(fault, FAULT_USAGE, "the --fuse directory's path is too long");
	if (result >= 0) {
		result = serve(file, result, fault);
		if (result < 0)
			remove_mount(file, false);
	}
	if (result < 0) {
		free(file);
		return result;
	}
	*frontend = &file->frontend;
	return 0;
}

static void lock_out_on_worker(void *argument)
{
	struct file_call *call = argument;
	struct lun_file *file = call->file;

	/* The files of an aborted mount are never released, and can do no more I/O. */
	file->is_locked_out = file->times.open_count == 0 || !file->watched;
	call->error = file->is_locked_out ? 0 : -EBUSY;
}

static int name_holder(const struct lun_file *file, struct fault *fault)
{
	char holder[HOLDER_TEXT_SIZE] = "the kernel, or a process that we cannot see";
	struct statx status;
	pid_t process = 0;

	if (statx(AT_FDCWD, file->frontend.path, AT_STATX_DONT_SYNC, STATX_INO, &status) == 0)
		process = holder_find_file_opener(
			makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino);
	if (process > 0)
		holder_describe_process(process, holder);
	return fault_set(fault, FAULT_IN_USE, "%s is open in %s; close it first",
			 file->frontend.path, holder);
}

static int file_lock_out(struct frontend *frontend, struct fault *fault)
{
	struct file_call call = { .file = file_of(frontend) };

	for (int round = 0; round < CLOSE_WAIT_ROUNDS; round++) {
		worker_call(call.file->worker, lock_out_on_worker, &call);
		if (!call.error)
			return 0;
		usleep(CLOSE_WAIT_US);
	}
	return name_holder(call.file, fault);
}

static void let_in_on_worker(void *argument)
{
	((struct lun_file *)argument)->is_locked_out = false;
}

static void file_let_in(struct frontend *frontend)
{
	worker_call(file_of(frontend)->worker, let_in_on_worker, file_of(frontend));
}

/*
 * stat() and open() always ask us, but asynchronous reads of a file that is already open stop at
 * the size that the kernel last heard of. Storing a last byte moves that. Nobody will read
 * the byte: the kernel does not trust a page that was not stored from its start.
 */
static int file_resize(struct frontend *frontend, uint64_t size_bytes, struct fault *fault)
{
	uint8_t byte = 0;
	struct fuse_bufvec last = { .count = 1, .buf = { { .mem = &byte, .size = 1 } } };
	int error = fuse_lowlevel_notify_store(file_of(frontend)->session, FUSE_ROOT_ID,
					       (off_t)size_bytes - 1, &last, 0);

	/* Before the kernel's first message there is no open file to tell. */
	if (error == 0 || error == -ENOTCONN || error == -ENOSYS)
		return 0;
	return fault_set(fault, FAULT_IO, "cannot tell the kernel that %s grew: %s; open it again",
			 frontend->path, strerror(-error));
}

static int file_set_read_only(struct frontend *frontend, bool read_only, struct fault *fault)
{
	struct mountpoint *point = &file_of(frontend)->mountpoint;

	return point->read_only && !read_only ? mountpoint_make_writable(point, fault) : 0;
}

static void drain_on_worker(struct worker_job *job, void *argument)
{
	channel_drain(argument, job);
}

/* Closing the device aborts the mount, which fails whatever we have not answered. */
static void close_on_worker(void *argument)
{
	fuse_session_destroy(((struct lun_file *)argument)->session);
}

static void file_stop(struct frontend *frontend, enum frontend_stopping how)
{
	struct lun_file *file = file_of(frontend);

	worker_await(file->worker, drain_on_worker, file);
	worker_call(file->worker, close_on_worker, file);
	/* Until the next process replaces it, a dead mount gives every program a plain error. */
	if (how != FRONTEND_HAND_OVER)
		remove_mount(file, how == FRONTEND_REPLACE);
	free(file);
}

const struct frontend_ops frontend_fuse_file = {
	.start = file_start,
	.lock_out = file_lock_out,
	.let_in = file_let_in,
	.set_read_only = file_set_read_only,
	.resize = file_resize,
	.stop = file_stop,
	.tidy = mountpoint_tidy,
};
