/*
 * Preloaded into iscsi-test-cu, to get round faults in the iSER transport of libiscsi 1.19 that
 * have nothing to do with the target. The tests, and the target's answers, are left as they are.
 */
#include <dlfcn.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#define COMMANDS_IN_FLIGHT 64

void *__libc_calloc(size_t count, size_t size);

/* It takes fresh memory to be zero, which that of a second connection is not. */
void *malloc(size_t size)
{
	return __libc_calloc(1, size);
}

/* It frees a connection without closing it, and leaves its thread to write there later. */
int iscsi_destroy_context(struct iscsi_context *iscsi)
{
	__typeof__(iscsi_destroy_context) *real = dlsym(RTLD_NEXT, __func__);

	iscsi_disconnect(iscsi);
	return real(iscsi);
}

/* Nor does it wait for that thread, which ends by itself once the connection is closed. */
int pthread_cancel(pthread_t th)
{
	__typeof__(pthread_cancel) *real = dlsym(RTLD_NEXT, __func__);
	struct timespec deadline = { .tv_sec = time(NULL) + 5 };

	if (!pthread_timedjoin_np(th, NULL, &deadline))
		return 0;
	real(th);
	return pthread_join(th, NULL);
}

/* It takes a quiet second for a broken connection, and later completes a call that has returned. */
int iscsi_service(struct iscsi_context *iscsi, int revents)
{
	__typeof__(iscsi_service) *real = dlsym(RTLD_NEXT, __func__);

	return revents ? real(iscsi, revents) : 0;
}

/* It sends at once, whatever the CmdSN window says and however few descriptors it has left. */
int iscsi_scsi_command_async(struct iscsi_context *iscsi, int lun, struct scsi_task *task,
			     iscsi_command_cb cb, struct iscsi_data *data, void *private_data)
{
	__typeof__(iscsi_scsi_command_async) *real = dlsym(RTLD_NEXT, __func__);

	while (iscsi_queue_length(iscsi) >= COMMANDS_IN_FLIGHT) {
		struct pollfd ready = { .fd = iscsi_get_fd(iscsi), .events = POLLIN };

		if (poll(&ready, 1, -1) < 0 || iscsi_service(iscsi, ready.revents))
			return -1;
	}
	return real(iscsi, lun, task, cb, data, private_data);
}

struct scsi_task *iscsi_scsi_command_sync(struct iscsi_context *iscsi, int lun,
					  struct scsi_task *task, struct iscsi_data *data)
{
	__typeof__(iscsi_scsi_command_sync) *real = dlsym(RTLD_NEXT, __func__);

	/* It will not send a command that has a direction and no data. */
	if (!task->expxferlen)
		task->xfer_dir = SCSI_XFER_NONE;
	task = real(iscsi, lun, task, data);
	/* It counts the whole buffer as received, whatever the residual says. */
	if (task && task->status == SCSI_STATUS_GOOD && task->datain.size == task->expxferlen &&
	    task->residual_status == SCSI_RESIDUAL_UNDERFLOW)
		task->datain.size -= (int)task->residual;
	return task;
}
