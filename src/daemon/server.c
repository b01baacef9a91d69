/* The process that serves I/O and requests: starting, its main thread's loop, and ending. */
#include "server.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "attempts.h"
#include "base/build.h"
#include "base/bytes.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "base/threads.h"
#include "metrics_listener.h"
#include "reload.h"
#include "requests.h"
#include "settings.h"
#include "stopping.h"

#define ACCEPT_PAUSE_MS 100
/* A daemon that a command started leaves once it has had nothing to do for this long. */
#define UNUSED_MS 60000
#define LOG_CHECK_MS 600000
#define SETTLE_MS 2000
#define LOG_DRAIN_SECONDS 1

struct server {
	struct instance *instance;
	struct daemon daemon;
	int signal_fd;
	uint64_t accept_from_ns;
	uint64_t leave_ns;
	uint64_t settle_ns;
};

static enum log_style choose_log_style(const struct instance *instance, enum log_format format)
{
	if (instance->log_format)
		log_format_parse(instance->log_format, &format);
	/* A file needs the times that a terminal and the journal do without. */
	if (format == LOG_FORMAT_AUTO && instance->background)
		return LOG_STYLE_JSON;
	if (format == LOG_FORMAT_JOURNAL ||
	    (format == LOG_FORMAT_AUTO && getenv("JOURNAL_STREAM") && getenv("NOTIFY_SOCKET")))
		return LOG_STYLE_JOURNAL;
	return format == LOG_FORMAT_JSON ? LOG_STYLE_JSON : LOG_STYLE_TERMINAL;
}

static void init_daemon(struct daemon *daemon, const struct instance *instance,
			const struct daemon_settings *settings)
{
	daemon->directories = &instance->directories;
	daemon->program = instance->program;
	daemon->has_level_flag = instance->log_level != NULL;
	daemon->configured_level = settings->log_level;
	text_copy(daemon->cdi_directory, PATH_MAX, settings_cdi_directory(settings));
	pthread_rwlock_init(&daemon->configuration_lock, NULL);
	pthread_mutex_init(&daemon->lock, NULL);
	pthread_cond_init(&daemon->changed, NULL);
	list_init(&daemon->entries);
	list_init(&daemon->waiting);
}

static int open_resources(struct server *server, const struct daemon_settings *settings,
			  struct fault *fault)
{
	const struct directories *directories = &server->instance->directories;
	struct daemon *daemon = &server->daemon;
	sigset_t signals;

	instance_signals(&signals);
	server->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
	daemon->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	daemon->events = events_new();
	if (server->signal_fd < 0 || daemon->wake_fd < 0 || !daemon->events ||
	    log_start_writer(choose_log_style(server->instance, settings->log_format)))
		return fault_set(fault, FAULT_HOST,
				 "out of memory, threads or descriptors; raise the limits");

	int error = record_store_open(&daemon->records, directories, RECORDS_ATTACHED, fault);

	if (!error)
		error = record_store_open(&daemon->detached, directories, RECORDS_DETACHED, fault);
	if (!error && file_make_directory(daemon->records.directories[RECORD_PRIMARY], 0700, fault))
		log_warning(NULL, "%s", fault->text);
	if (!error)
		error = engine_new(&(struct engine_config){ directories->state,
							    directories->runtime, .is_daemon = true,
							    .boot_id = daemon->records.boot_id },
				   &daemon->engine, fault);
	/* Devices may be waiting, so a full disk here does not stop the daemon. */
	if (!error && instance_write_pid(server->instance, fault))
		log_error(NULL, "%s", fault->text);
	return error;
}

/* The supervisor leaves this to the next process, which knows the log's format. */
static void log_start(int last_crash)
{
	if (WIFSIGNALED(last_crash))
		log_error(NULL, "the previous process was ended by %s",
			  process_signal_name(WTERMSIG(last_crash)));
	else if (last_crash)
		log_error(NULL, "the previous process exited with status %d",
			  WEXITSTATUS(last_crash));
	log_info(NULL, "iser-attachd %s is process %d", ISER_ATTACH_VERSION, getpid());
}

/* Nothing that is wrong with the configuration may keep a device from being taken over. */
static int start(struct server *server, struct fault *fault)
{
	static const struct daemon_settings defaults = { .log_level = LOG_LEVEL_INFO };
	struct daemon *daemon = &server->daemon;
	struct configuration *configuration = NULL;
	struct fault problem;
	bool configured =
		!configuration_load(&server->instance->directories, &configuration, &problem);
	const struct daemon_settings *settings =
		configured ? configuration_daemon(configuration) : &defaults;

	if (!server->instance->log_level)
		log_set_level(settings->log_level);
	process_prepare_for_io();
	process_drop_capabilities();
	init_daemon(daemon, server->instance, settings);

	int error = open_resources(server, settings, fault);

	if (!error) {
		log_start(server->instance->last_crash);
		attempts_take_over(daemon);
		if (configured)
			reload_at_start(daemon, configuration);
		if (!configured || settings_apply(daemon, settings, &problem))
			log_error(NULL, "%s; mend that, then run `iser-attach reload`",
				  problem.text);
	}
	configuration_free(configuration);
	return error;
}

static void take_signals(struct server *server)
{
	struct signalfd_siginfo signal;

	while (read(server->signal_fd, &signal, sizeof(signal)) == sizeof(signal)) {
		if (signal.ssi_signo == SIGHUP)
			requests_reload(&server->daemon);
		else if (signal.ssi_signo == SIGPWR)
			stopping_expect_power_off(&server->daemon);
		else if (signal.ssi_signo != SIGCHLD)
			daemon_stop(&server->daemon, DAEMON_TERMINATE);
	}
}

static bool is_unused(struct daemon *daemon)
{
	pthread_mutex_lock(&daemon->lock);

	bool unused =
		!daemon->requests && list_is_empty(&daemon->entries) && !daemon->metrics_listener;

	pthread_mutex_unlock(&daemon->lock);
	return unused;
}

/* Rotates the log, and stops a daemon that is unused. Returns when to look again, like the next. */
static uint64_t check_in_background(struct server *server)
{
	if (!server->instance->background)
		return SCHEDULER_NEVER;
	instance_keep_log(server->instance);
	if (!is_unused(&server->daemon))
		server->leave_ns = SCHEDULER_NEVER;
	else if (server->leave_ns == SCHEDULER_NEVER)
		server->leave_ns = deadline_in(UNUSED_MS);
	else if (server->leave_ns <= monotonic_ns())
		daemon_stop(&server->daemon, DAEMON_UNUSED);

	uint64_t check_ns = deadline_in(LOG_CHECK_MS);

	return MIN(server->leave_ns, check_ns);
}

static uint64_t settle_records(struct server *server)
{
	struct record_store *records = &server->daemon.records;

	if (!records->uses_fallback)
		return SCHEDULER_NEVER;
	if (server->settle_ns <= monotonic_ns()) {
		record_store_settle(records);
		server->settle_ns = deadline_in(SETTLE_MS);
	}
	return server->settle_ns;
}

static void serve_one_turn(struct server *server)
{
	struct daemon *daemon = &server->daemon;
	uint64_t attempt_ns = attempts_start_due(daemon);
	uint64_t background_ns = check_in_background(server);
	uint64_t settle_ns = settle_records(server);
	uint64_t now_ns = monotonic_ns();
	bool paused = now_ns < server->accept_from_ns;
	uint64_t wake_ns = MIN(MIN(attempt_ns, background_ns),
			       MIN(settle_ns, paused ? server->accept_from_ns : SCHEDULER_NEVER));
	struct pollfd watches[] = {
		{ server->signal_fd, POLLIN, 0 },
		{ daemon->wake_fd, POLLIN, 0 },
		{ server->instance->listener_fd,
		  paused || daemon->requests >= REQUESTS_MAX ? 0 : POLLIN, 0 },
	};
	eventfd_t raised;

	poll(watches, ARRAY_LENGTH(watches),
	     wake_ns == SCHEDULER_NEVER ? -1
					: (int)howmany(MAX(wake_ns, now_ns) - now_ns, NS_PER_MS));
	eventfd_read(daemon->wake_fd, &raised);
	take_signals(server);
	if (watches[2].revents && !daemon->stopping &&
	    !requests_accept(daemon, server->instance->listener_fd))
		server->accept_from_ns = deadline_in(ACCEPT_PAUSE_MS);
}

static void *drain_log(void *unused)
{
	log_stop_writer();
	return NULL;
}

/* Whatever reads the log may be stuck, even on one of the volumes. */
static void stop_logging(void)
{
	struct timespec deadline;
	pthread_t thread;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += LOG_DRAIN_SECONDS;
	if (!thread_start(&thread, "log", drain_log, NULL))
		pthread_timedjoin_np(thread, NULL, &deadline);
}

static int finish(struct server *server, pid_t supervisor)
{
	struct daemon *daemon = &server->daemon;
	bool restarting = daemon->stopping == DAEMON_RESTART;
	int status = restarting ? SERVER_EXIT_RESTART : 0;

	log_info(NULL, "%s", restarting ? "handing over to a new daemon" : "stopping");
	if (!restarting)
		sd_notify(0, "STOPPING=1");

	bool released = stopping_release_volumes(daemon);

	if (released) {
		metrics_listener_free(daemon->metrics_listener);
		engine_free(daemon->engine);
		events_free(daemon->events);
	}
	stop_logging();
	if (getppid() != supervisor) {
		/* The supervisor was killed, and its part falls to this process. */
		if (restarting)
			instance_execute(server->instance);
		instance_release(server->instance);
	}
	if (!released)
		_exit(status);
	return status;
}

int server_run(struct instance *instance, pid_t supervisor)
{
	static struct server server;
	struct fault fault = { 0 };

	server.instance = instance;
	server.leave_ns = SCHEDULER_NEVER;
	if (start(&server, &fault)) {
		log_error(NULL, "%s", fault.text);
		stop_logging();
		instance_report_start(instance, &fault);
		return SERVER_EXIT_CANNOT_START;
	}
	instance_report_start(instance, &(struct fault){ 0 });
	sd_notify(0, "READY=1");
	while (!server.daemon.stopping)
		serve_one_turn(&server);
	return finish(&server, supervisor);
}
