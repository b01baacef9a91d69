/* Counting the crashes that each volume's attach was present at. */
#include "suspects.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/name.h"

#define SUSPECTS_MAX 1024
/* From here on it is attempted alone, so that the last crash is surely its own. */
#define CRASHES_TOGETHER_MAX 2
#define CRASHES_MAX 3

/* A place is free while it has no name. */
struct suspect {
	char name[VOLUME_NAME_SIZE];
	bool is_attaching;
	unsigned int crashes;
};

static struct {
	size_t count;
	struct suspect places[SUSPECTS_MAX];
} * list;

/* Each serving process has its own, so a crash leaves neither held. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t alone_lock = PTHREAD_MUTEX_INITIALIZER;

void suspects_init(void)
{
	void *memory = mmap(NULL, sizeof(*list), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			    -1, 0);

	list = memory == MAP_FAILED ? NULL : memory;
}

void suspects_review(bool has_crashed)
{
	for (size_t i = 0; list && i < MIN(list->count, SUSPECTS_MAX); i++) {
		struct suspect *suspect = &list->places[i];

		suspect->crashes += suspect->is_attaching && has_crashed;
		suspect->is_attaching = false;
		if (!suspect->crashes)
			*suspect = (struct suspect){ 0 };
	}
}

/* With the lock, like the next. */
static struct suspect *find(const char *name)
{
	for (size_t i = 0; list && i < list->count; i++) {
		if (!strcmp(list->places[i].name, name))
			return &list->places[i];
	}
	return NULL;
}

/* NULL if there is no room. */
static struct suspect *find_or_add(const char *name)
{
	struct suspect *suspect = find(name);

	if (!suspect)
		suspect = find("");
	if (!suspect && list && list->count < SUSPECTS_MAX)
		suspect = &list->places[list->count++];
	if (suspect)
		text_copy(suspect->name, sizeof(suspect->name), name);
	return suspect;
}

int suspects_watch(const char *name, int (*attempt)(void *context, struct fault *fault),
		   void *context, struct fault *fault)
{
	pthread_mutex_lock(&list_lock);

	struct suspect *suspect = find_or_add(name);

	pthread_mutex_unlock(&list_lock);
	if (!suspect)
		return attempt(context, fault);
	if (suspect->crashes >= CRASHES_MAX)
		return fault_set(
			fault, FAULT_IO,
			"the daemon crashed %d times while attaching %s, and has given up; "
			"its log has the signal, and `iser-attach restart` tries again",
			CRASHES_MAX, name);

	bool is_alone = suspect->crashes >= CRASHES_TOGETHER_MAX;

	if (is_alone)
		pthread_mutex_lock(&alone_lock);
	suspect->is_attaching = true;

	int error = attempt(context, fault);

	suspects_forget(name);
	if (is_alone)
		pthread_mutex_unlock(&alone_lock);
	return error;
}

void suspects_forget(const char *name)
{
	pthread_mutex_lock(&list_lock);

	struct suspect *suspect = find(name);

	if (suspect)
		*suspect = (struct suspect){ 0 };
	pthread_mutex_unlock(&list_lock);
}
