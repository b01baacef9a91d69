/* From the first Login Request to full feature: reinstatement, Hello, and discovery's answer. */
#include <netinet/in.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "client.h"

static bool is_same_session(const struct client *a, const struct client *b)
{
	return a != b && initiator_port_equal(&a->nexus.port, &b->nexus.port);
}

static bool old_sessions_are_gone(const struct task *task)
{
	list_for_each(node, &task->client->server->clients) {
		const struct client *other = container_of(node, struct client, node);

		if (other->on_disk && is_same_session(other, task->client))
			return false;
	}
	return true;
}

static void open_session(struct task *task)
{
	struct client *client = task->client;
	struct server *server = client->server;

	server->last_tsih = (uint16_t)(server->last_tsih % UINT16_MAX + 1);
	put_be16(task->reply + BHS_TSIH, server->last_tsih);
	client_enter(client, client->negotiation.agreed.hello_required ? CLIENT_HELLO
								       : CLIENT_FULL_FEATURE);
	log_info(client->peer, "%s logged in%s", client->negotiation.port.name,
		 client->negotiation.is_discovery ? " for discovery" : "");
	task_reply(task);
}

/* The answer waits until no write of an earlier session with this ISID can still land. */
static void reinstate(struct task *task)
{
	struct client *client = task->client;
	struct server *server = client->server;

	client->nexus.port = client->negotiation.port;
	list_for_each(node, &server->clients) {
		struct client *other = container_of(node, struct client, node);

		if (other->state != CLIENT_CLOSING && is_same_session(other, client)) {
			log_info(other->peer, "its session is taken over by %s", client->peer);
			client_close(other);
		}
	}
	device_add_nexus(&server->device, &client->nexus);
	client_enter(client, CLIENT_REINSTATING);
	task_await_fence(task, old_sessions_are_gone, open_session);
}

static void negotiate(struct task *task)
{
	struct key_writer answer = { .text = (char *)task->buffer, .capacity = task->buffer_bytes };
	struct client *client = task->client;
	struct target_negotiation *negotiation = &client->negotiation;
	enum target_negotiation_outcome outcome;
	struct fault fault;

	client->exp_cmd_sn = get_be32(task->bhs + BHS_CMD_SN);
	outcome = target_negotiation_step(negotiation, task->bhs, task->data, task->data_bytes,
					  task->reply, &answer, &fault);
	task->segment_bytes = (uint32_t)answer.length;
	switch (outcome) {
	case NEGOTIATION_CONTINUES:
		task_reply(task);
		break;
	case NEGOTIATION_REFUSED:
		log_warning(client->peer, "refused the login of %s: %s",
			    *negotiation->port.name ? negotiation->port.name : "an initiator",
			    fault.text);
		client_enter(client, CLIENT_ENDING);
		task_reply(task);
		break;
	case NEGOTIATION_COMPLETE:
		if (negotiation->is_discovery)
			open_session(task);
		else
			reinstate(task);
	}
}

void target_login_receive(struct task *task)
{
	/* A login is over long before it could use up the arena, so this never has to wait. */
	if (bhs_opcode(task->bhs) == ISCSI_OP_LOGIN_REQUEST)
		task_get_buffer(task, ISCSI_SEGMENT_BYTES, negotiate);
	else
		client_drop(task->client, "it sent another PDU before it had logged in");
}

void target_hello_receive(struct task *task)
{
	struct iser_hello hello = iser_hello_decode(task->message);
	struct client *client = task->client;
	/* The provider settled the real limit on RDMA Reads when the connection was made. */
	struct iser_hello_reply reply = {
		.rejected = hello.min_version > ISER_VERSION || hello.max_version < ISER_VERSION,
		.max_version = ISER_VERSION,
		.version = ISER_VERSION,
		.ord = hello.ird,
	};

	if (reply.rejected)
		log_warning(client->peer, "refused its Hello: it does not speak iSER version %u",
			    ISER_VERSION);
	client_enter(client, reply.rejected ? CLIENT_ENDING : CLIENT_FULL_FEATURE);
	task_release(task);
	client_send_hello_reply(client, &reply);
}

/* A portal on every address is reported at the one that this initiator reached. */
static void write_portal(const struct client *client, const struct sockaddr_storage *portal,
			 struct key_writer *answer)
{
	char address[ADDRESS_TEXT_SIZE], value[ADDRESS_TEXT_SIZE + 8];
	struct sockaddr_storage reported = *portal;

	if (server_address_is_wildcard(portal)) {
		reported = client->local;
		/* The port is at the same place in both families. */
		((struct sockaddr_in *)&reported)->sin_port = htons(address_port(portal));
	}
	if (server_address_is_wildcard(&reported) ||
	    (address_is_loopback(&reported) && !address_is_loopback(&client->local)))
		return;
	text_format(value, sizeof(value), "%s,%u", address_format(&reported, address),
		    TARGET_GROUP_TAG);
	key_write(answer, "TargetAddress", value);
}

static void write_targets(const struct client *client, const char *wanted,
			  struct key_writer *answer)
{
	const struct server *server = client->server;
	const struct target_policy *policy = &server->config->policy;

	if (*wanted && strcmp(wanted, "All") != 0 && strcasecmp(wanted, policy->target_name) != 0)
		return;
	if (!target_policy_allows(policy, client->negotiation.port.name)) {
		log_warning(client->peer, "hid the target from %s, which is not on the access list",
			    client->negotiation.port.name);
		return;
	}
	key_write(answer, "TargetName", policy->target_name);
	for (unsigned int i = 0; i < server->portal_count && !answer->overflowed; i++)
		write_portal(client, &server->portals[i].address, answer);
}

static void answer_text(struct task *task)
{
	struct key_writer answer = { .text = (char *)task->buffer, .capacity = task->buffer_bytes };
	struct key_reader reader = key_reader_over(task->data, task->data_bytes);
	struct key_pair key;

	while (key_read(&reader, &key) > 0) {
		if (!strcmp(key.name, "SendTargets"))
			write_targets(task->client, key.value, &answer);
		else
			key_write(&answer, key.name, "NotUnderstood");
	}
	put_be32(task_begin_reply(task, ISCSI_OP_TEXT_RESPONSE) + BHS_TTT, ISCSI_RESERVED_TAG);
	task->segment_bytes = (uint32_t)answer.length;
	task_reply(task);
}

void target_text_receive(struct task *task)
{
	if (task->bhs[BHS_FLAGS] != ISCSI_FINAL ||
	    !keys_are_well_formed(task->data, task->data_bytes))
		task_reject(task, ISCSI_REJECT_INVALID_FIELD);
	else
		task_get_buffer(task, task->client->negotiation.agreed.send_segment_bytes,
				answer_text);
}
