/* Listening, and keeping the number of connections within bounds. */
#include <netinet/in.h>

#include "base/log.h"
#include "client.h"

void server_init(struct server *server, const struct server_config *config,
		 struct scheduler *scheduler, struct store_threads *threads, struct unit *units,
		 unsigned int unit_count)
{
	*server = (struct server){
		.config = config,
		.scheduler = scheduler,
		.threads = threads,
		.device = {
			.lun_count = config->adds_units ? SCSI_LUN_MAX + 1 : unit_count,
			.abort_commands = management_abort_commands,
		},
		.check_fences.run = tasks_check_fences,
	};
	list_init(&server->device.nexuses);
	list_init(&server->clients);
	list_init(&server->fences);
	for (unsigned int i = 0; i < unit_count; i++)
		device_add_unit(&server->device, &units[i]);
}

static void take_request(void *owner, struct connect_request *request)
{
	struct client *oldest_pending = NULL;
	unsigned int count = 0, pending_logins = 0;
	struct server *server = owner;
	char peer[ADDRESS_TEXT_SIZE];

	list_for_each(node, &server->clients) {
		struct client *client = container_of(node, struct client, node);

		count++;
		if ((client->state == CLIENT_LOGIN || client->state == CLIENT_ENDING) &&
		    !pending_logins++)
			oldest_pending = client;
	}
	if (count >= SERVER_CONNECTIONS_MAX) {
		log_warning(address_format(&request->peer, peer),
			    "refused: there are %u connections already", count);
		request->provider->ops->reject(request);
		return;
	}
	if (pending_logins >= SERVER_PENDING_LOGINS_MAX)
		client_drop(oldest_pending, "it has not logged in, and %u others are waiting to",
			    pending_logins);
	client_accept(server, request);
}

int server_listen(struct server *server, struct provider *provider,
		  struct sockaddr_storage *address, struct fault *fault)
{
	struct server_portal *portal = &server->portals[server->portal_count];
	int error = provider->ops->listen(provider, address, take_request, server,
					  &portal->listener, fault);

	if (error)
		return error;
	portal->address = *address;
	server->portal_count++;
	return 0;
}

void server_stop(struct server *server, void (*stopped)(void *context), void *context)
{
	while (server->portal_count) {
		struct provider_listener *listener =
			server->portals[--server->portal_count].listener;

		listener->provider->ops->listener_free(listener);
	}
	server->stopped = stopped;
	server->stopped_context = context;
	list_for_each(node, &server->clients)
		client_close(container_of(node, struct client, node));
	if (list_is_empty(&server->clients))
		stopped(context);
}

bool server_address_is_wildcard(const struct sockaddr_storage *address)
{
	if (address->ss_family == AF_INET6)
		return IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)address)->sin6_addr);
	return ((const struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_ANY);
}
