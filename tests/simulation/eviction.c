/* Who has lost a reservation, and what it may no longer do. Keys prove nothing here. */
#include "target.h"

#define HOLDERS_MAX 256

/* Every tenure that has held a disk's reservation, and the one that did last. */
static struct history {
	struct tenure *holders[HOLDERS_MAX];
	unsigned int count;
	struct tenure *latest;
} histories[WORLD_LUNS];

void evictions_erase(void)
{
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++) {
		histories[lun].count = 0;
		histories[lun].latest = NULL;
	}
}

static void evict(struct tenure *tenure)
{
	if (!tenure->is_evicted)
		tenure->evicted_ns = world_now_ns();
	tenure->is_evicted = true;
}

static bool makes_best_effort(const struct sender *sender)
{
	return sender->tenure && sender->tenure->may_reserve_again && !sender->knew_of_eviction;
}

void eviction_note_holder(unsigned int lun, const struct sender *sender)
{
	struct history *history = &histories[lun];
	struct tenure *tenure = sender->tenure;

	if (!tenure)
		return;
	if (tenure->is_evicted && !sender->was_opening) {
		if (!makes_best_effort(sender))
			world_violation("evicted: a writer of LUN %u has reserved it again", lun);
		disks[lun].is_in_disorder = true;
	}
	for (unsigned int i = 0; i < history->count; i++)
		if (history->holders[i] != tenure)
			evict(history->holders[i]);
	if (!tenure->has_reserved)
		history->holders[history->count++] = tenure;
	tenure->has_reserved = true;
	tenure->is_evicted = tenure->knows_of_eviction = tenure->may_reserve_again = false;
	history->latest = tenure;
}

void eviction_note_preemption(unsigned int lun, const struct sender *sender, bool aborts)
{
	const struct tenure *victim = histories[lun].latest;

	if (victim && sender->tenure && victim->host != sender->tenure->host) {
		tallies[TALLY_PREEMPTIONS]++;
		tallies[TALLY_PREEMPTIONS_WITHOUT_ABORT] += !aborts;
		tallies[TALLY_NAMESAKES] +=
			victim->host->initiator_name == sender->tenure->host->initiator_name;
	}
	eviction_note_holder(lun, sender);
}

void eviction_note_loss(unsigned int lun)
{
	for (unsigned int i = 0; i < histories[lun].count; i++) {
		struct tenure *tenure = histories[lun].holders[i];

		if (world.is_strict || tenure->has_aptpl)
			evict(tenure);
		else
			tenure->was_forgotten = tenure->may_reserve_again = true;
	}
}

/* One that is still opening has been asked to take the disk, and has written nothing. */
static bool is_barred(const struct sender *sender)
{
	return sender->tenure && sender->tenure->is_evicted && !sender->was_opening &&
	       !makes_best_effort(sender);
}

void eviction_judge_registration(const struct session *session, const struct packet *command)
{
	unsigned int lun = bhs_lun(packet_bhs(command));

	/* No initiator can keep an eviction from falling between its look and its registration. */
	if (is_barred(&command->sender) && !session->luns[lun].saw_tenure_intact)
		world_violation("evicted: a writer of LUN %u has registered again", lun);
}

void eviction_judge_release(unsigned int lun, const struct sender *sender)
{
	if (sender->tenure != histories[lun].latest && !makes_best_effort(sender))
		world_violation("evicted: a writer of LUN %u has cleared another's reservation",
				lun);
}

bool eviction_judge_write(const struct session *session, const struct packet *command,
			  bool is_reserved)
{
	const struct sender *sender = &command->sender;
	unsigned int lun = bhs_lun(packet_bhs(command));

	if (!sender->tenure || !sender->tenure->is_evicted)
		return true;
	if (makes_best_effort(sender) && is_reserved) {
		disks[lun].is_in_disorder = true;
		return true;
	}
	if (is_reserved || sender->knew_of_eviction ||
	    session->started_ns > sender->tenure->evicted_ns)
		world_violation("evicted: a writer of LUN %u has written again", lun);
	/* Its successor has come and gone before it could hear of that. */
	return false;
}
