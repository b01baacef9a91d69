/* A target's messages, into the real iSER datamover, login, connection and discovery. */
#include "iser/initiator.h"

#include "iscsi/pdu.h"
#include "iser/header.h"
#include "peer.h"
#include "pool/discovery.h"
#include "tests/support/wire.h"

enum mode { DISCOVERY = 1, CHAP = 2, MUTUAL = 4 };

/* The low three bits of a step. The others are its argument. */
enum action { DELIVER, ANSWER, ANSWER_INVALIDATING, COMMAND, WAIT, HOLD, RESET, END };
#define STEP(action, argument) ((action) | (argument) << 3)

static uint8_t memory[16384];
static struct provider_domain *domain;
static struct connection *connection; /* NULL in discovery */
static struct deferred resolve_later;
static struct dialer_lookup *pending_lookup;
static bool is_closed;
static unsigned int owed_callbacks;

static void finish_lookup(struct deferred *deferred)
{
	static const struct dialer_route routes[2];

	pending_lookup->done(pending_lookup, routes, ARRAY_LENGTH(routes), NULL);
}

static int resolve(struct dialer *dialer, struct dialer_lookup *lookup, struct fault *fault)
{
	fuzz_check_printable(lookup->portal.host);
	pending_lookup = lookup;
	resolve_later.run = finish_lookup;
	deferred_schedule(&fabric.scheduler, &resolve_later);
	return 0;
}

static void cancel(struct dialer *dialer, struct dialer_lookup *lookup)
{
	deferred_cancel(&resolve_later);
}

static int open_datamover(struct dialer *dialer, const struct dialer_route *route,
			  enum transport transport, const struct datamover_config *config,
			  struct datamover **datamover, struct fault *fault)
{
	return iser_datamover_open(config, domain, &route->peer, NULL, datamover, fault);
}

static void fill_random(struct dialer *dialer, void *bytes, size_t length)
{
	memset(bytes, 0xaa, length);
}

static void on_up(void *owner)
{
	assert(!is_closed);
}

static void on_attention(void *owner, const uint8_t lun[SCSI_LUN_BYTES], const uint8_t *sense,
			 uint32_t sense_bytes)
{
	fuzz_touch(sense, sense_bytes);
}

static void on_failed(void *owner, enum connection_stage stage, const struct fault *fault)
{
	fuzz_check_fault(fault);
}

static void on_closed(void *owner)
{
	assert(!is_closed && owed_callbacks == 0);
	is_closed = true;
}

static void on_discovered(void *context, struct discovery_result result, const struct fault *fault)
{
	for (size_t i = 0; i < result.count; i++) {
		fuzz_check_printable(result.targets[i].name);
		assert(result.targets[i].portal_count > 0);
		fuzz_reached_depth();
	}
	if (fault)
		fuzz_check_fault(fault);
	free(result.targets);
	on_closed(NULL);
}

static void on_task_done(struct connection_task *task, const struct scsi_result *result)
{
	assert(owed_callbacks > 0);
	owed_callbacks--;
	if (!result)
		return;
	assert(result->transferred_bytes <= task->command.length_bytes);
	fuzz_touch(result->sense, result->sense_bytes);
	fuzz_reached_depth();
}

static void on_reset_done(void *context, int result)
{
	assert(owed_callbacks > 0);
	owed_callbacks--;
}

static void send_command(unsigned int kind)
{
	struct connection_task *task = connection_task_get(connection);
	enum scsi_direction direction = kind % 3;

	task->command = (struct scsi_command){
		.direction = direction,
		.length_bytes = direction == SCSI_NO_DATA ? 0 : 512 * (kind + 1),
		.buffer = memory,
	};
	task->done = on_task_done;
	owed_callbacks++;
	connection_task_send(connection, task);
}

static void take_step(struct input *input)
{
	static const uint8_t lun[SCSI_LUN_BYTES];
	struct peer *peer = &fabric.peers[0];
	uint8_t step = input_byte(input);
	enum action action = step & 7;
	unsigned int argument = step >> 3;

	if (action == DELIVER)
		peer_deliver(peer, input_record(input), NULL, false);
	else if (action == ANSWER || action == ANSWER_INVALIDATING)
		peer_deliver(peer, input_record(input),
			     &peer->tags[(peer->sent_count - 1 - argument) % PEER_TAGS],
			     action == ANSWER_INVALIDATING);
	else if (action == WAIT)
		fabric_wait_ms(argument * 100);
	else if (action == HOLD)
		fabric_hold_completions(argument % 2);
	else if (action == COMMAND && connection && connection_credit(connection) > 0)
		send_command(argument);
	else if (action == RESET && connection)
		owed_callbacks += connection_reset_lun(connection, lun, on_reset_done, NULL) == 0;
	else if (action == END && argument > 1)
		peer_fail(peer);
	else if (action == END && connection)
		connection_close(connection, argument);
	fabric_wait_ms(0);
}

static void start(uint8_t mode)
{
	static const struct dialer_ops ops = {
		.resolve = resolve, .cancel = cancel, .open = open_datamover, .random = fill_random
	};
	static const struct connection_events events = {
		.up = on_up, .attention = on_attention, .failed = on_failed, .closed = on_closed
	};
	static struct dialer dialer = { &ops };
	static struct iscsi_settings settings;
	struct connection_config config = {
		.scheduler = &fabric.scheduler,
		.dialer = &dialer,
		.settings = &settings,
		.portal = { .host = "192.0.2.1", .port = 3260, .group_tag = PORTAL_GROUP_UNKNOWN },
		.depth = 3,
		.connect_timeout_ms = 2000,
		.login_timeout_ms = 3000,
		.ping_interval_ms = 1000,
		.ping_timeout_ms = 2000,
		.command_timeout_ms = 3000,
		.events = &events,
	};
	struct fault fault;

	settings = (struct iscsi_settings){ .initiator_name = "iqn.i", .target_name = "iqn.t" };
	if (mode & (CHAP | MUTUAL))
		settings.chap = (struct chap_credentials){ "host", "initiator-secret" };
	if (mode & MUTUAL)
		settings.target_chap = (struct chap_credentials){ "array", "target-secret-16" };
	if (mode & DISCOVERY)
		settings.target_name[0] = '\0';
	connection = NULL;
	is_closed = false;
	fabric.fake.provider.ops->domain_new(&fabric.fake.provider, memory, sizeof(memory),
					     KEYS_AUTO, &domain, &fault);
	int error = mode & DISCOVERY ? discovery_start(&config, on_discovered, NULL, &fault)
				     : connection_open(&config, &connection, &fault);
	assert(!error);
	fabric_wait_ms(0);
}

static void run(struct input input)
{
	fabric_reset();
	start(input_byte(&input));
	while (input.length > 0 && !is_closed)
		take_step(&input);
	/* Whatever the target has done, silence from here on must end the connection. */
	fabric_wait_ms(7000);
	assert(is_closed && scheduler_next_deadline_ns(&fabric.scheduler) == SCHEDULER_NEVER);
	fabric.fake.provider.ops->domain_free(domain);
}

/* The answer to the PDU that was sent @age PDUs ago. */
static void seed_answer(unsigned int age, uint32_t first_word, const uint8_t *data, uint32_t bytes)
{
	seed_byte(STEP(ANSWER, age));
	seed_iser_pdu(HEADER(first_word, [5] = first_word >> 24 == 0x24 ? 5 : ~0U, 0, 1, 50), data,
		      bytes);
}

static void seed_unsolicited(const uint8_t *bhs, const uint8_t *data, uint32_t bytes)
{
	seed_byte(DELIVER);
	seed_iser_pdu(bhs, data, bytes);
}

static void seed_login(enum mode mode)
{
	uint8_t hello_reply[ISER_HEADER_BYTES];

	seed_byte(mode);
	if (mode & (CHAP | MUTUAL)) {
		seed_answer(0, 0x23000000, TEXT("AuthMethod=CHAP\0"));
		seed_answer(0, 0x23000000, TEXT("CHAP_A=5\0CHAP_I=7\0CHAP_C=0bAAECAwQF\0"));
		seed_answer(0, 0x23810000,
			    TEXT("CHAP_N=array\0CHAP_R=0x7fda2ca7b8230c4736f3d40efb1e1642\0"));
	} else {
		seed_byte(ANSWER);
		seed_iser_pdu(HEADER(0x23000000, [9] = 0x01010000),
			      TEXT("TargetAddress=[2001:db8::1]:3260,1\0"));
		seed_byte(STEP(WAIT, 1));
		seed_answer(0, 0x23810000, TEXT("AuthMethod=None\0TargetPortalGroupTag=1\0"));
	}
	seed_answer(0, 0x23440000, TEXT("RDMAExtensions=Yes\0ImmediateData=Yes\0FirstBurst"));
	seed_answer(0, 0x23040000,
		    TEXT("Length=0x1000\0HeaderDigest=None\0iSERHelloRequired=Yes\0X-a=b\0"));
	seed_answer(0, 0x23870000, TEXT(""));
	iser_hello_reply_encode(hello_reply, &(struct iser_hello_reply){ .version = ISER_VERSION });
	seed_byte(DELIVER);
	seed_record(hello_reply, sizeof(hello_reply));
}

static void seed_session(void)
{
	for (unsigned int kind = 0; kind < 3; kind++)
		seed_byte(STEP(COMMAND, kind));
	seed_answer(1, 0x21820002, TEXT("\0\3\x70\0\6"));
	seed_answer(0, 0x21800000, TEXT(""));
	seed_answer(2, 0x21800000, TEXT(""));
	seed_byte(RESET);
	seed_answer(0, 0x22800000, TEXT(""));
	seed_byte(STEP(WAIT, 11));
	seed_answer(0, 0x20800000, TEXT(""));
	seed_unsolicited(HEADER(0x20800000, [4] = ~0U, 9), TEXT(""));
	seed_unsolicited(HEADER(0x32800000, [4] = ~0U), TEXT("\0\1\x72"));
}

static void make_seeds(void)
{
	seed_login(MUTUAL);
	seed_session();
	seed_byte(STEP(END, 1));
	seed_answer(0, 0x26800000, TEXT(""));
	seed_finish();

	seed_login(0);
	seed_session();
	seed_byte(STEP(COMMAND, 29));
	seed_unsolicited(HEADER(0x3f800900, [4] = ~0U), HEADER(0x01800000), ISCSI_BHS_BYTES);
	seed_finish();

	seed_login(DISCOVERY | CHAP);
	seed_answer(0, 0x24400000, TEXT("TargetName=iqn.a\0TargetAddress=192.0.2.1:32"));
	seed_answer(0, 0x24800000,
		    TEXT("60,1\0TargetAddress=[fe80::1%eth0]:1,2\0TargetAddress=[::],3\0"));
	seed_answer(0, 0x26800000, TEXT(""));
	seed_finish();
}

const struct harness harness_initiator = { "initiator", run, make_seeds };
