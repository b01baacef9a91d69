/* iser-target: opens the LUNs, runs the server on a worker, and waits for signals. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/address.h"
#include "base/build.h"
#include "base/log.h"
#include "input/quantity.h"
#include "input/url.h"
#include "iwarp/iwarp.h"
#include "options.h"
#include "pool_files.h"
#include "pool_socket.h"
#include "verbs/verbs.h"

struct program {
	struct serve_options options;
	struct unit *units;
	unsigned int open_units;
	struct disk_pool *pool;
	struct pool_socket *pool_socket;
	struct worker *worker;
	struct store_threads *threads;
	struct provider *verbs, *soft;
	struct server server;
	struct fault fault;
};

struct listening {
	struct program *program;
	struct sockaddr_storage address;
	bool use_verbs;
	int error;
};

struct resizing {
	struct device *device;
	struct unit *unit;
	uint64_t blocks;
};

static int open_units(struct program *program)
{
	const struct serve_options *options = &program->options;
	struct rlimit files;

	/* Each LUN and each connection takes a descriptor. */
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	if (options->pool_directory)
		return disk_pool_open(options->pool_directory, &program->pool, &program->fault);
	program->units = calloc(options->unit_count, sizeof(*program->units));
	if (!program->units)
		return fault_out_of_memory(&program->fault);
	for (uint16_t lun = 0; lun < options->unit_count; lun++) {
		int error =
			unit_open(&program->units[lun], lun, &options->units[lun], &program->fault);

		if (error)
			return error;
		program->open_units++;
	}
	return 0;
}

static void listen_on_worker(void *argument)
{
	struct listening *listening = argument;
	struct program *program = listening->program;
	struct iwarp_options iwarp = { .ask_for_crc = program->options.ask_for_crc };
	struct provider **provider = listening->use_verbs ? &program->verbs : &program->soft;
	struct loop *loop = worker_loop(program->worker);

	if (!*provider)
		listening->error =
			listening->use_verbs
				? verbs_provider_new(loop, provider, &program->fault)
				: iwarp_provider_new(loop, &iwarp, provider, &program->fault);
	if (!listening->error)
		listening->error = server_listen(&program->server, *provider, &listening->address,
						 &program->fault);
}

/* 1 for verbs, 0 for the built-in iWARP, or a negative errno. */
static int choose_provider(struct program *program, const struct sockaddr_storage *address)
{
	if (program->options.rdma != RDMA_AUTO)
		return program->options.rdma == RDMA_VERBS;
	if (server_address_is_wildcard(address))
		return verbs_device_count() > 0;
	return verbs_route_has_device(address, address, &program->fault);
}

static int open_portal(struct program *program, struct portal *portal)
{
	const struct target_policy *policy = &program->options.server.policy;
	struct listening listening = { .program = program };
	char text[PORTAL_TEXT_SIZE];
	int result =
		address_resolve(portal->host, portal->port, &listening.address, 1, &program->fault);

	if (result >= 0 && program->pool && !program->options.advertised_count &&
	    server_address_is_wildcard(&listening.address))
		return fault_set(
			&program->fault, FAULT_USAGE,
			"a pool cannot give %s in its disks' URLs; add --advertise with an "
			"address that initiators can reach",
			portal->host);
	if (result >= 0)
		result = choose_provider(program, &listening.address);
	if (result < 0)
		return result;
	listening.use_verbs = result;
	worker_call(program->worker, listen_on_worker, &listening);
	if (listening.error)
		return listening.error;
	portal->port = address_port(&listening.address);
	log_info(portal_format(portal, text), "listening on %s",
		 listening.use_verbs ? "an RDMA device" : "the built-in iWARP");
	if (!address_is_loopback(&listening.address) && !*policy->chap.user)
		log_warning(text,
			    "open to the network with no authentication%s; give --chap-user and "
			    "--chap-secret-file",
			    policy->allowed_count
				    ? ", and a name on the access list is easily claimed"
				    : "");
	return 0;
}

static struct pool_address advertised_address(const struct serve_options *options)
{
	return (struct pool_address){
		.target_name = options->server.policy.target_name,
		.portals = options->advertised_count ? options->advertised : options->portals,
		.portal_count = options->advertised_count ? options->advertised_count
							  : options->portal_count,
	};
}

/* Nothing connects to a wildcard, so the URL of such a portal has this host's name. */
static int print_urls(struct program *program)
{
	struct portal portal = program->options.portals[0];
	char url[URL_TEXT_SIZE];

	if (server_address_is_wildcard(&program->server.portals[0].address))
		gethostname(portal.host, sizeof(portal.host) - 1);
	if (program->pool)
		puts(url_format(TRANSPORT_ISER, advertised_address(&program->options).portals,
				program->options.server.policy.target_name, URL_NO_LUN, url));
	for (unsigned int lun = 0; lun < program->open_units; lun++)
		puts(url_format(TRANSPORT_ISER, &portal, program->options.server.policy.target_name,
				(int32_t)lun, url));
	if (fflush(stdout))
		return fault_set(&program->fault, FAULT_IO, "cannot print the URLs: %s",
				 strerror(errno));
	return 0;
}

static int start(struct program *program, const sigset_t *awaited)
{
	int error = open_units(program);

	if (error)
		return error;
	/* Not before, so that a signal can cut short the protecting of a large image. */
	pthread_sigmask(SIG_BLOCK, awaited, NULL);
	error = log_start_writer(LOG_STYLE_TERMINAL);
	if (!error)
		error = worker_new("target", &program->worker);
	if (!error)
		error = store_threads_new(worker_loop(program->worker), &program->threads);
	if (error)
		return fault_set(&program->fault, FAULT_HOST, "cannot start its threads: %s",
				 strerror(-error));
	server_init(&program->server, &program->options.server,
		    loop_scheduler(worker_loop(program->worker)), program->threads, program->units,
		    program->open_units);
	if (program->pool)
		disk_pool_serve(program->pool,
				(struct live_server){ program->worker, &program->server });
	for (unsigned int i = 0; i < program->options.portal_count && !error; i++)
		error = open_portal(program, &program->options.portals[i]);
	if (program->pool && !error)
		error = pool_socket_open(program->options.pool_socket, program->pool,
					 advertised_address(&program->options),
					 &program->pool_socket, &program->fault);
	return error ? error : print_urls(program);
}

static void resize_on_worker(void *argument)
{
	struct resizing *resizing = argument;
	struct unit *unit = resizing->unit;
	char size[QUANTITY_TEXT_SIZE];

	if (resizing->blocks == unit->blocks)
		return;
	log_line(resizing->blocks < unit->blocks ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO, unit->path,
		 "it has %s to %s", resizing->blocks < unit->blocks ? "shrunk" : "grown",
		 size_format(resizing->blocks * unit->block_size, size));
	device_set_capacity(resizing->device, unit, resizing->blocks);
}

static void measure_units(struct program *program)
{
	for (unsigned int lun = 0; lun < program->open_units; lun++) {
		struct resizing resizing = { &program->server.device, &program->units[lun], 0 };
		struct fault fault;

		if (unit_measure(resizing.unit, &resizing.blocks, &fault))
			log_error(NULL, "%s", fault.text);
		else
			worker_call(program->worker, resize_on_worker, &resizing);
	}
}

static void finish_job(void *job)
{
	worker_job_finish(job);
}

static void stop_on_worker(struct worker_job *job, void *server)
{
	server_stop(server, finish_job, job);
}

static void free_providers(void *argument)
{
	struct program *program = argument;

	if (program->verbs)
		program->verbs->ops->free(program->verbs);
	if (program->soft)
		program->soft->ops->free(program->soft);
}

static void stop(struct program *program)
{
	pool_socket_close(program->pool_socket);
	if (program->threads) {
		worker_await(program->worker, stop_on_worker, &program->server);
		worker_call(program->worker, free_providers, program);
	}
	store_threads_free(program->threads);
	if (program->worker)
		worker_free(program->worker);
	for (struct unit *unit = program->units; program->open_units;
	     program->open_units--, unit++) {
		int error = unit_flush(unit);

		if (error)
			fault_set(&program->fault, FAULT_IO, "%s: cannot flush it: %s", unit->path,
				  strerror(-error));
		unit_close(unit);
	}
	free(program->units);
	disk_pool_close(program->pool, &program->fault);
	log_stop_writer();
}

static void serve(struct program *program)
{
	sigset_t awaited;
	int signal_number;

	if (program->options.verbose)
		log_set_level(LOG_LEVEL_INFO);
	/* A core dump would hold the secrets. */
	if (*program->options.server.policy.chap.user)
		prctl(PR_SET_DUMPABLE, 0);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	sigemptyset(&awaited);
	sigaddset(&awaited, SIGHUP);
	sigaddset(&awaited, SIGINT);
	sigaddset(&awaited, SIGTERM);
	if (!start(program, &awaited)) {
		program->fault.kind = FAULT_NONE;
		while (!sigwait(&awaited, &signal_number) && signal_number == SIGHUP)
			measure_units(program);
	}
	stop(program);
}

int main(int argc, char **argv)
{
	static struct program program;

	if (!serve_options_parse(argc, argv, &program.options, &program.fault)) {
		if (program.options.wants_help)
			fputs(serve_usage, stdout);
		else if (program.options.wants_version)
			puts("iser-target " ISER_ATTACH_VERSION);
		else if (program.options.makes_pool)
			pool_files_make(program.options.pool_directory, &program.fault);
		else
			serve(&program);
	}
	if (program.fault.kind)
		log_error(NULL, "%s", program.fault.text);
	serve_options_free(&program.options);
	return (int)program.fault.kind;
}
