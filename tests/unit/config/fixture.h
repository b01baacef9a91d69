/* A configuration directory in a scratch directory, and options from a list of keys and values. */
#pragma once

#include <sys/stat.h>

#include "base/text.h"
#include "config/configuration.h"
#include "tests/support/scratch.h"

#define URL "iser://192.0.2.2/iqn.2026-01.com.example:db/1"
#define KEYS(...) ((const char *[]){ __VA_ARGS__, NULL })

static struct directories directories;
static struct fault fault;

static inline void fixture_enter(void)
{
	scratch_enter();
	text_copy(directories.config, sizeof(directories.config), scratch);
	text_copy(directories.state, sizeof(directories.state), scratch);
	scratch_write("initiatorname.iscsi", "InitiatorName=iqn.2026-01.com.example:host\n");
	cr_assert_eq(mkdir("conf.d", 0755), 0);
}

static inline int try_options(struct attach_options *options, const char **keys)
{
	int error = 0;

	attach_options_init(options);
	for (; !error && *keys; keys += 2)
		error = attach_options_set(options, keys[0], keys[1], &fault);
	return error ? error : attach_options_finish(options, &directories, &fault);
}

static inline void make_options(struct attach_options *options, const char **keys)
{
	cr_assert_eq(try_options(options, keys), 0, "%s", fault.text);
}

static inline struct configuration *load(void)
{
	struct configuration *configuration;

	cr_assert_eq(configuration_load(&directories, &configuration, &fault), 0, "%s", fault.text);
	return configuration;
}

static inline void load_volume(const char *name, struct attach_options *options)
{
	struct configuration *configuration = load();
	const struct configured_volume *volume = configuration_volume_find(configuration, name);

	cr_assert_not_null(volume);
	cr_assert_eq(configuration_volume_options(configuration, volume, options, &fault), 0, "%s",
		     fault.text);
	configuration_free(configuration);
}

/* Every option that can be saved, each away from its default. */
#define EVERY_OPTION                                                                              \
	"url", "iscsi://[2001:db8::1]:3262/iqn.a:B%20c/300", "name", "db", "fuse",                \
		"/srv/a \"b\" \\c", "owner", "4000000000", "group", "root", "mode", "0640",       \
		"startup", "manual", "read-only", "yes", "exclusive", "",                         \
		"exclusive-if-supported", "on", "distinct-disk", "1", "identity", "naa.6001",     \
		"protection", "1", "no-path-timeout", "90s", "discover-paths", "no",              \
		"connections", "8", "queues", "3", "tos", "0x68", "ack-timeout", "70ms",          \
		"buffers", "64M", "poll-depth", "16", "queue-depth", "7", "ping-interval", "0",   \
		"ping-timeout", "1500ms", "command-timeout", "2h", "fence-delay", "3", "portal",  \
		"192.0.2.3:3262 b", "source", "2001:db8::2", "rdma", "soft", "keys", "window",    \
		"initiator-name", "iqn.a:me", "chap-user", "\xc3\xbc", "chap-secret", "HUSH one", \
		"target-chap-user", "t", "target-chap-secret", "HUSH two", "chap-algorithm",      \
		"sha3-256", "header-digest", "crc32c", "data-digest", "none"
