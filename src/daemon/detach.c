/* The detach command, and forgetting a persisted volume. */
#include "base/threads.h"
#include "commands.h"
#include "entry.h"
#include "persistence.h"
#include "selector.h"
#include "standby.h"

struct batch {
	struct request *request;
	struct configuration *configuration; /* NULL if it cannot be read */
	bool forgets;
	json_t *names;
	atomic_uint failures;
	struct fault fault; /* the first failure's */
};

static int detach_named(struct batch *batch, const char *name, struct fault *fault)
{
	struct request *request = batch->request;
	struct daemon_entry *entry;
	int error = registry_own(request->daemon, name, &entry, fault);

	if (error)
		return error;
	error = entry_detach(entry,
			     (struct detaching){ request_flag(request, "force"),
						 .vacate = request_flag(request, "vacate") },
			     request, fault);
	if (error) {
		registry_disown(entry);
		return fault_prefix(fault, "%s", name);
	}

	struct fault cause;
	bool comes_back = entry_remove_record(entry, request, &cause);

	if (batch->forgets && configuration_forget(batch->configuration, name, fault) < 0)
		error = fault_prefix(fault, "%s is detached, but not forgotten", name);
	if (error || !batch->forgets)
		comes_back |=
			persistence_remember_detached(entry, batch->configuration, &cause) != 0;
	else
		standby_end(request->daemon, name);
	if (comes_back) {
		*fault = cause;
		error = fault_prefix(fault, "%s is detached, but a restart will attach it again",
				     name);
	}
	registry_remove(entry);
	return error;
}

static void detach_one(void *context, size_t index)
{
	struct batch *batch = context;
	struct fault fault;

	if (detach_named(batch, json_string_value(json_array_get(batch->names, index)), &fault) &&
	    batch->failures++ == 0)
		batch->fault = fault;
}

/* @fault already says that nothing is attached, which stands unless something is forgotten. */
static int forget_detached(struct batch *batch, const char *text, int not_found,
			   struct fault *fault)
{
	batch->names = json_array();

	int error = configuration_forget_matching(batch->configuration, text, batch->names, fault);

	for (size_t i = 0; i < json_array_size(batch->names); i++) {
		const char *name = json_string_value(json_array_get(batch->names, i));

		record_remove(&batch->request->daemon->detached, name);
		standby_end(batch->request->daemon, name);
	}
	return error || json_array_size(batch->names) ? error : not_found;
}

static int detach_all(struct batch *batch, struct fault *fault)
{
	const char *text = request_text(batch->request, "volume");
	int error =
		text ? selector_resolve(batch->request->daemon, text, true, &batch->names, fault)
		     : 0;

	if (!text)
		batch->names = registry_names(batch->request->daemon);
	if (error && fault->kind == FAULT_NOT_FOUND && batch->forgets)
		return forget_detached(batch, text, error, fault);
	if (error)
		return error;

	size_t count = json_array_size(batch->names);

	run_in_parallel(count, detach_one, batch);
	if (!batch->failures)
		return 0;
	error = fault_copy(fault, &batch->fault);
	if (count > 1)
		fault_prefix(fault, "%u of %zu volumes failed", batch->failures, count);
	return error;
}

int serve_detach(struct request *request, struct fault *fault)
{
	struct batch batch = { .request = request, .forgets = request_flag(request, "forget") };
	struct daemon *daemon = request->daemon;

	if (request_flag(request, "all") == (request_text(request, "volume") != NULL))
		return fault_set(fault, FAULT_USAGE,
				 "\"volume\" must be a string, or \"all\" true");
	if (request_flag(request, "force") && request_flag(request, "vacate"))
		return fault_set(fault, FAULT_USAGE,
				 "a hand-over needs a flush, which --force skips; evict this host "
				 "from the other one instead");
	if (batch.forgets)
		pthread_rwlock_rdlock(&daemon->configuration_lock);

	int error = configuration_load(daemon->directories, &batch.configuration, fault);

	if (!error || !batch.forgets)
		error = detach_all(&batch, fault);
	if (batch.forgets)
		pthread_rwlock_unlock(&daemon->configuration_lock);
	configuration_free(batch.configuration);
	request->result = batch.names;
	return error;
}
