/*
 * Log lines, from any thread. @subject names the object (a volume, a portal) or is NULL. Lines
 * are made printable, and are rate-limited for each level, subject and format together.
 */
#pragma once

#include <stdbool.h>

/* The values are syslog's. */
enum log_level {
	LOG_LEVEL_ERROR = 3,
	LOG_LEVEL_WARNING = 4,
	LOG_LEVEL_INFO = 6,
	LOG_LEVEL_DEBUG = 7,
};

enum log_style {
	LOG_STYLE_TERMINAL, /* "program: subject: message" */
	LOG_STYLE_JSON,	    /* one object a line: time, level, subject, message */
	LOG_STYLE_JOURNAL,  /* the journal's own fields */
};

/*
 * Until this is called lines go straight to standard error. Afterwards a thread writes them, and
 * a line that finds its queue full is counted and dropped, so that logging never blocks. The
 * queue keeps room for warnings and errors, and of that some for those that do not repeat.
 */
int log_start_writer(enum log_style style);
/* Writes what is queued and ends the thread. */
void log_stop_writer(void);

/* The default is LOG_LEVEL_WARNING. */
void log_set_level(enum log_level level);
enum log_level log_get_level(void);
const char *log_level_name(enum log_level level);
bool log_level_parse(const char *name, enum log_level *level);

void log_line(enum log_level level, const char *subject, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#define log_error(...) log_line(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_LEVEL_DEBUG, __VA_ARGS__)
