/*
 * A TCP relay on loopback that damages what crosses it. Prints its port, and ends after a minute.
 * usage: flipping-relay TARGET_PORT up|down PATTERN TIMES
 * The first TIMES that the hexadecimal PATTERN goes that way, its last bit is flipped.
 */
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct direction {
	int from, to;
	bool damages;
};

static uint8_t pattern[64];
static size_t pattern_bytes;
static atomic_long flips_left;

static void *forward(void *argument)
{
	struct direction *direction = argument;
	uint8_t data[65536];
	ssize_t bytes;

	while ((bytes = read(direction->from, data, sizeof(data))) > 0) {
		uint8_t *found = memmem(data, bytes, pattern, pattern_bytes);

		if (found && direction->damages && flips_left-- > 0) {
			found[pattern_bytes - 1] ^= 1;
			fputs("flipped\n", stderr);
		}
		if (send(direction->to, data, bytes, MSG_NOSIGNAL) != bytes)
			break;
	}
	shutdown(direction->to, SHUT_WR);
	free(direction);
	return NULL;
}

static void start_forwarding(int from, int to, bool damages)
{
	struct direction *direction = malloc(sizeof(*direction));
	pthread_t thread;

	if (!direction)
		abort();
	*direction = (struct direction){ from, to, damages };
	if (pthread_create(&thread, NULL, forward, direction))
		abort();
	pthread_detach(thread);
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *generic = (struct sockaddr *)&address;
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t length = sizeof(address);

	for (const char *hex = argc == 5 ? argv[3] : "";
	     hex[0] && hex[1] && pattern_bytes < sizeof(pattern); hex += 2)
		pattern[pattern_bytes++] = strtol((char[]){ hex[0], hex[1], 0 }, NULL, 16);
	if (!pattern_bytes || bind(listener, generic, length) || listen(listener, 8) ||
	    getsockname(listener, generic, &length))
		return 2;
	flips_left = strtol(argv[4], NULL, 10);
	printf("%u\n", ntohs(address.sin_port));
	fflush(stdout);
	address.sin_port = htons(strtol(argv[1], NULL, 10));
	alarm(60);
	for (;;) {
		int initiator = accept(listener, NULL, NULL),
		    target = socket(AF_INET, SOCK_STREAM, 0);

		if (initiator < 0 || connect(target, generic, length))
			return 1;
		start_forwarding(initiator, target, !strcmp(argv[2], "up"));
		start_forwarding(target, initiator, !strcmp(argv[2], "down"));
	}
}
