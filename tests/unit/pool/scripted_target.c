/* A dialer, a datamover and a clock in the hands of a test. It asserts the datamover's rules. */
#include "scripted_target.h"

#include <assert.h>

#include "iser/initiator.h"
#include "tests/support/clock.h"

struct scripted_target script;

static void schedule_work(void)
{
	deferred_schedule(&script.scheduler, &script.work);
}

static void do_work(struct deferred *deferred)
{
	static const struct dialer_route routes[DIALER_ROUTES_MAX];
	struct dialer_lookup *lookup = script.lookup;

	if (lookup && script.route_count > 0) {
		script.lookup = NULL;
		lookup->done(lookup, routes, script.route_count, NULL);
	} else if (script.state == SCRIPT_CLOSING) {
		script.state = SCRIPT_IDLE;
		script.config.events->closed(script.config.owner);
	} else if (script.owes_enabled) {
		script.owes_enabled = false;
		script.config.events->enabled(script.config.owner);
	}
}

static uint32_t command_room(struct datamover *datamover)
{
	return script.command_room;
}

static bool has_control_room(struct datamover *datamover)
{
	return script.has_control_room;
}

static void record(const uint8_t *bhs)
{
	assert(script.state == SCRIPT_OPEN);
	memcpy(script.sent, bhs, ISCSI_BHS_BYTES);
	script.sent_count++;
	script.sent_opcodes |= 1U << bhs_opcode(bhs);
}

static void send_control(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			 const void *data, uint32_t data_bytes)
{
	assert(script.has_control_room && data_bytes == bhs_data_bytes(bhs));
	assert(data_bytes <= sizeof(script.sent_text));
	record(bhs);
	if (data_bytes > 0)
		memcpy(script.sent_text, data, data_bytes);
}

static void send_command(struct datamover *datamover, const uint8_t bhs[ISCSI_BHS_BYTES],
			 const struct scsi_command *command)
{
	assert(script.command_room > 0 && DATAMOVER_TAG_SLOT(bhs_itt(bhs)) < script.config.depth);
	record(bhs);
}

static void enable(struct datamover *datamover, const struct iscsi_parameters *parameters)
{
	script.owes_enabled = true;
	schedule_work();
}

static void describe(struct datamover *datamover, struct datamover_description *description)
{
	*description = (struct datamover_description){ .activity = script.activity };
}

static void close_datamover(struct datamover *datamover)
{
	assert(script.state == SCRIPT_OPEN);
	script.state = SCRIPT_CLOSING;
	script.owes_enabled = false;
	schedule_work();
}

static int resolve(struct dialer *dialer, struct dialer_lookup *lookup, struct fault *fault)
{
	script.lookup = lookup;
	script.looked_up = lookup->portal;
	schedule_work();
	return 0;
}

static void cancel(struct dialer *dialer, struct dialer_lookup *lookup)
{
	assert(script.lookup == lookup);
	script.lookup = NULL;
}

static int open_datamover(struct dialer *dialer, const struct dialer_route *route,
			  enum transport transport, const struct datamover_config *config,
			  struct datamover **datamover, struct fault *fault)
{
	script.opened++;
	if (script.domain)
		return iser_datamover_open(config, script.domain, &route->peer, NULL, datamover,
					   fault);
	assert(script.state == SCRIPT_IDLE);
	script.state = SCRIPT_OPEN;
	script.config = *config;
	*datamover = &script.datamover;
	return 0;
}

static void fill_random(struct dialer *dialer, void *bytes, size_t length)
{
	memset(bytes, 0xaa, length);
}

struct connection_config script_reset(void)
{
	static const struct dialer_ops dialer_ops = {
		.resolve = resolve, .cancel = cancel, .open = open_datamover, .random = fill_random
	};
	static const struct datamover_ops datamover_ops = {
		.command_room = command_room,
		.has_control_room = has_control_room,
		.send_control = send_control,
		.send_command = send_command,
		.enable = enable,
		.describe = describe,
		.close = close_datamover,
	};

	script = (struct scripted_target){
		.dialer.ops = &dialer_ops,
		.datamover.ops = &datamover_ops,
		.settings = { .initiator_name = "iqn.i", .target_name = "iqn.t" },
		.work.run = do_work,
		.route_count = 1,
		.command_room = 100,
		.has_control_room = true,
		.max_cmd_sn = 100,
	};
	scheduler_init(&script.scheduler, NS_PER_SECOND, 1);
	return (struct connection_config){
		.scheduler = &script.scheduler,
		.dialer = &script.dialer,
		.settings = &script.settings,
		.portal = { "192.0.2.1", 3260, PORTAL_GROUP_UNKNOWN },
		.isid = { 0x80, 1 },
		.depth = 4,
		.connect_timeout_ms = 4000,
		.login_timeout_ms = 8000,
		.ping_interval_ms = 5000,
		.ping_timeout_ms = 2500,
		.command_timeout_ms = 60000,
	};
}

void script_wait_ms(uint64_t ms)
{
	clock_pass_ms(&script.scheduler, ms);
}

void script_connect(void)
{
	script_wait_ms(0);
	assert(script.state == SCRIPT_OPEN);
	script.config.events->connected(script.config.owner);
}

void script_hang_up(void)
{
	struct fault fault;

	fault_set(&fault, FAULT_UNREACHABLE, "it hung up");
	script.config.events->failed(script.config.owner, &fault);
	script_wait_ms(0);
}

void script_deliver(const uint8_t *bhs, const uint8_t *data, uint32_t data_bytes)
{
	assert(script.state == SCRIPT_OPEN);
	script.activity++;
	script.config.events->received(script.config.owner, bhs, data, data_bytes);
	script_wait_ms(0);
}

void script_answer(uint32_t first_word, uint32_t itt, const uint8_t *data, uint32_t data_bytes)
{
	script_deliver(HEADER(first_word, data_bytes, 0, 0, itt, ~0U, 0, 1, script.max_cmd_sn),
		       data, data_bytes);
}

void script_accept_login(void)
{
	script_connect();
	script_answer(0x23810000, bhs_itt(script.sent), TEXT("AuthMethod=None\0"));
	script_answer(0x23870000, bhs_itt(script.sent), TEXT("RDMAExtensions=Yes\0"));
}
