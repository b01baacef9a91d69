/* iser-attach-csi: the CSI driver for Kubernetes. It holds no I/O, and may end at any moment. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "backend.h"
#include "base/build.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "input/name.h"
#include "server.h"
#include "values/disk.h"

#define DEFAULT_PREFIX "iqn.2026-12.io.iser-attach:kubernetes"
#define PREFIX_BYTES_MAX 128

static const char usage[] =
	"usage: iser-attach-csi --endpoint PATH [--node NAME] [--controller FILE] [OPTION]...\n"
	"Gives Kubernetes volumes on iSER LUNs. The Helm chart runs it.\n"
	"\n"
	"  --endpoint PATH          the socket to serve CSI on\n"
	"  --node NAME              serve the node of this name, through iser-attachd\n"
	"  --controller FILE        be the controller, with the back ends in FILE\n"
	"  --register PATH          register the node, on this socket in the kubelet's "
	"plugins_registry\n"
	"  --initiator-prefix IQN   one for each cluster; default: " DEFAULT_PREFIX "\n"
	"  --driver-name NAME       default: " DRIVER_NAME "\n"
	"  -h, --help, --version\n";

struct arguments {
	const char *endpoint, *node, *backends_file, *registration, *prefix, *name;
};

/* Not the host's own initiator name, which machines cloned from one image share. */
static int name_initiators(const struct arguments *arguments, struct driver *driver,
			   struct fault *fault)
{
	const char *prefix = arguments->prefix, *node = arguments->node;
	const char *oddity = strlen(prefix) > PREFIX_BYTES_MAX ? "is too long"
			     : strncmp(prefix, "iqn.", 4) != 0 ? "does not begin with iqn."
							       : iscsi_name_oddity(prefix);
	char digest[DIGEST_TEXT_SIZE];

	if (oddity)
		return fault_set(fault, FAULT_USAGE,
				 "the initiator prefix %s; give one such as " DEFAULT_PREFIX,
				 oddity);
	text_format(driver->controller_initiator, ISCSI_NAME_SIZE, "%s:controller", prefix);
	if (!node ||
	    (text_format(driver->node_initiator, NODE_INITIATOR_SIZE, "%s:node:%s", prefix, node) &&
	     !iscsi_name_oddity(driver->node_initiator)))
		return 0;
	digest_of(digest, &node, 1);
	text_format(driver->node_initiator, NODE_INITIATOR_SIZE, "%s:node-digest:%s", prefix,
		    digest);
	return 0;
}

static const char *path_of(const char *endpoint)
{
	return endpoint && text_starts_with(endpoint, "unix://") ? endpoint + strlen("unix://")
								 : endpoint;
}

static int serve(const struct arguments *arguments, struct fault *fault)
{
	static struct driver driver;
	const char *sockets[] = { path_of(arguments->endpoint), path_of(arguments->registration),
				  NULL };
	int signal_number;
	sigset_t awaited;

	driver.name = arguments->name;
	driver.kubelet_endpoint = sockets[0];
	if (!sockets[0] || strstr(sockets[0], "://") || (sockets[1] && *sockets[0] != '/'))
		return fault_set(fault, FAULT_USAGE,
				 "the endpoint must be the absolute path of a unix socket");
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &awaited, NULL);
	if (name_initiators(arguments, &driver, fault) ||
	    (arguments->backends_file && backends_load(arguments->backends_file, &driver, fault)) ||
	    server_start(&driver, sockets, fault))
		return fault_copy(fault, fault);
	log_info(sockets[0], "ready, as %s",
		 arguments->node ? driver.node_initiator : driver.controller_initiator);
	sigwait(&awaited, &signal_number);
	for (const char **each = sockets; *each; each++)
		unlink(*each);
	/* Calls may be under way on other threads, and each is safe to cut short. */
	_exit(0);
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "endpoint", required_argument, NULL, 0 },
		{ "node", required_argument, NULL, 0 },
		{ "controller", required_argument, NULL, 0 },
		{ "register", required_argument, NULL, 0 },
		{ "initiator-prefix", required_argument, NULL, 0 },
		{ "driver-name", required_argument, NULL, 0 },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct arguments arguments = { .prefix = DEFAULT_PREFIX, .name = DRIVER_NAME };
	const char **values[] = { &arguments.endpoint,	    &arguments.node,
				  &arguments.backends_file, &arguments.registration,
				  &arguments.prefix,	    &arguments.name };
	struct fault fault;
	int id, index;

	while ((id = getopt_long(argc, argv, "h", options, &index)) == 0 && *optarg)
		*values[index] = optarg;
	if (id == 'h' || id == 'V') {
		fputs(id == 'h' ? usage : "iser-attach-csi " ISER_ATTACH_VERSION "\n", stdout);
		return 0;
	}
	if (id != -1 || optind < argc || !arguments.endpoint ||
	    (!arguments.node && (!arguments.backends_file || arguments.registration))) {
		fputs(usage, stderr);
		return FAULT_USAGE;
	}
	/* A core dump would hold secrets. */
	prctl(PR_SET_DUMPABLE, 0);
	process_wipe_freed_json();
	log_set_level(LOG_LEVEL_INFO);
	signal(SIGPIPE, SIG_IGN);
	serve(&arguments, &fault);
	log_error(NULL, "%s", fault.text);
	return (int)fault.kind;
}
