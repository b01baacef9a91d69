/* Opening a pool, listing what it holds, and keeping requests out of each other's way. */
#include "pool.h"

#include <stdlib.h>
#include <sys/stat.h>

static void entry_free(struct pool_entry *entry)
{
	if (entry->unit.access)
		unit_close(&entry->unit);
	free(entry->record.access);
	free(entry->data_path);
	free(entry);
}

static int open_data(struct pool_entry *entry, struct fault *fault)
{
	struct unit_options options = { .store.path = entry->data_path,
					.block_size = POOL_BLOCK_BYTES,
					.serial = entry->record.serial };
	struct stat status;
	int error;

	if (stat(entry->data_path, &status) || !S_ISREG(status.st_mode) ||
	    status.st_size < POOL_BLOCK_BYTES)
		return fault_set(fault, FAULT_IO,
				 "%s is missing or damaged; restore it, or move its directory out "
				 "of the pool",
				 entry->data_path);
	entry->size_bytes = (uint64_t)status.st_size / POOL_BLOCK_BYTES * POOL_BLOCK_BYTES;
	if (entry->record.kind == POOL_SNAPSHOT)
		return 0;
	error = unit_open(&entry->unit, entry->record.lun, &options, fault);
	if (error)
		return error;
	entry->unit.access = entry->record.access;
	if (!entry->unit.reservation_path)
		return fault_set(fault, FAULT_HOST,
				 "cannot store reservations beside %s; make its directory writable",
				 entry->data_path);
	return 0;
}

int disk_pool_add(struct disk_pool *pool, struct pool_record *record, struct fault *fault)
{
	struct list *entries = &pool->entries[record->kind], *before;
	struct pool_entry *entry = calloc(1, sizeof(*entry));
	char path[PATH_MAX];
	int error;

	if (!entry) {
		free(record->access);
		return fault_out_of_memory(fault);
	}
	entry->record = *record;
	entry->data_path = strdup(pool_files_data_path(&pool->files, record, path));
	error = entry->data_path ? open_data(entry, fault) : fault_out_of_memory(fault);
	if (error) {
		entry_free(entry);
		return error;
	}
	if (record->kind == POOL_DISK && pool->live.server)
		live_unit_add(pool->live, &entry->unit);
	pthread_mutex_lock(&pool->lock);
	for (before = entries->previous; before != entries; before = before->previous) {
		if (strcmp(container_of(before, struct pool_entry, node)->record.name,
			   record->name) < 0)
			break;
	}
	list_insert_after(before, &entry->node);
	pool->counts[record->kind]++;
	pthread_mutex_unlock(&pool->lock);
	return 0;
}

void disk_pool_remove(struct disk_pool *pool, struct pool_entry *entry)
{
	pthread_mutex_lock(&pool->lock);
	list_remove(&entry->node);
	pool->counts[entry->record.kind]--;
	pthread_mutex_unlock(&pool->lock);
	if (entry->record.kind == POOL_DISK)
		live_unit_remove(pool->live, &entry->unit);
	entry_free(entry);
}

struct pool_entry *disk_pool_find(struct disk_pool *pool, enum pool_kind kind, const char *name)
{
	list_for_each(node, &pool->entries[kind]) {
		struct pool_entry *entry = container_of(node, struct pool_entry, node);

		if (!strcmp(entry->record.name, name))
			return entry;
	}
	return NULL;
}

static int add_stored(void *context, struct pool_record *record, struct fault *fault)
{
	struct disk_pool *pool = context;

	if (record->kind == POOL_SNAPSHOT || pool_numbers_restore(&pool->numbers, record->lun))
		return disk_pool_add(pool, record, fault);
	list_for_each(node, &pool->entries[POOL_DISK]) {
		const struct pool_record *other =
			&container_of(node, struct pool_entry, node)->record;

		if (other->lun == record->lun)
			fault_set(fault, FAULT_IO,
				  "the disks %s and %s both have LUN %u; move one out of %s/disks",
				  other->name, record->name, record->lun, pool->files.directory);
	}
	free(record->access);
	return -EIO;
}

int disk_pool_open(const char *directory, struct disk_pool **result, struct fault *fault)
{
	struct disk_pool *pool = calloc(1, sizeof(*pool));
	int error;

	*result = pool;
	if (!pool)
		return fault_out_of_memory(fault);
	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->claim_released, NULL);
	list_init(&pool->entries[POOL_DISK]);
	list_init(&pool->entries[POOL_SNAPSHOT]);
	list_init(&pool->claims);
	error = pool_files_open(&pool->files, directory, fault);
	if (!error)
		error = pool_numbers_load(&pool->numbers, pool->files.directory, fault);
	for (enum pool_kind kind = 0; kind < POOL_KINDS && !error; kind++)
		error = pool_files_scan(&pool->files, kind, add_stored, pool, fault);
	return error;
}

void disk_pool_serve(struct disk_pool *pool, struct live_server live)
{
	pool->live = live;
	list_for_each(node, &pool->entries[POOL_DISK])
		live_unit_add(live, &container_of(node, struct pool_entry, node)->unit);
}

void disk_pool_close(struct disk_pool *pool, struct fault *fault)
{
	if (!pool)
		return;
	for (enum pool_kind kind = 0; kind < POOL_KINDS; kind++) {
		list_for_each(node, &pool->entries[kind]) {
			struct pool_entry *entry = container_of(node, struct pool_entry, node);
			int error = kind == POOL_DISK ? unit_flush(&entry->unit) : 0;

			if (error)
				fault_set(fault, FAULT_IO, "%s: cannot flush it: %s",
					  entry->data_path, strerror(-error));
			entry_free(entry);
		}
	}
	pool_files_close(&pool->files);
	free(pool);
}

static bool has_name(const char *const names[2], const char *name)
{
	return name &&
	       ((names[0] && !strcmp(names[0], name)) || (names[1] && !strcmp(names[1], name)));
}

static bool is_contested(const struct disk_pool *pool, const struct pool_claim *claim)
{
	list_for_each(node, &pool->claims) {
		const struct pool_claim *other = container_of(node, struct pool_claim, node);

		for (enum pool_kind kind = 0; kind < POOL_KINDS; kind++) {
			if (has_name(other->names[kind], claim->names[kind][0]) ||
			    has_name(other->names[kind], claim->names[kind][1]))
				return true;
		}
	}
	return false;
}

/* All its names at once, so that no two requests wait for each other. */
bool disk_pool_claim(struct disk_pool *pool, struct pool_claim *claim)
{
	uint64_t deadline_ns = deadline_in(POOL_CLAIM_PATIENCE_MS);
	bool in_time = true;

	pthread_mutex_lock(&pool->lock);
	while (in_time && is_contested(pool, claim))
		in_time = condition_wait(&pool->claim_released, &pool->lock, deadline_ns);
	if (in_time)
		list_append(&pool->claims, &claim->node);
	pthread_mutex_unlock(&pool->lock);
	return in_time;
}

void disk_pool_release(struct disk_pool *pool, struct pool_claim *claim)
{
	pthread_mutex_lock(&pool->lock);
	list_remove(&claim->node);
	pthread_cond_broadcast(&pool->claim_released);
	pthread_mutex_unlock(&pool->lock);
}
