/* The kernel's one-line files. */
#include "base/sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *sysfs_read(char line[SYSFS_LINE_SIZE], const char *format, ...)
{
	char path[PATH_MAX];
	va_list list;

	va_start(list, format);
	vsnprintf(path, sizeof(path), format, list);
	va_end(list);
	FILE *file = fopen(path, "re");

	if (!file || !fgets(line, SYSFS_LINE_SIZE, file))
		line[0] = '\0';
	if (file)
		fclose(file);
	line[strcspn(line, "\n")] = '\0';
	return line;
}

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
