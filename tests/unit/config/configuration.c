/* Reading configuration files, with each of libconfig's traps. */
#include "base/scheduler.h"
#include "fixture.h"

TestSuite(configuration, .init = fixture_enter, .fini = scratch_leave);

static struct attach_options options;

Test(configuration, a_volume_overrides_its_target_which_overrides_the_defaults)
{
	scratch_write("iser-attach.conf",
		      "defaults = { connections = 2; queues = 2; queue-depth = 2; fence-delay = 2; "
		      "fuse = \"luns\"; chap-user = \"a\"; chap-secret = \"a\"; };\n"
		      "targets = ( { target = \"IQN.2026-01.com.example:db\"; queues = 3; "
		      "queue_depth = 3; chap-secret-file = \"secret\"; },\n"
		      "            { target = \"iqn.other\"; connections = 8; } );\n");
	scratch_write("secret", "from the file");
	scratch_write("conf.d/a.conf",
		      "volumes = ( { url = \"" URL "\"; queue-depth = 4; ublk = true; } );");
	scratch_write("conf.d/b.conf", "defaults = { fence-delay = 5; }; daemon = { log-level = "
				       "\"debug\"; metrics-listen = \"[::1]:9326\"; };");
	scratch_write("conf.d/b.conf.dpkg-old", "nonsense");
	scratch_write("conf.d/.#b.conf", "nonsense");
	load_volume("db-1", &options);
	cr_expect(options.volume.target.connections == 2 && options.volume.queues == 3 &&
		  options.volume.target.queue_depth == 4);
	cr_expect(options.volume.fence_delay_ms == 5000 && options.frontend == FRONTEND_UBLK);
	cr_expect_str_eq(options.volume.target.iscsi.chap.secret, "from the file");

	struct configuration *configuration = load();
	const struct daemon_settings *daemon = configuration_daemon(configuration);

	cr_expect(daemon->log_level == LOG_LEVEL_DEBUG && daemon->has_metrics_listener &&
		  daemon->metrics_listener.port == 9326);
	configuration_free(configuration);
}

Test(configuration, what_libconfig_would_misread_or_reject_is_read_as_meant)
{
	scratch_write(
		"iser-attach.conf",
		"\xef\xbb\xbf# conf.d/*.conf\r\n/* see conf.d/*.conf */ volumes = ( {\r"
		"url = \"" URL "\"; // \" is harmless here\r\n"
		"mode\xc2\xa0= 0660; owner = 3221225472; group = 4000000000L; no-path-timeout = "
		"90s;\r\n"
		"ping-timeout = 1.5; portal = [ 192.0.2.3, \"b\", ]; chap-user = \"/*#\\\"\"; "
		"chap-secret = 007 }, )\r\n"
		"# no line end");
	load_volume("db-1", &options);
	cr_expect(options.mode == 0660 && options.owner == 3221225472U &&
		  options.group == 4000000000U);
	cr_expect(options.volume.no_path_timeout_ms == 90000 &&
		  options.volume.target.ping_timeout_ms == 1500);
	cr_expect_eq(options.volume.target.portal_count, 3);
	cr_expect_str_eq(options.volume.target.iscsi.chap.user, "/*#\"");
	cr_expect_str_eq(options.volume.target.iscsi.chap.secret, "007");
}

Test(configuration, an_error_names_the_file_line_and_key)
{
	static const char *const cases[][2] = {
		{ "defaults = {\nconections = 2; };",
		  ":2: unknown key 'conections'; the nearest is 'connections'" },
		{ "\nvolume = ();", ":2: unknown key 'volume'; the nearest is 'volumes'" },
		{ "daemon = {\nloglevel = \"info\"; };",
		  ":2: unknown key 'loglevel'; the nearest is 'log-level'" },
		{ "defaults = {\n\nconnections = 4294967297; };",
		  ":3: connections: '4294967297' is not" },
		{ "defaults = { connections = 4294967297L; };",
		  ":1: connections: '4294967297' is not" },
		{ "defaults = { connections = 0x100000001; };",
		  ":1: connections: '0x100000001' is not" },
		{ "defaults = { connections = 1.0; };", ":1: connections: '1.0' is not" },
		{ "defaults = { queue-depth = 4K; };", ":1: queue-depth: '4K' is not" },
		{ "defaults = { connections = 1 2; };", ":1: connections: two values" },
		{ "defaults = { portal = [ \"a\" \"b\" ]; };", ":1: portal: two values" },
		{ "defaults = { rdma = soft; };", ":1: rdma: the value is not in quotation marks" },
		{ "defaults = { chap-secret = HUSH; };", ":1: chap-secret: the value is not in" },
		{ "defaults = { chap-secret = \"a\"HUSH\"; };",
		  ":1: a value or a quotation mark is out of place" },
		{ "defaults = { chap-secret = \"HUSH; };",
		  ":1: chap-secret: a quotation mark is not closed" },
		{ "defaults = { chap-secret = \"a\\x00HUSH\"; };",
		  ":1: chap-secret: the string has a NUL" },
		{ "defaults = { rdma = \xe2\x80\x9csoft\xe2\x80\x9d; };",
		  ":1: rdma: there is a stray character" },
		{ "defaults = { read-only = \"\"; };", ":1: read-only: the value is empty" },
		{ "defaults = { queues = true; };", ":1: queues: the value must be" },
		{ "defaults = {\nqueues = 1;\nqueues = 2; };", ":3: queues: a key is given twice" },
		{ "defaults = { read_only = true; read-only = false; };",
		  "read-only: a key is given twice" },
		{ "defaults = { };\n/* lost\nvolumes = ();", ":2: this comment is not closed" },
		{ "\n/* lost\nvolumes = ();\n/* another */", ":2: this comment is not closed" },
		{ "defaults = { };\nversion = 1;\"\nvolumes = ();",
		  ":2: version: a value or a quotation mark is out of place" },
		{ "\nvolumes = ( {\n};\n", ":2: a bracket that opens here is not closed" },
		{ "a = ((((((((((1))))))))));", "nested too deeply" },
		{ "@include \"conf.d/*\"", ":1: @include is not supported" },
		{ "defaults = { queues = ; };", ":1: syntax error" },
		{ "defaults = {\n queues = ; };", ":2: queues: syntax error" },
		{ "volumes = ({ name = \"db\"; no-path-timeout = 10 s; });",
		  ":1: no-path-timeout: the value has a space in it" },
		{ "defaults = { buffers = 64 MiB\n};", ":1: buffers: the value has a space in it" },
		{ "version = 2;", ":1: version: it must be 1" },
		{ "connections = 2;", ":1: connections: this is an attach option" },
		{ "defaults = { name = \"a\"; };", "name: this belongs to one volume" },
		{ "volumes = ( { preempt = true; } );", "preempt: this would be done again" },
		{ "volumes = { };", "volumes: this must be a list" },
		{ "volumes = ( 1 );", "volumes: this must be a group" },
		{ "volumes = (\n{ name = \"a\"; } );", ":2: volumes: this volume has no url" },
		{ "volumes = ( { url = \"iser://u%HUSH@h/t\"; } );", "url: it names no LUN" },
		{ "volumes = ( { url = \"iser://u%HUSH@h/t/x\"; } );", ":1: bad URL" },
		{ "volumes = ( { url = \"" URL "\"; },\n{ url = \"" URL "\"; } );",
		  ":2: name: 'db-1' is already defined at" },
		{ "targets = ( { queues = 2; } );", "targets: this group has no name" },
		{ "daemon = { metrics-listen = \"127.0.0.1\"; };",
		  "metrics-listen: give an address and a port" },
	};
	struct configuration *configuration;

	for (size_t i = 0; i < ARRAY_LENGTH(cases); i++) {
		scratch_write("conf.d/x.conf", cases[i][0]);
		cr_assert_lt(configuration_load(&directories, &configuration, &fault), 0, "%s",
			     cases[i][0]);
		cr_expect(fault.kind == FAULT_USAGE && strstr(fault.text, "/conf.d/x.conf:") &&
				  strstr(fault.text, cases[i][1]) && !strstr(fault.text, "HUSH"),
			  "%s\ngave %s", cases[i][0], fault.text);
	}
}

Test(configuration, a_broken_link_or_a_pipe_is_an_error)
{
	struct configuration *configuration;

	cr_assert_eq(symlink("nowhere", "iser-attach.conf"), 0);
	cr_expect_lt(configuration_load(&directories, &configuration, &fault), 0);
	cr_assert(unlink("iser-attach.conf") == 0 && mkfifo("iser-attach.conf", 0600) == 0);
	cr_expect_lt(configuration_load(&directories, &configuration, &fault), 0);
}

/* The sanitizers are half of this test. */
Test(configuration, a_damaged_file_is_read_or_gets_an_error_with_its_line)
{
	static const char whole[] =
		"version = 1; /* a */ defaults = { mode = 0660; portal = [ \"a\", \"b\" ]; }; # b\n"
		"volumes = ( { url = \"" URL "\"; read-only = true; } );\n";
	static const char damage[] = "\"\\/*#{}()[],;=:@\n 1.-Lx\xc2\xff";
	struct scheduler random;
	unsigned int refused = 0;

	scheduler_init(&random, 0, 1);
	for (int round = 0; round < 1000; round++) {
		struct configuration *configuration;
		char text[sizeof(whole)];

		memcpy(text, whole, sizeof(whole));
		for (int i = 0; i <= round % 3; i++)
			text[scheduler_random(&random) % (sizeof(whole) - 1)] =
				damage[scheduler_random(&random) % (sizeof(damage) - 1)];
		scratch_write("iser-attach.conf", text);
		if (configuration_load(&directories, &configuration, &fault) == 0) {
			configuration_free(configuration);
			continue;
		}
		const char *place = strstr(fault.text, "iser-attach.conf:");

		cr_assert(place && strtol(strchr(place, ':') + 1, NULL, 10) > 0, "%s", fault.text);
		refused++;
	}
	cr_expect(refused > 500 && refused < 1000);
}
