/* attach --foreground: serving volumes in this process. */
#include "foreground.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "attachment/attachment.h"
#include "base/log.h"
#include "command.h"
#include "output.h"
#include "refusal.h"

struct served {
	struct attach_options *options;
	struct attachment **attachments;
	size_t count;
	size_t open_count;
	sigset_t signals;
};

static json_t *describe(const struct attach_options *options, struct attachment *attachment)
{
	char url[URL_TEXT_SIZE];
	struct volume_info info;

	volume_get_info(attachment_volume(attachment), &info);
	return json_pack("{ss ss ss sI sI sb}", "name", options->name, "url",
			 attach_options_url(options, url), "path", attachment_path(attachment),
			 "size_bytes", (json_int_t)info.size_bytes, "block_size",
			 (json_int_t)info.block_size, "read_only", info.read_only);
}

static void print_notes(const char *name, struct attachment *attachment)
{
	struct volume_status status;
	const char *warnings[ATTACHMENT_WARNINGS_MAX];
	unsigned int i = 0;

	volume_get_status(attachment_volume(attachment), &status);
	while (i + 1 < status.path_count && !status.paths[i].connections_up)
		i++;
	print_attached_note(name, status.info.size_bytes, status.info.read_only,
			    status.paths[i].provider, status.paths[i].device);
	for (size_t n = 0, count = attachment_warnings(attachment, warnings); n < count; n++)
		log_warning(name, "%s", warnings[n]);
}

static int announce(const struct served *served, bool json, struct fault *fault)
{
	json_t *volumes = json ? json_array() : NULL;

	for (size_t i = 0; i < served->count; i++) {
		print_notes(served->options[i].name, served->attachments[i]);
		if (json)
			json_array_append_new(
				volumes, describe(&served->options[i], served->attachments[i]));
		else
			print_line("%s", attachment_path(served->attachments[i]));
	}
	int error = json ? command_print_json(volumes, fault) : 0;

	if (!error && fflush(stdout) != 0)
		error = fault_set(fault, FAULT_IO, "cannot write to standard output: %m");
	return error;
}

/* Waits for its users to leave, unless another signal comes or *@forced is already set. */
static int quiesce(struct served *served, struct attachment *attachment, bool *forced,
		   struct fault *fault)
{
	const struct timespec second = { .tv_sec = 1 };

	for (bool told = false;; told = true) {
		int error = attachment_quiesce(
			attachment, *forced ? ATTACHMENT_HURRIED : ATTACHMENT_PATIENT, fault);

		if (!error || *forced || fault->kind != FAULT_IN_USE)
			return error;
		if (!told)
			print_note("%s; waiting for that, or for another signal to force it",
				   fault->text);
		*forced = sigtimedwait(&served->signals, NULL, &second) > 0;
	}
}

static int detach_all(struct served *served, bool forced, struct fault *fault)
{
	int result = 0;

	while (served->open_count > 0) {
		struct attachment *attachment = served->attachments[--served->open_count];
		struct fault cause;

		if (quiesce(served, attachment, &forced, &cause) && !result) {
			fault_copy(fault, &cause);
			result = fault_prefix(fault, "detached by force");
		}
		attachment_close(attachment);
	}
	return result;
}

static int serve(struct engine *engine, struct served *served, bool json, struct fault *fault)
{
	struct fault ignored;
	int error = 0;

	while (!error && served->open_count < served->count) {
		size_t i = served->open_count;

		error = attachment_open(engine, &served->options[i], NULL, NULL,
					&served->attachments[i], fault);
		served->open_count += !error;
	}
	if (!error)
		error = announce(served, json, fault);
	if (error) {
		detach_all(served, true, &ignored);
		return error;
	}
	/* A worker must not wait on a terminal or a full pipe. */
	log_start_writer(LOG_STYLE_TERMINAL);
	TEMP_FAILURE_RETRY(sigwaitinfo(&served->signals, NULL));
	error = detach_all(served, false, fault);
	log_stop_writer();
	return error;
}

int foreground_serve(const struct attach_options *options, const struct directories *directories,
		     bool json, struct fault *fault)
{
	struct served served = { 0 };
	struct engine *engine;

	sigemptyset(&served.signals);
	sigaddset(&served.signals, SIGINT);
	sigaddset(&served.signals, SIGTERM);
	/* Under nohup it stays ignored. */
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN) {
		signal(SIGHUP, SIG_DFL);
		sigaddset(&served.signals, SIGHUP);
	}
	signal(SIGPIPE, SIG_IGN);
	sigprocmask(SIG_BLOCK, &served.signals, NULL);
	int error = attachment_engine_new(directories, true, &engine, fault);

	if (error)
		return error;
	error = attachment_options_expand(engine, options, &served.options, &served.count, fault);
	if (!error) {
		served.attachments = calloc(served.count, sizeof(struct attachment *));
		error = served.attachments ? serve(engine, &served, json, fault)
					   : fault_out_of_memory(fault);
		free(served.attachments);
		attachment_options_free(served.options, served.count);
	}
	if (error)
		explain_refusal(engine, options, fault);
	engine_free(engine);
	return error;
}
