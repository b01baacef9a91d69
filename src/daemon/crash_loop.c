/* Counting the crashes that each volume's attach was present at. */
#include "crash_loop.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bytes.h"
#include "base/text.h"
#include "input/name.h"

#define VOLUMES_MAX 1024
/* From here on it is attempted alone, so that the last crash is surely its own. */
#define CRASHES_TOGETHER_MAX 2
#define CRASHES_MAX 3

/* An element is free while it has no name. */
struct crash_count {
	char name[VOLUME_NAME_SIZE];
	bool is_attaching;
	unsigned int crashes;
};

static struct {
	size_t count;
	struct crash_count volumes[VOLUMES_MAX];
} * list;

/* Each serving process has its own, so a crash leaves neither held. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t alone_lock = PTHREAD_MUTEX_INITIALIZER;

void crash_loop_init(void)
{
	void *memory = mmap(NULL, sizeof(*list), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			    -1, 0);

	list = memory == MAP_FAILED ? NULL : memory;
}

void crash_loop_count(bool has_crashed)
{
	for (size_t i = 0; list && i < MIN(list->count, VOLUMES_MAX); i++) {
		struct crash_count *volume = &list->volumes[i];

		volume->crashes += volume->is_attaching && has_crashed;
		volume->is_attaching = false;
		if (!volume->crashes)
			*volume = (struct crash_count){ 0 };
	}
}

/* With the lock, like the next. */
static struct crash_count *find(const char *name)
{
	for (size_t i = 0; list && i < list->count; i++) {
		if (!strcmp(list->volumes[i].name, name))
			return &list->volumes[i];
	}
	return NULL;
}

/* NULL if there is no room. */
static struct crash_count *find_or_add(const char *name)
{
	struct crash_count *volume = find(name);

	if (!volume)
		volume = find("");
	if (!volume && list && list->count < VOLUMES_MAX)
		volume = &list->volumes[list->count++];
	if (volume)
		text_copy(volume->name, sizeof(volume->name), name);
	return volume;
}

int crash_loop_guard(const char *name, int (*attempt)(void *context, struct fault *fault),
		     void *context, struct fault *fault)
{
	pthread_mutex_lock(&list_lock);

	struct crash_count *volume = find_or_add(name);

	pthread_mutex_unlock(&list_lock);
	if (!volume)
		return attempt(context, fault);
	if (volume->crashes >= CRASHES_MAX)
		return fault_set(
			fault, FAULT_IO,
			"the daemon crashed %d times while attaching %s, and has given up; "
			"its log has the signal, and `iser-attach restart` tries again",
			CRASHES_MAX, name);

	bool is_alone = volume->crashes >= CRASHES_TOGETHER_MAX;

	if (is_alone)
		pthread_mutex_lock(&alone_lock);
	volume->is_attaching = true;

	int error = attempt(context, fault);

	crash_loop_forget(name);
	if (is_alone)
		pthread_mutex_unlock(&alone_lock);
	return error;
}

void crash_loop_forget(const char *name)
{
	pthread_mutex_lock(&list_lock);

	struct crash_count *volume = find(name);

	if (volume)
		*volume = (struct crash_count){ 0 };
	pthread_mutex_unlock(&list_lock);
}
