/* Searching and copying lists of initiator names. */
#include "access_list.h"

#include <stdlib.h>
#include <strings.h>

#include "base/text.h"

bool access_list_has(const struct access_list *list, const char *name)
{
	for (size_t i = 0; i < list->count; i++) {
		if (!strcasecmp(list->names[i], name))
			return true;
	}
	return false;
}

struct access_list *access_list_new(size_t capacity)
{
	return calloc(1, sizeof(struct access_list) + capacity * ISCSI_NAME_SIZE);
}

struct access_list *access_list_changed(const struct access_list *list, const char *name,
					bool is_allowed)
{
	struct access_list *changed = access_list_new(list->count + 1);

	if (!changed)
		return NULL;
	for (size_t i = 0; i < list->count; i++) {
		if (is_allowed || strcasecmp(list->names[i], name) != 0)
			text_copy(changed->names[changed->count++], ISCSI_NAME_SIZE,
				  list->names[i]);
	}
	if (is_allowed && !access_list_has(list, name))
		text_copy(changed->names[changed->count++], ISCSI_NAME_SIZE, name);
	return changed;
}
