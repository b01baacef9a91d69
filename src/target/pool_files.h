/*
 * A pool's directory. Each disk or snapshot is a directory in it, which is made and taken apart
 * under unfinished/, so that one rename makes all of it appear or go. These calls block, and
 * where a system call fails they return its errno, negated.
 */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "access_list.h"
#include "base/fault.h"
#include "unit.h"

#define POOL_NAME_SIZE 65

enum pool_kind { POOL_DISK, POOL_SNAPSHOT, POOL_KINDS };
extern const char *const pool_kind_names[POOL_KINDS];

struct pool_record {
	enum pool_kind kind;
	char name[POOL_NAME_SIZE];
	char from[POOL_KINDS][POOL_NAME_SIZE]; /* what it was copied from; otherwise empty */
	int64_t time;			       /* a snapshot's. The rest is a disk's */
	uint16_t lun;
	char serial[UNIT_SERIAL_SIZE];
	struct access_list *access;
};

struct pool_files {
	char *directory;
	int lock;
	bool can_reflink;
};

bool pool_name_is_valid(const char *name);

/* Does nothing to one that exists. */
int pool_files_make(const char *directory, struct fault *fault);

/* Locks the directory, and clears what was left unfinished. Close even on an error. */
int pool_files_open(struct pool_files *files, const char *directory, struct fault *fault);
void pool_files_close(struct pool_files *files);

/* Called in order of name. It takes the record's access list, even if it fails. */
typedef int pool_record_found(void *context, struct pool_record *record, struct fault *fault);
int pool_files_scan(const struct pool_files *files, enum pool_kind kind, pool_record_found *found,
		    void *context, struct fault *fault);

/* Returns @path. */
const char *pool_files_data_path(const struct pool_files *files, const struct pool_record *record,
				 char path[PATH_MAX]);

/* Starts an unfinished one. Returns the descriptor of its empty data file. */
int pool_files_begin(const struct pool_files *files, const struct pool_record *record,
		     struct fault *fault);
/* Its data is synced. On an error it is still unfinished. */
int pool_files_publish(const struct pool_files *files, const struct pool_record *record,
		       struct fault *fault);
/* Makes it unfinished again. On an error it is still there. */
int pool_files_withdraw(const struct pool_files *files, const struct pool_record *record,
			struct fault *fault);
/* Deletes an unfinished one. */
void pool_files_discard(const struct pool_files *files, const struct pool_record *record);

/* Replaces the record of one that is published. */
int pool_files_update(const struct pool_files *files, const struct pool_record *record,
		      struct fault *fault);
/* Makes sure that the record that was last read or written outlasts a power cut. */
int pool_files_sync(const struct pool_files *files, const struct pool_record *record,
		    struct fault *fault);

/* The fields that a stored record and a reply have in common. NULL if memory is short. */
json_t *pool_record_describe(const struct pool_record *record);
