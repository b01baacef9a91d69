/* iser-attach-plugin: the Docker and Podman volume plugin. Volumes stay mounted when it ends. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/build.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/socket_file.h"
#include "base/text.h"
#include "http.h"

#define DEFAULT_SOCKET "/run/docker/plugins/iser.sock"

static const char usage[] =
	"usage: iser-attach-plugin [--socket PATH]\n"
	"Gives Docker and Podman volumes on iSER LUNs. Run it as root, before the engine.\n"
	"\n"
	"  docker volume create -d iser -o url=iser://192.0.2.2/iqn.2026-01.com.example:db/1 pg\n"
	"\n"
	"  --socket PATH   default: " DEFAULT_SOCKET "\n"
	"  -h, --help, --version\n";

/* The descriptor stays open, and the lock held, until the process ends. */
static int lock_out_others(const struct directories *directories, struct fault *fault)
{
	int fd, error = file_make_directory(directories->state, 0700, fault);
	char path[PATH_MAX];

	if (error)
		return error;
	text_format(path, sizeof(path), "%s/plugin.lock", directories->state);
	/* Not for writing, so that it still starts on a read-only state directory. */
	fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
	if (fd < 0)
		return fault_set(fault, FAULT_HOST, "cannot open %s: %s", path, strerror(errno));
	if (!flock(fd, LOCK_EX | LOCK_NB))
		return 0;
	close(fd);
	return fault_set(fault, FAULT_IN_USE, "another iser-attach-plugin is running");
}

static int open_socket(const char *path, struct socket_file *file, struct fault *fault)
{
	char scratch[PATH_MAX];
	int error;

	text_copy(scratch, sizeof(scratch), path);
	error = file_make_directory(dirname(scratch), 0700, fault);
	return error ? error : socket_file_open(file, path, fault);
}

static int serve(const char *socket_path, struct fault *fault)
{
	static struct directories directories;
	struct MHD_Daemon *server;
	struct socket_file listener;
	int signal_number;
	sigset_t awaited;
	int error = directories_find(&directories, fault);

	if (!error)
		error = lock_out_others(&directories, fault);
	if (!error)
		error = open_socket(socket_path, &listener, fault);
	if (error)
		return error;
	/* A core dump would hold secrets. */
	prctl(PR_SET_DUMPABLE, 0);
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &awaited, NULL);
	server = http_start(listener.fd, &directories);
	if (server) {
		log_info(socket_path, "ready");
		sd_notify(true, "READY=1");
		sigwait(&awaited, &signal_number);
		http_stop(server);
	}
	socket_file_unlink(&listener, socket_path);
	return server ? 0 : fault_set(fault, FAULT_HOST, "cannot start the HTTP server");
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "socket", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	const char *socket_path = DEFAULT_SOCKET;
	struct fault fault;
	int id;

	while ((id = getopt_long(argc, argv, "h", options, NULL)) == 's' && *optarg)
		socket_path = optarg;
	if (id == 'h' || id == 'V') {
		fputs(id == 'h' ? usage : "iser-attach-plugin " ISER_ATTACH_VERSION "\n", stdout);
		return 0;
	}
	if (id != -1 || optind < argc) {
		fputs(usage, stderr);
		return FAULT_USAGE;
	}
	process_wipe_freed_json();
	log_set_level(LOG_LEVEL_INFO);
	signal(SIGPIPE, SIG_IGN);
	if (!serve(socket_path, &fault))
		return 0;
	log_error(NULL, "%s", fault.text);
	return (int)fault.kind;
}
