/* Adding volumes to the configuration, and forgetting them. */
#include <glob.h>
#include <signal.h>
#include <sys/resource.h>

#include "base/file.h"
#include "fixture.h"

TestSuite(persist, .init = fixture_enter, .fini = scratch_leave);

static struct attach_options given, loaded;

static int persist(const char **keys)
{
	struct configuration *configuration = load();

	make_options(&given, keys);
	loaded = given;
	int result = configuration_persist(configuration, &loaded, false, &fault);

	configuration_free(configuration);
	return result < 0 ? result : 0;
}

static int forget(const char *name)
{
	struct configuration *configuration = load();
	int result = configuration_forget(configuration, name, &fault);

	configuration_free(configuration);
	return result;
}

static size_t count_files(const char *pattern)
{
	glob_t found;
	size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;

	globfree(&found);
	return count;
}

static mode_t mode_of(const char *path)
{
	struct stat status;

	cr_assert_eq(stat(path, &status), 0);
	return status.st_mode & 0777;
}

static void expect_saved_as_given(void)
{
	char difference[1024];

	load_volume(given.name, &loaded);
	cr_expect_not(attach_options_differ(&given, &loaded, difference, sizeof(difference)), "%s",
		      difference);
}

Test(persist, every_option_comes_back_and_secrets_are_kept_apart)
{
	char *text;
	size_t length;

	cr_assert_eq(persist(KEYS(EVERY_OPTION, "preempt", "")), 0, "%s", fault.text);
	expect_saved_as_given();
	cr_expect(loaded.startup == STARTUP_MANUAL && loaded.identity[0] && !loaded.volume.preempt);
	cr_assert_eq(file_read("conf.d/volume-db.conf", 4096, &text, &length, &fault), 0);
	cr_expect_null(strstr(text, "HUSH"));
	free(text);
	cr_expect(mode_of("conf.d/volume-db.conf") == 0600 &&
		  mode_of(loaded.chap_secret_file) == 0600 && mode_of("secrets") == 0700);
}

Test(persist, a_value_is_saved_where_the_defaults_would_change_it)
{
	scratch_write("iser-attach.conf", "defaults = { fuse = \"/a\"; read-only = true; portal = "
					  "\"b\"; exclusive = true; };");
	cr_assert_eq(persist(KEYS("url", URL)), 0);
	expect_saved_as_given();
}

Test(persist, the_initiator_name_outlives_the_file_it_came_from)
{
	cr_assert_eq(persist(KEYS("url", URL)), 0);
	scratch_write("initiatorname.iscsi", "InitiatorName=iqn.2026-01.com.example:new\n");
	expect_saved_as_given();
}

Test(persist, forgetting_removes_only_what_persisting_made)
{
	scratch_write("own.secret", "mine");
	cr_assert_eq(
		persist(KEYS("url", URL, "name", "db.2", "chap-user", "u", "chap-secret", "other")),
		0);
	cr_assert_eq(
		persist(KEYS("url", URL, "name", "db", "chap-user", "u", "chap-secret", "old")), 0);
	cr_assert_eq(
		persist(KEYS("url", URL, "name", "db", "chap-user", "u", "chap-secret-file",
			     "own.secret", "target-chap-user", "t", "target-chap-secret", "new")),
		0);
	cr_expect_eq(count_files("secrets/*"), 2);
	cr_expect_eq(forget("db"), 1);
	cr_expect_eq(forget("db"), 0);
	cr_expect(count_files("secrets/*") == 1 && count_files("own.secret") == 1);
	load_volume("db.2", &loaded);
}

Test(persist, an_administrators_definition_is_left_alone)
{
	scratch_write("iser-attach.conf", "volumes = ( { url = \"" URL "\"; } );");
	cr_expect_eq(persist(KEYS("url", URL)), 0);
	cr_expect(persist(KEYS("url", URL, "queues", "2")) < 0 &&
		  strstr(fault.text, "iser-attach.conf:1"));
	cr_expect(forget("db-1") < 0 && strstr(fault.text, "iser-attach.conf:1"));
	cr_expect_eq(count_files("conf.d/*"), 0);
	scratch_write("conf.d/volume-x.conf", "defaults = { queues = 1; };");
	cr_expect(forget("x") < 0 && persist(KEYS("url", URL, "name", "x")) < 0);
}

Test(persist, a_name_is_not_handed_to_another_disk)
{
	cr_assert_eq(persist(KEYS("url", URL, "name", "db")), 0);
	cr_expect(persist(KEYS("url", "iser://192.0.2.2/other/1", "name", "db")) < 0 &&
		  strstr(fault.text, "--forget db"));
}

Test(persist, a_write_that_fails_leaves_the_old_definition_and_its_secret)
{
	struct rlimit before, tiny;

	cr_assert(persist(KEYS("url", URL, "chap-user", "u", "chap-secret", "old")) == 0 &&
		  getrlimit(RLIMIT_FSIZE, &before) == 0);
	/* Room for the new secret, but not for the definition that names it. */
	tiny = (struct rlimit){ 100, before.rlim_max };
	signal(SIGXFSZ, SIG_IGN);
	setrlimit(RLIMIT_FSIZE, &tiny);
	int error = persist(KEYS("url", URL, "chap-user", "u", "chap-secret", "new"));

	setrlimit(RLIMIT_FSIZE, &before);
	cr_expect_lt(error, 0);
	load_volume("db-1", &loaded);
	cr_expect_str_eq(loaded.volume.target.iscsi.chap.secret, "old");
}

Test(persist, a_file_of_version_1_opens)
{
	scratch_write("conf.d/volume-db.conf",
		      "# Written by iser-attach; 'iser-attach detach --forget db' removes it.\n"
		      "version = 1;\nvolumes = ( \n  {\n    url = \"" URL
		      "\";\n    name = \"db\";\n"
		      "    fuse = \"/srv/luns\";\n    owner = 34;\n    mode = \"0640\";\n    "
		      "exclusive = true;\n"
		      "    identity = \"naa.36be47a0edc69036\";\n    no-path-timeout = \"2m\";\n"
		      "    portal = [ \"198.51.100.2:3260\" ];\n    initiator-name = "
		      "\"iqn.a:me\";\n  } );\n");
	make_options(&given, KEYS("url", URL, "name", "db", "fuse", "/srv/luns", "owner", "34",
				  "mode", "640", "exclusive", "", "no-path-timeout", "120",
				  "portal", "198.51.100.2", "initiator-name", "iqn.a:me"));
	expect_saved_as_given();
}
