/* What this host must have: modules, devices, locked memory and privileges. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "examination.h"
#include "input/quantity.h"
#include "verbs/verbs.h"

#define CM_DEVICE "/dev/infiniband/rdma_cm"
#define LEAST_LOCKED_BYTES MIB /* the engine shrinks its rings and buffers to fit this */
#define AMPLE_LOCKED_BYTES (64 * MIB)
#define MEMLOCK_REMEDY                                                                        \
	"run 'ulimit -l unlimited' as root, or set LimitMEMLOCK=infinity in the service, or " \
	"memlock in limits.conf"

static const struct {
	const char *module;
	const char *sign; /* that it is loaded or built in */
	const char *file; /* under the kernel's modules */
} frontend_modules[] = {
	[FRONTEND_NBD] = { "nbd", "/sys/module/nbd", "drivers/block/nbd.ko*" },
	[FRONTEND_UBLK] = { "ublk_drv", "/sys/class/misc/ublk-control",
			    "drivers/block/ublk_drv.ko*" },
	[FRONTEND_FUSE] = { "fuse", "/dev/fuse", "fs/fuse/fuse.ko*" },
	[FRONTEND_SOCKET] = { NULL, NULL, NULL },
};

static bool has_capability(unsigned int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capget, &header, data) == 0 &&
	       (data[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

/* What only the default front end lacks is a note: the user may never have meant to use it. */
static int lack_for_frontend(struct examination *examination, const char *layer, const char *text)
{
	const struct attach_options *options = &examination->options;

	if (attach_options_given(options, frontend_kind_name(options->frontend)))
		return finding_fail(examination, layer, FAULT_HOST, "%s", text);
	finding_note(examination, layer, "%s", text);
	return 0;
}

static int examine_frontend_module(struct examination *examination)
{
	__auto_type needed = &frontend_modules[examination->options.frontend];
	struct utsname system = { 0 };
	char text[FAULT_TEXT_SIZE];

	if (!needed->module)
		return 0;
	uname(&system);
	bool is_loaded = access(needed->sign, F_OK) == 0;

	if (is_loaded ||
	    sysfs_find(NULL, "/lib/modules/%s/kernel/%s", system.release, needed->file)) {
		finding_ok(examination, "modules", "%s is %s", needed->module,
			   is_loaded ? "loaded" : "installed");
		return 0;
	}
	text_format(text, sizeof(text),
		    "this kernel has no %s module; install it and run 'modprobe %s', or attach "
		    "with %s--socket PATH",
		    needed->module, needed->module,
		    examination->options.frontend == FRONTEND_FUSE ? "" : "--fuse DIR or ");
	return lack_for_frontend(examination, "modules", text);
}

static int examine_modules(struct examination *examination)
{
	static const char *const modules[][2] = {
		{ "ib_uverbs", "/sys/class/infiniband_verbs" },
		{ "rdma_ucm", "/sys/class/misc/rdma_cm" },
	};

	/* With no device, that is the thing to say, and adding one loads most of these. */
	if (!examination->needs_verbs || !sysfs_find(NULL, "/sys/class/infiniband/*"))
		return examine_frontend_module(examination);
	for (size_t i = 0; i < ARRAY_LENGTH(modules); i++) {
		if (access(modules[i][1], F_OK) < 0)
			return finding_fail(examination, "modules", FAULT_HOST,
					    "the kernel module %s is not loaded; run 'modprobe %s'",
					    modules[i][0], modules[i][0]);
	}
	finding_ok(examination, "modules", "ib_uverbs and rdma_ucm are loaded");
	return examine_frontend_module(examination);
}

static int examine_devices(struct examination *examination)
{
	const char *interface =
		examination->route.interface[0] ? examination->route.interface : "INTERFACE";
	const struct target_options *target = &examination->options.disk.target;
	char names[FAULT_TEXT_SIZE] = "";
	glob_t devices;

	sysfs_find(&devices, "/sys/class/infiniband/*");
	for (size_t i = 0; i < devices.gl_pathc; i++)
		text_format(names + strlen(names), sizeof(names) - strlen(names), "%s%s",
			    i ? ", " : "", basename(devices.gl_pathv[i]));
	globfree(&devices);
	if (examination->needs_verbs && !*names)
		return finding_fail(
			examination, "devices", FAULT_HOST,
			"this host has no RDMA device; load the adapter's driver, or add a "
			"software one with 'rdma link add rxe0 type rxe netdev %s'",
			interface);
	if (examination->needs_verbs && access(CM_DEVICE, F_OK) < 0)
		return finding_fail(examination, "devices", FAULT_HOST,
				    "there is no " CM_DEVICE
				    "; start the container with '--device /dev/infiniband', or run "
				    "'udevadm trigger'");
	if (examination->needs_verbs && verbs_device_count() == 0)
		return finding_fail(
			examination, "devices", FAULT_HOST,
			"libibverbs has no driver for %s; run 'apt-get install ibverbs-providers'",
			names);
	if (*names)
		finding_ok(examination, "devices", "%s", names);
	else if (target->rdma == RDMA_SOFT || target->iscsi.transport == TRANSPORT_TCP)
		finding_ok(examination, "devices", "no RDMA device is needed");
	else
		finding_note(examination, "devices",
			     "with no RDMA device, only iWARP and iscsi:// targets can be reached; "
			     "for RoCE, run 'rdma link add rxe0 type rxe netdev %s'",
			     interface);
	return 0;
}

static int examine_locked_memory(struct examination *examination)
{
	char size[QUANTITY_TEXT_SIZE], needed[QUANTITY_TEXT_SIZE];
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	/* As the daemon does. */
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_MEMLOCK, &limit);
	size_format(limit.rlim_max, size);
	if (engine_lockable_bytes() == SIZE_MAX)
		finding_ok(examination, "locked memory", "no limit applies");
	else if (!examination->needs_verbs)
		finding_ok(examination, "locked memory", "%s, and only an RDMA device needs any",
			   size);
	else if (limit.rlim_max < LEAST_LOCKED_BYTES)
		return finding_fail(examination, "locked memory", FAULT_HOST,
				    "the limit is %s, and a volume needs %s; " MEMLOCK_REMEDY, size,
				    size_format(LEAST_LOCKED_BYTES, needed));
	else if (limit.rlim_max < AMPLE_LOCKED_BYTES)
		finding_note(
			examination, "locked memory",
			"the limit is %s, so buffers shrink to fit; for full speed " MEMLOCK_REMEDY,
			size);
	else
		finding_ok(examination, "locked memory", "the limit is %s", size);
	return 0;
}

/* Opened, since access() does not see a container's device rules. */
static const char *first_closed_device(const char *pattern, char path[PATH_MAX])
{
	glob_t devices;

	path[0] = '\0';
	sysfs_find(&devices, "%s", pattern);
	for (size_t i = 0; !*path && i < devices.gl_pathc; i++) {
		int device = open(devices.gl_pathv[i], O_RDWR | O_CLOEXEC);

		if (device >= 0)
			close(device);
		else if (errno == EACCES || errno == EPERM)
			text_copy(path, PATH_MAX, devices.gl_pathv[i]);
	}
	globfree(&devices);
	return *path ? path : NULL;
}

static int examine_privileges(struct examination *examination)
{
	enum frontend_kind frontend = examination->options.frontend;
	char path[PATH_MAX];

	if (examination->needs_verbs && (first_closed_device(CM_DEVICE, path) ||
					 first_closed_device("/dev/infiniband/uverbs*", path)))
		return finding_fail(examination, "privileges", FAULT_HOST,
				    "this user may not open %s; install rdma-core, whose udev "
				    "rules allow it, or run 'chmod a+rw %s'",
				    path, path);
	if ((frontend == FRONTEND_NBD || frontend == FRONTEND_UBLK) &&
	    !has_capability(CAP_SYS_ADMIN))
		return lack_for_frontend(examination, "privileges",
					 "a block device needs CAP_SYS_ADMIN; run with sudo, or "
					 "attach with --fuse DIR or --socket PATH");
	if (frontend == FRONTEND_FUSE && first_closed_device("/dev/fuse", path))
		return lack_for_frontend(examination, "privileges",
					 "this user may not open /dev/fuse; run 'chmod a+rw "
					 "/dev/fuse', or attach with --socket PATH");
	finding_ok(examination, "privileges", "enough for --%s", frontend_kind_name(frontend));
	return 0;
}

static bool needs_verbs(const struct examination *examination)
{
	const struct target_options *target = &examination->options.disk.target;

	if (target->iscsi.transport == TRANSPORT_TCP || target->rdma != RDMA_AUTO)
		return target->iscsi.transport == TRANSPORT_ISER && target->rdma == RDMA_VERBS;
	if (examination->has_portal)
		return examination->route.rdma_port[0];
	return sysfs_find(NULL, "/sys/class/infiniband/*");
}

int examine_host(struct examination *examination)
{
	static int (*const layers[])(struct examination *) = {
		examine_modules,       examine_devices,	   examine_ports,
		examine_locked_memory, examine_privileges,
	};
	int error = 0;

	examination->needs_verbs = needs_verbs(examination);
	for (size_t i = 0; !error && i < ARRAY_LENGTH(layers); i++)
		error = layers[i](examination);
	return error;
}
