/* A volume's life, and how it follows the pool's links and outages. */
#include <assert.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <stdlib.h>

#include "base/text.h"
#include "volume_private.h"

#define REQUEST_MAX_BYTES (4 * MIB)
/* tgt closes the connection on a longer command, and LIO sizes its queue pairs for this. */
#define COMMAND_MAX_BYTES (512 * KIB)
/* tgt counts these in 32 bits, and writes a WRITE SAME out one block at a time. */
#define UNMAP_MAX_BYTES GIB
/* A process that has just started needs this long to log in, however short the timeout. */
#define LOGIN_GRACE_MS 5000
/* A fence takes a few seconds even when all goes well, which is no outage. */
#define FENCE_GRACE_MS 30000
/* How long commands may take to end by themselves before their connections are dropped. */
#define ABANDON_GRACE_MS 1000
#define CLOSE_GRACE_MS 3000
#define EVICTION_RETRY_MS 200

/* Found by identity, so that every volume on one disk shares its counters whatever its URL. */
static struct disk_counters disk_counters[256];

static struct volume *volume_of(struct pool_client *client)
{
	return container_of(client, struct volume, client);
}

static void update_usable(struct volume *volume)
{
	const struct pool_links *links = pool_links(volume->pool);
	uint64_t admitted = volume->admission.admitted & links->up;
	uint64_t steady = admitted & ~links->held ? admitted & ~links->held : admitted;
	uint64_t optimized = steady & volume->admission.optimized;

	volume->usable = optimized ? optimized : steady;
}

static void update_refusal(struct volume *volume)
{
	volume->refusal = volume->is_abandoned					 ? -ESHUTDOWN
			  : volume->life == LIFE_BROKEN || volume->has_timed_out ? -EIO
										 : 0;
	if (volume->refusal)
		queue_refuse_waiting(volume);
}

void volume_changed(struct volume *volume)
{
	update_usable(volume);
	deferred_schedule(volume->scheduler, &volume->review);
}

/* I/O is stalled with no link to use, and writes are while a fence is awaited. */
static void watch_outage(struct volume *volume)
{
	uint64_t now_ns = volume->scheduler->now_ns;
	uint64_t limit_ms = volume->config.no_path_timeout_ms;
	bool was_timed_out = volume->has_timed_out;

	timer_stop(&volume->outage_timer);
	volume->has_timed_out = false;
	if (volume->usable)
		volume->unanswered_since_ns = 0;
	if (volume->usable && !volume->client.doubt_links) {
		volume->outage_since_ns = 0;
		return;
	}
	if (!volume->outage_since_ns)
		volume->outage_since_ns = now_ns;
	if (volume->unanswered_since_ns)
		volume->outage_since_ns = MIN(volume->outage_since_ns, volume->unanswered_since_ns);
	if (volume->usable)
		limit_ms = MAX(limit_ms, FENCE_GRACE_MS);
	else if (!volume->is_described || volume->admission.examination.is_active)
		limit_ms = MAX(limit_ms, LOGIN_GRACE_MS);

	uint64_t waited_ms = (now_ns - volume->outage_since_ns) / NS_PER_MS;

	if (waited_ms < limit_ms) {
		timer_start(volume->scheduler, &volume->outage_timer, limit_ms - waited_ms);
		return;
	}
	volume->has_timed_out = true;
	if (!was_timed_out)
		fault_set(&volume->last_error, FAULT_IO,
			  "%s for %llu s, so I/O fails until that is mended; see no-path-timeout",
			  volume->usable ? "a lost connection could not be fenced"
					 : "no path worked",
			  (unsigned long long)(waited_ms / 1000));
}

static void on_outage_timer(struct timer *timer)
{
	volume_changed(container_of(timer, struct volume, outage_timer));
}

static void check_opening(struct volume *volume)
{
	const struct admission *admission = &volume->admission;
	const struct pool_links *links = pool_links(volume->pool);
	uint64_t candidates = admission_candidates(volume);
	struct fault failure;

	if (volume->usable) {
		volume->life = LIFE_OPEN;
		volume->config.opened(volume->config.owner, NULL);
	} else if (pool_has_failed(volume->pool, &failure)) {
		volume_break(volume, &failure);
	} else if (candidates && !(links->untried & ~links->discovered) &&
		   !(candidates & ~admission->refused)) {
		volume_break(volume, &volume->refusals[LINK_PATH(FIRST_LINK(candidates))]);
	}
}

static void free_volume(struct volume *volume)
{
	void (*closed)(void *context, bool in_doubt) = volume->closed;
	void *context = volume->closed_context;
	bool in_doubt = volume->client.doubt_links;

	if (volume->must_release)
		volume_event(volume, VOLUME_EVENT_ALARM,
			     "the target could not be told to drop our reservation; another host "
			     "will need --preempt");
	admission_fini(volume);
	fence_fini(volume);
	queue_fini(volume);
	timer_stop(&volume->outage_timer);
	timer_stop(&volume->eviction_timer);
	timer_stop(&volume->strays.timer);
	deferred_cancel(&volume->review);
	pool_remove_client(&volume->client);
	pool_wake(volume->pool);
	free(volume);
	closed(context, in_doubt);
}

static void review(struct deferred *deferred)
{
	struct volume *volume = container_of(deferred, struct volume, review);

	update_usable(volume);
	admission_review(volume);
	if (volume->life == LIFE_CLOSING) {
		if (!volume->admission.examination.is_active && volume->fence.reset != RESET_SENT)
			free_volume(volume);
		return;
	}
	fence_review(volume);
	if (volume->life == LIFE_OPENING)
		check_opening(volume);
	if (volume->life == LIFE_OPEN)
		watch_outage(volume);
	update_refusal(volume);
	volume_report_changes(volume);
	queue_run(volume);
}

static void on_link_lost(struct pool_client *client, unsigned int link)
{
	admission_link_lost(volume_of(client), link);
	volume_changed(volume_of(client));
}

static void on_pool_changed(struct pool_client *client)
{
	volume_changed(volume_of(client));
}

static void on_credit(struct pool_client *client)
{
	examination_continue(volume_of(client));
	queue_run(volume_of(client));
}

static void on_attention(struct pool_client *client, unsigned int link,
			 const uint8_t lun[SCSI_LUN_BYTES], const uint8_t *sense, uint32_t bytes)
{
	struct volume *volume = volume_of(client);

	if (!memcmp(lun, volume->lun, SCSI_LUN_BYTES))
		admission_attention(volume, link, scsi_sense_parse(sense, bytes).code);
}

struct connection_task *volume_take_task(struct volume *volume, uint64_t links)
{
	struct connection_task *task = pool_take_task(volume->pool, links);

	if (task)
		memcpy(task->command.lun, volume->lun, SCSI_LUN_BYTES);
	else
		pool_wait(volume->pool, &volume->client);
	return task;
}

void volume_send(struct volume *volume, struct connection_task *task)
{
	scheduler_command_sent(volume->scheduler);
	volume->in_flight++;
	volume->link_in_flight[pool_task_link(task)]++;
	pool_send(task);
	if (!timer_is_armed(&volume->strays.timer))
		strays_watch(volume);
}

void volume_task_ended(struct volume *volume, const struct connection_task *task,
		       const struct scsi_result *result)
{
	scheduler_command_ended(volume->scheduler);
	volume->in_flight--;
	volume->link_in_flight[pool_task_link(task)]--;
	pool_task_ended(task, result);
	if (volume->strays.suspects && task->sent_ns < volume->strays.suspected_ns)
		volume->strays.suspects--;
	if (volume->fence.reset == RESET_WANTED && volume->in_flight == 0)
		volume_changed(volume);
}

void volume_drop_busy_links(struct volume *volume)
{
	for_each_link(link, pool_links(volume->pool)->all)
		if (volume->link_in_flight[link] ||
		    (volume->fence.reset == RESET_SENT && volume->fence.reset_link == link))
			pool_drop_link(volume->pool, (unsigned int)link);
}

static void evict(struct timer *timer)
{
	struct volume *volume = container_of(timer, struct volume, eviction_timer);

	if (volume->life == LIFE_CLOSING)
		examination_cancel(volume);
	volume_drop_busy_links(volume);
	if (volume->life == LIFE_CLOSING)
		timer_start(volume->scheduler, timer, EVICTION_RETRY_MS);
}

void volume_break(struct volume *volume, const struct fault *fault)
{
	enum volume_life before = volume->life;

	if (before == LIFE_BROKEN || before == LIFE_CLOSING)
		return;
	volume->life = LIFE_BROKEN;
	volume->last_error = *fault;
	volume->admission.admitted = 0;
	update_refusal(volume);
	volume_changed(volume);
	if (before == LIFE_OPENING)
		volume->config.opened(volume->config.owner, &volume->last_error);
}

static void set_info(struct volume *volume, const struct volume_info *info)
{
	size_t fits = volume->buffers.limit_bytes / 3;
	const struct volume_identity *identity = &info->identity;
	const char *name = *identity->designator ? identity->designator : identity->serial;
	uint32_t hash = crc32_ieee(0, (const uint8_t *)name, strlen(name));

	if (info->weak_identity) {
		name = pool_config(volume->pool)->settings->target_name;
		hash = crc32_ieee(hash, (const uint8_t *)name, strlen(name));
	}
	volume->info = *info;
	volume->info.max_request_bytes = REQUEST_MAX_BYTES;
	while (volume->info.max_request_bytes > fits)
		volume->info.max_request_bytes /= 2;
	volume->block_shift = (unsigned int)__builtin_ctz(info->block_size);
	volume->counters = &disk_counters[hash % ARRAY_LENGTH(disk_counters)];
	if (volume->config.siblings->size_bytes < info->size_bytes)
		volume->config.siblings->size_bytes = info->size_bytes;
}

static uint32_t limit_blocks(const struct volume *volume, uint32_t stated, uint64_t our_bytes)
{
	uint32_t ours = (uint32_t)(our_bytes >> volume->block_shift);

	return stated ? MIN(stated, ours) : ours;
}

static void set_abilities(struct volume *volume, const struct scsi_disk *disk)
{
	/* With protection a command goes through scratch memory, of which it may take half. */
	uint64_t command_bytes = volume->info.protection ? MIN(COMMAND_MAX_BYTES / 4,
							       volume->scratch.limit_bytes / 2)
							 : COMMAND_MAX_BYTES;

	volume->abilities = (struct abilities){
		.max_transfer_blocks =
			limit_blocks(volume, disk->max_transfer_blocks, command_bytes),
		.max_unmap_blocks = limit_blocks(volume, disk->max_unmap_blocks, UNMAP_MAX_BYTES),
		.max_write_same_blocks =
			limit_blocks(volume, disk->max_write_same_blocks, UNMAP_MAX_BYTES),
		.unmap = disk->is_thin && disk->has_unmap,
		.write_same = true,
		.write_same_unmap = disk->is_thin && disk->has_write_same_unmap,
		.unmapped_reads_zero = disk->unmapped_reads_zero,
		.fua = disk->has_fua,
		.write_cache = disk->has_write_cache,
	};
}

struct volume_info volume_info_from(const struct volume *volume,
				    const struct examination *examination)
{
	const struct scsi_disk *disk = &examination->disk;
	struct volume_info info = {
		.size_bytes = disk->blocks * disk->block_size,
		.block_size = disk->block_size,
		.physical_block_size = disk->block_size << disk->physical_exponent,
		.read_only = volume->config.read_only || disk->is_write_protected,
		.can_trim = disk->is_thin && (disk->has_unmap || disk->has_write_same_unmap),
		.can_map_holes = examination->has_lba_status,
		.can_zero_fast = disk->unmapped_reads_zero && disk->has_write_same_unmap,
		.rotational = disk->is_rotational,
		.protection = volume->config.protection && disk->protection_type == 1,
		.weak_identity = scsi_identity_is_weak(disk),
	};

	text_copy(info.identity.designator, sizeof(info.identity.designator), disk->designator);
	text_copy(info.identity.serial, sizeof(info.identity.serial), disk->serial);
	text_copy(info.vendor, sizeof(info.vendor), disk->vendor);
	text_copy(info.model, sizeof(info.model), disk->model);
	return info;
}

void volume_describe(struct volume *volume, const struct examination *examination)
{
	if (!volume->info.block_size) {
		struct volume_info info = volume_info_from(volume, examination);

		set_info(volume, &info);
		if (volume->config.protection && !info.protection)
			volume_event(volume, VOLUME_EVENT_ALARM,
				     "the LUN has no type 1 protection information, so its data is "
				     "not checked; format it with protection on the target");
	}
	set_abilities(volume, &examination->disk);
	volume->is_described = true;
}

void volume_adopt_size(struct volume *volume)
{
	volume->info.size_bytes = MAX(volume->info.size_bytes, volume->config.siblings->size_bytes);
}

int volume_new(const struct volume_config *config, struct volume **result, struct fault *fault)
{
	struct volume *volume = calloc(1, sizeof(*volume));
	struct arena_account *buffers = pool_buffers(config->pool);
	struct arena_account *scratch = pool_scratch(config->pool);

	if (!volume)
		return fault_out_of_memory(fault);
	volume->config = *config;
	volume->config.known = NULL;
	volume->pool = config->pool;
	volume->scheduler = pool_scheduler(config->pool);
	volume->client = (struct pool_client){
		.link_lost = on_link_lost,
		.changed = on_pool_changed,
		.credit = on_credit,
		.attention = on_attention,
	};
	volume->review.run = review;
	volume->outage_timer.expired = on_outage_timer;
	volume->eviction_timer.expired = evict;
	volume->reported_state = VOLUME_WAITING;
	for (unsigned int path = 0; path < PATHS_MAX; path++)
		volume->reported_paths[path] = PATH_CONNECTING;
	scsi_lun_encode(config->lun, volume->lun);
	arena_account_init(&volume->buffers, buffers, buffers->limit_bytes / 4 * 3);
	arena_account_init(&volume->scratch, scratch, scratch->limit_bytes / 2);
	queue_init(volume);
	admission_init(volume);
	fence_init(volume);
	if (config->known) {
		set_info(volume, config->known);
		volume->life = LIFE_OPEN;
	}
	queue_keep_quiet(volume);
	pool_add_client(volume->pool, &volume->client);
	volume_changed(volume);
	*result = volume;
	return 0;
}

void volume_close(struct volume *volume, bool release_reservation,
		  void (*closed)(void *context, bool in_doubt), void *context)
{
	assert(volume->requests == 0);
	volume->life = LIFE_CLOSING;
	volume->closed = closed;
	volume->closed_context = context;
	volume->must_release = release_reservation && volume->reservation == RESERVATION_HELD;
	examination_cancel(volume);
	timer_start(volume->scheduler, &volume->eviction_timer, CLOSE_GRACE_MS);
	volume_changed(volume);
}

void volume_abandon(struct volume *volume)
{
	if (volume->is_abandoned)
		return;
	volume->is_abandoned = true;
	update_refusal(volume);
	timer_start(volume->scheduler, &volume->eviction_timer, ABANDON_GRACE_MS);
}

void volume_set_no_path_timeout(struct volume *volume, uint64_t timeout_ms)
{
	volume->config.no_path_timeout_ms = timeout_ms;
	volume_changed(volume);
}

const struct volume_info *volume_info(struct volume *volume)
{
	volume_adopt_size(volume);
	return &volume->info;
}

struct arena_account *volume_buffers(struct volume *volume)
{
	return &volume->buffers;
}

uint64_t volume_write_generation(const struct volume *volume)
{
	return atomic_load(&volume->counters->writes);
}
