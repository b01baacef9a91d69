/*
 * Writes and reads a file at random, past the page cache, until SIGTERM, and checks every read
 * against the last write of its block. Each write differs, so a lost or overtaken one is seen.
 * usage: steady-writer FILE      prints "writes=N longest_pause_ms=N"; exits 1 on any error
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define WRITERS 4U
#define BLOCK_BYTES 4096U
#define BLOCK_WORDS (BLOCK_BYTES / sizeof(uint64_t))
#define WRITER_BLOCKS 256U
#define RUN_BLOCKS_MAX 8U
#define WRITES_PER_SYNC 16U
#define REST_US 5000U /* leaves an emulated CPU for the test that watches */

struct writer {
	_Alignas(BLOCK_BYTES) uint64_t buffer[RUN_BLOCKS_MAX][BLOCK_WORDS];
	uint64_t stamps[WRITER_BLOCKS]; /* 0 for a block that was never written */
	uint64_t first_block;
	uint64_t writes;
	uint64_t longest_pause_ms;
	unsigned short random[3];
	pthread_t thread;
};

static int file;
static atomic_bool stopping;

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static void end_call(struct writer *writer, const char *call, bool succeeded, uint64_t started_ms)
{
	uint64_t pause_ms = now_ms() - started_ms;

	if (!succeeded) {
		fprintf(stderr, "%s failed after %ju ms: %s\n", call, (uintmax_t)pause_ms,
			strerror(errno));
		_exit(1);
	}
	if (pause_ms > writer->longest_pause_ms)
		writer->longest_pause_ms = pause_ms;
}

static off_t block_offset(const struct writer *writer, size_t block)
{
	return (off_t)((writer->first_block + block) * BLOCK_BYTES);
}

static void write_run(struct writer *writer, size_t first, size_t count)
{
	ssize_t bytes = (ssize_t)(count * BLOCK_BYTES);
	uint64_t started_ms = now_ms();

	writer->writes++;
	for (size_t i = 0; i < count; i++) {
		uint64_t stamp = writer->writes << 32 | (writer->first_block + first + i);

		writer->stamps[first + i] = stamp;
		for (size_t word = 0; word < BLOCK_WORDS; word++)
			writer->buffer[i][word] = stamp;
	}
	end_call(writer, "write",
		 pwrite(file, writer->buffer, (size_t)bytes, block_offset(writer, first)) == bytes,
		 started_ms);
	started_ms = now_ms();
	if (writer->writes % WRITES_PER_SYNC == 0)
		end_call(writer, "sync", fdatasync(file) == 0, started_ms);
}

static void check_run(struct writer *writer, size_t first, size_t count)
{
	ssize_t bytes = (ssize_t)(count * BLOCK_BYTES);
	uint64_t started_ms = now_ms();

	end_call(writer, "read",
		 pread(file, writer->buffer, (size_t)bytes, block_offset(writer, first)) == bytes,
		 started_ms);
	for (size_t i = 0; i < count; i++)
		for (size_t word = 0; word < BLOCK_WORDS; word++)
			if (writer->buffer[i][word] != writer->stamps[first + i]) {
				fprintf(stderr, "offset %jd holds %jx, not %jx\n",
					(intmax_t)block_offset(writer, first + i),
					(uintmax_t)writer->buffer[i][word],
					(uintmax_t)writer->stamps[first + i]);
				_exit(1);
			}
}

static size_t random_below(struct writer *writer, size_t limit)
{
	return (size_t)nrand48(writer->random) % limit;
}

static void *run_writer(void *argument)
{
	struct writer *writer = argument;

	while (!stopping) {
		size_t count = 1 + random_below(writer, RUN_BLOCKS_MAX);

		write_run(writer, random_below(writer, WRITER_BLOCKS - count + 1), count);
		check_run(writer, random_below(writer, WRITER_BLOCKS - count + 1), count);
		usleep(REST_US);
	}
	for (size_t first = 0; first < WRITER_BLOCKS; first += RUN_BLOCKS_MAX)
		check_run(writer, first, RUN_BLOCKS_MAX);
	return NULL;
}

int main(int argc, char **argv)
{
	static struct writer writers[WRITERS];
	uint64_t writes = 0;
	uint64_t longest_pause_ms = 0;
	sigset_t stop;
	int received;

	sigemptyset(&stop);
	sigaddset(&stop, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stop, NULL);
	file = argc == 2 ? open(argv[1], O_RDWR | O_CREAT | O_TRUNC | O_DIRECT, 0600) : -1;
	if (file < 0 || ftruncate(file, (off_t)WRITERS * WRITER_BLOCKS * BLOCK_BYTES)) {
		perror("steady-writer FILE");
		return 1;
	}
	for (unsigned short i = 0; i < WRITERS; i++) {
		writers[i].first_block = (uint64_t)i * WRITER_BLOCKS;
		writers[i].random[1] = i;
		if (pthread_create(&writers[i].thread, NULL, run_writer, &writers[i]))
			return 1;
	}
	sigwait(&stop, &received);
	stopping = true;
	for (size_t i = 0; i < WRITERS; i++) {
		pthread_join(writers[i].thread, NULL);
		writes += writers[i].writes;
		if (writers[i].longest_pause_ms > longest_pause_ms)
			longest_pause_ms = writers[i].longest_pause_ms;
	}
	printf("writes=%ju longest_pause_ms=%ju\n", (uintmax_t)writes, (uintmax_t)longest_pause_ms);
	return 0;
}
