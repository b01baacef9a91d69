/* The birth and death of processes. */
#include "process.h"

#include "base/log.h"
#include "base/text.h"
#include "target.h"

#define PROCESSES_MAX 256

struct host hosts[WORLD_HOSTS];

static struct process processes[PROCESSES_MAX];
static unsigned int process_count;

void processes_init(void)
{
	hosts[0] = (struct host){ .initiator_name = "iqn.2026-01.com.example:first" };
	hosts[1] = (struct host){ .initiator_name = "iqn.2026-01.com.example:second" };
	process_count = 0;
	/* Above every level. What matters comes as events, and the dead would go on talking. */
	log_set_level(LOG_LEVEL_ERROR - 1);
	files_erase();
	network_init();
	target_init();
}

struct process *process_start(struct host *host, bool is_daemon)
{
	char state[64], runtime[64];
	const struct engine_config config = { state, runtime, .is_daemon = is_daemon };
	struct fault fault;

	if (process_count == PROCESSES_MAX)
		world_violation("the run has too many processes");

	struct process *process = &processes[process_count];

	*process = (struct process){
		.number = process_count++,
		.host = host,
		.is_daemon = is_daemon,
		.fake.domain.provider = &network.fake.provider,
	};
	world_trace("process %u starts on host %td as a %s", process->number, host - hosts,
		    is_daemon ? "daemon" : "command");
	files_directory(process, "state", state, sizeof(state));
	files_directory(process, "run", runtime, sizeof(runtime));
	world.caller = process;
	if (engine_new(&config, &process->engine, &fault))
		world_violation("%s", fault.text);
	return process;
}

struct process *process_numbered(unsigned int number)
{
	return &processes[number];
}

void process_kill(struct process *process)
{
	if (process->is_dead)
		return;
	world_trace("process %u dies", process->number);
	tallies[TALLY_DEATHS]++;
	process->is_dead = true;
	process->steps_to_live = 0;
	files_drop_locks(process);
	network_orphan(process);
}

bool process_step(struct process *process)
{
	if (!process->steps_to_live || --process->steps_to_live)
		return false;
	process_kill(process);
	return true;
}

void process_exit(struct process *process)
{
	process->steps_to_live = 0;
	engine_free(process->engine);
	process->engine = NULL;
	files_drop_locks(process);
}

struct volume_options process_options(const struct process *process, unsigned int paths)
{
	struct volume_options options;
	struct iscsi_settings *iscsi = &options.target.iscsi;

	volume_options_init(&options);
	options.fence_delay_ms = FENCE_DELAY_MS;
	options.strict_fencing = world.is_strict;
	text_copy(iscsi->initiator_name, sizeof(iscsi->initiator_name),
		  process->host->initiator_name);
	text_copy(iscsi->target_name, sizeof(iscsi->target_name), "iqn.2026-01.com.example:model");
	for (unsigned int path = 0; path < WORLD_PATHS; path++)
		if (paths & 1U << path)
			options.target.portals[options.target.portal_count++] =
				network_portal(path);
	return options;
}
