/*
 * A TCP relay on loopback that plays a bad network. Prints its port, and ends with its input.
 * usage: fault-relay TARGET_PORT [iscsi]
 * It takes one order a line, and logs "done" after each:
 *   stall LETTER    hold what goes to the target on the next connection to carry a block of LETTER
 *   outage LETTER   the same on every connection, and turn new ones away from then on
 *   admit           take new connections again
 *   release         deliver what was held, even if its sender is long gone
 *   cut             end every connection that is not held
 * With `iscsi` the stream is taken to be PDUs without digests. It then takes disguise.c's orders,
 * and logs logins, commands and task management too. Each line of the log starts with the
 * connection.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "disguise.h"
#include "iscsi/pdu.h"

#define CONNECTIONS_MAX 1024
#define PIECE_BYTES_MAX (2 * MIB)
#define BAIT_BYTES 256
/* A target drops the commands that arrive together with the end of their connection. */
#define LINGER_US 200000

struct connection {
	int initiator, target;
	atomic_bool is_held;
	struct disguise disguise;
	FILE *backlog;
};

static struct connection connections[CONNECTIONS_MAX];
static atomic_int connection_count, bait;
static atomic_bool bait_starts_outage, is_refusing;
static struct sockaddr_in target_address;
static bool is_iscsi;

#define NOTE(connection, format, ...) \
	printf("%td " format "\n", (connection)-connections, ##__VA_ARGS__)

/* A whole PDU, or else whatever has arrived. Returns 0 at the end. */
static size_t receive(int from, uint8_t *piece)
{
	if (!is_iscsi) {
		ssize_t bytes = read(from, piece, PIECE_BYTES_MAX);

		return bytes > 0 ? (size_t)bytes : 0;
	}
	if (recv(from, piece, ISCSI_BHS_BYTES, MSG_WAITALL) != ISCSI_BHS_BYTES)
		return 0;

	size_t rest = bhs_ahs_bytes(piece) + roundup(bhs_data_bytes(piece), 4);

	if (rest > PIECE_BYTES_MAX - ISCSI_BHS_BYTES)
		abort();
	if (rest && recv(from, piece + ISCSI_BHS_BYTES, rest, MSG_WAITALL) != (ssize_t)rest)
		return 0;
	return ISCSI_BHS_BYTES + rest;
}

static void inspect_request(struct connection *connection, uint8_t *bhs)
{
	if (bhs_opcode(bhs) == ISCSI_OP_SCSI_COMMAND) {
		NOTE(connection, "command %02x/%02x lun %u", bhs[BHS_CDB], bhs[BHS_CDB + 1],
		     bhs[BHS_LUN + 1]);
		disguise_command(&connection->disguise, bhs);
	} else if (bhs_opcode(bhs) == ISCSI_OP_TMF_REQUEST) {
		NOTE(connection, "management %u lun %u", bhs[BHS_FLAGS] & ISCSI_FUNCTION_MASK,
		     bhs[BHS_LUN + 1]);
	}
}

static void inspect_response(struct connection *connection, uint8_t *bhs)
{
	if (bhs_opcode(bhs) == ISCSI_OP_LOGIN_RESPONSE && get_be16(bhs + BHS_TSIH)) {
		NOTE(connection, "login %08x%04x", get_be32(bhs + BHS_ISID),
		     get_be16(bhs + BHS_ISID + 4));
	} else if (disguise_answer(&connection->disguise, bhs)) {
		NOTE(connection, "deferred");
	}
}

static void hold_if_baited(struct connection *connection, const uint8_t *piece, size_t bytes)
{
	uint8_t run[BAIT_BYTES];
	int letter = bait;

	memset(run, letter, sizeof(run));
	if (!letter || !memmem(piece, bytes, run, sizeof(run)) || !atomic_exchange(&bait, 0))
		return;
	connection->is_held = true;
	if (bait_starts_outage) {
		is_refusing = true;
		for (int i = 0; i < connection_count; i++)
			connections[i].is_held = true;
	}
	NOTE(connection, "held");
}

static void deliver_backlog(struct connection *connection, uint8_t *piece)
{
	size_t bytes;

	rewind(connection->backlog);
	while ((bytes = fread(piece, 1, PIECE_BYTES_MAX, connection->backlog)))
		send(connection->target, piece, bytes, MSG_NOSIGNAL);
	fclose(connection->backlog);
	connection->backlog = NULL;
	usleep(LINGER_US);
	NOTE(connection, "delivered");
}

/* It reads on while held, because a reset from the initiator would discard what is unread. */
static void *carry_requests(void *argument)
{
	struct connection *connection = argument;
	struct pollfd input = { .fd = connection->initiator, .events = POLLIN };
	uint8_t piece[PIECE_BYTES_MAX];

	while (input.fd >= 0 || connection->is_held || connection->backlog) {
		if (connection->backlog && !connection->is_held)
			deliver_backlog(connection, piece);
		if (poll(&input, 1, 10) <= 0)
			continue;

		size_t bytes = receive(input.fd, piece);

		if (!bytes) {
			input.fd = -1;
			continue;
		}
		if (is_iscsi)
			inspect_request(connection, piece);
		hold_if_baited(connection, piece, bytes);
		if (connection->is_held && !connection->backlog)
			connection->backlog = tmpfile();
		if (connection->backlog)
			fwrite(piece, 1, bytes, connection->backlog);
		else
			send(connection->target, piece, bytes, MSG_NOSIGNAL);
	}
	shutdown(connection->target, SHUT_WR);
	return NULL;
}

static void *carry_responses(void *argument)
{
	struct connection *connection = argument;
	uint8_t piece[PIECE_BYTES_MAX];
	size_t bytes;

	while ((bytes = receive(connection->target, piece))) {
		if (is_iscsi)
			inspect_response(connection, piece);
		send(connection->initiator, piece, bytes, MSG_NOSIGNAL);
	}
	shutdown(connection->initiator, SHUT_WR);
	return NULL;
}

static void start_thread(void *(*work)(void *argument), void *argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, work, argument))
		abort();
	pthread_detach(thread);
}

static int new_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)))
		abort();
	return fd;
}

static void *accept_connections(void *listener)
{
	while (connection_count < CONNECTIONS_MAX) {
		struct connection *connection = &connections[connection_count];

		connection->initiator = accept(*(int *)listener, NULL, NULL);
		connection->target = new_socket();
		connection->is_held = false;
		if (is_refusing || connect(connection->target, (struct sockaddr *)&target_address,
					   sizeof(target_address))) {
			close(connection->initiator);
			close(connection->target);
			continue;
		}
		connection_count++;
		start_thread(carry_requests, connection);
		start_thread(carry_responses, connection);
	}
	abort();
}

static void obey(const char *order, const char *argument)
{
	if (!strcmp(order, "stall") || !strcmp(order, "outage")) {
		bait_starts_outage = !strcmp(order, "outage");
		bait = (unsigned char)*argument;
	} else if (!strcmp(order, "admit")) {
		is_refusing = false;
	} else if (!strcmp(order, "release")) {
		for (int i = 0; i < connection_count; i++)
			connections[i].is_held = false;
	} else if (!strcmp(order, "cut")) {
		for (int i = connection_count - 1; i >= 0; i--) {
			if (!connections[i].is_held)
				shutdown(connections[i].initiator, SHUT_RDWR);
		}
	} else if (!disguise_obey(order, argument)) {
		abort();
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	static int listener;
	char line[64];

	listener = new_socket();
	if (argc < 2 || bind(listener, (struct sockaddr *)&address, length) ||
	    listen(listener, 64) || getsockname(listener, (struct sockaddr *)&address, &length))
		return 2;
	is_iscsi = argc > 2;
	target_address = address;
	target_address.sin_port = htons((uint16_t)strtol(argv[1], NULL, 10));
	setlinebuf(stdout);
	printf("%u\n", ntohs(address.sin_port));
	start_thread(accept_connections, &listener);
	while (fgets(line, sizeof(line), stdin)) {
		char order[16] = "", argument[32] = "";

		sscanf(line, "%15s %31s", order, argument);
		obey(order, argument);
		puts("done");
	}
	return 0;
}
