/* The files from which a volume is taken over. */
#include "src/daemon/record.h"

#include <criterion/criterion.h>
#include <string.h>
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
	cr_assert_eq(record_store_open(&store, scratch, "volumes", &fault), 0);
	text_copy(store.boot_id, sizeof(store.boot_id), "this");
	scratch_write("volumes/db.json", version_1);
	scratch_write("volumes/db.secrets", version_1_secrets);
}

static void assert_is_the_sample(void)
{
	const struct disk_options *disk = &record.options.disk;

	cr_assert(record.persistent && record.has_disk && disk->exclusive && !disk->preempt);
	cr_assert_str_eq(record.identifier, "iser-attach-00112233aabbccdd");
	cr_assert_str_eq(record.path, "/dev/nbd3");
	cr_assert_eq(record.info.size_bytes, UINT64_C(5) << 40);
	cr_assert_eq(record.info.block_size, 512);
	cr_assert_eq(record.info.physical_block_size, 4096);
	cr_assert_eq(record.info.max_request_bytes, 1 << 20);
	cr_assert(record.info.can_trim && record.info.can_map_holes && record.info.rotational);
	cr_assert_not(record.info.can_zero_fast || record.info.read_only);
	cr_assert_str_eq(record.info.identity.designator, "naa.6001405aa");
	cr_assert_str_eq(record.info.identity.serial, "S1");
	cr_assert_eq(disk->lun, 300);
	cr_assert_eq(disk->no_path_timeout_ms, WAIT_FOREVER);
	cr_assert_eq(disk->target.portal_count, 2);
	cr_assert_str_eq(disk->target.iscsi.chap.user, "db");
	cr_assert_str_eq(disk->target.iscsi.chap.secret, "twelve-chars");
}

static void count_record(void *count, const char *name, const struct record *found)
{
	*(int *)count += found != NULL;
}

static int scan(void)
{
	int count = 0;

	record_store_scan(&store, count_record, &count);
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
	record.options.disk.preempt = true;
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

		cr_assert_eq(record_from_json(document, NULL, "this", &record, &fault), 0);
		cr_assert_eq(json_object_update_recursive(document, change), 0);
		cr_assert_neq(record_from_json(document, NULL, "this", &record, &fault), 0, "%s",
			      changes[i]);
		json_decref(document);
		json_decref(change);
	}
}
