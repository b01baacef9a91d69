/* Finding the kernel's files by a pattern. */
#include "sysfs.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>

bool sysfs_find(glob_t *matches, const char *format, ...)
{
	char pattern[PATH_MAX];
	glob_t own;
	va_list list;

	va_start(list, format);
	vsnprintf(pattern, sizeof(pattern), format, list);
	va_end(list);
	bool found = glob(pattern, 0, NULL, matches ? matches : &own) == 0;

	if (!matches)
		globfree(&own);
	return found;
}
