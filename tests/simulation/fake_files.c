/* In place of base/file.c: each host's files and locks, in memory. */
#include <stdlib.h>

#include "base/file.h"
#include "base/text.h"
#include "process.h"

#define NAME_SIZE 128
#define LOCKS_MAX 64

struct file {
	struct list node;
	const struct host *host;
	char name[NAME_SIZE];
	size_t length;
	char text[];
};

struct lock {
	const struct process *process; /* NULL if the entry is free */
	bool is_held;
	char directory[NAME_SIZE];
	uint64_t number;
};

/* Who asks, and for what on its host. */
struct access {
	struct process *process;
	const char *name;
};

static struct list files = { &files, &files };
static struct lock locks[LOCKS_MAX];

void files_directory(const struct process *process, const char *name, char *path, size_t size)
{
	text_format(path, size, "/%u/%s", process->number, name);
}

/* Every operation takes time, in which others act and its process may die. */
static struct access begin(const char *path)
{
	char *name;
	struct process *process = process_numbered((unsigned int)strtoul(path + 1, &name, 10));

	if (name == path + 1)
		world_violation("%s is outside the directories that the engine was given", path);
	if (!world.is_on_worker && !process->is_dead)
		world_pause(world_random(3));
	tallies[TALLY_DEATHS_AT_FILES] += process_step(process);
	return (struct access){ process, name };
}

static struct file *find(struct access access)
{
	list_for_each(node, &files) {
		struct file *file = container_of(node, struct file, node);

		if (file->host == access.process->host && !strcmp(file->name, access.name))
			return file;
	}
	return NULL;
}

static void erase(struct file *file)
{
	if (file)
		list_remove(&file->node);
	free(file);
}

static int refuse(struct access access, int error, struct fault *fault)
{
	fault_set(fault, FAULT_HOST, "cannot use %s: %s", access.name, strerror(error));
	return -error;
}

/* The runtime directory is in memory, and never fails. */
static int check_writable(struct access access, bool needs_room, struct fault *fault)
{
	enum store_state store = access.process->host->store;

	if (access.process->is_dead)
		return refuse(access, EIO, fault);
	if (strncmp(access.name, "/state", 6) != 0 || store == STORE_WRITABLE ||
	    (store == STORE_FULL && !needs_room))
		return 0;
	world_trace("process %u cannot change %s", access.process->number, access.name);
	tallies[TALLY_STORE_FAILURES]++;
	access.process->failed_writes++;
	return refuse(access, store == STORE_FULL ? ENOSPC : EROFS, fault);
}

int file_read(const char *path, size_t limit_bytes, char **text, size_t *length,
	      struct fault *fault)
{
	struct access access = begin(path);
	const struct file *file = find(access);

	if (!file || file->length > limit_bytes)
		return refuse(access, file ? EFBIG : ENOENT, fault);
	*text = memcpy(world_allocate(file->length + 1), file->text, file->length);
	*length = file->length;
	return 0;
}

int file_replace(const char *path, mode_t mode, const void *data, size_t length,
		 struct fault *fault)
{
	struct access access = begin(path);
	int error = check_writable(access, true, fault);

	if (error)
		return error;

	struct file *file = world_allocate(sizeof(*file) + length);

	world_trace("process %u writes %s: %.*s", access.process->number, access.name, (int)length,
		    (const char *)data);
	erase(find(access));
	file->host = access.process->host;
	text_copy(file->name, sizeof(file->name), access.name);
	file->length = length;
	memcpy(file->text, data, length);
	list_append(&files, &file->node);
	return 0;
}

int file_replace_unsynced(const char *path, mode_t mode, const void *data, size_t length,
			  struct fault *fault)
{
	return file_replace(path, mode, data, length, fault);
}

int file_remove(const char *path, struct fault *fault)
{
	struct access access = begin(path);
	struct file *file = find(access);
	int error = check_writable(access, false, fault);

	if (error || !file)
		return error;
	world_trace("process %u removes %s", access.process->number, access.name);
	erase(file);
	return 1;
}

/* Directories are not kept: it is the files in them that cannot be written. */
int file_make_directory(const char *path, mode_t mode, struct fault *fault)
{
	begin(path);
	return 0;
}

int file_lock_number(const char *directory, uint64_t number, struct fault *fault)
{
	struct access access = begin(directory);
	struct lock *unused = NULL;

	if (access.process->is_dead)
		return refuse(access, EIO, fault);
	for (struct lock *lock = locks; lock < locks + LOCKS_MAX; lock++) {
		if (!lock->process)
			unused = lock;
		else if (lock->is_held && lock->process->host == access.process->host &&
			 lock->number == number && !strcmp(lock->directory, access.name))
			return refuse(access, EBUSY, fault);
	}
	if (!unused)
		world_violation("locks have leaked");
	*unused = (struct lock){ .process = access.process, .is_held = true, .number = number };
	text_copy(unused->directory, sizeof(unused->directory), access.name);
	return (int)(unused - locks);
}

void file_unlock(int lock)
{
	if (lock >= 0)
		locks[lock].process = NULL;
}

void files_drop_locks(const struct process *process)
{
	for (struct lock *lock = locks; lock < locks + LOCKS_MAX; lock++) {
		if (lock->process == process && !process->engine)
			world_violation("a lock outlived its engine");
		lock->is_held &= lock->process != process;
	}
}

void files_erase(void)
{
	for (struct list *node; (node = list_pop(&files));)
		free(container_of(node, struct file, node));
}
