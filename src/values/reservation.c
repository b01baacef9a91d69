/* Reservation keys and their names. */
#include "values/reservation.h"

#include "base/list.h"
#include "base/text.h"
#include "values/disk.h"

uint64_t reservation_key_of(const char *initiator_name)
{
	const char *parts[] = { "reservation key", initiator_name };
	char digest[DIGEST_TEXT_SIZE];

	digest_of(digest, parts, ARRAY_LENGTH(parts));
	return digest_number(digest) | 1;
}

static void add_name(struct registrant *registrant, const char *name)
{
	if (!*registrant->name &&
	    reservation_keys_share_a_name(registrant->key, reservation_key_of(name)))
		text_copy(registrant->name, sizeof(registrant->name), name);
}

void reservation_report_add_name(struct reservation_report *report, const char *name)
{
	add_name(&report->holder, name);
	for (unsigned int i = 0; i < report->count; i++)
		add_name(&report->registrants[i], name);
}

const char *reservation_holder_text(const struct reservation_report *report)
{
	if (!report->is_held)
		return NULL;
	if (reservation_is_vacant(report))
		return "vacant";
	return *report->holder.name ? report->holder.name : "another host";
}
