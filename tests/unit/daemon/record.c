/* The files from which a volume is taken over. */
#include "src/daemon/record.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/stat.h>
#include <utime.h>

#include "base/text.h"
#include "scratch.h"

/* Version 1, which every later release must read. */
static const char version_1[] =
	"{\"version\": 1, \"boot_id\": \"this\", \"persistent\": true, \"options\": {\"url\": "
	"\"iser://192.0.2.2/iqn.2026-01.com.example:db/300\", \"name\": \"db\", \"nbd\": true, "
	"\"startup\": \"automatic\", \"read-only\": false, \"exclusive\": true, "
	"\"exclusive-if-supported\": false, \"protection\": false, \"no-path-timeout\": "
	"\"forever\", \"portal\": [\"198.51.100.2:3260\"], \"discover-paths\": true, "
	"\"connections\": 1, \"queues\": 1, \"queue-depth\": 112, \"ping-interval\": \"5s\", "
	"\"ping-timeout\": \"2500ms\", \"command-timeout\": \"1m\", \"fence-delay\": \"1s\", "
	"\"rdma\": \"auto\", \"keys\": \"auto\", \"initiator-name\": "
	"\"iqn.2026-01.com.example:host\", \"chap-user\": \"db\", \"chap-algorithm\": \"auto\", "
	"\"header-digest\": \"auto\", \"data-digest\": \"auto\"},"
	"\"identifier\": \"iser-attach-00112233aabbccdd\", \"path\": \"/dev/nbd3\", \"disk\": {"
	"\"size_bytes\": 5497558138880, \"block_size\": 512, \"physical_block_size\": 4096,"
	"\"max_request_bytes\": 1048576, \"read_only\": false, \"can_trim\": true,"
	"\"can_map_holes\": true, \"can_zero_fast\": false, \"rotational\": true,"
	"\"protection\": false, \"weak_identity\": false, \"designator\": \"naa.6001405aa\","
	"\"serial\": \"S1\", \"vendor\": \"LIO-ORG\", \"model\": \"db\"}}";
static const char version_1_secrets[] =
	"{\"version\": 1, \"options\": {\"chap-secret\": \"twelve-chars\"}}";

static struct record_store store;
static struct record record;
static struct fault fault;

static void set_up(void)
{
	scratch_make();
	cr_assert_eq(mkdir("volumes", 0700), 0);
	cr_assert_eq(record_store_open(&store,
				       &(struct directories){ .state = ".", .runtime = "." },
				       RECORDS_ATTACHED, &fault),
		     0);
	text_copy(store.boot_id, sizeof(store.boot_id), "this");
	scratch_write("volumes/db.json", version_1);
	scratch_write("volumes/db.secrets", version_1_secrets);
}

static void assert_is_the_sample(void)
{
	const struct volume_options *volume = &record.options.volume;

	cr_assert(record.persistent && record.has_disk && volume->exclusive && !volume->preempt);
	cr_assert_str_eq(record.identifier, "iser-attach-00112233aabbccdd");
	cr_assert_str_eq(record.path, "/dev/nbd3");
	cr_assert_eq(record.volume.info.size_bytes, UINT64_C(5) << 40);
	cr_assert_eq(record.volume.info.block_size, 512);
	cr_assert_eq(record.volume.info.physical_block_size, 4096);
	cr_assert_eq(record.volume.info.max_request_bytes, 1 << 20);
	cr_assert(record.volume.info.can_trim && record.volume.info.can_map_holes &&
		  record.volume.info.rotational);
	cr_assert_not(record.volume.info.can_zero_fast || record.volume.info.read_only);
	cr_assert_str_eq(record.volume.info.identity.designator, "naa.6001405aa");
	cr_assert_str_eq(record.volume.info.identity.serial, "S1");
	cr_assert_eq(volume->lun, 300);
	cr_assert_eq(volume->no_path_timeout_ms, WAIT_FOREVER);
	cr_assert_eq(volume->target.portal_count, 2);
	cr_assert_str_eq(volume->target.iscsi.chap.user, "db");
	cr_assert_str_eq(volume->target.iscsi.chap.secret, "twelve-chars");
}

static void count_record(void *count, const char *name, const struct record *found)
{
	*(int *)count += found != NULL;
}

static int scan(void)
{
	int count = 0;

	record_scan(&store, count_record, &count);
	return count;
}

TestSuite(record, .init = set_up, .fini = scratch_remove);

Test(record, version_1_opens_whole)
{
	cr_assert_eq(record_load(&store, "db", &record, &fault), 0, "%s", fault.text);
	assert_is_the_sample();
}

Test(record, what_is_saved_is_read_back_with_secrets_apart_and_no_preempt)
{
	cr_assert_eq(record_load(&store, "db", &record, &fault), 0);
	record_remove(&store, "db");
	record.options.volume.preempt = true;
	cr_assert_eq(record_save(&store, &record, &fault), 0, "%s", fault.text);
	cr_assert_null(strstr(scratch_read("volumes/db.json"), "twelve-chars"));
	cr_assert_null(strstr(scratch_read("volumes/db.json"), "preempt"));
	memset(&record, 0, sizeof(record));
	cr_assert_eq(record_load(&store, "db", &record, &fault), 0, "%s", fault.text);
	assert_is_the_sample();
}

Test(record, one_from_an_earlier_boot_is_removed_with_its_secrets)
{
	cr_assert_eq(scan(), 1);
	text_copy(store.boot_id, sizeof(store.boot_id), "next");
	cr_assert_eq(scan(), 0);
	cr_assert_null(scratch_read("volumes/db.json"));
	cr_assert_null(scratch_read("volumes/db.secrets"));
}

Test(record, a_damaged_one_is_kept_only_if_it_may_be_of_this_boot)
{
	scratch_write("volumes/db.json", "");
	cr_assert_eq(scan(), 0);
	cr_assert_not_null(scratch_read("volumes/db.json"));
	cr_assert_eq(utime("volumes/db.json", &(struct utimbuf){ 1, 1 }), 0);
	cr_assert_eq(scan(), 0);
	cr_assert_null(scratch_read("volumes/db.json"));
}

Test(record, one_under_another_name_is_refused)
{
	scratch_write("volumes/web.json", version_1);
	cr_assert_neq(record_load(&store, "web", &record, &fault), 0);
	cr_assert_str_eq(fault.text, "it describes db");
}

Test(record, impossible_values_are_refused)
{
	static const char *const changes[] = {
		"{\"version\": 2}",
		"{\"version\": \"1\"}",
		"{\"identifier\": \"../../etc\"}",
		"{\"identifier\": \"an-identifier-that-is-far-too-long-to-fit\"}",
		"{\"options\": []}",
		"{\"options\": {\"url\": \"iser://192.0.2.2/iqn.2026-01.com.example:db\"}}",
		"{\"disk\": {\"block_size\": 0}}",
		"{\"disk\": {\"block_size\": 520}}",
		"{\"disk\": {\"size_bytes\": -512}}",
		"{\"disk\": {\"size_bytes\": 513}}",
		"{\"disk\": {\"max_request_bytes\": 4294967296}}",
		"{\"disk\": {\"vendor\": \"nine-byte\"}}",
		"{\"disk\": null}",
	};

	for (size_t i = 0; i < ARRAY_LENGTH(changes); i++) {
		json_t *document = json_loads(version_1, 0, NULL);
		json_t *change = json_loads(changes[i], 0, NULL);

		scratch_write("volumes/db.json", version_1);
		cr_assert_eq(record_load(&store, "db", &record, &fault), 0);
		cr_assert_eq(json_object_update_recursive(document, change), 0);
		cr_assert_eq(json_dump_file(document, "volumes/db.json", 0), 0);
		cr_assert_neq(record_load(&store, "db", &record, &fault), 0, "%s", changes[i]);
		json_decref(document);
		json_decref(change);
	}
}

static void write_copy(const char *path, const char *fields)
{
	json_t *document = json_loads(version_1, 0, NULL);

	cr_assert_eq(json_object_update_new(document, json_loads(fields, 0, NULL)), 0);
	cr_assert_eq(json_dump_file(document, path, 0), 0);
	json_decref(document);
}

Test(record, the_newest_copy_of_this_boot_counts_before_and_after_settling)
{
	static const struct {
		const char *primary, *fallback, *path; /* NULL: there is no record */
	} cases[] = {
		{ "{}", "{\"sequence\": 1, \"path\": \"new\"}", "new" },
		{ "{\"sequence\": 2, \"path\": \"new\"}", "{\"sequence\": 1}", "new" },
		{ "{\"sequence\": 1}", "{\"sequence\": 2, \"removed\": true}", NULL },
		{ "{\"sequence\": 2, \"removed\": true}", "{\"sequence\": 1}", NULL },
		{ "{\"sequence\": 2}", "{\"sequence\": 1, \"removed\": true}", "/dev/nbd3" },
		{ "{}", "{\"sequence\": 9, \"removed\": true, \"boot_id\": \"last\"}",
		  "/dev/nbd3" },
		{ "{\"sequence\": 9, \"boot_id\": \"last\"}", "{\"path\": \"new\"}", "new" },
		{ "{\"version\": 0}", "{\"path\": \"new\"}", "new" },
	};

	cr_assert_eq(mkdir("volumes.fallback", 0700), 0);
	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		write_copy("volumes/db.json", cases[i].primary);
		write_copy("volumes.fallback/db.json", cases[i].fallback);
		for (int pass = 0; pass < 2; pass++) {
			cr_assert_eq(record_load(&store, "db", &record, &fault),
				     cases[i].path ? 0 : -ENOENT, "case %zu", i);
			if (cases[i].path)
				cr_assert_str_eq(record.path, cases[i].path, "case %zu", i);
			record_store_settle(&store);
			cr_assert_null(scratch_read("volumes.fallback/db.json"), "case %zu", i);
		}
	}
}

Test(record, it_goes_to_the_fallback_with_its_secrets_and_returns)
{
	cr_assert_eq(record_load(&store, "db", &record, &fault), 0);
	cr_assert_eq(rename("volumes", "away"), 0);
	scratch_write("volumes", "not a directory");
	cr_assert_eq(record_save(&store, &record, &fault), 0, "%s", fault.text);
	cr_assert_eq(scan(), 1);
	cr_assert(store.uses_fallback);
	cr_assert_eq(remove("volumes"), 0);
	record_store_settle(&store);
	cr_assert_not(store.uses_fallback);
	cr_assert_eq(remove("volumes.fallback"), 0);
	memset(&record, 0, sizeof(record));
	cr_assert_eq(record_load(&store, "db", &record, &fault), 0, "%s", fault.text);
	assert_is_the_sample();
}
