/* Keeping the copies that --persist makes of secrets up to date. */
#include "secret_copies.h"

#include <string.h>

#include "base/json_field.h"
#include "base/log.h"
#include "base/text.h"

static void renew(struct daemon_entry *entry, const char *user_key, const char *file_key,
		  const struct chap_credentials *in_use, const char *file_in_use)
{
	char copy[PATH_MAX], original[PATH_MAX], secret[CHAP_TEXT_SIZE];
	struct fault fault;

	pthread_mutex_lock(&entry->daemon->lock);

	bool is_same_user = *in_use->user &&
			    !strcmp(field_text(entry->record.configured, user_key), in_use->user);

	text_copy(copy, sizeof(copy), field_text(entry->record.configured, file_key));
	text_copy(original, sizeof(original), file_in_use);
	text_copy(secret, sizeof(secret), in_use->secret);
	pthread_mutex_unlock(&entry->daemon->lock);
	if (is_same_user &&
	    configuration_renew_secret(entry->daemon->directories, copy, original, secret, &fault))
		log_error(entry_name(entry), "it will have its old secret after a boot: %s",
			  fault.text);
	explicit_bzero(secret, sizeof(secret));
}

void secret_copies_renew(struct daemon_entry *entry)
{
	const struct credentials *in_use = &entry->record.volume.connection.credentials;
	const struct attach_options *options = &entry->record.options;

	renew(entry, "chap-user", "chap-secret-file", &in_use->ours, options->chap_secret_file);
	renew(entry, "target-chap-user", "target-chap-secret-file", &in_use->targets,
	      options->target_chap_secret_file);
}
