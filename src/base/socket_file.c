/* A listening unix socket and its name in the file system. */
#include "base/socket_file.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

#define BACKLOG 64

static int open_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* 1 if a socket is there that nobody listens on, and 0 if nothing is. */
static int check_vacancy(const struct sockaddr_un *address, struct fault *fault)
{
	const char *path = address->sun_path;
	struct stat existing;

	if (lstat(path, &existing))
		return 0;
	if (!S_ISSOCK(existing.st_mode))
		return fault_set(fault, FAULT_USAGE,
				 "%s exists and is not a socket; give a path that is free", path);

	int probe = open_socket();
	bool is_stale = connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
			errno == ECONNREFUSED;

	if (probe >= 0)
		close(probe);
	if (!is_stale)
		return fault_set(fault, FAULT_IN_USE,
				 "something else listens on %s; stop it, or give another path",
				 path);
	return 1;
}

static int bind_privately(int fd, const struct sockaddr_un *address, struct fault *fault)
{
	/* The name takes its mode from the socket, so nobody else can connect in the meantime. */
	if (fchmod(fd, S_IRUSR | S_IWUSR) == 0 &&
	    bind(fd, (const struct sockaddr *)address, sizeof(*address)) == 0)
		return 0;
	return fault_set(
		fault, errno == ENOENT || errno == ENOTDIR ? FAULT_USAGE : FAULT_HOST,
		"cannot make the socket %s: %s; give a path in a directory that exists and "
		"is writable",
		address->sun_path, strerror(errno));
}

static int listen_at(struct socket_file *file, const char *path, struct fault *fault)
{
	struct stat made;

	if (lstat(path, &made) || listen(file->fd, BACKLOG))
		return fault_set(fault, FAULT_HOST, "cannot listen on %s: %s", path,
				 strerror(errno));
	file->filesystem = made.st_dev;
	file->inode = made.st_ino;
	return 0;
}

int socket_file_open(struct socket_file *file, const char *path, struct fault *fault)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	if (!text_copy(address.sun_path, sizeof(address.sun_path), path))
		return fault_set(
			fault, FAULT_USAGE,
			"a socket's path can be at most %zu bytes long; give a shorter one "
			"than %s",
			sizeof(address.sun_path) - 1, path);

	int error = check_vacancy(&address, fault);

	if (error < 0)
		return error;
	if (error)
		unlink(path);
	file->fd = open_socket();
	if (file->fd < 0)
		return fault_set(fault, FAULT_HOST,
				 "cannot make a socket: %s; raise the limit on open files",
				 strerror(errno));
	error = bind_privately(file->fd, &address, fault);
	if (!error) {
		error = listen_at(file, path, fault);
		if (error)
			unlink(path);
	}
	if (error)
		close(file->fd);
	return error;
}

int socket_file_replace(struct socket_file *file, const char *path, struct fault *fault)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	char beside[sizeof(address.sun_path)];

	if (!text_copy(address.sun_path, sizeof(address.sun_path), path) ||
	    !text_format(beside, sizeof(beside), "%s~", path) ||
	    check_vacancy(&address, fault) != 1 || socket_file_open(file, beside, fault))
		return socket_file_open(file, path, fault);
	if (rename(beside, path) == 0)
		return 0;
	close(file->fd);
	unlink(beside);
	return socket_file_open(file, path, fault);
}

void socket_file_unlink(const struct socket_file *file, const char *path)
{
	struct stat existing;

	if (lstat(path, &existing) == 0 && existing.st_dev == file->filesystem &&
	    existing.st_ino == file->inode)
		unlink(path);
}
