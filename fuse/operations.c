/* The FUSE operations other than open, read and write, through libfuse's low-level API. */
#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/log.h"
#include "lun_file.h"

#define STAT_BLOCK_BYTES 512
/* Programs take st_blksize as their buffer size, and some as the least hole worth keeping. */
#define PREFERRED_IO_BYTES (128 * KIB)
#define SEEK_ROUNDS_MAX 65536

static uint64_t file_size(const struct lun_file *file)
{
	return io_info(file->queue)->size_bytes;
}

static mode_t shown_mode(const struct lun_file *file)
{
	return io_info(file->queue)->read_only ? file->mode & ~(mode_t)0222 : file->mode;
}

static void on_init(void *context, struct fuse_conn_info *connection)
{
	struct lun_file *file = context;

	/* Without FUSE_CAP_ATOMIC_O_TRUNC, O_TRUNC comes to on_setattr() like any truncation. */
	connection->want = connection->capable & (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO);
	connection->max_write = file->transfer_bytes;
	connection->max_background = FILE_BACKGROUND_REQUESTS;
	connection->congestion_threshold = FILE_BACKGROUND_REQUESTS;
}

static void on_getattr(fuse_req_t call, fuse_ino_t inode, struct fuse_file_info *opened)
{
	struct lun_file *file = fuse_req_userdata(call);
	const struct volume_info *info = io_info(file->queue);
	uint64_t stamp_ns = file_times_get(&file->times, fuse_req_ctx(call)->pid,
					   io_write_generation(file->queue), wall_clock_ns());
	struct timespec stamp = { (time_t)(stamp_ns / NS_PER_SECOND),
				  (long)(stamp_ns % NS_PER_SECOND) };
	struct stat attributes = {
		.st_ino = inode,
		.st_mode = S_IFREG | shown_mode(file),
		.st_nlink = 1,
		.st_uid = file->owner,
		.st_gid = file->group,
		.st_size = (off_t)info->size_bytes,
		.st_blksize = PREFERRED_IO_BYTES,
		.st_blocks = (blkcnt_t)(info->size_bytes / STAT_BLOCK_BYTES),
		.st_atim = stamp,
		.st_mtim = stamp,
		.st_ctim = stamp,
	};

	/* cp and tar look for holes only if the count is short. At 0, tar reads nothing at all. */
	if (info->can_map_holes && attributes.st_blocks > 1)
		attributes.st_blocks--;
	fuse_reply_attr(call, &attributes, 0);
}

static bool changes_attributes(const struct lun_file *file, const struct stat *wanted, int fields)
{
	return ((fields & FUSE_SET_ATTR_MODE) &&
		(wanted->st_mode & ALLPERMS) != shown_mode(file)) ||
	       ((fields & FUSE_SET_ATTR_UID) && wanted->st_uid != file->owner) ||
	       ((fields & FUSE_SET_ATTR_GID) && wanted->st_gid != file->group) ||
	       ((fields & FUSE_SET_ATTR_MTIME) && !(fields & FUSE_SET_ATTR_MTIME_NOW));
}

static void on_setattr(fuse_req_t call, fuse_ino_t inode, struct stat *wanted, int fields,
		       struct fuse_file_info *opened)
{
	struct lun_file *file = fuse_req_userdata(call);

	/* A program that believed it had emptied the file would skip zeros and keep old data. */
	if ((fields & FUSE_SET_ATTR_SIZE) && (uint64_t)wanted->st_size != file_size(file)) {
		log_warning(file->name,
			    "refused to truncate %s, whose size is the LUN's; write in place, "
			    "as `dd conv=notrunc` and `qemu-img convert -n` do",
			    file->frontend.path);
		fuse_reply_err(call, EPERM);
	} else if (changes_attributes(file, wanted, fields)) {
		fuse_reply_err(call, EPERM);
	} else {
		on_getattr(call, inode, opened);
	}
}

static void on_release(fuse_req_t call, fuse_ino_t inode, struct fuse_file_info *opened)
{
	struct lun_file *file = fuse_req_userdata(call);

	file_times_close(&file->times, opened->fh, wall_clock_ns());
	if (file->times.open_count == 0)
		read_ahead_drop(&file->read_ahead);
	fuse_reply_err(call, 0);
}

static void on_statfs(fuse_req_t call, fuse_ino_t inode)
{
	const struct lun_file *file = fuse_req_userdata(call);
	const struct volume_info *info = io_info(file->queue);

	fuse_reply_statfs(call, &(struct statvfs){
					.f_bsize = info->block_size,
					.f_frsize = info->block_size,
					.f_blocks = info->size_bytes / info->block_size,
					.f_files = 1,
					.f_namemax = NAME_MAX,
				});
}

static void reply_with_outcome(struct io_request *io)
{
	struct file_request *request = container_of(io, struct file_request, io);

	fuse_reply_err(request->call, file_request_errno(request));
	file_request_put(request);
}

static void submit(fuse_req_t call, struct io_request io)
{
	struct lun_file *file = fuse_req_userdata(call);
	struct file_request *request = file_request_get(file);

	request->call = call;
	request->io = io;
	request->io.done = reply_with_outcome;
	io_submit(&file->client, &request->io);
}

static void on_fsync(fuse_req_t call, fuse_ino_t inode, int data_only,
		     struct fuse_file_info *opened)
{
	submit(call, (struct io_request){ .op = IO_FLUSH });
}

static void on_fallocate(fuse_req_t call, fuse_ino_t inode, int mode, off_t offset, off_t length,
			 struct fuse_file_info *opened)
{
	uint64_t size = file_size(fuse_req_userdata(call));
	uint64_t start = MIN((uint64_t)offset, size);
	uint64_t end = (uint64_t)offset + (uint64_t)length;
	int action = mode & ~FALLOC_FL_KEEP_SIZE;

	if (end > size && !(mode & FALLOC_FL_KEEP_SIZE)) {
		fuse_reply_err(call, ENOSPC);
	} else if (action != FALLOC_FL_PUNCH_HOLE && action != FALLOC_FL_ZERO_RANGE) {
		/* SCSI cannot set space aside without overwriting it. */
		fuse_reply_err(call, EOPNOTSUPP);
	} else {
		/* A punched hole must read as zeros, which a mere trim does not promise. */
		submit(call, (struct io_request){
				     .op = IO_ZERO,
				     .flags = action == FALLOC_FL_ZERO_RANGE ? IO_KEEP_SPACE : 0,
				     .offset = start,
				     .length = MIN(end, size) - start,
			     });
	}
}

static void reply_to_seek(fuse_req_t call, bool seeking_hole, uint64_t found, uint64_t size)
{
	if (found == size && !seeking_hole)
		fuse_reply_err(call, ENXIO);
	else
		fuse_reply_lseek(call, (off_t)found);
}

static void seek_mapped(struct io_request *io)
{
	struct file_request *request = container_of(io, struct file_request, io);
	uint64_t size = io->offset + io->length;
	bool found = false;

	/* Whatever cannot be mapped is data, which is always safe to say. */
	if (io->error || ++request->rounds == SEEK_ROUNDS_MAX) {
		io->offset = request->seeking_hole ? size : io->offset;
		found = true;
	}
	for (uint32_t i = 0; !found && i < io->extent_count; i++) {
		found = io->extents[i].is_hole == request->seeking_hole;
		if (!found)
			io->offset = MIN(io->offset + io->extents[i].length, size);
	}
	if (found || io->offset == size) {
		reply_to_seek(request->call, request->seeking_hole, io->offset, size);
		file_request_put(request);
		return;
	}
	io->length = size - io->offset;
	io_submit(&request->file->client, io);
}

static void on_lseek(fuse_req_t call, fuse_ino_t inode, off_t offset, int whence,
		     struct fuse_file_info *opened)
{
	struct lun_file *file = fuse_req_userdata(call);
	uint64_t size = file_size(file);
	struct file_request *request;

	if ((uint64_t)offset >= size) {
		fuse_reply_err(call, ENXIO);
		return;
	}
	if (!io_info(file->queue)->can_map_holes) {
		fuse_reply_lseek(call, whence == SEEK_HOLE ? (off_t)size : offset);
		return;
	}
	request = file_request_get(file);
	request->call = call;
	request->seeking_hole = whence == SEEK_HOLE;
	request->io = (struct io_request){
		.op = IO_MAP,
		.offset = (uint64_t)offset,
		.length = size - (uint64_t)offset,
		.extents = request->extents,
		.extent_capacity = ARRAY_LENGTH(request->extents),
		.done = seek_mapped,
	};
	io_submit(&file->client, &request->io);
}

const struct fuse_lowlevel_ops lun_file_operations = {
	.init = on_init,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.release = on_release,
	.statfs = on_statfs,
	.fsync = on_fsync,
	.fallocate = on_fallocate,
	.lseek = on_lseek,
};
