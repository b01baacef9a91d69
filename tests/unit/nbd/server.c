/* The socket front end, with libnbd as its well-behaved client. */
#include <errno.h>
#include <fcntl.h>
#include <libnbd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/log.h"
#include "frontend.h"
#include "peer.h"

static char directory[] = "/tmp/nbd-server-XXXXXX";
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static struct volume_queue queues[2];
static struct frontend_config config;
static struct frontend *frontend;
static struct fault fault;
static uint8_t data[4 * MIB];

static void set_up(void)
{
	log_set_level(LOG_LEVEL_ERROR);
	cr_assert_not_null(mkdtemp(directory));
	snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", directory);
	fill_randomly(disk, sizeof(disk), 1);
	for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
		queues[i].io = fake_queue_new(disk, 4 * MIB);
		queues[i].worker = queues[i].io->worker;
	}
	config = (struct frontend_config){
		.name = "db",
		.location = address.sun_path,
		.queues = queues,
		.owner = FRONTEND_DEFAULT_OWNER,
		.group = FRONTEND_DEFAULT_GROUP,
		.mode = FRONTEND_DEFAULT_MODE,
	};
}

static void tear_down(void)
{
	if (frontend)
		frontend->ops->stop(frontend, FRONTEND_REMOVE);
	for (size_t i = 0; i < ARRAY_LENGTH(queues); i++)
		fake_queue_free(queues[i].io);
	unlink(address.sun_path);
	rmdir(directory);
}

static void serve(unsigned int queue_count)
{
	config.queue_count = queue_count;
	cr_assert_eq(frontend_nbd_socket.start(&config, &frontend, &fault), 0, "%s", fault.text);
}

static int connect_silently(void)
{
	int fd = socket(AF_UNIX, SOCK_STREAM, 0);

	cr_assert_eq(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
	return fd;
}

static int connect_raw(void)
{
	uint8_t answer[18 + 10];
	int fd = connect_silently();

	send_all(fd, "\0\0\0\3IHAVEOPT\0\0\0\1\0\0\0\0", 20);
	receive_all(fd, answer, sizeof(answer));
	return fd;
}

static struct nbd_handle *connect_libnbd(void)
{
	struct nbd_handle *handle = nbd_create();

	nbd_set_strict_mode(handle, 0);
	nbd_add_meta_context(handle, LIBNBD_CONTEXT_BASE_ALLOCATION);
	cr_assert_eq(nbd_connect_unix(handle, address.sun_path), 0, "%s", nbd_get_error());
	return handle;
}

TestSuite(server, .init = set_up, .fini = tear_down, .timeout = 60);

Test(server, long_and_misaligned_requests_are_served_in_chunks)
{
	serve(1);

	struct nbd_handle *handle = connect_libnbd();

	cr_assert_eq(nbd_get_structured_replies_negotiated(handle), 1);
	fill_randomly(data, sizeof(data), 2);
	cr_assert_eq(nbd_pwrite(handle, data, sizeof(data) - 7, 1001, 0), 0);
	cr_assert_eq(memcmp(disk + 1001, data, sizeof(data) - 7), 0);
	cr_assert_eq(nbd_pread(handle, data, sizeof(data), 77, 0), 0);
	cr_assert_eq(memcmp(disk + 77, data, sizeof(data)), 0);

	queues[0].io->failing_offset = MIB;
	cr_assert_eq(nbd_pread(handle, data, sizeof(data), 0, 0), -1);
	cr_assert_eq(nbd_get_errno(), EIO);
	cr_assert_eq(nbd_pread(handle, data, 1, 0, 0), 0);
	nbd_close(handle);
}

static int keep_extents(void *kept, const char *context, uint64_t offset, uint32_t *entries,
			size_t count, int *error)
{
	memset(kept, 0, 8 * sizeof(*entries));
	memcpy(kept, entries, MIN(count, 8) * sizeof(*entries));
	return 0;
}

Test(server, block_status_shows_holes_within_the_range_asked)
{
	uint32_t kept[8];
	nbd_extent_callback callback = { .callback = keep_extents, .user_data = kept };

	serve(1);

	struct nbd_handle *handle = connect_libnbd();

	cr_assert_eq(nbd_zero(handle, MIB, 8192, 0), 0);
	cr_assert_eq(nbd_block_status(handle, 2 * MIB + 5, 0, callback, 0), 0);
	cr_assert_arr_eq(kept, ((uint32_t[8]){ 8192, 0, MIB, 3, MIB - 8192 + 5, 0 }), sizeof(kept));
	cr_assert_eq(nbd_block_status(handle, 2 * MIB, 8192, callback, LIBNBD_CMD_FLAG_REQ_ONE), 0);
	cr_assert_arr_eq(kept, ((uint32_t[8]){ MIB, 3 }), sizeof(kept));
	nbd_close(handle);
}

Test(server, clients_spread_over_queues_and_must_then_write_whole_blocks)
{
	serve(2);

	struct nbd_handle *handles[] = { connect_libnbd(), connect_libnbd() };

	for (size_t i = 0; i < 2; i++) {
		cr_assert_eq(nbd_can_multi_conn(handles[i]), 1);
		cr_assert_eq(nbd_pwrite(handles[i], data, 512, 0, 0), -1);
		cr_assert_eq(nbd_get_errno(), EINVAL);
		cr_assert_eq(nbd_pwrite(handles[i], data, 4096, 0, 0), 0);
		cr_assert_eq(queues[i].io->submitted, 1);
	}
	nbd_close(handles[0]);
	nbd_close(handles[1]);
}

Test(server, malformed_request_ends_that_connection_only)
{
	serve(1);

	int good = connect_raw();
	int bad = connect_raw();

	send_all(bad, data, 28);
	cr_assert_eq(drain(bad), 0);
	check_read(good, 0, 4096);
}

Test(server, clients_that_never_read_starve_nobody_and_lose_nothing)
{
	enum { STALLED = 4, READS = 40 };
	int stalled[STALLED];

	serve(1);
	for (int i = 0; i < STALLED; i++) {
		stalled[i] = connect_raw();
		for (uint64_t n = 0; n < READS; n++)
			send_request(stalled[i], READ, 0, n, n * 256 * KIB, 256 * KIB);
	}
	wait_for(fake_queue_held_bytes(queues[0].io) > 3 * MIB);
	check_read(connect_raw(), 0, MIB);
	for (int i = 0; i < STALLED * READS; i++) {
		uint64_t n;

		cr_assert_eq(receive_reply(stalled[i % STALLED], &n), 0);
		receive_all(stalled[i % STALLED], data, 256 * KIB);
		cr_assert_eq(memcmp(data, disk + n * 256 * KIB, 256 * KIB), 0);
	}
}

Test(server, write_of_a_vanished_client_cannot_overtake_a_newer_one)
{
	serve(1);

	int first = connect_raw();

	fake_queue_hold(queues[0].io, true);
	send_request(first, WRITE, 0, 1, 0, 3);
	send_all(first, "old", 3);
	wait_for(queues[0].io->submitted == 1);
	close(first);

	int second = connect_raw();

	send_request(second, WRITE, 0, 1, 0, 3);
	send_all(second, "new", 3);
	usleep(50000);
	fake_queue_hold(queues[0].io, false);
	cr_assert_eq(receive_reply(second, NULL), 0);
	cr_assert_arr_eq(disk, "new", 3);
}

Test(server, clients_past_the_limit_are_turned_away)
{
	int clients[32];

	serve(2);
	for (size_t i = 0; i < ARRAY_LENGTH(clients); i++)
		clients[i] = i % 2 ? connect_raw() : connect_silently();
	cr_assert_eq(drain(connect_silently()), 0);
	check_read(clients[1], 0, 512);
}

Test(server, lock_out_names_a_connected_client)
{
	char process[32];

	serve(1);

	int fd = connect_raw();

	snprintf(process, sizeof(process), "process %d ", getpid());
	cr_assert_eq(frontend->ops->lock_out(frontend, &fault), -EBUSY);
	cr_assert_not_null(strstr(fault.text, process), "%s", fault.text);
	close(fd);
	close(connect_raw());
	cr_assert_eq(frontend->ops->lock_out(frontend, &fault), 0);
}

Test(server, stop_is_bounded_with_the_target_gone)
{
	serve(1);

	int fd = connect_raw();

	fake_queue_hold(queues[0].io, true);
	send_request(fd, READ, 0, 1, 0, 512);
	wait_for(queues[0].io->submitted == 1);
	frontend->ops->stop(frontend, FRONTEND_REMOVE);
	frontend = NULL;
	cr_assert_eq(drain(fd), 0);
	cr_assert_eq(fake_queue_held_bytes(queues[0].io), 0);
	cr_assert_neq(access(address.sun_path, F_OK), 0);
}

Test(server, only_a_stale_socket_is_replaced)
{
	struct frontend *second;
	struct stat status;

	config.queue_count = 1;
	close(creat(address.sun_path, 0600));
	cr_assert_eq(frontend_nbd_socket.start(&config, &second, &fault), -EINVAL);
	cr_assert_eq(unlink(address.sun_path), 0);
	serve(1);
	cr_assert_eq(frontend_nbd_socket.start(&config, &second, &fault), -EBUSY);
	frontend->ops->stop(frontend, FRONTEND_HAND_OVER);
	serve(1);
	check_read(connect_raw(), 0, 512);
	cr_assert_eq(stat(address.sun_path, &status), 0);
	cr_assert_eq(status.st_mode & 0777, 0600);
}
