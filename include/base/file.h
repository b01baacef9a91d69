/* Small files that must never be seen half written, and locks. These calls block. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/fault.h"

/*
 * Reads a whole file, or pipe, of at most @limit_bytes. *@text is NUL-terminated and the caller
 * frees it. Returns the system's own errno, negated, so that -ENOENT can be told apart.
 */
int file_read(const char *path, size_t limit_bytes, char **text, size_t *length,
	      struct fault *fault);

/* Replaces @path atomically and durably. On any failure the old file is left whole. */
int file_replace(const char *path, mode_t mode, const void *data, size_t length,
		 struct fault *fault);

/* As safe against a crash of the process, and far faster. A power cut may lose or empty it. */
int file_replace_unsynced(const char *path, mode_t mode, const void *data, size_t length,
			  struct fault *fault);

/* Removes @path durably: 1 if it did, 0 if there was no such file. */
int file_remove(const char *path, struct fault *fault);

/* Makes the creation or removal of @path outlast a power cut. */
int file_sync_name(const char *path, struct fault *fault);

/* mkdir -p. @mode applies to the last directory only. */
int file_make_directory(const char *path, mode_t mode, struct fault *fault);

/*
 * Locks a number among all who use @directory, in any process, until file_unlock() or death. It
 * writes nothing, so the directory may be full or read-only. Returns the lock, or -EBUSY if
 * another has it, or the system's errno, negated.
 */
int file_lock_number(const char *directory, uint64_t number, struct fault *fault);
void file_unlock(int lock);
