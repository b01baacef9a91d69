/* Checking and mapping a file that a client has sent. */
#include "mapping.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/kernel_abi.h"

static int check_file(int fd, uint64_t file_offset, uint64_t bytes, struct stat *file,
		      size_t *page_bytes, struct fault *fault)
{
	struct statfs filesystem;

	/* A worker would wait for whoever serves the file. */
	if (fstatfs(fd, &filesystem) || filesystem.f_type == LINUX_FUSE_SUPER_MAGIC ||
	    fstat(fd, file) || !S_ISREG(file->st_mode))
		return fault_set(fault, FAULT_USAGE,
				 "its memory is not an ordinary file; use memfd or hugetlbfs");
	if (!bytes || file_offset > (uint64_t)file->st_size ||
	    bytes > (uint64_t)file->st_size - file_offset)
		return fault_set(fault, FAULT_USAGE,
				 "it shares memory that is empty, or past the end of its file");
	if (filesystem.f_type == HUGETLBFS_MAGIC)
		*page_bytes = (size_t)filesystem.f_bsize;
	return 0;
}

int mapping_new(int *fd, uint64_t file_offset, uint64_t bytes, struct mapping **result,
		struct fault *fault)
{
	struct memory_loan pages = { .fd = *fd, .page_bytes = (size_t)getpagesize() };
	struct stat file = { 0 };
	int error = check_file(*fd, file_offset, bytes, &file, &pages.page_bytes, fault);

	if (error)
		return error;
	pages.file_offset = file_offset - file_offset % pages.page_bytes;
	pages.bytes = roundup(file_offset + bytes - pages.file_offset, pages.page_bytes);
	pages.memory = mmap(NULL, pages.bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *fd,
			    (off_t)pages.file_offset);
	if (pages.memory == MAP_FAILED)
		return fault_set(fault, FAULT_USAGE, "its memory cannot be mapped: %s",
				 strerror(errno));

	struct mapping *mapping = calloc(1, sizeof(*mapping));

	if (!mapping) {
		munmap(pages.memory, pages.bytes);
		return fault_out_of_memory(fault);
	}
	/* This process locks what it touches, but whether to lock a guest is for its owner. */
	munlock(pages.memory, pages.bytes);
	madvise(pages.memory, pages.bytes, MADV_DONTDUMP);
	madvise(pages.memory, pages.bytes, MADV_DONTFORK);
	mapping->memory = (uint8_t *)pages.memory + (file_offset - pages.file_offset);
	mapping->bytes = bytes;
	mapping->filesystem = file.st_dev;
	mapping->inode = file.st_ino;
	mapping->pages = pages;
	*fd = -1;
	*result = mapping;
	return 0;
}

void mapping_free(struct mapping *mapping)
{
	munmap(mapping->pages.memory, mapping->pages.bytes);
	close(mapping->pages.fd);
	free(mapping);
}

bool mapping_is_of(const struct mapping *mapping, int fd)
{
	struct stat file;

	return !fstat(fd, &file) && file.st_dev == mapping->filesystem &&
	       file.st_ino == mapping->inode;
}
