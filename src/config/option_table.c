/* Every attach option: its name, its help, its limits and its place in struct attach_options. */
#include "option_table.h"

#include <assert.h>
#include <string.h>

#define FIELD(member)                                      \
	.offset = offsetof(struct attach_options, member), \
	.size = sizeof(((struct attach_options *)NULL)->member)
#define TARGET(member) FIELD(disk.target.member)

#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)

static const unsigned int chap_algorithms[] = { CHAP_ANY, CHAP_MD5, CHAP_SHA1, CHAP_SHA256,
						CHAP_SHA3_256 };

static const struct option_row rows[] = {
	{ { "url", "URL", "The target and its LUN.", OPTION_LOGIN, OPTION_KEY_ONLY | OPTION_OWN },
	  &type_url,
	  .offset = 0 },
	{ { "name", "NAME",
	    "The volume's name, its file under --fuse and its link /dev/iser/NAME. Default: from "
	    "the target and LUN.",
	    OPTION_EXPORT, OPTION_OWN },
	  &type_text,
	  FIELD(name),
	  .check = volume_name_check },
	{ { "nbd", NULL, "Attach as a kernel NBD device. This is the default.", OPTION_EXPORT, 0 },
	  &type_frontend,
	  .minimum = FRONTEND_NBD,
	  .family = FAMILY_FRONTEND },
	{ { "ublk", NULL, "Attach as a ublk device.", OPTION_EXPORT, 0 },
	  &type_frontend,
	  .minimum = FRONTEND_UBLK,
	  .family = FAMILY_FRONTEND },
	{ { "fuse", "DIR", "Attach as the file DIR/NAME.", OPTION_EXPORT, 0 },
	  &type_location,
	  .minimum = FRONTEND_FUSE,
	  .family = FAMILY_FRONTEND },
	{ { "socket", "PATH", "Serve NBD on a unix socket, for qemu and libnbd.", OPTION_EXPORT,
	    OPTION_OWN },
	  &type_location,
	  .minimum = FRONTEND_SOCKET,
	  .family = FAMILY_FRONTEND },
	{ { "owner", "USER",
	    "Who owns the device, file or socket. Default: the user who attached it.",
	    OPTION_EXPORT, 0 },
	  &type_owner,
	  FIELD(owner) },
	{ { "group", "GROUP", "The group of the device, file or socket.", OPTION_EXPORT, 0 },
	  &type_group,
	  FIELD(group) },
	{ { "mode", "MODE", "Its permissions in octal, such as 0640. Default: the owner's only.",
	    OPTION_EXPORT, 0 },
	  &type_mode,
	  FIELD(mode) },
	{ { "startup", "automatic|manual",
	    "Whether a volume in the configuration is attached at boot, or waits for 'iser-attach "
	    "attach NAME'. Default: automatic.",
	    OPTION_EXPORT, 0 },
	  &type_choice,
	  FIELD(startup) },

	{ { "read-only", NULL, "Refuse writes.", OPTION_DISK, 0 },
	  &type_switch,
	  FIELD(disk.read_only) },
	{ { "exclusive", NULL, "Hold a SCSI reservation, so that no other host can write.",
	    OPTION_DISK, 0 },
	  &type_switch,
	  FIELD(disk.exclusive),
	  .family = FAMILY_EXCLUSIVE },
	{ { "exclusive-if-supported", NULL,
	    "As --exclusive, but go on without where the target has no reservations.", OPTION_DISK,
	    0 },
	  &type_switch,
	  FIELD(disk.exclusive_if_supported),
	  .family = FAMILY_EXCLUSIVE },
	{ { "preempt", NULL,
	    "As --exclusive, taking the reservation from its holder. Never saved or repeated.",
	    OPTION_DISK, OPTION_ONE_TIME },
	  &type_switch,
	  FIELD(disk.preempt) },
	{ { "identity", "ID", "Refuse any disk but the one with this designator or serial number.",
	    OPTION_DISK, OPTION_OWN },
	  &type_text,
	  FIELD(identity) },
	{ { "protection", NULL, "Send and verify T10 protection information with each block.",
	    OPTION_DISK, 0 },
	  &type_switch,
	  FIELD(disk.protection) },
	{ { "no-path-timeout", "DURATION",
	    "How long I/O waits with no path before it fails, or 'forever'. Default: forever for "
	    "an attached volume, else 2m.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_timeout,
	  FIELD(disk.no_path_timeout_ms) },
	{ { "discover-paths", NULL,
	    "Also use the portals that the target reports. Default: on for an attached volume, "
	    "else off.",
	    OPTION_DISK, OPTION_NEGATABLE },
	  &type_switch,
	  TARGET(discover_paths) },
	{ { "connections", "N", "Connections on each path, up to 8. Default: 1.", OPTION_DISK, 0 },
	  &type_number,
	  TARGET(connections),
	  .minimum = 1,
	  .maximum = CONNECTIONS_MAX },
	{ { "queues", "N", "Worker queues, up to 16, each with connections of its own. Default: 1.",
	    OPTION_DISK, 0 },
	  &type_number,
	  FIELD(disk.queues),
	  .minimum = 1,
	  .maximum = QUEUES_MAX },
	{ { "queue-depth", "N", "Commands in flight on each connection, up to 112. Default: 112.",
	    OPTION_DISK, 0 },
	  &type_number,
	  TARGET(queue_depth),
	  .minimum = 1,
	  .maximum = DEFAULT_QUEUE_DEPTH },
	{ { "ping-interval", "DURATION",
	    "Silence before an idle connection is pinged; 0 for no pings. Default: 5s.",
	    OPTION_DISK, 0 },
	  &type_duration,
	  TARGET(ping_interval_ms),
	  .maximum = HOUR_MS },
	{ { "ping-timeout", "DURATION",
	    "Silence after a ping before its path counts as dead. Default: 2500ms.", OPTION_DISK,
	    0 },
	  &type_duration,
	  TARGET(ping_timeout_ms),
	  .minimum = 100,
	  .maximum = HOUR_MS },
	{ { "command-timeout", "DURATION",
	    "How long one command may take before its connection is replaced. Default: 1m.",
	    OPTION_DISK, 0 },
	  &type_duration,
	  TARGET(command_timeout_ms),
	  .minimum = 100,
	  .maximum = 24 * HOUR_MS },
	{ { "fence-delay", "DURATION",
	    "Settling time after a fence, for a target that does not wait for its old writes. "
	    "Default: 1s.",
	    OPTION_DISK, 0 },
	  &type_duration,
	  FIELD(disk.fence_delay_ms),
	  .maximum = 10 * MINUTE_MS },

	{ { "portal", "ADDRESS", "Another portal of the target, as another path. Up to 7 times.",
	    OPTION_LOGIN, OPTION_REPEATS },
	  &type_portals,
	  .offset = 0 },
	{ { "source", "ADDRESS",
	    "A local address to connect from. Each path takes the one nearest to its portal.",
	    OPTION_LOGIN, OPTION_REPEATS },
	  &type_sources,
	  .offset = 0 },
	{ { "rdma", "auto|verbs|soft",
	    "An RDMA device (verbs) or the built-in iWARP (soft). Default: verbs where the route "
	    "has a device.",
	    OPTION_LOGIN, 0 },
	  &type_choice,
	  TARGET(rdma) },
	{ { "keys", "auto|region|window",
	    "What a target's RDMA key reaches: all of its buffers (region), or one command's "
	    "(window). Default: auto.",
	    OPTION_LOGIN, 0 },
	  &type_choice,
	  TARGET(keys) },
	{ { "initiator-name", "NAME",
	    "Who we log in as. Default: what 'iser-attach whoami' prints.", OPTION_LOGIN, 0 },
	  &type_text,
	  TARGET(iscsi.initiator_name),
	  .check = iscsi_name_check },
	{ { "chap-user", "NAME", "Our CHAP user.", OPTION_LOGIN, 0 },
	  &type_text,
	  TARGET(iscsi.chap.user) },
	{ { "chap-secret-file", "FILE", "The file that holds our CHAP secret.", OPTION_LOGIN, 0 },
	  &type_path,
	  FIELD(chap_secret_file),
	  .family = FAMILY_SECRET },
	{ { "chap-secret", "SECRET", "Our CHAP secret itself.", OPTION_LOGIN,
	    OPTION_KEY_ONLY | OPTION_SECRET },
	  &type_text,
	  TARGET(iscsi.chap.secret),
	  .family = FAMILY_SECRET },
	{ { "target-chap-user", "NAME", "Who the target must prove to be, by mutual CHAP.",
	    OPTION_LOGIN, 0 },
	  &type_text,
	  TARGET(iscsi.target_chap.user) },
	{ { "target-chap-secret-file", "FILE", "The file that holds the target's CHAP secret.",
	    OPTION_LOGIN, 0 },
	  &type_path,
	  FIELD(target_chap_secret_file),
	  .family = FAMILY_TARGET_SECRET },
	{ { "target-chap-secret", "SECRET", "The target's CHAP secret itself.", OPTION_LOGIN,
	    OPTION_KEY_ONLY | OPTION_SECRET },
	  &type_text,
	  TARGET(iscsi.target_chap.secret),
	  .family = FAMILY_TARGET_SECRET },
	{ { "chap-algorithm", "auto|md5|sha1|sha-256|sha3-256",
	    "The only CHAP hash to offer. Default: auto, which offers several.", OPTION_LOGIN, 0 },
	  &type_choice,
	  TARGET(iscsi.chap_algorithm),
	  .choices = chap_algorithms },
	{ { "header-digest", "auto|none|crc32c",
	    "A checksum on headers, for iscsi:// only. Default: auto, which is none unless the "
	    "target insists.",
	    OPTION_LOGIN, 0 },
	  &type_choice,
	  TARGET(iscsi.header_digest) },
	{ { "data-digest", "auto|none|crc32c", "The same for data.", OPTION_LOGIN, 0 },
	  &type_choice,
	  TARGET(iscsi.data_digest) },
};

static_assert(ARRAY_LENGTH(rows) <= 64, "attach_options.given has a bit for each");

const struct option_row *option_row_at(size_t index)
{
	return index < ARRAY_LENGTH(rows) ? &rows[index] : NULL;
}

bool key_matches(const char *typed, const char *key)
{
	for (; *key; typed++, key++) {
		if (*typed != *key && !(*typed == '_' && *key == '-'))
			return false;
	}
	return !*typed;
}

const struct option_row *option_row_find(const char *key)
{
	for (size_t i = 0; i < ARRAY_LENGTH(rows); i++) {
		if (key_matches(key, rows[i].info.name))
			return &rows[i];
	}
	return NULL;
}

const struct option_info *option_at(size_t index)
{
	return (const struct option_info *)option_row_at(index);
}

const struct option_info *option_find(const char *key)
{
	return (const struct option_info *)option_row_find(key);
}

uint64_t option_bit(const struct option_row *row)
{
	return UINT64_C(1) << (row - rows);
}

uint64_t option_family_bits(const struct option_row *row)
{
	uint64_t bits = option_bit(row);

	for (size_t i = 0; row->family && i < ARRAY_LENGTH(rows); i++) {
		if (rows[i].family == row->family)
			bits |= option_bit(&rows[i]);
	}
	return bits;
}

int option_unknown(const char *key, struct fault *fault)
{
	struct suggestion suggestion = { .typed = key };
	char shown[URL_SHOWN_SIZE];

	for (size_t i = 0; i < ARRAY_LENGTH(rows); i++)
		suggestion_consider(&suggestion, rows[i].info.name);
	return fault_set(fault, FAULT_USAGE, "unknown key '%s'; the nearest is '%s'",
			 url_show(key, shown), suggestion.nearest);
}
