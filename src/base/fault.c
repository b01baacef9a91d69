/* A failure in words. */
#include "base/fault.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static int errno_of(enum fault_kind kind)
{
	switch (kind) {
	case FAULT_NONE:
	case FAULT_IO:
		break;
	case FAULT_USAGE:
		return -EINVAL;
	case FAULT_UNREACHABLE:
		return -EHOSTUNREACH;
	case FAULT_AUTHENTICATION:
		return -EKEYREJECTED;
	case FAULT_ACCESS:
		return -EACCES;
	case FAULT_NOT_FOUND:
		return -ENOENT;
	case FAULT_IN_USE:
		return -EBUSY;
	case FAULT_HOST:
		return -ENODEV;
	}
	return -EIO;
}

/* Formats into a buffer of its own, so that an argument may be the fault's old text. */
__attribute__((format(printf, 4, 0))) static int compose(struct fault *fault, const char *before,
							 const char *after, const char *format,
							 va_list list)
{
	char middle[FAULT_TEXT_SIZE];
	char whole[FAULT_TEXT_SIZE];

	vsnprintf(middle, sizeof(middle), format, list);
	text_format(whole, sizeof(whole), "%s%s%s%s", before, middle, *after ? ": " : "", after);
	text_make_printable(whole);
	text_copy(fault->text, sizeof(fault->text), whole);
	return errno_of(fault->kind);
}

/* Any call that opens something can fail so, and the remedy that its caller gives is then wrong. */
static void advise_on_descriptors(struct fault *fault)
{
	static const char remedy[] = "; raise the limit with `ulimit -n` or LimitNOFILE, or the "
				     "sysctl fs.file-max, or attach fewer volumes";
	char *cause = strstr(fault->text, "Too many open files");

	if (!cause)
		return;
	cause += strcspn(cause, ";");
	text_copy(cause, sizeof(fault->text) - (size_t)(cause - fault->text), remedy);
}

int fault_set(struct fault *fault, enum fault_kind kind, const char *format, ...)
{
	va_list list;

	fault->kind = kind;
	fault->detail = FAULT_DETAIL_NONE;
	fault->when = time(NULL);
	va_start(list, format);
	int error = compose(fault, "", "", format, list);
	va_end(list);
	advise_on_descriptors(fault);
	return error;
}

int fault_prefix(struct fault *fault, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	int error = compose(fault, "", fault->text, format, list);
	va_end(list);
	return error;
}

int fault_append(struct fault *fault, const char *format, ...)
{
	va_list list;

	va_start(list, format);
	int error = compose(fault, fault->text, "", format, list);
	va_end(list);
	return error;
}

int fault_copy(struct fault *fault, const struct fault *cause)
{
	*fault = *cause;
	return errno_of(fault->kind);
}
