/* The model target's sessions, logins and task management. */
#include "target.h"

#include <stdlib.h>

#include "base/text.h"

const struct target_kind target_lio = { "LIO-ORG ", true, true, true, false };
const struct target_kind target_iseratt = { "ISERATT ", true, true, true, true };
const struct target_kind target_tgt = { "IET     ", true, false, true, false };
const struct target_kind target_like_tgt = { "UNKNOWN ", true, false, true, false };
const struct target_kind target_careless = { "UNKNOWN ", false, false, false, false };

struct target target;

void target_init(void)
{
	target = (struct target){
		.kind = &target_lio,
		.has_write_cache = true,
		.has_aptpl = true,
		.has_preempt_and_abort = true,
		.slow_one_in = 8,
		.window = FAKE_KEY_SLOTS,
	};
	list_init(&target.sessions);
	list_init(&target.tasks);
	for (unsigned int lun = 0; lun < WORLD_LUNS; lun++)
		disks[lun] = (struct disk){ .blocks = DISK_BLOCKS };
	reservations_erase();
	evictions_erase();
}

bool nexus_equal(const struct nexus *a, const struct nexus *b)
{
	return a->group == b->group && a->is_at_impostor == b->is_at_impostor &&
	       !memcmp(a->isid, b->isid, ISCSI_ISID_BYTES) &&
	       !strcmp(a->initiator_name, b->initiator_name);
}

bool session_is_connected(const struct session *session)
{
	const struct wire *wire = session->wire;

	return wire && !session->is_ended && !wire->is_cut && !wire->is_reset && !wire->is_orphan;
}

struct packet *session_reply(struct session *session, const uint8_t *request, const void *data,
			     uint32_t bytes)
{
	struct packet *packet = wire_reply(session->wire);
	uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;
	uint32_t max_cmd_sn = session->exp_cmd_sn + target.window - session->commands - 1;

	if ((int32_t)(max_cmd_sn - session->max_cmd_sn) > 0)
		session->max_cmd_sn = max_cmd_sn;
	memset(packet->bytes, 0, ISER_PDU_HEADERS_BYTES);
	packet->bytes[0] = ISER_OPCODE_PDU;
	packet->length = ISER_PDU_HEADERS_BYTES + bytes;
	bhs[BHS_OPCODE] = bhs_opcode(request) | 0x20;
	bhs[BHS_FLAGS] = ISCSI_FINAL;
	put_be24(bhs + BHS_DATA_LENGTH, bytes);
	memcpy(bhs + BHS_ITT, request + BHS_ITT, 4);
	put_be32(bhs + BHS_STAT_SN, session->stat_sn++);
	put_be32(bhs + BHS_EXP_CMD_SN, session->exp_cmd_sn);
	put_be32(bhs + BHS_MAX_CMD_SN, session->max_cmd_sn);
	if (bytes)
		memcpy(bhs + ISCSI_BHS_BYTES, data, bytes);
	return packet;
}

static void reply_to_login(struct session *session, const uint8_t *request)
{
	char keys[160];

	if ((request[BHS_FLAGS] & 3) == ISCSI_STAGE_OPERATIONAL)
		text_format(keys, sizeof(keys), "AuthMethod=None TargetPortalGroupTag=%d ",
			    session->nexus.group);
	else
		text_format(keys, sizeof(keys),
			    "RDMAExtensions=Yes TargetRecvDataSegmentLength=8192 "
			    "FirstBurstLength=8192 ImmediateData=%s ",
			    target.takes_immediate_data ? "Yes" : "No");

	uint32_t bytes = (uint32_t)strlen(keys);

	for (uint32_t i = 0; i < bytes; i++)
		if (keys[i] == ' ')
			keys[i] = '\0';

	uint8_t *bhs = session_reply(session, request, keys, bytes)->bytes + ISER_HEADER_BYTES;

	bhs[BHS_FLAGS] = request[BHS_FLAGS];
	if (network.paths[session->wire->path].refuses_logins)
		put_be16(bhs + BHS_LOGIN_STATUS, ISCSI_LOGIN_FORBIDDEN);
	memcpy(bhs + BHS_ISID, session->nexus.isid, ISCSI_ISID_BYTES);
	put_be16(bhs + BHS_TSIH, (request[BHS_FLAGS] & 3) == ISCSI_STAGE_FULL_FEATURE);
}

static bool must_wait(const struct task *waiter)
{
	for (struct list *node = target.tasks.next; node != &waiter->node; node = node->next)
		if (!task_at(node)->waits_for && waiter->waits_for(waiter, task_at(node)))
			return true;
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
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it loses track of list_remove() */
	list_for_each(node, &target.tasks)
		if (task_at(node)->waits_for && !must_wait(task_at(node)))
			timer_start(&world.scheduler, &task_at(node)->timer, 0);
}

static bool is_abort(const uint8_t *bhs)
{
	return bhs_opcode(bhs) == ISCSI_OP_TMF_REQUEST &&
	       (bhs[BHS_FLAGS] & ISCSI_FUNCTION_MASK) == ISCSI_TMF_ABORT_TASK;
}

static void finish_task(struct timer *timer)
{
	struct task *task = container_of(timer, struct task, timer);
	struct session *session = task->session;

	if (task->waits_for ? must_wait(task) : disks[bhs_lun(task->bhs)].health == DISK_HUNG)
		return;
	if (!task->waits_for) {
		session->commands--;
		command_run(task);
	}
	session->has_answered_abort |= is_abort(task->bhs);
	if (session_is_connected(session) && bhs_opcode(task->bhs) == ISCSI_OP_LOGIN_REQUEST)
		reply_to_login(session, task->bhs);
	else if (session_is_connected(session))
		session_reply(session, task->bhs, NULL, 0);
	free_task(task);
}

struct task *task_start(struct session *session, const struct packet *packet, uint32_t delay_ms)
{
	struct task *task = world_allocate(sizeof(*task) + wire_fetch(session->wire, packet, NULL));

	task->session = session;
	task->header = iser_header_decode(packet->bytes);
	task->timer.expired = finish_task;
	memcpy(task->bhs, packet_bhs(packet), ISCSI_BHS_BYTES);
	wire_fetch(session->wire, packet, task->data);
	session->tasks++;
	list_append(&target.tasks, &task->node);
	timer_start(&world.scheduler, &task->timer, delay_ms);
	return task;
}

static void end_session(struct session *session)
{
	session->is_ended = true;
	if (session->wire)
		wire_reset(session->wire);
}

static void reinstate(const struct session *session)
{
	list_for_each(node, &target.sessions) {
		struct session *old = session_at(node);

		if (old->is_ended || !nexus_equal(&old->nexus, &session->nexus))
			continue;
		tallies[TALLY_REINSTATEMENTS]++;
		tallies[TALLY_FOREIGN_LOGINS] +=
			old->process != session->process && !old->process->is_daemon;
		tallies[TALLY_CUT_OFF] += old->wire && wire_holds_packets(old->wire);
		end_session(old);
	}
}

static void start_session(struct wire *wire, const uint8_t *bhs)
{
	const struct network_path *path = &network.paths[wire->path];
	struct session *session = world_allocate(sizeof(*session));

	wire->session = session;
	session->wire = wire;
	session->process = wire->process;
	session->nexus = (struct nexus){
		.initiator_name = wire->process->host->initiator_name,
		.group = path->group,
		.is_at_impostor = wire->is_to_impostor,
		.path = wire->path,
		.session_number = ++target.session_count,
	};
	memcpy(session->nexus.isid, bhs + BHS_ISID, ISCSI_ISID_BYTES);
	session->started_ns = world_now_ns();
	session->exp_cmd_sn = session->max_cmd_sn = get_be32(bhs + BHS_CMD_SN);
	world_trace("process %u logs in on path %u, group %d%s, as session %u with ISID %08x%04x",
		    wire->process->number, wire->path, path->group,
		    wire->is_to_impostor ? " of the impostor" : "", target.session_count,
		    get_be32(bhs + BHS_ISID), get_be16(bhs + BHS_ISID + 4));
	tallies[TALLY_IMPOSTORS] += wire->is_to_impostor;
	if (target.kind->login_cuts_off)
		reinstate(session);
	list_append(&target.sessions, &session->node);
}

static bool login_waits_for(const struct task *login, const struct task *command)
{
	return target.kind->login_waits &&
	       nexus_equal(&login->session->nexus, &command->session->nexus);
}

static bool reset_waits_for(const struct task *reset, const struct task *command)
{
	return target.kind->reset_waits && !reset->session->nexus.is_at_impostor &&
	       bhs_lun(reset->bhs) == bhs_lun(command->bhs);
}

static bool abort_waits_for(const struct task *abort, const struct task *command)
{
	return abort->session == command->session &&
	       !memcmp(abort->bhs + BHS_REFERENCED_TAG, command->bhs + BHS_ITT, 4);
}

static void reset_lun(const struct session *by, unsigned int lun)
{
	world_trace("session %u resets LUN %u", by->nexus.session_number, lun);
	tallies[TALLY_RESETS]++;
	list_for_each(node, &target.sessions) {
		struct session *session = session_at(node);
		struct wire *wire = session->wire;

		if (session == by || session->nexus.is_at_impostor != by->nexus.is_at_impostor)
			continue;
		if (!session->luns[lun].attention)
			session->luns[lun].attention = ASC_LUN_RESET;
		if (target.kind->reset_cuts_off) {
			session->luns[lun].refuses_until_ns = world_now_ns();
		} else if (!world.is_strict && wire && network_was_out_of_reach(wire)) {
			/* Only strict fencing promises anything about these. */
			wire->is_cut |= wire_holds_packets(wire);
		}
	}
}

static void receive_management(struct session *session, const struct packet *packet)
{
	const uint8_t *bhs = packet_bhs(packet);

	if (is_abort(bhs)) {
		world_trace("session %u aborts a task", session->nexus.session_number);
		tallies[TALLY_ABORTS]++;
	} else {
		reset_lun(session, bhs_lun(bhs));
	}
	task_start(session, packet, 0)->waits_for =
		is_abort(bhs) ? abort_waits_for : reset_waits_for;
}

void target_receive(struct wire *wire, const struct packet *packet)
{
	const uint8_t *bhs = packet_bhs(packet);

	switch (bhs_opcode(bhs)) {
	case ISCSI_OP_SCSI_COMMAND:
		command_receive(wire->session, packet);
		break;
	case ISCSI_OP_LOGIN_REQUEST:
		if (!wire->session)
			start_session(wire, bhs);
		task_start(wire->session, packet, 0)->waits_for = login_waits_for;
		break;
	case ISCSI_OP_TMF_REQUEST:
		receive_management(wire->session, packet);
		break;
	case ISCSI_OP_NOP_OUT:
		put_be32(session_reply(wire->session, bhs, NULL, 0)->bytes + ISER_HEADER_BYTES +
				 BHS_TTT,
			 ISCSI_RESERVED_TAG);
		break;
	default:
		session_reply(wire->session, bhs, NULL, 0);
	}
}

void target_note_closing(const struct wire *wire)
{
	const struct session *session = wire->session;

	if (target.forbids_drops && session && session->commands && !session->has_answered_abort)
		world_violation("starved: a shared connection was dropped with no abort answered");
}

void target_forget_wire(struct wire *wire)
{
	if (!wire->session)
		return;
	wire->session->wire = NULL;
	release_session(wire->session);
}

static void drop_task(struct task *task)
{
	task->session->commands -= !task->waits_for;
	free_task(task);
}

void target_restart(bool forgets)
{
	world_trace("the target restarts%s", forgets ? " without its stored reservations" : "");
	list_for_each(node, &target.sessions)
		if (!session_at(node)->nexus.is_at_impostor)
			end_session(session_at(node));
	list_for_each(node, &target.tasks)
		if (task_at(node)->session->is_ended)
			drop_task(task_at(node));
	reservations_restart(forgets);
}

void target_lose_writes(const struct process *process, unsigned int lun)
{
	list_for_each(node, &network.wires)
		if (wire_at(node)->process == process && wire_at(node)->is_orphan)
			wire_at(node)->is_cut = true;
	list_for_each(node, &target.tasks) {
		struct task *task = task_at(node);

		if (task->session->process == process && !task->waits_for &&
		    bhs_lun(task->bhs) == lun && !session_is_connected(task->session))
			drop_task(task);
	}
}

void target_set_health(unsigned int lun, enum disk_health health)
{
	disks[lun].health = health;
	list_for_each(node, &target.tasks)
		if (!timer_is_armed(&task_at(node)->timer))
			timer_start(&world.scheduler, &task_at(node)->timer, world_random(10));
}

unsigned int target_commands_at(unsigned int lun)
{
	unsigned int count = 0;

	list_for_each(node, &target.tasks)
		count += !task_at(node)->waits_for && bhs_lun(task_at(node)->bhs) == lun;
	return count;
}
