/* Log lines: filtered, rate-limited, and written by a thread of their own. */
#include "base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-journal.h>
#include <time.h>
#include <unistd.h>

#include "base/scheduler.h"
#include "base/text.h"
#include "base/threads.h"

#define RATE_WINDOW_SECONDS 10
#define RATE_LINES 100
#define RATE_KINDS 1024
#define QUEUE_LINES 1024
/* A kind of warning or error that has this many lines queued leaves the last room to others. */
#define QUEUE_FAIR_LINES 2
#define QUEUE_END QUEUE_LINES

struct line {
	enum log_level level;
	struct timespec time;
	char subject[128];
	char message[872];
};

/* One word, so that it changes without a lock. It is free once its window has passed. */
struct rate {
	_Alignas(uint64_t) uint32_t kind;
	uint32_t window : 24;
	uint32_t lines : 8;
};

static atomic_int threshold = LOG_LEVEL_WARNING;
static atomic_uint dropped_lines;
/* For each level. Kinds that find no room share the last. */
static _Atomic struct rate rates[LOG_LEVEL_DEBUG + 1][RATE_KINDS + 1];
/* A pipe carries the index of each queued line to the writer. A kind of 0 marks a free one. */
static atomic_int queue_fd = -1;
static struct line queued_lines[QUEUE_LINES];
static _Atomic uint32_t queued_kinds[QUEUE_LINES];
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

static void write_json(const struct line *line)
{
	char seconds[32];
	struct tm parts;

	strftime(seconds, sizeof(seconds), "%FT%T", gmtime_r(&line->time.tv_sec, &parts));

	json_t *object = json_pack("{s:o, s:s, s:s*, s:s}", "time",
				   json_sprintf("%s.%03ldZ", seconds, line->time.tv_nsec / 1000000),
				   "level", log_level_name(line->level), "subject",
				   *line->subject ? line->subject : NULL, "message", line->message);
	char *text = json_dumps(object, JSON_COMPACT);

	if (text)
		fprintf(stderr, "%s\n", text);
	free(text);
	json_decref(object);
}

static void write_line(const struct line *line, enum log_style style)
{
	const char *separator = *line->subject ? ": " : "";

	switch (style) {
	case LOG_STYLE_TERMINAL:
		fprintf(stderr, "%s: %s%s%s%s\n", program_invocation_short_name,
			line->level == LOG_LEVEL_WARNING ? "warning: " : "", line->subject,
			separator, line->message);
		break;
	case LOG_STYLE_JSON:
		write_json(line);
		break;
	case LOG_STYLE_JOURNAL:
		sd_journal_send("MESSAGE=%s%s%s", line->subject, separator, line->message,
				"PRIORITY=%d", (int)line->level, "ISER_SUBJECT=%s", line->subject,
				NULL);
		break;
	}
}

static void write_losses(enum log_style style)
{
	unsigned int dropped = atomic_exchange(&dropped_lines, 0);

	if (!dropped)
		return;

	struct line line = { .level = LOG_LEVEL_WARNING };

	clock_gettime(CLOCK_REALTIME, &line.time);
	text_format(line.message, sizeof(line.message),
		    "%u log lines came too fast and were dropped", dropped);
	write_line(&line, style);
}

static void *run_writer(void *unused)
{
	uint16_t index;

	while (read(writer_fd, &index, sizeof(index)) == sizeof(index) && index != QUEUE_END) {
		write_line(&queued_lines[index], writer_style);
		queued_kinds[index] = 0;
		write_losses(writer_style);
	}
	write_losses(writer_style);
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
	static const uint16_t end = QUEUE_END;
	int fd = atomic_exchange(&queue_fd, -1);

	if (fd < 0)
		return;
	/* The pipe stays open: another thread may be about to write to it. */
	fcntl(fd, F_SETFL, 0);
	if (write(fd, &end, sizeof(end)) == sizeof(end))
		pthread_join(writer, NULL);
}

/* Lines are of one kind if they have the same level, subject and format. Never 0. */
static uint32_t kind_of(enum log_level level, const char *subject, const char *format)
{
	uintptr_t words[] = { level, (uintptr_t)format };
	uint32_t crc = crc32_gzip_refl(0, (const uint8_t *)words, sizeof(words));

	crc = crc32_gzip_refl(crc, (const uint8_t *)subject, strlen(subject));
	return crc ? crc : 1;
}

static bool is_within_rate(enum log_level level, uint32_t kind)
{
	uint32_t window = (uint32_t)(1 + monotonic_ns() / NS_PER_SECOND / RATE_WINDOW_SECONDS);
	struct rate first = { .kind = kind, .window = window & 0xffffff, .lines = 1 };

	for (uint32_t step = 0;;) {
		bool is_shared = step == RATE_KINDS;
		_Atomic struct rate *rate =
			&rates[level][is_shared ? step : (kind + step) % RATE_KINDS];
		struct rate seen = *rate;
		struct rate next = first;

		if (seen.window == first.window) {
			if (seen.kind != kind && !is_shared) {
				step++;
				continue;
			}
			if (seen.lines == RATE_LINES)
				return false;
			next = seen;
			next.lines++;
		}
		if (atomic_compare_exchange_strong(rate, &seen, next))
			return true;
	}
}

/* Information may fill half of the queue, and repeated warnings and errors three quarters. */
static bool has_room(enum log_level level, uint32_t kind)
{
	unsigned int used = 0, alike = 0;

	for (size_t i = 0; i < QUEUE_LINES; i++) {
		uint32_t queued = queued_kinds[i];

		used += queued != 0;
		alike += queued == kind;
	}
	if (level > LOG_LEVEL_WARNING)
		return used < QUEUE_LINES / 2;
	return alike < QUEUE_FAIR_LINES || used < QUEUE_LINES * 3 / 4;
}

static bool enqueue(int fd, const struct line *line, uint32_t kind)
{
	if (!has_room(line->level, kind))
		return false;
	for (uint16_t index = 0; index < QUEUE_LINES; index++) {
		if (queued_kinds[index] ||
		    !atomic_compare_exchange_strong(&queued_kinds[index], &(uint32_t){ 0 }, kind))
			continue;
		queued_lines[index] = *line;
		if (write(fd, &index, sizeof(index)) == sizeof(index))
			return true;
		queued_kinds[index] = 0;
		break;
	}
	return false;
}

void log_line(enum log_level level, const char *subject, const char *format, ...)
{
	if ((int)level > threshold)
		return;
	subject = subject ? subject : "";

	uint32_t kind = kind_of(level, subject, format);

	if (!is_within_rate(level, kind)) {
		dropped_lines++;
		return;
	}

	struct line line = { .level = level };
	int caller_errno = errno;
	int fd = queue_fd;
	va_list list;

	va_start(list, format);
	text_vformat_printable(line.message, sizeof(line.message), format, list);
	va_end(list);
	text_copy(line.subject, sizeof(line.subject), subject);
	text_make_printable(line.subject);
	clock_gettime(CLOCK_REALTIME, &line.time);
	if (fd < 0) {
		write_losses(LOG_STYLE_TERMINAL);
		write_line(&line, LOG_STYLE_TERMINAL);
	} else if (!enqueue(fd, &line, kind)) {
		dropped_lines++;
	}
	errno = caller_errno;
}
