/* Reads the arguments of a mount helper, and holds what its two roles share. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "control/client.h"
#include "helper.h"

struct libmnt_fs *helper_find_mount(struct libmnt_context *context, const char *directory)
{
	struct libmnt_table *mounts;

	if (mnt_context_get_mtab(context, &mounts))
		return NULL;
	return mnt_table_find_target(mounts, directory, MNT_ITER_BACKWARD);
}

int helper_exit_code(struct libmnt_context *context, int result, const char *directory)
{
	char message[FAULT_TEXT_SIZE] = "";
	int code = mnt_context_get_excode(context, result, message, sizeof(message));

	if (*message)
		log_error(directory, "%s", message);
	return code;
}

void helper_detach(const char *volume)
{
	struct fault fault;
	json_t *request = json_pack("{ss ss}", "command", "detach", "volume", volume);

	if (control_call(request, CONTROL_START_IF_NEEDED, NULL, &fault) &&
	    fault.kind != FAULT_NOT_FOUND)
		log_warning(volume, "still attached: %s", fault.text);
}

static int usage(bool unmounting)
{
	fputs(unmounting ? "usage: umount.iser DIR [-flnrv]\n"
			 : "usage: mount -t iser URL DIR [-o OPTION,...]; see mount.iser(8)\n",
	      stderr);
	return MNT_EX_USAGE;
}

static int run(struct libmnt_context *context, bool unmounting, int count, char **arguments)
{
	int flag;

	if (mnt_context_init_helper(context, unmounting ? MNT_ACT_UMOUNT : MNT_ACT_MOUNT, 0))
		return MNT_EX_SYSERR;
	while ((flag = getopt(count, arguments, unmounting ? "flnrvt:" : "fnrsvwo:")) != -1) {
		if (mnt_context_helper_setopt(context, flag, optarg))
			return usage(unmounting);
	}
	if (count - optind != (unmounting ? 1 : 2))
		return usage(unmounting);
	if (unmounting)
		return helper_umount(context, arguments[optind]);
	return helper_mount(context, arguments[optind], arguments[optind + 1]);
}

int main(int count, char **arguments)
{
	struct libmnt_context *context = mnt_new_context();

	if (!context)
		return MNT_EX_SYSERR;

	int code = run(context, !strcmp(program_invocation_short_name, "umount.iser"), count,
		       arguments);

	mnt_free_context(context);
	return code;
}
