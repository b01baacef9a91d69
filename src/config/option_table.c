/* Every attach option: its name, its help, its limits and its place in struct attach_options. */
#include "option_table.h"

#include <assert.h>
#include <string.h>

#include "base/bytes.h"
#include "base/spin.h"

#define FIELD(member)                                      \
	.offset = offsetof(struct attach_options, member), \
	.size = sizeof(((struct attach_options *)NULL)->member)
#define TARGET(member) FIELD(volume.target.member)

#define MINUTE_MS UINT64_C(60000)
#define HOUR_MS (60 * MINUTE_MS)

static const unsigned int chap_algorithms[] = { CHAP_ANY, CHAP_MD5, CHAP_SHA1, CHAP_SHA256,
						CHAP_SHA3_256 };

static const struct option_row rows[] = {
	{ { "url", "URL", "The target and its LUN.", OPTION_LOGIN,
	    OPTION_KEY_ONLY | OPTION_OWN | OPTION_LIVE },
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
	{ { "vhost-user", "PATH", "Serve vhost-user-blk on a unix socket, for QEMU and libblkio.",
	    OPTION_EXPORT, OPTION_OWN },
	  &type_location,
	  .minimum = FRONTEND_VHOST_USER,
	  .family = FAMILY_FRONTEND },
	{ { "expose-client-memory", NULL,
	    "With --vhost-user, avoid copying data by letting the target read and write all of the "
	    "client's memory.",
	    OPTION_EXPORT, OPTION_OWN | OPTION_ONLY_IF_ON },
	  &type_switch,
	  FIELD(expose_client_memory) },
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
	    OPTION_EXPORT, OPTION_LIVE },
	  &type_choice,
	  FIELD(startup) },

	{ { "read-only", NULL, "Refuse writes.", OPTION_DISK, OPTION_LIVE },
	  &type_switch,
	  FIELD(volume.read_only) },
	{ { "exclusive", NULL, "Hold a SCSI reservation, so that no other host can write.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_switch,
	  FIELD(volume.exclusive),
	  .family = FAMILY_EXCLUSIVE },
	{ { "exclusive-if-supported", NULL,
	    "As --exclusive, but attach with no reservation if the target has none.", OPTION_DISK,
	    OPTION_LIVE },
	  &type_switch,
	  FIELD(volume.exclusive_if_supported),
	  .family = FAMILY_EXCLUSIVE },
	{ { "preempt", NULL,
	    "As --exclusive, taking the reservation from its holder. Never saved or repeated.",
	    OPTION_DISK, OPTION_ONE_TIME },
	  &type_switch,
	  FIELD(volume.preempt) },
	{ { "identity", "ID", "Refuse any disk but the one with this WWID or serial number.",
	    OPTION_DISK, OPTION_OWN | OPTION_LIVE },
	  &type_text,
	  FIELD(identity) },
	{ { "distinct-disk", NULL,
	    "Declare that this is a different disk from an attached one with the same serial "
	    "number. If that is wrong, one disk gets two writers.",
	    OPTION_DISK, OPTION_OWN },
	  &type_switch,
	  FIELD(volume.is_distinct) },
	{ { "protection", NULL, "Send and verify T10 protection information with each block.",
	    OPTION_DISK, 0 },
	  &type_switch,
	  FIELD(volume.protection) },
	{ { "no-path-timeout", "DURATION",
	    "How long I/O waits with no path before it fails, or 'forever'. Default: forever for "
	    "an attached volume, else 2m.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_timeout,
	  FIELD(volume.no_path_timeout_ms) },
	{ { "discover-paths", NULL,
	    "Also use the portals that the target reports. Default: on for an attached volume, "
	    "else off.",
	    OPTION_DISK, OPTION_NEGATABLE | OPTION_LIVE },
	  &type_switch,
	  TARGET(discover_paths) },
	{ { "connections", "N", "Connections on each path, up to 8. Default: 1.", OPTION_DISK,
	    OPTION_LIVE },
	  &type_number,
	  TARGET(connections),
	  .minimum = 1,
	  .maximum = CONNECTIONS_MAX },
	{ { "queues", "N",
	    "Worker queues, up to 16, each with connections of its own, or 'auto' for one on each "
	    "CPU. Default: 1.",
	    OPTION_DISK, 0 },
	  &type_queues,
	  FIELD(volume.queues),
	  .minimum = 1,
	  .maximum = QUEUES_MAX },
	{ { "queue-depth", "N", "Commands in flight on each connection, up to 112. Default: 112.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_number,
	  TARGET(queue_depth),
	  .minimum = 1,
	  .maximum = DEFAULT_QUEUE_DEPTH },
	{ { "limit-iops", "N",
	    "The most reads, writes, trims and zeroings a second, or 'none'. Default: none.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_limit,
	  FIELD(volume.limit_iops),
	  .minimum = 1,
	  .maximum = 100000000 },
	{ { "limit-bandwidth", "SIZE",
	    "The most bytes read and written a second, or 'none'. Default: none.", OPTION_DISK,
	    OPTION_LIVE },
	  &type_limit,
	  FIELD(volume.limit_bandwidth),
	  .minimum = 4 * KIB,
	  .maximum = 1024 * GIB },
	{ { "buffers", "SIZE", "Memory for data in flight, for each queue, up to 1G. Default: 32M.",
	    OPTION_DISK, OPTION_ONLY_IF_ON },
	  &type_size,
	  TARGET(buffer_bytes),
	  .minimum = 8 * MIB,
	  .maximum = 1024 * MIB },
	{ { "poll-depth", "N",
	    "Poll for completions while at most this many commands are in flight. Raise it to "
	    "trade CPU time for latency. Default: 2.",
	    OPTION_DISK, OPTION_ONLY_IF_ON },
	  &type_number,
	  TARGET(poll_depth),
	  .minimum = SPIN_COMMANDS_MAX,
	  .maximum = 1024 },
	{ { "ping-interval", "DURATION",
	    "Silence before an idle connection is pinged; 0 for no pings. Default: 5s.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_duration,
	  TARGET(ping_interval_ms),
	  .maximum = HOUR_MS },
	{ { "ping-timeout", "DURATION",
	    "Silence after a ping before its path counts as dead. Default: 2500ms.", OPTION_DISK,
	    OPTION_LIVE },
	  &type_duration,
	  TARGET(ping_timeout_ms),
	  .minimum = 100,
	  .maximum = HOUR_MS },
	{ { "command-timeout", "DURATION",
	    "How long one command may take before its connection is replaced. Default: 1m.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_duration,
	  TARGET(command_timeout_ms),
	  .minimum = 100,
	  .maximum = 24 * HOUR_MS },
	{ { "fence-delay", "DURATION",
	    "How long to let a lost session's writes finish, on a target such as tgt that does not "
	    "wait for them itself. Raise it for slow disks. Default: 1s.",
	    OPTION_DISK, OPTION_LIVE },
	  &type_duration,
	  FIELD(volume.fence_delay_ms),
	  .maximum = 10 * MINUTE_MS },
	{ { "strict-fencing", NULL,
	    "Stop writes whenever an old write or an evicted host cannot be ruled out. Use it on "
	    "tgt if two hosts share the LUN.",
	    OPTION_DISK, OPTION_ONLY_IF_ON },
	  &type_switch,
	  FIELD(volume.strict_fencing) },
	{ { "orchestrated", NULL,
	    "A cluster decides which host has the disk: keep the reservation after a detach, and "
	    "fail I/O once the target has withdrawn the LUN.",
	    OPTION_EXPORT, OPTION_OWN | OPTION_ONLY_IF_ON },
	  &type_switch,
	  FIELD(volume.is_orchestrated) },

	{ { "portal", "ADDRESS",
	    "Another path: a portal, or a URL if the disk has another target name there. Up to 7 "
	    "times.",
	    OPTION_LOGIN, OPTION_REPEATS | OPTION_LIVE },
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
	    "What the rkey that a target gets can reach: all buffers for that target (region), or "
	    "one command's (window). Try window if you do not trust the target. Default: auto, "
	    "which is region.",
	    OPTION_LOGIN, 0 },
	  &type_choice,
	  TARGET(keys) },
	{ { "tos", "N",
	    "The traffic class of our packets, 0 to 255: four times the DSCP. Default: the host's.",
	    OPTION_LOGIN, OPTION_ONLY_IF_ON },
	  &type_tos,
	  TARGET(traffic.tos) },
	{ { "ack-timeout", "DURATION",
	    "How long a RoCE or InfiniBand adapter waits before it sends a packet again. Default: "
	    "on RoCE adapters an eighth of --ping-timeout, else the fabric's.",
	    OPTION_LOGIN, OPTION_ONLY_IF_ON },
	  &type_duration,
	  TARGET(traffic.ack_timeout_ms),
	  .minimum = 1,
	  .maximum = MINUTE_MS },
	{ { "initiator-name", "NAME",
	    "The iSCSI name to log in with. Default: what 'iser-attach whoami' prints.",
	    OPTION_LOGIN, 0 },
	  &type_text,
	  TARGET(iscsi.initiator_name),
	  .check = iscsi_name_check },
	{ { "chap-user", "NAME", "Our CHAP user.", OPTION_LOGIN, OPTION_LIVE },
	  &type_text,
	  TARGET(iscsi.chap.user) },
	{ { "chap-secret-file", "FILE", "The file that holds our CHAP secret.", OPTION_LOGIN,
	    OPTION_LIVE },
	  &type_path,
	  FIELD(chap_secret_file),
	  .family = FAMILY_SECRET },
	{ { "chap-secret", "SECRET", "Our CHAP secret itself.", OPTION_LOGIN,
	    OPTION_KEY_ONLY | OPTION_SECRET | OPTION_LIVE },
	  &type_text,
	  TARGET(iscsi.chap.secret),
	  .family = FAMILY_SECRET },
	{ { "target-chap-user", "NAME", "The target's CHAP user, for mutual CHAP.", OPTION_LOGIN,
	    OPTION_LIVE },
	  &type_text,
	  TARGET(iscsi.target_chap.user) },
	{ { "target-chap-secret-file", "FILE", "The file that holds the target's CHAP secret.",
	    OPTION_LOGIN, OPTION_LIVE },
	  &type_path,
	  FIELD(target_chap_secret_file),
	  .family = FAMILY_TARGET_SECRET },
	{ { "target-chap-secret", "SECRET", "The target's CHAP secret itself.", OPTION_LOGIN,
	    OPTION_KEY_ONLY | OPTION_SECRET | OPTION_LIVE },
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
	{ { "data-digest", "auto|none|crc32c",
	    "A checksum on data, for iscsi:// only. Default: auto.", OPTION_LOGIN, 0 },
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
