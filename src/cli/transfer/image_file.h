/* A regular file as a copy's destination, and the partial file that replaces it once complete. */
#pragma once

#include <limits.h>

#include "input/url.h"
#include "medium.h"

#define IMAGE_PARTIAL_SUFFIX "iser-partial"

struct image_file {
	char name[URL_SHOWN_SIZE];
	char path[PATH_MAX]; /* absolute, with links followed */
	char partial_path[PATH_MAX];
	char record_path[PATH_MAX];
	int fd;
	int partial_fd;	     /* -1 if the file is written in place */
	bool is_placeholder; /* we made it to have something to lock, and it goes if it stays so */
};

/* Returns false for what has no name to replace, such as a device, a pipe or /dev/fd/N. */
bool image_file_locate(struct image_file *image, const char *path);

/* Creates it if need be, and keeps other copies out. Call image_file_close() even if it fails. */
int image_file_open(struct image_file *image, struct fault *fault);

/* Opens the partial file that an earlier copy left. Returns false if there is none. */
bool image_file_reopen_partial(struct image_file *image);
void image_file_discard_partial(struct image_file *image);

/* Makes a partial file for @length bytes of @source, or warns that it cannot. */
int image_file_create_partial(struct image_file *image, struct medium *source, uint64_t length,
			      struct fault *fault);

/* Gives the partial file the old one's contents, if the filesystem can share them. */
bool image_file_clone(struct image_file *image);

static inline bool image_file_is_replaced(const struct image_file *image)
{
	return image->partial_fd >= 0;
}

static inline int image_file_written_fd(const struct image_file *image)
{
	return image_file_is_replaced(image) ? image->partial_fd : image->fd;
}

/* The partial file, which is complete and flushed, takes the old one's place. */
int image_file_replace(struct image_file *image, struct fault *fault);

void image_file_close(struct image_file *image);
