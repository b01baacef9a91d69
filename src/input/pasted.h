/* Lines that people paste from iscsiadm's discovery and session lists. */
#pragma once

#include <stdbool.h>

struct pasted_line {
	const char *transport; /* "iser", "tcp" and so on, or empty */
	const char *portal;
	const char *target_name;
};

/* "[iser: [27]] 192.0.2.2:3260,1 iqn... [(non-flash)]". Cuts @text up, whatever it returns. */
bool pasted_line_split(char *text, struct pasted_line *line);
