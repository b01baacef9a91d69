/*
 * The model target. A write that it has fetched reaches the disk later, whatever has become of its
 * connection. A login with the same ISID in the same group, or a LUN reset, waits for such writes
 * as LIO's does, or does not, as tgt's does not.
 */
#include <stdlib.h>

#include "base/text.h"
#include "iscsi/pdu.h"
#include "scsi/codes.h"
#include "scsi/sense.h"
#include "world.h"

struct session {
	struct list node;
	struct wire *wire; /* NULL once it is gone */
	uint8_t isid[ISCSI_ISID_BYTES];
	int32_t group;
	bool is_impostor;
	bool is_ended;
	uint32_t stat_sn;
	uint32_t exp_cmd_sn;
	uint32_t max_cmd_sn;
	unsigned int tasks;
};

/* A command at the disk, or a login or reset that waits for the commands before it. */
struct task {
	struct list node;
	struct timer timer;
	struct world *world;
	struct session *session;
	struct iser_header header;
	uint8_t bhs[ISCSI_BHS_BYTES];
	uint8_t data[];
};

struct range {
	uint64_t lba;
	uint32_t blocks;
};

static uint8_t opcode_of(const uint8_t *bhs)
{
	return bhs[BHS_OPCODE] & ISCSI_OPCODE_MASK;
}

static bool is_connected(const struct session *session)
{
	const struct wire *wire = session->wire;

	return wire && !session->is_ended && !wire->is_cut && !wire->is_reset;
}

static uint8_t *reply(struct session *session, const uint8_t *request, const void *data,
		      uint32_t bytes)
{
	struct world *world = session->wire->world;
	struct packet *packet = wire_reply(session->wire);
	uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
	uint32_t max_cmd_sn = session->exp_cmd_sn + world->window - 1;

	if ((int32_t)(max_cmd_sn - session->max_cmd_sn) > 0)
		session->max_cmd_sn = max_cmd_sn;
	memset(packet->bytes, 0, ISER_PDU_HEADERS_BYTES);
	packet->bytes[0] = ISER_OPCODE_PDU;
	packet->length = ISER_PDU_HEADERS_BYTES + bytes;
	bhs[BHS_OPCODE] = opcode_of(request) | 0x20;
	bhs[BHS_FLAGS] = ISCSI_FINAL;
	put_be24(bhs + BHS_DATA_LENGTH, bytes);
	memcpy(bhs + BHS_ITT, request + BHS_ITT, 4);
	put_be32(bhs + BHS_STAT_SN, session->stat_sn++);
	put_be32(bhs + BHS_EXP_CMD_SN, session->exp_cmd_sn);
	put_be32(bhs + BHS_MAX_CMD_SN, session->max_cmd_sn);
	if (bytes)
		memcpy(bhs + ISCSI_BHS_BYTES, data, bytes);
	return bhs;
}

static void reply_to_login(struct session *session, const uint8_t *request)
{
	char keys[160];

	if ((request[BHS_FLAGS] & 3) == ISCSI_STAGE_OPERATIONAL)
		text_format(keys, sizeof(keys), "AuthMethod=None TargetPortalGroupTag=%d ",
			    session->group);
	else
		text_format(keys, sizeof(keys),
			    "RDMAExtensions=Yes TargetRecvDataSegmentLength=8192 "
			    "FirstBurstLength=8192 ImmediateData=%s ",
			    session->wire->world->takes_immediate_data ? "Yes" : "No");

	uint32_t bytes = (uint32_t)strlen(keys);

	for (uint32_t i = 0; i < bytes; i++)
		if (keys[i] == ' ')
			keys[i] = '\0';

	uint8_t *bhs = reply(session, request, keys, bytes);

	bhs[BHS_FLAGS] = request[BHS_FLAGS];
	memcpy(bhs + BHS_ISID, session->isid, ISCSI_ISID_BYTES);
	put_be16(bhs + BHS_TSIH, (request[BHS_FLAGS] & 3) == ISCSI_STAGE_FULL_FEATURE);
}

static void reply_with_sense(struct session *session, const uint8_t *request, uint8_t key,
			     uint16_t code)
{
	uint8_t data[2 + SCSI_FIXED_SENSE_BYTES] = { 0, SCSI_FIXED_SENSE_BYTES };

	scsi_sense_encode((struct scsi_sense){ .key = key, .code = code }, data + 2);
	reply(session, request, data, sizeof(data))[BHS_STATUS] = SCSI_CHECK_CONDITION;
}

static struct range range_of(const struct task *task)
{
	const uint8_t *cdb = task->bhs + BHS_CDB;

	if (cdb[0] == SCSI_UNMAP)
		return (struct range){ get_be64(task->data + 8), get_be32(task->data + 16) };
	return (struct range){ get_be64(cdb + 2), get_be32(cdb + 10) };
}

static void touch_disk(struct task *task)
{
	struct world *world = task->world;
	unsigned int lun = task->bhs[BHS_LUN + 1];
	struct range range = range_of(task);
	uint32_t bytes = range.blocks * BLOCK_BYTES;

	if (range.blocks == 0 || range.blocks > world->max_transfer_blocks ||
	    range.lba + range.blocks > world->disks[lun].blocks)
		world_violation(world, "a command broke the disk's limits");

	uint8_t *place = world->disks[lun].data + range.lba * BLOCK_BYTES;

	if (task->bhs[BHS_CDB] == SCSI_READ_16) {
		if (is_connected(task->session))
			memcpy(wire_reach(task->session->wire, task->header.read, bytes), place,
			       bytes);
		return;
	}
	if (task->bhs[BHS_CDB] == SCSI_WRITE_16)
		memcpy(place, task->data, bytes);
	else
		memset(place, 0, bytes);
	world->late_writes += !task->session->wire;
	world_trace(world, "LUN %u: blocks %u+%u land%s", lun, (unsigned int)range.lba,
		    range.blocks, is_connected(task->session) ? "" : " late");
	world->landed(world, lun, range.lba, range.blocks);
}

static bool is_same_session(const struct session *a, const struct session *b)
{
	return a->group == b->group && a->is_impostor == b->is_impostor &&
	       !memcmp(a->isid, b->isid, ISCSI_ISID_BYTES);
}

static bool must_wait(const struct task *waiter)
{
	bool is_login = opcode_of(waiter->bhs) == ISCSI_OP_LOGIN_REQUEST;

	for (struct list *node = waiter->world->tasks.next; node != &waiter->node;
	     node = node->next) {
		const struct task *task = container_of(node, struct task, node);

		if (opcode_of(task->bhs) == ISCSI_OP_SCSI_COMMAND &&
		    (is_login ? is_same_session(task->session, waiter->session)
			      : task->bhs[BHS_LUN + 1] == waiter->bhs[BHS_LUN + 1]))
			return waiter->world->fence_waits;
	}
	return false;
}

static void release_session(struct session *session)
{
	if (session->wire || session->tasks)
		return;
	list_remove(&session->node);
	free(session);
}

static void free_task(struct task *task)
{
	timer_stop(&task->timer);
	list_remove(&task->node);
	task->session->tasks--;
	release_session(task->session);
	free(task);
}

static void finish_task(struct timer *timer)
{
	struct task *task = container_of(timer, struct task, timer);

	if (opcode_of(task->bhs) == ISCSI_OP_SCSI_COMMAND) {
		touch_disk(task);
	} else if (must_wait(task)) {
		timer_start(&task->world->scheduler, timer, 100);
		return;
	}
	if (is_connected(task->session) && opcode_of(task->bhs) == ISCSI_OP_LOGIN_REQUEST)
		reply_to_login(task->session, task->bhs);
	else if (is_connected(task->session))
		reply(task->session, task->bhs, NULL, 0);
	free_task(task);
}

static struct task *start_task(struct session *session, const struct packet *packet, uint32_t bytes,
			       uint32_t delay_ms)
{
	struct world *world = session->wire->world;
	struct task *task = calloc(1, sizeof(*task) + bytes);

	if (!task)
		world_violation(world, "out of memory");
	task->world = world;
	task->session = session;
	task->header = iser_header_decode(packet->bytes);
	task->timer.expired = finish_task;
	memcpy(task->bhs, packet->bytes + ISER_HEADER_BYTES, ISCSI_BHS_BYTES);
	session->tasks++;
	list_append(&world->tasks, &task->node);
	timer_start(&world->scheduler, &task->timer, delay_ms);
	return task;
}

static void receive_login(struct wire *wire, const struct packet *packet)
{
	const uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
	struct session *session = wire->session ? wire->session : calloc(1, sizeof(*session));

	if (!session)
		world_violation(wire->world, "out of memory");
	if (!wire->session) {
		wire->session = session;
		session->wire = wire;
		session->group = wire->world->paths[wire->path].group;
		session->is_impostor = wire->world->paths[wire->path].leads_to_impostor;
		session->exp_cmd_sn = get_be32(bhs + BHS_CMD_SN);
		session->max_cmd_sn = session->exp_cmd_sn;
		memcpy(session->isid, bhs + BHS_ISID, ISCSI_ISID_BYTES);
		list_for_each(node, &wire->world->sessions) {
			struct session *old = container_of(node, struct session, node);

			if (old->is_ended || !is_same_session(old, session))
				continue;
			old->is_ended = true;
			wire->world->reinstatements++;
			if (old->wire)
				wire_reset(old->wire);
		}
		list_append(&wire->world->sessions, &session->node);
	}
	start_task(session, packet, 0, 0);
}

static uint32_t disk_delay_ms(struct world *world)
{
	if (world->is_stormy && world_random(world, 8) == 0)
		return world_random(world, world->fence_waits ? 9000 : FENCE_DELAY_MS);
	return world_random(world, 30);
}

static void start_disk_command(struct session *session, const struct packet *packet)
{
	const uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
	struct world *world = session->wire->world;
	uint32_t bytes =
		bhs[BHS_FLAGS] & ISCSI_COMMAND_WRITE ? get_be32(bhs + BHS_EXPECTED_LENGTH) : 0;
	uint32_t immediate = get_be24(bhs + BHS_DATA_LENGTH);

	if (session->is_impostor)
		world_violation(world, "identity: I/O went to a disk that is not ours");

	struct task *task = start_task(session, packet, bytes, disk_delay_ms(world));

	memcpy(task->data, bhs + ISCSI_BHS_BYTES, immediate);
	if (bytes > immediate)
		memcpy(task->data + immediate,
		       wire_reach(session->wire, task->header.write, bytes - immediate),
		       bytes - immediate);
}

static void describe(struct session *session, const struct packet *packet)
{
	const uint8_t *request = packet->bytes + ISER_HEADER_BYTES;
	uint32_t expected = get_be32(request + BHS_EXPECTED_LENGTH);
	uint8_t answer[64];
	const struct world *world = session->wire->world;
	struct scsi_sense sense = { .key = SENSE_ILLEGAL_REQUEST, .code = ASC_INVALID_OPCODE };
	int length = description_answer(world, request[BHS_LUN + 1], session->is_impostor,
					request + BHS_CDB, answer);

	if (length < 0 && world->answer_other)
		length = world->answer_other(request + BHS_CDB, answer, &sense);
	if (length < 0) {
		reply_with_sense(session, request, sense.key, sense.code);
		return;
	}

	uint32_t bytes = MIN((uint32_t)length, expected);
	uint8_t *bhs = reply(session, request, NULL, 0);

	if (bytes)
		memcpy(wire_reach(session->wire, iser_header_decode(packet->bytes).read, bytes),
		       answer, bytes);
	bhs[BHS_FLAGS] |= bytes < expected ? ISCSI_RESIDUAL_UNDERFLOW : 0;
	put_be32(bhs + BHS_RESIDUAL, expected - bytes);
}

static void receive_command(struct session *session, const struct packet *packet)
{
	static const uint16_t attentions[] = { ASC_POWER_ON_OR_RESET, ASC_CAPACITY_CHANGED,
					       ASC_ACCESS_STATE_CHANGED };
	const uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
	struct world *world = session->wire->world;
	uint32_t cmd_sn = get_be32(bhs + BHS_CMD_SN);
	uint8_t opcode = bhs[BHS_CDB];
	uint32_t chance = world->is_stormy ? world_random(world, 128) : UINT32_MAX;

	if (cmd_sn != session->exp_cmd_sn++ || (int32_t)(cmd_sn - session->max_cmd_sn) > 0)
		world_violation(world, "credit: a command came from outside the window");
	if (chance < ARRAY_LENGTH(attentions))
		reply_with_sense(session, bhs, SENSE_UNIT_ATTENTION, attentions[chance]);
	else if (chance == ARRAY_LENGTH(attentions))
		reply(session, bhs, NULL, 0)[BHS_STATUS] = SCSI_BUSY;
	else if (opcode != SCSI_READ_16 && opcode != SCSI_WRITE_16 &&
		 !(world->is_thin && (opcode == SCSI_WRITE_SAME_16 || opcode == SCSI_UNMAP)))
		describe(session, packet);
	else if (world->is_instant)
		reply(session, bhs, NULL, 0);
	else
		start_disk_command(session, packet);
}

void target_receive(struct wire *wire, const struct packet *packet)
{
	const uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
	struct session *session = wire->session;

	if (opcode_of(bhs) == ISCSI_OP_LOGIN_REQUEST) {
		receive_login(wire, packet);
	} else if (opcode_of(bhs) == ISCSI_OP_SCSI_COMMAND) {
		receive_command(session, packet);
	} else if (opcode_of(bhs) == ISCSI_OP_TMF_REQUEST) {
		wire->world->resets++;
		start_task(session, packet, 0, 0);
	} else if (opcode_of(bhs) == ISCSI_OP_NOP_OUT) {
		put_be32(reply(session, bhs, NULL, 0) + BHS_TTT, ISCSI_RESERVED_TAG);
	} else {
		reply(session, bhs, NULL, 0);
	}
}

void target_forget_wire(struct wire *wire)
{
	if (!wire->session)
		return;
	wire->session->wire = NULL;
	release_session(wire->session);
}

void target_fini(struct world *world)
{
	list_for_each(node, &world->tasks)
		free_task(container_of(node, struct task, node));
}
