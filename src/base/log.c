/* Log lines: filtered, rate-limited, and written by a thread of their own. */
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-journal.h>
#include <time.h>
#include <unistd.h>

#include "base/text.h"
#include "base/worker.h"

#define RATE_WINDOW_SECONDS 10
#define RATE_LINES 100
#define RATE_SLOTS 251

struct record {
	enum log_level level;
	unsigned int dropped;
	struct timespec time;
	char subject[128];
	char message[872];
};

_Static_assert(sizeof(struct record) <= PIPE_BUF, "a record must cross the pipe whole");

struct rate {
	_Atomic uint64_t window;
	atomic_uint lines;
};

static atomic_int threshold = LOG_LEVEL_WARNING;
static atomic_int queue_fd = -1;
static atomic_uint dropped_lines;
static struct rate rates[RATE_SLOTS];
static enum log_style writer_style;
static pthread_t writer;
static int writer_fd;

static const char *const level_names[] = {
	[LOG_LEVEL_ERROR] = "error",
	[LOG_LEVEL_WARNING] = "warning",
	[LOG_LEVEL_INFO] = "info",
	[LOG_LEVEL_DEBUG] = "debug",
};

void log_set_level(enum log_level level)
{
	threshold = (int)level;
}

enum log_level log_get_level(void)
{
	return (enum log_level)threshold;
}

const char *log_level_name(enum log_level level)
{
	return level_names[level];
}

bool log_level_parse(const char *name, enum log_level *level)
{
	for (unsigned int i = 0; i < ARRAY_LENGTH(level_names); i++) {
		if (level_names[i] && !strcasecmp(name, level_names[i])) {
			*level = (enum log_level)i;
			return true;
		}
	}
	return false;
}

static void write_json(const struct record *record)
{
	char seconds[32];
	struct tm parts;

	strftime(seconds, sizeof(seconds), "%FT%T", gmtime_r(&record->time.tv_sec, &parts));

	json_t *object =
		json_pack("{s:o, s:s, s:s*, s:s}", "time",
			  json_sprintf("%s.%03ldZ", seconds, record->time.tv_nsec / 1000000),
			  "level", log_level_name(record->level), "subject",
			  *record->subject ? record->subject : NULL, "message", record->message);
	char *line = json_dumps(object, JSON_COMPACT);

	if (line)
		fprintf(stderr, "%s\n", line);
	free(line);
	json_decref(object);
}

static void write_record(const struct record *record, enum log_style style)
{
	const char *separator = *record->subject ? ": " : "";

	switch (style) {
	case LOG_STYLE_TERMINAL:
		fprintf(stderr, "%s: %s%s%s%s\n", program_invocation_short_name,
			record->level == LOG_LEVEL_WARNING ? "warning: " : "", record->subject,
			separator, record->message);
		break;
	case LOG_STYLE_JSON:
		write_json(record);
		break;
	case LOG_STYLE_JOURNAL:
		sd_journal_send("MESSAGE=%s%s%s", record->subject, separator, record->message,
				"PRIORITY=%d", (int)record->level, "ISER_SUBJECT=%s",
				record->subject, NULL);
		break;
	}
}

static void write_with_losses(const struct record *record, enum log_style style)
{
	if (record->dropped) {
		struct record note = { .level = LOG_LEVEL_WARNING, .time = record->time };

		text_format(note.message, sizeof(note.message),
			    "%u log lines came too fast and were dropped", record->dropped);
		write_record(&note, style);
	}
	write_record(record, style);
}

static void *run_writer(void *unused)
{
	struct record record;

	while (read(writer_fd, &record, sizeof(record)) == sizeof(record) && record.level)
		write_with_losses(&record, writer_style);
	return NULL;
}

int log_start_writer(enum log_style style)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return -errno;
	fcntl(ends[1], F_SETFL, O_NONBLOCK);
	writer_style = style;
	writer_fd = ends[0];

	int error = thread_start(&writer, "log", run_writer, NULL);

	if (error) {
		close(ends[0]);
		close(ends[1]);
		return error;
	}
	queue_fd = ends[1];
	return 0;
}

void log_stop_writer(void)
{
	static const struct record end = { 0 };
	int fd = atomic_exchange(&queue_fd, -1);

	if (fd < 0)
		return;
	/* The pipe stays open: another thread may be about to write to it. */
	fcntl(fd, F_SETFL, 0);
	if (write(fd, &end, sizeof(end)) == sizeof(end))
		pthread_join(writer, NULL);
}

/* Threads may race at the turn of a window, which lets a few more lines through and no worse. */
static bool is_within_rate(const char *format)
{
	struct rate *rate = &rates[(uintptr_t)format % RATE_SLOTS];
	uint64_t window = monotonic_ns() / NS_PER_SECOND / RATE_WINDOW_SECONDS;

	if (atomic_exchange(&rate->window, window) != window)
		rate->lines = 0;
	return rate->lines++ < RATE_LINES;
}

void log_line(enum log_level level, const char *subject, const char *format, ...)
{
	if ((int)level > threshold)
		return;
	if (!is_within_rate(format)) {
		dropped_lines++;
		return;
	}

	struct record record = { .level = level, .dropped = atomic_exchange(&dropped_lines, 0) };
	int caller_errno = errno;
	int fd = queue_fd;
	va_list list;

	va_start(list, format);
	vsnprintf(record.message, sizeof(record.message), format, list);
	va_end(list);
	text_copy(record.subject, sizeof(record.subject), subject ? subject : "");
	text_make_printable(record.message);
	text_make_printable(record.subject);
	clock_gettime(CLOCK_REALTIME, &record.time);
	if (fd < 0)
		write_with_losses(&record, LOG_STYLE_TERMINAL);
	else if (write(fd, &record, sizeof(record)) < 0)
		dropped_lines += record.dropped + 1;
	errno = caller_errno;
}
