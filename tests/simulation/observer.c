/* Notes what each initiator has been told, and judges what it sends in the light of that. */
#include <inttypes.h>

#include "target.h"

void observe_sending(struct wire *wire, struct packet *packet)
{
	const uint8_t *bhs = packet_bhs(packet);

	packet->sender = (struct sender){ .sent_ns = world_now_ns() };
	if (bhs_opcode(bhs) != ISCSI_OP_SCSI_COMMAND)
		return;

	unsigned int lun = bhs_lun(bhs);
	struct tenure *tenure = wire->process->tenures[lun];
	uint64_t identified_ns = wire->identified_ns[lun];

	if (tenure) {
		packet->sender.tenure = tenure;
		packet->sender.was_opening = tenure->is_opening;
		packet->sender.knew_of_eviction = tenure->knows_of_eviction;
	}
	if (!changes_disk(bhs[BHS_CDB]))
		return;
	if (!identified_ns)
		world_violation("identity: a write to LUN %u on a link that has not shown its disk",
				lun);
	if (world_ms_since(identified_ns) > IDENTITY_LIFE_MS)
		world_violation("identity: a write to LUN %u on a link checked %" PRIu64 " ms ago",
				lun, world_ms_since(identified_ns));
}

void observe_arrival(struct wire *wire, const struct packet *packet)
{
	struct tenure *tenure = packet->sender.tenure;

	if (packet->news == NEWS_OUR_DISK || packet->news == NEWS_OTHER_DISK)
		wire->identified_ns[packet->lun] =
			packet->news == NEWS_OUR_DISK ? world_now_ns() : 0;
	if (!tenure || wire->process->is_closing[packet->lun])
		return;
	if (packet->news == NEWS_EVICTION) {
		world_trace("process %u hears of its eviction from LUN %u", wire->process->number,
			    packet->lun);
		tenure->knows_of_eviction |= tenure->is_evicted && !packet->sender.was_opening;
	} else if (packet->news == NEWS_DEFERRED_ERROR) {
		world_trace("process %u hears of a deferred error on LUN %u", wire->process->number,
			    packet->lun);
		tallies[TALLY_DEFERRED_ERRORS]++;
		tenure->flushes_that_may_fail++;
		tenure->owes_alarm = tenure->owes_failed_flush = true;
	}
}
