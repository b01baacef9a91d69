/* Setting attach options, and making them whole. */
#include "config/options.h"

#include <string.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <unistr.h>

#include "base/text.h"
#include "input/initiator.h"
#include "input/secret.h"
#include "option_table.h"

void attach_options_init(struct attach_options *options)
{
	memset(options, 0, sizeof(*options));
	volume_options_init(&options->volume);
	options->volume.target.portal_count = 1; /* the place of the URL's */
	options->volume.target.discover_paths = true;
	options->owner = FRONTEND_DEFAULT_OWNER;
	options->group = FRONTEND_DEFAULT_GROUP;
	options->mode = FRONTEND_DEFAULT_MODE;
}

static int parse(const struct option_row *row, struct attach_options *options, const char *value,
		 struct fault *fault)
{
	if (!value || !*value) {
		if (row->info.value_name)
			return fault_set(fault, FAULT_USAGE, "it needs a value: %s",
					 row->info.value_name);
		value = "true";
	}
	if (u8_check((const uint8_t *)value, strlen(value)))
		return fault_set(fault, FAULT_USAGE,
				 "it is not UTF-8 text; type or save it as UTF-8");
	return row->type->parse(row, options, value, fault);
}

static int parse_again(const struct option_row *row, struct attach_options *options,
		       const char *value, struct fault *fault)
{
	json_t *before = row->type->get(row, options);
	int error = parse(row, options, value, fault);
	json_t *after = row->type->get(row, options);

	if (!error && (!before || !after))
		error = fault_out_of_memory(fault);
	else if (!error && !json_equal(before, after))
		error = fault_set(fault, FAULT_USAGE,
				  "it is given twice, with different values; give one");
	json_decref(before);
	json_decref(after);
	return error;
}

int attach_options_set(struct attach_options *options, const char *key, const char *value,
		       struct fault *fault)
{
	const struct option_row *row = option_row_find(key);

	if (!row)
		return option_unknown(key, fault);
	bool again = (options->given & option_bit(row)) && !(row->info.traits & OPTION_REPEATS);
	int error = (again ? parse_again : parse)(row, options, value, fault);

	if (!error)
		options->given |= option_bit(row);
	else if (fault->detail != FAULT_BAD_URL)
		fault_prefix(fault, "%s", row->info.name);
	return error;
}

bool attach_options_given(const struct attach_options *options, const char *key)
{
	const struct option_row *row = option_row_find(key);

	return row && (options->given & option_bit(row));
}

/* @whose is "" or "target-". */
static int finish_credentials(struct chap_credentials *chap, const char *file, const char *whose,
			      struct fault *fault)
{
	if (!chap->user[0] && (chap->secret[0] || *file))
		return fault_set(fault, FAULT_USAGE,
				 "there is a CHAP secret but no user; give --%schap-user", whose);
	if (!chap->user[0] || chap->secret[0])
		return 0;
	if (!*file)
		return fault_set(fault, FAULT_USAGE,
				 "the CHAP user '%s' has no secret; give --%schap-secret-file",
				 chap->user, whose);
	if (secret_read(file, chap->secret, fault))
		return fault_prefix(fault, "%schap-secret-file", whose);
	return 0;
}

static int check_socket_path(const struct attach_options *options, struct fault *fault)
{
	const size_t limit = sizeof(((struct sockaddr_un *)NULL)->sun_path) - 1;

	if (frontend_traits(options->frontend)->location == LOCATION_SOCKET &&
	    strlen(options->location) > limit)
		return fault_set(
			fault, FAULT_USAGE,
			"a socket's path is at most %zu bytes; choose a shorter one than %s", limit,
			options->location);
	return 0;
}

static int finish_login(struct attach_options *options, const struct directories *directories,
			struct fault *fault)
{
	struct iscsi_settings *iscsi = &options->volume.target.iscsi;
	struct initiator_name initiator;
	int error = finish_credentials(&iscsi->chap, options->chap_secret_file, "", fault);

	if (!error)
		error = finish_credentials(&iscsi->target_chap, options->target_chap_secret_file,
					   "target-", fault);
	if (!error && iscsi->target_chap.user[0] && !iscsi->chap.user[0])
		error = fault_set(
			fault, FAULT_USAGE,
			"a target proves itself only after we have; give --chap-user too");
	/* A core dump would hold the secrets, in whichever program this is. */
	if (iscsi->chap.user[0])
		prctl(PR_SET_DUMPABLE, 0);
	if (error || iscsi->initiator_name[0])
		return error;
	error = initiator_name_find(directories->config, directories->state, &initiator, fault);
	if (!error)
		text_copy(iscsi->initiator_name, sizeof(iscsi->initiator_name), initiator.name);
	return error;
}

/* An alias keeps only what differs from the volume's URL, and a path that then repeats goes. */
static int settle_aliases(struct attach_options *options, struct fault *fault)
{
	struct target_options *target = &options->volume.target;
	char text[URL_TEXT_SIZE];
	unsigned int kept = 1;

	for (unsigned int i = 1; i < target->portal_count; i++) {
		struct portal portal = target->portals[i];
		struct portal_alias *alias = &portal.alias;
		bool is_new = true;

		if (*alias->target_name && alias->transport != target->iscsi.transport)
			return fault_set(fault, FAULT_USAGE,
					 "%s has another scheme than the volume's URL; all paths "
					 "need the same",
					 url_format_path(&portal, text));
		if (alias->has_lun && !options->has_lun)
			return fault_set(fault, FAULT_USAGE,
					 "%s names a LUN, and the volume's URL does not; name it "
					 "in both, or in neither",
					 url_format_path(&portal, text));
		if (alias->lun == options->volume.lun) {
			alias->has_lun = false;
			alias->lun = 0;
		}
		if (!alias->has_lun && !strcasecmp(alias->target_name, target->iscsi.target_name))
			*alias = (struct portal_alias){ 0 };
		for (unsigned int earlier = 0; earlier < kept; earlier++)
			is_new &= !portal_is_same_path(&target->portals[earlier], &portal);
		if (is_new)
			target->portals[kept++] = portal;
	}
	target->portal_count = kept;
	return 0;
}

int attach_options_finish(struct attach_options *options, const struct directories *directories,
			  struct fault *fault)
{
	if (!options->volume.target.portals[0].host[0])
		return fault_set(fault, FAULT_USAGE,
				 "there is no url; give one such as iser://HOST/TARGET/LUN");
	if (options->expose_client_memory &&
	    !frontend_traits(options->frontend)->uses_client_memory)
		return fault_set(fault, FAULT_USAGE,
				 "--expose-client-memory is only for --vhost-user; leave it out");
	if (options->volume.preempt && !options->volume.exclusive) {
		if (attach_options_given(options, "exclusive"))
			return fault_set(
				fault, FAULT_USAGE,
				"preempt takes a reservation, but exclusive is off; turn it on");
		options->volume.exclusive = true;
	}
	if (options->has_lun && !options->name[0])
		volume_name_default(options->volume.target.iscsi.target_name, options->volume.lun,
				    options->name);
	int error = settle_aliases(options, fault);

	if (!error)
		error = check_socket_path(options, fault);
	return error ? error : finish_login(options, directories, fault);
}

int attach_options_need_target(const struct attach_options *options, struct fault *fault)
{
	char url[URL_TEXT_SIZE];

	if (options->volume.target.iscsi.target_name[0])
		return 0;
	attach_options_url(options, url);
	return fault_set(fault, FAULT_USAGE,
			 "%s names no target; 'iser-attach discover %s' lists the URLs there", url,
			 url);
}

static bool add_lun_suffix(char *text, size_t size, uint32_t lun)
{
	return text_format(text + strlen(text), size - strlen(text), "-%u", lun);
}

int attach_options_select_lun(struct attach_options *options, uint32_t lun, bool several,
			      struct fault *fault)
{
	options->has_lun = true;
	options->volume.lun = lun;
	if (!options->name[0])
		volume_name_default(options->volume.target.iscsi.target_name, lun, options->name);
	else if (several && !add_lun_suffix(options->name, sizeof(options->name), lun))
		return fault_set(fault, FAULT_USAGE,
				 "the name leaves no room for '-%u'; shorten it", lun);
	if (several && frontend_traits(options->frontend)->location == LOCATION_SOCKET)
		add_lun_suffix(options->location, sizeof(options->location), lun);
	return check_socket_path(options, fault);
}

int attach_options_check_identity(const void *attach_options, const struct volume_info *info,
				  struct fault *fault)
{
	const struct attach_options *options = attach_options;

	if (!options->identity[0] || strcmp(options->identity, info->identity.serial) == 0 ||
	    disk_identity_equal(options->identity, info->identity.designator))
		return 0;
	return fault_set(
		fault, FAULT_NOT_FOUND,
		"LUN %u is the disk '%s' with serial '%s', not '%s'; check the target's LUN "
		"map, or correct --identity",
		options->volume.lun, info->identity.designator, info->identity.serial,
		options->identity);
}

bool attach_options_same_lun(const struct attach_options *a, const struct attach_options *b)
{
	const struct iscsi_settings *first = &a->volume.target.iscsi;
	const struct iscsi_settings *second = &b->volume.target.iscsi;

	return first->transport == second->transport && a->volume.lun == b->volume.lun &&
	       !strcasecmp(first->target_name, second->target_name);
}

const char *attach_options_url(const struct attach_options *options, char text[URL_TEXT_SIZE])
{
	const struct target_options *target = &options->volume.target;

	return url_format(target->iscsi.transport, &target->portals[0], target->iscsi.target_name,
			  options->has_lun ? (int64_t)options->volume.lun : URL_NO_LUN, text);
}

bool attach_options_match_url(const struct attach_options *options, const struct url *url)
{
	const struct target_options *target = &options->volume.target;

	for (const struct portal *portal = target->portals;
	     portal < target->portals + target->portal_count; portal++) {
		if (url->iscsi.transport == target->iscsi.transport &&
		    portal_equal(&url->portal, portal) &&
		    (url->lun == URL_NO_LUN ||
		     url->lun == portal_lun(portal, options->volume.lun)) &&
		    !strcasecmp(url->iscsi.target_name,
				portal_target_name(portal, target->iscsi.target_name)))
			return true;
	}
	return false;
}
