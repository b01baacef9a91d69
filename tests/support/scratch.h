/* A scratch directory for a Criterion suite: .init = scratch_enter, .fini = scratch_leave. */
#pragma once

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char scratch[] = "/tmp/iser-test-XXXXXX";

static inline void scratch_enter(void)
{
	cr_assert(mkdtemp(scratch) && chdir(scratch) == 0);
}

static inline int scratch_remove(const char *path, const struct stat *status, int type,
				 struct FTW *walk)
{
	return remove(path);
}

static inline void scratch_leave(void)
{
	nftw(scratch, scratch_remove, 8, FTW_DEPTH | FTW_PHYS);
}

static inline void scratch_write_bytes(const char *path, const void *bytes, size_t length)
{
	FILE *file = fopen(path, "we");

	cr_assert(file && fwrite(bytes, 1, length, file) == length && fclose(file) == 0);
}

static inline void scratch_write(const char *path, const char *text)
{
	scratch_write_bytes(path, text, strlen(text));
}
