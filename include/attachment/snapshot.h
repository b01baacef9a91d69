/*
 * The one snapshot that an attachment may have, and the file or socket that shows it. Closing the
 * attachment ends it, so each call names its @holder, and fails if that one's snapshot has gone.
 */
#pragma once

#include "attachment/attachment.h"
#include "attachment/scratch.h"

struct snapshot_request {
	pid_t holder;  /* unique among the holders of the moment */
	pid_t process; /* for messages */
	const char *scratch_directory;
	enum frontend_kind frontend;
	const char *location;
};

struct snapshot_status {
	bool exists;
	char path[PATH_MAX]; /* empty until it is served */
	char scratch_directory[PATH_MAX];
	struct scratch_use scratch;
	struct fault failure; /* of no kind while it is sound */
};

/* Takes @scratch, even if it fails. */
int attachment_snapshot_prepare(struct attachment *attachment,
				const struct snapshot_request *request,
				struct scratch_space *scratch, struct fault *fault);

enum snapshot_step {
	SNAPSHOT_TAKE,
	SNAPSHOT_SERVE,
	SNAPSHOT_CHECK, /* after a failure, this gives the scratch space back */
	SNAPSHOT_END,	/* fails if it has not been sound throughout */
};

int attachment_snapshot_step(struct attachment *attachment, pid_t holder, enum snapshot_step step,
			     struct fault *fault);

/* Does not block. */
void attachment_snapshot_status(struct attachment *attachment, struct snapshot_status *status);

/* Where the file of a volume's snapshot is, unless its taker chooses. */
#define SNAPSHOT_DIRECTORY_FORMAT "%s/snapshots"
