/* What the serving process's threads share. */
#include "daemon.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/eventfd.h>

#include "base/text.h"

void daemon_wake(struct daemon *daemon)
{
	eventfd_write(daemon->wake_fd, 1);
}

void daemon_stop(struct daemon *daemon, enum daemon_stopping how)
{
	enum daemon_stopping serving = DAEMON_SERVING;

	atomic_compare_exchange_strong(&daemon->stopping, &serving, how);
	daemon_wake(daemon);
}

void request_warn(struct request *request, const char *subject, const char *format, ...)
{
	char text[FAULT_TEXT_SIZE];
	va_list list;

	va_start(list, format);
	text_vformat_printable(text, sizeof(text), format, list);
	va_end(list);
	log_warning(subject, "%s", text);
	pthread_mutex_lock(&request->daemon->lock);
	json_array_append_new(request->warnings, json_sprintf("%s: %s", subject, text));
	pthread_mutex_unlock(&request->daemon->lock);
}

const char *request_text(const struct request *request, const char *field)
{
	return json_string_value(json_object_get(request->fields, field));
}

bool request_flag(const struct request *request, const char *field)
{
	return json_is_true(json_object_get(request->fields, field));
}
