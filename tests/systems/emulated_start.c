/*
 * Linked into every program of the arm64 build, so that programs can start one another under
 * qemu-user although the kernel knows of no emulator. PROGRAM is then a script whose only line is
 * "#!/usr/bin/qemu-aarch64 PROGRAM.arm64", and this hides that detour from the program.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*): the linker chooses these names */
int __real_main(int count, char **arguments);
int __wrap_main(int count, char **arguments);

static char script[PATH_MAX];

int __wrap_main(int count, char **arguments)
{
	const char *suffix = strrchr(arguments[0], '.');

	/* The build runs a program directly, to make the man pages. */
	if (count < 2 || !suffix || strcmp(suffix, ".arm64") != 0 ||
	    !realpath(arguments[1], script))
		return __real_main(count, arguments);
	program_invocation_name = arguments[1];
	program_invocation_short_name = basename(arguments[1]);
	return __real_main(count - 1, arguments + 1);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl*) */

/* Criterion finds its tests in its own ELF file, and then starts that file for each. */
static bool is_unit_test(void)
{
	return strstr(script, "/test-");
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int execve(const char *path, char *const arguments[], char *const environment[])
{
	bool is_self = is_unit_test() && !strncmp(path, script, strlen(script));

	return (int)syscall(SYS_execve, is_self ? script : path, arguments, environment);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t readlink(const char *path, char *target, size_t room)
{
	size_t length = strnlen(script, room);

	if (length == 0 || is_unit_test() || strcmp(path, "/proc/self/exe") != 0)
		return readlinkat(AT_FDCWD, path, target, room);
	memcpy(target, script, length);
	return (ssize_t)length;
}
