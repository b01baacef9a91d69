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
#include "base/process.h"
#include "base/sysfs.h"
#include "base/text.h"
#include "diagnosis.h"
#include "input/quantity.h"
#include "verbs/verbs.h"

#define CM_DEVICE "/dev/infiniband/rdma_cm"
#define LEAST_LOCKED_BYTES MIB /* the engine shrinks its rings and buffers to fit this */
#define AMPLE_LOCKED_BYTES (64 * MIB)
#define MEMLOCK_REMEDY                                                                        \
	"run 'ulimit -l unlimited' as root, or set LimitMEMLOCK=infinity in the service, or " \
	"memlock in limits.conf"

static bool has_capability(unsigned int capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capget, &header, data) == 0 &&
	       (data[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

/* What only the default front end lacks is a note: the user may never have meant to use it. */
static int lack_for_frontend(struct diagnosis *diagnosis, const char *layer, const char *text)
{
	const struct attach_options *options = &diagnosis->options;

	if (attach_options_given(options, frontend_traits(options->frontend)->name))
		return finding_fail(diagnosis, layer, FAULT_HOST, "%s", text);
	finding_note(diagnosis, layer, "%s", text);
	return 0;
}

static int diagnose_frontend_module(struct diagnosis *diagnosis)
{
	const struct frontend_traits *needed = frontend_traits(diagnosis->options.frontend);
	struct utsname system = { 0 };
	struct fault fault;
	char text[FAULT_TEXT_SIZE];

	if (frontend_check_built(needed, &fault))
		return lack_for_frontend(diagnosis, "modules", fault.text);
	if (!needed->module)
		return 0;
	uname(&system);
	bool is_loaded = access(needed->module_sign, F_OK) == 0;

	if (is_loaded ||
	    sysfs_find(NULL, "/lib/modules/%s/kernel/%s", system.release, needed->module_file)) {
		finding_ok(diagnosis, "modules", "%s is %s", needed->module,
			   is_loaded ? "loaded" : "installed");
		return 0;
	}
	text_format(text, sizeof(text),
		    "this kernel has no %s module; install it and run 'modprobe %s', or attach "
		    "with %s--socket PATH",
		    needed->module, needed->module,
		    needed->is_block_device ? "--fuse DIR or " : "");
	diagnosis->lacks_module = true;
	return lack_for_frontend(diagnosis, "modules", text);
}

static int diagnose_modules(struct diagnosis *diagnosis)
{
	static const char *const modules[][2] = {
		{ "ib_uverbs", "/sys/class/infiniband_verbs" },
		{ "rdma_ucm", "/sys/class/misc/rdma_cm" },
	};

	/* With no device, that is the thing to say, and adding one loads most of these. */
	if (!diagnosis->needs_verbs || !sysfs_find(NULL, "/sys/class/infiniband/*"))
		return diagnose_frontend_module(diagnosis);
	for (size_t i = 0; i < ARRAY_LENGTH(modules); i++) {
		if (access(modules[i][1], F_OK) < 0)
			return finding_fail(diagnosis, "modules", FAULT_HOST,
					    "the kernel module %s is not loaded; run 'modprobe %s'",
					    modules[i][0], modules[i][0]);
	}
	finding_ok(diagnosis, "modules", "ib_uverbs and rdma_ucm are loaded");
	return diagnose_frontend_module(diagnosis);
}

static int diagnose_devices(struct diagnosis *diagnosis)
{
	const char *interface =
		diagnosis->route.interface[0] ? diagnosis->route.interface : "INTERFACE";
	const struct target_options *target = &diagnosis->options.volume.target;
	char names[FAULT_TEXT_SIZE] = "";
	glob_t devices;

	sysfs_find(&devices, "/sys/class/infiniband/*");
	for (size_t i = 0; i < devices.gl_pathc; i++)
		text_format(names + strlen(names), sizeof(names) - strlen(names), "%s%s",
			    i ? ", " : "", basename(devices.gl_pathv[i]));
	globfree(&devices);
	if (diagnosis->needs_verbs && !*names)
		return finding_fail(
			diagnosis, "devices", FAULT_HOST,
			"this host has no RDMA device; load the adapter's driver, or add a "
			"software one with 'rdma link add rxe0 type rxe netdev %s'",
			interface);
	if (diagnosis->needs_verbs && access(CM_DEVICE, F_OK) < 0)
		return finding_fail(diagnosis, "devices", FAULT_HOST,
				    "there is no " CM_DEVICE
				    "; start the container with '--device /dev/infiniband', or run "
				    "'udevadm trigger'");
	if (diagnosis->needs_verbs && verbs_device_count() == 0)
		return finding_fail(
			diagnosis, "devices", FAULT_HOST,
			"libibverbs has no driver for %s; run 'apt-get install ibverbs-providers'",
			names);
	if (*names)
		finding_ok(diagnosis, "devices", "%s", names);
	else if (target->rdma == RDMA_SOFT || target->iscsi.transport == TRANSPORT_TCP)
		finding_ok(diagnosis, "devices", "no RDMA device is needed");
	else
		finding_note(diagnosis, "devices",
			     "with no RDMA device, only iWARP and iscsi:// targets can be reached; "
			     "for RoCE, run 'rdma link add rxe0 type rxe netdev %s'",
			     interface);
	return 0;
}

static int diagnose_locked_memory(struct diagnosis *diagnosis)
{
	char size[QUANTITY_TEXT_SIZE], needed[QUANTITY_TEXT_SIZE];
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_MEMLOCK, &limit);
	/* As the daemon does. */
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_MEMLOCK, &limit);
	size_format(limit.rlim_max, size);
	if (process_lockable_bytes() == SIZE_MAX)
		finding_ok(diagnosis, "locked memory", "no limit applies");
	else if (!diagnosis->needs_verbs)
		finding_ok(diagnosis, "locked memory", "%s, and only an RDMA device needs any",
			   size);
	else if (limit.rlim_max < LEAST_LOCKED_BYTES)
		return finding_fail(diagnosis, "locked memory", FAULT_HOST,
				    "the limit is %s, and a volume needs %s; " MEMLOCK_REMEDY, size,
				    size_format(LEAST_LOCKED_BYTES, needed));
	else if (limit.rlim_max < AMPLE_LOCKED_BYTES)
		finding_note(
			diagnosis, "locked memory",
			"the limit is %s, so buffers shrink to fit; for full speed " MEMLOCK_REMEDY,
			size);
	else
		finding_ok(diagnosis, "locked memory", "the limit is %s", size);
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

static int diagnose_privileges(struct diagnosis *diagnosis)
{
	const struct frontend_traits *frontend = frontend_traits(diagnosis->options.frontend);
	char text[FAULT_TEXT_SIZE];
	char path[PATH_MAX];

	if (diagnosis->needs_verbs && (first_closed_device(CM_DEVICE, path) ||
				       first_closed_device("/dev/infiniband/uverbs*", path)))
		return finding_fail(diagnosis, "privileges", FAULT_HOST,
				    "this user may not open %s; install rdma-core, whose udev "
				    "rules allow it, or run 'chmod a+rw %s'",
				    path, path);
	if (frontend->is_block_device && !has_capability(CAP_SYS_ADMIN))
		return lack_for_frontend(diagnosis, "privileges",
					 "a block device needs CAP_SYS_ADMIN; run with sudo, or "
					 "attach with --fuse DIR or --socket PATH");
	if (frontend->user_node && first_closed_device(frontend->user_node, path)) {
		text_format(text, sizeof(text),
			    "this user may not open %s; run 'chmod a+rw %s', or attach with "
			    "--socket PATH",
			    path, path);
		return lack_for_frontend(diagnosis, "privileges", text);
	}
	finding_ok(diagnosis, "privileges", "enough for --%s",
		   diagnosis->lacks_module ? frontend_traits(FRONTEND_SOCKET)->name
					   : frontend->name);
	return 0;
}

static bool needs_verbs(const struct diagnosis *diagnosis)
{
	const struct target_options *target = &diagnosis->options.volume.target;

	if (target->iscsi.transport == TRANSPORT_TCP || target->rdma != RDMA_AUTO)
		return target->iscsi.transport == TRANSPORT_ISER && target->rdma == RDMA_VERBS;
	if (diagnosis->has_portal)
		return diagnosis->route.rdma_port[0];
	return sysfs_find(NULL, "/sys/class/infiniband/*");
}

int diagnose_host(struct diagnosis *diagnosis)
{
	static int (*const layers[])(struct diagnosis *) = {
		diagnose_modules,	diagnose_devices,    diagnose_ports,
		diagnose_locked_memory, diagnose_privileges,
	};
	int error = 0;

	diagnosis->needs_verbs = needs_verbs(diagnosis);
	for (size_t i = 0; !error && i < ARRAY_LENGTH(layers); i++)
		error = layers[i](diagnosis);
	return error;
}
