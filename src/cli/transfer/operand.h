/* What `copy` and `compare` take for each side: a URL, a file, a block device or "-". */
#pragma once

#include "../own_volume.h"
#include "transfer.h"

struct operand {
	const char *text; /* may hold a secret */
	bool is_lun;
	struct own_volume own;
	struct medium *medium;
};

/* Makes every check that needs no network, and reads the flags that copy and compare share. */
int operands_prepare(struct operand *one, struct operand *other,
		     const struct invocation *invocation, struct transfer *transfer,
		     struct fault *fault);

/* Sets *@length to the bytes that --offset and --length select. */
int operand_open_lun(struct operand *operand, const struct invocation *invocation,
		     struct engine *engine, bool writes, uint64_t *length, struct fault *fault);

/* The same for a file to read. A stream without --length has MEDIUM_UNBOUNDED. */
int operand_open_file(struct operand *operand, const struct invocation *invocation,
		      uint64_t *length, struct fault *fault);

void operands_close(struct operand *one, struct operand *other);
