/* Volumes in Prometheus's text format. */
#include "metrics.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/build.h"

#define PREFIX "iser_attach_"
#define US_PER_SECOND 1e6

/* The format keeps a family's samples together, so each is gathered in a stream of its own. */
enum family {
	VOLUME_INFO,
	VOLUME_STATE,
	VOLUME_SIZE,
	VOLUME_SHRUNK,
	VOLUME_PENDING,
	VOLUME_RESERVATION,
	VOLUME_IN_FLIGHT,
	VOLUME_WAITING_REQUESTS,
	REQUESTS,
	READ_BYTES,
	WRITTEN_BYTES,
	COPIED_BYTES,
	ERRORS,
	RETRIES,
	CREDIT_WAITS,
	RECONNECTS,
	PROTECTION_ERRORS,
	SPACE_WARNINGS,
	DURATION,
	PATH_INFO,
	PATH_IS_UP,
	PATH_CONNECTIONS,
	PATH_CREDITS,
	PATH_IN_FLIGHT,
	PATH_LATENCY,
	PATH_COMMANDS,
	PATH_RECONNECTS,
	OF_THE_HOST, /* several, with their headings */
	FAMILY_COUNT,
};

static const struct {
	const char *name;
	const char *type;
	const char *help;
} families[FAMILY_COUNT] = {
	[VOLUME_INFO] = { "volume_info", "gauge", "What the volume is, and where." },
	[VOLUME_STATE] = { "volume_state", "gauge", "1 for the state that the volume is in." },
	[VOLUME_SIZE] = { "volume_size_bytes", "gauge", "The size of the volume." },
	[VOLUME_SHRUNK] = { "volume_shrunk", "gauge", "1 if the LUN is smaller than the volume." },
	[VOLUME_PENDING] = { "volume_pending", "gauge",
			     "1 if a change of options waits to be made." },
	[VOLUME_RESERVATION] = { "volume_reservation", "gauge",
				 "1 for the state that the reservation is in." },
	[VOLUME_IN_FLIGHT] = { "volume_in_flight", "gauge", "I/O that is at the target." },
	[VOLUME_WAITING_REQUESTS] = { "volume_waiting_requests", "gauge",
				      "Requests that wait for credit, a path or a fence." },
	[REQUESTS] = { "requests_total", "counter", "Requests served." },
	[READ_BYTES] = { "read_bytes_total", "counter", "Bytes read." },
	[WRITTEN_BYTES] = { "written_bytes_total", "counter", "Bytes written." },
	[COPIED_BYTES] = { "copied_bytes_total", "counter", "Payload copied inside the daemon." },
	[ERRORS] = { "errors_total", "counter", "Requests that failed." },
	[RETRIES] = { "retries_total", "counter", "Commands that were sent again." },
	[CREDIT_WAITS] = { "credit_waits_total", "counter", "Requests that waited for credit." },
	[RECONNECTS] = { "reconnects_total", "counter", "Logins after a lost connection." },
	[PROTECTION_ERRORS] = { "protection_errors_total", "counter",
				"Mismatches of protection information." },
	[SPACE_WARNINGS] = { "space_warnings_total", "counter",
			     "Warnings that a thin pool has reached its threshold." },
	[DURATION] = { "request_duration_seconds", "histogram", "How long requests took." },
	[PATH_INFO] = { "path_info", "gauge", "The state of the path, and what carries it." },
	[PATH_IS_UP] = { "path_up", "gauge", "1 if the path is up." },
	[PATH_CONNECTIONS] = { "path_connections", "gauge", "Connections that are logged in." },
	[PATH_CREDITS] = { "path_credits", "gauge", "Commands that may be sent now." },
	[PATH_IN_FLIGHT] = { "path_in_flight", "gauge", "Commands that are at the target." },
	[PATH_LATENCY] = { "path_latency_seconds", "gauge", "A moving average of command time." },
	[PATH_COMMANDS] = { "path_commands_total", "counter",
			    "Commands of every LUN that shares the path." },
	[PATH_RECONNECTS] = { "path_reconnects_total", "counter",
			      "Logins after a lost connection." },
};

struct metrics {
	FILE *streams[FAMILY_COUNT];
	char *texts[FAMILY_COUNT];
	size_t lengths[FAMILY_COUNT];
	const char *volume; /* the labels of the samples being added */
	const char *portal; /* or NULL */
};

/* Pairs of a name and a value. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static void put_label(FILE *stream, char separator, const char *name, const char *value)
{
	fprintf(stream, "%c%s=\"", separator, name);
	for (; *value; value++) {
		if (strchr("\\\"\n", *value))
			fputc('\\', stream);
		fputc(*value == '\n' ? 'n' : *value, stream);
	}
	fputc('"', stream);
}

/* Returns the stream, for the value. */
static FILE *begin_sample(struct metrics *metrics, enum family family, const char *suffix,
			  const char *const *labels)
{
	FILE *stream = metrics->streams[family];

	fprintf(stream, PREFIX "%s%s", families[family].name, suffix);
	put_label(stream, '{', "volume", metrics->volume);
	if (metrics->portal)
		put_label(stream, ',', "portal", metrics->portal);
	for (; labels && *labels; labels += 2)
		put_label(stream, ',', labels[0], labels[1]);
	fputs("} ", stream);
	return stream;
}

static void put(struct metrics *metrics, enum family family, const char *const *labels,
		uint64_t value)
{
	fprintf(begin_sample(metrics, family, "", labels), "%" PRIu64 "\n", value);
}

static void put_seconds(FILE *stream, uint64_t ns)
{
	fprintf(stream, "%" PRIu64 ".%09" PRIu64 "\n", ns / NS_PER_SECOND, ns % NS_PER_SECOND);
}

static void put_histogram(struct metrics *metrics, const char *operation,
			  const struct latency_histogram *histogram)
{
	uint64_t count = 0;

	for (unsigned int i = 0; i < LATENCY_BUCKETS; i++) {
		char bound[32] = "+Inf";

		if (i < LATENCY_BUCKETS - 1)
			snprintf(bound, sizeof(bound), "%.6f", (1U << i) / US_PER_SECOND);
		count += histogram->buckets[i];
		fprintf(begin_sample(metrics, DURATION, "_bucket",
				     LABELS("operation", operation, "le", bound)),
			"%" PRIu64 "\n", count);
	}
	put_seconds(begin_sample(metrics, DURATION, "_sum", LABELS("operation", operation)),
		    histogram->total_ns);
	fprintf(begin_sample(metrics, DURATION, "_count", LABELS("operation", operation)),
		"%" PRIu64 "\n", count);
}

static void put_counters(struct metrics *metrics, const struct volume_stats *stats)
{
	put(metrics, REQUESTS, LABELS("operation", "read"), stats->reads);
	put(metrics, REQUESTS, LABELS("operation", "write"), stats->writes);
	put(metrics, REQUESTS, LABELS("operation", "flush"), stats->flushes);
	put(metrics, REQUESTS, LABELS("operation", "trim"), stats->trims);
	put(metrics, REQUESTS, LABELS("operation", "zero"), stats->zeroes);
	put(metrics, READ_BYTES, NULL, stats->read_bytes);
	put(metrics, WRITTEN_BYTES, NULL, stats->written_bytes);
	put(metrics, COPIED_BYTES, NULL, stats->copied_bytes);
	put(metrics, ERRORS, NULL, stats->errors);
	put(metrics, RETRIES, NULL, stats->retries);
	put(metrics, CREDIT_WAITS, NULL, stats->credit_waits);
	put(metrics, RECONNECTS, NULL, stats->reconnects);
	put(metrics, PROTECTION_ERRORS, NULL, stats->protection_errors);
	put(metrics, SPACE_WARNINGS, NULL, stats->space_warnings);
	put_histogram(metrics, "read", &stats->read_latency);
	put_histogram(metrics, "write", &stats->write_latency);
}

static void put_path(struct metrics *metrics, const struct path_status *path)
{
	char portal[URL_TEXT_SIZE];

	metrics->portal = url_format_path(&path->portal, portal);
	put(metrics, PATH_INFO,
	    LABELS("state", path_state_name(path->state), "provider", path->provider, "device",
		   path->device),
	    1);
	put(metrics, PATH_IS_UP, NULL, path->state == PATH_UP);
	put(metrics, PATH_CONNECTIONS, NULL, path->connections_up);
	put(metrics, PATH_CREDITS, NULL, path->credits);
	put(metrics, PATH_IN_FLIGHT, NULL, path->in_flight);
	put_seconds(begin_sample(metrics, PATH_LATENCY, "", NULL), path->latency_ns);
	put(metrics, PATH_COMMANDS, NULL, path->commands);
	put(metrics, PATH_RECONNECTS, NULL, path->reconnects);
	metrics->portal = NULL;
}

void metrics_add(struct metrics *metrics, const struct overview *overview)
{
	const struct volume_status *status = &overview->status;

	if (!metrics)
		return;
	metrics->volume = overview->name;
	put(metrics, VOLUME_INFO,
	    LABELS("url", overview->url, "path", overview->path, "frontend",
		   frontend_traits(overview->frontend)->name, "serial",
		   status->info.identity.serial),
	    1);
	for (enum volume_state state = VOLUME_UP; state <= VOLUME_FAILED; state++)
		put(metrics, VOLUME_STATE, LABELS("state", volume_state_name(state)),
		    status->state == state);
	for (enum reservation_state state = RESERVATION_NONE; state <= RESERVATION_LOST; state++)
		put(metrics, VOLUME_RESERVATION, LABELS("state", reservation_state_name(state)),
		    status->reservation == state);
	put(metrics, VOLUME_SIZE, NULL, overview_size_bytes(overview));
	put(metrics, VOLUME_PENDING, NULL, json_object_size(overview->pending) > 0);
	put(metrics, VOLUME_SHRUNK, NULL, status->shrunk_to_bytes != 0);
	put(metrics, VOLUME_IN_FLIGHT, NULL, status->in_flight);
	put(metrics, VOLUME_WAITING_REQUESTS, NULL, status->waiting_requests);
	put_counters(metrics, &overview->stats);
	for (unsigned int i = 0; i < status->path_count; i++)
		put_path(metrics, &status->paths[i]);
}

struct metrics *metrics_begin(void)
{
	struct metrics *metrics = calloc(1, sizeof(*metrics));

	for (size_t i = 0; metrics && i < FAMILY_COUNT; i++) {
		metrics->streams[i] = open_memstream(&metrics->texts[i], &metrics->lengths[i]);
		if (!metrics->streams[i]) {
			free(metrics_end(metrics));
			return NULL;
		}
	}
	return metrics;
}

/* Returns false if anything that was written to it was lost. */
static bool close_stream(FILE *stream)
{
	if (!stream)
		return false;

	bool whole = !ferror(stream);

	return !fclose(stream) && whole;
}

char *metrics_end(struct metrics *metrics)
{
	char *text = NULL;
	size_t length;

	if (!metrics)
		return NULL;

	FILE *all = open_memstream(&text, &length);
	bool whole = all != NULL;

	if (all)
		fputs("# HELP " PREFIX "build_info The daemon's release.\n"
		      "# TYPE " PREFIX "build_info gauge\n" PREFIX
		      "build_info{version=\"" ISER_ATTACH_VERSION "\"} 1\n",
		      all);
	for (size_t i = 0; i < FAMILY_COUNT; i++) {
		whole &= close_stream(metrics->streams[i]);
		if (whole && i == OF_THE_HOST)
			fputs(metrics->texts[i], all);
		else if (whole && metrics->lengths[i])
			fprintf(all, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n%s",
				families[i].name, families[i].help, families[i].name,
				families[i].type, metrics->texts[i]);
		free(metrics->texts[i]);
	}
	free(metrics);
	if (close_stream(all) && whole)
		return text;
	free(text);
	return NULL;
}

struct gathering {
	struct metrics *metrics;
	json_t *attached;
};

static void add_visited(void *context, const struct overview *overview)
{
	const struct gathering *gathering = context;

	metrics_add(gathering->metrics, overview);
	if (*overview->path)
		json_object_set_new(gathering->attached, overview->name, json_true());
}

char *metrics_gather(struct daemon *daemon, const char *name)
{
	struct gathering gathering = { metrics_begin(), json_object() };
	struct configuration *configuration;
	struct fault ignored;

	registry_visit(daemon, name, add_visited, &gathering);
	if (gathering.metrics && !name) {
		FILE *stream = gathering.metrics->streams[OF_THE_HOST];
		bool is_valid = !configuration_load(daemon->directories, &configuration, &ignored);

		fprintf(stream,
			"# HELP " PREFIX "configuration_valid 1 if the files can be read.\n"
			"# TYPE " PREFIX "configuration_valid gauge\n" PREFIX
			"configuration_valid %d\n",
			is_valid);
		if (is_valid) {
			configuration_print_absences(configuration, gathering.attached, stream);
			configuration_free(configuration);
		}
	}
	json_decref(gathering.attached);
	return metrics_end(gathering.metrics);
}
