/*
 * iser-attachd, in which call number $FAIL_CALL of those that injector.c wraps fails. Its first
 * serving process leaves that call's name, or "none", in the file $FAILED_CALL_FILE.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "injector.h"
#include "src/daemon/server.h"

int __real_server_run(struct instance *instance, pid_t supervisor);
int __wrap_server_run(struct instance *instance, pid_t supervisor);
int __wrap_server_run(struct instance *instance, pid_t supervisor)
{
	const char *number = getenv("FAIL_CALL");
	const char *path = getenv("FAILED_CALL_FILE");
	FILE *record = number && path ? fopen(path, "wxe") : NULL;

	if (!record)
		return __real_server_run(instance, supervisor);
	injector_arm((unsigned int)strtoul(number, NULL, 10), false);

	int status = __real_server_run(instance, supervisor);
	const char *call = injector_disarm();

	fputs(call ? call : "none", record);
	fclose(record);
	return status;
}
