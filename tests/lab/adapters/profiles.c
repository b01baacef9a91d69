/* What the sources of Linux 6.12 and rdma-core say of each family of adapters. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shim.h"

static const struct profile profiles[] = {
	{
		.name = "mlx5",
		.vendor_id = 0x02c9,
		.has_windows = true,
	},
	{
		.name = "bnxt_re",
		.vendor_id = 0x14e4,
		.inline_bytes = 96,
		.scatter_entries = 6,
		.reads_answered = 126,
		.reads_issued = 126,
	},
	{
		.name = "irdma-roce", /* E810 */
		.vendor_id = 0x8086,
		.inline_bytes = 101,
		.scatter_entries = 13,
		.reads_answered = 127,
		.reads_issued = 255,
		.has_windows = true,
	},
	{
		.name = "irdma-iwarp", /* X722. Soft-iWARP has no windows to lend it. */
		.vendor_id = 0x8086,
		.inline_bytes = 48,
		.scatter_entries = 3,
		.reads_answered = 63,
		.reads_issued = 127,
		.asks_port_mapper = true,
	},
	{
		.name = "cxgb4",
		.vendor_id = 0x1425,
		.scatter_entries = 4,
		.queue_entries = 8190,
		.completions = 65518,
		.reads_answered = 32,
		.reads_issued = 32,
		.graceful_close_ms = 60000,
		.refuses_sends_in_error = true,
		.refuses_error_while_closing = true,
		.asks_port_mapper = true,
		.holds_removal = true,
	},
	{
		.name = "qedr-roce",
		.vendor_id = 0x1077,
		.inline_bytes = 256,
		.scatter_entries = 4,
		.refuses_sends_before_ready = true,
		.holds_removal = true,
	},
	{
		.name = "qedr-iwarp",
		.vendor_id = 0x1077,
		.inline_bytes = 128,
		.scatter_entries = 4,
		.reads_answered = 32,
		.reads_issued = 32,
		.graceful_close_ms = 500, /* a guess: the source shows no bound */
		.waits_for_any_close = true,
		.asks_port_mapper = true,
		.holds_removal = true,
	},
	{
		.name = "hns", /* HIP08 */
		.vendor_id = 0x19e5,
		.inline_bytes = 32,
		.lowers_inline = true,
		.refuses_sends_before_ready = true,
	},
};

const struct profile *profile(void)
{
	const char *name = getenv("ADAPTER");

	for (size_t i = 0; name && i < sizeof(profiles) / sizeof(*profiles); i++)
		if (!strcmp(profiles[i].name, name))
			return &profiles[i];
	fputs("ADAPTER names no profile\n", stderr);
	abort();
}
