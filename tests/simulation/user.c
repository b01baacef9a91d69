/* Opening and closing volumes, and judging who is let in. */
#include "user.h"

#include <stdlib.h>

#define TENURES_MAX 256

struct list users;

static struct tenure tenures[TENURES_MAX];
static unsigned int tenure_count;

/* Commands that wrote with no mark, and said so. Nothing tells a later writer to fence them. */
static struct unmarked_writer {
	const struct process *process;
	unsigned int lun;
} unmarked_writers[TENURES_MAX];
static unsigned int unmarked_count;

void users_init(void)
{
	list_init(&users);
	tenure_count = unmarked_count = 0;
}

static void on_event(void *context, enum volume_event_kind kind, const char *message)
{
	const struct user *user = context;

	if (user->process->is_dead)
		return;
	world_trace("process %u, LUN %u: %s", user->process->number, user->lun, message);
	if (kind == VOLUME_EVENT_ALARM)
		user->tenure->owes_alarm = false;
}

static int check_disk(const void *wanted, const struct volume_info *info, struct fault *fault)
{
	if (description_is_of(((const struct user *)wanted)->lun, info))
		return 0;
	return fault_set(fault, FAULT_NOT_FOUND, "it is another disk");
}

static bool are_rivals(const struct user *a, const struct user *b)
{
	return a != b && a->lun == b->lun && a->process->host == b->process->host &&
	       !a->process->is_dead && !b->process->is_dead;
}

static void meet_rivals(struct user *user)
{
	list_for_each(node, &users) {
		struct user *other = user_at(node);

		if (!are_rivals(user, other))
			continue;
		tallies[TALLY_RACES] += !other->volume;
		user->has_met_rival = other->has_met_rival = true;
	}
}

static void judge_refusal(const struct user *user, bool is_resuming, const struct fault *fault)
{
	bool is_in_use = fault->kind == FAULT_IN_USE;

	world_trace("process %u cannot open LUN %u: %s", user->process->number, user->lun,
		    fault->text);
	tallies[TALLY_SECOND_WRITERS] += is_in_use && user->has_met_rival;
	if (user->process->is_dead || (is_in_use && user->has_met_rival) ||
	    (is_in_use && user->options.exclusive && world.is_stormy))
		return;
	if (is_in_use || is_resuming || !world.is_stormy)
		world_violation("refused: LUN %u: %s", user->lun, fault->text);
}

static void judge_admission(const struct user *user)
{
	list_for_each(node, &users)
		if (user_at(node)->is_open && are_rivals(user, user_at(node)))
			world_violation("two writers: processes %u and %u have LUN %u",
					user_at(node)->process->number, user->process->number,
					user->lun);
	for (unsigned int i = 0; i < unmarked_count; i++)
		if (unmarked_writers[i].lun == user->lun && !user->process->is_dead)
			target_lose_writes(unmarked_writers[i].process, user->lun);
	tallies[TALLY_QUEUES] += user->options.queues > 1;
	tallies[TALLY_STRICT] += user->options.strict_fencing;
	tallies[TALLY_COMMANDS] += !user->process->is_daemon;
}

static void free_user(struct user *user)
{
	user->process->tenures[user->lun] = NULL;
	user->process->is_closing[user->lun] = false;
	list_remove(&user->node);
	free(user);
}

static struct user *open_volume(struct process *process, const struct volume_options *options,
				struct tenure *tenure, const struct volume_takeover *resume)
{
	struct user *user = world_allocate(sizeof(*user));
	const struct volume_hooks hooks = {
		.name = "model",
		.event = on_event,
		.context = user,
		.check = check_disk,
		.wanted = user,
		.resume = resume,
	};
	unsigned int failed_writes = process->failed_writes;
	struct fault fault;

	user->process = process;
	user->tenure = process->tenures[options->lun] = tenure;
	user->lun = options->lun;
	user->options = *options;
	list_init(&user->requests);
	list_append(&users, &user->node);
	meet_rivals(user);
	world_trace("process %u %s LUN %u: %u portals from %s, %u connections, %u queues%s",
		    process->number, resume ? "resumes" : "opens", user->lun,
		    options->target.portal_count, options->target.portals[0].host,
		    options->target.connections, options->queues,
		    options->preempt ? ", preempting" : "");
	world.caller = process;
	if (volume_open(process->engine, options, &hooks, &user->volume, &fault)) {
		judge_refusal(user, resume, &fault);
		free_user(user);
		return NULL;
	}
	world_trace("process %u has LUN %u open", process->number, user->lun);
	judge_admission(user);
	if (process->failed_writes != failed_writes && !process->is_daemon && !world.is_strict)
		unmarked_writers[unmarked_count++] = (struct unmarked_writer){ process, user->lun };
	tenure->is_opening = false;
	user->is_open = true;
	load_start(user);
	return user;
}

struct user *user_open(struct process *process, const struct volume_options *options)
{
	if (tenure_count == TENURES_MAX)
		world_violation("the run has too many volumes");
	tenures[tenure_count] = (struct tenure){ .host = process->host, .is_opening = true };
	return open_volume(process, options, &tenures[tenure_count++], NULL);
}

struct user *user_resume(struct process *process, const struct saved_volume *saved)
{
	struct tenure *tenure = saved->tenure;

	/* What a crash kept from being saved is lost. */
	tenure->owes_alarm = false;
	tenure->owes_failed_flush &= saved->is_complete;
	tenure->knows_of_eviction &= saved->is_complete;
	tenure->flushes_that_may_fail += saved->takeover.has_lost_write;
	tallies[TALLY_RESUMES]++;
	return open_volume(process, &saved->options, tenure, &saved->takeover);
}

void user_save(struct user *user, struct saved_volume *saved)
{
	struct saved_volume now = { .tenure = user->tenure, .options = user->options };

	volume_get_takeover(user->volume, &now.takeover);
	now.options.preempt = false;
	if (!user->process->is_dead)
		*saved = now;
}

void user_close(struct user *user, uint64_t grace_ms, struct saved_volume *saved)
{
	struct process *process = user->process;

	world_trace("process %u %s LUN %u", process->number, saved ? "hands over" : "closes",
		    user->lun);
	user->is_open = false;
	load_stop(user, grace_ms);
	if (saved) {
		user_save(user, saved);
		saved->is_complete |= !process->is_dead;
	}
	/* What it hears from now on comes too late to be passed on. */
	process->is_closing[user->lun] = true;
	volume_close(user->volume, saved ? VOLUME_HAND_OVER : VOLUME_RELEASE);
	world_trace("process %u has closed LUN %u", process->number, user->lun);
	free_user(user);
}

static struct user *first_user_of(const struct process *process)
{
	list_for_each(node, &users)
		if (user_at(node)->process == process)
			return user_at(node);
	return NULL;
}

void users_end_process(struct process *process, uint64_t grace_ms)
{
	for (struct user *user; (user = first_user_of(process));)
		user_close(user, process->is_dead ? 0 : grace_ms, NULL);
	process_exit(process);
}
