/* The detach command, and forgetting a persisted volume. */
#include "commands.h"
#include "entry.h"
#include "persistence.h"
#include "selector.h"
#include "threads.h"

struct batch {
	struct request *request;
	struct configuration *configuration; /* with "forget" */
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
	error = entry_detach(entry, request_flag(request, "force"), request, fault);
	if (error) {
		registry_disown(entry);
		return fault_prefix(fault, "%s", name);
	}
	if (batch->configuration && configuration_forget(batch->configuration, name, fault) < 0)
		error = fault_prefix(fault, "%s is detached, but not forgotten", name);
	if (entry->record.persistent && (error || !batch->configuration))
		persistence_note_detached(entry);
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

	for (size_t i = 0; i < json_array_size(batch->names); i++)
		record_remove(&batch->request->daemon->detached,
			      json_string_value(json_array_get(batch->names, i)));
	return error || json_array_size(batch->names) ? error : not_found;
}

static int detach_all(struct batch *batch, struct fault *fault)
{
	const char *text = request_text(batch->request, "volume");
	int error = selector_resolve(batch->request->daemon, text, true, &batch->names, fault);

	if (error && fault->kind == FAULT_NOT_FOUND && batch->configuration)
		return forget_detached(batch, text, error, fault);
	if (error)
		return error;

	size_t count = json_array_size(batch->names);

	side_by_side(count, detach_one, batch);
	if (!batch->failures)
		return 0;
	error = fault_copy(fault, &batch->fault);
	if (count > 1)
		fault_prefix(fault, "%u of %zu volumes failed", batch->failures, count);
	return error;
}

static int detach_and_forget(struct batch *batch, struct fault *fault)
{
	struct daemon *daemon = batch->request->daemon;

	pthread_rwlock_rdlock(&daemon->configuration_lock);

	int error = configuration_load(daemon->directories, &batch->configuration, fault);

	if (!error) {
		error = detach_all(batch, fault);
		configuration_free(batch->configuration);
	}
	pthread_rwlock_unlock(&daemon->configuration_lock);
	return error;
}

int serve_detach(struct request *request, struct fault *fault)
{
	struct batch batch = { .request = request };
	int error = request_flag(request, "forget") ? detach_and_forget(&batch, fault)
						    : detach_all(&batch, fault);

	request->result = batch.names;
	return error;
}
