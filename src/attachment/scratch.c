/*
 * A snapshot's scratch space: nameless sparse files, in which a chunk has a fixed place, so that no
 * index is needed. Each has a thread, since a filesystem fills the holes of one file in turn.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "attachment/scratch.h"
#include "base/bytes.h"
#include "base/text.h"
#include "base/worker.h"

#define STRIPES 8U
/* Of what is free, unless told otherwise: other programs need that filesystem too. */
#define DEFAULT_PERCENT 90

struct stripe {
	struct scratch_space *space;
	int fd;
	_Atomic(struct scratch_job *) newest;
	sem_t has_work;
};

struct listener {
	struct loop_watch watch;
	void (*reap)(void *context);
	void *context;
};

struct scratch_space {
	struct scratch scratch;
	uint8_t *memory;
	uint64_t limit_bytes;
	_Atomic uint64_t used_bytes;
	atomic_int error;
	atomic_bool is_discarded;
	atomic_uint references; /* the owner's, and each thread's, which may never return */
	struct stripe stripes[STRIPES];
	struct listener listeners[QUEUES_MAX];
};

static void put(struct scratch_space *space)
{
	if (--space->references)
		return;
	for (unsigned int i = 0; i < QUEUES_MAX; i++)
		if (space->listeners[i].watch.fd >= 0)
			close(space->listeners[i].watch.fd);
	free(space->memory);
	free(space);
}

static int move(struct stripe *stripe, const struct scratch_job *job, unsigned int first,
		unsigned int count)
{
	struct scratch_space *space = stripe->space;
	size_t skipped = (size_t)first * SNAPSHOT_CHUNK_BYTES;
	size_t bytes = (size_t)count * SNAPSHOT_CHUNK_BYTES;
	off_t offset = (off_t)(job->window / STRIPES * SNAPSHOT_WINDOW_BYTES + skipped);
	uint8_t *data = job->data + skipped;

	if (job->is_write &&
	    atomic_fetch_add(&space->used_bytes, bytes) + bytes > space->limit_bytes) {
		space->used_bytes -= bytes;
		return SCRATCH_OVER_LIMIT;
	}

	ssize_t moved = job->is_write ? pwrite(stripe->fd, data, bytes, offset)
				      : pread(stripe->fd, data, bytes, offset);

	if (moved < 0)
		return -errno;
	if (job->is_write)
		return (size_t)moved == bytes ? 0 : -ENOSPC;
	memset(data + moved, 0, bytes - (size_t)moved);
	return 0;
}

/* A chunk of zeros is left as the hole that it is. */
static int perform(struct stripe *stripe, const struct scratch_job *job)
{
	unsigned int run = 0;
	int error = 0;

	for (unsigned int chunk = 0; !error && chunk <= SNAPSHOT_WINDOW_CHUNKS; chunk++) {
		if (job->chunks >> chunk & 1 &&
		    !(job->is_write &&
		      is_all_zeros(job->data + (size_t)chunk * SNAPSHOT_CHUNK_BYTES,
				   SNAPSHOT_CHUNK_BYTES))) {
			run++;
			continue;
		}
		error = run ? move(stripe, job, chunk - run, run) : 0;
		run = 0;
	}
	return error;
}

static struct scratch_job *take_in_order(struct stripe *stripe)
{
	struct scratch_job *newest = atomic_exchange(&stripe->newest, NULL), *oldest = NULL;

	while (newest) {
		struct scratch_job *job = newest;

		newest = job->next;
		job->next = oldest;
		oldest = job;
	}
	return oldest;
}

static void *run_stripe(void *argument)
{
	struct stripe *stripe = argument;
	struct scratch_space *space = stripe->space;

	while (!space->is_discarded) {
		sem_wait(&stripe->has_work);
		for (struct scratch_job *job = take_in_order(stripe), *next; job; job = next) {
			int fd = space->listeners[job->lane].watch.fd, none = 0;

			next = job->next;
			if (!space->error)
				atomic_compare_exchange_strong(&space->error, &none,
							       perform(stripe, job));
			job->result = space->error;
			eventfd_write(fd, 1);
		}
	}
	close(stripe->fd);
	put(space);
	return NULL;
}

static struct scratch_space *space_of(struct scratch *scratch)
{
	return container_of(scratch, struct scratch_space, scratch);
}

static void submit(struct scratch *scratch, struct scratch_job *job)
{
	struct stripe *stripe = &space_of(scratch)->stripes[job->window % STRIPES];
	struct scratch_job *before = stripe->newest;

	do
		job->next = before;
	while (!atomic_compare_exchange_weak(&stripe->newest, &before, job));
	if (!before)
		sem_post(&stripe->has_work);
}

static void on_jobs_ended(struct loop_watch *watch, uint32_t events)
{
	struct listener *listener = container_of(watch, struct listener, watch);

	listener->reap(listener->context);
}

/* Edge-triggered, so that the count need never be read. */
static int listen_on(struct scratch *scratch, unsigned int lane, struct worker *worker,
		     void (*reap)(void *context), void *context)
{
	struct listener *listener = &space_of(scratch)->listeners[lane];

	if (!reap) {
		loop_watch_remove(worker_loop(worker), &listener->watch);
		return 0;
	}
	*listener = (struct listener){
		{ .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .ready = on_jobs_ended },
		reap,
		context,
	};
	if (listener->watch.fd < 0)
		return -errno;
	return loop_watch_add(worker_loop(worker), &listener->watch, EPOLLIN | EPOLLET);
}

static int open_stripe(struct stripe *stripe, const char *directory, bool is_memory)
{
	char path[PATH_MAX];

	if (!text_format(path, sizeof(path), "%s/.iser-attach-XXXXXX", directory))
		return -ENAMETOOLONG;
	stripe->fd = mkostemp(path, O_CLOEXEC);
	if (stripe->fd < 0)
		return -errno;

	int error =
		unlink(path) || (!is_memory && fcntl(stripe->fd, F_SETFL, O_DIRECT)) ? -errno : 0;

	sem_init(&stripe->has_work, 0, 0);
	stripe->space->references++;
	if (!error)
		error = thread_start_detached("scratch", run_stripe, stripe);
	if (error) {
		stripe->space->references--;
		close(stripe->fd);
	}
	return error;
}

static struct scratch_space *space_new(void)
{
	struct scratch_space *space = calloc(1, sizeof(*space));
	size_t bytes = ARRAY_LENGTH(space->scratch.jobs) * SNAPSHOT_WINDOW_BYTES;
	uint8_t *memory = space ? aligned_alloc(SNAPSHOT_WINDOW_BYTES, bytes) : NULL;

	if (!memory) {
		free(space);
		return NULL;
	}
	explicit_bzero(memory, bytes);
	space->memory = memory;
	space->references = 1;
	space->scratch.submit = submit;
	space->scratch.listen = listen_on;
	for (size_t i = 0; i < ARRAY_LENGTH(space->scratch.jobs); i++)
		space->scratch.jobs[i].data = memory + i * SNAPSHOT_WINDOW_BYTES;
	for (unsigned int i = 0; i < QUEUES_MAX; i++)
		space->listeners[i].watch.fd = -1;
	return space;
}

int scratch_space_open(const char *directory, uint64_t limit_bytes, struct scratch_space **result,
		       struct fault *fault)
{
	struct scratch_space *space = space_new();
	struct statfs filesystem = { 0 };
	int error = statfs(directory, &filesystem) ? -errno : 0;

	if (!space)
		return fault_out_of_memory(fault);
	space->limit_bytes = limit_bytes ? limit_bytes
					 : filesystem.f_bavail * (uint64_t)filesystem.f_bsize /
						   100 * DEFAULT_PERCENT;
	for (unsigned int i = 0; !error && i < STRIPES; i++) {
		space->stripes[i].space = space;
		error = open_stripe(&space->stripes[i], directory,
				    filesystem.f_type == TMPFS_MAGIC);
	}
	if (!error) {
		*result = space;
		return 0;
	}
	scratch_space_close(space);
	return fault_set(
		fault, FAULT_USAGE,
		"cannot use %s for scratch space: %s; give a writable directory on a local "
		"filesystem",
		directory, error == -EINVAL ? "it has no direct I/O" : strerror(-error));
}

struct scratch *scratch_space_jobs(struct scratch_space *space)
{
	return &space->scratch;
}

struct scratch_use scratch_space_use(const struct scratch_space *space)
{
	return (struct scratch_use){ space->is_discarded ? 0 : space->used_bytes,
				     space->limit_bytes, space->error };
}

void scratch_space_discard(struct scratch_space *space)
{
	if (atomic_exchange(&space->is_discarded, true))
		return;
	for (unsigned int i = 0; i < STRIPES && space->stripes[i].space; i++)
		sem_post(&space->stripes[i].has_work);
}

void scratch_space_close(struct scratch_space *space)
{
	scratch_space_discard(space);
	put(space);
}
