/* What users type and save: URLs, quantities, names, and every kind of file that we read. */
#include <sanitizer/lsan_interface.h>
#include <stdio.h>

#include "base/file.h"
#include "base/text.h"
#include "config/configuration.h"
#include "fuzz.h"
#include "input/initiator.h"
#include "input/quantity.h"
#include "input/secret.h"
#include "src/cli/import/node_records.h"
#include "src/cli/import/translate.h"
#include "src/daemon/record.h"
#include "src/engine/engine_private.h"
#include "src/plugin/metadata.h"
#include "src/plugin/settings.h"
#include "src/volume/mark.h"

#define URL "iser://db%secret@[2001:db8::1]:3261,2/iqn.2026-01.com.example%3Adb/300"

/* libconfig 1.5 loses the string that it was scanning when it meets a syntax error. */
const char *__lsan_default_suppressions(void)
{
	return "leak:strbuf_append\nleak:libconfig_yylex";
}

static const char *save(const char *name, struct input text)
{
	static char path[PATH_MAX];
	struct fault fault;

	text_format(path, sizeof(path), "%s/%.*s", fuzz_directory(),
		    strchr(name, '/') ? (int)strcspn(name, "/") : 0, name);
	file_make_directory(path, 0700, &fault);
	text_format(path, sizeof(path), "%s/%s", fuzz_directory(), name);
	FILE *file = fopen(path, "we");
	assert(file);
	fwrite(text.bytes, 1, text.length, file);
	fclose(file);
	return path;
}

static bool judge(int error, const struct fault *fault)
{
	if (error)
		fuzz_check_fault(fault);
	else
		fuzz_reached_depth();
	return !error;
}

static char *as_string(struct input text)
{
	return strndup((const char *)text.bytes, text.length);
}

/* What we print, we read back as the same. */
static void parse_url(struct input input)
{
	char *text = as_string(input);
	char printed[URL_TEXT_SIZE];
	char shown[URL_SHOWN_SIZE];
	struct url url, again;
	struct fault fault;

	if (judge(url_parse(text, &url, &fault), &fault)) {
		url_format(url.iscsi.transport, &url.portal, url.iscsi.target_name, url.lun,
			   printed);
		fuzz_check_printable(printed);
		int error = url_parse(printed, &again, &fault);
		assert(!error && again.lun == url.lun && portal_equal(&again.portal, &url.portal));
		assert(strcmp(again.iscsi.target_name, url.iscsi.target_name) == 0);
	}
	url_show(text, shown);
	url_hide_secrets(text);
	free(text);
}

static void parse_word(struct input input)
{
	char *text = as_string(input);
	char printed[QUANTITY_TEXT_SIZE];
	char name[VOLUME_NAME_SIZE];
	uint64_t number, again;
	struct portal portal;
	struct fault fault;

	judge(size_parse(text, &number, &fault), &fault);
	judge(portal_parse_tagged(text, &portal, &fault), &fault);
	if (judge(duration_parse(text, &number, &fault), &fault)) {
		int error = duration_parse(duration_format(number, printed), &again, &fault);
		assert(!error && again == number);
	}
	if (iscsi_name_check(text, &fault) == 0) {
		iscsi_name_oddity(text);
		volume_name_default(text, 1, name);
		assert(volume_name_check(name, &fault) == 0);
	}
	disk_identity_equal(text, "naa.60014051");
	free(text);
}

static void read_small_file(struct input input)
{
	const char *path = save("small", input);
	struct initiator_name name;
	char secret[CHAP_TEXT_SIZE];
	struct fault fault;

	judge(secret_read(path, secret, &fault), &fault);
	if (initiator_name_read(path, &name, &fault) == 0)
		fuzz_check_printable(name.name);
}

static const struct directories *own_directories(void)
{
	static struct directories directories;

	text_copy(directories.config, sizeof(directories.config), fuzz_directory());
	text_copy(directories.state, sizeof(directories.state), fuzz_directory());
	text_copy(directories.runtime, sizeof(directories.runtime), fuzz_directory());
	return &directories;
}

static void read_configuration(struct input input)
{
	const char *path = save("iser-attach.conf", input);
	struct configuration *configuration;
	struct fault fault;

	if (judge(configuration_load(own_directories(), &configuration, &fault), &fault))
		configuration_free(configuration);
	/* A plugin's volume would inherit it. */
	remove(path);
}

static void read_node_record(struct input input)
{
	static struct translation translation;
	json_t *records = json_array();
	struct fault fault;

	attach_options_init(&translation.options);
	translation.initiator_name = "";
	translation.lost = json_array();
	translation.ignored = json_array();
	if (node_records_read(save("node", input), records, &fault) == 0 &&
	    json_array_size(records) > 0)
		judge(translate_nodes(records, &translation, &fault), &fault);
	json_decref(translation.ignored);
	json_decref(translation.lost);
	json_decref(records);
}

/* The same code reads the options in a request to the daemon. What it takes, it can save again. */
static void read_state(struct input input)
{
	json_t *document = json_loadb((const char *)input.bytes, input.length, 0, NULL);
	static struct attach_options again;
	static struct record record;
	struct fault fault;

	if (document && judge(record_from_json(document, NULL, &record, &fault), &fault)) {
		json_t *saved = attach_options_to_json(&record.options, OPTIONS_TO_SAVE);

		attach_options_init(&again);
		int error = attach_options_set_json(&again, saved, &fault);
		assert(!error && !attach_options_differ(&record.options, &again, NULL, 0));
		json_decref(saved);
	}
	record_release(&record);
	json_decref(document);
}

/* The rest of the engine is not linked in. */
const struct engine_config *engine_config(const struct engine *engine)
{
	return &engine->config;
}

static struct engine_target *fresh_target(void)
{
	static struct engine engine = { .sessions_lock = PTHREAD_MUTEX_INITIALIZER,
					.lock = PTHREAD_MUTEX_INITIALIZER };
	static struct engine_target target;

	engine.config =
		(struct engine_config){ fuzz_directory(), fuzz_directory(), .is_daemon = true };
	list_init(&engine.targets);
	target = (struct engine_target){
		.engine = &engine,
		.options = { .portals = { { .host = "192.0.2.1", .port = 3260, .group_tag = 1 } },
			     .portal_count = 1 },
		.key = "k",
	};
	return &target;
}

/* Both kinds of file are named for two strings, which are empty here. */
static void save_engine_file(const char *kind, struct input input)
{
	char digest[DIGEST_TEXT_SIZE];
	char name[64];

	digest_of(digest, (const char *[]){ "", "" }, 2);
	text_format(name, sizeof(name), "%s/%s.json", kind, digest);
	save(name, input);
}

static void read_sessions(struct input input)
{
	struct engine_target *target = fresh_target();
	struct fault fault;

	save_engine_file("sessions", input);
	if (saved_sessions_open(target, &fault))
		fuzz_check_fault(&fault);
	assert(target->slots.sessions.path_count <= PATHS_MAX);
	if (target->slots.sessions.path_count > 1)
		fuzz_reached_depth();
}

/* Whatever a mark holds, it is never taken for no mark, which would skip the fence. */
static void read_mark(struct input input)
{
	static struct mark mark;
	struct engine_target *target = fresh_target();
	char key[DIGEST_TEXT_SIZE];
	struct fault fault;

	digest_of(key, (const char *[]){ "", "" }, 2);
	mark.count = mark.some_are_unknown = 0;
	save_engine_file("writers", input);
	if (mark_read(target->engine, key, &target->slots.sessions, false, &mark, &fault))
		fuzz_check_fault(&fault);
	assert(mark.count || mark.some_are_unknown);
	if (mark.count)
		fuzz_reached_depth();
}

/* A secret file could be any path on this machine, so none is opened. */
static void read_plugin_metadata(struct input input)
{
	static struct volume_settings settings;
	struct plugin_metadata metadata;
	struct fault fault;
	const char *key;
	json_t *value;
	void *next;

	save("plugin/v.json", input);

	int error = plugin_metadata_load(own_directories(), "v", &metadata, &fault);

	json_object_foreach_safe(metadata.options, next, key, value)
	{
		if (strstr(key, "file"))
			json_object_del(metadata.options, key);
	}
	if (!error)
		error = volume_settings_read(own_directories(), "v", metadata.options, &settings,
					     &fault);
	judge(error, &fault);
	plugin_metadata_release(&metadata);
}

enum reader {
	URL_READER,
	WORD,
	SMALL_FILE,
	CONFIGURATION,
	NODE_RECORD,
	STATE,
	SESSIONS,
	MARK,
	PLUGIN_RECORD,
	READERS
};

static void run(struct input input)
{
	static void (*const readers[READERS])(struct input) = {
		parse_url,  parse_word,	   read_small_file, read_configuration,	  read_node_record,
		read_state, read_sessions, read_mark,	    read_plugin_metadata,
	};
	enum reader reader = input_byte(&input) % READERS;

	readers[reader](input);
}

static void seed_text(enum reader reader, const char *text)
{
	seed_byte(reader);
	seed_bytes(text, strlen(text));
	seed_finish();
}

static void seed_state(void)
{
	static struct attach_options options;
	struct fault fault;

	attach_options_init(&options);
	attach_options_set(&options, "url", URL, &fault);
	attach_options_set(&options, "name", "db", &fault);
	attach_options_set(&options, "portal", "192.0.2.3", &fault);
	json_t *document =
		json_pack("{si ss sb so ss s{si si si si sb sb sb sb sb sb sb ss ss ss ss}}",
			  "version", 1, "boot_id", "b", "persistent", 0, "options",
			  attach_options_to_json(&options, OPTIONS_TO_SAVE), "identifier", "db-1",
			  "disk", "size_bytes", 8192, "block_size", 512, "physical_block_size", 512,
			  "max_request_bytes", 4096, "read_only", 0, "can_trim", 0, "can_map_holes",
			  0, "can_zero_fast", 0, "rotational", 0, "protection", 0, "weak_identity",
			  0, "designator", "naa.6", "serial", "1", "vendor", "v", "model", "m");
	char *text = json_dumps(document, JSON_COMPACT);

	seed_text(STATE, text);
	free(text);
	json_decref(document);
}

static void make_seeds(void)
{
	seed_text(URL_READER, URL "?auth=md5&target_user=t&target_password=p");
	seed_text(URL_READER, "iscsi://u:s@host/eui.0123/0?header_digest=crc32c&data_digest=none");
	seed_text(URL_READER, "iser: [27] 192.0.2.2:3260,1 iqn.myhost.t1 (non-flash)");
	seed_text(WORD, "1.5GiB");
	seed_text(WORD, "500ms");
	seed_text(WORD, "[fe80::1%eth0]:3260,2460");
	seed_text(SMALL_FILE, "\xef\xbb\xbfInitiatorName = iqn.2026-01.com.example:host\r\n");
	seed_text(CONFIGURATION,
		  "# A comment\ndaemon = { log-level = \"debug\"; };\n"
		  "defaults = { no-path-timeout = \"10s\"; queue-depth = 32; };\n"
		  "volumes = ( { name = \"db\"; url = \"iser://h/iqn.t/1\"; read-only = true;\n"
		  "  /* two */ portal = [ \"192.0.2.3\", \"::1\" ]; fuse = \"/f\"; mode = 0640; } "
		  ");\n");
	seed_text(NODE_RECORD,
		  "# BEGIN RECORD 2.1.8\nnode.name = iqn.t\nnode.tpgt = 1\n"
		  "node.startup = automatic\niface.transport_name = iser\n"
		  "iface.initiatorname = <empty>\niface.ipaddress = 192.0.2.1\n"
		  "node.session.auth.authmethod = CHAP\nnode.session.auth.username = u\n"
		  "node.session.auth.password = p\nnode.session.auth.chap_algs = SHA1,MD5\n"
		  "node.session.timeo.replacement_timeout = -1\nnode.session.cmds_max = 128\n"
		  "node.session.nr_sessions = 2\nnode.conn[0].address = 2001:db8::1\n"
		  "node.conn[0].port = 3260\nnode.conn[0].timeo.noop_out_interval = 5\n"
		  "node.conn[0].iscsi.HeaderDigest = CRC32C,None\n# END RECORD\n");
	seed_text(SESSIONS,
		  "{\"version\":1,\"isid_prefix\":2147483649,\"slots\":[{\"key\":\"k\",\"paths\":["
		  "{\"portal\":\"192.0.2.1:3260\",\"group_tag\":1},"
		  "{\"portal\":\"[::1]:3260\",\"group_tag\":-1}]}]}");
	seed_text(MARK, "{\"version\":1,\"key\":\"k\",\"isid_prefix\":2147483649,\"slot\":0,"
			"\"queues\":1}");
	seed_text(MARK,
		  "{\"version\":2,\"name\":\"db\",\"unknown_writers\":false,\"writers\":[{"
		  "\"transport\":\"iser\",\"initiator\":\"iqn.i\",\"target\":\"iqn.t\",\"lun\":1,"
		  "\"key\":\"k\",\"isid\":140737488420864,\"queues\":1,\"connections\":1,"
		  "\"paths\":[{\"portal\":\"192.0.2.1:3260\",\"group_tag\":1}]}]}");
	seed_text(PLUGIN_RECORD,
		  "{\"version\":1,\"options\":{\"url\":\"iser://h/iqn.t/1\",\"fs\":\"ext4\","
		  "\"o\":\"noatime\",\"owner\":\"70:71\",\"initiator-name\":\"iqn.i\"},"
		  "\"users\":{\"a1\":true},\"disk\":\"S1\",\"attached\":false}");
	seed_state();
}

const struct harness harness_text = { "text", run, make_seeds };
