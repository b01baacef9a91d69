/* Snapshots on scratch space that dawdles, fails or hangs. Each must show its instant. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "pool/pool.h"
#include "storm.h"
#include "volume/snapshot.h"

#define DISK_BYTES (DISK_BLOCKS * BLOCK_BYTES)
#define READS 3

enum scratch_health { SCRATCH_WELL, SCRATCH_FAILS, SCRATCH_HANGS };

struct view_read {
	struct io_request io;
	struct io_extent extents[2];
	struct trial *trial;
	bool is_busy;
};

struct trial {
	struct scratch scratch;
	uint8_t memory[SCRATCH_SAVING_JOBS + SCRATCH_READING_JOBS][DISK_BYTES];
	uint8_t stored[DISK_BYTES];
	struct scratch_job *oldest, *newest;
	struct timer job_timer;
	enum scratch_health health;
	unsigned int good_jobs; /* before its health shows */
	void (*reap)(void *context);
	void *lanes[USER_QUEUES_MAX];

	struct user *user;
	struct volume_snapshot snapshot;
	uint32_t instant[DISK_GRAINS];
	struct io_client client;
	struct view_read reads[READS];
	bool is_drained;
};

static void on_job_due(struct timer *timer)
{
	struct trial *trial = container_of(timer, struct trial, job_timer);
	struct scratch_job *job = trial->oldest;
	bool is_sick = trial->health != SCRATCH_WELL && !trial->good_jobs;

	if (is_sick && trial->health == SCRATCH_HANGS)
		return;
	trial->good_jobs -= trial->good_jobs > 0;
	trial->oldest = job->next;
	if (trial->oldest)
		timer_start(&world.scheduler, timer, world_random(30));
	for_each_link(chunk, is_sick ? 0 : job->chunks) {
		size_t at = (size_t)chunk * SNAPSHOT_CHUNK_BYTES;

		memcpy((job->is_write ? trial->stored : job->data) + at,
		       (job->is_write ? job->data : trial->stored) + at, SNAPSHOT_CHUNK_BYTES);
	}
	tallies[TALLY_SAVED_CHUNKS] += job->is_write;
	job->result = is_sick ? -EIO : 0;
	if (trial->lanes[job->lane])
		trial->reap(trial->lanes[job->lane]);
}

static void submit_job(struct scratch *scratch, struct scratch_job *job)
{
	struct trial *trial = container_of(scratch, struct trial, scratch);

	job->next = NULL;
	if (!trial->oldest)
		timer_start(&world.scheduler, &trial->job_timer, world_random(30));
	*(trial->oldest ? &trial->newest->next : &trial->oldest) = job;
	trial->newest = job;
}

static int listen_to_jobs(struct scratch *scratch, unsigned int lane, struct worker *worker,
			  void (*reap)(void *context), void *context)
{
	struct trial *trial = container_of(scratch, struct trial, scratch);

	trial->reap = reap ? reap : trial->reap;
	trial->lanes[lane] = context;
	return 0;
}

static void judge_grain(const struct trial *trial, uint32_t index, uint32_t number)
{
	if (number != trial->instant[index])
		world_violation(
			"snapshot: grain %u of LUN %u has write %u, and had %u at the instant",
			index, trial->user->lun, number, trial->instant[index]);
}

static void judge(const struct trial *trial, const struct io_request *io)
{
	const struct disk *disk = &disks[trial->user->lun];
	uint64_t offset = io->offset;

	for (; io->op == IO_READ && offset < io->offset + io->length; offset += GRAIN_BYTES)
		judge_grain(trial, (uint32_t)(offset / GRAIN_BYTES),
			    grain_number(disk, (uint8_t *)io->buffer + (offset - io->offset),
					 (uint32_t)(offset / GRAIN_BYTES), "a snapshot"));
	for (uint32_t i = 0; i < io->extent_count; i++)
		for (uint64_t end = offset + io->extents[i].length; offset < end;
		     offset += GRAIN_BYTES)
			if (io->extents[i].is_hole)
				judge_grain(trial, (uint32_t)(offset / GRAIN_BYTES), 0);
	tallies[TALLY_SNAPSHOT_READS]++;
}

static void on_read_done(struct io_request *io)
{
	struct view_read *read = container_of(io, struct view_read, io);
	const struct user *user = read->trial->user;
	bool is_judged = !user->process->is_dead && !disks[user->lun].is_in_disorder;

	world_trace("LUN %u: op %d of its snapshot ends with %d", user->lun, io->op, io->error);
	if (is_judged && !io->error)
		judge(read->trial, io);
	if (is_judged && io->error && read->trial->health == SCRATCH_WELL &&
	    !read->trial->client.drained && user->options.no_path_timeout_ms == WAIT_FOREVER)
		world_violation("snapshot: a read fails for no reason");
	if (io->buffer && network_exposes(io->buffer, io->length))
		world_violation("a buffer came back within the target's reach");
	io_release(io);
	read->is_busy = false;
}

static void submit_read(struct io_request *io)
{
	io_submit(io->client, io);
}

static void start_read(struct trial *trial, struct view_read *read)
{
	uint32_t first = world_random(DISK_BLOCKS);

	read->trial = trial;
	read->is_busy = true;
	read->io = (struct io_request){
		.op = one_in(4) ? IO_MAP : IO_READ,
		.offset = (uint64_t)first * BLOCK_BYTES,
		.length = (uint64_t)(1 + world_random(DISK_BLOCKS - first)) * BLOCK_BYTES,
		.extents = read->extents,
		.extent_capacity = ARRAY_LENGTH(read->extents),
		.ready = submit_read,
		.done = on_read_done,
	};
	if (read->io.op == IO_MAP || io_prepare(&trial->client, &read->io, read->io.length))
		io_submit(&trial->client, &read->io);
}

static void on_drained(struct io_client *client)
{
	container_of(client, struct trial, client)->is_drained = true;
}

static void use_snapshot(struct trial *trial)
{
	const struct disk *disk = &disks[trial->user->lun];

	/* No time has passed since the instant. */
	memcpy(trial->instant, disk->cached, sizeof(trial->instant));
	world_trace("LUN %u has a snapshot, with scratch of health %d", trial->user->lun,
		    trial->health);
	io_client_open(&trial->client, trial->snapshot.view.io, SIZE_MAX);
	for (unsigned int rounds = 2 + world_random(20); rounds > 0; rounds--) {
		struct view_read *read = &trial->reads[world_random(READS)];

		if (!read->is_busy)
			start_read(trial, read);
		if (!trial->user->process->is_dead)
			load_add(trial->user, world_random(3));
		world_pause(world_random(one_in(4) ? 2000 : 10));
	}
	io_drain(&trial->client, IO_DRAIN_GRACE_MS, on_drained);
	world_wait_until(trial->is_drained, "a snapshot's reads");
	io_client_close(&trial->client);
}

void snapshots_try(struct user *user)
{
	struct trial *trial = world_allocate(sizeof(*trial));
	struct fault fault;

	trial->user = user;
	trial->scratch.submit = submit_job;
	trial->scratch.listen = listen_to_jobs;
	trial->job_timer.expired = on_job_due;
	trial->health = one_in(4) ? SCRATCH_FAILS + one_in(2) : SCRATCH_WELL;
	trial->good_jobs = world_random(6);
	for (size_t i = 0; i < ARRAY_LENGTH(trial->scratch.jobs); i++)
		trial->scratch.jobs[i].data = trial->memory[i];
	if (!volume_snapshot_prepare(&trial->snapshot, user->volume, &trial->scratch, &fault)) {
		if (one_in(2))
			faults_sow_doubt(user);
		load_add(user, world_random(USER_DEPTH));
		if (!volume_snapshot_take(&trial->snapshot, 8000, &fault))
			use_snapshot(trial);
		volume_snapshot_end(&trial->snapshot);
	}
	timer_stop(&trial->job_timer);
	free(trial);
}
