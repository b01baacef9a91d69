/* Making an open volume read-only or writable, and taking or giving up its reservation. */
#include <errno.h>

#include "base/log.h"
#include "volume_private.h"

#define STEP_TIMEOUT_MS 10000
/* A change of paths or connections just before may have left a login under way. */
#define PATH_PATIENCE_MS 3000

static bool set_access(struct io_queue *queue, int access)
{
	queue_set_access(queue, (enum queue_access)access);
	return true;
}

static bool set_wish(struct io_queue *queue, int wish)
{
	queue_set_wish(queue, (enum reservation_wish)wish);
	return true;
}

static bool set_paused(struct io_queue *queue, int is_paused)
{
	queue_pause(queue, is_paused);
	return true;
}

static bool is_still(struct io_queue *queue, int unused)
{
	return queue_is_still(queue);
}

static bool has_written_all(struct io_queue *queue, int unused)
{
	return queue_has_written_all(queue);
}

static bool is_writable(struct io_queue *queue, int unused)
{
	return !queue_is_write_protected(queue);
}

static int save(struct volume *volume, struct fault *fault)
{
	return volume->hooks.save ? volume->hooks.save(volume->hooks.context, fault) : 0;
}

static int check_state(struct volume *volume, struct volume_status *status, struct fault *fault)
{
	uint64_t deadline_ns = monotonic_ns() + PATH_PATIENCE_MS * NS_PER_MS;

	do
		volume_get_status(volume, status);
	while (status->state == VOLUME_WAITING && volume_pause_before(deadline_ns));
	if (volume->shared.is_evicted)
		return fault_set(fault, FAULT_IN_USE,
				 "it has lost its reservation, and what this host has cached of it "
				 "is stale; detach it");
	if (status->state <= VOLUME_DEGRADED)
		return 0;
	fault_set(fault, FAULT_IO, "this needs a path that works");
	return volume_explain(volume, fault);
}

/*
 * Sessions register one by one, and the target turns away a write from any that has not, so I/O
 * waits until all is done. A crash from here on leaves a volume that keeps whatever it finds.
 */
static int begin_reservation_change(struct volume *volume, enum reservation_wish meanwhile,
				    struct fault *fault)
{
	bool was_changing = volume->reservation_is_changing;

	volume->reservation_is_changing = true;

	int error = save(volume, fault);

	volume_each_queue(volume, set_paused, !error);
	if (!error && !volume_await_queues(volume, is_still, STEP_TIMEOUT_MS)) {
		fault_set(fault, FAULT_IO, "I/O is still at the target, or a write is in doubt");
		error = volume_explain(volume, fault);
	}
	if (!error && volume->shared.is_evicted)
		error = fault_set(fault, FAULT_IN_USE, "it has lost its reservation; detach it");
	if (error) {
		volume->reservation_is_changing = was_changing;
		volume_each_queue(volume, set_paused, false);
		return error;
	}
	volume_each_queue(volume, set_wish, (int)meanwhile);
	volume_await_examinations(volume);
	return 0;
}

/* With RESERVE_IF_OURS nobody knows how it went, and the examinations find that out. */
static void end_reservation_change(struct volume *volume, enum reservation_wish wish)
{
	volume->reservation_is_changing = wish == RESERVE_IF_OURS;
	volume_each_queue(volume, set_wish, (int)wish);
	volume_await_examinations(volume);
	volume_each_queue(volume, set_paused, false);
}

static int reserve(struct volume *volume, enum reservation_wish wish, struct fault *fault)
{
	int error = begin_reservation_change(volume, RESERVE_IF_OURS, fault);

	if (error)
		return error;
	/* One that could write was cut off when the LUN fell vacant, and its caches are stale. */
	error = reservations_acquire(volume, volume->info.read_only, fault);

	bool is_certain = !error || error == -EOPNOTSUPP || fault->kind == FAULT_IN_USE;

	end_reservation_change(volume, !error	    ? RESERVE_ALWAYS
				       : is_certain ? RESERVE_NEVER
						    : RESERVE_IF_OURS);
	return error == -EOPNOTSUPP && wish == RESERVE_IF_SUPPORTED ? 0 : error;
}

static bool examine_again(struct io_queue *queue, int unused)
{
	queue_examine_again(queue);
	return true;
}

void volume_confirm_reservation(struct volume *volume)
{
	struct volume_status status;

	volume_get_status(volume, &status);
	if (status.reservation != RESERVATION_HELD || status.state > VOLUME_DEGRADED)
		return;
	volume_each_queue(volume, examine_again, 0);
	volume_await_examinations(volume);
}

static int give_up_reservation(struct volume *volume,
			       int (*give_up)(struct volume *volume, struct fault *fault),
			       struct fault *fault)
{
	bool was_settled = !volume->reservation_is_changing;
	struct reservation_report report;

	volume_confirm_reservation(volume);

	int error = begin_reservation_change(volume, RESERVE_NEVER, fault);

	if (error)
		return error;
	/* An eviction while I/O was coming to rest must not pass for our own letting go. */
	if (was_settled && !volume_read_reservation(volume, STEP_TIMEOUT_MS, &report, fault) &&
	    report.is_held && report.holder.key != volume->shared.reservation_key) {
		end_reservation_change(volume, RESERVE_ALWAYS);
		return fault_set(fault, FAULT_IN_USE, "it has lost its reservation; detach it");
	}
	error = give_up(volume, fault);
	end_reservation_change(volume, error ? RESERVE_IF_OURS : RESERVE_NEVER);
	return error;
}

/* The first flush shows that the second is likely to work, before any write has been refused. */
static int stop_writing(struct volume *volume, struct fault *fault)
{
	int error = volume_write_back(volume, STEP_TIMEOUT_MS, fault);

	if (error)
		return error;
	volume_each_queue(volume, set_access, QUEUE_FINISHING);
	if (volume_await_queues(volume, has_written_all, STEP_TIMEOUT_MS)) {
		error = volume_write_back(volume, STEP_TIMEOUT_MS, fault);
	} else {
		fault_set(fault, FAULT_IO, "writes are still waiting for the target");
		error = volume_explain(volume, fault);
	}
	volume_each_queue(volume, set_access, error ? QUEUE_WRITABLE : QUEUE_READ_ONLY);
	if (error)
		return error;
	volume->info.read_only = true;
	claim_stop_writing(&volume->claim, CLAIM_CLEAN);
	return 0;
}

static int start_writing(struct volume *volume, struct fault *fault)
{
	uint8_t proved = volume->shared.proved_paths;
	int error =
		volume_become_writer(volume, monotonic_ns() + STEP_TIMEOUT_MS * NS_PER_MS, fault);

	if (error)
		return error;
	/* A reader believes a path that shows the same data, as a clone's would. */
	volume->shared.proved_paths = proved & (uint8_t)-proved;
	volume_each_queue(volume, set_access, QUEUE_WRITABLE);
	volume->info.read_only = false;
	return 0;
}

static int check_writable(struct volume *volume, struct fault *fault)
{
	volume_each_queue(volume, examine_again, 0);
	volume_await_examinations(volume);
	if (volume_each_queue(volume, is_writable, 0))
		return 0;
	return fault_set(fault, FAULT_IO,
			 "the LUN is write-protected; make it writable on the target");
}

/* In the order that leaves no write unfenced: the claim, then the reservation, then writing. */
static int gain_access(struct volume *volume, enum reservation_wish wish, bool is_held,
		       bool starts_writing, struct fault *fault)
{
	bool reserves = wish != RESERVE_NEVER && (!is_held || volume->reservation_is_changing);
	int error = starts_writing ? check_writable(volume, fault) : 0;
	struct fault ignored;

	if (!error && (starts_writing || reserves) && !volume->claim.key_count)
		error = volume->take_key(volume, fault);
	if (!error && reserves)
		error = reserve(volume, wish, fault);
	else if (!error && starts_writing && !is_held)
		error = reservations_check_free(volume, fault);
	if (error || !starts_writing)
		return error;
	error = start_writing(volume, fault);
	if (error && reserves && !is_held)
		give_up_reservation(volume, reservations_release, &ignored);
	return error;
}

int volume_set_access(struct volume *volume, const struct access_options *access,
		      struct fault *fault)
{
	struct access_options before = access_options_of(&volume->options);
	struct volume_status status;
	struct fault cause;
	int error = check_state(volume, &status, fault);

	if (error)
		return error;

	enum reservation_wish wish = reservation_wish_of(access);
	bool is_held = status.reservation == RESERVATION_HELD;

	volume->wanted_access = *access;
	error = gain_access(volume, wish, is_held, before.read_only && !access->read_only, fault);
	if (!error && access->read_only && !volume->info.read_only)
		error = stop_writing(volume, fault);
	if (!error && wish == RESERVE_NEVER && (is_held || volume->reservation_is_changing)) {
		error = give_up_reservation(volume, reservations_release, fault);
		if (error && !before.read_only && access->read_only &&
		    start_writing(volume, &cause))
			before.read_only = true;
	}
	access_options_apply(error ? &before : access, &volume->options);
	volume->wanted_access = access_options_of(&volume->options);
	if (volume->options.read_only && !volume->options.exclusive)
		claim_unlock(&volume->claim);
	if (save(volume, &cause))
		log_error(volume->name, "the next daemon will not know of this change: %s",
			  cause.text);
	return error;
}

int volume_vacate(struct volume *volume, struct fault *fault)
{
	struct volume_status status;
	int error = check_state(volume, &status, fault);

	if (!error && status.reservation != RESERVATION_HELD)
		return fault_set(fault, FAULT_USAGE,
				 "it holds no reservation to hand over; set exclusive=true first, "
				 "or leave --vacate out");
	return error ? error : give_up_reservation(volume, reservations_vacate, fault);
}
