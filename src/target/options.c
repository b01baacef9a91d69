/* Parsing and checking iser-target's arguments. */
#include "options.h"

#include <getopt.h>
#include <stdlib.h>

#include "base/arena.h"
#include "base/log.h"
#include "base/text.h"
#include "input/name.h"
#include "input/quantity.h"
#include "input/secret.h"
#include "pool.h"

#define DEFAULT_TARGET_NAME "iqn.2026-12.io.iser-attach:target"
#define DEFAULT_CONNECTION_BYTES (4 * MIB)
#define CONNECTION_BYTES_LEAST (2 * MIB)
#define CONNECTION_BYTES_MOST GIB

_Static_assert(CONNECTION_BYTES_LEAST >= REQUEST_BUFFER_BYTES_MAX, "any request must fit");

const char serve_usage[] =
	"usage: iser-target [OPTION...] FILE...\n"
	"       iser-target [OPTION...] --pool DIR\n"
	"Serves files and block devices as LUNs 0, 1, 2... over iSER, and prints their URLs.\n"
	"\n"
	"  iser-target disk.img --size 1G\n"
	"  iser-target db.img --lun old.img,read-only --listen 192.0.2.2 --allow "
	"iqn.2026-01.com.example:a\n"
	"\n"
	"LUNs\n"
	"  --size SIZE                create each FILE, or grow it, to this size\n"
	"  --block-size 512|4096      default: 512\n"
	"  --read-only                refuse writes\n"
	"  --protection               keep and check T10 protection information\n"
	"  --serial TEXT              the identity of a single LUN; default: from the file\n"
	"  --lun FILE,KEY[=VALUE]...  a FILE with its own values for the five options above\n"
	"  --state-dir DIR            where to store reservations; default: beside each FILE\n"
	"Pool\n"
	"  --make-pool DIR            make an empty pool, unless DIR has one, and exit\n"
	"  --pool DIR                 serve the disks in DIR, and make and delete them on request\n"
	"  --pool-socket PATH         where it takes requests; default: DIR/control.sock\n"
	"  --advertise ADDRESS[:PORT] repeatable: the portals in its replies; default: --listen\n"
	"Portals\n"
	"  --listen ADDRESS[:PORT]    repeatable; port 0 picks one; default: 127.0.0.1:3260\n"
	"  --name IQN                 default: " DEFAULT_TARGET_NAME "\n"
	"  --rdma auto|verbs|soft     an RDMA device, or the built-in iWARP; default: auto\n"
	"Access\n"
	"  --allow IQN                repeatable: allow only these initiators\n"
	"  --chap-user NAME --chap-secret-file FILE\n"
	"                             what initiators must know\n"
	"  --target-chap-user NAME --target-chap-secret-file FILE\n"
	"                             how the target proves itself to them\n"
	"Protocol\n"
	"  --connection-memory SIZE   data buffers for each connection; default: 4M\n"
	"  --crc                      ask for CRC32C on the built-in iWARP\n"
	"  --hello                    ask initiators for an iSER Hello\n"
	"  --no-immediate-data        fetch even small writes by RDMA\n"
	"  --no-invalidation          never invalidate an initiator's keys\n"
	"Other\n"
	"  -v, --verbose              also log logins, logouts and task management\n"
	"  -h, --help, --version\n"
	"\n"
	"SIGHUP looks for files that have grown. SIGINT and SIGTERM flush and stop.\n";

/* The first five also name the keys of --lun, in the order of unit_keys[]. */
enum option_id {
	OPTION_SIZE = 256,
	OPTION_BLOCK_SIZE,
	OPTION_READ_ONLY,
	OPTION_PROTECTION,
	OPTION_SERIAL,
	OPTION_LUN,
	OPTION_STATE_DIR,
	OPTION_MAKE_POOL,
	OPTION_POOL,
	OPTION_POOL_SOCKET,
	OPTION_ADVERTISE,
	OPTION_LISTEN,
	OPTION_NAME,
	OPTION_RDMA,
	OPTION_ALLOW,
	OPTION_CHAP_USER,
	OPTION_CHAP_SECRET_FILE,
	OPTION_TARGET_CHAP_USER,
	OPTION_TARGET_CHAP_SECRET_FILE,
	OPTION_CONNECTION_MEMORY,
	OPTION_CRC,
	OPTION_HELLO,
	OPTION_NO_IMMEDIATE_DATA,
	OPTION_NO_INVALIDATION,
	OPTION_VERSION,
	OPTION_FILE = 1,
	OPTION_HELP = 'h',
	OPTION_VERBOSE = 'v',
};

static char *const unit_keys[] = {
	"size", "block-size", "read-only", "protection", "serial", NULL
};

static const struct option long_options[] = {
	{ "size", required_argument, NULL, OPTION_SIZE },
	{ "block-size", required_argument, NULL, OPTION_BLOCK_SIZE },
	{ "read-only", no_argument, NULL, OPTION_READ_ONLY },
	{ "protection", no_argument, NULL, OPTION_PROTECTION },
	{ "serial", required_argument, NULL, OPTION_SERIAL },
	{ "lun", required_argument, NULL, OPTION_LUN },
	{ "state-dir", required_argument, NULL, OPTION_STATE_DIR },
	{ "make-pool", required_argument, NULL, OPTION_MAKE_POOL },
	{ "pool", required_argument, NULL, OPTION_POOL },
	{ "pool-socket", required_argument, NULL, OPTION_POOL_SOCKET },
	{ "advertise", required_argument, NULL, OPTION_ADVERTISE },
	{ "listen", required_argument, NULL, OPTION_LISTEN },
	{ "name", required_argument, NULL, OPTION_NAME },
	{ "rdma", required_argument, NULL, OPTION_RDMA },
	{ "allow", required_argument, NULL, OPTION_ALLOW },
	{ "chap-user", required_argument, NULL, OPTION_CHAP_USER },
	{ "chap-secret-file", required_argument, NULL, OPTION_CHAP_SECRET_FILE },
	{ "target-chap-user", required_argument, NULL, OPTION_TARGET_CHAP_USER },
	{ "target-chap-secret-file", required_argument, NULL, OPTION_TARGET_CHAP_SECRET_FILE },
	{ "connection-memory", required_argument, NULL, OPTION_CONNECTION_MEMORY },
	{ "crc", no_argument, NULL, OPTION_CRC },
	{ "hello", no_argument, NULL, OPTION_HELLO },
	{ "no-immediate-data", no_argument, NULL, OPTION_NO_IMMEDIATE_DATA },
	{ "no-invalidation", no_argument, NULL, OPTION_NO_INVALIDATION },
	{ "verbose", no_argument, NULL, OPTION_VERBOSE },
	{ "help", no_argument, NULL, OPTION_HELP },
	{ "version", no_argument, NULL, OPTION_VERSION },
	{ 0 },
};

static int set_serial(struct unit_options *unit, const char *value, struct fault *fault)
{
	size_t length = 0;

	while (value[length] > ' ' && value[length] <= '~')
		length++;
	if (!length || value[length] || length >= UNIT_SERIAL_SIZE)
		return fault_set(fault, FAULT_USAGE,
				 "a serial is 1 to %d ASCII characters, with no spaces",
				 UNIT_SERIAL_SIZE - 1);
	unit->serial = value;
	return 0;
}

static int set_path(const char **path, const char *value, struct fault *fault)
{
	*path = value;
	return *value ? 0 : fault_set(fault, FAULT_USAGE, "it needs a value");
}

static int set_unit_option(struct unit_options *unit, int id, const char *value,
			   struct fault *fault)
{
	uint64_t bytes;
	int error;

	if (id == OPTION_READ_ONLY)
		return switch_parse(value ? value : "yes", &unit->store.read_only, fault);
	if (id == OPTION_PROTECTION)
		return switch_parse(value ? value : "yes", &unit->protection, fault);
	if (!value)
		return fault_set(fault, FAULT_USAGE, "it needs a value");
	if (id == OPTION_SERIAL)
		return set_serial(unit, value, fault);
	error = size_parse(value, &bytes, fault);
	if (error)
		return error;
	if (id == OPTION_BLOCK_SIZE && bytes != 512 && bytes != UNIT_BLOCK_BYTES_MAX)
		return fault_set(fault, FAULT_USAGE, "a block is 512 or 4096 bytes");
	if (!bytes || bytes > INT64_MAX)
		return fault_set(fault, FAULT_USAGE, "%s is no size for a disk", value);
	if (id == OPTION_BLOCK_SIZE)
		unit->block_size = (uint32_t)bytes;
	else
		unit->store.size_bytes = bytes;
	return 0;
}

/* @keys is what follows the file's name in --lun, or NULL. */
static int finish_unit(struct unit_options *unit, char *keys, struct fault *fault)
{
	while (keys && *keys) {
		char *value;
		int index = getsubopt(&keys, unit_keys, &value);

		if (index < 0)
			return fault_set(
				fault, FAULT_USAGE,
				"--lun has no key '%s'; it takes size, block-size, read-only, "
				"protection and serial",
				value);
		if (set_unit_option(unit, OPTION_SIZE + index, value, fault))
			return fault_prefix(fault, "%s", unit_keys[index]);
	}
	if (unit->store.size_bytes % unit->block_size)
		return fault_set(fault, FAULT_USAGE,
				 "a size of %ju bytes is not a whole number of %u-byte blocks",
				 (uintmax_t)unit->store.size_bytes, unit->block_size);
	return 0;
}

static int add_portal(struct serve_options *options, const char *value, struct fault *fault)
{
	struct portal *portal = &options->portals[options->portal_count];
	size_t length = strlen(value);
	char host[PORTAL_TEXT_SIZE];
	/* A portal that one connects to cannot have port 0, so the shared parser refuses it. */
	bool any_port = length > 2 && !strcmp(value + length - 2, ":0") &&
			(value[length - 3] == ']' || strchr(value, ':') == value + length - 2);
	int error;

	if (options->portal_count == SERVER_PORTALS_MAX)
		return fault_set(fault, FAULT_USAGE, "at most %d may be given", SERVER_PORTALS_MAX);
	if (any_port && text_format(host, sizeof(host), "%.*s", (int)length - 2, value))
		value = host;
	error = portal_parse(value, portal, fault);
	if (any_port)
		portal->port = 0;
	options->portal_count++;
	return error;
}

static int add_advertised(struct serve_options *options, const char *value, struct fault *fault)
{
	struct portal *portal = &options->advertised[options->advertised_count];
	int error;

	if (options->advertised_count == SERVER_PORTALS_MAX)
		return fault_set(fault, FAULT_USAGE, "at most %d may be given", SERVER_PORTALS_MAX);
	options->advertised_count++;
	error = portal_parse(value, portal, fault);
	if (!error && !portal->host[strspn(portal->host, "0.:")])
		return fault_set(fault, FAULT_USAGE,
				 "nothing can connect to %s; give an address of this host",
				 portal->host);
	return error;
}

static int set_rdma(struct serve_options *options, const char *value, struct fault *fault)
{
	static const char *const names[] = {
		[RDMA_AUTO] = "auto", [RDMA_VERBS] = "verbs", [RDMA_SOFT] = "soft"
	};

	for (unsigned int i = 0; i < ARRAY_LENGTH(names); i++) {
		if (!strcmp(value, names[i])) {
			options->rdma = (enum rdma_choice)i;
			return 0;
		}
	}
	return fault_set(fault, FAULT_USAGE, "'%s' is none of auto, verbs and soft", value);
}

static int set_connection_memory(struct server_config *server, const char *value,
				 struct fault *fault)
{
	uint64_t bytes;
	int error = size_parse(value, &bytes, fault);

	if (error)
		return error;
	if (bytes < CONNECTION_BYTES_LEAST || bytes > CONNECTION_BYTES_MOST)
		return fault_set(fault, FAULT_USAGE, "it must be from 2M to 1G");
	server->connection_bytes = roundup(bytes, ARENA_PAGE_BYTES);
	return 0;
}

static int set_user(struct chap_credentials *credentials, const char *value, struct fault *fault)
{
	if (*value && text_copy(credentials->user, sizeof(credentials->user), value))
		return 0;
	return fault_set(fault, FAULT_USAGE, "a user's name is 1 to %d bytes", CHAP_TEXT_SIZE - 1);
}

static int set_valued_option(struct serve_options *options, int id, const char *value,
			     struct fault *fault)
{
	struct target_policy *policy = &options->server.policy;

	switch (id) {
	case OPTION_MAKE_POOL:
		options->makes_pool = true;
		return set_path(&options->pool_directory, value, fault);
	case OPTION_POOL:
		options->server.adds_units = true;
		return set_path(&options->pool_directory, value, fault);
	case OPTION_POOL_SOCKET:
		return set_path(&options->pool_socket, value, fault);
	case OPTION_ADVERTISE:
		return add_advertised(options, value, fault);
	case OPTION_LISTEN:
		return add_portal(options, value, fault);
	case OPTION_NAME:
		text_copy(policy->target_name, sizeof(policy->target_name), value);
		return iscsi_name_check(value, fault);
	case OPTION_RDMA:
		return set_rdma(options, value, fault);
	case OPTION_ALLOW:
		policy->allowed[policy->allowed_count++] = value;
		return iscsi_name_check(value, fault);
	case OPTION_CHAP_USER:
		return set_user(&policy->chap, value, fault);
	case OPTION_CHAP_SECRET_FILE:
		return secret_read(value, policy->chap.secret, fault);
	case OPTION_TARGET_CHAP_USER:
		return set_user(&policy->target_chap, value, fault);
	case OPTION_TARGET_CHAP_SECRET_FILE:
		return secret_read(value, policy->target_chap.secret, fault);
	default:
		return set_connection_memory(&options->server, value, fault);
	}
}

/* NULL if the option is not a plain switch. */
static bool *find_switch(struct serve_options *options, int id)
{
	switch (id) {
	case OPTION_CRC:
		return &options->ask_for_crc;
	case OPTION_HELLO:
		return &options->server.policy.ask_for_hello;
	case OPTION_NO_IMMEDIATE_DATA:
		return &options->server.policy.no_immediate_data;
	case OPTION_NO_INVALIDATION:
		return &options->server.no_invalidation;
	case OPTION_VERBOSE:
		return &options->verbose;
	case OPTION_HELP:
		return &options->wants_help;
	case OPTION_VERSION:
		return &options->wants_version;
	default:
		return NULL;
	}
}

static int refuse_option(int id, const char *typed, struct fault *fault)
{
	struct suggestion suggestion = { .typed = typed + strspn(typed, "-") };

	if (id == ':')
		return fault_set(fault, FAULT_USAGE, "%s needs a value", typed);
	if (optopt >= OPTION_SIZE)
		return fault_set(fault, FAULT_USAGE, "%s takes no value", typed);
	if (optopt)
		return fault_set(fault, FAULT_USAGE, "unknown option -%c; see --help", optopt);
	for (const struct option *option = long_options; option->name; option++)
		suggestion_consider(&suggestion, option->name);
	/* What follows an = may be a secret. */
	return fault_set(fault, FAULT_USAGE, "unknown option %.*s; %s%s", (int)strcspn(typed, "="),
			 typed,
			 suggestion_is_likely(&suggestion) ? "did you mean --" : "see --help",
			 suggestion_is_likely(&suggestion) ? suggestion.nearest : "");
}

/* The options for all LUNs may come after the files, so the files are finished afterwards. */
struct named_file {
	char *path;
	char *keys;
};

static int read_arguments(int argc, char **argv, struct serve_options *options,
			  struct unit_options *common, struct named_file *files,
			  struct fault *fault)
{
	int id, index = 0, error = 0;

	optind = 0;
	while (!error && (id = getopt_long(argc, argv, "-:hv", long_options, &index)) != -1) {
		bool *flag = find_switch(options, id);
		char *rest = optarg;

		if (id == '?' || id == ':')
			return refuse_option(id, argv[optind - 1], fault);
		if (flag)
			*flag = true;
		else if (id == OPTION_FILE)
			files[options->unit_count++].path = optarg;
		else if (id == OPTION_LUN) {
			files[options->unit_count].path = strsep(&rest, ",");
			files[options->unit_count++].keys = rest;
		} else if (id == OPTION_STATE_DIR)
			error = set_path(&common->state_directory, optarg, fault);
		else if (id < OPTION_LUN)
			error = set_unit_option(common, id, optarg, fault);
		else
			error = set_valued_option(options, id, optarg, fault);
	}
	if (error)
		return fault_prefix(fault, "--%s", long_options[index].name);
	while (optind < argc)
		files[options->unit_count++].path = argv[optind++];
	return 0;
}

static int finish_units(struct serve_options *options, const struct unit_options *common,
			const struct named_file *files, struct fault *fault)
{
	if (options->pool_socket || options->advertised_count)
		return fault_set(fault, FAULT_USAGE, "--pool-socket and --advertise need --pool");
	if (!options->unit_count)
		return fault_set(fault, FAULT_USAGE,
				 "name a file to serve, such as: iser-target disk.img --size 1G");
	if (options->unit_count > SCSI_LUN_MAX + 1)
		return fault_set(fault, FAULT_USAGE, "a target has at most %d LUNs",
				 SCSI_LUN_MAX + 1);
	for (unsigned int i = 0; i < options->unit_count; i++) {
		struct unit_options *unit = &options->units[i];

		*unit = *common;
		unit->store.path = files[i].path;
		if (finish_unit(unit, files[i].keys, fault))
			return fault_prefix(fault, "%s", files[i].path);
		for (unsigned int other = 0; unit->serial && other < i; other++) {
			if (options->units[other].serial &&
			    !strcmp(options->units[other].serial, unit->serial))
				return fault_set(fault, FAULT_USAGE,
						 "two LUNs have the serial %s; give each its own "
						 "with --lun FILE,serial=TEXT",
						 unit->serial);
		}
	}
	return 0;
}

static int check_pool(const struct serve_options *options, const struct unit_options *common,
		      struct fault *fault)
{
	if (options->unit_count)
		return fault_set(
			fault, FAULT_USAGE,
			"--pool serves only its own disks; serve files with another iser-target");
	if (common->store.size_bytes || common->store.read_only || common->protection ||
	    common->serial || common->state_directory || common->block_size != POOL_BLOCK_BYTES)
		return fault_set(fault, FAULT_USAGE,
				 "--size, --block-size, --read-only, --protection, --serial and "
				 "--state-dir are for files; leave them out with --pool");
	return 0;
}

static int check_policy(const struct target_policy *policy, struct fault *fault)
{
	const struct chap_credentials *chap = &policy->chap, *target = &policy->target_chap;
	const char *oddity = iscsi_name_oddity(policy->target_name);

	if (!*chap->user != !*chap->secret)
		return fault_set(fault, FAULT_USAGE,
				 "--chap-user and --chap-secret-file go together");
	if (!*target->user != !*target->secret)
		return fault_set(fault, FAULT_USAGE,
				 "--target-chap-user and --target-chap-secret-file go together");
	if (*target->user && !*chap->user)
		return fault_set(
			fault, FAULT_USAGE,
			"--target-chap-user needs --chap-user: the initiator proves itself first");
	if (*target->user && !strcmp(target->secret, chap->secret))
		return fault_set(
			fault, FAULT_USAGE,
			"the two CHAP secrets are the same, which lets a stranger have the "
			"target answer its own challenge; change one");
	if (oddity)
		log_warning(policy->target_name, "%s", oddity);
	return 0;
}

int serve_options_parse(int argc, char **argv, struct serve_options *options, struct fault *fault)
{
	struct named_file *files = calloc((size_t)argc, sizeof(*files));
	struct unit_options common = { .block_size = 512 };
	int error;

	*options = (struct serve_options){
		.server.policy.target_name = DEFAULT_TARGET_NAME,
		.server.policy.allowed = calloc((size_t)argc, sizeof(char *)),
		.server.connection_bytes = DEFAULT_CONNECTION_BYTES,
		.units = calloc((size_t)argc, sizeof(*options->units)),
	};
	if (!files || !options->units || !options->server.policy.allowed) {
		free(files);
		return fault_out_of_memory(fault);
	}
	error = read_arguments(argc, argv, options, &common, files, fault);
	if (!error && !options->wants_help && !options->wants_version) {
		error = options->pool_directory ? check_pool(options, &common, fault)
						: finish_units(options, &common, files, fault);
		if (!error)
			error = check_policy(&options->server.policy, fault);
		if (!error && !options->portal_count)
			error = add_portal(options, "127.0.0.1", fault);
	}
	free(files);
	return error;
}

void serve_options_free(struct serve_options *options)
{
	free(options->units);
	free(options->server.policy.allowed);
	explicit_bzero(options, sizeof(*options));
}
