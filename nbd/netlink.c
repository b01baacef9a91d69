/* Commands to the kernel's NBD driver, over generic netlink. */
#include "netlink.h"

#include <errno.h>
#include <linux/nbd-netlink.h>
#include <netlink/genl/ctrl.h>
#include <netlink/genl/genl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "base/kernel_abi.h"
#include "values/frontend.h"

/* How long I/O waits for a new process before it fails. In jiffies it still fits 31 bits. */
#define DEAD_CONNECTION_SECONDS (7 * 24 * 3600)
/* The same, while a resize keeps any new process from connecting. */
#define RESIZING_DEAD_CONNECTION_SECONDS 10

struct command {
	uint8_t code;
	const char *verb;
	unsigned int index;	/* for CONNECT, the result */
	const char *identifier; /* optional, as are the rest */
	const int *fd;
	uint64_t size_bytes;
	bool sets_patience;
	uint64_t patience_seconds; /* for a request; 0 for ever */
	uint32_t block_size;
	uint16_t export_flags;
	int kernel_error;
};

static bool put_socket(struct nl_msg *message, int fd)
{
	struct nlattr *sockets = nla_nest_start(message, NBD_ATTR_SOCKETS);
	struct nlattr *item = sockets ? nla_nest_start(message, NBD_SOCK_ITEM) : NULL;

	return item && !nla_put_u32(message, NBD_SOCK_FD, (uint32_t)fd) &&
	       !nla_nest_end(message, item) && !nla_nest_end(message, sockets);
}

/* No NBD_ATTR_TIMEOUT: with one, the kernel kills the socket under a request that is only slow. */
static bool put_new_device(struct nl_msg *message, const struct command *command)
{
	return !nla_put_u64(message, NBD_ATTR_SIZE_BYTES, 0) &&
	       !nla_put_u64(message, NBD_ATTR_BLOCK_SIZE_BYTES, command->block_size) &&
	       !nla_put_u64(message, NBD_ATTR_SERVER_FLAGS, command->export_flags) &&
	       !nla_put_u64(message, NBD_ATTR_DEAD_CONN_TIMEOUT, DEAD_CONNECTION_SECONDS);
}

static bool put_patience(struct nl_msg *message, uint64_t seconds)
{
	return !nla_put_u64(message, NBD_ATTR_TIMEOUT, seconds) &&
	       !nla_put_u64(message, NBD_ATTR_DEAD_CONN_TIMEOUT,
			    seconds ? RESIZING_DEAD_CONNECTION_SECONDS : DEAD_CONNECTION_SECONDS);
}

static bool put_command(struct nl_msg *message, int family, const struct command *command)
{
	if (!genlmsg_put(message, NL_AUTO_PORT, NL_AUTO_SEQ, family, 0, 0, command->code,
			 NBD_GENL_VERSION))
		return false;
	if (command->code == NBD_CMD_CONNECT ? !put_new_device(message, command)
					     : nla_put_u32(message, NBD_ATTR_INDEX, command->index))
		return false;
	if (command->identifier &&
	    nla_put_string(message, LINUX_NBD_ATTR_BACKEND_IDENTIFIER, command->identifier))
		return false;
	if (command->size_bytes && nla_put_u64(message, NBD_ATTR_SIZE_BYTES, command->size_bytes))
		return false;
	if (command->sets_patience && !put_patience(message, command->patience_seconds))
		return false;
	return !command->fd || put_socket(message, *command->fd);
}

static int take_index(struct nl_msg *message, void *context)
{
	struct command *command = context;
	struct nlattr *index = nlmsg_find_attr(nlmsg_hdr(message), GENL_HDRLEN, NBD_ATTR_INDEX);

	if (index)
		command->index = nla_get_u32(index);
	return NL_OK;
}

/* libnl's own codes merge errors that need different remedies. */
static int take_error(struct sockaddr_nl *sender, struct nlmsgerr *error, void *context)
{
	struct command *command = context;

	command->kernel_error = -error->error;
	return NL_STOP;
}

static int explain(const struct command *command, int result, struct fault *fault)
{
	if (command->kernel_error == EPERM)
		return fault_set(
			fault, FAULT_HOST,
			"an NBD device needs root (CAP_SYS_ADMIN); use sudo, or --fuse DIR "
			"or --socket PATH, which do not");
	if (command->kernel_error == EINVAL && command->code == NBD_CMD_RECONFIGURE)
		return fault_set(
			fault, FAULT_NOT_FOUND,
			"/dev/nbd%u was disconnected by another program; detach the volume "
			"and attach it again",
			command->index);
	return fault_set(
		fault, FAULT_HOST, "the kernel would not %s an NBD device: %s; dmesg may say why",
		command->verb,
		command->kernel_error ? strerror(command->kernel_error) : nl_geterror(result));
}

/* Linux 6.12 loads the driver on demand and shows it in every network namespace. 6.1 does not. */
static int explain_absence(struct fault *fault)
{
	if (access(frontend_traits(FRONTEND_NBD)->module_sign, F_OK) == 0)
		return fault_set(fault, FAULT_HOST,
				 "this kernel offers its NBD driver only in the host's network "
				 "namespace; give the container --network host, or use --fuse DIR "
				 "or --socket PATH");
	return fault_set(fault, FAULT_HOST,
			 "this kernel has no NBD driver; load it with `modprobe nbd`, or use "
			 "--fuse DIR or --socket PATH");
}

static int exchange(struct nl_sock *socket, struct nl_msg *message, struct command *command,
		    struct fault *fault)
{
	int result = genl_connect(socket);

	if (result && (errno == EMFILE || errno == ENFILE))
		return fault_set(fault, FAULT_HOST, "cannot reach the NBD driver: %m");

	int family = result ? result : genl_ctrl_resolve(socket, NBD_GENL_FAMILY_NAME);

	if (family < 0)
		return explain_absence(fault);
	if (!put_command(message, family, command))
		return fault_out_of_memory(fault);
	nl_socket_modify_cb(socket, NL_CB_VALID, NL_CB_CUSTOM, take_index, command);
	nl_socket_modify_err_cb(socket, NL_CB_CUSTOM, take_error, command);
	result = nl_send_auto(socket, message);
	if (result >= 0)
		result = nl_wait_for_ack(socket);
	return result < 0 ? explain(command, result, fault) : 0;
}

static int run(struct command *command, struct fault *fault)
{
	struct nl_sock *socket = nl_socket_alloc();
	struct nl_msg *message = nlmsg_alloc();
	int error = socket && message ? exchange(socket, message, command, fault)
				      : fault_out_of_memory(fault);

	nlmsg_free(message);
	nl_socket_free(socket);
	return error;
}

int netlink_connect(const char *identifier, int fd, uint32_t block_size, uint16_t export_flags,
		    unsigned int *index, struct fault *fault)
{
	struct command command = {
		.code = NBD_CMD_CONNECT,
		.verb = "make",
		.index = UINT32_MAX,
		.identifier = identifier,
		.fd = &fd,
		.block_size = block_size,
		.export_flags = export_flags,
	};
	int error = run(&command, fault);

	if (!error && command.index == UINT32_MAX)
		return fault_set(fault, FAULT_HOST,
				 "the kernel did not say which NBD device it made");
	*index = command.index;
	return error;
}

int netlink_offer_socket(unsigned int index, const char *identifier, int fd, struct fault *fault)
{
	struct command command = {
		.code = NBD_CMD_RECONFIGURE,
		.verb = "hand over",
		.index = index,
		.identifier = identifier,
		.fd = &fd,
	};

	return run(&command, fault);
}

int netlink_set_patience(unsigned int index, const char *identifier, uint64_t seconds,
			 struct fault *fault)
{
	struct command command = {
		.code = NBD_CMD_RECONFIGURE,
		.verb = "configure",
		.index = index,
		.identifier = identifier,
		.sets_patience = true,
		.patience_seconds = seconds,
	};

	return run(&command, fault);
}

int netlink_resize(unsigned int index, const char *identifier, uint64_t size_bytes,
		   bool ends_patience, struct fault *fault)
{
	struct command command = {
		.code = NBD_CMD_RECONFIGURE,
		.verb = "resize",
		.index = index,
		.identifier = identifier,
		.size_bytes = size_bytes,
		.sets_patience = ends_patience,
	};

	return run(&command, fault);
}

int netlink_disconnect(unsigned int index, struct fault *fault)
{
	struct command command = { .code = NBD_CMD_DISCONNECT, .verb = "remove", .index = index };

	return run(&command, fault);
}
