/* A directory that lasts for one test. */
#pragma once

extern char scratch[];

void scratch_make(void);
void scratch_remove(void);

/* Both paths are relative to it. The text lasts until the next read, and is NULL with no file. */
void scratch_write(const char *path, const char *text);
const char *scratch_read(const char *path);
