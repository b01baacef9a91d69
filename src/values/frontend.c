/* Each front end's traits. */
#include "values/frontend.h"
#include "base/build.h"

#include <unistd.h>

#include "base/program.h"

static const struct frontend_traits table[] = {
	[FRONTEND_NBD] = { .name = "nbd",
			   .is_block_device = true,
			   .uses_one_queue = true,
			   .shows_identifier = true,
			   .module = "nbd",
			   .module_sign = "/sys/module/nbd",
			   .module_file = "drivers/block/nbd.ko*",
			   .needs_modprobe = true },
	[FRONTEND_UBLK] = { .name = "ublk",
			    .is_left_out = !BUILT_UBLK,
			    .is_block_device = true,
			    .module = "ublk_drv",
			    .module_sign = "/sys/class/misc/ublk-control",
			    .module_file = "drivers/block/ublk_drv.ko*",
			    .needs_modprobe = true },
	[FRONTEND_FUSE] = { .name = "fuse",
			    .is_left_out = !BUILT_FUSE,
			    .location = LOCATION_DIRECTORY,
			    .uses_one_queue = true,
			    .user_node = "/dev/fuse",
			    .module = "fuse",
			    .module_sign = "/dev/fuse",
			    .module_file = "fs/fuse/fuse.ko*" },
	[FRONTEND_SOCKET] = { .name = "socket", .location = LOCATION_SOCKET },
	[FRONTEND_VHOST_USER] = { .name = "vhost-user",
				  .location = LOCATION_SOCKET,
				  .uses_client_memory = true },
};

const struct frontend_traits *frontend_traits(enum frontend_kind kind)
{
	return &table[kind];
}

int frontend_check_built(const struct frontend_traits *traits, struct fault *fault)
{
	if (!traits->is_left_out)
		return 0;
	return fault_set(fault, FAULT_HOST,
			 "this build has no %s front end; use %s, or build with -D%s=enabled",
			 traits->name, traits->is_block_device ? "--nbd" : "--socket PATH",
			 traits->name);
}

void frontend_load_module(const struct frontend_traits *traits)
{
	char *arguments[] = { "/sbin/modprobe", "--quiet", (char *)traits->module, NULL };
	char complaint[FAULT_TEXT_SIZE];

	if (traits->needs_modprobe && !traits->is_left_out && geteuid() == 0 &&
	    access(traits->module_sign, F_OK))
		program_run(arguments, complaint);
}
