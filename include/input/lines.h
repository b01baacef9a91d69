/* Small text files, as editors on any system save them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/fault.h"

/*
 * file_read(), giving text with no BOM or NUL in which every line, the last too, ends in one LF.
 * Every fault is FAULT_USAGE. The caller frees *@text.
 */
int lines_read(const char *path, size_t limit_bytes, char **text, struct fault *fault);

/* The bytes of the white space that starts @text: 0, 1, or 2 for a web page's no-break space. */
size_t blank_length(const char *text);

/* Cuts white space off both ends, in place. */
char *line_trim(char *line);

/* Splits "key = value" in place, trimming both. False for a comment, or a line with no '='. */
bool line_split(char *line, char **key, char **value);
