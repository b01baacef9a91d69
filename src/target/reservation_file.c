/* Finding, reading and writing the file of stored reservations (docs/reference/target.md). */
#include "reservation_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <nettle/base16.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/json_file.h"
#include "base/log.h"
#include "base/text.h"

#define SUFFIX ".reservations"
#define VERSION 1
#define FILE_BYTES_MAX MIB

static json_t *encode_hex(const void *bytes, size_t length)
{
	char text[2 * ISCSI_NAME_SIZE];

	text_from_hex_bytes(text, bytes, length);
	return json_string(text);
}

/* Returns how many bytes @text stands for, or 0 if it is malformed or they are over @capacity. */
static size_t decode_hex(const char *text, void *bytes, size_t capacity)
{
	struct base16_decode_ctx decoder;
	size_t length = capacity;

	base16_decode_init(&decoder);
	if (strlen(text) > 2 * capacity ||
	    !base16_decode_update(&decoder, &length, bytes, strlen(text), text) ||
	    !base16_decode_final(&decoder))
		return 0;
	return length;
}

static json_t *encode_registration(const struct registration *registration)
{
	const struct initiator_port *port = &registration->port;
	/* An initiator may send any bytes for its name, and JSON holds only UTF-8. */
	json_t *name = json_string(port->name);
	uint8_t key[8];

	put_be64(key, registration->key);
	return json_pack("{s:o, s:o, s:o, s:b}", name ? "initiator" : "initiator_hex",
			 name ? name : encode_hex(port->name, strlen(port->name)), "isid",
			 encode_hex(port->isid, sizeof(port->isid)), "key",
			 encode_hex(key, sizeof(key)), "holder", registration->is_holder);
}

static bool decode_registration(json_t *object, struct registration *registration)
{
	struct initiator_port *port = &registration->port;
	const char *name = NULL, *name_hex = "", *isid, *key_text;
	uint8_t key[8];
	int is_holder;

	if (json_unpack(object, "{s?s, s?s, s:s, s:s, s:b}", "initiator", &name, "initiator_hex",
			&name_hex, "isid", &isid, "key", &key_text, "holder", &is_holder) ||
	    decode_hex(isid, port->isid, sizeof(port->isid)) != sizeof(port->isid) ||
	    decode_hex(key_text, key, sizeof(key)) != sizeof(key))
		return false;
	if (name ? !text_copy(port->name, sizeof(port->name), name)
		 : !decode_hex(name_hex, port->name, sizeof(port->name) - 1))
		return false;
	registration->key = get_be64(key);
	registration->is_holder = is_holder;
	return registration->key && port->name[0];
}

int reservation_file_save(const struct unit *unit, const struct reservations *reservations,
			  struct fault *fault)
{
	json_t *list;

	if (!reservations->aptpl)
		return file_remove(unit->reservation_path, fault) < 0 ? -EIO : 0;
	list = json_array();
	for (unsigned int i = 0; i < reservations->count; i++) {
		if (json_array_append_new(list,
					  encode_registration(&reservations->registrations[i]))) {
			json_decref(list);
			return fault_out_of_memory(fault);
		}
	}
	return json_file_write(unit->reservation_path, 0600,
			       json_pack("{s:i, s:s, s:i, s:o}", "version", VERSION, "serial",
					 unit->serial, "type", reservations->type, "registrations",
					 list),
			       JSON_FILE_SYNCED, fault);
}

/* @stored has room for REGISTRATIONS_MAX. *@serial lives as long as @document. */
static bool decode(json_t *document, struct reservations *stored, const char **serial)
{
	unsigned int holders = 0;
	json_int_t type;
	json_t *list;

	if (json_unpack(document, "{s:s, s:I, s:o}", "serial", serial, "type", &type,
			"registrations", &list) ||
	    type != (uint8_t)type || !json_is_array(list) ||
	    json_array_size(list) > REGISTRATIONS_MAX)
		return false;
	stored->type = (uint8_t)type;
	for (; stored->count < json_array_size(list); stored->count++) {
		struct registration *each = &stored->registrations[stored->count];

		if (!decode_registration(json_array_get(list, stored->count), each) ||
		    reservations_find(stored, &each->port))
			return false;
		holders += each->is_holder;
	}
	if (!type)
		return !holders;
	return reservations_type_is_valid(stored->type) && holders &&
	       holders == (reservations_are_held_by_all(stored) ? stored->count : 1);
}

/* To start without it would let an evicted host write again, so that is for a person to choose. */
static int refuse_damaged(const char *path, struct fault *fault)
{
	return fault_set(fault, FAULT_IO,
			 "%s is damaged; restore it, or stop every host that was evicted from this "
			 "LUN and then remove it",
			 path);
}

static int load(struct unit *unit, const char *path, struct fault *fault)
{
	struct reservations stored = { .aptpl = true };
	const char *serial;
	json_t *document;
	int error = json_file_load(path, FILE_BYTES_MAX, VERSION, &document, fault);

	if (error)
		return error == JSON_FILE_DAMAGED ? refuse_damaged(path, fault) : error;
	stored.registrations = calloc(REGISTRATIONS_MAX, sizeof(*stored.registrations));
	if (!stored.registrations) {
		error = fault_out_of_memory(fault);
	} else if (!decode(document, &stored, &serial)) {
		error = refuse_damaged(path, fault);
	} else if (!strcmp(serial, unit->serial)) {
		unit->reservations = stored;
		stored.registrations = NULL;
	} else if (stored.count) {
		error = fault_set(fault, FAULT_USAGE,
				  "%s belongs to another disk; remove it or, if this is that disk "
				  "after a move, give --serial %.64s",
				  path, serial);
	}
	reservations_free(&stored);
	json_decref(document);
	return error;
}

/* A FIFO would hang us. What cannot be looked at is left for the reading to report. */
static int load_if_present(struct unit *unit, const char *path, struct fault *fault)
{
	struct stat status;

	if (lstat(path, &status) && (errno == ENOENT || errno == ENAMETOOLONG))
		return 0;
	if (unit->data.created)
		return file_remove(path, fault) < 0 ? -EIO : 0;
	if (!stat(path, &status) && !S_ISREG(status.st_mode))
		return refuse_damaged(path, fault);
	return load(unit, path, fault);
}

static bool can_create(const char *path)
{
	char copy[PATH_MAX];

	text_copy(copy, sizeof(copy), path);
	return (!access(path, F_OK) || errno == ENOENT) &&
	       !faccessat(AT_FDCWD, dirname(copy), W_OK | X_OK, AT_EACCESS);
}

/* An image that is mounted by itself, as in a container, outlasts the directory around it. */
static bool name_beside_image(const struct unit *unit, char path[PATH_MAX])
{
	struct statx status = { 0 };
	char image[PATH_MAX];

	statx(unit->data.fd, "", AT_EMPTY_PATH, 0, &status);
	return !unit->data.is_device && !(status.stx_attributes & STATX_ATTR_MOUNT_ROOT) &&
	       realpath(unit->path, image) && text_format(path, PATH_MAX, "%s" SUFFIX, image);
}

static int name_in_directory(const struct unit *unit, const char *directory, char path[PATH_MAX],
			     struct fault *fault)
{
	char name[2 * sizeof(unit->identity) + 1];
	int error = file_make_directory(directory, 0700, fault);

	if (error)
		return error;
	text_from_hex_bytes(name, unit->identity, sizeof(unit->identity));
	if (!text_format(path, PATH_MAX, "%s/%s" SUFFIX, directory, name) || !can_create(path))
		return fault_set(fault, FAULT_HOST,
				 "cannot write in %s: %s; give another --state-dir", directory,
				 strerror(errno));
	return file_sync_name(directory, fault);
}

int reservation_file_open(struct unit *unit, const char *state_directory, struct fault *fault)
{
	char path[PATH_MAX];
	bool has_place = false;
	int error = 0;

	/* Nobody can write to it, and other processes may serve it too. */
	if (unit->read_only)
		return 0;
	/* Even with a state directory, so that adding one forgets nothing. */
	if (name_beside_image(unit, path)) {
		error = load_if_present(unit, path, fault);
		has_place = unit->reservations.aptpl || can_create(path);
	}
	if (!error && state_directory && unit->identity_lasts && !unit->reservations.aptpl) {
		error = name_in_directory(unit, state_directory, path, fault);
		if (!error)
			error = load_if_present(unit, path, fault);
		has_place = true;
	}
	if (error)
		return error;
	if (!has_place) {
		log_warning(unit->path, "its reservations will not outlast this process; give %s",
			    unit->identity_lasts ? "--state-dir" : "--state-dir and --serial");
		return 0;
	}
	unit->reservation_path = strdup(path);
	return unit->reservation_path ? 0 : fault_out_of_memory(fault);
}
