/* The control socket's address, and lines of JSON with deadlines. */
#include "control/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/loop.h"
#include "base/text.h"

#define FIRST_CAPACITY 4096
#define BACKLOG 1024
#define CLOSED_AT_LOGIN "closed-at-login"

static int bind_and_listen(int fd, const struct sockaddr_un *address)
{
	unlink(address->sun_path);
	return bind(fd, (const struct sockaddr *)address, sizeof(*address)) ||
	       chmod(address->sun_path, 0600) || listen(fd, BACKLOG);
}

static int connect_to(int fd, const struct sockaddr_un *address)
{
	return connect(fd, (const struct sockaddr *)address, sizeof(*address));
}

/* The address goes through a descriptor, because a directory's path can outgrow sun_path. */
static int open_socket(const char *runtime_directory, const char *name,
		       int (*use)(int, const struct sockaddr_un *))
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int directory = open(runtime_directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (directory < 0)
		return -errno;
	text_format(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", directory,
		    name);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	int result = fd < 0 || use(fd, &address) ? -errno : fd;

	if (result < 0 && fd >= 0)
		close(fd);
	close(directory);
	return result;
}

int channel_connect(const char *runtime_directory)
{
	return open_socket(runtime_directory, CONTROL_SOCKET_NAME, connect_to);
}

int channel_connect_to(const char *directory, const char *name)
{
	return open_socket(directory, name, connect_to);
}

int channel_listen(const char *runtime_directory)
{
	return open_socket(runtime_directory, CONTROL_SOCKET_NAME, bind_and_listen);
}

bool channel_peer_is_trusted(const struct channel *channel)
{
	struct ucred peer;
	socklen_t length = sizeof(peer);

	return !getsockopt(channel->fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) &&
	       (peer.uid == 0 || peer.uid == geteuid());
}

static uint64_t deadline_after(int timeout_ms)
{
	return timeout_ms < 0 ? SCHEDULER_NEVER : monotonic_ns() + (uint64_t)timeout_ms * NS_PER_MS;
}

static bool wait_until_ready(int fd, short events, uint64_t deadline_ns)
{
	struct pollfd watch = { .fd = fd, .events = events };

	for (uint64_t now_ns = monotonic_ns(); now_ns < deadline_ns; now_ns = monotonic_ns()) {
		int left_ms = deadline_ns == SCHEDULER_NEVER
				      ? -1
				      : (int)howmany(deadline_ns - now_ns, NS_PER_MS);

		if (poll(&watch, 1, left_ms) > 0)
			return true;
	}
	return false;
}

static void free_wiped(char *buffer, size_t bytes)
{
	if (buffer)
		explicit_bzero(buffer, bytes);
	free(buffer);
}

/* realloc() would leave a copy of a secret behind. */
static bool make_room(struct channel *channel)
{
	if (channel->length < channel->capacity)
		return true;

	size_t capacity = MAX(FIRST_CAPACITY, 2 * channel->capacity);
	char *buffer = malloc(capacity);

	if (!buffer)
		return false;
	if (channel->buffer)
		memcpy(buffer, channel->buffer, channel->length);
	free_wiped(channel->buffer, channel->capacity);
	channel->buffer = buffer;
	channel->capacity = capacity;
	return true;
}

/* Returns the length of the first line, with its newline if it has one, or a negative errno. */
static ssize_t read_line(struct channel *channel, size_t limit_bytes, uint64_t deadline_ns)
{
	for (size_t searched = 0;;) {
		if (!make_room(channel))
			return -ENOMEM;

		char *end = memchr(channel->buffer + searched, '\n', channel->length - searched);

		searched = end ? (size_t)(end - channel->buffer) : channel->length;
		if (searched > limit_bytes)
			return -EMSGSIZE;
		if (end)
			return (ssize_t)searched + 1;
		if (!wait_until_ready(channel->fd, POLLIN, deadline_ns))
			return -ETIMEDOUT;

		ssize_t got = recv(channel->fd, channel->buffer + channel->length,
				   channel->capacity - channel->length, MSG_DONTWAIT);

		if (got > 0)
			channel->length += (size_t)got;
		else if (!got || errno != EAGAIN)
			return channel->length ? (ssize_t)channel->length : -ECONNRESET;
	}
}

static int describe_failure(int error, size_t limit_bytes, int timeout_ms, struct fault *fault)
{
	if (error == -ENOMEM)
		return fault_out_of_memory(fault);
	if (error == -EMSGSIZE)
		return fault_set(fault, FAULT_USAGE,
				 "the message is longer than the limit of %zu bytes", limit_bytes);
	if (error == -ETIMEDOUT)
		fault_set(fault, FAULT_IO, "no whole line came within %d s", timeout_ms / 1000);
	else
		fault_set(fault, FAULT_IO, "the connection ended");
	return error;
}

int channel_receive(struct channel *channel, size_t limit_bytes, int timeout_ms, json_t **message,
		    struct fault *fault)
{
	ssize_t length = read_line(channel, limit_bytes, deadline_after(timeout_ms));
	json_error_t problem;

	if (length < 0)
		return describe_failure((int)length, limit_bytes, timeout_ms, fault);

	json_t *parsed =
		json_loadb(channel->buffer, (size_t)length, JSON_REJECT_DUPLICATES, &problem);

	channel->length -= (size_t)length;
	memmove(channel->buffer, channel->buffer + length, channel->length);
	if (json_is_object(parsed)) {
		*message = parsed;
		return 0;
	}
	json_decref(parsed);
	/* The parser's own words quote the text, which may be a secret. */
	return fault_set(fault, FAULT_USAGE,
			 "the message is not a JSON object with distinct keys (see byte %d); send "
			 "one object on one line",
			 problem.position);
}

static int send_all(int fd, const char *text, size_t length, uint64_t deadline_ns)
{
	while (length > 0) {
		ssize_t sent = send(fd, text, length, MSG_DONTWAIT | MSG_NOSIGNAL);

		if (sent >= 0) {
			text += sent;
			length -= (size_t)sent;
		} else if (errno != EAGAIN) {
			return -errno;
		} else if (!wait_until_ready(fd, POLLOUT, deadline_ns)) {
			return -ETIMEDOUT;
		}
	}
	return 0;
}

int channel_send(struct channel *channel, json_t *message, int timeout_ms)
{
	json_t *versioned = json_pack("{si}", "version", CONTROL_VERSION);
	char *text = json_object_update_missing(versioned, message)
			     ? NULL
			     : json_dumps(versioned, JSON_COMPACT);

	json_decref(versioned);
	if (!text)
		return -ENOMEM;

	size_t length = strlen(text);

	text[length++] = '\n';

	int error = send_all(channel->fd, text, length, deadline_after(timeout_ms));

	free_wiped(text, length);
	return error;
}

json_t *channel_error_reply(const struct fault *fault)
{
	return json_pack("{s{si ss ss*}}", "error", "code", (int)fault->kind, "message",
			 fault->text, "detail",
			 fault->detail == FAULT_PEER_CLOSED_AT_LOGIN ? CLOSED_AT_LOGIN : NULL);
}

bool channel_reply_is_error(json_t *reply, struct fault *fault)
{
	const char *message, *detail = "";
	int code;

	if (json_unpack(reply, "{s{si ss s?s}}", "error", "code", &code, "message", &message,
			"detail", &detail))
		return false;
	fault_set(fault, code > FAULT_NONE && code <= FAULT_HOST ? (enum fault_kind)code : FAULT_IO,
		  "%s", message);
	if (!strcmp(detail, CLOSED_AT_LOGIN))
		fault->detail = FAULT_PEER_CLOSED_AT_LOGIN;
	return true;
}

void channel_refuse(struct channel *channel, const struct fault *fault)
{
	json_t *reply = channel_error_reply(fault);

	channel_send(channel, reply, 0);
	json_decref(reply);
	channel_close(channel);
}

void channel_close(struct channel *channel)
{
	close(channel->fd);
	free_wiped(channel->buffer, channel->capacity);
	*channel = (struct channel){ .fd = -1 };
}
