/* Help, from the tables of commands and options. */
#pragma once

#include <stdio.h>

#include "command.h"

/* With a NULL @command, the program's own. */
void help_print(FILE *stream, const struct command *command);
