/*
 * Reservation commands outside an examination. Other hosts may be at work too, and an answer may be
 * lost, so each job looks, takes one step from what it sees, and looks again until it is done.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/bytes.h"
#include "scsi/answers.h"
#include "volume_private.h"

#define JOB_TIMEOUT_MS 15000
/* PREEMPT AND ABORT is answered only once the other host's commands have ended. */
#define EVICTION_TIMEOUT_MS 120000
#define LOOK_TIMEOUT_MS 10000
/* A registration belongs to one session, but one that is gone must not be waited for. */
#define LINK_PATIENCE_MS 1000
#define STEPS_MAX (4 * REGISTRANTS_MAX)

struct job {
	struct volume *volume;
	uint64_t deadline_ns;
	struct errand errand;
	bool is_sent, is_answered;
	struct worker_job *waiting;
	struct timer timer;

	struct reservation_report seen;
	bool is_registered; /* on the errand's link */
	bool has_registered;
	bool persists;
	bool lacks_abort;
	bool has_changed;
	bool must_drain;
	unsigned int steps;
	struct fault *fault;
};

static void on_done(struct errand *errand)
{
	struct job *job = container_of(errand, struct job, errand);

	timer_stop(&job->timer);
	job->is_answered = true;
	worker_job_finish(job->waiting);
}

static void on_deadline(struct timer *timer)
{
	struct job *job = container_of(timer, struct job, timer);

	queue_forget_errand(job->volume->queues[0].io);
	worker_job_finish(job->waiting);
}

static void start(struct worker_job *waiting, void *argument)
{
	struct job *job = argument;
	struct scheduler *scheduler = pool_scheduler(engine_target_pool(job->volume->target, 0));
	uint64_t left_ms = scheduler_ms_until(scheduler, job->deadline_ns);

	job->waiting = waiting;
	job->is_answered = false;
	job->is_sent = queue_send_errand(job->volume->queues[0].io, &job->errand);
	if (job->is_sent)
		timer_start(scheduler, &job->timer, left_ms);
	else
		worker_job_finish(waiting);
}

static int time_out(struct job *job)
{
	fault_set(job->fault, FAULT_IO, "the target did not answer a reservation command in time");
	return volume_explain(job->volume, job->fault);
}

/* Leaves the verdict in the errand, unless no answer comes. */
static int send_errand(struct job *job)
{
	uint64_t patience_ns = monotonic_ns() + LINK_PATIENCE_MS * NS_PER_MS;

	do {
		if (monotonic_ns() > patience_ns) {
			job->errand.link = ERRAND_ANY_LINK;
			job->is_registered = false;
		}
		worker_await(job->volume->queues[0].worker, start, job);
	} while (!job->is_sent && volume_pause_before(job->deadline_ns));
	return job->is_answered ? 0 : time_out(job);
}

static bool is_passing(enum scsi_verdict verdict)
{
	return verdict == SCSI_ATTENTION || verdict == SCSI_TRY_AGAIN ||
	       verdict == SCSI_TRY_LATER || verdict == SCSI_OTHER_PORT;
}

static int report_refusal(struct job *job)
{
	if (job->errand.verdict != SCSI_UNSUPPORTED)
		return fault_set(job->fault, FAULT_IO,
				 "the target failed a reservation command: %s; see its log",
				 job->errand.words);
	fault_set(job->fault, FAULT_USAGE, "the target has no persistent reservations");
	return -EOPNOTSUPP;
}

static int ask(struct job *job, enum scsi_reserve_in_action question, struct scsi_answer *answer)
{
	struct errand *errand = &job->errand;
	int error;

	errand->is_question = true;
	errand->question = question;
	errand->persists = false;
	do
		error = send_errand(job);
	while (!error && is_passing(errand->verdict) && volume_pause_before(job->deadline_ns));
	*answer = (struct scsi_answer){ errand->answer, errand->answer_bytes };
	return error || errand->verdict == SCSI_SUCCEEDED ? error : report_refusal(job);
}

static void count_key(struct reservation_report *report, uint64_t key)
{
	unsigned int i = 0;

	while (i < report->count && report->registrants[i].key != key)
		i++;
	if (i == REGISTRANTS_MAX)
		return;
	report->count = MAX(report->count, i + 1);
	report->registrants[i].key = key;
	report->registrants[i].sessions++;
}

static void take_name(struct registrant *registrant, struct scsi_answer answer)
{
	if (registrant->key != RESERVATION_KEY_VACANT)
		scsi_parse_holder_name(answer, registrant->key, registrant->name,
				       sizeof(registrant->name));
}

static int look(struct job *job)
{
	struct reservation_report *report = &job->seen;
	struct scsi_reservation found;
	struct scsi_answer answer;
	uint64_t key;
	int error = ask(job, SCSI_RESERVE_READ_RESERVATION, &answer);

	if (!error && !scsi_parse_reservation(answer, &found))
		return fault_set(
			job->fault, FAULT_IO,
			"the target's account of the reservation is cut short; see its log");
	if (error || (error = ask(job, SCSI_RESERVE_READ_KEYS, &answer)))
		return error;
	*report = (struct reservation_report){ found.is_held, found.type, .holder.key = found.key };
	for (size_t i = 0; scsi_parse_key(answer, i, &key); i++)
		count_key(report, key);
	/* Not every target tells names. */
	if (report->count && !ask(job, SCSI_RESERVE_READ_FULL_STATUS, &answer)) {
		take_name(&report->holder, answer);
		for (unsigned int i = 0; i < report->count; i++)
			take_name(&report->registrants[i], answer);
	}
	reservation_report_add_name(report, job->volume->options.target.iscsi.initiator_name);
	return 0;
}

/* 0 also where the next look has to tell what came of it. */
static int order(struct job *job, enum scsi_reserve_out_action action, uint64_t key,
		 uint64_t action_key)
{
	struct errand *errand = &job->errand;
	bool registers = action == SCSI_RESERVE_REGISTER_AND_IGNORE;

	if (++job->steps > STEPS_MAX)
		return fault_set(
			job->fault, FAULT_IO,
			"the reservation does not come out as asked (last answer: %s); see "
			"whether another host is changing it, and the target's log",
			errand->words);
	errand->is_question = false;
	errand->order = action;
	errand->key = key;
	errand->action_key = action_key;
	errand->persists = registers && job->persists;
	job->has_registered |= registers;

	int error = send_errand(job);
	enum scsi_verdict verdict = errand->verdict;

	if (error)
		return error;
	job->is_registered = verdict == SCSI_SUCCEEDED	? !registers || action_key
			     : verdict == SCSI_CONFLICT ? false
							: job->is_registered;
	if (verdict == SCSI_UNSUPPORTED && errand->persists)
		job->persists = false;
	else if (verdict == SCSI_UNSUPPORTED && action == SCSI_RESERVE_PREEMPT_AND_ABORT)
		job->lacks_abort = true;
	else if (is_passing(verdict))
		volume_pause_before(job->deadline_ns);
	else if (verdict != SCSI_SUCCEEDED && verdict != SCSI_CONFLICT)
		return report_refusal(job);
	return 0;
}

static int register_as(struct job *job, uint64_t key)
{
	return order(job, SCSI_RESERVE_REGISTER_AND_IGNORE, 0, key);
}

static int preempt(struct job *job, uint64_t key, uint64_t victim)
{
	bool aborts = !job->lacks_abort;
	int error = order(job, aborts ? SCSI_RESERVE_PREEMPT_AND_ABORT : SCSI_RESERVE_PREEMPT, key,
			  victim);

	job->must_drain |= !aborts || is_passing(job->errand.verdict);
	return error;
}

/* A registration of ours would let this host write beside the holder. */
static void withdraw(struct job *job)
{
	struct fault ignored, *fault = job->fault;

	job->fault = &ignored;
	job->deadline_ns = monotonic_ns() + LOOK_TIMEOUT_MS * NS_PER_MS;
	while (job->is_registered && !register_as(job, 0))
		continue;
	job->fault = fault;
}

static struct job *job_new(struct volume *volume, uint64_t timeout_ms, struct fault *fault)
{
	struct job *job = calloc(1, sizeof(*job));

	if (!job)
		return NULL;
	job->volume = volume;
	job->deadline_ns = monotonic_ns() + timeout_ms * NS_PER_MS;
	job->errand.link = ERRAND_ANY_LINK;
	job->errand.done = on_done;
	job->timer.expired = on_deadline;
	job->persists = true;
	job->fault = fault;
	return job;
}

static int refuse_as_held(const struct reservation_report *report, struct fault *fault)
{
	if (reservation_is_vacant(report))
		return fault_set(fault, FAULT_IN_USE,
				 "the LUN is reserved as vacant, after an eviction or for a "
				 "hand-over; only a new or a read-only volume can take it over, by "
				 "becoming exclusive");
	return fault_set(fault, FAULT_IN_USE,
			 "the LUN is reserved by %s (key 0x%016" PRIx64 "); detach it there, or "
			 "run `iser-attach reservation evict`",
			 reservation_holder_text(report), report->holder.key);
}

static bool is_held_by(const struct job *job, uint64_t key)
{
	return job->seen.is_held && job->seen.holder.key == key;
}

static void await_other_host(void *queue)
{
	queue_await_other_host(queue);
}

static int acquire(struct volume *volume, uint64_t key, bool takes_vacant, struct fault *fault)
{
	struct job *job = job_new(volume, JOB_TIMEOUT_MS, fault);
	int error = job ? 0 : fault_out_of_memory(fault);

	if (error)
		return error;
	while (!error && !(error = look(job)) && !is_held_by(job, key)) {
		if (job->seen.is_held && !(takes_vacant && reservation_is_vacant(&job->seen)))
			error = refuse_as_held(&job->seen, fault);
		else if (!job->is_registered)
			error = register_as(job, key);
		else if (job->seen.is_held)
			error = preempt(job, key, RESERVATION_KEY_VACANT);
		else
			error = order(job, SCSI_RESERVE_RESERVE, key, 0);
	}
	/* After any other error we may be the holder, and leaving would free a vacant LUN. */
	if (error && fault->kind == FAULT_IN_USE)
		withdraw(job);
	else if (job->must_drain)
		worker_call(volume->queues[0].worker, await_other_host, volume->queues[0].io);
	free(job);
	return error;
}

int reservations_acquire(struct volume *volume, bool takes_vacant, struct fault *fault)
{
	return acquire(volume, volume->shared.reservation_key, takes_vacant, fault);
}

/* With the name's plain key, which no new volume has, so that an evicted one stays evicted. */
int volume_reserve_for(struct volume *volume, const char *initiator_name, struct fault *fault)
{
	return acquire(volume, reservation_key_of(initiator_name), true, fault);
}

/* RELEASE works only from the session that reserved, which may be long gone. */
int reservations_release(struct volume *volume, struct fault *fault)
{
	struct job *job = job_new(volume, JOB_TIMEOUT_MS, fault);
	uint64_t key = volume->shared.reservation_key;
	int error = job ? 0 : fault_out_of_memory(fault);

	if (error)
		return error;
	/* Registering needlessly would undo an eviction that came just after the look. */
	job->is_registered = true;
	while (!error && !(error = look(job)) && is_held_by(job, key))
		error = job->is_registered ? order(job, SCSI_RESERVE_CLEAR, key, 0)
					   : register_as(job, key);
	if (!error && job->seen.is_held && job->has_registered)
		withdraw(job);
	free(job);
	return error;
}

static bool belongs_to(const struct registrant *registrant, const char *name, uint64_t only_key)
{
	if (only_key)
		return registrant->key == only_key;
	return registrant->key && registrant->key != RESERVATION_KEY_VACANT &&
	       (!strcasecmp(registrant->name, name) ||
		reservation_keys_share_a_name(registrant->key, reservation_key_of(name)));
}

/* The holder goes first, so that the LUN is never free. */
static uint64_t find_victim(const struct job *job, const char *name, uint64_t only_key)
{
	const struct reservation_report *seen = &job->seen;

	if (seen->is_held && belongs_to(&seen->holder, name, only_key))
		return seen->holder.key;
	for (unsigned int i = 0; seen->is_held && i < seen->count; i++)
		if (belongs_to(&seen->registrants[i], name, only_key))
			return seen->registrants[i].key;
	return 0;
}

static int evict(struct volume *volume, const char *name, uint64_t only_key, struct fault *fault)
{
	struct job *job = job_new(volume, only_key ? JOB_TIMEOUT_MS : EVICTION_TIMEOUT_MS, fault);
	int error = job ? 0 : fault_out_of_memory(fault);

	if (error)
		return error;
	while (!error && !(error = look(job))) {
		uint64_t victim = find_victim(job, name, only_key);

		if (job->seen.is_held && !victim)
			break;
		job->has_changed = true;
		/* A host that never registered may have writes under way, which nothing aborts. */
		job->must_drain |= !job->seen.is_held;
		if (!job->is_registered)
			error = register_as(job, RESERVATION_KEY_VACANT);
		else if (victim)
			error = preempt(job, RESERVATION_KEY_VACANT, victim);
		else
			error = order(job, SCSI_RESERVE_RESERVE, RESERVATION_KEY_VACANT, 0);
	}
	/* After an error ours may be the vacant one, and its going would free the LUN. */
	if (!error && !reservation_is_vacant(&job->seen))
		withdraw(job);
	if (!error && job->must_drain && !only_key) {
		uint64_t until_ns = monotonic_ns() + volume->options.fence_delay_ms * NS_PER_MS;

		while (volume_pause_before(until_ns))
			continue;
	}

	bool has_changed = job->has_changed;

	free(job);
	return error ? error : has_changed;
}

int volume_evict(struct volume *volume, const char *initiator_name, struct fault *fault)
{
	return evict(volume, initiator_name, 0, fault);
}

int reservations_vacate(struct volume *volume, struct fault *fault)
{
	int result = evict(volume, "", volume->shared.reservation_key, fault);

	return MIN(result, 0);
}

int volume_read_reservation(struct volume *volume, uint64_t timeout_ms,
			    struct reservation_report *report, struct fault *fault)
{
	struct job *job = job_new(volume, timeout_ms, fault);

	*report = (struct reservation_report){ 0 };
	if (!job)
		return fault_out_of_memory(fault);

	int error = look(job);

	*report = job->seen;
	free(job);
	return error;
}

int reservations_check_free(struct volume *volume, struct fault *fault)
{
	struct reservation_report report;
	int error = volume_read_reservation(volume, LOOK_TIMEOUT_MS, &report, fault);

	if (error)
		return error == -EOPNOTSUPP ? 0 : error;
	return report.is_held ? refuse_as_held(&report, fault) : 0;
}
