/* The event history, metrics and CDI files. */
#include <criterion/criterion.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/text.h"
#include "scratch.h"
#include "src/daemon/cdi.h"
#include "src/daemon/metrics.h"

static const char *message_at(json_t *events, size_t index)
{
	return json_string_value(json_object_get(json_array_get(events, index), "message"));
}

Test(events, the_oldest_give_way_and_a_reader_sees_each_once)
{
	struct events *events = events_new();
	uint64_t next = 0;
	char message[16];

	for (int i = 0; i < EVENTS_KEPT + 10; i++) {
		text_format(message, sizeof(message), "%d", i);
		events_add(events, i % 2 ? "odd" : "even", "path", message);
	}

	json_t *found = events_since(events, "odd", &next);

	cr_assert_eq(json_array_size(found), EVENTS_KEPT / 2);
	cr_assert_str_eq(message_at(found, 0), "11");
	events_add(events, "odd", "path", "a\033[2J\xff");
	json_decref(found);
	found = events_since(events, NULL, &next);
	cr_assert_eq(json_array_size(found), 1);
	cr_assert_str_eq(message_at(found, 0), "a?[2J?");
	json_decref(found);
	events_free(events);
}

Test(events, no_flood_pushes_out_the_alarms_of_another_volume)
{
	struct events *events = events_new();

	events_add(events, "db", "alarm", "first");
	for (int i = 0; i < 3 * EVENTS_KEPT; i++)
		events_add(events, "db", "path", "flap");
	events_add(events, "db", "reservation", "second");
	for (int i = 0; i < 3 * EVENTS_KEPT; i++)
		events_add(events, "noisy", "alarm", "again");

	json_t *quiet = events_since(events, "db", &(uint64_t){ 0 });
	json_t *all = events_since(events, NULL, &(uint64_t){ 0 });

	cr_assert_eq(json_array_size(quiet), 2);
	cr_assert_str_eq(message_at(quiet, 0), "first");
	cr_assert_str_eq(message_at(quiet, 1), "second");
	cr_assert_eq(json_array_size(all), EVENTS_KEPT + EVENTS_OLD_ALARMS_KEPT);
	json_decref(quiet);
	json_decref(all);
	events_free(events);
}

Test(events, followers_are_woken_and_limited)
{
	struct events *events = events_new();
	int followers[EVENT_FOLLOWERS_MAX];
	eventfd_t raised;

	for (int i = 0; i < EVENT_FOLLOWERS_MAX; i++)
		followers[i] = events_follow(events);
	cr_assert_eq(events_follow(events), -EBUSY);
	events_unfollow(events, followers[3]);
	followers[3] = events_follow(events);
	events_add(events, "db", "size", "grew");
	for (int i = 0; i < EVENT_FOLLOWERS_MAX; i++)
		cr_assert_eq(eventfd_read(followers[i], &raised), 0);
	events_free(events);
}

static void assert_has(const char *text, const char *part)
{
	cr_assert_not_null(strstr(text, part), "no %s in:\n%s", part, text);
}

Test(metrics, families_stay_together_buckets_add_up_and_text_stays_text)
{
	static struct overview overview = {
		.name = "a",
		.path = "/x\"} 1\n\\",
		.stats = { .read_bytes = UINT64_MAX,
			   .read_latency = { .buckets = { [0] = 1,
							  [10] = 2,
							  [LATENCY_BUCKETS - 1] = 4 },
					     .total_ns = 3000000007 } },
	};
	struct metrics *metrics = metrics_begin();

	metrics_add(metrics, &overview);
	overview.name[0] = 'b';
	metrics_add(metrics, &overview);

	char *text = metrics_end(metrics);

	assert_has(text, "# TYPE iser_attach_read_bytes_total counter\n"
			 "iser_attach_read_bytes_total{volume=\"a\"} 18446744073709551615\n"
			 "iser_attach_read_bytes_total{volume=\"b\"} 18446744073709551615\n");
	assert_has(text, "path=\"/x\\\"} 1\\n\\\\\",");
	assert_has(text, "\"read\",le=\"0.000512\"} 1\n");
	assert_has(text, "\"read\",le=\"0.001024\"} 3\n");
	assert_has(text, "\"read\",le=\"+Inf\"} 7\n");
	assert_has(text, "_sum{volume=\"a\",operation=\"read\"} 3.000000007\n");
	assert_has(text, "_count{volume=\"a\",operation=\"read\"} 7\n");
	free(text);
}

Test(cdi, a_file_names_the_device_and_goes_with_it, .init = scratch_make, .fini = scratch_remove)
{
	json_t *expected = json_loads(
		"{\"cdiVersion\": \"0.5.0\", \"kind\": \"iser-attach.io/volume\", \"devices\": [{"
		"\"name\": \"db\", \"containerEdits\": {\"deviceNodes\": [{\"path\": "
		"\"/dev/iser/db\", \"hostPath\": \"/dev/nbd3\", \"permissions\": \"r\"}]}}]}",
		0, NULL);
	struct fault fault;

	cr_assert_eq(cdi_write("cdi", "db", "/dev/nbd3", true, &fault), 0, "%s", fault.text);

	json_t *written = json_load_file("cdi/iser-attach-db.json", 0, NULL);

	cr_assert(json_equal(written, expected));
	json_decref(written);
	json_decref(expected);
	cdi_remove("cdi", "db");
	cr_assert_null(scratch_read("cdi/iser-attach-db.json"));
	cr_assert_eq(cdi_write("cdi", "db-", "/dev/nbd3", true, &fault), -EINVAL);
}
