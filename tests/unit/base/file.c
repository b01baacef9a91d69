/* Reading small files, and replacing them whole. */
#include "base/file.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static char directory[] = "/tmp/file-test-XXXXXX";
static struct fault fault;

static void set_up(void)
{
	cr_assert(mkdtemp(directory) && !chdir(directory));
	cr_assert_eq(file_replace("f", 0640, "old", 3, &fault), 0);
}

static void tear_down(void)
{
	unlink("f");
	rmdir(directory);
}

TestSuite(file, .init = set_up, .fini = tear_down);

Test(file, a_failed_replacement_leaves_the_old_file_and_nothing_else)
{
	struct rlimit before, two_bytes;
	struct stat status;
	size_t length;
	char *text;

	getrlimit(RLIMIT_FSIZE, &before);
	two_bytes = (struct rlimit){ 2, before.rlim_max };
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &two_bytes);

	int error = file_replace("f", 0600, "newer", 5, &fault);

	setrlimit(RLIMIT_FSIZE, &before);
	cr_assert_eq(error, -EFBIG);
	cr_assert_eq(file_read("f", 100, &text, &length, &fault), 0);
	cr_assert_str_eq(text, "old");
	free(text);
	cr_assert(!stat("f", &status) && (status.st_mode & 0777) == 0640);
	cr_assert(!unlink("f") && !rmdir(directory), "a temporary file was left");
}

Test(file, too_much_is_refused_even_from_an_endless_source)
{
	size_t length;
	char *text;

	cr_assert_eq(file_read("f", 2, &text, &length, &fault), -EFBIG);
	cr_assert_eq(file_read("/dev/zero", 4096, &text, &length, &fault), -EFBIG);
	cr_assert_not_null(strstr(fault.text, "limit of 4096 bytes"));
	cr_assert_eq(file_read("absent", 10, &text, &length, &fault), -ENOENT);
}
