/* The strategies by which a peer is let into a domain's memory, and the choice among them. */
#include <errno.h>
#include <stdlib.h>

#include "base/log.h"
#include "internal.h"

/* What revoke() returns when the buffer is not safe until the endpoint has closed. */
#define NEVER_REVOKED UINT64_MAX

struct key_window {
	struct ibv_mw *window;
	uint32_t key;
};

static uint64_t refuse_invalidation(struct verbs_endpoint *endpoint)
{
	verbs_endpoint_break(endpoint, "the target invalidated a key that was not the command's; "
				       "report this to its vendor, and use --keys region");
	return NEVER_REVOKED;
}

static uint32_t expose_region(struct verbs_endpoint *endpoint, uint32_t slot,
			      struct verbs_place place, uint32_t bytes, enum remote_access access)
{
	return place.mr->rkey;
}

static uint64_t revoke_region(struct verbs_endpoint *endpoint, uint32_t slot,
			      const struct endpoint_message *answer)
{
	return answer->invalidated ? refuse_invalidation(endpoint) : 0;
}

static const struct key_ops region_keys = {
	.name = "region",
	.region_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	.expose = expose_region,
	.revoke = revoke_region,
};

static int allocate_windows(struct verbs_endpoint *endpoint)
{
	endpoint->windows = calloc(endpoint->config.key_slots, sizeof(*endpoint->windows));
	if (!endpoint->windows)
		return -ENOMEM;
	for (uint32_t slot = 0; slot < endpoint->config.key_slots; slot++) {
		struct ibv_mw *window = ibv_alloc_mw(endpoint->registration->pd, IBV_MW_TYPE_2);

		if (!window)
			return -errno;
		endpoint->windows[slot] = (struct key_window){ window, window->rkey };
	}
	return 0;
}

static void free_windows(struct verbs_endpoint *endpoint)
{
	for (uint32_t slot = 0; endpoint->windows && slot < endpoint->config.key_slots; slot++)
		if (endpoint->windows[slot].window)
			ibv_dealloc_mw(endpoint->windows[slot].window);
	free(endpoint->windows);
}

static uint32_t expose_window(struct verbs_endpoint *endpoint, uint32_t slot,
			      struct verbs_place place, uint32_t bytes, enum remote_access access)
{
	struct key_window *entry = &endpoint->windows[slot];
	struct ibv_send_wr *request = &verbs_stage(endpoint, IBV_WR_BIND_MW, false)->request;

	/* The driver names the window by its old key, which it reads at the doorbell. */
	entry->window->rkey = entry->key;
	entry->key = ibv_inc_rkey(entry->key);
	request->bind_mw.mw = entry->window;
	request->bind_mw.rkey = entry->key;
	request->bind_mw.bind_info = (struct ibv_mw_bind_info){
		.mr = place.mr,
		.addr = place.address,
		.length = bytes,
		.mw_access_flags = access == REMOTE_ACCESS_READ ? IBV_ACCESS_REMOTE_READ
								: IBV_ACCESS_REMOTE_WRITE,
	};
	return entry->key;
}

static uint64_t revoke_window(struct verbs_endpoint *endpoint, uint32_t slot,
			      const struct endpoint_message *answer)
{
	uint32_t key = endpoint->windows[slot].key;

	if (answer->invalidated)
		return answer->invalidated_key == key ? 0 : refuse_invalidation(endpoint);
	verbs_stage(endpoint, IBV_WR_LOCAL_INV, true)->request.invalidate_rkey = key;
	return endpoint->endpoint.posted;
}

static const struct key_ops window_keys = {
	.name = "window",
	.region_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND,
	.peer_may_invalidate = true,
	.allocate = allocate_windows,
	.free = free_windows,
	.expose = expose_window,
	.revoke = revoke_window,
};

/* A target exposes nothing. On iWARP the peer writes the answer to an RDMA Read under its key. */
static const struct key_ops target_keys = { .name = "", .region_access = IBV_ACCESS_LOCAL_WRITE };
static const struct key_ops iwarp_target_keys = {
	.name = "",
	.region_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
};

/* Capability flags speak for the kernel's driver, which may have what the library lacks. */
static bool has_windows(struct ibv_pd *pd)
{
	struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

	if (!window)
		return false;
	ibv_dealloc_mw(window);
	return true;
}

/* KEYS_AUTO is a region: windows have run only on Soft-RoCE, where a lost packet breaks them. */
int verbs_keys_choose(struct registration *registration, enum key_strategy wanted,
		      const struct endpoint_config *config, struct fault *fault)
{
	if (config->key_slots == 0)
		registration->keys =
			registration->device->is_iwarp ? &iwarp_target_keys : &target_keys;
	else if (wanted == KEYS_WINDOW && has_windows(registration->pd))
		registration->keys = &window_keys;
	else if (wanted != KEYS_WINDOW)
		registration->keys = &region_keys;
	else
		return fault_set(fault, FAULT_HOST,
				 "%s has no type 2 memory windows; use --keys auto or region",
				 registration->device->name);
	if (registration->keys == &window_keys && verbs_device_is_soft_roce(registration->device))
		log_warning(
			registration->device->name,
			"Soft-RoCE's memory windows are fit only for tests, since a lost packet "
			"ends the connection and may crash the kernel; use --keys region");
	return 0;
}

struct remote_buffer verbs_expose(struct endpoint *base, uint32_t slot, void *buffer,
				  uint32_t bytes, enum remote_access access)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);

	if (verbs_endpoint_is_stopped(endpoint))
		return (struct remote_buffer){ 0 };

	struct verbs_place place = verbs_place_of(endpoint->registration, buffer);

	return (struct remote_buffer){
		.address = place.address,
		.key = endpoint->registration->keys->expose(endpoint, slot, place, bytes, access),
	};
}

uint64_t verbs_revoke(struct endpoint *base, uint32_t slot, const struct endpoint_message *answer)
{
	struct verbs_endpoint *endpoint = verbs_endpoint_from(base);

	if (verbs_endpoint_is_stopped(endpoint))
		return NEVER_REVOKED;
	return endpoint->registration->keys->revoke(endpoint, slot, answer);
}
