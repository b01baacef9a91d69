/* Each signal is a poll that ends at once. The C library has no wrappers for these calls. */
#include "signaller.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define REAP_BATCH 64U

int signaller_init(struct signaller *signaller, int ready_fd, struct fault *fault)
{
	*signaller = (struct signaller){ .ready_fd = ready_fd };
	if (syscall(SYS_io_setup, REAP_BATCH, &signaller->context))
		return fault_set(fault, FAULT_HOST,
				 "cannot make an AIO context: %s; raise the sysctl fs.aio-max-nr",
				 strerror(errno));
	return 0;
}

void signaller_fini(struct signaller *signaller)
{
	if (signaller->context)
		syscall(SYS_io_destroy, signaller->context);
}

static void reap(struct signaller *signaller)
{
	struct io_event events[REAP_BATCH];
	long count = syscall(SYS_io_getevents, signaller->context, 0L, (long)REAP_BATCH, events,
			     &(struct timespec){ 0 });

	signaller->unreaped -= count > 0 ? (unsigned int)count : 0;
}

bool signaller_signal(struct signaller *signaller, int fd)
{
	struct iocb request = {
		.aio_lio_opcode = IOCB_CMD_POLL,
		.aio_fildes = (uint32_t)signaller->ready_fd,
		.aio_buf = POLLOUT,
		.aio_flags = IOCB_FLAG_RESFD,
		.aio_resfd = (uint32_t)fd,
	};

	if (syscall(SYS_io_submit, signaller->context, 1L, (struct iocb *[]){ &request }) != 1)
		return false;
	if (++signaller->unreaped >= REAP_BATCH)
		reap(signaller);
	return true;
}
