/* What a support bundle says of this host. */
#include "support_facts.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/klog.h>
#include <sys/utsname.h>
#include <systemd/sd-journal.h>
#include <time.h>
#include <unistd.h>

#include "base/build.h"
#include "base/bytes.h"
#include "base/sysfs.h"
#include "base/text.h"

#define LOG_BYTES_MAX MIB
#define JOURNAL_LINES_MAX 5000
#define SYSLOG_ACTION_READ_ALL 3
#define STORAGE_WORDS "rdma|iser|iscsi|infiniband|ib_|rxe|siw|mlx|nbd|ublk|fuse|I/O error"

/* Its last LOG_BYTES_MAX. */
static void copy_file(FILE *stream, const char *path)
{
	char block[BUFSIZ];
	FILE *file = fopen(path, "re");

	if (!file)
		return;
	fprintf(stream, "== %s\n", path);
	if (fseek(file, -(long)LOG_BYTES_MAX, SEEK_END) < 0)
		rewind(file);
	for (size_t total = 0, length;
	     total < LOG_BYTES_MAX && (length = fread(block, 1, sizeof(block), file));
	     total += length)
		fwrite(block, 1, length, stream);
	fclose(file);
}

static void list_values(FILE *stream, const char *pattern)
{
	char line[SYSFS_LINE_SIZE];
	glob_t files;

	sysfs_find(&files, "%s", pattern);
	for (size_t i = 0; i < files.gl_pathc; i++) {
		/* Most of a GID table is empty. */
		if (*sysfs_read(line, "%s", files.gl_pathv[i]) &&
		    strcmp(line, "0000:0000:0000:0000:0000:0000:0000:0000") != 0)
			fprintf(stream, "%s: %s\n", files.gl_pathv[i], line);
	}
	globfree(&files);
}

void facts_write_system(FILE *stream, const struct invocation *invocation)
{
	static const char *const files[] = { "/etc/os-release", "/proc/self/limits",
					     "/proc/meminfo", "/proc/modules", "/proc/partitions" };
	struct utsname system = { 0 };

	uname(&system);
	fprintf(stream,
		"iser-attach %s\n%s %s %s\nuser %u\nconfiguration %s\nstate %s\nruntime %s\n",
		ISER_ATTACH_VERSION, system.sysname, system.release, system.machine, geteuid(),
		invocation->directories.config, invocation->directories.state,
		invocation->directories.runtime);
	for (size_t i = 0; i < ARRAY_LENGTH(files); i++)
		copy_file(stream, files[i]);
	list_values(stream, "/sys/block/nbd*/backend");
	list_values(stream, "/sys/class/iscsi_session/*/targetname");
}

void facts_write_network(FILE *stream, const struct invocation *invocation)
{
	static const char *const interface_files[] = { "mtu", "operstate" };
	static const char *const device_files[] = {
		"node_type",
		"fw_ver",
		"ports/*/state",
		"ports/*/rate",
		"ports/*/link_layer",
		"ports/*/gids/*",
		"ports/*/gid_attrs/ndevs/*",
		"ports/*/counters/*",
		"ports/*/hw_counters/*",
	};
	char text[NI_MAXHOST];
	struct ifaddrs *all = NULL;

	getifaddrs(&all);
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		if (entry->ifa_addr && !getnameinfo(entry->ifa_addr, sizeof(struct sockaddr_in6),
						    text, sizeof(text), NULL, 0, NI_NUMERICHOST))
			fprintf(stream, "%s has %s\n", entry->ifa_name, text);
	}
	freeifaddrs(all);
	for (size_t i = 0; i < ARRAY_LENGTH(interface_files); i++) {
		text_format(text, sizeof(text), "/sys/class/net/*/%s", interface_files[i]);
		list_values(stream, text);
	}
	for (size_t i = 0; i < ARRAY_LENGTH(device_files); i++) {
		text_format(text, sizeof(text), "/sys/class/infiniband/*/%s", device_files[i]);
		list_values(stream, text);
	}
	copy_file(stream, "/proc/net/route");
	copy_file(stream, "/proc/net/ipv6_route");
}

/* Not the command line, on which a host that boots from iSCSI has its secret. */
void facts_write_kernel_log(FILE *stream, const struct invocation *invocation)
{
	char *log = calloc(1, LOG_BYTES_MAX + 1);
	regex_t words;

	if (!log || klogctl(SYSLOG_ACTION_READ_ALL, log, LOG_BYTES_MAX) < 0) {
		fprintf(stream, "cannot read the kernel's log: %m\n");
	} else if (regcomp(&words, STORAGE_WORDS, REG_EXTENDED | REG_ICASE | REG_NOSUB) == 0) {
		for (char *rest = log, *line; (line = strsep(&rest, "\n"));) {
			if (regexec(&words, line, 0, NULL, 0) == 0 &&
			    !strcasestr(line, "command line") && !strcasestr(line, "chap") &&
			    !strcasestr(line, "password"))
				fprintf(stream, "%s\n", line);
		}
		regfree(&words);
	}
	free(log);
}

static void write_journal_entry(FILE *stream, sd_journal *journal)
{
	const size_t skipped = strlen("MESSAGE=");
	const void *field;
	size_t length;
	uint64_t microseconds;
	char when[32];
	struct tm parts;

	if (sd_journal_get_realtime_usec(journal, &microseconds) < 0 ||
	    sd_journal_get_data(journal, "MESSAGE", &field, &length) < 0)
		return;
	strftime(when, sizeof(when), "%FT%TZ",
		 gmtime_r(&(time_t){ (time_t)(microseconds / 1000000) }, &parts));
	fprintf(stream, "%s %.*s\n", when, (int)(length - skipped), (const char *)field + skipped);
}

void facts_write_daemon_log(FILE *stream, const struct invocation *invocation)
{
	char path[PATH_MAX];
	sd_journal *journal;

	text_format(path, sizeof(path), "%s/daemon.log.1", invocation->directories.runtime);
	copy_file(stream, path);
	text_format(path, sizeof(path), "%s/daemon.log", invocation->directories.runtime);
	copy_file(stream, path);
	if (sd_journal_open(&journal, SD_JOURNAL_LOCAL_ONLY) < 0)
		return;
	fputs("== the journal\n", stream);
	if (sd_journal_add_match(journal, "_COMM=iser-attachd", 0) >= 0 &&
	    sd_journal_seek_tail(journal) >= 0) {
		for (int found = sd_journal_previous_skip(journal, JOURNAL_LINES_MAX); found > 0;
		     found = sd_journal_next(journal))
			write_journal_entry(stream, journal);
	}
	sd_journal_close(journal);
}
