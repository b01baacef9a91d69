/*
 * A target's CHAP credentials. An administrator changes them at one end and then at the other, and
 * a connection may be lost in between. So a refused login tries what the secret file holds now,
 * and then the credentials from before the change.
 */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "engine_private.h"
#include "input/secret.h"

/* Nothing waits for a secret file to be read, so this many tries are allowed to go by meanwhile. */
#define TRIES_WHILE_READING 2

enum direction { OURS, TARGETS, DIRECTIONS };
/* In the order in which they are tried. One that is the same as an earlier one stands for none. */
enum candidate { CURRENT, FILED, PREVIOUS, CANDIDATES };

struct key {
	struct chap_credentials candidates[CANDIDATES];
	struct chap_credentials last_accepted;
	uint8_t accepting_paths; /* their last login took the current one */
	char *file;		 /* or NULL */
};

struct keyring {
	struct pool_keyring for_pools;
	pthread_mutex_t lock; /* never held across a call that blocks, since a worker takes it */
	unsigned int references;
	struct key keys[DIRECTIONS];
	uint8_t needed_paths;
	bool is_reading;
};

static struct keyring *locked(struct pool_keyring *for_pools)
{
	struct keyring *keyring = container_of(for_pools, struct keyring, for_pools);

	pthread_mutex_lock(&keyring->lock);
	return keyring;
}

static bool is_current(const struct key *key, const struct chap_credentials *credentials)
{
	return chap_credentials_equal(&key->candidates[CURRENT], credentials);
}

static void replace(struct key *key, struct chap_credentials credentials)
{
	if (is_current(key, &credentials))
		return;
	/* One that never worked, such as a slip of the pen, must not push out one that does. */
	if (key->accepting_paths || is_current(key, &key->candidates[PREVIOUS]))
		key->candidates[PREVIOUS] = key->candidates[CURRENT];
	key->candidates[CURRENT] = key->candidates[FILED] = credentials;
	key->accepting_paths = 0;
}

static void drop_if_unneeded(const struct keyring *keyring, struct key *key)
{
	if (key->accepting_paths && !(keyring->needed_paths & ~key->accepting_paths))
		key->candidates[PREVIOUS] = key->candidates[FILED] = key->candidates[CURRENT];
}

static uint32_t list_distinct(const struct key *key,
			      const struct chap_credentials *distinct[CANDIDATES])
{
	uint32_t count = 1;

	distinct[0] = &key->candidates[CURRENT];
	for (const struct chap_credentials *each = key->candidates + 1;
	     each < key->candidates + CANDIDATES; each++)
		if (!is_current(key, each) && !chap_credentials_equal(each, distinct[count - 1]))
			distinct[count++] = each;
	return count;
}

/* Takes this key's digit off *@attempt. */
static const struct chap_credentials *pick(const struct key *key, uint32_t *attempt)
{
	const struct chap_credentials *distinct[CANDIDATES];
	uint32_t count = list_distinct(key, distinct);
	uint32_t digit = *attempt % count;

	*attempt /= count;
	return distinct[digit];
}

static void choose(struct pool_keyring *for_pools, uint32_t attempt,
		   struct iscsi_settings *settings)
{
	struct keyring *keyring = locked(for_pools);
	const struct key *keys = keyring->keys;
	bool repeats = attempt == KEYRING_LAST_ACCEPTED;

	settings->chap = repeats ? keys[OURS].last_accepted : *pick(&keys[OURS], &attempt);
	settings->target_chap =
		repeats ? keys[TARGETS].last_accepted : *pick(&keys[TARGETS], &attempt);
	pthread_mutex_unlock(&keyring->lock);
}

static void note_accepted(struct keyring *keyring, struct key *key, unsigned int path,
			  const struct chap_credentials *used)
{
	key->last_accepted = *used;
	if (chap_credentials_equal(used, &key->candidates[FILED]) &&
	    !chap_credentials_equal(used, &key->candidates[PREVIOUS]))
		replace(key, *used);
	if (is_current(key, used))
		key->accepting_paths |= PATH_BIT(path);
	else
		key->accepting_paths &= (uint8_t)~PATH_BIT(path);
	drop_if_unneeded(keyring, key);
}

static void on_accepted(struct pool_keyring *for_pools, unsigned int path,
			const struct iscsi_settings *settings)
{
	struct keyring *keyring = locked(for_pools);

	keyring->needed_paths |= PATH_BIT(path);
	note_accepted(keyring, &keyring->keys[OURS], path, &settings->chap);
	note_accepted(keyring, &keyring->keys[TARGETS], path, &settings->target_chap);
	pthread_mutex_unlock(&keyring->lock);
}

static void read_key(struct keyring *keyring, struct key *key)
{
	char file[PATH_MAX];
	struct fault fault;

	pthread_mutex_lock(&keyring->lock);

	struct chap_credentials filed = key->candidates[CURRENT];

	text_copy(file, sizeof(file), key->file ? key->file : "");
	pthread_mutex_unlock(&keyring->lock);
	if (!*filed.user || !secret_can_be_read_again(file))
		goto wipe;
	if (secret_read(file, filed.secret, &fault)) {
		log_warning(file, "cannot be read again after a refused login: %s", fault.text);
		goto wipe;
	}
	pthread_mutex_lock(&keyring->lock);
	if (key->file && !strcmp(key->file, file))
		key->candidates[FILED] = filed;
	pthread_mutex_unlock(&keyring->lock);
wipe:
	explicit_bzero(&filed, sizeof(filed));
}

/* Nobody waits for this thread, as the file may lie on a disk that is waiting for this login. */
static void *read_files(void *argument)
{
	struct keyring *keyring = argument;

	for (struct key *key = keyring->keys; key < keyring->keys + DIRECTIONS; key++)
		read_key(keyring, key);
	pthread_mutex_lock(&keyring->lock);
	keyring->is_reading = false;
	pthread_mutex_unlock(&keyring->lock);
	keyring_put(keyring);
	return NULL;
}

static struct keyring_refusal on_refused(struct pool_keyring *for_pools, uint32_t attempt)
{
	struct keyring *keyring = locked(for_pools);
	const struct key *keys = keyring->keys;
	const struct chap_credentials *distinct[CANDIDATES];
	bool has_file = keys[OURS].file || keys[TARGETS].file;
	uint32_t tries = list_distinct(&keys[OURS], distinct);

	tries *= list_distinct(&keys[TARGETS], distinct);
	if (!keyring->is_reading && has_file) {
		keyring->is_reading = !thread_start_detached("secrets", read_files, keyring);
		keyring->references += keyring->is_reading;
	}
	pthread_mutex_unlock(&keyring->lock);
	return (struct keyring_refusal){
		.was_fallback = attempt % tries != 0,
		.has_more = attempt + 1 < tries + (has_file ? TRIES_WHILE_READING : 0),
	};
}

static void init_key(struct key *key, const struct chap_credentials *credentials)
{
	key->last_accepted = *credentials;
	for (unsigned int i = 0; i < CANDIDATES; i++)
		key->candidates[i] = *credentials;
}

struct keyring *keyring_new(const struct credentials *credentials)
{
	struct keyring *keyring = calloc(1, sizeof(*keyring));

	if (!keyring)
		return NULL;
	keyring->for_pools = (struct pool_keyring){ choose, on_accepted, on_refused };
	pthread_mutex_init(&keyring->lock, NULL);
	keyring->references = 1;
	init_key(&keyring->keys[OURS], &credentials->ours);
	init_key(&keyring->keys[TARGETS], &credentials->targets);
	return keyring;
}

void keyring_put(struct keyring *keyring)
{
	pthread_mutex_lock(&keyring->lock);

	bool is_last = --keyring->references == 0;

	pthread_mutex_unlock(&keyring->lock);
	if (!is_last)
		return;
	free(keyring->keys[OURS].file);
	free(keyring->keys[TARGETS].file);
	pthread_mutex_destroy(&keyring->lock);
	explicit_bzero(keyring, sizeof(*keyring));
	free(keyring);
}

struct pool_keyring *keyring_for_pools(struct keyring *keyring)
{
	return &keyring->for_pools;
}

bool keyring_get(struct keyring *keyring, struct credentials *current, struct credentials *previous)
{
	const struct key *keys = keyring->keys;

	pthread_mutex_lock(&keyring->lock);
	*current = (struct credentials){ keys[OURS].candidates[CURRENT],
					 keys[TARGETS].candidates[CURRENT] };
	*previous = (struct credentials){ keys[OURS].candidates[PREVIOUS],
					  keys[TARGETS].candidates[PREVIOUS] };
	pthread_mutex_unlock(&keyring->lock);
	return !credentials_equal(current, previous);
}

void keyring_set(struct keyring *keyring, const struct credentials *credentials)
{
	pthread_mutex_lock(&keyring->lock);
	replace(&keyring->keys[OURS], credentials->ours);
	replace(&keyring->keys[TARGETS], credentials->targets);
	pthread_mutex_unlock(&keyring->lock);
}

static void offer(struct key *key, const struct chap_credentials *previous)
{
	if (is_current(key, &key->candidates[PREVIOUS]))
		key->candidates[PREVIOUS] = *previous;
}

void keyring_offer(struct keyring *keyring, const struct credentials *previous)
{
	pthread_mutex_lock(&keyring->lock);
	offer(&keyring->keys[OURS], &previous->ours);
	offer(&keyring->keys[TARGETS], &previous->targets);
	for (struct key *key = keyring->keys; key < keyring->keys + DIRECTIONS; key++)
		drop_if_unneeded(keyring, key);
	pthread_mutex_unlock(&keyring->lock);
}

void keyring_set_paths(struct keyring *keyring, uint8_t used, uint8_t named)
{
	pthread_mutex_lock(&keyring->lock);
	keyring->needed_paths = (keyring->needed_paths | named) & used;
	for (struct key *key = keyring->keys; key < keyring->keys + DIRECTIONS; key++)
		drop_if_unneeded(keyring, key);
	pthread_mutex_unlock(&keyring->lock);
}

static void watch(struct key *key, const char *file)
{
	if (!file)
		return;
	free(key->file);
	key->file = *file ? strdup(file) : NULL;
	key->candidates[FILED] = key->candidates[CURRENT];
}

void keyring_watch(struct keyring *keyring, const char *our_file, const char *targets_file)
{
	pthread_mutex_lock(&keyring->lock);
	watch(&keyring->keys[OURS], our_file);
	watch(&keyring->keys[TARGETS], targets_file);
	pthread_mutex_unlock(&keyring->lock);
}
