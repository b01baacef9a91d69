/* What the model target does with a SCSI command. */
#include "target.h"

#define SLOW_DISK_MS 6000

static struct packet *reply(struct session *session, const struct packet *command, uint8_t status,
			    const void *data, uint32_t bytes)
{
	struct packet *packet = session_reply(session, packet_bhs(command), data, bytes);

	packet->bytes[ISER_HEADER_BYTES + BHS_STATUS] = status;
	packet->sender = command->sender;
	packet->lun = bhs_lun(packet_bhs(command));
	return packet;
}

struct packet *command_reply_status(struct session *session, const struct packet *command,
				    uint8_t status)
{
	tallies[TALLY_CONFLICTS] += status == SCSI_RESERVATION_CONFLICT;
	return reply(session, command, status, NULL, 0);
}

struct packet *command_reply_sense(struct session *session, const struct packet *command,
				   struct scsi_sense sense)
{
	uint8_t data[2 + SCSI_FIXED_SENSE_BYTES] = { 0, SCSI_FIXED_SENSE_BYTES };

	if (sense.code != ASC_INVALID_OPCODE)
		world_trace("session %u: command %02x gets sense %x/%04x",
			    session->nexus.session_number, packet_bhs(command)[BHS_CDB], sense.key,
			    sense.code);
	scsi_sense_encode(sense, data + 2);
	return reply(session, command, SCSI_CHECK_CONDITION, data, sizeof(data));
}

struct packet *command_reply_data(struct session *session, const struct packet *command,
				  const uint8_t *answer, uint32_t length)
{
	uint32_t expected = get_be32(packet_bhs(command) + BHS_EXPECTED_LENGTH);
	uint32_t bytes = MIN(length, expected);
	struct packet *packet = reply(session, command, SCSI_GOOD, NULL, 0);
	uint8_t *bhs = packet->bytes + ISER_HEADER_BYTES;

	if (bytes && session_is_connected(session))
		memcpy(fake_reach(&session->wire->fake, iser_header_decode(command->bytes).read,
				  bytes, REMOTE_ACCESS_WRITE),
		       answer, bytes);
	bhs[BHS_FLAGS] |= bytes < expected ? ISCSI_RESIDUAL_UNDERFLOW : 0;
	put_be32(bhs + BHS_RESIDUAL, expected - bytes);
	return packet;
}

static struct block_range range_of(const uint8_t *cdb, const uint8_t *data)
{
	struct block_range range = { get_be64(cdb + 2), get_be32(cdb + 10) };

	if (cdb[0] == SCSI_UNMAP)
		range = (struct block_range){ get_be64(data + 8), get_be32(data + 16) };
	if (range.blocks == 0 || range.blocks > target.max_transfer_blocks ||
	    range.lba + range.blocks > DISK_BLOCKS)
		world_violation("a command broke the disk's limits");
	return range;
}

void command_run(const struct task *task)
{
	struct session *session = task->session;
	struct disk *disk = &disks[bhs_lun(task->bhs)];
	const uint8_t *cdb = task->bhs + BHS_CDB;

	if (cdb[0] == SCSI_SYNCHRONIZE_CACHE_10)
		return;

	struct block_range range = range_of(cdb, task->data);
	bool is_write = cdb[0] == SCSI_WRITE_16;

	if (cdb[0] == SCSI_READ_16) {
		if (session_is_connected(session))
			disk_read(disk, range,
				  fake_reach(&session->wire->fake, task->header.read,
					     range.blocks * BLOCK_BYTES, REMOTE_ACCESS_WRITE));
		return;
	}
	tallies[TALLY_LATE_WRITES] += !session_is_connected(session);
	world_trace("LUN %td: blocks %u+%u land from session %u%s", disk - disks,
		    (unsigned int)range.lba, range.blocks, session->nexus.session_number,
		    session_is_connected(session) ? "" : ", late");
	disk_write(disk, range, is_write ? task->data : NULL);
	if (!target.has_write_cache || (is_write && target.has_fua && cdb[1] & SCSI_FLAG_FUA))
		disk_make_stable(disk, range);
}

/* Where no fence waits for the disk, only strict fencing allows it to outlast the delay. */
static uint32_t disk_delay_ms(const struct disk *disk)
{
	if (disk->health == DISK_SLOW)
		return 500 + world_random(1000);
	if (world.is_stormy && one_in(target.slow_one_in))
		return world_random(target.kind->login_waits || world.is_strict ? SLOW_DISK_MS
										: FENCE_DELAY_MS);
	return world_random(12);
}

/* The disk that has taken the LUN's place. No write may come, as none has seen it yet. */
static void use_stranger(struct session *session, const struct packet *command, struct disk *disk)
{
	const uint8_t *bhs = packet_bhs(command);
	uint32_t bytes = get_be32(bhs + BHS_EXPECTED_LENGTH);

	if (session->nexus.is_at_impostor || changes_disk(bhs[BHS_CDB]))
		world_violation("identity: I/O went to a disk that is not ours");
	if (bytes && session_is_connected(session))
		memset(fake_reach(&session->wire->fake, iser_header_decode(command->bytes).read,
				  bytes, REMOTE_ACCESS_WRITE),
		       'x', bytes);
	disk->stranger_used_ns = world_now_ns();
	command_reply_status(session, command, SCSI_GOOD);
}

static void use_disk(struct session *session, const struct packet *command, struct disk *disk)
{
	uint8_t opcode = packet_bhs(command)[BHS_CDB];

	if (opcode != SCSI_READ_16 && !reservation_lets_write(session, command)) {
		command_reply_status(session, command, SCSI_RESERVATION_CONFLICT);
		return;
	}
	/* It owes nothing to a write that ends after it has begun. */
	if (opcode == SCSI_SYNCHRONIZE_CACHE_10)
		disk_make_stable(disk, (struct block_range){ 0, DISK_BLOCKS });
	session->commands++;
	task_start(session, command, disk_delay_ms(disk));
}

static void describe(struct session *session, const struct packet *command, bool is_stranger)
{
	const uint8_t *cdb = packet_bhs(command) + BHS_CDB;
	unsigned int lun = bhs_lun(packet_bhs(command));
	uint8_t answer[ANSWER_BYTES];
	int length = description_answer(lun, is_stranger, cdb, answer);

	if (length < 0) {
		command_reply_sense(session, command,
				    (struct scsi_sense){ .key = SENSE_ILLEGAL_REQUEST,
							 .code = ASC_INVALID_OPCODE });
		return;
	}

	struct packet *packet = command_reply_data(session, command, answer, (uint32_t)length);

	if (cdb[0] != SCSI_INQUIRY || (cdb[2] != SCSI_VPD_SERIAL && cdb[2] != SCSI_VPD_DESIGNATORS))
		return;
	packet->news = is_stranger ? NEWS_OTHER_DISK : NEWS_OUR_DISK;
	if (!is_stranger)
		disks[lun].identified_ns = world_now_ns();
	tallies[TALLY_SWAPS] += is_stranger && !session->nexus.is_at_impostor;
}

static void attend(struct session *session, const struct packet *command, uint16_t code)
{
	struct scsi_sense sense = { .key = SENSE_UNIT_ATTENTION, .code = code };
	struct packet *packet = command_reply_sense(session, command, sense);

	if (code == ASC_REGISTRATIONS_PREEMPTED)
		packet->news = NEWS_EVICTION;
}

/* Returns false if there is nothing to tell, and the command is to run. */
static bool tell_instead(struct session *session, const struct packet *command, bool is_stranger)
{
	static const uint16_t attentions[] = { ASC_POWER_ON_OR_RESET, ASC_CAPACITY_CHANGED,
					       ASC_ACCESS_STATE_CHANGED };
	unsigned int lun = bhs_lun(packet_bhs(command));
	uint16_t *attention = &session->luns[lun].attention;
	uint32_t chance = world.is_stormy ? world_random(256) : UINT32_MAX;

	if (disks[lun].health == DISK_UNMAPPED) {
		command_reply_sense(session, command,
				    (struct scsi_sense){ .key = SENSE_ILLEGAL_REQUEST,
							 .code = ASC_LUN_NOT_SUPPORTED });
	} else if (command->sender.sent_ns <= session->luns[lun].refuses_until_ns) {
		tallies[TALLY_REFUSED_BY_RESET]++;
		attend(session, command, ASC_LUN_RESET);
	} else if (*attention && packet_bhs(command)[BHS_CDB] != SCSI_INQUIRY) {
		attend(session, command, *attention);
		*attention = ASC_NONE;
	} else if (disks[lun].has_deferred_error && !is_stranger && one_in(3)) {
		struct scsi_sense sense = { .key = SENSE_MEDIUM_ERROR,
					    .code = ASC_WRITE_ERROR,
					    .deferred = true };

		disks[lun].has_deferred_error = false;
		command_reply_sense(session, command, sense)->news = NEWS_DEFERRED_ERROR;
	} else if (chance < ARRAY_LENGTH(attentions)) {
		attend(session, command, attentions[chance]);
	} else if (chance == ARRAY_LENGTH(attentions)) {
		command_reply_status(session, command, SCSI_BUSY);
	} else {
		return false;
	}
	return true;
}

static bool needs_disk(uint8_t opcode)
{
	return opcode == SCSI_READ_16 || opcode == SCSI_WRITE_16 ||
	       opcode == SCSI_SYNCHRONIZE_CACHE_10 || (target.is_thin && changes_disk(opcode));
}

static bool turn_away(struct session *session, const struct packet *command)
{
	const uint8_t *cdb = packet_bhs(command) + BHS_CDB;
	struct network_path *path = &network.paths[session->nexus.path];
	uint16_t code = target.refuses ? target.refuses(cdb) : ASC_NONE;
	bool is_sick = needs_disk(cdb[0]) && world_now_ns() < path->sick_until_ns;

	if (path->ignores_all || (path->ignores_io && needs_disk(cdb[0])))
		return true;
	if (code) {
		command_reply_sense(
			session, command,
			(struct scsi_sense){ .key = SENSE_ILLEGAL_REQUEST, .code = code });
	} else if (is_sick && path->sick_status == SCSI_CHECK_CONDITION) {
		command_reply_sense(
			session, command,
			(struct scsi_sense){ .key = path->sick_key, .code = path->sick_code });
	} else if (is_sick) {
		command_reply_status(session, command, path->sick_status);
	} else if (needs_disk(cdb[0]) && target.task_set_size &&
		   session->commands >= target.task_set_size) {
		command_reply_status(session, command, SCSI_TASK_SET_FULL);
	} else {
		path->io_commands += needs_disk(cdb[0]);
		return false;
	}
	path->refusals++;
	tallies[TALLY_TURNED_AWAY]++;
	return true;
}

void command_receive(struct session *session, const struct packet *command)
{
	const uint8_t *bhs = packet_bhs(command);
	uint32_t cmd_sn = get_be32(bhs + BHS_CMD_SN);
	uint8_t opcode = bhs[BHS_CDB];

	if (cmd_sn != session->exp_cmd_sn++ || (int32_t)(cmd_sn - session->max_cmd_sn) > 0)
		world_violation("credit: a command came from outside the window");
	if (world.is_instant && needs_disk(opcode)) {
		session_reply(session, bhs, NULL, 0);
		return;
	}

	struct disk *disk = &disks[bhs_lun(bhs)];
	bool is_stranger = session->nexus.is_at_impostor || disk->is_swapped;

	if (!world.is_instant &&
	    (tell_instead(session, command, is_stranger) || turn_away(session, command)))
		return;
	if (needs_disk(opcode) && is_stranger)
		use_stranger(session, command, disk);
	else if (needs_disk(opcode))
		use_disk(session, command, disk);
	else if (opcode == SCSI_PERSISTENT_RESERVE_IN && !is_stranger)
		reservation_in(session, command);
	else if (opcode == SCSI_PERSISTENT_RESERVE_OUT && !is_stranger)
		reservation_out(session, command);
	else
		describe(session, command, is_stranger);
}
