/* Prints how far a transfer has come, how fast it goes, and how long is left. */
#include "progress.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/scheduler.h"
#include "base/text.h"
#include "input/quantity.h"

#define TERMINAL_INTERVAL_NS (250 * NS_PER_MS)
#define LOG_INTERVAL_NS (2 * NS_PER_SECOND)
#define RATE_MEMORY_SECONDS 2.0
#define TIME_LEFT_MAX_SECONDS (1000 * 3600.0)
#define BAR_COLUMNS 20
#define TEXT_COLUMNS 58

void progress_start(struct progress *progress, const char *verb, uint64_t total, bool enabled,
		    uint64_t now_ns)
{
	*progress = (struct progress){
		.verb = verb,
		.total = total,
		.enabled = enabled,
		.on_terminal = isatty(STDERR_FILENO),
		.sampled_ns = now_ns,
	};
}

static void format_time_left(const struct progress *progress, uint64_t done, char *text,
			     size_t size)
{
	double left = (double)(progress->total - done);
	unsigned int seconds;

	if (left >= progress->rate * TIME_LEFT_MAX_SECONDS) {
		text_copy(text, size, "stalled");
		return;
	}
	seconds = (unsigned int)(left / progress->rate + 0.5);
	text_format(text, size, "%u:%02u:%02u left", seconds / 3600, seconds / 60 % 60,
		    seconds % 60);
}

void progress_format(const struct progress *progress, uint64_t done, unsigned int columns,
		     char line[PROGRESS_LINE_SIZE])
{
	char amount[QUANTITY_TEXT_SIZE];
	char rate[QUANTITY_TEXT_SIZE];
	char left[QUANTITY_TEXT_SIZE];
	char bar[BAR_COLUMNS + 4] = "";
	int percent;

	size_format(done, amount);
	size_format((uint64_t)progress->rate, rate);
	if (!progress->total) {
		text_format(line, PROGRESS_LINE_SIZE, "%s %s, %s/s", progress->verb, amount, rate);
		return;
	}
	percent = (int)(100.0 * (double)done / (double)progress->total);
	if (columns >= TEXT_COLUMNS + BAR_COLUMNS)
		text_format(bar, sizeof(bar), "[%-*.*s] ", BAR_COLUMNS, percent * BAR_COLUMNS / 100,
			    "====================");
	format_time_left(progress, done, left, sizeof(left));
	text_format(line, PROGRESS_LINE_SIZE, "%s %s%d%% %s, %s/s, %s", progress->verb, bar,
		    percent, amount, rate, left);
}

static void sample_rate(struct progress *progress, uint64_t done, uint64_t now_ns)
{
	double seconds = (double)(now_ns - progress->sampled_ns) / NS_PER_SECOND;
	double rate = (double)(done - progress->sampled_done) / seconds;
	double weight = progress->drawn ? seconds / (seconds + RATE_MEMORY_SECONDS) : 1;

	progress->rate += (rate - progress->rate) * weight;
	progress->sampled_ns = now_ns;
	progress->sampled_done = done;
}

void progress_update(struct progress *progress, uint64_t done, uint64_t now_ns)
{
	uint64_t interval_ns = progress->on_terminal ? TERMINAL_INTERVAL_NS : LOG_INTERVAL_NS;
	struct winsize window = { 0 };
	char line[PROGRESS_LINE_SIZE];

	if (!progress->enabled || now_ns - progress->sampled_ns < interval_ns)
		return;
	sample_rate(progress, done, now_ns);
	progress->drawn = true;
	if (!progress->on_terminal) {
		progress_format(progress, done, 0, line);
		fprintf(stderr, "%s\n", line);
		return;
	}
	if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) < 0 || !window.ws_col)
		window.ws_col = 80;
	progress_format(progress, done, window.ws_col, line);
	/* The cursor waits at the left, so that a log line replaces the bar. */
	fprintf(stderr, "%.*s\033[K\r", window.ws_col - 1, line);
}

void progress_end(struct progress *progress)
{
	if (progress->drawn && progress->on_terminal)
		fputs("\033[K", stderr);
}
