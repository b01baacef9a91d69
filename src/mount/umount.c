/* Unmounts a filesystem, then detaches the volume that was attached for it. */
#include "base/text.h"
#include "helper.h"
#include "input/name.h"

int helper_umount(struct libmnt_context *context, const char *directory)
{
	struct libmnt_fs *mount = helper_find_mount(context, directory);
	char volume[VOLUME_NAME_SIZE] = "";
	size_t length;
	char *value;

	if (mount && mnt_fs_get_option(mount, VOLUME_OPTION, &value, &length) == 0 && value)
		text_format(volume, sizeof(volume), "%.*s", (int)length, value);

	int result = mnt_context_set_target(context, directory);
	int code =
		helper_exit_code(context, result ? result : mnt_context_umount(context), directory);

	if (code == MNT_EX_SUCCESS && *volume)
		helper_detach(volume);
	return code;
}
