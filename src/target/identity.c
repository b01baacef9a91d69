/* Deriving a LUN's identity from its file or disk, so that nothing has to be stored. */
#include <fcntl.h>
#include <limits.h>
#include <linux/fs.h>
#include <nettle/sha2.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/kernel_abi.h"
#include "base/list.h"
#include "base/text.h"
#include "store.h"

/* Initiators remember identities, so what is hashed here, and its order, must never change. */

static void hash_number(struct sha256_ctx *hash, uint64_t number)
{
	uint8_t field[8];

	put_be64(field, number);
	sha256_update(hash, sizeof(field), field);
}

static bool hash_file(struct sha256_ctx *hash, const char *path)
{
	struct fault unused;
	size_t length;
	char *text;

	if (file_read(path, PATH_MAX, &text, &length, &unused))
		return false;
	sha256_update(hash, length, (const uint8_t *)text);
	free(text);
	return length > 1;
}

static bool hash_attribute(struct sha256_ctx *hash, const struct statx *device, const char *prefix,
			   const char *name)
{
	char path[128];

	text_format(path, sizeof(path), "/sys/dev/block/%u:%u/%s%s", device->stx_rdev_major,
		    device->stx_rdev_minor, prefix, name);
	return hash_file(hash, path);
}

/* A name such as /dev/sdb may mean another disk after a restart, so it is never enough. */
static bool hash_device(struct sha256_ctx *hash, int fd, const struct statx *device)
{
	static const char *const names[] = { "dm/uuid", "md/uuid", "wwid", "device/wwid",
					     "serial" };
	bool is_partition = hash_attribute(hash, device, "", "start");
	uint64_t sequence = 0;

	for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
		if (hash_attribute(hash, device, is_partition ? "../" : "", names[i]))
			return true;
	}
	hash_file(hash, "/proc/sys/kernel/random/boot_id");
	hash_attribute(hash, device, "", "dev");
	ioctl(fd, LINUX_BLKGETDISKSEQ, &sequence);
	hash_number(hash, sequence);
	return false;
}

static void hash_inode(struct sha256_ctx *hash, const struct statx *file, const char *path)
{
	char resolved[PATH_MAX];

	hash_number(hash, file->stx_ino);
	if (file->stx_mask & STATX_BTIME) {
		hash_number(hash, (uint64_t)file->stx_btime.tv_sec);
		hash_number(hash, file->stx_btime.tv_nsec);
		return;
	}
	if (realpath(path, resolved))
		path = resolved;
	sha256_update(hash, strlen(path), (const uint8_t *)path);
}

bool store_identify(const struct store *store, const char *path,
		    uint8_t identity[STORE_IDENTITY_BYTES])
{
	struct statx status = { 0 };
	struct sha256_ctx hash;
	bool lasting = true;

	sha256_init(&hash);
	hash_file(&hash, "/etc/machine-id");
	statx(store->fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &status);
	if (store->is_device)
		lasting = hash_device(&hash, store->fd, &status);
	else
		hash_inode(&hash, &status, path);
	hash_finish(&nettle_sha256, &hash, identity, STORE_IDENTITY_BYTES);
	return lasting;
}
