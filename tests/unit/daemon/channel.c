/* Lines of JSON on the control socket. */
#include "control/channel.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "scratch.h"

static struct channel near, far;
static struct fault fault;
static json_t *message;

static void pair_up(void)
{
	int ends[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	near.fd = ends[0];
	far.fd = ends[1];
}

static void arrive(const char *text)
{
	cr_assert_eq(write(far.fd, text, strlen(text)), (ssize_t)strlen(text));
}

static json_int_t receive_number(size_t limit_bytes)
{
	cr_assert_eq(channel_receive(&near, limit_bytes, 1000, &message, &fault), 0, "%s",
		     fault.text);

	json_int_t number = json_integer_value(json_object_get(message, "n"));

	json_decref(message);
	return number;
}

TestSuite(channel, .init = pair_up);

Test(channel, lines_that_arrive_together_are_taken_one_at_a_time)
{
	arrive("{\"n\":1}\n{\"n\":2}\r\n{\"n\":3}");
	channel_close(&far);
	for (json_int_t expected = 1; expected <= 3; expected++)
		cr_assert_eq(receive_number(100), expected);
	cr_assert_eq(channel_receive(&near, 100, 1000, &message, &fault), -ECONNRESET);
}

Test(channel, half_a_line_times_out_and_is_kept)
{
	arrive("{\"n\":");
	cr_assert_eq(channel_receive(&near, 100, 5, &message, &fault), -ETIMEDOUT);
	arrive("7}\n");
	cr_assert_eq(receive_number(100), 7);
}

Test(channel, the_limit_is_exact)
{
	arrive("{\"n\":1}\n{\"n\":10}\n");
	cr_assert_eq(receive_number(7), 1);
	cr_assert_eq(channel_receive(&near, 7, 1000, &message, &fault), -EINVAL);
	cr_assert_not_null(strstr(fault.text, "limit of 7 bytes"));
}

Test(channel, a_syntax_error_quotes_nothing)
{
	arrive("{\"chap-secret\":hunter}\n");
	cr_assert_eq(channel_receive(&near, 100, 1000, &message, &fault), -EINVAL);
	cr_assert_null(strstr(fault.text, "hunter"));
}

Test(channel, a_fault_keeps_its_detail_whatever_its_words)
{
	struct fault sent;

	fault_set(&sent, FAULT_UNREACHABLE, "other words");
	sent.detail = FAULT_PEER_CLOSED_AT_LOGIN;
	channel_refuse(&far, &sent);
	cr_assert_eq(channel_receive(&near, 200, 1000, &message, &fault), 0);
	cr_assert(channel_reply_is_error(message, &fault));
	cr_assert_eq(fault.kind, FAULT_UNREACHABLE);
	cr_assert_eq(fault.detail, FAULT_PEER_CLOSED_AT_LOGIN);
	cr_assert_str_eq(fault.text, "other words");

	fault_set(&sent, FAULT_UNREACHABLE, "during login: closed");
	json_decref(message);
	message = channel_error_reply(&sent);
	cr_assert(channel_reply_is_error(message, &fault));
	cr_assert_eq(fault.detail, FAULT_DETAIL_NONE);
}

Test(channel, a_peer_that_does_not_read_holds_nobody)
{
	message = json_pack("{so}", "text", json_sprintf("%*s", 4 << 20, ""));
	cr_assert_eq(channel_send(&near, message, 5), -ETIMEDOUT);
	channel_close(&far);
	cr_assert_eq(channel_send(&near, message, 5), -EPIPE);
}

Test(channel_address, a_directory_may_be_longer_than_a_socket_address, .init = scratch_make,
     .fini = scratch_remove)
{
	char directory[200] = "";

	memset(directory, 'd', sizeof(directory) - 1);
	cr_assert_eq(mkdir(directory, 0700), 0);
	cr_assert_eq(channel_connect(directory), -ENOENT);

	int listener = channel_listen(directory);

	cr_assert_geq(channel_connect(directory), 0);
	close(listener);
	cr_assert_eq(channel_connect(directory), -ECONNREFUSED);
}
