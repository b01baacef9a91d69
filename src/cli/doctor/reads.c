/* A small read and a large one. A login's packets are small, so only these can meet a low MTU. */
#include <errno.h>

#include "base/bytes.h"
#include "diagnosis.h"
#include "input/quantity.h"

#define LARGE_READ_BYTES (256 * KIB)
#define READ_TIMEOUT_MS 5000
#define USUAL_MTU 1500
#define PING_HEADER_BYTES(family) ((family) == AF_INET6 ? 48U : 28U)

static int fail_as_lost(struct diagnosis *diagnosis, const char *layer, const char *size)
{
	const struct route *route = &diagnosis->route;

	return finding_fail(
		diagnosis, layer, FAULT_IO,
		"a read of %s got no answer in %d s though smaller packets pass, which points to "
		"an MTU mismatch; give %s (MTU %u), every switch on the way and the target one "
		"MTU, as in 'ip link set %s mtu %d', and test the way with 'ping -M do -s %u %s'",
		size, READ_TIMEOUT_MS / 1000, route->interface, route->mtu, route->interface,
		USUAL_MTU, route->mtu - PING_HEADER_BYTES(route->peer.ss_family),
		diagnosis->options.volume.target.portals[0].host);
}

static int diagnose_read(struct diagnosis *diagnosis, struct volume *volume, const char *layer,
			 uint64_t bytes)
{
	char size[QUANTITY_TEXT_SIZE];
	struct fault fault;
	uint64_t started_ns = monotonic_ns();
	int error = volume_try_read(volume, bytes, READ_TIMEOUT_MS, &fault);

	size_format(bytes, size);
	if (!error) {
		finding_ok(diagnosis, layer, "%s in %.1f ms", size,
			   (double)(monotonic_ns() - started_ns) / (double)NS_PER_MS);
		return 0;
	}
	if (error == -ETIMEDOUT && bytes > USUAL_MTU)
		return fail_as_lost(diagnosis, layer, size);
	if (error == -ETIMEDOUT)
		return finding_fail(
			diagnosis, layer, FAULT_IO,
			"a read of %s got no answer in %d s; look at the target's disk and its log",
			size, READ_TIMEOUT_MS / 1000);
	return finding_fail(diagnosis, layer, FAULT_IO,
			    "with %s, %s; look at the target's disk and its log", size, fault.text);
}

int diagnose_reads(struct diagnosis *diagnosis, struct volume *volume)
{
	struct volume_info info;

	volume_get_info(volume, &info);
	volume_set_no_path_timeout(volume, WAIT_FOREVER);
	int error = diagnose_read(diagnosis, volume, "small read", info.block_size);

	if (error)
		return error;
	return diagnose_read(diagnosis, volume, "large read",
			     MIN(LARGE_READ_BYTES, MIN(info.size_bytes, info.max_request_bytes)));
}
