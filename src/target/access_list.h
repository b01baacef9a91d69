/* The initiators that may use one unit. A list never changes, so threads can share it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "iscsi/settings.h"

#define ACCESS_LIST_NAMES_MAX 1024U

struct access_list {
	size_t count;
	char names[][ISCSI_NAME_SIZE];
};

/* Names are compared without case. */
bool access_list_has(const struct access_list *list, const char *name);

/* These return a new list, for free(), or NULL if memory is short. */
struct access_list *access_list_new(size_t capacity);
struct access_list *access_list_changed(const struct access_list *list, const char *name,
					bool is_allowed);
