/* Making, copying, growing, masking and deleting. Each is stored before it is answered. */
#include "pool_changes.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"

#define SERIAL_BYTES 16
/* So many fit in one reply. */
#define SNAPSHOTS_MAX 65536U

/* The fault is set already. */
static enum pool_reason reason_of(int error)
{
	if (error == -ENOSPC || error == -EDQUOT)
		return POOL_NO_SPACE;
	return error ? POOL_FAILED : POOL_OK;
}

static enum pool_reason refuse_errno(struct pool_request *request, const char *action, int error)
{
	return POOL_REFUSE(request, reason_of(error), "cannot %s: %s", action, strerror(-error));
}

static enum pool_reason refuse_stuck(struct pool_request *request, const struct pool_entry *disk)
{
	return POOL_REFUSE(request, POOL_BUSY,
			   "commands on the disk %s have not ended within %u s; check the pool's "
			   "storage, and try again",
			   disk->record.name, LIVE_UNIT_PATIENCE_MS / 1000);
}

enum pool_reason pool_request_not_found(struct pool_request *request, enum pool_kind kind,
					const char *name)
{
	return POOL_REFUSE(request, POOL_NOT_FOUND, "there is no %s named %s",
			   pool_kind_names[kind], name);
}

static enum pool_reason resize(struct pool_request *request, int fd, uint64_t size_bytes)
{
	if (size_bytes <= INT64_MAX && !ftruncate(fd, (off_t)size_bytes))
		return POOL_OK;
	if (size_bytes > INT64_MAX || errno == EFBIG || errno == EINVAL)
		return POOL_REFUSE(
			request, POOL_OUT_OF_RANGE,
			"the pool's filesystem cannot hold a file of %ju bytes; ask for less",
			(uintmax_t)size_bytes);
	return refuse_errno(request, "set the file's size", -errno);
}

static enum pool_reason copy_snapshot(struct pool_request *request, int fd)
{
	int source = open(request->source->data_path, O_RDONLY | O_CLOEXEC);
	int error = source < 0 || ioctl(fd, FICLONE, source) ? -errno : 0;

	if (source >= 0)
		close(source);
	return error ? refuse_errno(request, "copy the snapshot", error) : POOL_OK;
}

static enum pool_reason copy_disk(struct pool_request *request, int fd, int64_t *instant)
{
	struct live_server live = request->pool->live;
	struct unit *unit = &request->source->unit;
	/* A clone first writes the page cache out, and most of that need not hold anyone up. */
	int error = unit_flush(unit);

	if (error)
		return refuse_errno(request, "flush the disk to be copied", error);
	if (!live_unit_hold_writes(live, unit))
		return refuse_stuck(request, request->source);
	*instant = time(NULL);
	error = ioctl(fd, FICLONE, unit->data.fd) ? -errno : 0;
	live_unit_resume_writes(live, unit);
	/* This reports any write that the kernel has lost, which the copy would lack. */
	if (!error)
		error = unit_flush(unit);
	return error ? refuse_errno(request, "copy the disk", error) : POOL_OK;
}

static enum pool_reason make_data(struct pool_request *request, struct pool_record *record)
{
	int fd = pool_files_begin(&request->pool->files, record, &request->fault);
	enum pool_reason reason = POOL_OK;

	if (fd < 0)
		return reason_of(fd);
	if (request->source)
		reason = request->source_kind == POOL_DISK ? copy_disk(request, fd, &record->time)
							   : copy_snapshot(request, fd);
	if (!reason)
		reason = resize(request, fd, request->size_bytes);
	if (!reason && fsync(fd))
		reason = refuse_errno(request, "sync the new file", -errno);
	close(fd);
	return reason;
}

static int publish(struct disk_pool *pool, struct pool_record *record, struct fault *fault)
{
	struct fault cause;
	int error;

	record->access = access_list_new(0);
	if (!record->access)
		return fault_out_of_memory(fault);
	error = pool_files_publish(&pool->files, record, fault);
	if (error) {
		free(record->access);
		return error;
	}
	error = disk_pool_add(pool, record, fault);
	if (error && pool_files_withdraw(&pool->files, record, &cause))
		log_error(record->name, "%s", cause.text);
	return error;
}

static int publish_disk(struct disk_pool *pool, struct pool_record *record, struct fault *fault)
{
	uint8_t serial[SERIAL_BYTES];
	char path[PATH_MAX];
	int error = pool_numbers_take(&pool->numbers, &record->lun, fault);

	if (error)
		return error;
	random_fill(serial, sizeof(serial));
	text_from_hex_bytes(record->serial, serial, sizeof(serial));
	error = publish(pool, record, fault);
	/* One that could not be taken back will be found, with this number, at the next start. */
	if (error && access(pool_files_data_path(&pool->files, record, path), F_OK))
		pool_numbers_put(&pool->numbers, record->lun);
	return error;
}

static enum pool_reason check_copy(struct pool_request *request)
{
	struct disk_pool *pool = request->pool;
	unsigned int snapshots;

	if (!pool->files.can_reflink)
		return POOL_REFUSE(
			request, POOL_UNSUPPORTED,
			"the filesystem of %s has no reflinks, which snapshots and clones "
			"need; put the pool on XFS or Btrfs",
			pool->files.directory);
	if (!request->source)
		return pool_request_not_found(request, request->source_kind, request->source_name);
	if (request->kind == POOL_DISK && request->size_bytes < request->source->size_bytes)
		return POOL_REFUSE(
			request, POOL_OUT_OF_RANGE,
			"%s has %ju bytes, and a copy cannot be smaller; ask for at least that",
			request->source_name, (uintmax_t)request->source->size_bytes);
	pthread_mutex_lock(&pool->lock);
	snapshots = pool->counts[POOL_SNAPSHOT];
	pthread_mutex_unlock(&pool->lock);
	if (request->kind == POOL_SNAPSHOT && snapshots >= SNAPSHOTS_MAX)
		return POOL_REFUSE(request, POOL_NO_SPACE, "the pool has %u snapshots; delete one",
				   snapshots);
	return POOL_OK;
}

enum pool_reason pool_request_create(struct pool_request *request)
{
	struct pool_record record = { .kind = request->kind };
	struct disk_pool *pool = request->pool;
	enum pool_reason reason;

	if (request->entry)
		return POOL_OK;
	text_copy(record.name, sizeof(record.name), request->name);
	if (request->source_name) {
		reason = check_copy(request);
		if (reason)
			return reason;
		text_copy(record.from[request->source_kind], POOL_NAME_SIZE, request->source_name);
		request->size_bytes = MAX(request->size_bytes, request->source->size_bytes);
	}
	reason = make_data(request, &record);
	if (!reason)
		reason = reason_of((record.kind == POOL_DISK ? publish_disk : publish)(
			pool, &record, &request->fault));
	if (reason)
		pool_files_discard(&pool->files, &record);
	return reason;
}

static enum pool_reason delete_files(struct pool_request *request)
{
	struct pool_record record = request->entry->record;
	struct disk_pool *pool = request->pool;
	int error = pool_files_withdraw(&pool->files, &record, &request->fault);

	if (error)
		return reason_of(error);
	disk_pool_remove(pool, request->entry);
	pool_files_discard(&pool->files, &record);
	return POOL_OK;
}

static enum pool_reason delete_disk(struct pool_request *request)
{
	static const struct access_list nobody;
	struct pool_entry *disk = request->entry;
	struct disk_pool *pool = request->pool;
	uint16_t lun = disk->record.lun;
	struct fault cause;
	/* This may need the space that deleting frees, so it gets a second try. */
	bool is_retired = !pool_numbers_retire(&pool->numbers, lun, &cause);
	enum pool_reason reason;

	live_unit_set_access(pool->live, &disk->unit, &nobody);
	reason = live_unit_drain(pool->live, &disk->unit) ? delete_files(request)
							  : refuse_stuck(request, disk);
	if (reason) {
		live_unit_set_access(pool->live, &disk->unit, disk->record.access);
		return reason;
	}
	if (!is_retired && pool_numbers_retire(&pool->numbers, lun, &cause))
		log_warning(request->name, "its LUN number may be used again early: %s",
			    cause.text);
	pool_numbers_put(&pool->numbers, lun);
	return POOL_OK;
}

enum pool_reason pool_request_delete(struct pool_request *request)
{
	if (!request->entry)
		return POOL_OK;
	return request->kind == POOL_DISK ? delete_disk(request) : delete_files(request);
}

enum pool_reason pool_request_grow(struct pool_request *request)
{
	struct pool_entry *disk = request->entry;
	struct disk_pool *pool = request->pool;
	enum pool_reason reason = POOL_OK;
	uint64_t size_bytes;
	int error;

	if (!disk)
		return pool_request_not_found(request, POOL_DISK, request->name);
	size_bytes = MAX(request->size_bytes, disk->size_bytes);
	if (size_bytes > disk->size_bytes)
		reason = resize(request, disk->unit.data.fd, size_bytes);
	if (reason)
		return reason;
	/* Even with no change: the last server may have been killed before it got here. */
	error = unit_flush(&disk->unit);
	if (error)
		return refuse_errno(request, "flush the disk", error);
	live_unit_set_capacity(pool->live, &disk->unit, size_bytes / POOL_BLOCK_BYTES);
	pthread_mutex_lock(&pool->lock);
	disk->size_bytes = size_bytes;
	pthread_mutex_unlock(&pool->lock);
	return POOL_OK;
}

static enum pool_reason change_access(struct pool_request *request, bool is_allowed)
{
	struct pool_entry *disk = request->entry;
	struct disk_pool *pool = request->pool;
	struct pool_record changed = disk->record;
	struct access_list *old = disk->record.access;
	int error;

	/* As in growing, the last server may not have lived to sync it. */
	if (access_list_has(old, request->initiator) == is_allowed && !disk->record_in_doubt)
		return reason_of(pool_files_sync(&pool->files, &disk->record, &request->fault));
	changed.access = access_list_changed(old, request->initiator, is_allowed);
	if (!changed.access)
		return reason_of(fault_out_of_memory(&request->fault));
	error = pool_files_update(&pool->files, &changed, &request->fault);
	disk->record_in_doubt = error;
	if (error) {
		free(changed.access);
		return reason_of(error);
	}
	live_unit_set_access(pool->live, &disk->unit, changed.access);
	pthread_mutex_lock(&pool->lock);
	disk->record.access = changed.access;
	pthread_mutex_unlock(&pool->lock);
	free(old);
	return POOL_OK;
}

enum pool_reason pool_request_allow(struct pool_request *request)
{
	const struct access_list *access;

	if (!request->entry)
		return pool_request_not_found(request, POOL_DISK, request->name);
	access = request->entry->record.access;
	if (access->count == ACCESS_LIST_NAMES_MAX && !access_list_has(access, request->initiator))
		return POOL_REFUSE(request, POOL_NO_SPACE,
				   "%s allows %u initiators already; deny one", request->name,
				   ACCESS_LIST_NAMES_MAX);
	return change_access(request, true);
}

enum pool_reason pool_request_deny(struct pool_request *request)
{
	enum pool_reason reason;

	if (!request->entry)
		return pool_request_not_found(request, POOL_DISK, request->name);
	reason = change_access(request, false);
	/* Even with no change: this may repeat a request whose patience ran out. */
	if (!reason && !live_unit_drain(request->pool->live, &request->entry->unit))
		return refuse_stuck(request, request->entry);
	return reason;
}
