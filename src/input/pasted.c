/* Lines that people paste from iscsiadm's discovery and session lists. */
#include "pasted.h"

#include <string.h>

#define BLANKS " \t"

bool pasted_line_split(char *text, struct pasted_line *line)
{
	char *rest;
	char *word = strtok_r(text, BLANKS, &rest);

	line->transport = "";
	if (word && strchr(word, ':') == word + strlen(word) - 1) {
		word[strlen(word) - 1] = '\0';
		line->transport = word;
		const char *session = strtok_r(NULL, BLANKS, &rest);

		if (!session || session[0] != '[')
			return false;
		word = strtok_r(NULL, BLANKS, &rest);
	}
	/* The tag tells such a line from two words that were never meant as one argument. */
	if (!word || !strchr(word, ','))
		return false;
	line->portal = word;
	line->target_name = strtok_r(NULL, BLANKS, &rest);
	if (!line->target_name)
		return false;
	word = strtok_r(NULL, BLANKS, &rest);
	return !word || (word[0] == '(' && !strtok_r(NULL, BLANKS, &rest));
}
