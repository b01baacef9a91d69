/*
 * NBD clients that send exactly what they are told, and may leave or dawdle at a bad moment.
 * usage: scripted-client SOCKET STEP...
 *   write BLOCK COUNT LETTER, read BLOCK COUNT, zero BLOCK COUNT, flush
 *                 a request, in blocks of 4 KiB. After "start ", its reply is not waited for
 *   client N      go on as that client, which connects if it has not yet
 *   hang-up       close this client's socket, whatever is outstanding
 *   shut-down     shut only its sending side, and say so
 *   await FILE    wait until it exists
 *   dawdle        from now on, take data at 1 MiB a second
 * Each reply is printed as its step and "ok", "failed", or the first letter that was read.
 * It ends when all have come, with status 1 if any failed.
 */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/bytes.h"

#define BLOCK_BYTES 4096U
#define PIECE_BYTES (64 * KIB)
#define CLIENTS_MAX 8
#define GREETING_BYTES 18
#define EXPORT_BYTES 10
#define REQUEST_MAGIC 0x25609513

enum command { READ = 0, WRITE = 1, FLUSH = 3, ZERO = 6 };

struct request {
	enum command command;
	uint32_t offset, bytes;
	char letter;
};

struct client {
	int socket;
	unsigned int outstanding;
};

static char **steps;
static int step_count;
static bool dawdles, has_failed;
static uint8_t piece[PIECE_BYTES];

static void put(const struct client *client, const void *data, size_t bytes)
{
	if (send(client->socket, data, bytes, MSG_NOSIGNAL) != (ssize_t)bytes)
		errx(1, "the server hung up");
}

static void get(const struct client *client, size_t bytes)
{
	if (recv(client->socket, piece, bytes, MSG_WAITALL) != (ssize_t)bytes)
		errx(1, "the server hung up");
}

static void join(struct client *client, const char *path)
{
	/* Fixed newstyle without the zeros, and the export that has no name. */
	static const uint8_t choice[20] = "\0\0\0\3IHAVEOPT\0\0\0\1\0\0\0";
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	client->socket = socket(AF_UNIX, SOCK_STREAM, 0);
	if (connect(client->socket, (struct sockaddr *)&address, sizeof(address)))
		err(1, "%s", path);
	get(client, GREETING_BYTES);
	put(client, choice, sizeof(choice));
	get(client, EXPORT_BYTES);
}

/* Returns what follows @word, or NULL if @step does not start with it. */
static char *after(char *step, const char *word)
{
	return strncmp(step, word, strlen(word)) ? NULL : step + strlen(word);
}

static struct request parse_request(char *step)
{
	static const char *const verbs[] = {
		[READ] = "read", [WRITE] = "write", [FLUSH] = "flush", [ZERO] = "zero"
	};

	if (after(step, "start "))
		step = after(step, "start ");
	for (enum command command = READ; command <= ZERO; command++) {
		char *rest = verbs[command] ? after(step, verbs[command]) : NULL;
		struct request request = { .command = command };

		if (!rest)
			continue;
		request.offset = (uint32_t)strtoul(rest, &rest, 10) * BLOCK_BYTES;
		request.bytes = (uint32_t)strtoul(rest, &rest, 10) * BLOCK_BYTES;
		request.letter = rest[strspn(rest, " ")];
		return request;
	}
	errx(2, "no such step: %s", step);
}

static void send_request(struct client *client, int step)
{
	struct request request = parse_request(steps[step]);
	uint8_t header[28];

	put_be32(header, REQUEST_MAGIC);
	put_be32(header + 4, request.command);
	put_be64(header + 8, (uint64_t)step);
	put_be64(header + 16, request.offset);
	put_be32(header + 24, request.bytes);
	put(client, header, sizeof(header));
	memset(piece, request.letter, sizeof(piece));
	for (size_t sent = 0; request.command == WRITE && sent < request.bytes; sent += PIECE_BYTES)
		put(client, piece, MIN(request.bytes - sent, PIECE_BYTES));
	client->outstanding++;
}

/* Returns the step that was answered. */
static int take_reply(struct client *client)
{
	get(client, 16);

	bool failed = get_be32(piece + 4);
	uint64_t step = get_be64(piece + 8);

	if (step >= (uint64_t)step_count)
		errx(1, "a reply to no request");

	struct request request = parse_request(steps[step]);
	char letter[2] = "";

	for (size_t taken = 0; !failed && request.command == READ && taken < request.bytes;
	     taken += PIECE_BYTES) {
		get(client, MIN(request.bytes - taken, PIECE_BYTES));
		if (!taken)
			letter[0] = (char)(piece[0] ? piece[0] : '0');
		if (dawdles)
			usleep(1000000 * PIECE_BYTES / MIB);
	}
	printf("%s: %s\n", steps[step], failed ? "failed" : *letter ? letter : "ok");
	has_failed |= failed;
	client->outstanding--;
	return (int)step;
}

int main(int argc, char **argv)
{
	struct client clients[CLIENTS_MAX] = { 0 }, *client = clients;

	if (argc < 3)
		errx(2, "usage: scripted-client SOCKET STEP...");
	steps = argv + 2;
	step_count = argc - 2;
	setlinebuf(stdout);
	for (int i = 0; i < step_count; i++) {
		if (after(steps[i], "client "))
			client = &clients[strtoul(after(steps[i], "client "), NULL, 10) %
					  CLIENTS_MAX];
		if (!client->socket)
			join(client, argv[1]);
		if (after(steps[i], "await ")) {
			while (access(after(steps[i], "await "), F_OK))
				usleep(1000);
		} else if (!strcmp(steps[i], "hang-up")) {
			close(client->socket);
			*client = (struct client){ 0 };
		} else if (!strcmp(steps[i], "shut-down")) {
			shutdown(client->socket, SHUT_WR);
			puts(steps[i]);
			fflush(stdout);
		} else if (!strcmp(steps[i], "dawdle")) {
			dawdles = true;
		} else if (!after(steps[i], "client ")) {
			send_request(client, i);
			while (!after(steps[i], "start ") && take_reply(client) != i)
				continue;
		}
	}
	for (client = clients; client < clients + CLIENTS_MAX; client++) {
		while (client->outstanding)
			take_reply(client);
	}
	return has_failed;
}
