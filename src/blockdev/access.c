/* Who may open a front end's device node or socket. */
#include "blockdev/access.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Never through a symbolic link. fchmodat() can do this only from glibc 2.32. */
static int change_mode(const char *path, mode_t mode)
{
	int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	char opened[sizeof("/proc/self/fd/2147483647")];
	struct stat file;

	if (fd < 0)
		return errno;
	text_format(opened, sizeof(opened), "/proc/self/fd/%d", fd);

	int error = fstat(fd, &file) ? errno : S_ISLNK(file.st_mode) ? ELOOP : 0;

	if (!error && chmod(opened, mode))
		error = errno;
	close(fd);
	return error;
}

int access_apply(const char *path, const struct frontend_config *config, struct fault *fault)
{
	uid_t owner = config->owner == FRONTEND_DEFAULT_OWNER ? geteuid() : config->owner;
	mode_t mode = config->mode;

	if (mode == FRONTEND_DEFAULT_MODE)
		mode = config->group == FRONTEND_DEFAULT_GROUP ? 0600 : 0660;

	int error = lchown(path, owner, config->group) ? errno : change_mode(path, mode);

	if (error)
		return fault_set(
			fault, FAULT_HOST,
			"cannot set the owner and mode of %s: %s; only root may give it to "
			"another user or group",
			path, strerror(error));
	return 0;
}

int access_open_socket(struct socket_file *file, const struct frontend_config *config,
		       struct fault *fault)
{
	int error = (config->resume ? socket_file_open
				    : socket_file_replace)(file, config->location, fault);

	if (error)
		return error;
	error = access_apply(config->location, config, fault);
	if (error) {
		socket_file_unlink(file, config->location);
		close(file->fd);
	}
	return error;
}
