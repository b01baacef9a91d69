/* One volume, mounted as one regular file. Once it is serving, only its worker touches it. */
#pragma once

#include <fuse_lowlevel.h>
#include <time.h>

#include "file_times.h"
#include "frontend.h"
#include "mountpoint.h"
#include "read_ahead.h"

#define FILE_REQUESTS 160
/* The rest of the requests are left for stat() and the like. */
#define FILE_BACKGROUND_REQUESTS 128

/* A message from the kernel that waits for the volume. */
struct file_request {
	struct io_request io;
	struct lun_file *file;
	struct list node;
	union {
		struct { /* reads and writes, which libfuse never sees */
			uint64_t unique;
			struct read_ahead_reader wanted;
		};
		struct {
			fuse_req_t call;
			bool seeking_hole;
			unsigned int rounds;
			struct io_extent extents[2];
		};
	};
};

struct lun_file {
	struct frontend frontend;
	struct mountpoint mountpoint;
	const char *name;
	struct worker *worker;
	struct io_queue *queue;
	struct io_client client;
	struct fuse_session *session;
	uid_t owner;
	gid_t group;
	mode_t mode;
	struct file_times times;
	bool is_locked_out;

	struct loop_watch watch;
	bool watched;
	uint32_t transfer_bytes; /* the longest read or write that the kernel may send */
	size_t message_bytes;	 /* a buffer that suits any message */
	struct list spare_requests;
	struct read_ahead read_ahead;
	struct worker_job *draining;
	struct file_request requests[FILE_REQUESTS];
};

static inline uint64_t wall_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

extern const struct fuse_lowlevel_ops lun_file_operations;

/* -ENOBUFS if the queue has too little memory for a request of one page. */
int channel_start(struct lun_file *file);
/* Takes no more messages, and finishes @job once no request is left. */
void channel_drain(struct lun_file *file, struct worker_job *job);

/* Zeroed. One is always spare while a message is being handled. */
struct file_request *file_request_get(struct lun_file *file);
void file_request_put(struct file_request *request);

/* The positive errno that a program should see for the outcome of @request. */
int file_request_errno(const struct file_request *request);
