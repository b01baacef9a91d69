/* Units that come into an initiator's view and leave it, and writes that are held. */
#include <stdlib.h>

#include "rig.h"

enum { NO_SUCH_LUN = 0x052500, LUNS_CHANGED = 0x063f0e };

static const struct access_list nobody;
static struct peer *peer;
static uint8_t data[512];

static void start(void)
{
	rig_start();
	peer = peer_log_in(1);
}

TestSuite(masking, .init = start, .fini = rig_stop);

static unsigned int test_unit_ready(uint8_t lun)
{
	return peer_run(peer, lun, CDB(0), NO_DATA, NULL, 0);
}

static uint32_t count_luns(void)
{
	cr_assert_eq(peer_run(peer, 0, CDB(0xa0, [8] = 2), IN, data, sizeof(data)), 0);
	return get_be32(data) / 8;
}

Test(masking, a_masked_lun_is_absent_for_commands_and_task_management)
{
	device_set_access(&rig.server.device, &rig.units[0], &nobody);
	cr_assert_eq(count_luns(), 2);
	cr_assert(data[9] == 1 && data[17] == 2);
	cr_assert_eq(peer_run(peer, 0, CDB(0x12, [4] = 96), IN, data, 96), 0);
	cr_assert_eq(data[0], 0x7f);
	cr_assert_eq(peer_run(peer, 0, CDB(0x12, 1, 0x80, 0, 96), IN, data, 96), NO_SUCH_LUN);
	cr_assert_eq(peer_run(peer, 0, CDB(0x2a, [8] = 1), OUT, data, 512), NO_SUCH_LUN);
	cr_assert_eq(peer_run(peer, 0, CDB(0x5f, 6, [8] = 24), OUT, data, 24), NO_SUCH_LUN);
	peer_start_management(peer, 5, 0, ~0U);
	cr_assert_eq(peer_reply(peer)->bhs[2], 2);

	peer = peer_log_in(2);
	cr_assert_eq(test_unit_ready(0), NO_SUCH_LUN);
	cr_assert_eq(test_unit_ready(1), 0);
}

Test(masking, a_session_is_told_once_and_only_if_its_own_list_changes)
{
	struct access_list *us =
		access_list_changed(&nobody, "IQN.2026-12.example.test:HOST", true);

	device_set_access(&rig.server.device, &rig.units[0], us);
	cr_assert_eq(test_unit_ready(0), 0);
	device_set_access(&rig.server.device, &rig.units[0], &nobody);
	cr_assert_eq(test_unit_ready(0), NO_SUCH_LUN);
	cr_assert_eq(test_unit_ready(1), LUNS_CHANGED);
	cr_assert_eq(test_unit_ready(2), 0);
	device_set_access(&rig.server.device, &rig.units[0], us);
	cr_assert_eq(count_luns(), 3);
	cr_assert_eq(test_unit_ready(0), 0);
	rig.units[0].access = NULL;
	free(us);
}

Test(masking, held_writes_wait_in_order_while_reads_go_on)
{
	uint8_t first[512] = { 1 }, second[512] = { 2 };

	rig.units[0].holds_writes = true;
	peer_start(peer, 0, CDB(0x2a, [8] = 1), OUT, first, 512, 512);
	peer_start(peer, 0, CDB(0x2a, [8] = 1), OUT, second, 512, 512);
	rig_settle();
	cr_assert_eq(peer_waiting(peer), 0);
	cr_assert_eq(peer_run(peer, 0, CDB(0x28, [8] = 1), IN, data, 512), 0);
	cr_assert_eq(data[0], 0);

	rig.units[0].holds_writes = false;
	tasks_check_fences(&rig.server.check_fences);
	cr_assert_eq(rig.units[0].writes_on_disk, 2);
	rig_settle();
	cr_assert_eq(peer_waiting(peer), 2);
	cr_assert_eq(rig.units[0].writes_on_disk, 0);
	rig_read_image(0, 0, data, 512);
	cr_assert_eq(data[0], 2);
}
