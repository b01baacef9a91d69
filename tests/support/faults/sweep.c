/*
 * usage: fault-sweep once|onward URL DISK_FILE
 * Attaches, reads, writes and detaches, again and again, failing the first call that injector.c
 * wraps, then the second, and so on until a run is untouched. "onward" fails all later calls too.
 * Each run is a process that must end with the right data or a worded error, and leak nothing.
 * With $WINDOWS set, keys are memory windows.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "frontend.h"
#include "injector.h"
#include "input/url.h"
#include "volume/volume.h"

#define RUNS_AT_ONCE 6
#define RUNS_MAX 1000
#define RUN_SECONDS_MAX 120
/* Each run has a range of the disk to itself. */
#define RANGE_BYTES (16 * KIB)
#define SHORT_WRITE_BYTES 700

enum verdict { RECOVERED = 100, GAVE_ERROR, UNTOUCHED };

struct transfer {
	struct io_request request;
	struct io_client client;
	struct io_queue *volume;
	uint8_t *bytes;
	struct worker_job *job;
};

static struct volume_options options;
static const char *disk_file;
static unsigned int run_number;

static void wrong(const char *what, const char *detail)
{
	const char *call = injector_disarm();

	printf("call %u (%s): %s%s\n", run_number, call ? call : "none", what, detail);
	exit(EXIT_FAILURE);
}

static void end_transfer(struct io_request *request)
{
	struct transfer *transfer = container_of(request, struct transfer, request);

	if (request->op == IO_READ)
		memcpy(transfer->bytes, request->buffer, request->length);
	io_release(request);
	io_client_close(&transfer->client);
	worker_job_finish(transfer->job);
}

static void start_transfer(struct worker_job *job, void *argument)
{
	struct transfer *transfer = argument;
	struct io_request *request = &transfer->request;

	transfer->job = job;
	request->done = end_transfer;
	io_client_open(&transfer->client, transfer->volume, SIZE_MAX);
	if (!io_prepare(&transfer->client, request, RANGE_BYTES))
		wrong("buffers have leaked", "");
	if (request->op == IO_WRITE)
		memcpy(request->buffer, transfer->bytes, request->length);
	io_submit(&transfer->client, request);
}

static int transfer(struct volume *volume, enum io_op op, uint8_t *bytes, uint64_t length)
{
	struct transfer transfer = {
		.request = { .op = op, .offset = run_number * RANGE_BYTES, .length = length },
		.volume = volume_queues(volume)->io,
		.bytes = bytes,
	};

	worker_await(volume_queues(volume)->worker, start_transfer, &transfer);
	if (transfer.request.error && transfer.request.error != -EIO)
		wrong("a request failed with ", strerror(-transfer.request.error));
	return transfer.request.error;
}

static void check_disk_holds(const uint8_t *expected)
{
	uint8_t stored[RANGE_BYTES];
	int fd = open(disk_file, O_RDONLY | O_CLOEXEC);

	if (pread(fd, stored, RANGE_BYTES, (off_t)(run_number * RANGE_BYTES)) != RANGE_BYTES ||
	    memcmp(stored, expected, RANGE_BYTES) != 0)
		wrong("an acknowledged write is not in ", disk_file);
	close(fd);
}

static int use_disk(struct volume *volume, struct fault *fault)
{
	uint8_t written[RANGE_BYTES], read_back[RANGE_BYTES];

	random_fill(written, sizeof(written));
	int error = transfer(volume, IO_WRITE, written, sizeof(written));
	random_fill(written, SHORT_WRITE_BYTES);
	if (!error)
		error = transfer(volume, IO_WRITE, written, SHORT_WRITE_BYTES);
	if (!error)
		error = transfer(volume, IO_FLUSH, NULL, 0);
	if (!error) {
		check_disk_holds(written);
		error = transfer(volume, IO_READ, read_back, sizeof(read_back));
	}
	if (error)
		return fault_set(fault, FAULT_IO, "a request failed");
	if (memcmp(read_back, written, sizeof(written)) != 0)
		wrong("a read returned the wrong bytes", "");
	return 0;
}

static int export_and_use(struct volume *volume, struct fault *fault)
{
	char path[PATH_MAX];
	struct frontend *frontend;
	struct frontend_config config = {
		.name = "swept",
		.identifier = "swept",
		.location = path,
		.queues = volume_queues(volume),
		.queue_count = volume_queue_count(volume),
		.owner = FRONTEND_DEFAULT_OWNER,
		.group = FRONTEND_DEFAULT_GROUP,
		.mode = FRONTEND_DEFAULT_MODE,
	};

	text_format(path, sizeof(path), "%s.%u.sock", disk_file, run_number);
	volume_get_info(volume, &config.info);
	int error = frontend_nbd_socket.start(&config, &frontend, fault);
	if (!error) {
		error = use_disk(volume, fault);
		frontend->ops->stop(frontend, FRONTEND_REMOVE);
	}
	if (access(path, F_OK) == 0)
		wrong("it left ", path);
	return error;
}

static int attach_use_and_detach(struct fault *fault)
{
	static const struct volume_hooks hooks = { .name = "swept" };
	struct discovery_result found = { 0 };
	struct engine *engine;
	struct volume *volume;
	char state[32];

	text_format(state, sizeof(state), "state.%d", getpid());
	int error = engine_new(&(struct engine_config){ state, state, .is_daemon = true }, &engine,
			       fault);
	if (error)
		return error;
	error = engine_discover(engine, &options.target, &found, fault);
	free(found.targets);
	if (!error)
		error = volume_open(engine, &options, &hooks, &volume, fault);
	if (!error) {
		error = export_and_use(volume, fault);
		volume_close(volume, VOLUME_RELEASE);
	}
	engine_free(engine);
	return error;
}

/* librdmacm keeps its devices open for the life of the process. */
static unsigned int count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	unsigned int count = 0;

	for (struct dirent *entry; (entry = readdir(directory));) {
		char target[PATH_MAX] = "";

		if (readlinkat(dirfd(directory), entry->d_name, target, sizeof(target) - 1) < 0)
			continue;
		count += !strstr(target, "uverbs") && !strstr(target, "infinibandevent");
	}
	closedir(directory);
	return count;
}

static enum verdict run(bool from_then_on)
{
	unsigned int descriptors = count_descriptors();
	struct fault fault = { 0 };

	alarm(RUN_SECONDS_MAX);
	injector_arm(run_number, from_then_on);
	int error = attach_use_and_detach(&fault);
	const char *call = injector_disarm();

	if (error && (!call || fault.kind == FAULT_NONE || !fault.text[0]))
		wrong("an error with no cause, or no words: ", fault.text);
	if (error && fault.kind != FAULT_IO && fault.kind != FAULT_HOST &&
	    fault.kind != FAULT_UNREACHABLE)
		wrong("an error that blames the user: ", fault.text);
	if (injector_find_leak())
		wrong("it leaked ", injector_find_leak());
	if (count_descriptors() != descriptors)
		wrong("it leaked ", "a descriptor");
	if (!call)
		return UNTOUCHED;
	fprintf(stderr, "call %u (%s): %s\n", run_number, call, error ? fault.text : "recovered");
	return error ? GAVE_ERROR : RECOVERED;
}

static void choose_target(const char *text)
{
	struct fault fault;
	struct url url;

	if (url_parse(text, &url, &fault))
		wrong("", fault.text);
	volume_options_init(&options);
	options.lun = (uint32_t)url.lun;
	options.no_path_timeout_ms = 500;
	options.fence_delay_ms = 0;
	options.target.iscsi = url.iscsi;
	options.target.portals[options.target.portal_count++] = url.portal;
	options.target.queue_depth = 2;
	options.target.discover_paths = false;
	options.target.keys = getenv("WINDOWS") ? KEYS_WINDOW : KEYS_AUTO;
	text_copy(options.target.iscsi.initiator_name, ISCSI_NAME_SIZE, getenv("INITIATOR_NAME"));
}

int main(int argc, char **argv)
{
	static pid_t runs[RUNS_MAX + 1];
	unsigned int counts[3] = { 0 }, failures = 0, running = 0;
	int status;

	if (argc != 4 || !getenv("INITIATOR_NAME"))
		wrong("usage: ", "INITIATOR_NAME=NAME fault-sweep once|onward URL DISK_FILE");
	choose_target(argv[2]);
	disk_file = argv[3];
	log_set_level(LOG_LEVEL_ERROR);
	setlinebuf(stdout);
	do {
		while (running < RUNS_AT_ONCE && run_number < RUNS_MAX && failures < 10 &&
		       counts[UNTOUCHED - RECOVERED] == 0) {
			running++;
			run_number++;
			runs[run_number] = fork();
			if (runs[run_number] == 0)
				exit(run(strcmp(argv[1], "onward") == 0));
		}
		pid_t ended = wait(&status);
		int verdict = WIFEXITED(status) ? WEXITSTATUS(status) : 0;

		if (verdict >= RECOVERED && verdict <= UNTOUCHED) {
			counts[verdict - RECOVERED]++;
			continue;
		}
		failures++;
		for (unsigned int number = 1; number <= run_number; number++)
			if (runs[number] == ended)
				printf("call %u: the run ended with wait status %#x\n", number,
				       status);
	} while (--running > 0);
	printf("%u calls failed in turn: %u recovered, %u gave an error\n", counts[0] + counts[1],
	       counts[0], counts[1]);
	return failures > 0 || counts[1] == 0 || counts[2] == 0;
}
